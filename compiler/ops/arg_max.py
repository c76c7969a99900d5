"""Where the greatest or least element of each row is."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import StrictBool, StrictInt
from tvm import ir, te, tirx

from tilewright.ir import TensorType
from tilewright.ir.fields import BYTES, FLOATS, AnyCase, axis_of
from tilewright.ir.stages import Store, Tensors
from tilewright.ops.base.reducing import Formula, Place, RowOperator


class ArgMax(RowOperator):
    """Gives the position of the greatest element along an axis, which stays with size 1.

    Argument: `input`. A NaN counts as both the greatest and the least, as in NumPy.
    """

    op = "arg_max"
    dtypes = (*FLOATS, *BYTES, "int32", "int64")

    axis: StrictInt = -1
    """A negative one counts from the end."""
    to: Annotated[Literal["int32", "int64"], AnyCase] = "int32"
    """The output's type."""
    minimum: StrictBool = False
    """Whether to find the least element instead."""
    last: StrictBool = False
    """Whether the last of equal elements wins, rather than the first."""

    def reduced_axes(self) -> tuple[int, ...]:
        return (axis_of("axis", self.axis, len(self.input)),)

    def output(self) -> TensorType:
        return TensorType("output", self.reduced_shape(), self.to)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        span = 1 << (self.longest_row() - 1).bit_length()
        roomy = (
            dtype
            for dtype in ("int16", "int32")
            if self.quantized and (np.iinfo(self.dtype).max + 1) * span <= np.iinfo(dtype).max + 1
        )
        source, dtype = tensors["input"], next(roomy, None)
        position = self._by_keys(source, span, dtype) if dtype else self._by_search(source)
        return self.stores(lambda place: position(place).astype(self.to))

    def _by_keys(self, source: te.Tensor, span: int, dtype: str) -> Formula:
        """One pass, over keys that have the element in their high bits and its position below."""
        (axis,), mask = self.reduced_axes(), tirx.const(span - 1, dtype)

        def ranked(position: ir.Expr) -> ir.Expr:
            return mask - position if self.last == self.minimum else position

        def key(place: Place) -> ir.Expr:
            high = source(*place).astype(dtype) * tirx.const(span, dtype)
            return high + ranked(tirx.Cast(dtype, place[axis]))

        best = self.reduce("min" if self.minimum else "max", key)
        return lambda place: ranked(best(place) & mask)

    def _by_search(self, source: te.Tensor) -> Formula:
        """One pass for the extreme, which is NaN if any element is, and one to find it."""
        (axis,), wide = self.reduced_axes(), "float32" if self.dtype in FLOATS else self.dtype
        element = self.shared(lambda place: source(*place).astype(wide))
        extreme = self.reduce("min" if self.minimum else "max", element)

        def candidate(place: Place) -> ir.Expr:
            x, position = element(place), tirx.Cast("int32", place[axis])
            loser = tirx.const(0 if self.last else self.longest_row() - 1, "int32")
            if self.dtype in FLOATS:
                loser = tirx.Select(tirx.EQ(x, x), loser, position)
            return tirx.Select(tirx.EQ(x, extreme(place)), position, loser)

        return self.reduce("max" if self.last else "min", candidate)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        x = np.flip(arrays[0], self.axis) if self.last else arrays[0]
        found = (np.argmin if self.minimum else np.argmax)(x, self.axis, keepdims=True)
        return (x.shape[self.axis] - 1 - found if self.last else found).astype(self.to)
