"""Lets vectors compute the places that a read takes from data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis.access import Access, Axis, Product, Table, Term
from tilewright.schedules.analysis.computation import Stage

# With two indices to a register, as NEON has of int64, scalars are quicker.
_FEWEST_LANES = 4


def with_gathers(stage: Stage, vector_bytes: int) -> Stage:
    """Turns a read into a gather, if each step along the last axis has an index of its own.

    As a read, each lane would load and clamp its index in scalars. An operator's own tables need
    no clamp.
    """
    chosen = [read for read in stage.reads if _has_own_indices(read, stage.axes, vector_bytes)]

    def rule(term: Term) -> Term:
        is_chosen = term.op == "read" and term.value in chosen
        return _gather(term.value, term.dtype) if is_chosen else term

    return replace(stage, value=stage.value.rewritten(rule)) if chosen else stage


def _has_own_indices(read: Access, axes: Sequence[Axis], vector_bytes: int) -> bool:
    offset, indices = read.offset, [*read.offset.reads()]
    is_strided = any(isinstance(part, Product) for _, part in offset.parts)
    if not (axes and indices) or read.guards or is_strided:
        return False
    widest = max(DTYPES[index.memory.dtype].bytes for index in indices)
    are_data = all(index.step(axes[-1]) == 1 and not index.memory.is_table for index in indices)
    return are_data and widest * _FEWEST_LANES <= vector_bytes


def _gather(read: Access, dtype: str) -> Term:
    def total(terms: list[tuple[int, Term]], start: int) -> Term:
        steps = (
            Term("mul", "int64", (Term("cast", "int64", (term,)), Term("const", "int64", value=c)))
            for c, term in terms
        )
        first = Term("const", "int64", value=start)
        return reduce(lambda a, b: Term("add", "int64", (a, b)), steps, first)

    offset = read.offset
    computed = [(c, part) for c, part in offset.parts if isinstance(part, Term)]
    regular = [(c, Term("axis", "int64", value=a)) for a, c in offset.coefficients.items() if c]
    offsets = total(computed, 0), total(regular, offset.constant)
    return Term("gather", dtype, offsets, Table(read.memory))
