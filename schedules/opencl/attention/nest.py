"""One work-item's part of attention. A row is a query of one of the heads that share their keys.

```text
parallel for each head of k and v, and each work-group's `slots` tiles of `m0` rows:
    local Q = its rows of q, transposed
    parallel for each slot, and each `n0` columns:             # a work-item
        for each block of keys, of which each of the slot's work-items has `keys`:
            local P[own keys] = k[own keys, :] @ Q[:, rows]
            highest = the highest score of the slot so far     # through local memory
            P[own keys] = e^(score - highest)
            sums = sums * correction + P[all keys] @ v[:, columns]
        output[rows, columns] = sums / the slot's total
```

Where one tile holds all the rows, as in a decoder's step, the slots share it and take turns with
the blocks of keys. Their sums are merged at the end.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from math import gcd, inf
from typing import NamedTuple

from tvm import ir, tirx

from tilewright.schedules.analysis import Access, Axis, Int, Memory
from tilewright.schedules.analysis.attention import Attention
from tilewright.schedules.builder.attention import (
    NO_SCORE,
    margin,
    powers_of,
    scores_of,
    store_means,
    visible_keys,
)
from tilewright.schedules.builder.backend import broadcast, lane_count, vector_type
from tilewright.schedules.builder.integers import (
    all_of,
    ceil_divide,
    divide,
    larger,
    remainder,
    smaller,
)
from tilewright.schedules.builder.ir_builder import Register, values_of
from tilewright.schedules.builder.loops import Origin, Tile, tiles
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.vectors import vector_along
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.schedule import Settings

_MAX_ITEMS = 32
"""Of a slot. Wider results take several work-groups, each of which makes the scores again."""
_FLOAT = "float32"


def items_in_slot(problem: Attention, config: Settings) -> int:
    return min(problem.columns.extent // config["n0"], _MAX_ITEMS)


def local_arrays(problem: Attention, config: Settings) -> list[tuple[str, int]]:
    """The type and size of Q, of P, of a vector that each work-item passes on, and of those that
    it parks."""
    m0, mean, items = config["m0"], problem.mean, items_in_slot(problem, config) * config["slots"]
    return [
        (mean.q.memory.dtype, config["slots"] * m0 * mean.depth.extent),
        (_FLOAT, items * m0 * config["keys"]),
        (_FLOAT, items * max(m0, config["n0"])),
        *[(_FLOAT, items * m0)] * (2 * config["parked"]),
    ]


class _Parked(NamedTuple):
    """A work-item's own vector in local memory, which is used like a register."""

    kernel: KernelBuilder
    memory: Memory
    lanes: int

    def get(self) -> ir.Expr:
        return self.kernel.load(self.memory, self.kernel.local_id() * self.lanes, self.lanes)

    def set(self, value: ir.Expr) -> None:
        index = self.kernel.local_id() * self.lanes
        self.kernel.store(self.memory, index, broadcast(value, self.lanes))


