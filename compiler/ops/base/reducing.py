"""What operators share that reduce whole axes of a tensor, once or several times in turn."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Annotated, Literal

import numpy as np
from tvm import ir, te, tirx

from tilewright.artifact.sizes import highest
from tilewright.ir import Dim, Shape, TensorType
from tilewright.ir.conditions import Precondition, needed
from tilewright.ir.fields import FLOATS, MAX_SIZE, AnyCase
from tilewright.ir.stages import Index, Store, numbered, stage_by_index
from tilewright.ops.base.tensor import TensorOperator

Place = Sequence[Index]
Formula = Callable[[Place], ir.Expr]
"""A value at each place of the input."""

_COMBINERS = {"add": tirx.Add, "mul": tirx.Mul, "max": tirx.Max, "min": tirx.Min}


def neutral(op: str, dtype: str) -> float:
    """What "add", "mul", "max" or "min" gives over no elements."""
    if op in ("add", "mul"):
        return int(op == "mul")
    if dtype in FLOATS:
        return -inf if op == "max" else inf
    return int(np.iinfo(dtype).min if op == "max" else np.iinfo(dtype).max)


def reducer(op: str) -> Callable[..., ir.Expr]:
    """As `te.sum`. `te.max` would start from the lowest finite float, and so lose a row of -inf."""
    return te.comm_reducer(
        lambda a, b: _COMBINERS[op](a, b), lambda t: tirx.const(neutral(op, str(t)), t)
    )


class RowOperator(TensorOperator):
    """A row is the elements that differ only along the folded axes."""

    computes = True

    @abstractmethod
    def reduced_axes(self) -> tuple[int, ...]:
        """Counted from the front, and rising."""

    def check(self) -> None:
        super().check()
        self.reduced_axes()

    def conditions(self) -> list[Precondition]:
        return [n for axis in self.reduced_axes() for n in needed(self.input[axis], ">=", 1)]

    def longest_row(self) -> int:
        return min(highest(self.row_length()), MAX_SIZE)

    def row_length(self) -> Dim:
        return prod(self.input[axis] for axis in self.reduced_axes())

    def reduced_shape(self) -> Shape:
        folded = self.reduced_axes()
        return tuple(1 if axis in folded else size for axis, size in enumerate(self.input))

    def reduce(self, op: str, source: Formula, shape: Sequence[Dim] = ()) -> Formula:
        """`source` combined by "add", "mul", "max" or "min" over the row that a place is in.

        `shape` is the source's, if its rows are shorter than the input's.
        """
        axes = [*numbered(shape or self.input).items()]
        loops = {i: te.reduce_axis((0, axes[i][1]), axes[i][0]) for i in self.reduced_axes()}

        def total(place: Place) -> ir.Expr:
            along = [loops[i].var if i in loops else index for i, index in enumerate(place)]
            return reducer(op)(source(along), list(loops.values()))

        totals = _stage(self.reduced_shape(), total)
        return lambda place: totals(*(0 if i in loops else at for i, at in enumerate(place)))

    def shared(self, value: Formula) -> Formula:
        """The same, as a stage of its own, which a kernel can keep from one pass to the next."""
        values = _stage(self.input, value)
        return lambda place: values(*place)

    def stores(self, result: Formula) -> Sequence[Store]:
        return [Store(_stage(self.output().shape, result))]


class ReducingOperator(RowOperator):
    """Its result is computed from the row's values, so it may be wider than they are."""

    input_dtype: Annotated[Literal["float16", "bfloat16"], AnyCase] | None = None
    """The type of `input`, where it is narrower than a `dtype` of `float32`."""

    def check(self) -> None:
        super().check()
        if self.dtype != "float32":
            self.require_default("input_dtype", 'dtype is not "float32"')

    def inputs(self) -> tuple[TensorType, ...]:
        return (TensorType("input", self.input, self.input_dtype or self.dtype),)


def _stage(shape: Sequence[Dim], value: Formula) -> te.Tensor:
    return stage_by_index(numbered(shape), lambda *place: value(place))
