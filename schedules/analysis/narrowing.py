"""Rewrites a stage to give the same results from narrower arithmetic."""

from dataclasses import replace
from math import prod

import numpy as np

from tilewright.ir.fields import BYTES
from tilewright.schedules.analysis.access import Term
from tilewright.schedules.analysis.computation import Accumulation, Stage

MAX_INT16_TERMS = 128
"""So many 8-bit values, with or without their zero points, add up to less than 2^15."""

_MAX_FLOAT_TERMS = 2**24 // 255**2


def is_byte_sum(accumulation: Accumulation) -> bool:
    """Whether it adds up 8-bit values, with no weights, in int32."""
    are_bytes = [factor.access.memory.dtype in BYTES for factor in accumulation.factors]
    return (accumulation.kind, accumulation.dtype) == ("sum", "int32") and are_bytes == [True]


def with_short_sum(stage: Stage) -> Stage:
    """A sum of 8-bit values loses its zero points all at once, and has 16 bits if they do."""
    accumulation = stage.accumulation
    if accumulation is None or not is_byte_sum(accumulation):
        return stage
    (factor,), count = accumulation.factors, prod(axis.extent for axis in accumulation.axes)
    dtype = "int16" if isinstance(count, int) and count <= MAX_INT16_TERMS else "int32"
    total = Term("total", dtype)
    if factor.zero_point and not factor.access.guards and isinstance(count, int) and count < 2**23:
        total = Term("sub", dtype, (total, Term("const", dtype, value=count * factor.zero_point)))
        factor = replace(factor, zero_point=0)
    wide = total if dtype == "int32" else Term("cast", "int32", (total,))

    def rule(term: Term) -> Term:
        if term.op == "high_product" and dtype == "int16" and term.args[0] is wide:
            short = _short_multiplier(term.args[1], 255 * count) if term.args[2].value else None
            if short:
                return Term("cast", "int32", (Term("short_product", dtype, (total, short)),))
        return wide if term.op == "total" else term

    accumulation = replace(accumulation, dtype=dtype, factors=(factor,))
    return replace(stage, value=stage.value.rewritten(rule), accumulation=accumulation)


def _short_multiplier(q: Term, reach: int) -> Term | None:
    """One of 16 bits that rounds to the same product as `q` for every total within `reach`."""
    if q.op == "select":
        a, b = (_short_multiplier(choice, reach) for choice in q.args[1:])
        return Term("select", "int16", (q.args[0], a, b)) if a and b else None
    if q.op != "const":
        return None
    totals, short = np.arange(-reach, reach + 1), min((q.value >> 16) + 1, 2**15 - 1)
    is_same = np.array_equal((totals * short + 2**14) >> 15, (totals * q.value + 2**30) >> 31)
    return Term("const", "int16", value=short) if is_same else None


def with_float_sum(stage: Stage) -> Stage:
    """A short sum of products of 8-bit values is made in float32, in which every step is exact."""
    accumulation = stage.accumulation
    if accumulation is None or (accumulation.kind, accumulation.dtype) != ("sum", "int32"):
        return stage
    count = prod(axis.extent for axis in accumulation.axes)
    are_bytes = [factor.access.memory.dtype in BYTES for factor in accumulation.factors]
    if are_bytes != [True, True] or not isinstance(count, int) or count > _MAX_FLOAT_TERMS:
        return stage
    total = Term("cast", "int32", (Term("total", "float32"),))
    value = stage.value.rewritten(lambda term: total if term.op == "total" else term)
    return replace(stage, value=value, accumulation=replace(accumulation, dtype="float32"))


def with_plain_bias(stage: Stage) -> Stage:
    """A float16 bias is read as float32, so that it can initialise the accumulators."""

    def rule(term: Term) -> Term:
        if term.op == "add" and term.dtype == "float32" and term.args[0].op == "total":
            total, bias = term.args
            if bias.op == "cast" and (bias.args[0].op, bias.args[0].dtype) == ("read", "float16"):
                return replace(term, args=(total, replace(bias.args[0], dtype="float32")))
        return term

    return replace(stage, value=stage.value.rewritten(rule))
