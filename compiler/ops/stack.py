"""Stacking tensors of one shape along a new axis."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, StrictInt

from tilewright.ir import Shape, TensorType
from tilewright.ir.fields import Extent, Layout, refuse
from tilewright.ir.stages import Store, Tensors, numbered
from tilewright.ops.base.joining import MAX_COUNT, JoiningOperator, copied
from tilewright.ops.references import numeric

MAX_RANK = 5
"""Of the inputs, so that the output has at most ACL's six axes."""


class Stack(JoiningOperator):
    """Joins tensors of one shape along a new axis, as `numpy.stack` does.

    Arguments: `input0`, `input1` and so on.
    """

    op = "stack"

    input: Annotated[tuple[Extent, ...], Field(min_length=1, max_length=MAX_RANK)]
    """Each input's shape."""
    count: Annotated[StrictInt, Field(ge=1, le=MAX_COUNT)]
    """The number of inputs."""
    axis: StrictInt = 0
    """The new axis's place in the output. Negative ones count from the end."""
    layout: Layout = Field("NHWC", exclude=True)
    """Changes nothing: `input` and `axis` are in the order of memory."""

    def check(self) -> None:
        super().check()
        rank = len(self.input)
        if not -rank - 1 <= self.axis <= rank:
            refuse("axis", self.axis, f"the output has {rank + 1} axes", f"{-rank - 1} to {rank}")

    def _insert(self, others: Sequence, new: object) -> tuple:
        position = self.axis % (len(self.input) + 1)
        return *others[:position], new, *others[position:]

    def input_shapes(self) -> Sequence[Shape]:
        return [self.input] * self.count

    def output(self) -> TensorType:
        return TensorType("output", self._insert(self.input, self.count), self.dtype)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        axes = numbered(tensors["input0"].shape)

        def store(number: int) -> Store:
            return copied(tensors[f"input{number}"], axes, lambda *at: self._insert(at, number))

        return [store(number) for number in range(self.count)]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return numeric.widened(np.stack(arrays, self.axis))
