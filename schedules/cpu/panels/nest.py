"""The loop nest of a product with panels.

```text
for rows in M by mc:
    stage those rows of A in the scratch
    for each panel of 16 columns:
        for chunk in K by kc:
            unpack the chunk's weights into the scratch     # with few rows, in registers instead
            for tile in rows by m0:
                for each segment of the chunk:
                    sums[m0, 16] = staged rows · weights    # int32
                    totals += sums * a's scale * b's scale  # if there are scales
        for each row that its digits spoil:  multiply it again, as floats
        for each row:  output = epilogue(totals)
```
"""

from collections.abc import Iterator
from functools import cache, reduce
from itertools import product

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.ir.stages import PANEL, PER_WORD
from tilewright.ops.arithmetic.approximations import INFINITY_BITS
from tilewright.schedules.analysis import Axis, Stage
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.builder.backend import broadcast, wrapped
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.integers import ceil_divide, divide, remainder, smaller
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import (
    Origin,
    Span,
    Tile,
    blocks,
    tile_within,
    tiles,
    tiles_up_to,
)
from tilewright.schedules.builder.panels import Dequantizer, parameters, segment_size
from tilewright.schedules.builder.patch import Element, points
from tilewright.schedules.builder.site import Lanes, Site
from tilewright.schedules.builder.transfer import Reader, Writer
from tilewright.schedules.builder.vectors import in_vectors
from tilewright.schedules.cpu.backend.base import across_lanes
from tilewright.schedules.cpu.gemm.prefetch import prefetch
from tilewright.schedules.cpu.panels.dots import Dot, Operands, seen_as
from tilewright.schedules.cpu.panels.microkernel import Cell, Segment, Weights
from tilewright.schedules.cpu.panels.staging import DIGITS, HEADROOM, StagedRows, magnitudes
from tilewright.schedules.cpu.scratch import Scratch
from tilewright.schedules.schedule import Settings

_UNPACKED_BYTES = 16 * 1024  # half of the smallest L1
_ROWS_AHEAD = 32
"""Of a panel, that few rows prefetch: 2 KB is what memory delivers within its latency."""
_MOST_LOSS = 2.0**-14
"""Of a row's largest total in a panel, that the bound on its digits' error may be. By estimate,
ordinary rows reach a twentieth of this, and the error itself is a tenth of its bound."""


