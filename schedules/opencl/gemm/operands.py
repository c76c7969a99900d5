"""Where a work-item finds its lines (rows of A, or columns of B): in place, or packed.

A is packed on every call, by this launch. `weights.reshaping` packs B.

```text
parallel for lines by p0, k in K by k0:        # a work-item
    packed[block of lines, k] = A[lines, k]    # p0 by k0, padded with the zero point
```
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from tilewright.ops.base.packing import Packing
from tilewright.schedules.analysis import Access, Axis, Factor, Int, Memory
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.loops import Origin
from tilewright.schedules.builder.packed import Block, PackedMatrix
from tilewright.schedules.builder.patch import Element, Patch, Point
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import Writer
from tilewright.schedules.opencl.fused_axis import FusedAxis
from tilewright.schedules.opencl.gemm.accumulators import factor_reader
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.movement import PACKING_GROUP
from tilewright.schedules.opencl.tiling import whole_or_overhanging, whole_tile
from tilewright.schedules.program import Function, Window

Blocks = Callable[[Origin, Sequence[Point]], list[Block]]
"""A tile's block at some step of K, for each of some taps at constant distances from the origin."""


@dataclass(frozen=True)
class InPlace:
    """Tiles of `count` lines: rows of A, or columns of B."""

    factor: Factor
    lines: Axis
    axes: tuple[Axis, ...]
    """What `lines` stands for."""
    k_axis: Axis
    count: int
    overlap: int = 0
    """The lines in a vector, if the last one is moved back to fit. Else the last lines repeat."""

    @property
    def has_k_vectors(self) -> bool:
        """Whether a load has several steps of one line, rather than one step of several."""
        return self.factor.access.step(self.k_axis) == 1

    def blocks(self, kernel: KernelBuilder, first: Int) -> Blocks:
        """A vector's lines are a constant distance apart, so that they share a pointer."""
        access, extent = self.factor.access, self.lines.extent
        fused = FusedAxis(self.axes, [access])
        width = self.overlap or fused.run_length(self.count)
        is_whole = isinstance(extent, int) and extent % self.count == 0
        first = 0 if is_whole and extent == self.count else first
        locate = fused.origin if is_whole else fused.clamped_origin
        vectors = [locate(kernel, first + i, width) for i in range(0, self.count, width)]

        def blocks(origin: Origin, taps: Sequence[Point]) -> list[Block]:
            sites = [Site(kernel, {**origin, **lines}) for lines in vectors]

            def element(tap: Point, p: int, k: int) -> Element | None:
                if p >= self.count or k >= origin[self.k_axis].size:
                    return None
                point = {**tap, fused.inner: p % width, self.k_axis: k}
                return sites[p // width].element(access, point)

            return [partial(element, tap) for tap in taps]

        return blocks


@dataclass(frozen=True)
class Packed:
    source: InPlace
    packing: Packing
    matrices: tuple[Axis, ...]
    """The axes along which there is another matrix."""
    memory: Memory
    corrections: Access | None = None
    """For each column of B, what A's zero point adds to its sums: see `weights.corrections`."""

    @property
    def has_k_vectors(self) -> bool:
        return self.packing.depth_minor

    @property
    def count(self) -> int:
        return self.source.count

    def blocks(self, kernel: KernelBuilder, first: Int) -> Blocks:
        starts = ordinal(self.matrices) * self.packing.size(self.source.lines.extent)

        def block(origin: Origin, tap: Point) -> Block:
            start = Patch(Access(self.memory, starts), origin, "int32").offset()
            start += sum(starts[axis] * distance for axis, distance in tap.items())
            matrix = PackedMatrix(self.memory, self.packing, start)
            return matrix.block(first, origin[self.source.k_axis].start)

        return lambda origin, taps: [block(origin, tap) for tap in taps]

    def pack(self, name: str, window: Window) -> Function:
        """Each work-item writes one whole block."""
        kernel, source, packing = KernelBuilder(PACKING_GROUP), self.source, self.packing
        source = replace(source, overlap=0)
        sides = [(source.lines, packing.p0), (source.k_axis, packing.k0)]
        is_k_minor = source.has_k_vectors
        steps = dict.fromkeys(self.matrices, 1) | dict(sides if is_k_minor else sides[::-1])
        starts, is_active = kernel.tile_per_item(steps, window)
        origin = whole_tile(starts, dict.fromkeys(self.matrices, 1))
        cells = list(product(range(packing.p0), range(packing.k0)))
        with kernel.when(is_active):
            plain, packed = (side.blocks(kernel, starts[source.lines]) for side in (source, self))
            for step in whole_or_overhanging(
                kernel, source.k_axis, starts[source.k_axis], packing.k0
            ):
                read, written = (
                    blocks({**origin, source.k_axis: step}, [{}])[0] for blocks in (plain, packed)
                )
                reader, writer = factor_reader(kernel, source.factor), Writer(kernel)
                reader.preload(read(*cell) for cell in cells)
                for cell in cells:
                    writer.write([written(*cell)], reader.vector([read(*cell)]))
                writer.flush()
        return kernel.launch(name)


Operand = InPlace | Packed
