"""The `sme` schedule for compressed weights, which lie in SME's own panels already.

```text
for each block of rows:
    transpose A, and quantize or widen it           # staging.py
    for columns by a grid's width:
        unpack those panels of B, unless they are the operand as they are
        for the block's rows by that grid's height:
            floats:    ZA = A @ B
            integers:  for each block of K:  ZA = A @ B;  totals += ZA * a's scale * b's scale
            output = epilogue(ZA or totals)
```

Scaling a tile's 16 rows takes longer than 32 outer products of floats do. So short blocks are
multiplied as the floats that their integers stand for.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from tvm import ir, tirx

from tilewright.ir.stages import PANEL, PER_WORD
from tilewright.schedules.analysis import Access, Axis, Computation, Int, Stage
from tilewright.schedules.analysis.computation import Panels as Product
from tilewright.schedules.builder.backend import broadcast
from tilewright.schedules.builder.integers import ceil_divide, divide, larger, remainder, smaller
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Origin, Span, Tile, blocks, loop_nest, tiles
from tilewright.schedules.builder.panels import Dequantizer
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.panels.schedule import CpuPanels
from tilewright.schedules.cpu.sme.cost import compressed_cycles, neon_compressed_cycles
from tilewright.schedules.cpu.sme.epilogue import LineWriter, lies_along
from tilewright.schedules.cpu.sme.grids import GRIDS, GridLoops, grid_for
from tilewright.schedules.cpu.sme.microkernel import Grid, Lines
from tilewright.schedules.cpu.sme.panels import Panels, address_at
from tilewright.schedules.cpu.sme.sharing import SmeOrNeon
from tilewright.schedules.cpu.sme.staging import StagedRows
from tilewright.schedules.cpu.sme.streaming import joined, lanes_of, viewed
from tilewright.schedules.cpu.sme.za import SIDE, TILES, VECTOR_BYTES, WORDS, ZaBuilder
from tilewright.schedules.program import Window
from tilewright.schedules.schedule import SWITCH, Pinned, Settings


class CpuSmePanels(SmeOrNeon[Product]):
    """A product with compressed weights on Armv9's matrix unit.

    - `grid`, `unroll`, `block`: as for `sme`.
    - `floats`: multiplies the floats that a quantized `a` and its weights stand for.
    - `neon_rows`: a call with up to so many rows runs `panels`, and so uses every core.
    """

    name = "sme_panels"
    own_knobs = {  # noqa: RUF012
        "grid": tuple(GRIDS),
        "unroll": (4, 8, 16),
        "block": (64, 128, 256),
        "floats": SWITCH,
    }

    @staticmethod
    def match(computation: Computation) -> Product | None:
        if (product := (stage := computation.stages[0]).panels) is None:
            return None
        if product.is_integer and not product.quantizes and product.b_dtype != "int8":
            return None
        weights = filter(None, (product.b, product.scale, product.zero_point))
        is_read = product.a.step(product.k) == 1 and all(w.step(product.lane) == 1 for w in weights)
        return product if is_read and lies_along(stage, stage.axes[-1:]) else None

    @property
    def rows(self) -> Axis:
        return self.computation.stages[0].axes[-2]

    @property
    def steps(self) -> dict[Axis, int]:
        return {self.computation.stages[0].axes[-1]: TILES * PANEL}

    def default(self, pinned: Pinned) -> Settings:
        knobs = self.own_knobs | {"grid": ("2x2", "1x4"), "unroll": (8,), "block": (128,)}
        return self.best(knobs, pinned)

    def canonical(self, config: Settings) -> Settings:
        floats = config["floats"] if self.problem.quantizes else not self.problem.is_integer
        return super().canonical(config | {"floats": floats})

    def cycles(self, rows: int, config: Settings) -> float:
        config = self.canonical(config | {"neon_rows": 0})
        return compressed_cycles(self.computation.stages[0], self.cpu.matrix_unit, rows, config)

    def neon_cycles(self, rows: int) -> float:
        return neon_compressed_cycles(self.computation.stages[0], self.cpu, rows)

    def emit(self, ib: ZaBuilder, config: Settings, window: Window) -> None:
        *outer, _, columns = (stage := self.computation.stages[0]).axes
        nest = _Nest(ib, stage, self.canonical(config))
        for origin in loop_nest(ib, outer):
            nest.build(origin, window.span(columns))

    def emit_neon(self, ib: IRBuilder, window: Window) -> int:
        neon = CpuPanels(self.computation, self.target)
        return neon.emit(ib, neon.default({}), window)


class _Nest:
    def __init__(self, ib: ZaBuilder, stage: Stage, config: Settings) -> None:
        assert stage.panels is not None
        self._ib, self._stage, self._product, self._config = ib, stage, stage.panels, config
        (self._rows, self._columns), product = stage.axes[-2:], stage.panels
        self._floats, self._width = config["floats"], SIDE * GRIDS[config["grid"]]
        self._a = StagedRows(ib, product, self._floats, min(config["block"], self._rows.longest))
        operand, words = self._a.panels.dtype, product.k.longest // PER_WORD[self._a.panels.dtype]
        is_dense = product.b.step(product.word) == PANEL and (
            product.panel.longest == 1 or product.b.step(product.panel) == PANEL * words
        )
        self._unpacked = None
        if product.b_dtype != operand or not is_dense:
            self._unpacked = Panels.in_scratch(ib, operand, words, self._width)
        self._totals = ib.reserve(TILES * SIDE * VECTOR_BYTES)

    def build(self, origin: Origin, span: Span) -> None:
        ib, site, unroll = self._ib, Site(self._ib, origin), self._config["unroll"]
        m = self._rows.longest if self._rows.is_fixed else None
        for top, bottom in blocks(ib, self._rows, self._config["block"], (0, self._rows.extent)):
            self._a.stage(site, self._rows, (top, bottom))
            for tile in tiles(ib, self._columns, self._width, span):
                loops = GridLoops(ib, grid_for(tile.size), unroll, m)
                for column, count in loops.columns(tile.size):
                    here = site.at({self._columns: Tile(ib.bind(tile.start + column))})
                    self._multiply(loops, here, count, (top, bottom))

    def _multiply(self, loops: GridLoops, site: Site, count: Int, rows: Span) -> None:
        ib, stage, b = self._ib, self._stage, self._operand(site, count)
        writer = LineWriter(ib, self._columns, loops.grid.width, count)
        writer.hoist(site.at({}), stage.value, [self._rows])
        for line, row_count in loops.rows(rows[1] - rows[0]):
            if self._floats:
                loops.multiply(Lines(self._a.panels, line), b, self._product.length, row_count)
                totals = loops.results(row_count, "float32")
            else:
                totals = self._block_totals(loops, site, count, b, (line, row_count))
            for row, total in totals:
                writer.write(site.at({self._rows: Tile(rows[0] + line + row)}), stage, total)

    def _at_panel(self, site: Site, skipped: Int) -> Site:
        product, column = self._product, site.origin[self._columns].start + skipped
        lane = Tile(remainder(column, PANEL))
        return site.at({product.panel: Tile(divide(column, PANEL)), product.lane: lane})

    def _operand(self, site: Site, count: Int) -> Lines:
        ib, product, unpacked = self._ib, self._product, self._unpacked
        if unpacked is None:
            start = ib.memory_at(address_at(site, product.b), "uint8")
            panels = Panels(start, product.b_dtype, product.word.longest)
            return Lines(panels, site.origin[self._columns].start)
        per_word, words = PER_WORD[product.b_dtype], product.word.longest // product.block.longest
        expansion = per_word // PER_WORD[unpacked.dtype]
        with ib.loop("panel", 0, ceil_divide(count, SIDE)) as panel:
            at = self._at_panel(site, panel * SIDE)
            with ib.loop("block", 0, product.block.longest) as block:
                unpack = self._unpacker(at.at({product.block: Tile(block)}))
                with ib.loop("word", block * words, (block + 1) * words) as word:
                    stored = self._read(at.at({product.word: Tile(word)}), product.b, ib.side)
                    first = ib.memory_at(
                        unpacked.address(ib, panel * SIDE, word * expansion), "uint8"
                    )
                    for i, value in enumerate(unpack(stored)):
                        ib.store_words(ib.address(first, i * VECTOR_BYTES), value)
        return Lines(unpacked, 0)

    def _unpacker(self, site: Site) -> Callable[[ir.Expr], Iterable[ir.Expr]]:
        """For the words of a block."""
        ib, product = self._ib, self._product
        if self._floats:
            scale, zero_point = (
                access and ib.bind(ib.backend.cast(self._read(site, access, ib.side), "float32"))
                for access in (product.scale, product.zero_point)
            )
            return Dequantizer(ib, product, scale, zero_point, WORDS).weights
        usual = 0 if product.zero_point else product.usual_zero_point

        def nibbles(word: ir.Expr) -> list[ir.Expr]:
            octets = ib.bind(viewed(word, "uint8"))
            mask, shift, zero = (tirx.const(x, "uint8") for x in (15, 4, usual))
            return [viewed(half - zero, "int32") for half in (octets & mask, octets >> shift)]

        return nibbles if product.b_dtype == "uint4" else lambda word: [word]

    def _read(self, site: Site, access: Access, count: Int) -> ir.Expr:
        ib = self._ib
        return ib.backend.load_first(
            ib, address_at(site, access), access.memory.dtype, WORDS, count
        )

    def _by_column(self, site: Site, access: Access, grid: Grid, count: Int, dtype: str) -> ir.Expr:
        """A block's scales or zero points, across the grid."""
        parts = (
            self._read(
                self._at_panel(site, SIDE * j), access, smaller(larger(count - SIDE * j, 0), SIDE)
            )
            for j in range(grid.columns)
        )
        wide = [self._ib.backend.cast(part, dtype) for part in parts]
        return self._ib.bind(joined(wide, lanes_of(dtype, grid.width)))

    def _block_totals(
        self, loops: GridLoops, site: Site, count: Int, b: Lines, rows: tuple[Int, Int]
    ) -> Iterator[tuple[Int, ir.Expr]]:
        """As `GridLoops.results`, for integers."""
        ib, product, grid, (line, row_count) = self._ib, self._product, loops.grid, rows
        words, lanes = product.block_size // 4, lanes_of("int32", grid.width)

        def kept(row: Int) -> ir.Expr:
            return ib.address(self._totals, row * grid.width * VECTOR_BYTES)

        with ib.loop("block", 0, product.block.longest) as block:
            at, first = site.at({product.block: Tile(block)}), ib.bind(block * words)
            scale, zero_point = (
                access and self._by_column(at, access, grid, count, dtype)
                for access, dtype in ((product.scale, "float32"), (product.zero_point, "int32"))
            )
            a = Lines(self._a.panels, line, first)
            loops.multiply(a, replace(b, word=first), words, row_count)
            for row, total in loops.results(row_count, "int32"):
                if zero_point is not None:
                    total -= zero_point * broadcast(self._a.total(line + row, block), lanes)
                total = ib.backend.cast(total, product.dtype)
                if scale is not None:
                    total *= scale
                if product.quantizes:
                    total *= broadcast(self._a.scale(line + row, block), lanes)
                if product.block.longest == 1:
                    yield row, ib.bind(total)
                    continue
                earlier = ib.backend.load_first(
                    ib, kept(row), "float32", lanes, count * smaller(block, 1)
                )
                ib.backend.store_first(ib, kept(row), ib.bind(earlier + total), count)
        if product.block.longest > 1:
            with ib.loop("row", 0, row_count) as row:
                yield row, ib.backend.load_first(ib, kept(row), "float32", lanes, count)
