"""The `attention` schedule on a GPU. A row is a query of one of the heads that share their keys.

```text
parallel for each head of k and v, and each work-group's `slots` tiles of `m0` rows:
    local Q = its rows of q, transposed
    parallel for each slot, and each `n0` columns:             # a work-item
        for each block of keys, of which each of the slot's work-items has `keys`:
            S[own keys] = k[own keys, :] @ Q[:, rows]
            highest = the highest S of the slot so far         # through local memory
            local P[own keys] = e^(S - highest)
            sums = sums * correction + P[all keys] @ v[:, columns]
        output[rows, columns] = sums / the slot's total
```

Where one tile holds all the rows, as in a decoder's step, the slots share it and take turns with
the blocks of keys. Their sums are merged at the end.
"""

from collections.abc import Iterable, Mapping
from functools import partial, reduce
from math import gcd, inf
from typing import Any

from tvm import ir, tirx

from tilewright.schedules.analysis import Access, Axis, Computation, Memory
from tilewright.schedules.analysis.access import Int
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
    Condition,
    all_of,
    ceil_divide,
    divide,
    floor_power_of_two,
    larger,
    power_of_two,
    remainder,
    smaller,
)
from tilewright.schedules.builder.ir_builder import Register, values_of
from tilewright.schedules.builder.loops import Origin, Tile
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.vectors import vector_along
from tilewright.schedules.opencl.base import GpuSchedule
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Settings
from tilewright.targets import Target

_MAX_ITEMS = 32
"""Of a slot. Wider results take several work-groups, each of which makes the scores again."""
_FLOAT = "float32"


