"""Generators for running totals and triangles."""

from support.chance import between, flip, input_quant, length, pick


def _cumulative_sum(rng, dtype):
    shape = between(rng, 1, 4, between(rng, 1, 4))
    shape[pick(rng, -1, rng.integers(len(shape)))] = length(rng)
    shape[pick(rng, -1, rng.integers(len(shape)))] = pick(rng, length(rng), between(rng, 41, 1300))
    keys = {"input": shape, "axis": between(rng, -len(shape), len(shape) - 1)}
    return keys | {"exclusive": flip(rng), "reverse": flip(rng), "product": flip(rng, 0.25)}


def _triangle(rng, dtype):
    shape = [*between(rng, 1, 3, 2)[: rng.integers(3)], length(rng), length(rng)]
    diagonal = pick(rng, 0, between(rng, -9, 9), between(rng, -9, 9), 2**40, -(2**40))
    return {"input": shape, "upper": flip(rng), "diagonal": diagonal} | input_quant(rng, dtype)


KEYS = {"cumulative_sum": _cumulative_sum, "triangle": _triangle}
