"""Operators on a batch of images, whose layout is only an order of axes."""

from typing import TypeVar

from tilewright.artifact.sizes import at_bounds
from tilewright.ir import Dim, TensorType
from tilewright.ir.fields import MAX_SIZE, Extent, Layout, fixed, refuse
from tilewright.ir.operator import Operator
from tilewright.ir.stages import Axes

T = TypeVar("T")


class ImageOperator(Operator):
    input: tuple[Extent, Extent, Extent, Extent]
    """The input's shape, in the order that `layout` names."""
    layout: Layout = "NHWC"
    """The order of the image's axes in memory."""

    @property
    def batch(self) -> Dim:
        return self.input[0]

    @property
    def depth(self) -> Dim:
        """The channels, for an operator that lets them be a run-time size."""
        return self.unarrange(self.input)[3]

    @property
    def channels(self) -> int:
        return fixed("input", self.input, self.depth, f"the channels of {self.op}")

    @property
    def plane(self) -> tuple[Dim, Dim]:
        """The input's height and width."""
        return self.unarrange(self.input)[1:3]

    def arrange(self, batch: T, y: T, x: T, channel: T) -> tuple[T, T, T, T]:
        """An image's extents or indices, in the layout's order."""
        return (batch, y, x, channel) if self.layout == "NHWC" else (batch, channel, y, x)

    def unarrange(self, shape: tuple[T, T, T, T]) -> tuple[T, T, T, T]:
        """A shape in the layout's order, as batch, height, width and channels."""
        return shape if self.layout == "NHWC" else (shape[0], shape[2], shape[3], shape[1])

    def arrange_axes(self, batch: Axes, y: Axes, x: Axes, channel: Axes) -> Axes:
        """The axes that make up each of an image's four, in the layout's order."""
        groups = self.arrange(batch, y, x, channel)
        return {name: extent for group in groups for name, extent in group.items()}

    def image_type(self, name: str, batch: Dim, y: Dim, x: Dim, channel: Dim) -> TensorType:
        return TensorType(name, self.arrange(batch, y, x, channel), self.dtype)

    def check_reach(self, extent: Dim) -> None:
        """Refuses an image whose positions, with those in its padding, overflow 32 bits."""
        if at_bounds(extent) > MAX_SIZE:
            refuse("input", self.input, f"a padded side is {extent}", f"at most {MAX_SIZE}")