def _items(problem: Attention, config: Settings) -> int:
    return min(problem.columns.extent // config["n0"], _MAX_ITEMS)


def _local_sizes(problem: Attention, config: Settings) -> tuple[int, int, int]:
    """In floats: of Q, of P, and of a value for each row of each work-item."""
    rows, items = config["m0"], _items(problem, config) * config["slots"]
    q = config["slots"] * rows * problem.mean.depth.extent
    return q, items * max(rows * config["keys"], config["n0"]), items * rows


class GpuAttention(GpuSchedule):
    """Both products and an online softmax.

    - `m0`, `n0`: a work-item's tile, in queries and columns of the output.
    - `keys`: keys that a work-item scores in one iteration.
    - `slots`: tiles of queries in a work-group.
    """

    name = "attention"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        problem = Attention.of(computation)
        assert problem is not None
        self.problem = problem

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        return Attention.of(computation) is not None

    def knobs(self) -> Knobs:
        return {
            "m0": (1, 2, 4, 8),
            "n0": (1, 2, 4, 8),
            "keys": (1, 2, 4),
            "slots": (1, 2, 4, 8, 16),
        }

    def default(self, pinned: Mapping[str, Any]) -> Settings:
        """Sums of 4×4, and 4×2 scores with 12 operands, leave a phone 20 registers for the rest."""
        keys = 2 if self.gpu.is_mobile else 4
        config = self.canonical({"m0": 4, "n0": 4, "keys": keys, "slots": 1} | dict(pinned))
        slots = floor_power_of_two(self.gpu.safe_group_size // _items(self.problem, config))
        config["slots"] = min(slots, self.knobs()["slots"][-1])
        for key in "slots", "m0":
            while config[key] > 1 and self.local_bytes(config) > self.gpu.local_bytes:
                config[key] //= 2
        return config

    def canonical(self, config: Settings) -> Settings:
        rows = self.problem.queries.longest * self.problem.group.extent
        m0 = min(config["m0"], power_of_two(rows))
        return config | {"m0": m0, "n0": gcd(config["n0"], self.problem.columns.extent)}

    def group_size(self, config: Settings) -> int:
        return _items(self.problem, config) * config["slots"]

    def local_bytes(self, config: Settings) -> int:
        return sum(4 * size + 16 for size in _local_sizes(self.problem, config))

    def waste(self, config: Settings) -> str | None:
        held = config["m0"] * (config["n0"] + config["keys"] + 3) + 4 * config["keys"]
        return "the accumulators do not fit the registers" if held > self.gpu.registers else None

    def build(self, config: Settings) -> Program:
        config, problem = self.canonical(config), self.problem
        queries, heads, step = problem.queries, problem.group.extent, config["m0"] * config["slots"]
        steps = dict.fromkeys(problem.outer, 1) | {queries: step}
        window, kernel = Window.over(steps, "int32"), KernelBuilder(self.group_size(config))
        parts = Axis("part", ceil_divide(min(queries.longest, step) * heads, step))
        steps |= {parts: 1, problem.columns: _items(problem, config) * config["n0"]}
        starts = kernel.spread_over_window(steps, window)
        first = kernel.bind(starts[queries] * heads + starts[parts] * step)
        with kernel.when(heads == 1 or first < queries.extent * heads):
            origin = {axis: Tile(starts[axis]) for axis in problem.outer}
            _WorkItem(kernel, problem, config, origin, first, starts[problem.columns]).build()
        return Program(window, (kernel.launch("run"),))


class _WorkItem:
    """Scores, and what follows from them for each row, are vectors along the tile's rows."""

    def __init__(
        self,
        kernel: KernelBuilder,
        problem: Attention,
        config: Settings,
        origin: Origin,
        first_row: Int,
        first_column: Int,
    ) -> None:
        self._kernel, self._problem, self._mean = kernel, problem, problem.mean
        self._origin, self._first = origin, first_row
        self._m0, self._n0, self._keys, self._slots = (
            config[key] for key in ("m0", "n0", "keys", "slots")
        )
        self._items, self._rows = (
            _items(problem, config),
            problem.queries.extent * problem.group.extent,
        )
        self._item, self._slot = kernel.unravel(kernel.local_id(), [self._items, self._slots])
        self._is_shared: Condition = self._slots > 1 and self._rows <= self._m0
        self._tile = self._if_shared(0, self._slot)
        self._column = kernel.bind(first_column + self._item * self._n0)
        self._q, self._powers, self._exchange = (
            kernel.allocate(_FLOAT, size, "shared") for size in _local_sizes(problem, config)
        )

    def _if_shared(self, shared: Int, otherwise: Int) -> Int:
        kernel = self._kernel
        if isinstance(self._is_shared, bool):
            return shared if self._is_shared else otherwise
        return kernel.bind(tirx.Select(self._is_shared, *map(kernel.index, (shared, otherwise))))

    def _at(self, row: Int) -> Origin:
        """Of one of the work-group's rows. The last that exists stands for later ones."""
        problem, bind = self._problem, self._kernel.bind
        flat, heads = bind(smaller(self._first + row, self._rows - 1)), problem.group.extent
        places = {problem.queries: divide(flat, heads), problem.group: remainder(flat, heads)}
        return {**self._origin, **{axis: Tile(bind(place)) for axis, place in places.items()}}

    def build(self) -> None:
        kernel, problem, m0 = self._kernel, self._problem, self._m0
        self._stage_queries()
        first, last = (self._at(row)[problem.queries].start for row in (0, m0 * self._slots - 1))
        begin, end = visible_keys(kernel, problem, self._origin, first, last)
        sums = kernel.accumulators(m0, _FLOAT, self._n0, 0)
        highest, total = (kernel.accumulator(_FLOAT, m0, start) for start in (NO_SCORE, 0))
        size, turns = self._items * self._keys, self._if_shared(self._slots, 1)
        count = divide(ceil_divide(larger(end - begin, 0), size) + turns - 1, turns)
        with kernel.loop("n_block", 0, count) as block:
            start = kernel.bind(begin + (block * turns + self._if_shared(self._slot, 0)) * size)
            keys = [kernel.bind(start + self._item + i * self._items) for i in range(self._keys)]
            scores = self._scores(keys, end)
            top = self._combined("max", self._larger(scores), self._slot * self._items, self._items)
            self._raise(highest, self._larger([top, highest.get()]), total, sums)
            for i, score in enumerate(scores):
                powers = self._power(score, highest.get())
                place = self._slot * size + self._item + i * self._items
                kernel.store(self._powers, place * m0, powers)
                total.set(total.get() + powers)
            kernel.barrier()
            self._add_values(sums, start, kernel.bind(smaller(end - start, size)))
        self._finish(highest, total, sums)

    def _read(self, access: Access, origin: Origin, along: Axis) -> ir.Expr:
        """A tile along one axis, as float32."""
        value = Site(self._kernel, origin).read(access, vector_along(origin, along))
        wide = self._kernel.backend.cast(value, _FLOAT)
        return self._kernel.bind(broadcast(self._kernel.bind(wide), origin[along].size))

    def _stage_queries(self) -> None:
        kernel, depth, m0 = self._kernel, self._mean.depth, self._m0
        count = self._if_shared(1, self._slots) * depth.extent
        with kernel.loop("q", 0, ceil_divide(count, kernel.group_size)) as turn:
            place = kernel.bind(turn * kernel.group_size + kernel.local_id())
            with kernel.when(place < count):
                d, tile = kernel.unravel(place, [depth.extent, self._slots])
                rows = ({**self._at(tile * m0 + row), depth: Tile(d)} for row in range(m0))
                elements = [(self._read(self._mean.q, at, depth), 0) for at in rows]
                kernel.store(self._q, place * m0, kernel.pick(elements))
        kernel.barrier()

    def _scores(self, keys: list[Int], end: Int) -> list[ir.Expr]:
        kernel, mean, m0 = self._kernel, self._mean, self._m0
        places = [{mean.keys: Tile(kernel.bind(smaller(key, end - 1)))} for key in keys]
        products, step = kernel.accumulators(len(keys), _FLOAT, m0, 0), gcd(mean.depth.extent, 4)
        with kernel.loop("d", 0, mean.depth.extent // step) as turn:
            at = {**self._origin, mean.depth: Tile(turn * step, step)}
            factors = [self._read(mean.k, {**at, **place}, mean.depth) for place in places]
            for d in range(step):
                q = kernel.load(
                    self._q, (self._tile * mean.depth.extent + turn * step + d) * m0, m0
                )
                for k, product in zip(factors, products, strict=True):
                    self._accumulate(product, k, d, q)
        rows = [self._at(self._tile * m0 + row) for row in range(m0)]
        scores = []
        for key, place, product in zip(keys, places, values_of(products), strict=True):
            lanes = (kernel.pick([(product, row)]) for row in range(m0))
            pairs = zip(lanes, rows, strict=True)
            scores.append(
                kernel.pick([(self._score(x, {**at, **place}, key < end), 0) for x, at in pairs])
            )
        return scores

    def _score(self, product: ir.Expr, origin: Origin, is_key: Condition) -> ir.Expr:
        kernel, mean = self._kernel, self._mean
        score = scores_of(kernel, mean, product, partial(Site(kernel, origin).read, lanes=[{}]))
        guards = (margin(kernel, self._problem, guard, origin) >= 0 for guard in mean.guards)
        hidden, is_visible = kernel.backend.constant(-inf, _FLOAT), all_of([is_key, *guards])
        if isinstance(is_visible, bool):
            return score if is_visible else hidden
        return kernel.bind(tirx.Select(is_visible, score, hidden))

    def _accumulate(self, total: Register, factors: ir.Expr, lane: int, vector: ir.Expr) -> None:
        factor = self._kernel.pick([(factors, lane)] * lane_count(vector))
        total.set(self._kernel.backend.multiply_add(factor, vector, total.get()))

    def _power(self, scores: ir.Expr, highest: ir.Expr) -> ir.Expr:
        return powers_of(self._kernel, self._mean, scores, highest)

    def _larger(self, values: Iterable[ir.Expr]) -> ir.Expr:
        """It may drop a NaN, which reaches the sums through its own power."""
        fmax = partial(tirx.call_pure_extern, vector_type(_FLOAT, self._m0), "fmax")
        return self._kernel.bind(reduce(fmax, values))

    def _combined(
        self, op: str, value: ir.Expr, first: Int, count: Int, spacing: int = 1
    ) -> ir.Expr:
        """The "max" or "add" of the values of `count` work-items. All must get here."""
        kernel, lanes = self._kernel, lane_count(value)
        memory: Memory = self._exchange if lanes == self._m0 else self._powers
        kernel.store(memory, kernel.local_id() * lanes, value)
        kernel.barrier()
        result = kernel.register_with(kernel.load(memory, first * lanes, lanes))
        with kernel.loop("item", 1, count) as item:
            pair = result.get(), kernel.load(memory, (first + item * spacing) * lanes, lanes)
            result.set(self._larger(pair) if op == "max" else tirx.Add(*pair))
        return result.get()

    def _raise(
        self, highest: Register, top: ir.Expr, total: Register, sums: list[Register]
    ) -> None:
        correction = self._power(highest.get(), top)
        highest.set(top)
        total.set(total.get() * correction)
        for row, own in enumerate(sums):
            own.set(own.get() * self._kernel.pick([(correction, row)] * self._n0))

    def _columns(self) -> Origin:
        columns = self._problem.columns
        is_inside = columns.extent % (self._items * self._n0) == 0
        start = self._column if is_inside else smaller(self._column, columns.extent - self._n0)
        return {columns: Tile(self._kernel.bind(start), self._n0)}

    def _add_values(self, sums: list[Register], start: Int, count: Int) -> None:
        kernel, mean, at = self._kernel, self._mean, {**self._origin, **self._columns()}
        with kernel.loop("n", 0, count) as key:
            place = self._slot * self._items * self._keys + key
            powers = kernel.load(self._powers, place * self._m0, self._m0)
            v = self._read(mean.v, {**at, mean.keys: Tile(start + key)}, self._problem.columns)
            for row, own in enumerate(sums):
                self._accumulate(own, powers, row, v)

    def _finish(self, highest: Register, total: Register, sums: list[Register]) -> None:
        kernel, items, slots = self._kernel, self._items, self._slots
        with kernel.when(self._is_shared):
            self._raise(highest, self._combined("max", highest.get(), 0, slots, items), total, sums)
            for own in sums:
                kernel.barrier()
                own.set(self._combined("add", own.get(), self._item, slots, items))
            kernel.barrier()
        count = self._if_shared(slots, 1) * items
        totals = self._combined("add", total.get(), self._tile * items, count)
        is_column = self._column < self._problem.columns.extent
        for row, own in enumerate(sums):
            # Of slots that share a tile, only the first has rows that exist.
            place = self._slot * self._m0 + row
            with kernel.when(all_of([is_column, self._first + place < self._rows])):
                site = Site(kernel, {**self._at(place), **self._columns()})
                store_means(site, self._problem, own.get(), kernel.pick([(totals, row)]))
