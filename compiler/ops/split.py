"""Cutting a tensor into parts along one axis. A kernel gives one part."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, StrictInt

from tilewright.artifact.sizes import highest
from tilewright.ir import Dim, Shape
from tilewright.ir.conditions import Precondition, differ, needed
from tilewright.ir.dim import known
from tilewright.ir.fields import Extent, refuse
from tilewright.ir.stages import Index
from tilewright.ops.base.tensor import AxisOperator
from tilewright.ops.base.viewing import ViewOperator


class PartOperator(ViewOperator, AxisOperator):
    axis: StrictInt = 0
    """The axis to cut along. Negative ones count from the end."""
    part: Annotated[StrictInt, Field(ge=0)]
    """The part that this kernel gives, from 0."""

    def check_part(self, count: Dim) -> None:
        if self.part >= highest(count):
            refuse("part", self.part, f"there are {count} parts", f"0 to {count - 1}")


class Split(PartOperator):
    """Gives one of the parts that `concat` would join into the input.

    Arguments: `input`.
    """

    op = "split"

    sizes: Annotated[tuple[Extent, ...], Field(min_length=1)]
    """Each part's size along `axis`."""

    def check(self) -> None:
        super().check()
        if differ(sum(self.sizes), size := self.input[self.position]):
            refuse("sizes", self.sizes, f"the axis has size {size}", "sizes with that sum")
        self.check_part(len(self.sizes))

    def conditions(self) -> list[Precondition]:
        parts = [need for size in self.sizes for need in needed(size, ">=", 0)]
        return parts + needed(sum(self.sizes), "==", self.input[self.position])

    def output_shape(self) -> Shape:
        axis = self.position
        return *self.input[:axis], self.sizes[self.part], *self.input[axis + 1 :]

    def source(self, index: Sequence[Index]) -> Sequence[Index]:
        axis = self.position
        return *index[:axis], index[axis] + sum(self.sizes[: self.part]), *index[axis + 1 :]

    def viewed(self, *arrays: np.ndarray) -> np.ndarray:
        return np.split(arrays[0], np.cumsum([*map(known, self.sizes[:-1])], dtype=int), self.axis)[
            self.part
        ]


class Unstack(PartOperator):
    """Gives one of the tensors that `stack` would join into the input. A vector's has shape `[1]`.

    Arguments: `input`.
    """

    op = "unstack"

    def check(self) -> None:
        super().check()
        self.check_part(self.input[self.position])

    def conditions(self) -> list[Precondition]:
        return needed(self.input[self.position], ">=", self.part + 1)

    def output_shape(self) -> Shape:
        return (*self.input[: self.position], *self.input[self.position + 1 :]) or (1,)

    def source(self, index: Sequence[Index]) -> Sequence[Index]:
        return *index[: self.position], self.part, *index[self.position : len(self.input) - 1]

    def viewed(self, *arrays: np.ndarray) -> np.ndarray:
        return np.atleast_1d(np.moveaxis(arrays[0], self.axis, 0)[self.part])
