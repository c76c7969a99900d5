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
        for each row:  output = epilogue(totals)
```
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.ir.stages import PANEL, PER_WORD
from tilewright.schedules.analysis import Axis, Stage
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.builder.backend import broadcast, wrapped
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.integers import ceil_divide, divide, remainder, smaller
from tilewright.schedules.builder.ir_builder import IRBuilder, Register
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
from tilewright.schedules.cpu.backend.base import filled_like
from tilewright.schedules.cpu.gemm.prefetch import prefetch
from tilewright.schedules.cpu.panels.dots import Dot, Operands, seen_as
from tilewright.schedules.cpu.panels.staging import ADDEND, ROUNDER_BITS, SCALE, START, StagedRows
from tilewright.schedules.cpu.scratch import Scratch
from tilewright.schedules.schedule import Settings

Cell = tuple[int, int]
"""An accumulator of a tile: its group of rows, and its group of columns."""
Weights = Callable[[int, int], Operands]
"""A segment's operands, by unit and by vector of columns."""

_UNPACKED_BYTES = 16 * 1024  # half of the smallest L1
_ROWS_AHEAD = 32
"""Of a panel, that few rows prefetch: 2 KB is what memory delivers within its latency."""


class PanelNest:
    def __init__(
        self, ib: IRBuilder, stage: Stage, dot: Dot, config: Settings, has_few_rows: bool
    ) -> None:
        assert stage.panels is not None
        self.ib, self.stage, self.panels, self.dot = ib, stage, stage.panels, dot
        self.rows, self.columns = stage.axes[-2:]
        self.has_few_rows, self.scratch, panels = has_few_rows, Scratch(ib), self.panels
        self.mc = min(config["few" if has_few_rows else "mc"], self.rows.longest)
        self.groups = max(min(config["m0"], self.mc + dot.rows - 1) // dot.rows, 1)
        """Of rows, in a whole tile."""
        # Only scaled integers do anything between segments, which longer ones make rarer.
        most = (64 if panels.dtype == "float32" else 32) if panels.is_integer else 16
        self.segment = segment_size(panels, most)
        self.a = StagedRows(self.scratch, panels, dot, self.mc, self.segment)
        self.totals = self.scratch.array(panels.dtype, self.mc + dot.rows - 1, PANEL)
        self.segments = self.chunk = panels.k.longest // self.segment
        self.unpacked = None
        if not has_few_rows:
            size = self.segment * PANEL * DTYPES[dot.a_dtype].bytes
            self.chunk = ceil_divide(self.chunk, ceil_divide(self.chunk * size, _UNPACKED_BYTES))
        if not has_few_rows and not dot.is_stored:
            shape = self.chunk, self.segment // dot.step, PANEL * dot.rows
            self.unpacked = self.scratch.array(self.a.words.memory.dtype, 1, *shape)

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
        return self.a.is_scaled and self.dot.backend.cpu.registers < 32 and count > 4

    def _multiply(self, origin: Origin, count: Int) -> None:
        ib, dot = self.ib, self.dot
        groups = ib.bind(ceil_divide(count, dot.rows))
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
            most = Axis("m", ceil_divide(self.mc, dot.rows))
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
            return Dequantizer(site, panels, segment * self.segment, vectors[vector])

        def weights(unit: int, vector: int) -> Operands:
            places = range(unit * dot.words, (unit + 1) * dot.words)
            lanes = ([{**p, panels.word: i} for p in vectors[vector] if p] for i in places)
            words = [broadcast(site.read(panels.b, own), dot.lanes) for own in lanes]
            if panels.is_integer:
                return dot.unpack(ib, words)
            return [[weight] for weight in dequantizer(vector).weights(words[0])]

        return weights

    def _unpack(self, origin: Origin, first: Int, own: Int) -> None:
        assert self.unpacked
        dot, weights = self.dot, self._decoded(origin, first + own)
        for vector, unit in product(range(PANEL // dot.lanes), range(self.segment // dot.unit)):
            for step, operands in enumerate(weights(unit, vector), unit * dot.unit // dot.step):
                for place, operand in enumerate(operands, vector * dot.rows):
                    self.unpacked.store((0, own, step, place * dot.lanes), operand)

    def _reloaded(self, own: Int) -> Weights:
        """From the scratch."""
        dot, array, count = self.dot, self.unpacked, self.dot.unit // self.dot.step
        assert array
        return lambda unit, vector: [
            [
                array.load((0, own, step, place * dot.lanes), dot.lanes)
                for place in range(vector * dot.rows, (vector + 1) * dot.rows)
            ]
            for step in range(unit * count, (unit + 1) * count)
        ]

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
            weights = self._reloaded(own) if self.unpacked else self._decoded(origin, segment)
            lhs = self._lhs(tile, segment)
            for vectors in self._together(tile):
                rows = self.dot.rows
                cells = [cell for cell in places if cell[1] // rows in vectors]
                if self.a.is_scaled:
                    site = Site(ib, origin)
                    sums = self._scaled(site, tile, segment, cells, lhs, weights)
                    for cell, (value, scale) in sums:
                        self._add_scaled(totals.get(cell), places[cell][0], value, scale)
                    continue
                starts = {cell: totals[cell].get() for cell in cells}
                for cell, value in self._sums(starts, lhs, weights).items():
                    totals[cell].set(value)
        writer = Writer(ib)
        for cell, total in totals.items():
            writer.write(places[cell], total.get())
        writer.flush()

    def _together(self, tile: Tile) -> list[range]:
        """The vectors of columns whose sums are made side by side. Where A stays in registers, one
        at a time leaves room for the totals."""
        count = PANEL // self.dot.lanes
        holds_a = self.ib.backend.multiplies_by_lane and not self.dot.run
        if self.a.is_scaled and holds_a and tile.size * self.dot.rows > 2:
            return [range(vector, vector + 1) for vector in range(count)]
        return [range(count)]

    def _lhs(self, tile: Tile, segment: Int) -> Callable[[int, int], ir.Expr]:
        """A's operand, by group of rows and by step."""
        dot, array = self.dot, self.a.words
        around = array.around(tile.start, segment * (self.segment // dot.step))
        reader, count = Reader(self.ib, array.memory.dtype), dot.rows**2
        if self.ib.backend.multiplies_by_lane and not dot.run:
            places = product(range(tile.size), range(self.segment // dot.step), range(count))
            reader.preload(around(*place) for place in places)
        return lambda group, step: reader.vector(
            [around(group, step, lane % count) for lane in range(dot.lanes)]
        )

    def _sums(
        self, starts: dict[Cell, ir.Expr], lhs: Callable[[int, int], ir.Expr], weights: Weights
    ) -> dict[Cell, ir.Expr]:
        """Adds a segment's products to some accumulators."""
        ib, dot, sums = self.ib, self.dot, dict(starts)
        runs: dict[Cell, ir.Expr] = {}
        steps, per_unit = self.segment // dot.step, dot.unit // dot.step
        operands = cache(weights)
        for step, cell in product(range(steps), starts):
            (group, place), (unit, own) = cell, divmod(step, per_unit)
            a = lhs(group, step)
            b = operands(unit, place // dot.rows)[own][place % dot.rows]
            into = runs if dot.run else sums
            into[cell] = ib.bind(dot.multiply(a, b, into.get(cell)))
            if dot.run and ((step + 1) % dot.run == 0 or step + 1 == steps):
                sums[cell] = ib.bind(ib.backend.add(sums[cell], dot.widen(runs.pop(cell))))
        return sums

    def _scaled(
        self,
        site: Site,
        tile: Tile,
        segment: Int,
        cells: Sequence[Cell],
        lhs: Callable[[int, int], ir.Expr],
        weights: Weights,
    ) -> Iterator[tuple[Cell, tuple[ir.Expr, ir.Expr | None]]]:
        """A segment's sums as floats with A's scale, and the weights' scales."""
        ib, a, dot = self.ib, self.a, self.dot
        width = dot.lanes // dot.rows

        @cache
        def own(place: int) -> tuple[ir.Expr | None, ir.Expr | None]:
            lanes = [{self.panels.lane: place * width + i % width} for i in range(dot.lanes)]
            return parameters(site, self.panels, segment * self.segment, lanes, "int32")

        def coefficient(cell: Cell, kind: int) -> ir.Expr:
            return a.coefficient(tile.start + cell[0], segment, kind)

        def start(cell: Cell) -> ir.Expr:
            value = coefficient(cell, START)
            if not self.panels.zero_point:
                return value
            value = wrapped(tirx.Mul, value, own(cell[1])[1] + a.zero_point)
            return ib.backend.add(value, filled_like(value, ROUNDER_BITS * a.sums_are_floats))

        zero = broadcast(tirx.const(0, "int32"), dot.lanes)
        sums = self._sums({c: zero if dot.run else ib.bind(start(c)) for c in cells}, lhs, weights)
        for cell, value in sums.items():
            value = ib.backend.add(value, start(cell)) if dot.run else value
            if a.sums_are_floats:
                operands = (
                    seen_as("float32", value),
                    *(coefficient(cell, i) for i in (SCALE, ADDEND)),
                )
                value = ib.backend.operate(ib, "fma", "float32", operands)
            else:
                value = ib.backend.cast(value, "float32") * coefficient(cell, SCALE)
            yield cell, (ib.bind(value), own(cell[1])[0])

    def _add_scaled(
        self, register: Register | None, first: Element, value: ir.Expr, scale: ir.Expr | None
    ) -> None:
        ib, memory, index = self.ib, first.row.memory, first.row.base + first.column
        total = register.get() if register else ib.load(memory, index, self.dot.lanes)
        scale = filled_like(value, 1) if scale is None else broadcast(scale, self.dot.lanes)
        total = ib.backend.multiply_add(value, scale, total)
        if register:
            register.set(total)
        else:
            ib.store(memory, index, total)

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

    def _finish(self, origin: Origin, begin: Int, count: Int) -> None:
        ib, panels, lanes = self.ib, self.panels, self.dot.lanes
        vectors = in_vectors(points(origin, [self.columns]), lanes)
        with ib.loop("m", 0, count) as row:
            site = Site(ib, {**origin, self.rows: tile_within(self.rows, ib.bind(begin + row))})
            totals = []
            for i, (columns, own) in enumerate(zip(vectors, self._vectors(), strict=False)):
                total = self.totals.load((row, i * lanes), len(columns))
                if panels.dtype == "int32" and self.a.has_zero_point:
                    _, given = parameters(site, panels, 0, own[: len(columns)], "int32")
                    zero_point = (0 if given is None else given) + ib.backend.constant(
                        self.a.zero_point, "int32"
                    )
                    excess = wrapped(tirx.Mul, self.a.sums.load((0, row), 1), zero_point)
                    total = ib.bind(wrapped(tirx.Sub, total, excess))
                totals.append((columns, total))
            finish(site, self.stage, totals, starts_from_bias=False)
