"""Recognises an `Accumulation`, which is all that the schedules of windows and products compute.

Whatever is declined here stays a `Reduction`, whose schedules take any formula.
"""

from collections.abc import Sequence

import numpy as np

from tilewright.ir.fields import BYTES, FLOATS
from tilewright.schedules.analysis.access import Axis, Index, Product, Term
from tilewright.schedules.analysis.computation import Accumulation, Factor, Reduction, Stage

MAX_WINDOW_AXES = 3
"""Height, width and channels. A sum of products with weights may also have a depth."""

_TOTALS: dict[str, dict[str, tuple[str, ...]]] = {
    "sum": {
        "float32": ("float32",),
        "float16": ("float16", "float32"),
        "bfloat16": ("float32",),
        "int8": ("int32",),
        "uint8": ("int32",),
    },
    "max": {dtype: (dtype,) for dtype in (*FLOATS, *BYTES)},
}
"""For each kind of reduction and type in memory, the types that the total may have."""


def plain_accumulation(
    reductions: Sequence[Reduction], axes: tuple[Axis, ...], weights: str | None
) -> Accumulation | None:
    """The only reduction, if it is the sum or maximum of an input, the sum of its squares, or the
    sum of its products with the input named `weights`."""
    if len(reductions) != 1 or reductions[0].op not in ("add", "max"):
        return None
    if sum(axis.longest > 1 for axis in axes) > MAX_WINDOW_AXES + bool(weights):
        return None
    source, kind = reductions[0].source, "sum" if reductions[0].op == "add" else "max"
    terms = source.args if (source.op, kind) == ("mul", "sum") else [source]
    found = [_factor(term, kind) for term in terms]
    factors = sorted(filter(None, found), key=lambda factor: factor.access.memory.name == weights)
    if None in found or len({factor.access.memory.dtype for factor in factors}) > 1:
        return None
    accumulation = Accumulation(kind, source.dtype, axes, tuple(factors))
    if not all(_pads_with_nothing(factor, accumulation) for factor in factors):
        return None
    first, last = factors[0], factors[-1]
    if weights:
        is_product = first.access.memory.name != weights == last.access.memory.name
        return accumulation if is_product else None
    is_alone = first.access is last.access and first.zero_point == last.zero_point
    return accumulation if is_alone else None


def suits_packing(stage: Stage, weights: str) -> bool:
    """Whether a kernel could do with a copy of its weights that is laid out for the product."""
    if stage.accumulation is None:
        return False
    tables = (*stage.value.leaves("look_up"), *stage.value.leaves("gather"))
    reads = [*stage.reads, *(index for read in stage.reads for index in read.offset.reads())]
    if any(other.memory.name == weights for other in (*reads, *tables)):
        return False
    source, taps = stage.accumulation.factors[0].access, stage.accumulation.axes
    own = (axis for axis in stage.axes if axis not in source.axes())
    if all(axis.is_fixed for axis in (*own, *taps)):
        return True
    # Only a plain GEMM takes a run-time N or K. Its tiles overhang, so reads must be affine.
    is_plain = all(not a.guards and _is_affine(a.offset) for a in stage.accesses())
    return is_plain and len(taps) == 1 and not stage.value.leaves("gather")


def _factor(term: Term, kind: str) -> Factor | None:
    dtype, zero_point = term.dtype, 0
    if (term.op, dtype) == ("sub", "int32") and term.args[1].op == "const":
        term, zero_point = term.args[0], term.args[1].value
    if term.op == "cast":
        term = term.args[0]
    if term.op != "read" or dtype not in _TOTALS[kind].get(term.dtype, ()):
        return None
    if zero_point and not np.iinfo(term.dtype).min <= zero_point <= np.iinfo(term.dtype).max:
        return None
    is_affine = all(map(_is_affine, (term.value.offset, *term.value.guards)))
    return Factor(term.value, zero_point) if is_affine else None


def _is_affine(index: Index) -> bool:
    """In the axes. Its strides and its start may be known only at run time."""
    return all(
        _is_affine(part.index) if isinstance(part, Product) else not part.axes()
        for _, part in index.parts
    ) and not any(index.reads())


def _pads_with_nothing(factor: Factor, accumulation: Accumulation) -> bool:
    """Schedules skip a tap whose guards fail, so its fill must leave the total as it is."""
    nothing = factor.zero_point if accumulation.kind == "sum" else accumulation.neutral
    return not factor.access.guards or factor.access.fill == nothing
