"""The loop nest of the `staged` schedule.

```text
fill the scratch's columns of padding
for each image, band of tile_y output rows, and tile of channels:
    for each group of the band's input rows:  for its columns, a vector at a time:
        scratch[group, columns] = interleave(convert(rows))     # rows outside are padding
    for each tile of filters:
        for each output row of the band:  for its pixels by tile_x:
            micro-kernel
```
"""

from collections.abc import Iterator
from dataclasses import replace
from math import gcd, prod

from tvm import ir

from tilewright.schedules.analysis import Access, Axis, Index, Int
from tilewright.schedules.analysis.extents import least, most
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.backend import broadcast
from tilewright.schedules.builder.integers import (
    all_of,
    ceil_divide,
    divide,
    power_of_two,
    remainder,
    round_up,
    smaller,
)
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import (
    Origin,
    Tile,
    loop_nest,
    nested,
    tile_sizes,
    tiles,
)
from tilewright.schedules.builder.patch import points
from tilewright.schedules.builder.site import Lanes, Site
from tilewright.schedules.builder.vectors import padded, shifted
from tilewright.schedules.cpu.backend import CpuBackend
from tilewright.schedules.cpu.depthwise.staged_layout import MAX_STORE, StagedLayout
from tilewright.schedules.cpu.depthwise.staged_microkernel import StagedMicrokernel
from tilewright.schedules.program import Function, Window
from tilewright.schedules.schedule import Settings


