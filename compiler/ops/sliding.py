"""The geometry of a window that slides over an image."""

from typing import Annotated, Literal, Self

from pydantic import model_validator
from tvm import ir, te, tirx

from tilewright.ops.fields import AnyCase, Count, Extent, Layout, Margin, Pair
from tilewright.ops.operator import Operator

Padding = Annotated[
    Literal["valid", "same"] | Margin | tuple[Margin, Margin, Margin, Margin], AnyCase
]


class SlidingOperator(Operator):
    input: tuple[Extent, Count, Count, Count]
    layout: Layout = "NHWC"
    kernel: Pair
    stride: Pair = (1, 1)
    padding: Padding = "valid"
    dilation: Pair = (1, 1)

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        if min(self.output_extent(0), self.output_extent(1)) < 1:
            padded = [self.input[1 + axis] + sum(self.margins(axis)) for axis in (0, 1)]
            raise ValueError(
                f"kernel = {list(self.kernel)} spans {[self.span(0), self.span(1)]}; "
                f"accepted: at most the padded input, {padded}"
            )
        return self

    def span(self, axis: int) -> int:
        """The window's height (axis 0) or width (axis 1) with its dilation."""
        return (self.kernel[axis] - 1) * self.dilation[axis] + 1

    def margins(self, axis: int) -> tuple[int, int]:
        """The padding before and after the image's height (axis 0) or width (axis 1)."""
        if isinstance(self.padding, tuple):
            return self.padding[2 * axis], self.padding[2 * axis + 1]
        if isinstance(self.padding, int):
            return self.padding, self.padding
        if self.padding == "valid":
            return 0, 0
        extent, stride = self.input[1 + axis], self.stride[axis]
        total = max(0, (extent - 1) // stride * stride + self.span(axis) - extent)
        return total // 2, total - total // 2

    def output_extent(self, axis: int) -> int:
        room = self.input[1 + axis] + sum(self.margins(axis)) - self.span(axis)
        return room // self.stride[axis] + 1

    def tap(self, image: te.Tensor, n: ir.Expr, *at: ir.Expr) -> ir.Expr:
        """What tap (ky, kx) of the window at (y, x) reads, given `at` = y, x, ky, kx, channel."""
        row, column = (
            at[axis] * self.stride[axis] + at[2 + axis] * self.dilation[axis] - self.margins(axis)[0]
            for axis in (0, 1)
        )
        inside = tirx.all(row >= 0, row < self.input[1], column >= 0, column < self.input[2])
        return tirx.if_then_else(inside, image(n, row, column, at[4]), tirx.const(0, self.dtype))
