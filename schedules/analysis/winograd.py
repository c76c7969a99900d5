"""Sees a convolution's output as Winograd tiles, each computed from a larger tile of inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.schedules.analysis.access import Access, Axis, Index, Term
from tilewright.schedules.analysis.computation import Stage
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.extents import Int, smaller


@dataclass(frozen=True)
class Direction:
    """One of the image's axes. A tile's outputs are `dilation` apart, so they share inputs."""

    axis: Axis
    tap: Axis
    stride: int
    dilation: int

    @classmethod
    def of(cls, image: Access, axis: Axis, tap: Axis) -> "Direction | None":
        """For a stride of 1 with any dilation, or of 2 with none."""
        along, across = image.reach(axis), image.reach(tap)
        if along <= 0 or across <= 0:
            return None
        stride, dilation = (2, 1) if along > across else (1, across // along)
        moves = [(along, across), *((guard[axis], guard[tap]) for guard in image.guards)]
        is_regular = all(a * dilation == b * stride for a, b in moves)
        return cls(axis, tap, stride, dilation) if is_regular else None

    def tile_count(self, size: int) -> Int:
        """Tiles come in groups of `dilation`, which interleave."""
        extent, period = self.axis.extent, size * self.dilation
        if self.dilation == 1:
            return (extent + (size - 1)) // size
        return extent // period * self.dilation + smaller(extent % period, self.dilation)

    def input(self, number: int) -> dict[Axis, int]:
        """Where one of a tile's inputs is read, from the tile's corner."""
        step, tap = divmod(number, self.stride)
        return {self.axis: step * self.dilation, self.tap: tap}

    def output_guard(self) -> Index:
        """Tiles may overhang the output."""
        return Index({self.axis: -1}, -1).plus(self.axis.extent)

    def input_guard(self) -> Index:
        taps = Index({self.tap: -1}, self.tap.extent - 1)
        return self.output_guard() * self.stride + taps * self.dilation


def directions(problem: Contraction, taps: int = 3) -> tuple[Direction, Direction] | None:
    """Down and across, if the window has `taps` and the same stride along both."""
    if len(problem.row_axes) != 2 or [tap.extent for tap in problem.taps] != [taps, taps]:
        return None
    pairs = zip(problem.row_axes, problem.taps, strict=True)
    down, across = (Direction.of(problem.lhs.access, *pair) for pair in pairs)
    return (down, across) if down and across and down.stride == across.stride else None


def clipped_image(image: Access, ways: Sequence[Direction]) -> Access:
    """Where tiles overhang the output, the inputs that only the overhang needs are not read."""
    return replace(image, guards=(*image.guards, *(way.input_guard() for way in ways)))


def clipped_stage(stage: Stage, ways: Sequence[Direction]) -> Stage:
    """Where tiles overhang the output, nothing is written, nor read for the epilogue."""

    def clipped(access: Access) -> Access:
        ends = [way.output_guard() for way in ways if way.axis in access.axes()]
        return replace(access, guards=(*access.guards, *ends))

    def rule(term: Term) -> Term:
        return replace(term, value=clipped(term.value)) if term.op == "read" else term

    return replace(stage, output=clipped(stage.output), value=stage.value.rewritten(rule))
