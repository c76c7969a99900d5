"""The `sme_attention` schedule: both of attention's products in ZA, around an online softmax.

```text
for each block of `mc` queries:
    Q = its part of q, transposed;  sums = 0
    for each block of `nc` keys that it sees:
        K = its part of k, transposed;  V = its part of v, in float32
        for each 32 queries:
            S[key, query] = K ⊗ Q
            highest, P, totals = the online softmax of S            # a query to a lane
            sums[query, column] = sums * correction + P ⊗ V
    output = sums / totals
```
"""

from collections.abc import Iterator
from math import inf

from tvm import ir, tirx

from tilewright.schedules.analysis import Access, Axis, Computation, Int
from tilewright.schedules.analysis.attention import Attention
from tilewright.schedules.builder.attention import (
    NO_SCORE,
    margin,
    powers_of,
    scores_of,
    visible_keys,
)
from tilewright.schedules.builder.backend import broadcast
from tilewright.schedules.builder.integers import all_of, ceil_divide, round_up, smaller
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Origin, Span, Tile, blocks, loop_nest, tiles
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.attention.parts import key_blocks
from tilewright.schedules.cpu.attention.schedule import CpuAttention
from tilewright.schedules.cpu.backend import intrinsic
from tilewright.schedules.cpu.sme.cost import attention_cycles, neon_attention_cycles
from tilewright.schedules.cpu.sme.epilogue import LineWriter, lies_along, suits_streaming
from tilewright.schedules.cpu.sme.grids import GridLoops, grid_for
from tilewright.schedules.cpu.sme.microkernel import Grid, Lines
from tilewright.schedules.cpu.sme.panels import Panels, address_at, per_word
from tilewright.schedules.cpu.sme.sharing import SmeOrNeon
from tilewright.schedules.cpu.sme.streaming import lanes_of
from tilewright.schedules.cpu.sme.transposing import Rows
from tilewright.schedules.cpu.sme.za import SIDE, WORDS, ZaBuilder, filled
from tilewright.schedules.program import Window
from tilewright.schedules.schedule import Pinned, Settings

_SQUARE = Grid(2, 2)
_QUERIES = SIDE * _SQUARE.columns
_STEP = 4
"""Keys in one iteration of a pass: enough to hide an operation's latency, and whole words."""
_UNROLL = 8
_HIGHEST, _TOTAL, _CORRECTION = range(3)


class CpuSmeAttention(SmeOrNeon[Attention]):
    """Attention on Armv9's matrix unit.

    - `mc`, `nc`: queries, and keys, in a block that stays in cache.
    - `neon_rows`: a call with up to so many queries runs `attention`, and so uses every core.
    """

    name = "sme_attention"
    own_knobs = {"mc": (32, 64, 128, 256), "nc": (32, 64, 128, 256)}  # noqa: RUF012

    @staticmethod
    def match(computation: Computation) -> Attention | None:
        if (problem := Attention.of(computation)) is None:
            return None
        mean, columns = problem.mean, problem.columns
        along = [(mean.q, mean.depth), (mean.k, mean.depth), (mean.v, columns)]
        along += [(read, mean.keys) for read in _row_masks(problem)]
        is_read = all(axis.longest == 1 or access.step(axis) == 1 for access, axis in along)
        is_alike = mean.q.memory.dtype == mean.k.memory.dtype and suits_streaming(mean.score)
        return problem if is_read and is_alike and lies_along(problem.stage, [columns]) else None

    @property
    def rows(self) -> Axis:
        return self.problem.queries

    @property
    def steps(self) -> dict[Axis, int]:
        return dict.fromkeys(sorted(self.problem.outer, key=lambda axis: -axis.typical), 1)

    def default(self, pinned: Pinned) -> Settings:
        """With a depth of 64, the scratch is then under 400 KB."""
        return self.best({"mc": (256,), "nc": (256,)}, pinned)

    def cycles(self, rows: int, config: Settings) -> float:
        return attention_cycles(self.problem, self.cpu.matrix_unit, rows, config["mc"])

    def neon_cycles(self, rows: int) -> float:
        return neon_attention_cycles(self.problem, self.cpu, rows)

    def emit(self, ib: ZaBuilder, config: Settings, window: Window) -> None:
        nest = _Nest(ib, self.problem, config["mc"], config["nc"])
        for origin in loop_nest(ib, [*self.problem.outer, self.problem.group], window=window):
            nest.build(origin)

    def emit_neon(self, ib: IRBuilder, window: Window) -> int:
        neon = CpuAttention(self.computation, self.target)
        return neon.emit(ib, neon.default({}), window)


def _row_masks(problem: Attention) -> list[Access]:
    """The reads of the score that differ between queries."""
    return [read for read in problem.mean.score.leaves("read") if problem.queries in read.axes()]


