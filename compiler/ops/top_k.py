"""Where the greatest or least elements of each row are, in order."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import StrictBool
from tvm import ir, tirx

from tilewright.artifact.sizes import surely
from tilewright.ir import Shape, TensorType
from tilewright.ir.conditions import Precondition, needed
from tilewright.ir.fields import BYTES, FLOATS, AnyCase, Count, refuse
from tilewright.ir.stages import Index, Selection, Store, Tensors, numbered, stage_by_index
from tilewright.ops.arithmetic.ordering import sort_key
from tilewright.ops.base.tensor import AxisOperator
from tilewright.ops.references import numeric


class TopK(AxisOperator):
    """Gives the positions of the `k` greatest elements along an axis, the greatest first.

    Argument: `input`. Equal elements keep their order, and NaN is above all else. `gather` takes
    the elements.
    """

    op = "top_k"
    dtypes = (*FLOATS, *BYTES, "int32", "int64")
    computes = True
    takes_epilogue = False

    k: Count
    """At most the axis's size, which sorts it."""
    to: Annotated[Literal["int32", "int64"], AnyCase] = "int32"
    """The output's type."""
    minimum: StrictBool = False
    """Whether to find the least elements instead."""

    def check(self) -> None:
        super().check()
        if surely(self.k, ">", size := self.input[self.position]):
            refuse("k", self.k, f"the axis has {size} elements", f"1 to {size}")

    def conditions(self) -> list[Precondition]:
        return needed(self.input[self.position], ">=", self.k)

    def output_shape(self) -> Shape:
        return *self.input[: self.position], self.k, *self.input[self.position + 1 :]

    def output(self) -> TensorType:
        return TensorType("output", self.output_shape(), self.to)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        axis = self.position

        def place(*index: Index) -> Sequence[Index]:
            return *index[:axis], index[-1], *index[axis:-1]

        def key(*index: Index) -> ir.Expr:
            rising = sort_key(tensors["input"](*place(*index)))
            return rising ^ tirx.const(-1, rising.ty.dtype) if self.minimum else rising

        axes = numbered([*self.input[:axis], *self.input[axis + 1 :], self.input[axis]])
        positions = stage_by_index(axes, lambda *index: index[-1].astype(self.to))
        return [Store(positions, place, selection=Selection(self.k, key))]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        x = np.moveaxis(numeric.widened(arrays[0]), self.axis, 0)
        if self.minimum:
            order = np.argsort(x, 0, stable=True)
        else:
            order = len(x) - 1 - np.argsort(x[::-1], 0, stable=True)[::-1]
        return np.moveaxis(order[: self.k], 0, self.axis).astype(self.to)

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Some elements are equal, or the type's most unusual."""
        (x,) = super().sample_inputs(rng, sizes)
        if self.dtype in FLOATS:
            odd = [0.0, -0.0, 0.5, np.inf, -np.inf, np.nan, -np.nan]
        else:
            odd = [np.iinfo(self.dtype).min, np.iinfo(self.dtype).max]
        others = rng.choice(np.array(odd, self.dtype), x.shape)
        return [np.where(rng.random(x.shape) < 4 / (4 + x.shape[self.axis]), others, x)]
