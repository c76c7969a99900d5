"""The geometry of pooling windows, as Arm NN has it."""

from typing import Annotated, Literal

from tvm import te

from tilewright.artifact.sizes import greater, highest, lesser, lowest
from tilewright.ir import Dim
from tilewright.ir.conditions import Precondition, needed
from tilewright.ir.dim import expression, scaled
from tilewright.ir.fields import AnyCase, Pair, refuse
from tilewright.ir.stages import Index
from tilewright.ops.base.sliding import SlidingOperator


class PoolingOperator(SlidingOperator):
    kernel: Annotated[Literal["global"] | Pair, AnyCase]
    """The window's height and width, or `"global"` for the whole image."""
    rounding: Annotated[Literal["floor", "ceil"], AnyCase] = "floor"
    """Whether a last window that overhangs the padded image is dropped or kept."""

    def check(self) -> None:
        if self.kernel == "global" and any(self.margins(0) + self.margins(1)):
            refuse("padding", self.padding, 'the kernel is "global"', "no padding")
        if self.kernel == "global":
            self.require_default("dilation", 'the kernel is "global"')
        super().check()

    def conditions(self) -> list[Precondition]:
        return super().conditions() + [n for side in self.taps() for n in needed(side, ">=", 1)]

    def taps(self) -> tuple[Dim, Dim]:
        return self.plane if self.kernel == "global" else self.kernel

    def output_extent(self, axis: int) -> Dim:
        if self.padding == "same":
            return super().output_extent(axis)
        stride = self.stride[axis]
        last = (self.room(axis) + (stride - 1) * (self.rounding == "ceil")) // stride
        inside = scaled(self.plane[axis] + self.margins(axis)[0], over=stride)
        return greater(last, lesser(last + 1, inside))

    def covered(self, axis: int, position: Index, with_padding: bool) -> Index:
        """The rows or columns in the window at `position`: under 1 if it is all padding."""
        start = self.start(axis, position)
        before, after = self.margins(axis) if with_padding else (0, 0)
        first = te.max(start, -before)
        end = te.min(start + self.span(axis), self.plane[axis] + after)
        if (gap := self.dilation[axis]) > 1:
            first, end = ((te.max(edge - start, 0) + (gap - 1)) // gap for edge in (first, end))
        return (end - first).astype("int32")

    def coverage(self, axis: int, with_padding: bool) -> range:
        """The values that `covered` can take. Without dilation, it is least at an end."""
        taps, (before, after) = self.taps()[axis], self.margins(axis) if with_padding else (0, 0)
        if not any(self.overhangs(axis)):
            return range(max(lowest(taps), 1), highest(taps) + 1)
        if self.dilation[axis] > 1:
            return range(highest(taps) + 1)
        starts = (self.start(axis, end) for end in (0, self.output_extent(axis) - 1))
        ends = (lesser(s + taps, self.plane[axis] + after) - greater(s, -before) for s in starts)
        most = lesser(taps, before + self.plane[axis] + after)
        return range(min(map(lowest, ends)), highest(most) + 1)

    def divisor_sides(self, axis: int, with_padding: bool) -> range:
        """The values that `divisor_side` can take."""
        coverage = self.coverage(axis, with_padding)
        return range(max(coverage.start, 1), coverage.stop)

    def divisor_side(self, axis: int, position: Index, with_padding: bool) -> Index:
        """One factor of a window's divisor. It is never 0, so that an empty window gives 0."""
        if len(sides := self.divisor_sides(axis, with_padding)) == 1:
            return sides[0]
        if not any(self.overhangs(axis)):
            return expression(self.taps()[axis]).astype("int32")
        return te.max(self.covered(axis, position, with_padding), 1)
