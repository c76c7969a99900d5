"""Packs a block of A's rows into panels. Where K is contiguous, ZA transposes it:

```text
for each panel, tap, and 64 words of K:
    fill ZA with the padding
    for each row of the image that the panel meets:
        for each pixel whose tap is inside the image:  ZA[pixel, :] = A[pixel, tap, :]
    for each word:  panel[tap, word, :] = ZA[:, word]
```

At other vector lengths than 512 bits, that is done for a tile's worth of rows and words at a time.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Memory
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.backend import broadcast, wrapped
from tilewright.schedules.builder.integers import (
    all_of,
    ceil_divide,
    divide,
    larger,
    smaller,
)
from tilewright.schedules.builder.loops import Span, Tile, loop_nest, tiles
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.backend import intrinsic
from tilewright.schedules.cpu.gemm.packing import offset_at
from tilewright.schedules.cpu.mac import Mac
from tilewright.schedules.cpu.sme.panels import Panels, tap_words
from tilewright.schedules.cpu.sme.streaming import register_bytes, viewed
from tilewright.schedules.cpu.sme.za import BYTES, SIDE, TILES, VECTOR_BYTES, WORDS, ZaBuilder

_UNROLLED_ROWS = 4  # what an instruction's offset into ZA reaches


def is_transposed_in_za(problem: Contraction) -> bool:
    """Whether K is contiguous, and only a run of pixels in each row is inside the image."""
    access = problem.lhs.access
    are_affine = not any(guard.parts for guard in access.guards)
    return (problem.k == 1 or access.step(problem.k_axis) == 1) and are_affine


def has_contiguous_rows(problem: Contraction) -> bool:
    access = problem.lhs.access
    is_flat = len(problem.row_axes) == 1 or access.is_flat(*problem.row_axes)
    return is_flat and access.step(problem.row_axes[-1]) == 1 and not access.guards


class LhsPacker:
    """The scratch has the panels of `most_rows` rows, and then `-b_zero_point * sum(row)`."""

    def __init__(self, ib: ZaBuilder, problem: Contraction, mac: Mac, most_rows: int) -> None:
        self._ib, self._problem, self._mac = ib, problem, mac
        self._access, self._tap_words = problem.lhs.access, tap_words(problem)
        words = problem.tap_count * self._tap_words
        self.panels = Panels(Memory("scratch", "uint8"), mac.a.dtype, words)
        # The last tile that is stored may run over, by all but one of its columns.
        self._terms_start = (ceil_divide(most_rows, SIDE) * words + SIDE) * VECTOR_BYTES
        self.scratch_bytes = self._terms_start + 4 * most_rows * bool(mac.b.zero_point)

    def pack(self, site: Site, rows: Span) -> None:
        ib, (top, bottom) = self._ib, rows
        for line, count in ib.parts("panel", bottom - top, ib.side):
            for tap in map(site.at, loop_nest(ib, self._problem.taps)):
                index = ordinal(self._problem.taps) * self._tap_words
                word = ib.bind(offset_at(tap, self.panels.memory, index))
                copy = self._transpose if is_transposed_in_za(self._problem) else self._interleave
                copy(tap, ib.bind(top + line), count, line, word)
            if self._mac.b.zero_point:
                self._sum_rows(line, count)

    def row_terms(self, line: Int, count: Int) -> ir.Expr:
        return self._ib.backend.load_first(self._ib, self._terms(line), "int32", WORDS, count)

    def _terms(self, line: Int) -> ir.Expr:
        return self._ib.address(self.panels.memory, self._terms_start + 4 * line)

    def _transpose(self, site: Site, top: Int, count: Int, line: Int, word: Int) -> None:
        ib, problem, length = self._ib, self._problem, self._mac.k
        tile_count = min(ceil_divide(self._tap_words, SIDE), TILES)
        step = tirx.Select(ib.is_512_bits, ib.index(TILES * SIDE), ib.side)
        for first, words in ib.parts("words", self._tap_words, step):
            here = site.at({problem.k_axis: Tile(first * length)})
            size = ib.bind(smaller(problem.k * 4 // length - 4 * first, 4 * words))
            if self._access.guards:
                self._fill(tile_count)
            for run, row, span in self._runs(here, top, count):
                self._load_rows(run, row, span, size, tile_count)
            start = ib.memory_at(self.panels.address(ib, line, word + first), "uint8")
            for is_512_bits in ib.either(ib.is_512_bits):
                if not is_512_bits:
                    with ib.loop("word", 0, words) as column:
                        ib.store_column(0, column, ib.address(start, column * VECTOR_BYTES))
                    continue
                for tile in range(tile_count):
                    with ib.when(tile == 0 or words > tile * SIDE):
                        self._store_tile(tile, start)

    def _fill(self, tile_count: int) -> None:
        self._ib.zero()
        if fill := self._access.fill:
            word = np.full(self._mac.k, fill, self._mac.a.dtype).view(np.int32).item()
            for tile in range(tile_count):
                self._ib.add_to_each(tile, broadcast(tirx.const(word, "int32"), WORDS), True)

    def _runs(self, site: Site, top: Int, count: Int) -> Iterator[tuple[Site, Int, Span]]:
        """Loops over the rows of the image. Yields the tile's row that position 0 of one would be
        in, and the span of it that is both in the tile and inside the image."""
        ib, (*outer, x) = self._ib, self._problem.row_axes
        if not outer or self._access.is_flat(outer[0], x):
            yield from self._inside(site, -top, (top, top + count))
            return
        stop = ceil_divide(top + count, x.extent)
        with ib.loop(outer[0].name, divide(top, x.extent), stop) as y:
            row = ib.bind(y * x.extent - top)
            span = larger(-row, 0), smaller(count - row, x.extent)
            yield from self._inside(site.at({outer[0]: Tile(y)}), row, span)

    def _inside(self, site: Site, row: Int, span: Span) -> Iterator[tuple[Site, Int, Span]]:
        ib, x, (begin, end), tests = self._ib, self._problem.row_axes[-1], span, []
        for guard in self._access.guards:
            value, slope = offset_at(site, self._access.memory, guard), guard[x]
            if slope > 0:
                begin = larger(begin, (slope - 1 - value) // slope)
            elif slope < 0:
                end = smaller(end, value // -slope + 1)
            else:
                tests.append(value >= 0)
        begin, end = ib.bind(begin), ib.bind(end)
        with ib.when(all_of([*tests, begin < end] if self._access.guards else [])):
            yield site, row, (begin, end)

    def _load_rows(self, site: Site, row: Int, span: Span, size: Int, tile_count: int) -> None:
        ib, x, (begin, end) = self._ib, self._problem.row_axes[-1], span
        for count in _UNROLLED_ROWS, 1:
            groups = ib.bind(divide(end - begin, count))
            with ib.loop(x.name, 0, groups) as group:
                first = ib.bind(begin + group * count)
                za_row = ib.bind((row + first) * TILES)
                for i in range(count):
                    address = self._address(site.at({x: Tile(first + i)}))
                    ib.load_row(za_row, address, size, tile_count, i * TILES)
            begin = ib.bind(begin + groups * count)

    def _store_tile(self, tile: int, start: Memory) -> None:
        ib, first = self._ib, tile * SIDE
        step = 4 if ib.backend.has_sme2 and self._tap_words > 2 else 1
        for column in range(0, min(self._tap_words - first, SIDE), step):
            address = ib.address(start, register_bytes() * (first + column))
            if step == 1:
                ib.store_column(tile, column, address)
            else:
                ib.backend.store_first(ib, address, ib.read_columns(tile, column), 4 * VECTOR_BYTES)

    def _interleave(self, site: Site, top: Int, count: Int, line: Int, word: Int) -> None:
        """Where rows are contiguous, each lane gathers a word from as many of A's columns."""
        ib, problem, length = self._ib, self._problem, self._mac.k
        bits = 8 * DTYPES[self._mac.a.dtype].bytes
        site, dtype = site.at({problem.row_axes[-1]: Tile(top)}), f"uint{bits}"
        for step in tiles(ib, problem.k_axis, length):
            parts = []
            for i in range(step.size):
                address = self._address(site.at({problem.k_axis: Tile(step.start + i)}))
                part = ib.backend.load_first(ib, address, dtype, WORDS, count)
                parts.append(ib.backend.cast(part, "uint32") << tirx.const(bits * i, "uint32"))
            address = self.panels.address(ib, line, word + divide(step.start, length))
            ib.backend.store_first(ib, address, reduce(tirx.BitwiseOr, parts), count)

    def _address(self, site: Site) -> ir.Expr:
        memory = self._access.memory
        return self._ib.address(memory, offset_at(site, memory, self._access.offset))

    def _sum_rows(self, line: Int, count: Int) -> None:
        ib, problem, dtype = self._ib, self._problem, self._mac.a.dtype
        total, name = ib.accumulator("int32", WORDS), f"aarch64.sve.{'su'[dtype == 'uint8']}dot"
        with ib.loop("tap", 0, problem.tap_count) as tap:
            for step in tiles(ib, problem.k_axis, 4):
                word = tap * self._tap_words + divide(step.start, 4)
                address = self.panels.address(ib, line, word)
                values = ib.backend.load_first(ib, address, dtype, BYTES, 4 * count)
                # The padding fills a last word beyond the end of K, too.
                ones = broadcast(tirx.const(0x01010101 >> 8 * (4 - step.size), "int32"), WORDS)
                total.set(intrinsic("int32", WORDS, name, total.get(), values, viewed(ones, dtype)))
        terms = wrapped(tirx.Mul, total.get(), tirx.const(-self._mac.b.zero_point, "int32"))
        ib.backend.store_first(ib, self._terms(line), terms, count)