class _Nest:
    """A line of `_scores` is one of a tile's queries, and of `_q` or `_state` one of a block's."""

    def __init__(self, ib: ZaBuilder, problem: Attention, mc: int, nc: int) -> None:
        self._ib, self._problem, self._mean = ib, problem, problem.mean
        mean, self._columns = problem.mean, problem.columns.longest
        self._mc = mc = min(mc, round_up(problem.queries.longest, _QUERIES))
        self._nc = nc = min(nc, mean.keys.longest)
        dtype = mean.q.memory.dtype
        self._words = ceil_divide(mean.depth.longest, per_word(dtype))
        self._q, self._k = (Panels.in_scratch(ib, dtype, self._words, n) for n in (mc, nc))
        self._v = Panels.in_scratch(ib, "float32", nc, self._columns)
        self._scores = Panels.in_scratch(ib, "float32", nc, _QUERIES)
        self._state = Panels.in_scratch(ib, "float32", 3, mc)
        self._masks = {
            read: Panels.in_scratch(ib, read.memory.dtype, nc, 1) for read in _row_masks(problem)
        }
        self._sums = ib.reserve(4 * mc * round_up(self._columns, SIDE))

    def build(self, origin: Origin) -> None:
        """For one head."""
        ib, problem, mean = self._ib, self._problem, self._mean
        site, queries = Site(ib, origin), problem.queries
        for begin, end in blocks(ib, queries, self._mc, (0, queries.extent)):
            Rows.whole(mean.q, mean.depth).pack(ib, site, queries, (begin, end), self._q)
            self._start(end - begin)
            seen = visible_keys(ib, problem, origin, begin, end - 1)
            for keys in key_blocks(ib, mean.keys, self._nc, seen):
                Rows.whole(mean.k, mean.depth).pack(ib, site, mean.keys, keys, self._k)
                self._pack_values(site, keys)
                for line, count in GridLoops(ib, _SQUARE, _UNROLL).columns(end - begin):
                    self._tile({**origin, queries: Tile(ib.bind(begin + line))}, line, count, keys)
            with ib.loop("row", 0, end - begin) as row:
                self._finish(site.at({queries: Tile(begin + row)}), row)

    def _sums_at(self, row: Int, column: Int) -> ir.Expr:
        return self._ib.address(self._sums, 4 * (row * round_up(self._columns, SIDE) + column))

    def _start(self, count: Int) -> None:
        ib = self._ib
        for line, _ in ib.parts("panel", count, ib.side):
            self._state.store(ib, line, _HIGHEST, filled(NO_SCORE))
            self._state.store(ib, line, _TOTAL, filled(0))
        for first, _ in ib.parts("sums", count * round_up(self._columns, SIDE), ib.side):
            ib.store_words(self._sums_at(0, first), filled(0))

    def _pack_values(self, site: Site, keys: Span) -> None:
        ib, v, columns = self._ib, self._mean.v, self._problem.columns
        for column, count in ib.parts("column", self._columns, ib.side):
            for tile in tiles(ib, Axis("n", ib.bind(keys[1] - keys[0])), _STEP):
                for i in range(tile.size):
                    key = tile.start + i
                    at = site.at({self._mean.keys: Tile(keys[0] + key), columns: Tile(column)})
                    value = ib.backend.load_first(
                        ib, address_at(at, v), v.memory.dtype, WORDS, count
                    )
                    self._v.store(ib, column, key, ib.backend.cast(value, "float32"))

    def _tile(self, origin: Origin, line: Int, count: Int, keys: Span) -> None:
        ib, problem, queries = self._ib, self._problem, self._problem.queries
        first = origin[queries].start
        end = smaller(keys[1], visible_keys(ib, problem, origin, first, first + count - 1)[1])
        length = ib.bind(end - keys[0])
        with ib.when(length > 0):
            self._multiply_keys(line, count, length)
            for own, lanes in ib.parts("panel", count, ib.side):
                at = {**origin, queries: Tile(first + own), self._mean.keys: Tile(keys[0])}
                self._softmax(Site(ib, at), line, own, lanes, length)
            self._multiply_values(line, count, length)

    def _multiply_keys(self, line: Int, count: Int, length: Int) -> None:
        ib, loops = self._ib, GridLoops(self._ib, _SQUARE, _UNROLL)
        for key, key_count in loops.rows(length):
            loops.multiply(Lines(self._k, key), Lines(self._q, line), self._words, key_count)
            for i, first, rows in ib.tiles_of("keys", key_count, _SQUARE.rows):
                with ib.loop("panel", 0, ceil_divide(count, SIDE)) as j:
                    to = self._scores.address(ib, j * SIDE, key + first)
                    ib.store_rows(_SQUARE.tile(i, j), rows, to)

    def _softmax(self, site: Site, line: Int, own: Int, count: Int, length: Int) -> None:
        """For one panel of `count` queries."""
        ib, mean, backend, state = self._ib, self._mean, self._ib.backend, self._state
        query, key = (site.origin[axis].start for axis in (self._problem.queries, mean.keys))
        for read, panels in self._masks.items():
            rows, span = Rows(read, mean.keys, length, self._nc), (query, query + count)
            rows.pack_tile(ib, site, self._problem.queries, span, panels.address(ib, 0))
        old, highest = state.load(ib, line + own, _HIGHEST), ib.accumulator("float32", WORDS)
        highest.set(old)
        origin = {**site.origin, mean.keys: Tile.at(0)}
        clear = visible_keys(ib, self._problem, origin, query, query + count - 1, to_all=True)
        is_clear = not mean.guards or all_of([clear[0] <= key, key + length <= clear[1]])
        for is_unguarded in ib.either(is_clear):
            for tile in tiles(ib, Axis("n", length), _STEP):
                scores = [*self._final_scores(site, own, tile, is_unguarded)]
                highest.set(backend.maximum(ib, [*scores, highest.get()]))
        top, total = highest.get(), ib.accumulator("float32", WORDS)
        for tile in tiles(ib, Axis("n", length), _STEP):
            words = [tile.start + i for i in range(tile.size)]
            powers = [self._power(self._scores.load(ib, own, word), top) for word in words]
            for word, power in zip(words, powers, strict=True):
                self._scores.store(ib, own, word, power)
            total.set(total.get() + sum(powers[1:], powers[0]))
        correction, earlier = self._power(old, top), state.load(ib, line + own, _TOTAL)
        state.store(ib, line + own, _TOTAL, backend.multiply_add(earlier, correction, total.get()))
        state.store(ib, line + own, _HIGHEST, top)
        state.store(ib, line + own, _CORRECTION, correction)

    def _power(self, scores: ir.Expr, highest: ir.Expr) -> ir.Expr:
        ib = self._ib
        return ib.bind(ib.backend.cast(powers_of(ib, self._mean, scores, highest), "float32"))

    def _final_scores(self, site: Site, own: Int, tile: Tile, is_clear: bool) -> Iterator[ir.Expr]:
        """Replaces the products of some keys."""
        ib, mean = self._ib, self._mean
        for word in (ib.bind(tile.start + i) for i in range(tile.size)):
            at = site.at({mean.keys: Tile(site.origin[mean.keys].start + word)})

            def mask(read: Access, word: Int = word, at: Site = at) -> ir.Expr:
                if read in self._masks:
                    return self._masks[read].element(ib, 0, word)
                return at.read(read, [{}])

            score = scores_of(ib, mean, self._scores.load(ib, own, word), mask)
            for guard in () if is_clear else mean.guards:
                room = ib.index(margin(ib, self._problem, guard, at.origin)).astype("int32")
                steps = intrinsic("int32", WORDS, "stepvector") * -guard[self._problem.queries]
                score = ib.bind(tirx.Select(steps <= broadcast(room, WORDS), score, filled(-inf)))
            self._scores.store(ib, own, word, score)
            yield score

    def _multiply_values(self, line: Int, count: Int, length: Int) -> None:
        ib, backend = self._ib, self._ib.backend
        for tile in tiles(ib, self._problem.columns, _QUERIES):
            loops = GridLoops(ib, Grid(_SQUARE.rows, grid_for(tile.size).columns), _UNROLL)
            lanes = lanes_of("float32", loops.grid.width)
            for column, width in loops.columns(tile.size):
                v = Lines(self._v, ib.bind(tile.start + column))
                loops.multiply(Lines(self._scores, 0), v, length, count)
                for row, part in loops.results(count, "float32"):
                    address = self._sums_at(line + row, v.first)
                    earlier = backend.load_first(ib, address, "float32", lanes, width)
                    correction = broadcast(self._state.scalar(ib, line + row, _CORRECTION), lanes)
                    total = ib.bind(backend.multiply_add(earlier, correction, part))
                    backend.store_first(ib, address, total, width)

    def _finish(self, site: Site, row: Int) -> None:
        ib, mean, columns = self._ib, self._mean, self._problem.columns
        total = broadcast(self._state.scalar(ib, row, _TOTAL), WORDS)
        for column, count in ib.parts("column", self._columns, ib.side):
            sums = ib.backend.load_first(ib, self._sums_at(row, column), "float32", WORDS, count)
            writer, here = LineWriter(ib, columns, 1, count), site.at({columns: Tile(column)})
            known = {mean.weighted: sums, mean.total: total}
            writer.store(here, self._problem.stage, known)
