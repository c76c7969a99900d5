"""Tensors that follow from the run-time sizes alone."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, StrictInt
from tvm import ir, tirx

from tilewright.artifact.sizes import Dim, at_bounds
from tilewright.ir import TensorType
from tilewright.ir.dim import expression, known
from tilewright.ir.fields import MAX_SIZE, Extent, Offset, refuse
from tilewright.ir.operator import Operator
from tilewright.ir.stages import Store, Tensors, stage_by_index
from tilewright.ops.references import numeric

MAX_VALUES = 64
"""Twice the axes that NumPy broadcasts: a pad has two numbers for each."""


class CountingOperator(Operator):
    arguments = ()
    computes = True
    dtypes = ("float32", "int32", "int64")


class Range(CountingOperator):
    """Gives `start`, `start + step` and so on: the positions along a run-time size.

    It has no arguments.
    """

    op = "range"

    count: Extent
    """How many numbers there are."""
    start: Offset = 0
    """The first, which may be a run-time size."""
    step: Annotated[StrictInt, Field(ge=-MAX_SIZE, le=MAX_SIZE)] = 1
    """What each adds to the last."""

    def check(self) -> None:
        super().check()
        for number in self.start, self.last:
            if max(at_bounds(number), at_bounds(-number)) > MAX_SIZE:
                refuse("count", self.count, f"it reaches {number}", f"numbers within ±{MAX_SIZE}")

    @property
    def last(self) -> Dim:
        return self.start + (self.count - 1) * self.step

    def output(self) -> TensorType:
        return TensorType("output", (self.count,), self.dtype)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        def element(i: ir.Expr) -> ir.Expr:
            return (i * self.step + self.start).astype("int32").astype(self.dtype)

        return [Store(stage_by_index({"position": self.count}, element))]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        numbers = np.arange(known(self.count)) * self.step + known(self.start)
        return numeric.widened(numbers.astype(self.dtype))


class Sizes(CountingOperator):
    """Gives a list of run-time sizes and integers, as a model's `Shape` does.

    It has no arguments.
    """

    op = "sizes"

    values: Annotated[tuple[Offset, ...], Field(min_length=1, max_length=MAX_VALUES)]
    """The elements."""

    def check(self) -> None:
        super().check()
        most = 2**63 - 1 if self.dtype == "int64" else MAX_SIZE
        if any(max(at_bounds(value), at_bounds(-value) - 1) > most for value in self.values):
            refuse("values", self.values, f"{self.dtype} cannot hold them", f"at most {most}")

    def output(self) -> TensorType:
        return TensorType("output", (len(self.values),), self.dtype)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        def number(value: Dim) -> ir.Expr:
            if isinstance(value, int):
                return tirx.const(value, self.dtype)
            return expression(value).astype(self.dtype)

        def element(i: ir.Expr) -> ir.Expr:
            result = number(self.values[0])
            for place, value in enumerate(self.values[1:], 1):
                result = tirx.Select(i >= place, number(value), result)
            return result

        return [Store(stage_by_index({"position": len(self.values)}, element))]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return numeric.widened(np.array([*map(known, self.values)]).astype(self.dtype))
