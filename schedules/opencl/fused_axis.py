"""Fuses several axes into one index, as an implicit GEMM does with pixels or with taps."""

from collections.abc import Iterable, Sequence
from math import prod

from tilewright.schedules.analysis import Access, Axis, Int
from tilewright.schedules.analysis.extents import common_divisor
from tilewright.schedules.builder.integers import smaller
from tilewright.schedules.builder.loops import Origin, Tile
from tilewright.schedules.opencl.kernel_builder import KernelBuilder


class FusedAxis:
    """Some axes, outermost first, as `accesses` see them. The first access is the main one."""

    def __init__(self, axes: Iterable[Axis], accesses: Sequence[Access]) -> None:
        axes = list(axes)
        axes = [axis for axis in axes if axis.range[1] > 0] or axes[-1:]
        self.inner, self.extent = axes[-1], prod(axis.extent for axis in axes)
        self._access = accesses[0]
        # Innermost first. Axes that are contiguous in every access merge, which saves a division.
        self._extents = {self.inner: self.inner.extent}
        for inner, outer in zip(axes[::-1], axes[-2::-1], strict=False):
            if all(access.is_flat(outer, inner) for access in accesses):
                self._extents[next(reversed(self._extents))] *= outer.extent
            else:
                self._extents[outer] = outer.extent

    @property
    def is_contiguous(self) -> bool:
        return self._access.step(self.inner) == 1

    @property
    def is_flat(self) -> bool:
        """Whether it is a single axis to every access."""
        return len(self._extents) == 1

    def run_length(self, most: int) -> int:
        """The largest divisor of `most` for which each aligned vector stays along `inner`."""
        return common_divisor(self._extents[self.inner], most)

    def divides(self, count: int) -> bool:
        """Whether each aligned vector of `count` points stays along `inner`."""
        return self.run_length(count) == count

    def vector_width(self, most: int) -> int:
        """The largest divisor of `most` for which each aligned vector is contiguous in memory."""
        is_plain = self.is_contiguous and self.inner not in self._access.guarded_axes()
        return self.run_length(most) if is_plain else 1

    def clamped_origin(self, kernel: KernelBuilder, position: Int, count: int = 1) -> Origin:
        """`count` points along `inner`. A position past the end is moved back to the last ones."""
        return self.origin(kernel, kernel.bind(smaller(position, self.extent - count)), count)

    def origin(self, kernel: KernelBuilder, start: Int, count: int = 1) -> Origin:
        """The same, for points that are known to exist or are never touched."""
        unravel = kernel.unravel(start, list(self._extents.values()))
        origin = {}
        for (axis, extent), digit in zip(self._extents.items(), unravel, strict=True):
            size = count if axis is self.inner else 1
            origin[axis] = Tile(digit, size, (0, Axis("", extent).range[1] + 1 - size))
        return origin
