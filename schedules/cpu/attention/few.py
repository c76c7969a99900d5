"""Attention for one query at a time, as in a decoder's step. Nothing is packed or transposed.

```text
for each query, and each tile of heads that share their keys:
    for each block of `nc` keys that it sees:
        S[head, key] = q[head, :] · k[key, :]              # lanes along the depth
        highest, P, totals = the online softmax of S       # lanes along the keys
        sums[head, :] = sums * correction + P[head, :] @ v # lanes along the columns
    output = sums / totals
```
"""

from functools import partial
from itertools import product
from math import inf

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Axis, Int
from tilewright.schedules.analysis.attention import Attention
from tilewright.schedules.builder.attention import NO_SCORE, powers_of, scores_of, visible_keys
from tilewright.schedules.builder.backend import broadcast
from tilewright.schedules.builder.integers import ceil_divide, floor_power_of_two, power_of_two
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Origin, Span, Tile, tiles
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.vectors import reduce_lanes, vector_along
from tilewright.schedules.cpu.attention.parts import Nest
from tilewright.schedules.cpu.backend import CpuBackend
from tilewright.schedules.cpu.gemm.prefetch import prefetch
from tilewright.targets.cpus import LINE_BYTES

MAX_HEADS = 4
"""In a tile. With so many, loading a key takes less time than its products."""
_MAX_LINES = 8
"""Keys, or vectors of columns, in a tile: for one head, two pipes times four cycles."""
_UNROLLED_VECTORS = 4
"""Along the depth, in one iteration."""
_MAX_PREFETCHED = 16
"""Cache lines of a row of v, which bounds the code."""


def heads_in_tile(problem: Attention) -> int:
    """As evenly as they divide."""
    return ceil_divide(problem.group.extent, ceil_divide(problem.group.extent, MAX_HEADS))


