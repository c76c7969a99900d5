"""Attention for many queries, one to a lane.

```text
for each block of `mc` queries:
    Q = its part of q, transposed;  sums = 0
    for each block of `nc` keys that it sees:              # k and v stay in L1
        for each tile of `vectors` vectors of queries:
            S[key, query] = k[key, :] @ Q[:, query]        # `n0` keys at a time
            highest, P, totals = the online softmax of S
            sums[column, query] = sums * correction + v[:, column] @ P[:, query]
    output = sums / totals, transposed
```

Both products take k and v one element at a time, so neither is packed, and the softmax never
combines lanes. Only q, the output and a mask that has rows are transposed.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from math import inf

from tvm import ir, tirx

from tilewright.schedules.analysis import Access, Axis, Int
from tilewright.schedules.analysis.attention import Attention
from tilewright.schedules.builder.attention import (
    NO_SCORE,
    margin,
    powers_of,
    scores_of,
    visible_keys,
)
from tilewright.schedules.builder.backend import broadcast
from tilewright.schedules.builder.integers import (
    all_of,
    ceil_divide,
    divide,
    larger,
    remainder,
    smaller,
)
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Origin, Span, Tile, blocks, tiles
from tilewright.schedules.builder.packed import Block
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import Reader
from tilewright.schedules.cpu.attention.parts import Array, Matrix, Nest
from tilewright.schedules.cpu.backend import CpuBackend
from tilewright.schedules.schedule import Settings

_STEP = 4
"""Keys or columns in one iteration of a pass: enough to hide an operation's latency."""
_NARROW_LINES = 8
"""A tile of one vector has so many accumulators: two pipes times four cycles."""


