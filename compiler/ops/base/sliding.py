"""The geometry of a window that slides over an image."""

from abc import abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Annotated, Generic, Literal, NamedTuple, TypeVar

from tvm import ir, te

from tilewright.artifact.sizes import greater, resolved, surely
from tilewright.ir import Dim
from tilewright.ir.conditions import Precondition, needed
from tilewright.ir.dim import scaled
from tilewright.ir.fields import (
    AnyCase,
    Margins,
    Pair,
    check_kernel,
    refuse,
    sides,
)
from tilewright.ir.stages import At, Index, guarded, within
from tilewright.ops.base.image import ImageOperator


class SlidingOperator(ImageOperator):
    """In its methods, axis 0 is the image's height and axis 1 its width."""

    stride: Pair = (1, 1)
    """The step between windows."""
    padding: Annotated[Literal["valid", "same"] | Margins, AnyCase] = "valid"
    """None, TensorFlow's `"same"`, one number for all sides, or `[top, bottom, left, right]`."""
    dilation: Pair = (1, 1)
    """The step between a window's elements."""

    @abstractmethod
    def taps(self) -> tuple[Dim, Dim]:
        """How many rows and columns a window reads."""

    def check(self) -> None:
        super().check()
        padded = [self.plane[axis] + sum(self.margins(axis)) for axis in (0, 1)]
        spans = [self.span(0), self.span(1)]
        if any(surely(span, ">", side) for span, side in zip(spans, padded, strict=True)):
            accepted = f"at most the padded input, {padded}"
            refuse("kernel", self.taps(), f"the window spans {spans}", accepted)
        for axis in (0, 1):
            self.check_reach(padded[axis] + self.stride[axis] - 1)

    def conditions(self) -> list[Precondition]:
        """A window fits, which `"same"` sees to."""
        if self.padding == "same":
            return []
        least = [self.span(axis) - sum(self.margins(axis)) for axis in (0, 1)]
        return [n for axis in (0, 1) for n in needed(self.plane[axis], ">=", least[axis])]

    def reference_steps(self) -> int:
        """It takes one tap at a time, and each turn of Python costs a few thousand elements."""
        steps = prod(self.taps()) * (prod(self.output().shape) + 4096)
        return max(super().reference_steps(), resolved(steps, self.sample_sizes(1)))

    def span(self, axis: int) -> Dim:
        return (self.taps()[axis] - 1) * self.dilation[axis] + 1

    def margins(self, axis: int) -> tuple[Dim, Dim]:
        """The padding before and after the image."""
        if self.padding == "valid":
            return 0, 0
        if self.padding == "same":
            extent, stride = self.plane[axis], self.stride[axis]
            total = greater(0, (extent - 1) // stride * stride + self.span(axis) - extent)
            return total // 2, total - total // 2
        return sides(self.padding, axis)

    def room(self, axis: int) -> Dim:
        """How far a window can move in the padded image."""
        return self.plane[axis] + sum(self.margins(axis)) - self.span(axis)

    def output_extent(self, axis: int) -> Dim:
        if self.padding == "same":
            return scaled(self.plane[axis], over=self.stride[axis])
        return self.room(axis) // self.stride[axis] + 1

    def output_plane(self) -> tuple[Dim, Dim]:
        return self.output_extent(0), self.output_extent(1)

    def start(self, axis: int, position: Index) -> Index:
        """Where in the image the window of an output position begins."""
        return position * self.stride[axis] - self.margins(axis)[0]

    def overhangs(self, axis: int) -> tuple[bool, bool]:
        """Whether any window reaches past the image's first edge, and past its last."""
        end = self.start(axis, self.output_extent(axis) - 1) + self.span(axis)
        return self.start(axis, 0) != 0, not surely(end, "<=", self.plane[axis])

    def tap_axes(self) -> tuple[ir.Expr, ir.Expr]:
        return te.reduce_axis((0, self.taps()[0]), "ky"), te.reduce_axis((0, self.taps()[1]), "kx")

    def tap(
        self, image: te.Tensor, at: At, tap: tuple[Index, Index], channel: Index, outside: float
    ) -> ir.Expr:
        """What a tap of the window at (at.batch, at.y, at.x) reads."""
        (row, column), inside = tap_place([Side(self, 0, "y"), Side(self, 1, "x")], at, tap)
        return guarded(inside, image(*self.arrange(at.batch, row, column, channel)), outside)


Window = TypeVar("Window", bound=SlidingOperator, covariant=True)


class Side(NamedTuple, Generic[Window]):
    """An axis along which a window slides, and its name in a stage."""

    window: Window
    axis: int
    name: str


def tap_place(
    sides: Sequence[Side[SlidingOperator]], at: At, tap: Sequence[Index]
) -> tuple[list[Index], list[ir.Expr]]:
    """Where a window's tap lies, and the conditions for that to be inside the input."""
    place, inside = [], []
    for (window, axis, name), number in zip(sides, tap, strict=True):
        place.append(window.start(axis, getattr(at, name)) + number * window.dilation[axis])
        inside += within(place[-1], window.plane[axis], *window.overhangs(axis))
    return place, inside


class DilatedOperator(SlidingOperator):
    kernel: Pair
    """The window's height and width."""

    def taps(self) -> tuple[int, int]:
        return self.kernel

    def check(self) -> None:
        super().check()
        check_kernel(self.kernel)
