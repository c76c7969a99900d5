"""The micro-kernel of the `staged` schedule, which reads the staged copy and so tests no border.

```text
acc[pixels, channels] = bias and zero-point corrections
for each group of the window's rows:                # unrolled, with `unroll_rows`
    for each tap across, input channel and part:    # unrolled
        acc = mac(scratch[group, pixel + tap], packed[phase, group, tap], acc)
output = epilogue(acc)
```
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

from tvm import ir

from tilewright.schedules.analysis import Int, Term
from tilewright.schedules.analysis.sliding import moving
from tilewright.schedules.builder.backend import broadcast, vector_type
from tilewright.schedules.builder.epilogue import finish, value_at
from tilewright.schedules.builder.integers import power_of_two, round_up
from tilewright.schedules.builder.ir_builder import assign, values_of
from tilewright.schedules.builder.loops import Origin, Tile, tiles
from tilewright.schedules.builder.patch import Element, Point, Row, all_points, points
from tilewright.schedules.builder.site import InnerSite, Lanes, Site
from tilewright.schedules.builder.transfer import Reader
from tilewright.schedules.builder.vectors import padded, shifted
from tilewright.schedules.cpu.depthwise.staged_layout import StagedLayout

# Where a load stalls the arithmetic, so many vectors of weights stay in registers.
_MAX_KEPT_WEIGHTS = 6


def _pixel_lanes(channels: int, width: int) -> int:
    """The lanes that a pixel takes: whole vectors or, if it needs less, an even share of one."""
    return min(power_of_two(channels), round_up(channels, width))


class StagedMicrokernel:
    """For the tiles that have one site's channels, and one of these numbers of pixels."""

    def __init__(
        self, site: Site, layout: StagedLayout, sizes: Sequence[int], is_unrolled: bool
    ) -> None:
        self._site, self._ib, self._layout = site, site.ib, layout
        self._width = layout.mac.columns
        self._is_unrolled, stage = is_unrolled, layout.stencil.stage
        self._is_in_order = site.ib.backend.loads_stall and layout.mac.dtype == "int32"
        channels = points(site.origin, list(layout.lane_steps))
        spare = _pixel_lanes(len(channels), self._width) - len(channels)
        self._pixel: Lanes = [*channels, *[None] * spare]
        self._shared = [a for a in stage.reads if moving(a.axes()) <= set(layout.weighted)]
        bias = stage.bias_add and stage.bias_add.args[1]
        self._has_bias = bias is not None and set(bias.leaves("read")) <= set(self._shared)
        terms = [bias] if bias and self._has_bias else []
        terms += [Term("read", "int32", value=layout.corrections)] if layout.corrections else []
        self._initial = self._store_initial_accumulators(terms)
        for access, size in product(self._shared, sizes):
            for lanes, _ in self._results(self._lanes(size)):
                site.read(access, lanes)

    def run(self, origin: Origin, first_group: Int) -> None:
        """Computes and stores a tile, whose windows start in that group of the staged rows."""
        ib, width = self._ib, self._width
        site = InnerSite(self._site, origin, self._shared)
        lanes = self._lanes(origin[self._layout.image.columns.output].size)
        vectors = [lanes[start : start + width] for start in range(0, len(lanes), width)]
        accumulators = self._accumulate(site, first_group, vectors)
        totals = (
            (result, ib.pick([(accumulators[i // width], i % width) for i in places]))
            for result, places in self._results(lanes)
        )
        finish(site, self._layout.stencil.stage, totals, self._has_bias)

    def _lanes(self, pixels: int) -> Lanes:
        x = self._layout.image.columns.output
        lanes = [lane for i in range(pixels) for lane in shifted(self._pixel, {x: i})]
        return lanes + [None] * (-len(lanes) % self._width)

    def _results(self, lanes: Lanes) -> Iterator[tuple[Lanes, list[int]]]:
        """Vectors that fill a register of the output's type, and where their lanes are in `lanes`.

        Several pixels share one only if each is an even share of it.
        """
        dtype = self._layout.stencil.stage.output.memory.dtype
        longest = max(self._ib.backend.max_lanes(dtype), self._width)
        used = [i for i, point in enumerate(lanes) if point is not None]
        count = sum(point is not None for point in self._pixel)
        span = len(used) if count == power_of_two(count) else count
        for first, start in product(range(0, len(used), span), range(0, span, longest)):
            places = used[first : first + span][start : start + longest]
            spare = power_of_two(len(places)) - len(places)
            yield padded([lanes[i] for i in places]), places + places[-1:] * spare

    def _store_initial_accumulators(self, terms: Sequence[Term]) -> Row | None:
        """Keeps the bias and zero-point corrections on the stack: reloading uses a load port,
        while a register copy uses a vector ALU."""
        ib, dtype, width = self._ib, self._layout.mac.dtype, self._width
        if not terms:
            return None
        lanes = [*self._pixel] * max(width // len(self._pixel), 1)
        memory = ib.allocate(dtype, len(lanes))
        for start in range(0, len(lanes), width):
            values = (value_at(self._site, term, lanes[start : start + width]) for term in terms)
            vectors = (broadcast(ib.backend.cast(value, dtype), width) for value in values)
            ib.store(memory, start, reduce(ib.backend.add, vectors))
        return Row(memory, 0)

    def _accumulate(self, site: Site, first_group: Int, vectors: Sequence[Lanes]) -> list[ir.Expr]:
        ib, layout, width = self._ib, self._layout, self._width
        accumulators = [self._initial_value(i) for i in range(len(vectors))]
        if self._is_unrolled or layout.group.extent == 1:
            for group in range(layout.group.extent):
                accumulators = self._add_group(site, first_group, group, vectors, accumulators)
            return accumulators
        registers = [ib.register(vector_type(layout.mac.dtype, width)) for _ in vectors]
        assign(registers, accumulators)
        for tile in tiles(ib, layout.group, 1):
            accumulators = values_of(registers)
            assign(registers, self._add_group(site, first_group, tile.start, vectors, accumulators))
        return values_of(registers)

    def _initial_value(self, vector: int) -> ir.Expr:
        ib, dtype, width = self._ib, self._layout.mac.dtype, self._width
        if self._initial is None:
            return self._zeros()
        start = vector * width % max(len(self._pixel), width)
        reader = Reader(ib, dtype)
        elements = [Element(self._initial, start + i) for i in range(width)]
        return reader.vector(elements) if self._is_in_order else reader.own_copy(elements)

    def _add_group(
        self, site: Site, first: Int, group: Int, vectors: Sequence[Lanes], acc: Sequence[ir.Expr]
    ) -> list[ir.Expr]:
        ib, layout, x = self._ib, self._layout, self._layout.image.columns.output
        staged = Site(ib, {x: site.origin[x], layout.group: Tile(first + group)})
        packed = site.at({layout.group: Tile(group)})
        inputs, weights = staged.reader(layout.inputs), packed.reader(layout.weights)
        taps = all_points(layout.taps)
        across, uses = max(len(self._pixel) // self._width, 1), []
        for i, t in self._order(len(vectors), len(taps), across):
            lanes = self._places(vectors[i], taps[t])
            factors = staged.elements(layout.inputs, lanes), packed.elements(layout.weights, lanes)
            # Filters have the same offsets, whose products go to one more accumulator a pixel.
            if not (self._broadcasts_input and across > 1 and taps[t][layout.part]):
                uses.append((i, *factors))
            elif i % across == 0:
                uses.append((len(vectors) + i // across, *factors))
        if self._broadcasts_input and ib.backend.multiplies_by_lane:
            width = ib.backend.max_lanes(layout.scratch.dtype) >> self._is_in_order
            inputs.preload((element for _, elements, _ in uses for element in elements), width)
        totals, is_integer = dict(enumerate(acc)), layout.mac.dtype == "int32"
        keys = dict.fromkeys(tuple(own) for *_, own in uses)
        is_kept = self._is_in_order and len(keys) * layout.group.extent <= _MAX_KEPT_WEIGHTS
        loaded = {key: weights.vector(key) for key in keys if is_kept}

        def products() -> Iterator[ir.Expr]:
            for i, elements, own in uses:
                # Loaded again for each tile: there are too many to keep, and a spill costs a store.
                # In order, `interleaved` needs plain loads to cut into pieces.
                if (key := tuple(own)) not in loaded:
                    loaded[key] = (
                        weights.vector(own) if self._is_in_order else weights.own_copy(own)
                    )
                total = totals[i] if i in totals else self._zeros()
                total = layout.mac.apply(inputs.vector(elements), loaded[key], total)
                totals[i] = ib.bind(ib.backend.in_order(total) if is_integer else total)
            yield from totals.values()

        results = [*(ib.backend.interleaved(ib, products()) if self._is_in_order else products())]
        totals = dict(zip(totals, results, strict=True))
        if len(totals) == len(acc):
            return list(totals.values())
        pairs = ((totals[i], totals[len(acc) + i // across]) for i in range(len(acc)))
        return [ib.bind(ib.backend.add(*pair)) for pair in pairs]

    def _zeros(self) -> ir.Expr:
        return self._ib.backend.splat(0, self._layout.mac.dtype, self._width)

    def _places(self, lanes: Lanes, tap: Point) -> Lanes:
        """The elements of each lane's word. Lanes to spare repeat the first."""
        place = self._layout.place
        return [
            {**(point or lanes[0] or {}), **tap, place: i}
            for point in lanes
            for i in range(place.extent)
        ]

    @property
    def _broadcasts_input(self) -> bool:
        """Whether all lanes share each input, as the filters of a convolution do."""
        return not self._layout.lane_steps.keys() & self._layout.column_axes.keys()

    def _order(self, vectors: int, taps: int, across: int) -> list[tuple[int, int]]:
        """Pairs of a vector and a tap, so that few operands are in registers at a time."""

        def key(pair: tuple[int, int]) -> tuple[int, ...]:
            (pixel, column), tap = divmod(pair[0], across), pair[1]
            if not self._broadcasts_input:
                return column, tap, pixel
            return (tap, column, pixel) if self._ib.backend.multiplies_by_lane else (tap, pixel)

        return sorted(product(range(vectors), range(taps)), key=key)
