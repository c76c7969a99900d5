"""Turns rows that are contiguous along K into a panel, through ZA.

```text
for each 64 words of K:
    for each row:   ZA[row, :] = its words
    for each word:  panel[word, :] = ZA[:, word]
```

At other vector lengths than 512 bits, that is done for a tile's worth of words at a time.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tvm import ir, tirx

from tilewright.schedules.analysis import Access, Axis, Int, Memory
from tilewright.schedules.analysis.extents import most
from tilewright.schedules.builder.integers import ceil_divide, divide, smaller
from tilewright.schedules.builder.loops import Span, Tile
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.sme.panels import Panels, address_at, per_word
from tilewright.schedules.cpu.sme.streaming import register_bytes
from tilewright.schedules.cpu.sme.za import SIDE, TILES, VECTOR_BYTES, ZaBuilder, filled

_UNROLLED_ROWS = 4  # what an instruction's offset into ZA reaches


@dataclass(frozen=True)
class Run:
    """The rows in a `span` along an axis. Position 0 would be the tile's row `origin`."""

    site: Site
    axis: Axis
    span: Span
    origin: Int
    inside: Span | None = None
    """For a single row, the only elements that exist."""


@dataclass(frozen=True)
class Rows:
    """`length` elements of each row, from where a site is on `k_axis`."""

    access: Access
    k_axis: Axis
    length: Int
    longest: int

    @property
    def _per_word(self) -> int:
        return per_word(self.access.memory.dtype)

    @property
    def _most_words(self) -> int:
        return ceil_divide(self.longest, self._per_word)

    @classmethod
    def whole(cls, access: Access, k_axis: Axis) -> "Rows":
        return cls(access, k_axis, k_axis.extent, most(k_axis.extent))

    def pack(self, ib: ZaBuilder, site: Site, axis: Axis, span: Span, panels: Panels) -> None:
        """All those in a span, which have no padding."""
        for line, count in ib.parts("panel", span[1] - span[0], ib.side):
            top = ib.bind(span[0] + line)
            self.pack_tile(ib, site, axis, (top, top + count), panels.address(ib, line))

    def pack_tile(self, ib: ZaBuilder, site: Site, axis: Axis, span: Span, to: ir.Expr) -> None:
        self.transpose(ib, site, lambda here: [Run(here, axis, span, -span[0])], to)

    def transpose(
        self,
        ib: ZaBuilder,
        site: Site,
        runs: Callable[[Site], Iterable[Run]],
        to: ir.Expr,
        fill: int | None = None,
    ) -> None:
        """A tile's worth of rows. Those that no run has are `fill` in every word. The last word
        ends in zeros, and up to 15 more may be written after it."""
        count, panel = self._per_word, ib.memory_at(to, "uint8")
        tile_count = min(ceil_divide(self._most_words, SIDE), TILES)
        step = tirx.Select(ib.is_512_bits, ib.index(TILES * SIDE), ib.side)
        for first, words in ib.parts("words", ceil_divide(self.length, count), step):
            here = site.at({self.k_axis: Tile(site.position(self.k_axis, {}) + first * count)})
            size = ib.bind(smaller(self.length * (4 // count) - 4 * first, 4 * words))
            if fill is not None:
                ib.zero()
                for tile in range(tile_count if fill else 0):
                    ib.add_to_each(tile, filled(fill, "int32"), True)
            for run in runs(here):
                if run.inside:
                    row, place = run.span[0], run.site.at({run.axis: Tile(run.span[0])})
                    begin, end = (element * (4 // count) - 4 * first for element in run.inside)
                    part, address = (begin, smaller(end, size)), address_at(place, self.access)
                    ib.load_part((run.origin + row) * TILES, address, part, tile_count, fill or 0)
                    continue
                for row, address, skipped in self._addresses(ib, run):
                    ib.load_row(row, address, size, tile_count, skipped)
            start = ib.memory_at(ib.address(panel, first * VECTOR_BYTES), "uint8")
            for is_512_bits in ib.either(ib.is_512_bits):
                if not is_512_bits:
                    with ib.loop("word", 0, words) as column:
                        ib.store_column(0, column, ib.address(start, column * VECTOR_BYTES))
                    continue
                for tile in range(tile_count):
                    with ib.when(tile == 0 or words > tile * SIDE):
                        self._store_tile(ib, tile, start)

    def _addresses(self, ib: ZaBuilder, run: Run) -> Iterator[tuple[Int, ir.Expr, int]]:
        """Loops over its rows. Yields each one's address, between two parts of its row of ZA."""
        begin, end = run.span
        for count in _UNROLLED_ROWS, 1:
            groups = ib.bind(divide(end - begin, count))
            with ib.loop(run.axis.name, 0, groups) as group:
                first = ib.bind(begin + group * count)
                row = ib.bind((run.origin + first) * TILES)
                for i in range(count):
                    site = run.site.at({run.axis: Tile(first + i)})
                    yield row, address_at(site, self.access), i * TILES
            begin = ib.bind(begin + groups * count)

    def _store_tile(self, ib: ZaBuilder, tile: int, start: Memory) -> None:
        first, step = tile * SIDE, 4 if ib.backend.has_sme2 and self._most_words > 2 else 1
        for column in range(0, min(self._most_words - first, SIDE), step):
            address = ib.address(start, register_bytes() * (first + column))
            if step == 1:
                ib.store_column(tile, column, address)
            else:
                ib.backend.store_first(ib, address, ib.read_columns(tile, column), 4 * VECTOR_BYTES)