class WorkItem:
    """Scores, and what follows from them for each row, are vectors along the tile's rows."""

    def __init__(
        self,
        kernel: KernelBuilder,
        problem: Attention,
        config: Settings,
        arrays: Sequence[Memory],
        origin: Origin,
        first_row: Int,
        is_shared: bool,
    ) -> None:
        """`origin` and `first_row` are the work-group's."""
        self._kernel, self._problem, self._mean = kernel, problem, problem.mean
        self._origin, self._first, self._is_shared = origin, first_row, is_shared
        self._m0, self._n0, self._k0, self._keys, self._slots = (
            config[key] for key in ("m0", "n0", "k0", "keys", "slots")
        )
        if is_shared:  # each work-item reads other keys, so longer pieces of fewer
            self._k0, self._keys = min(2 * self._k0, 4), ceil_divide(self._keys, 2)
        self._items = items_in_slot(problem, config)
        self._rows = problem.queries.extent * problem.group.extent
        # Neighbours read the same keys and values, or else neighbouring parts of the values.
        order = 1 if is_shared else -1
        extents = [self._items, self._slots][::order]
        self._item, self._slot = kernel.unravel(kernel.local_id(), extents)[::order]
        self._tile = 0 if is_shared else self._slot
        self._column = kernel.bind(origin[problem.columns].start + self._item * self._n0)
        self._q, self._powers, self._exchange, *parking = arrays
        kept: list[Register | _Parked] = [_Parked(kernel, memory, self._m0) for memory in parking]
        kept += [] if parking else kernel.accumulators(2, _FLOAT, self._m0, 0)
        self._highest, self._total = kept
        self._sums = kernel.accumulators(self._m0, _FLOAT, self._n0, 0)

    def build(self) -> None:
        kernel, problem, slots = self._kernel, self._problem, self._slots
        self._highest.set(kernel.backend.constant(NO_SCORE, _FLOAT))
        self._total.set(kernel.backend.constant(0, _FLOAT))
        self._stage_queries()
        first, last = (self._at(row)[problem.queries].start for row in (0, self._m0 * slots - 1))
        begin, end = visible_keys(kernel, problem, self._origin, first, last)
        seen, turns, size = kernel.bind(larger(end - begin, 0)), 1, self._items * self._keys
        if self._is_shared:  # every slot has work, however few the keys
            turns, size = slots, kernel.bind(larger(smaller(ceil_divide(seen, slots), size), 1))
            begin = kernel.bind(begin + self._slot * size)
        with kernel.loop("n_block", 0, ceil_divide(seen, size * turns)) as block:
            start = kernel.bind(begin + block * turns * size)
            self._multiply_keys(start, end)
            count = kernel.bind(larger(smaller(end - start, size), 0))
            self._softmax(start, count)
            kernel.barrier()
            self._multiply_values(start, count)
            kernel.barrier()
        if self._is_shared:
            self._merge_slots()
        self._finish()

    def _at(self, row: Int) -> Origin:
        """Of one of the work-group's rows. The last that exists stands for later ones."""
        problem, bind = self._problem, self._kernel.bind
        flat, heads = bind(smaller(self._first + row, self._rows - 1)), problem.group.extent
        places = {problem.queries: divide(flat, heads), problem.group: remainder(flat, heads)}
        return {**self._origin, **{axis: Tile(bind(place)) for axis, place in places.items()}}

    def _place(self, number: Int, slot: Int, more: int = 0) -> Int:
        """Of a slot's vector `number + more`, in Q or P. Neighbouring slots' are neighbours."""
        return (number * self._slots + slot) * self._m0 + more * self._slots * self._m0

    def _local(self, memory: Memory, place: Int) -> ir.Expr:
        kernel = self._kernel
        return kernel.bind(kernel.backend.cast(kernel.load(memory, place, self._m0), _FLOAT))

    def _read(self, access: Access, origin: Origin, along: Axis) -> ir.Expr:
        """A tile along one axis, as float32."""
        value = Site(self._kernel, origin).read(access, vector_along(origin, along))
        wide = self._kernel.backend.cast(value, _FLOAT)
        return self._kernel.bind(broadcast(self._kernel.bind(wide), origin[along].size))

    def _stage_queries(self) -> None:
        kernel, depth, m0 = self._kernel, self._mean.depth, self._m0
        count = depth.extent * (1 if self._is_shared else self._slots)
        with kernel.loop("q", 0, ceil_divide(count, kernel.group_size)) as turn:
            number = kernel.bind(turn * kernel.group_size + kernel.local_id())
            with kernel.when(number < count):
                d, tile = kernel.unravel(number, [depth.extent, self._slots])
                rows = ({**self._at(tile * m0 + row), depth: Tile(d)} for row in range(m0))
                elements = [(self._read(self._mean.q, at, depth), 0) for at in rows]
                kernel.store(self._q, self._place(d, tile), kernel.pick(elements))
        kernel.barrier()

    def _accumulate(self, total: Register, factors: ir.Expr, lane: int, vector: ir.Expr) -> None:
        factor = self._kernel.pick([(factors, lane)] * lane_count(vector))
        total.set(self._kernel.backend.multiply_add(factor, vector, total.get()))

    def _multiply_keys(self, start: Int, end: Int) -> None:
        """Leaves the products of its own keys in P. The last key stands for later ones."""
        kernel, mean, items = self._kernel, self._mean, self._items
        keys = (smaller(start + self._item + i * items, end - 1) for i in range(self._keys))
        places = [{mean.keys: Tile(kernel.bind(key))} for key in keys]
        products = kernel.accumulators(self._keys, _FLOAT, self._m0, 0)
        step = gcd(mean.depth.extent, self._k0)
        with kernel.loop("d", 0, mean.depth.extent // step) as turn:
            at = {**self._origin, mean.depth: Tile(turn * step, step)}
            factors = [self._read(mean.k, {**at, **place}, mean.depth) for place in places]
            for d in range(step):
                q = self._local(self._q, self._place(turn * step, self._tile, d))
                for k, product in zip(factors, products, strict=True):
                    self._accumulate(product, k, d, q)
        for i, product in enumerate(values_of(products)):
            kernel.store(self._powers, self._place(self._item, self._slot, i * items), product)

    def _own_keys(self, count: Int) -> Iterator[tuple[Int, Int]]:
        """Each one's number in the block, and place in P. Unrolled, their powers would spill."""
        kernel, items = self._kernel, self._items
        with kernel.loop("key", 0, divide(count + items - 1 - self._item, items)) as turn:
            key = kernel.bind(turn * items + self._item)
            yield key, self._place(key, self._slot)

    def _softmax(self, start: Int, count: Int) -> None:
        """Turns a block's products into powers."""
        kernel, own = self._kernel, self._kernel.register_with(self._highest.get())
        rows = [self._at(self._tile * self._m0 + row) for row in range(self._m0)]
        for key, place in self._own_keys(count):
            products, at = self._local(self._powers, place), {self._mean.keys: Tile(start + key)}
            lanes = (
                self._score(kernel.pick([(products, i)]), {**r, **at}) for i, r in enumerate(rows)
            )
            scores = kernel.pick([(lane, 0) for lane in lanes])
            kernel.store(self._powers, place, scores)
            own.set(self._larger([own.get(), scores]))
        top = self._combined("max", own.get())
        self._raise(top)
        own.set(self._total.get())
        for _, place in self._own_keys(count):
            powers = powers_of(kernel, self._mean, self._local(self._powers, place), top)
            kernel.store(self._powers, place, powers)
            own.set(own.get() + powers)
        self._total.set(own.get())

    def _score(self, product: ir.Expr, origin: Origin) -> ir.Expr:
        kernel, mean = self._kernel, self._mean
        score = scores_of(kernel, mean, product, partial(Site(kernel, origin).read, lanes=[{}]))
        guards = [margin(kernel, self._problem, guard, origin) >= 0 for guard in mean.guards]
        hidden, is_visible = kernel.backend.constant(-inf, _FLOAT), all_of(guards)
        if isinstance(is_visible, bool):
            return score if is_visible else hidden
        return kernel.bind(tirx.Select(is_visible, score, hidden))

    def _larger(self, values: Iterable[ir.Expr]) -> ir.Expr:
        """It may drop a NaN, which reaches the sums through its own power."""
        fmax = partial(tirx.call_pure_extern, vector_type(_FLOAT, self._m0), "fmax")
        return self._kernel.bind(reduce(fmax, values))

    def _combined(self, op: str, value: ir.Expr, across_slots: bool = False) -> ir.Expr:
        """The "max" or "add" over the work-items of its slot, or over those that have its place in
        each. All must get here."""
        kernel, lanes, slots = self._kernel, lane_count(value), self._slots
        kernel.store(self._exchange, (self._item * slots + self._slot) * lanes, value)
        kernel.barrier()
        first, count, spacing = self._slot, self._items, slots
        if across_slots:
            first, count, spacing = self._item * slots, slots, 1
        result = kernel.register_with(kernel.load(self._exchange, first * lanes, lanes))
        with kernel.loop("item", 1, count) as item:
            other = kernel.load(self._exchange, (first + item * spacing) * lanes, lanes)
            result.set(self._larger([result.get(), other]) if op == "max" else result.get() + other)
        return result.get()

    def _raise(self, top: ir.Expr) -> None:
        """Makes `top` the highest score."""
        correction = powers_of(self._kernel, self._mean, self._highest.get(), top)
        self._highest.set(top)
        self._total.set(self._total.get() * correction)
        for row, own in enumerate(self._sums):
            own.set(own.get() * self._kernel.pick([(correction, row)] * self._n0))

    def _columns(self) -> Origin:
        columns = self._problem.columns
        is_inside = columns.extent % (self._items * self._n0) == 0
        start = self._column if is_inside else smaller(self._column, columns.extent - self._n0)
        return {columns: Tile(self._kernel.bind(start), self._n0)}

    def _multiply_values(self, start: Int, count: Int) -> None:
        mean, at = self._mean, {**self._origin, **self._columns()}
        for tile in tiles(self._kernel, Axis("n", count), self._k0):
            for key in range(tile.size):
                powers = self._local(self._powers, self._place(tile.start, self._slot, key))
                place = {mean.keys: Tile(start + tile.start + key)}
                v = self._read(mean.v, {**at, **place}, self._problem.columns)
                for row, own in enumerate(self._sums):
                    self._accumulate(own, powers, row, v)

    def _merge_slots(self) -> None:
        self._raise(self._combined("max", self._highest.get(), across_slots=True))
        parts: list[Register | _Parked] = [*self._sums, self._total]
        for own in parts:
            self._kernel.barrier()
            own.set(self._combined("add", own.get(), across_slots=True))
        self._kernel.barrier()

    def _finish(self) -> None:
        kernel, totals = self._kernel, self._combined("add", self._total.get())
        is_column = self._column < self._problem.columns.extent
        for row, own in enumerate(self._sums):
            # Of slots that share a tile, only the first has rows that exist.
            place = self._slot * self._m0 + row
            with kernel.when(all_of([is_column, self._first + place < self._rows])):
                site = Site(kernel, {**self._at(place), **self._columns()})
                store_means(site, self._problem, own.get(), kernel.pick([(totals, row)]))
