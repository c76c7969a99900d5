"""Reads an operator's TE definition into the structure that schedules work on."""

from tilewright.schedules.analysis.access import Access, Axis, Index, Memory, Term
from tilewright.schedules.analysis.computation import (
    Accumulation,
    Computation,
    Factor,
    Reduction,
    Stage,
)
from tilewright.schedules.analysis.extents import Int
from tilewright.schedules.analysis.from_te import analyse