class ManyQueries(Nest):
    """Arrays have a part for each vector of queries: of the block, or for `_scores` of the tile."""

    def __init__(
        self, ib: IRBuilder, backend: CpuBackend, problem: Attention, config: Settings
    ) -> None:
        super().__init__(ib, backend, problem, config["nc"])
        self._width, self._n0 = config["vectors"], config["n0"]
        lanes, array, mean = self.lanes, self.scratch.array, self.mean
        self._mc = config["tiles"] * self._width * lanes
        count = ceil_divide(min(self._mc, problem.queries.longest), lanes)
        keys = self.nc + max(self._n0, _NARROW_LINES)
        self._q = array(self.dtype, count, mean.depth.extent, lanes)
        self._sums = array("float32", count, self.padded_columns, lanes)
        self._highest, self._totals = (array("float32", count, lanes) for _ in range(2))
        self._corrections = array("float32", self._width, lanes)
        self._scores = self._powers = array("float32", self._width, keys, lanes)
        if self.dtype != "float32":
            self._powers = array(self.dtype, self._width, keys, lanes)
        self._rows = array("float32", lanes, self.padded_columns)

    def build(self, origin: Origin, span: Span) -> None:
        """For the queries in `span` of one head."""
        ib, queries = self.ib, self.problem.queries
        for begin, end in blocks(ib, queries, self._mc, span):
            count = ib.bind(ceil_divide(end - begin, self.lanes))

            def at(vector: Int, begin: Int = begin) -> Origin:
                return {**origin, queries: Tile(ib.bind(begin + vector * self.lanes), self.lanes)}

            with ib.loop("vector", 0, count) as vector:
                self._start(at(vector), vector, end)
            for keys in self.key_blocks(visible_keys(ib, self.problem, origin, begin, end - 1)):
                whole = divide(count, self._width)
                with ib.loop("tile", 0, whole + remainder(count, self._width)) as tile:
                    first = ib.bind(tile + smaller(tile, whole) * (self._width - 1))
                    self._tile(at, first, tile < whole, keys, end)
            with ib.loop("vector", 0, count) as vector:
                self._finish(at(vector), vector, end)

    def _end(self, end: Int) -> Int | None:
        """Where to clamp queries, unless all vectors are whole."""
        queries = self.problem.queries
        return None if queries.is_fixed and queries.extent % self.lanes == 0 else end

    def _transposed(self, block: Block, lines: int, size: int, dtype: str) -> Iterator[ir.Expr]:
        """A vector along the lines, for each k."""
        reader = Reader(self.ib, dtype)
        reader.preload(block(line, k) for line in range(lines) for k in range(size))
        return (reader.vector([block(line, k) for line in range(lines)]) for k in range(size))

    def _start(self, origin: Origin, vector: Int, end: Int) -> None:
        ib, mean, lanes = self.ib, self.mean, self.lanes
        q = self.clamped(mean.q, origin, self.problem.queries, mean.depth, self._end(end))
        for tile in tiles(ib, mean.depth, _STEP):
            columns = self._transposed(q(tile.start), lanes, tile.size, mean.q.memory.dtype)
            for k, value in enumerate(columns):
                self._q.store((vector, tile.start + k), value)
        for tile in tiles(ib, Axis("column", self.padded_columns), _STEP):
            self._sums.fill((vector, tile.start), 0, lanes * tile.size)
        self._highest.fill((vector,), NO_SCORE, lanes)
        self._totals.fill((vector,), 0, lanes)

    def _tile(
        self, at: Callable[[Int], Origin], first: Int, is_wide: bool | ir.Expr, keys: Span, end: Int
    ) -> None:
        """A block of keys, for `vectors` vectors from `first` or for that one alone."""
        ib, problem, origin = self.ib, self.problem, at(first)
        widths = self._widths()
        width = widths[0]
        if len(widths) > 1:
            width = ib.bind(tirx.Select(is_wide, *map(ib.index, widths)))
        if self.mean.guards:
            start = origin[problem.queries].start
            last = smaller(start + width * self.lanes, end) - 1
            seen = visible_keys(ib, problem, origin, start, last)
            keys = ib.bind(larger(keys[0], seen[0])), ib.bind(smaller(keys[1], seen[1]))
        with ib.when(not self.mean.guards or keys[0] < keys[1]):
            for is_first in ib.either(len(widths) == 1 or is_wide):
                self._multiply_keys(origin, first, widths[not is_first], keys)
            with ib.loop("vector", 0, width) as own:
                self._softmax(at(first + own), first + own, own, keys, end)
            for is_first in ib.either(len(widths) == 1 or is_wide):
                self._multiply_values(origin, first, widths[not is_first], keys)

    def _widths(self) -> list[int]:
        """Of the tiles that there may be, in vectors."""
        extent, width = self.problem.queries.extent, self._width
        if not isinstance(extent, int):
            return [width, 1][: 1 + (width > 1)]
        whole, rest = divmod(ceil_divide(extent, self.lanes), width)
        return [width] * (whole > 0) + [1] * (rest > 0)

    def _lines(self, width: int) -> int:
        return self._n0 if width == self._width else _NARROW_LINES

    def _panels(self, array: Array, first: Int) -> Matrix:
        def block(k: Int) -> Block:
            element = array.around(first, k)
            return lambda line, dk: element(line // self.lanes, dk, line % self.lanes)

        return block

    def _multiply_keys(self, origin: Origin, first: Int, width: int, keys: Span) -> None:
        mean, lanes, count = self.mean, self.lanes, self._lines(width)
        mac, q = self.mac(mean.k, self.packed), self._panels(self._q, first)
        k0 = lanes if self.backend.multiplies_by_lane else _STEP
        for place, k in self.key_tiles(origin, keys, count):
            cells = self.product(mac, k, q, (count, width * lanes), mean.depth, k0)
            for key in range(count):
                for own in range(width):
                    products = [cells[key, own * lanes + lane] for lane in range(lanes)]
                    self._scores.store((own, place + key), self.widened(products))

    def _softmax(self, origin: Origin, vector: Int, own: Int, keys: Span, end: Int) -> None:
        ib, backend, mean, lanes = self.ib, self.backend, self.mean, self.lanes
        axis, old = Axis("n", ib.bind(keys[1] - keys[0])), self._highest.load((vector,), lanes)
        highest = ib.accumulator("float32", lanes)
        highest.set(old)
        query = origin[self.problem.queries].start
        clear = visible_keys(ib, self.problem, origin, query, query + lanes - 1, to_all=True)
        is_clear = not mean.guards or all_of([clear[0] <= keys[0], keys[1] <= clear[1]])
        for is_unguarded in ib.either(is_clear):
            for tile in tiles(ib, axis, _STEP):
                at = {**origin, mean.keys: Tile(keys[0] + tile.start, tile.size)}
                masks = {read: self._mask(read, at, end) for read in mean.score.leaves("read")}
                scores = []
                for key in range(tile.size):
                    products = self._scores.load((own, tile.start + key), lanes)
                    score = scores_of(ib, mean, products, lambda read: masks[read][key])  # noqa: B023
                    scores.append(score if is_unguarded else self._guarded(score, at, key))
                    self._scores.store((own, tile.start + key), scores[-1])
                highest.set(backend.maximum(ib, [*scores, highest.get()]))
        top, total = highest.get(), ib.accumulator("float32", lanes)
        for tile in tiles(ib, axis, _STEP):
            tops = ib.pick([(top, lane) for lane in range(lanes)] * tile.size)
            scores = self._scores.load((own, tile.start), lanes * tile.size)
            powers = powers_of(ib, mean, scores, tops)
            self._powers.store((own, tile.start), powers)
            parts = [
                ib.pick([(powers, key * lanes + lane) for lane in range(lanes)])
                for key in range(tile.size)
            ]
            total.set(total.get() + backend.cast(reduce(tirx.Add, parts), "float32"))
        correction = ib.bind(backend.cast(powers_of(ib, mean, old, top), "float32"))
        earlier = self._totals.load((vector,), lanes)
        self._totals.store((vector,), backend.multiply_add(earlier, correction, total.get()))
        self._highest.store((vector,), top)
        self._corrections.store((own,), correction)

    def _mask(self, read: Access, origin: Origin, end: Int) -> list[ir.Expr]:
        """For each of a tile's keys."""
        queries, keys = self.problem.queries, self.mean.keys
        size = origin[keys].size
        if queries not in read.axes():
            return [Site(self.ib, origin).read(read, [{keys: key}]) for key in range(size)]
        block = self.clamped(read, origin, queries, keys, self._end(end))(0)
        return list(self._transposed(block, self.lanes, size, read.memory.dtype))

    def _guarded(self, scores: ir.Expr, origin: Origin, key: int) -> ir.Expr:
        ib, problem, lanes = self.ib, self.problem, self.lanes
        for guard in self.mean.guards:
            room = ib.index(margin(ib, problem, guard, origin) + key * guard[self.mean.keys])
            steps = (tirx.const(-lane * guard[problem.queries], "int32") for lane in range(lanes))
            holds = ib.pick([(step, 0) for step in steps]) <= broadcast(room.astype("int32"), lanes)
            hidden = self.backend.splat(-inf, "float32", lanes)
            scores = ib.bind(tirx.Select(holds, scores, hidden))
        return scores

    def _multiply_values(self, origin: Origin, first: Int, width: int, keys: Span) -> None:
        ib, mean, lanes, columns = self.ib, self.mean, self.lanes, self.problem.columns
        mac, powers = self.mac(mean.v, self.packed), self._panels(self._powers, 0)
        axis = Axis("n", ib.bind(keys[1] - keys[0]))
        for tile in tiles(ib, columns, self._lines(width)):
            at = {**origin, columns: tile, mean.keys: Tile(keys[0])}
            v = self.matrix(mean.v, at, columns, mean.keys)
            cells = self.product(mac, v, powers, (tile.size, width * lanes), axis, 2)
            for own in range(width):
                correction = self._corrections.load((own,), lanes)
                for column in range(tile.size):
                    part = self.widened([cells[column, own * lanes + i] for i in range(lanes)])
                    place = first + own, tile.start + column
                    earlier = self._sums.load(place, lanes)
                    self._sums.store(place, self.backend.multiply_add(earlier, correction, part))

    def _finish(self, origin: Origin, vector: Int, end: Int) -> None:
        ib, lanes, queries = self.ib, self.lanes, self.problem.queries
        width = self.backend.max_lanes("float32")
        for tile in tiles(ib, Axis("column", self.padded_columns), width):
            block = partial(self._sums.around(vector, tile.start), 0)
            for row, value in enumerate(self._transposed(block, width, lanes, "float32")):
                self._rows.store((row, tile.start), value)
        start = origin[queries].start
        with ib.loop("row", 0, smaller(end - start, lanes)) as row:
            total = self._totals.load((vector, row), 1)
            self.finish_row({**origin, queries: Tile(start + row)}, self._rows, row, total)