class FewQueries(Nest):
    """Arrays have a part for each head of the tile."""

    def __init__(self, ib: IRBuilder, backend: CpuBackend, problem: Attention, nc: int) -> None:
        super().__init__(ib, backend, problem, nc)
        heads, lanes, array = heads_in_tile(problem), self.lanes, self.scratch.array
        # Each head takes a register for q or P besides, and one is left for k or v.
        spare = (backend.cpu.registers - 1) // heads - 1
        self._lines = min(floor_power_of_two(spare), _MAX_LINES if heads == 1 else _MAX_LINES // 2)
        keys = self.nc + max(lanes, self._lines)
        self._scores = self._powers = array("float32", heads, keys)
        if self.dtype != "float32":
            self._powers = array(self.dtype, heads, keys)
        self._sums = array("float32", heads, self.padded_columns)
        self._totals = array("float32", heads, lanes)
        self._highest, self._corrections = (array("float32", heads, 1) for _ in range(2))

    def build(self, origin: Origin) -> None:
        """For one query of a tile along the group."""
        ib, problem, lanes = self.ib, self.problem, self.lanes
        heads, query = origin[problem.group], origin[problem.queries].start

        def at(head: Int) -> Origin:
            return {**origin, problem.group: Tile(heads.start + head)}

        with ib.loop("head", 0, heads.size) as head:
            for tile in tiles(ib, Axis("column", self.padded_columns), lanes):
                self._sums.fill((head, tile.start), 0, lanes)
            self._totals.fill((head,), 0, lanes)
            self._highest.fill((head,), NO_SCORE, 1)
        for keys in self.key_blocks(visible_keys(ib, problem, origin, query, query)):
            with ib.when(not self.mean.guards or keys[0] < keys[1]):
                self._multiply_keys(origin, keys)
                with ib.loop("head", 0, heads.size) as head:
                    self._softmax(at(head), head, keys)
                self._multiply_values(origin, keys)
        with ib.loop("head", 0, heads.size) as head:
            total = ib.pick(reduce_lanes(ib, [self._totals.load((head,), lanes)], "add"))
            self.finish_row(at(head), self._sums, head, total)

    def _multiply_keys(self, origin: Origin, keys: Span) -> None:
        mean, group, count = self.mean, self.problem.group, self._lines
        mac = self.mac(mean.q, mean.k, power_of_two(mean.depth.extent))
        q, heads = self.matrix(mean.q, origin, group, mean.depth), origin[group].size
        for place, k in self.key_tiles(origin, keys, count):
            if heads > 1:
                self._prefetch_values({**origin, mean.keys: Tile(keys[0] + place, count)})
            k0 = mac.k * _UNROLLED_VECTORS
            cells = self.product(mac, q, k, (heads, count), mean.depth, k0)
            for head in range(heads):
                products = self.widened([cells[head, key] for key in range(count)])
                self._scores.store((head, place), products)

    def _prefetch_values(self, origin: Origin) -> None:
        """A cache comes from memory, and several heads read its rows in parts. On a Zen 3 this
        takes a fifth off their time. A lone head is at memory's speed without it."""
        v, columns, site = self.mean.v, self.problem.columns, Site(self.ib, origin)
        line = LINE_BYTES // DTYPES[v.memory.dtype].bytes
        lines = range(0, columns.extent, line)[:_MAX_PREFETCHED]
        for key, column in product(range(origin[self.mean.keys].size), lines):
            if element := site.element(v, {self.mean.keys: key, columns: column}):
                prefetch(self.ib, v.memory, element.row.base + element.column)

    def _softmax(self, origin: Origin, head: Int, keys: Span) -> None:
        ib, backend, mean, lanes = self.ib, self.backend, self.mean, self.lanes
        count = ib.bind(keys[1] - keys[0])
        for tile in tiles(ib, Axis("n", count), lanes):
            site = Site(ib, {**origin, mean.keys: Tile(keys[0] + tile.start, tile.size)})
            points = vector_along(site.origin, mean.keys)
            products = self._scores.load((head, tile.start), len(points))
            scores = scores_of(ib, mean, products, partial(site.read, lanes=points))
            self._scores.store((head, tile.start), scores)
        self._scores.fill((head, count), -inf, lanes)
        old, highest = self._highest.load((head,), 1), ib.accumulator("float32", lanes)
        highest.set(old)
        with ib.loop("n", 0, ceil_divide(count, lanes)) as step:
            scores = self._scores.load((head, step * lanes), lanes)
            highest.set(backend.maximum(ib, [scores, highest.get()]))
        top = ib.pick(reduce_lanes(ib, [highest.get()], "max"))
        correction = ib.bind(backend.cast(powers_of(ib, mean, old, top), "float32"))
        total = ib.accumulator("float32", lanes)
        total.set(self._totals.load((head,), lanes) * broadcast(correction, lanes))
        with ib.loop("n", 0, ceil_divide(count, lanes)) as step:
            scores = self._scores.load((head, step * lanes), lanes)
            powers = powers_of(ib, mean, scores, broadcast(top, lanes))
            self._powers.store((head, step * lanes), powers)
            total.set(total.get() + backend.cast(powers, "float32"))
        self._totals.store((head,), total.get())
        self._highest.store((head,), top)
        self._corrections.store((head,), correction)

    def _multiply_values(self, origin: Origin, keys: Span) -> None:
        ib, mean, lanes, columns = self.ib, self.mean, self.lanes, self.problem.columns
        mac, heads = self.mac(self.packed, mean.v), origin[self.problem.group].size
        axis = Axis("n", ib.bind(keys[1] - keys[0]))
        k0 = min(lanes, _UNROLLED_VECTORS) if self.backend.multiplies_by_lane else 1
        for tile in tiles(ib, columns, self._lines * lanes):
            at = {**origin, columns: tile, mean.keys: Tile(keys[0])}
            v, powers = self.matrix(mean.v, at, columns, mean.keys), partial(self._powers.around, 0)
            cells = self.product(mac, powers, v, (heads, tile.size), axis, k0)
            for head in range(heads):
                correction = self._corrections.load((head,), 1)
                for start in range(0, tile.size, lanes):
                    own = range(start, min(start + lanes, tile.size))
                    part = self.widened([cells[head, i] for i in own])
                    place, width = (head, tile.start + start), power_of_two(len(own))
                    factors = self._sums.load(place, width), broadcast(correction, width)
                    self._sums.store(place, self.backend.multiply_add(*factors, part))
