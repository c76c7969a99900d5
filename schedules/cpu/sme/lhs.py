"""Packs a block of A's rows into panels: through ZA where K is contiguous, else by interleaving.

```text
for each panel, and each tap, or each row of them if channels are few:
    fill ZA with the padding
    for each row of the image that the panel meets:  load the pixels whose tap is inside the image
    store ZA's columns                                  # transposing.py
```
"""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np
from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Axis, Int
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.backend import wrapped
from tilewright.schedules.builder.integers import (
    all_of,
    ceil_divide,
    divide,
    larger,
    smaller,
)
from tilewright.schedules.builder.loops import Span, Tile, loop_nest, tiles
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.gemm.packing import offset_at
from tilewright.schedules.cpu.mac import Mac
from tilewright.schedules.cpu.sme.panels import Panels, address_at, tap_words, word_length
from tilewright.schedules.cpu.sme.streaming import byte_sums
from tilewright.schedules.cpu.sme.transposing import Rows, Run
from tilewright.schedules.cpu.sme.za import BYTES, SIDE, TILES, VECTOR_BYTES, WORDS, ZaBuilder


def is_transposed_in_za(problem: Contraction) -> bool:
    """Whether K is contiguous, and only a run of pixels in each row is inside the image."""
    access = problem.lhs.access
    are_affine = not any(axis for guard in access.guards for axis in guard.irregular_axes())
    return (problem.k == 1 or access.step(problem.k_axis) == 1) and are_affine


def joined_taps(problem: Contraction) -> Axis | None:
    """The window's row, if its taps follow each other in A as their words do in a panel, and one
    of them would leave a part of ZA empty."""
    if not problem.taps or not is_transposed_in_za(problem):
        return None
    access, tap, x = problem.lhs.access, problem.taps[-1], problem.row_axes[-1]
    is_short = problem.k % word_length(problem) == 0 and tap_words(problem) < TILES * SIDE
    moves_with_x = all(abs(guard[tap]) == bool(guard[x]) for guard in access.guards)
    return tap if is_short and moves_with_x and access.step(tap) == problem.k > 1 else None


def has_contiguous_rows(problem: Contraction) -> bool:
    access = problem.lhs.access
    is_flat = len(problem.row_axes) == 1 or access.is_flat(*problem.row_axes)
    return is_flat and access.step(problem.row_axes[-1]) == 1 and not access.guards