class PanelNest:
    def __init__(
        self, ib: IRBuilder, stage: Stage, dot: Dot, config: Settings, has_few_rows: bool
    ) -> None:
        assert stage.panels is not None
        self.ib, self.stage, self.panels, self.dot = ib, stage, stage.panels, dot
        self.rows, self.columns = stage.axes[-2:]
        self.has_few_rows, self.scratch, panels = has_few_rows, Scratch(ib), self.panels
        self.mc = min(config["few" if has_few_rows else "mc"], self.rows.longest)
        self.digits = DIGITS if dot.is_integer and not panels.is_integer else 1
        """The staged rows for each of A's."""
        staged, m0 = (
            self.mc * self.digits,
            DIGITS if has_few_rows and self.digits > 1 else config["m0"],
        )
        self.groups = max(min(m0, staged + dot.rows - 1) // dot.rows, 1)
        """Of rows, in a whole tile."""
        # Only scaled integers do anything between segments, which longer ones make rarer.
        most = (64 if panels.dtype == "float32" else 32) if dot.is_integer else 16
        self.segment = segment_size(panels, most)
        self.a = StagedRows(self.scratch, panels, dot, staged, self.segment)
        self.totals = self.scratch.array(panels.dtype, staged + dot.rows - 1, PANEL)
        self.segments = self.chunk = panels.k.longest // self.segment
        self.unpacked = self.scales = None
        if not has_few_rows:
            size = self.segment * PANEL * DTYPES[dot.a_dtype].bytes
            self.chunk = ceil_divide(self.chunk, ceil_divide(self.chunk * size, _UNPACKED_BYTES))
        if not has_few_rows and not dot.is_stored:
            shape = self.chunk, self.segment // dot.unit * dot.operands, PANEL * dot.rows
            self.unpacked = self.scratch.array(self.a.words.memory.dtype, 1, *shape)
            if panels.scale and dot.is_integer:
                self.scales = self.scratch.array("float32", 1, self.chunk, PANEL * dot.rows)

    def build(self, origin: Origin, rows: Span, columns: Span) -> None:
        ib, panels = self.ib, self.panels
        for begin, end in blocks(ib, self.rows, self.mc, rows):
            count = ib.bind(end - begin)
            with ib.loop("m", 0, count) as row:
                self.a.stage(
                    Site(ib, {**origin, self.rows: tile_within(self.rows, begin + row)}), row
                )
            with ib.loop("panel", divide(columns[0], PANEL), ceil_divide(columns[1], PANEL)) as i:
                at = {**origin, panels.panel: Tile(i)}
                self._multiply(at, count)
                if self.digits > 1:
                    self._redo_as_floats(at, begin, count)
                for tile in self._columns_of(i):
                    self._finish({**at, self.columns: tile}, begin, count)

    def _columns_of(self, panel: Int) -> Iterator[Tile]:
        whole, tail = divmod(self.columns.longest, PANEL)
        for is_whole in self.ib.either(whole > 0 and (not tail or panel < whole)):
            last = (whole - 1) * PANEL
            yield Tile(panel * PANEL, PANEL, (0, last)) if is_whole else Tile.at(last + PANEL, tail)

    @property
    def _totals_in_memory(self) -> bool:
        """Whether a tile's sums leave no registers for them."""
        count = self.groups * PANEL // self.dot.lanes
        return self.a.is_scaled and count > 4 and self.dot.backend.cpu.registers < 32

    def _multiply(self, origin: Origin, count: Int) -> None:
        ib, dot = self.ib, self.dot
        groups = ib.bind(ceil_divide(count * self.digits, dot.rows))
        continues = self.chunk < self.segments or self._totals_in_memory
        if continues:
            with ib.loop("m", 0, groups * dot.rows) as row:
                self.totals.fill((row,), 0, PANEL)
        with ib.loop("chunk", 0, ceil_divide(self.segments, self.chunk)) as chunk:
            first = ib.bind(chunk * self.chunk)
            is_even = self.segments % self.chunk == 0
            length = self.chunk if is_even else ib.bind(smaller(self.segments - first, self.chunk))
            if self.unpacked:
                with ib.loop("segment", 0, length) as own:
                    self._unpack(origin, first, own)
            most = Axis("m", ceil_divide(self.mc * self.digits, dot.rows))
            if isinstance(groups, int):
                row_tiles = tiles(ib, Axis("m", groups), self.groups)
            else:
                row_tiles = tiles_up_to(ib, most, self.groups, groups)
            for tile in row_tiles:
                self._tile(origin, tile, first, length, continues)

    def _vectors(self) -> list[Lanes]:
        return in_vectors([{self.panels.lane: i} for i in range(PANEL)], self.dot.lanes)

    def _words(self, origin: Origin, segment: Int) -> Site:
        start = segment * (self.segment // PER_WORD[self.panels.b_dtype])
        return Site(self.ib, {**origin, self.panels.word: Tile(start)})

    def _decoded(self, origin: Origin, segment: Int) -> Weights:
        """From the panel itself."""
        ib, panels, dot = self.ib, self.panels, self.dot
        site, vectors = self._words(origin, segment), self._vectors()

        @cache
        def dequantizer(vector: int) -> Dequantizer:
            return Dequantizer.at(site, panels, segment * self.segment, vectors[vector])

        def weights(unit: int, vector: int) -> Operands:
            places = range(unit * dot.words, (unit + 1) * dot.words)
            lanes = ([{**p, panels.word: i} for p in vectors[vector] if p] for i in places)
            words = [broadcast(site.read(panels.b, own), dot.lanes) for own in lanes]
            if dot.is_integer:
                return dot.unpack(ib, words)
            return [[weight] for weight in dequantizer(vector).weights(words[0])]

        def own_parameters(place: int) -> tuple[ir.Expr | None, ir.Expr | None]:
            width = dot.lanes // dot.rows
            lanes = [{panels.lane: place * width + i % width} for i in range(dot.lanes)]
            return parameters(site, panels, segment * self.segment, lanes, "int32")

        return Weights(weights, own_parameters)

    def _unpack(self, origin: Origin, first: Int, own: Int) -> None:
        assert self.unpacked
        dot, weights = self.dot, self._decoded(origin, first + own)
        for vector, unit in product(range(PANEL // dot.lanes), range(self.segment // dot.unit)):
            for step, operands in enumerate(weights.operands(unit, vector), unit * dot.operands):
                for place, operand in enumerate(operands, vector * dot.rows):
                    self.unpacked.store(
                        (0, own, step, place * dot.lanes), dot.in_order(self.ib, operand)
                    )
        if self.scales:
            for place in range(PANEL * dot.rows // dot.lanes):
                scale = broadcast(weights.parameters(place)[0], dot.lanes)
                self.scales.store((0, own, place * dot.lanes), scale)

    def _reloaded(self, origin: Origin, first: Int, own: Int) -> Weights:
        """From the scratch."""
        dot, array, count = self.dot, self.unpacked, self.dot.operands
        decoded = self._decoded(origin, first + own)

        def operands(unit: int, vector: int) -> Operands:
            assert array
            places = range(vector * dot.rows, (vector + 1) * dot.rows)
            steps = range(unit * count, (unit + 1) * count)
            return [
                [array.load((0, own, s, p * dot.lanes), dot.lanes) for p in places] for s in steps
            ]

        def own_parameters(place: int) -> tuple[ir.Expr | None, ir.Expr | None]:
            scale = self.scales and self.scales.load((0, own, place * dot.lanes), dot.lanes)
            return scale, decoded.parameters(place)[1] if self.panels.zero_point else None

        return Weights(operands, own_parameters)

    def _places(self, tile: Tile) -> dict[Cell, list[Element]]:
        """Where each accumulator's lanes are among the totals."""
        dot, width = self.dot, self.dot.lanes // self.dot.rows
        around = self.totals.around(tile.start * dot.rows)
        return {
            (group, place): [
                around(group * dot.rows + row, place * width + column)
                for row, column in product(range(dot.rows), range(width))
            ]
            for group, place in product(range(tile.size), range(PANEL // width))
        }

    def _tile(self, origin: Origin, tile: Tile, first: Int, length: Int, continues: bool) -> None:
        ib, dtype, places = self.ib, self.panels.dtype, self._places(tile)
        totals, reader = {}, Reader(ib, dtype)
        for cell, elements in places.items() if not self._totals_in_memory else ():
            totals[cell] = ib.accumulator(dtype, self.dot.lanes)
            if continues:
                totals[cell].set(reader.vector(elements))
        with ib.loop("segment", 0, length) as own:
            segment = ib.bind(first + own)
            self._prefetch(origin, tile, segment)
            weights = (
                self._reloaded(origin, first, own)
                if self.unpacked
                else self._decoded(origin, segment)
            )
            kernel = Segment(self.a, tile, segment, weights)
            if self._totals_in_memory:
                kernel.add_in_memory({cell: elements[0] for cell, elements in places.items()})
            else:
                kernel.add_to(totals)
        writer = Writer(ib)
        for cell, total in totals.items():
            writer.write(places[cell], total.get())
        writer.flush()

    def _prefetch(self, origin: Origin, tile: Tile, segment: Int) -> None:
        """Many rows fetch the next chunk, and two neighbouring tiles share that work."""
        panels, rows = self.panels, self.segment // PER_WORD[self.panels.b_dtype]
        count, ahead = rows, _ROWS_AHEAD
        if not self.has_few_rows:
            count = ceil_divide(rows, 2)
            ahead = self.chunk * rows + remainder(divide(tile.start, self.groups), 2) * count
        word = segment * rows + ahead
        lines = [(panels.b, {panels.word: Tile(word + i)}) for i in range(count)]
        if panels.scale and panels.block.longest > 1:
            block = divide(word * PER_WORD[panels.b_dtype], panels.block_size)
            lines.append((panels.scale, {panels.block: Tile(block)}))
        for access, place in lines:
            first = Site(self.ib, {**origin, **place}).element(access, {})
            assert first is not None
            prefetch(self.ib, access.memory, first.row.base + first.column)

    def _total(self, row: Int, column: int, lanes: int) -> ir.Expr:
        """Of all the digits of a row."""
        places = ((row * self.digits + digit, column) for digit in range(self.digits))
        total = reduce(tirx.Add, (self.totals.load(p, lanes) for p in places))
        return self.ib.bind(total * HEADROOM if self.panels.quantizes else total)

    def _largest_weight(self, origin: Origin) -> ir.Expr:
        """A bound for the panel."""
        ib, panels = self.ib, self.panels
        steps = 2 ** (32 // PER_WORD[panels.b_dtype] - (not panels.zero_point))
        if not panels.scale:
            return tirx.const(steps, "float32")
        largest = ib.accumulator("int32", self.dot.lanes)
        with ib.loop("block", 0, panels.block.longest) as block:
            site = Site(ib, {**origin, panels.block: Tile(block)})
            scales = (
                ib.backend.cast(site.read(panels.scale, x), "float32") for x in self._vectors()
            )
            largest.set(
                tirx.Max(largest.get(), magnitudes([broadcast(x, self.dot.lanes) for x in scales]))
            )
        return ib.bind(seen_as("float32", across_lanes("smax", largest.get())) * steps)

    def _is_spoilt(self, row: Int, weight: ir.Expr) -> ir.Expr:
        """Digits cannot hold an infinity, and their scales overflow beyond about 1e33. Either
        leaves a total that is not finite. A huge element also takes its neighbours' precision,
        which shows where its own weights are 0."""
        lanes = self.dot.lanes
        totals = [self._total(row, column, lanes) for column in range(0, PANEL, lanes)]
        largest = self.ib.bind(across_lanes("smax", magnitudes(totals)))
        least = self.a.losses.load((0, row), 1) * weight * (1 / _MOST_LOSS)
        return tirx.any(largest >= INFINITY_BITS, largest < seen_as("int32", least))

    def _redo_as_floats(self, origin: Origin, begin: Int, count: Int) -> None:
        """The rows that digits spoil. They are rare, so this code is short and not quick."""
        ib, panels, lanes = self.ib, self.panels, self.dot.lanes
        per_word, columns = PER_WORD[panels.b_dtype], range(0, PANEL, lanes)
        largest = self._largest_weight(origin)
        with ib.loop("m", 0, count) as row, ib.when(self._is_spoilt(row, largest)):
            for digit in range(self.digits):
                self.totals.fill((row * self.digits + digit,), 0, PANEL)
            with ib.loop("k", 0, panels.length) as k:
                place = {
                    self.rows: tile_within(self.rows, ib.bind(begin + row)),
                    panels.k: Tile(k, 1, (0, panels.length - 1)),
                    panels.word: Tile(divide(k, per_word)),
                }
                site = Site(ib, {**origin, **place})
                a = broadcast(ib.backend.cast(site.read(panels.a, [{}]), "float32"), lanes)
                shift = ib.backend.cast(
                    ib.index(remainder(k, per_word) * (32 // per_word)), "int32"
                )
                for column, own in zip(columns, self._vectors(), strict=True):
                    word = broadcast(site.read(panels.b, own), lanes) >> broadcast(shift, lanes)
                    weight = next(Dequantizer.at(site, panels, k, own).weights(word))
                    index = row * self.digits, column
                    total = self.totals.load(index, lanes)
                    self.totals.store(index, ib.backend.multiply_add(a, weight, total))

    def _finish(self, origin: Origin, begin: Int, count: Int) -> None:
        ib, panels, lanes = self.ib, self.panels, self.dot.lanes
        vectors = in_vectors(points(origin, [self.columns]), lanes)
        with ib.loop("m", 0, count) as row:
            site = Site(ib, {**origin, self.rows: tile_within(self.rows, ib.bind(begin + row))})
            totals = []
            for i, (columns, own) in enumerate(zip(vectors, self._vectors(), strict=False)):
                total = self._total(row, i * lanes, len(columns))
                if panels.dtype == "int32" and self.a.has_zero_point:
                    _, given = parameters(site, panels, 0, own[: len(columns)], "int32")
                    zero_point = (0 if given is None else given) + ib.backend.constant(
                        self.a.zero_point, "int32"
                    )
                    excess = wrapped(tirx.Mul, self.a.sums.load((0, row), 1), zero_point)
                    total = ib.bind(wrapped(tirx.Sub, total, excess))
                totals.append((columns, total))
            finish(site, self.stage, totals, starts_from_bias=False)
