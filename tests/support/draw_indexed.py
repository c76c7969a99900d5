"""Generators for the operators that scatter and select."""

from typing import get_args

from support.chance import between, flip, input_quant, length, pick

from tilewright.ops.scatter import Reduction


def _shape(rng):
    return [*between(rng, 1, 5, between(rng, 0, 3)), length(rng) * pick(rng, 1, 1, 3)]


def _scattering(rng, dtype):
    keys = {"index_dtype": pick(rng, "int32", "int64")}
    if dtype == "bool" or flip(rng):
        return keys | input_quant(rng, dtype)
    return keys | {"reduction": pick(rng, *get_args(Reduction))}


def _scatter(rng, dtype):
    shape = _shape(rng)
    axis, indices = between(rng, -len(shape), len(shape) - 1), [between(rng, 1, n) for n in shape]
    indices[axis] = pick(rng, length(rng), 70)
    return {"input": shape, "indices": indices, "axis": axis} | _scattering(rng, dtype)


def _scatter_nd(rng, dtype):
    shape = _shape(rng)
    indices = [*between(rng, 1, 9, between(rng, 0, 2)), between(rng, 1, len(shape))]
    return {"input": shape, "indices": indices} | _scattering(rng, dtype)


def _top_k(rng, dtype):
    shape = between(rng, 1, 3, between(rng, 1, 3))
    axis = pick(rng, -1, between(rng, -len(shape), len(shape) - 1))
    size = shape[axis] = pick(rng, length(rng), between(rng, 41, 1300))
    k = pick(rng, size, between(rng, 1, size), *[between(rng, 1, min(size, 20))] * 2)
    keys = {"input": shape, "axis": axis, "k": k, "to": pick(rng, "int32", "int64")}
    return keys | {"minimum": flip(rng)} | input_quant(rng, dtype)


def _suppression(rng, dtype):
    scores = [*between(rng, 1, 3, 2), pick(rng, length(rng), between(rng, 41, 300))]
    keys = {"scores": scores, "limit": length(rng), "centres": flip(rng)}
    keys["overlap"] = pick(rng, 0.0, 0.5, rng.uniform(-0.1, 1))
    return keys | ({"threshold": pick(rng, 0.0, 0.5, 0.99)} if flip(rng) else {})


KEYS = {
    "scatter": _scatter,
    "scatter_nd": _scatter_nd,
    "top_k": _top_k,
    "non_max_suppression": _suppression,
}