class LhsPacker:
    """The scratch has the panels of `most_rows` rows, and then `-b_zero_point * sum(row)`."""

    def __init__(self, ib: ZaBuilder, problem: Contraction, mac: Mac, most_rows: int) -> None:
        self._ib, self._problem, self._mac = ib, problem, mac
        self._access, self._tap_words = problem.lhs.access, tap_words(problem)
        self._joined = joined_taps(problem)
        words = problem.tap_count * self._tap_words
        # The last tile that is stored may run over, by all but one of its columns.
        size = (ceil_divide(most_rows, SIDE) * words + SIDE) * VECTOR_BYTES
        self.panels = Panels(ib.reserve(size), mac.a.dtype, words)
        self._row_terms = ib.reserve(4 * most_rows * bool(mac.b.zero_point))

    def pack(self, site: Site, rows: Span) -> None:
        ib, (top, bottom) = self._ib, rows
        for line, count in ib.parts("panel", bottom - top, ib.side):
            taps = [tap for tap in self._problem.taps if tap is not self._joined]
            for tap in map(site.at, loop_nest(ib, taps)):
                index = ordinal(self._problem.taps) * self._tap_words
                word = ib.bind(offset_at(tap, self.panels.memory, index))
                copy = self._transpose if is_transposed_in_za(self._problem) else self._interleave
                copy(tap, ib.bind(top + line), count, line, word)
            if self._mac.b.zero_point:
                self._sum_rows(line, count)

    def row_terms(self, line: Int, count: Int) -> ir.Expr:
        return self._ib.backend.load_first(self._ib, self._terms(line), "int32", WORDS, count)

    def _terms(self, line: Int) -> ir.Expr:
        return self._ib.address(self._row_terms, 4 * line)

    def _transpose(self, site: Site, top: Int, count: Int, line: Int, word: Int) -> None:
        ib, access, fill = self._ib, self._access, None
        if access.guards:
            fill = np.full(self._mac.k, access.fill, self._mac.a.dtype).view(np.int32).item()
        runs, to = partial(self._runs, top=top, count=count), self.panels.address(ib, line, word)
        length = self._problem.k * (self._joined.longest if self._joined else 1)
        Rows(access, self._problem.k_axis, length, length).transpose(ib, site, runs, to, fill)

    def _runs(self, site: Site, top: Int, count: Int) -> Iterator[Run]:
        """Loops over the rows of the image. Yields what of each is in the tile, and no padding."""
        ib, (*outer, x) = self._ib, self._problem.row_axes
        if not outer or self._access.is_flat(outer[0], x):
            yield from self._inside(site, -top, (top, top + count))
            return
        stop = ceil_divide(top + count, x.extent)
        with ib.loop(outer[0].name, divide(top, x.extent), stop) as y:
            row = ib.bind(y * x.extent - top)
            span = larger(-row, 0), smaller(count - row, x.extent)
            yield from self._inside(site.at({outer[0]: Tile(y)}), row, span)

    def _inside(self, site: Site, row: Int, span: Span) -> Iterator[Run]:
        ib, x, tap, (begin, end) = self._ib, self._problem.row_axes[-1], self._joined, span
        margins = {g: offset_at(site, self._access.memory, g) for g in self._access.guards}
        with ib.when(all_of(value >= 0 for guard, value in margins.items() if not guard[x])):
            for guard, value in margins.items():
                least = value + (min(guard[tap], 0) * (tap.longest - 1) if tap else 0)
                slope = guard[x]
                if slope > 0:
                    begin = larger(begin, (slope - 1 - least) // slope)
                elif slope < 0:
                    end = smaller(end, least // -slope + 1)
            if not any(guard[x] for guard in margins):
                yield Run(site, x, span, row)
                return
            begin = ib.bind(smaller(begin, span[1]))
            length = ib.bind(larger(end - begin, 0))
            yield Run(site, x, (begin, begin + length), row)
            if tap:
                with ib.loop("border", span[0], span[1] - length) as number:
                    place = ib.bind(
                        tirx.Select(
                            ib.index(number) < begin, ib.index(number), ib.index(number + length)
                        )
                    )
                    inside = self._taps_inside(site.at({x: Tile(place)}), tap)
                    yield Run(site, x, (place, place + 1), row, inside)

    def _taps_inside(self, site: Site, tap: Axis) -> Span:
        """Of one pixel's joined taps, in elements."""
        first, stop = 0, tap.extent
        for guard in self._access.guards:
            value = offset_at(site, self._access.memory, guard)
            first = larger(first, -value) if guard[tap] > 0 else first
            stop = smaller(stop, value + 1) if guard[tap] < 0 else stop
        return first * self._problem.k, stop * self._problem.k

    def _interleave(self, site: Site, top: Int, count: Int, line: Int, word: Int) -> None:
        """Where rows are contiguous, each lane gathers a word from as many of A's columns."""
        ib, problem, length = self._ib, self._problem, self._mac.k
        bits = 8 * DTYPES[self._mac.a.dtype].bytes
        site, dtype = site.at({problem.row_axes[-1]: Tile(top)}), f"uint{bits}"
        for step in tiles(ib, problem.k_axis, length):
            parts = []
            for i in range(step.size):
                address = address_at(site.at({problem.k_axis: Tile(step.start + i)}), self._access)
                part = ib.backend.load_first(ib, address, dtype, WORDS, count)
                parts.append(ib.backend.cast(part, "uint32") << tirx.const(bits * i, "uint32"))
            address = self.panels.address(ib, line, word + divide(step.start, length))
            ib.backend.store_first(ib, address, reduce(tirx.BitwiseOr, parts), count)

    def _sum_rows(self, line: Int, count: Int) -> None:
        ib, problem, dtype = self._ib, self._problem, self._mac.a.dtype
        total = ib.accumulator("int32", WORDS)
        with ib.loop("tap", 0, problem.tap_count) as tap:
            for step in tiles(ib, problem.k_axis, 4):
                word = tap * self._tap_words + divide(step.start, 4)
                address = self.panels.address(ib, line, word)
                values = ib.backend.load_first(ib, address, dtype, BYTES, 4 * count)
                # The padding fills a last word beyond the end of K, too.
                total.set(byte_sums(total.get(), values, step.size))
        terms = wrapped(tirx.Mul, total.get(), tirx.const(-self._mac.b.zero_point, "int32"))
        ib.backend.store_first(ib, self._terms(line), terms, count)
