"""Hands out regions of a call's scratch."""

from collections.abc import Sequence
from math import prod

from tvm import ir

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Access, Axis, Int, Memory, Stage, Term
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.integers import divide, round_up

_ALIGNMENT = 256  # bytes; a multiple of every vector and cache line


class Scratch:
    def __init__(self) -> None:
        self.size_bytes: Int = 0
        self._offset = ir.Var("scratch_offset", "int32")

    def region(self, dtype: str, size: Int) -> Memory:
        start = round_up(self.size_bytes, _ALIGNMENT)
        self.size_bytes = start + size * DTYPES[dtype].bytes
        return Memory(
            "scratch",
            dtype,
            divide(self._offset + start, _ALIGNMENT) * (_ALIGNMENT // DTYPES[dtype].bytes),
        )

    def array(self, dtype: str, axes: Sequence[Axis]) -> Access:
        return Access(self.region(dtype, prod(axis.extent for axis in axes)), ordinal(axes))

    def partial_results(self, dtype: str, axes: Sequence[Axis]) -> Stage:
        """For split-K: a stage that stores accumulators as they are, in a new array."""
        return Stage(tuple(axes), self.array(dtype, axes), Term("total", dtype))
