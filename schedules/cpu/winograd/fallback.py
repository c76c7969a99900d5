"""Computes a Winograd tile again by direct convolution, if it fails a test of `builder.outliers`.

```text
copy the tile's inputs to the scratch, as float32 and with their padding
for each vector of filters that overflowed:
    for each two rows of outputs:  acc[2, size] = sum over taps and channels
    for each output:               store epilogue(acc)
```
"""

from collections.abc import Callable, Sequence
from itertools import product

from tvm import ir

from tilewright.schedules.analysis import Access, Axis, Index, Int, Memory
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.winograd import Direction, clipped_image, clipped_stage
from tilewright.schedules.builder.backend import vector_type
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.integers import divide, remainder
from tilewright.schedules.builder.loops import Span, Tile, loop_nest, tiles
from tilewright.schedules.builder.outliers import direct_convolution, has_overflowed
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import scatter
from tilewright.schedules.builder.vectors import vector_along
from tilewright.schedules.builder.winograd import Transforms

# In a 4×4 tile that is 8 accumulators: enough for two pipes with a latency of 4, and within the
# 16 registers of AVX2.
_ROWS = 2
_K0 = 4  # channels, which NEON loads as one vector and multiplies by lane


class DirectFallback:
    """`weights` reads a whole vector of filters from one of the packed matrices, as float32."""

    def __init__(
        self,
        problem: Contraction,
        directions: Sequence[Direction],
        transforms: Transforms,
        weights: Callable[[Site, Int], ir.Expr],
        scratch_start: int,
    ) -> None:
        self._problem, self._directions, self._transforms = problem, directions, transforms
        self._weights = weights
        self._copy = Memory("scratch", "float32", scratch_start // 4)
        self.scratch_bytes = 4 * transforms.input_size**2 * problem.k

    def compute(self, tile: Site, filters: Span, levels: Access) -> None:
        """Each vector of filters is judged alone, so how threads share them out has no effect."""
        ib, columns = tile.ib, self._problem.columns
        width = ib.backend.max_lanes(levels.memory.dtype)
        totals = ib.allocate("float32", self._transforms.output_size**2 * width)
        self._copy_inputs(tile)
        for vector in tiles(ib, columns, width, filters):
            site = tile.at({columns: vector})
            lanes = vector_along(site.origin, columns)
            with ib.when(has_overflowed(ib, site.read(levels, lanes))):
                self._convolve(site, totals, width)
                self._finish(site, totals, width)

    def _copy_inputs(self, tile: Site) -> None:
        ib, k_axis, count = tile.ib, self._problem.k_axis, self._transforms.input_size
        image = clipped_image(self._problem.lhs.access, self._directions)
        y, x = Axis("input_y", count), Axis("input_x", count)
        copy = Access(self._copy, Index({y: count * k_axis.extent, x: k_axis.extent, k_axis: 1}))
        width = ib.backend.max_lanes("float32")
        for pixel in loop_nest(ib, [y, x]):
            origin = dict(pixel)
            for way, number in zip(self._directions, pixel.values(), strict=True):
                step, tap = (part(number.start, way.stride) for part in (divide, remainder))
                origin[way.axis] = _stepped(tile, way, step, (count - 1) // way.stride)
                origin[way.tap] = Tile(tap, range=(0, way.stride - 1))
            for channels in tiles(ib, k_axis, width):
                site = tile.at({**origin, k_axis: channels})
                lanes = vector_along(site.origin, k_axis)
                value = ib.bind(ib.backend.cast(site.read(image, lanes), "float32"))
                scatter(ib, site.elements(copy, lanes), value)

    def _convolve(self, site: Site, totals: Memory, width: int) -> None:
        ib, problem, transforms = site.ib, self._problem, self._transforms
        (down, across), size = self._directions, transforms.output_size
        y, x = Axis("output_y", size), Axis("output_x", size)
        row, pixel = transforms.input_size * problem.k, problem.k
        steps = {y: down.stride * row, down.tap: row, x: across.stride * pixel, across.tap: pixel}
        image = Access(self._copy, Index(steps | {problem.k_axis: 1}))
        for rows in tiles(ib, y, _ROWS):
            accumulators = [
                ({y: i, x: j}, ib.register(vector_type("float32", width)))
                for i, j in product(range(_ROWS), range(size))
            ]
            here, unrolled = site.at({y: rows}), {problem.k_axis: _K0}
            direct_convolution(
                here, problem, transforms, image, self._weights, accumulators, unrolled
            )
            for number, (_, register) in enumerate(accumulators):
                ib.store(totals, (rows.start * size + number) * width, register.get())

    def _finish(self, site: Site, totals: Memory, width: int) -> None:
        ib, columns, size = site.ib, self._problem.columns, self._transforms.output_size
        stage = clipped_stage(self._problem.stage, self._directions)
        lanes = vector_along(site.origin, columns)
        with ib.loop("output", 0, size**2) as number:
            places = zip(self._directions, (divide, remainder), strict=True)
            origin = {
                way.axis: _stepped(site, way, part(number, size), size - 1) for way, part in places
            }
            total = ib.load(totals, number * width, len(lanes))
            total = ib.bind(ib.backend.cast(total, ib.backend.arithmetic_type(self._problem.dtype)))
            finish(site.at(origin), stage, [(lanes, total)], starts_from_bias=False)


def _stepped(tile: Site, way: Direction, steps: Int, most: int) -> Tile:
    """The position that is so many outputs on from the tile's corner."""
    corner = tile.origin[way.axis]
    start = tile.ib.bind(corner.start + steps * way.dilation)
    return Tile(start, range=(corner.range[0], corner.range[1] + most * way.dilation))