class StagedNest:
    def __init__(self, layout: StagedLayout, backend: CpuBackend, config: Settings) -> None:
        self._layout, self._tile_x = layout, config["tile_x"]
        self._is_unrolled = config["unroll_rows"]
        self._lanes = config["vectors"] * layout.mac.columns
        self._ib, self._stage = IRBuilder(backend), layout.stencil.stage
        rows, columns, source = layout.image.rows, layout.image.columns, layout.image.source
        self._convert = layout.mac.a.convert
        sliding = rows.output, columns.output
        outer = [a for a in self._stage.axes if a not in (*sliding, *layout.weighted)]
        self._filters = [axis for axis in layout.weighted if axis not in source.axes()]
        channels = [axis for axis in layout.weighted if axis not in self._filters]
        steps = layout.lane_steps | {rows.output: layout.height}
        self._steps = {a: steps.get(a, 1) for a in (*outer, rows.output, *layout.weighted)}
        self._bands, self._channels = [*outer, rows.output], channels
        # A band can start on any row, so that threads get even shares of a short image.
        self.window = Window.over(self._steps | {rows.output: 1}, backend.index_dtype)

    def function(self) -> Function:
        ib, y = self._ib, self._layout.image.rows.output
        self._fill_padding()
        for band in nested(self._bands, self._loop):
            height = ib.bind(smaller(self.window.span(y)[1] - band[y].start, self._steps[y]))
            for channels in nested(self._channels, self._loop):
                self._stage_band({**band, **channels}, height)
                for filters in nested(self._filters, self._loop):
                    self._compute_band({**band, **channels, **filters}, band[y].start, height)
        return ib.function("run")

    def _loop(self, axis: Axis) -> Iterator[Tile]:
        """A last band that is short has the same code as the others."""
        step, (begin, end) = self._steps[axis], self.window.span(axis)
        if axis is not self._layout.image.rows.output:
            yield from tiles(self._ib, axis, step, (begin, end))
            return
        with self._ib.loop("band", 0, ceil_divide(end - begin, step)) as band:
            yield Tile(self._ib.bind(begin + band * step), step, axis.range)

    def _fill_padding(self) -> None:
        """Columns of padding are the same in every band, so they are written once."""
        ib, layout, image = self._ib, self._layout, self._layout.image
        (left, right), size = image.inside(image.columns), layout.column_words * layout.mac.k
        fill = ib.backend.constant(image.source.fill, image.source.memory.dtype)
        width = ib.backend.max_lanes(layout.scratch.dtype)
        value = ib.bind(self._convert(broadcast(fill, width)))
        extent = image.columns.input.extent
        spans = [(0, left), (right, extent)]
        count = layout.staged_groups * layout.group_size // layout.plane_size
        with ib.loop("plane", 0, count) as plane:
            for first, stop in spans:
                length = Axis("padding", round_up((stop - first) * size, width))
                start = plane * layout.plane_size + first * size
                for step in tiles(ib, length, width):
                    ib.store(layout.scratch, start + step.start, value)

    def _stage_band(self, origin: Origin, height: Int) -> None:
        ib, layout, image = self._ib, self._layout, self._layout.image
        rows, k, (top, bottom) = image.rows, layout.group_rows, image.inside(image.rows)
        # A group's last rows may lie past all that the window needs, where there may be no memory.
        needed = (self.window.span(rows.output)[1] - 1) * rows.stride
        stop = ib.bind(smaller(needed + (rows.tap.extent - 1) * rows.dilation + 1, bottom))
        guards = Index({rows.input: 1}).plus(-top), Index({rows.input: -1}, -1).plus(stop)
        reach = (min(k, layout.staged_rows) - 1) * rows.dilation
        last_band = rows.output.longest - 1
        last = last_band * rows.stride + (layout.staged_groups - 1) * k * rows.dilation
        can_leave = most(top) > 0 or last + reach >= least(bottom) or k > 1
        groups = divide((height - 1) * rows.stride, k) + layout.group.extent
        with ib.loop("group", 0, groups if layout.height > 1 else layout.staged_groups) as group:
            row = origin[rows.output].start * rows.stride + group * k * rows.dilation
            row = ib.bind(row)
            is_inside = all_of([row >= top, row + reach < stop])
            tile = Tile.at(row) if isinstance(row, int) else Tile(row, range=(0, last))
            for is_clear in ib.either(is_inside if can_leave else True):
                source = replace(image.source, guards=() if is_clear else guards)
                for plane in loop_nest(ib, layout.planes):
                    number = sum(plane[a].start * ordinal(layout.planes)[a] for a in plane)
                    offset = group * layout.group_size + number * layout.plane_size
                    self._stage_plane({**origin, **plane, rows.input: tile}, source, offset)

    def _stage_plane(self, origin: Origin, source: Access, offset: Int) -> None:
        ib, layout, image = self._ib, self._layout, self._layout.image
        column, (left, right) = image.columns.input, image.inside(image.columns)
        width = min(ib.backend.max_lanes(layout.scratch.dtype), MAX_STORE)
        if layout.mac.k == 2:  # x86 interleaves bytes quickly only within 16 of them
            width //= 2
        sizes = {a: origin[a].size if a in origin else a.extent for a in layout.column_axes}
        step = width // gcd(width, layout.column_words)
        for tile in tiles(ib, Axis(column.name, right - left), step):
            start = tile.start + left
            site = Site(ib, {**origin, column: Tile(start)})
            block = {a: Tile.at(0, n) for a, n in {column: tile.size, **layout.column_axes}.items()}
            words = [
                point if all(point[axis] < size for axis, size in sizes.items()) else None
                for point in points(block, list(block))
            ]
            for first in range(0, len(words), width):
                if lanes := _trimmed(words[first : first + width]):
                    index = (start * layout.column_words + first) * layout.mac.k
                    value = self._words(site, source, lanes)
                    ib.store(layout.scratch, offset + index, value)

    def _words(self, site: Site, source: Access, lanes: Lanes) -> ir.Expr:
        """A group's rows, interleaved. Lanes to spare hold padding."""
        ib, layout, rows = self._ib, self._layout, self._layout.image.rows
        if layout.image.word:
            places = [{layout.place: i} for i in range(layout.mac.k)]
            elements = [lane and {**lane, **place} for lane in lanes for place in places]
            return self._convert(site.read(source, elements))
        needed = [
            shifted(lanes, {rows.input: i * rows.dilation})
            if i < layout.staged_rows
            else [None] * len(lanes)
            for i in range(layout.mac.k)
        ]
        vectors = [site.read(source, row) for row in needed]
        # Bytes are interleaved before they are widened, and after they are flipped, so that the
        # shuffle is the narrowest and can be part of the store.
        is_flipped = bool(layout.mac.a.shift)
        vectors = [ib.bind(self._convert(v)) if is_flipped else v for v in vectors]
        interleaved = ib.pick([(vector, lane) for lane in range(len(lanes)) for vector in vectors])
        return interleaved if is_flipped else self._convert(interleaved)

    def _compute_band(self, origin: Origin, top: Int, height: Int) -> None:
        ib, layout, image = self._ib, self._layout, self._layout.image
        y, x = image.rows.output, image.columns.output
        # A tile with fewer channels has more pixels, and so as many accumulators.
        channels = prod(origin[axis].size for axis in layout.lane_steps)
        pixels = self._tile_x * max(self._lanes // power_of_two(channels), 1)
        sizes = tile_sizes(x, pixels)
        microkernel = StagedMicrokernel(Site(ib, origin), layout, sizes, self._is_unrolled)
        with ib.loop("row", 0, height if layout.height > 1 else 1) as row:
            place = {
                y: Tile(ib.bind(top + row), range=y.range),
                layout.phase: Tile(ib.bind(remainder(row, layout.phase.extent))),
            }
            first = ib.bind(divide(row * image.rows.stride, layout.group_rows))
            for tile in tiles(ib, x, pixels):
                microkernel.run({**place, x: tile}, first)


def _trimmed(lanes: Lanes) -> Lanes:
    """The shortest vector that has all the points, if there are any."""
    count = max((i + 1 for i, point in enumerate(lanes) if point is not None), default=0)
    return padded(lanes[:count]) if count else []
