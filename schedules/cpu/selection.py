"""The `selection` schedule on a CPU: k of n candidates in O(n + k log n), whatever the data.

```text
for each row:
    floor = the least of the maxima of k or more groups     # in vectors; only without conflicts
    heap = the candidates whose keys reach the floor        # most vectors have none
    while fewer than k are taken, and the heap has any:
        take its best, unless that conflicts with one that is taken      # in vectors of those
```
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from tvm import ir, tirx

from tilewright.schedules.analysis import Memory
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.builder.backend import broadcast
from tilewright.schedules.builder.integers import divide, round_up
from tilewright.schedules.builder.ir_builder import IRBuilder, Register, sequence
from tilewright.schedules.builder.loops import loop_nest, tiles
from tilewright.schedules.builder.selection import Candidate, SelectionSchedule
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.backend import backend_of
from tilewright.schedules.cpu.backend.base import across_lanes
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Settings

# With smaller groups, most candidates would reach the floor anyway.
_SMALLEST_GROUP = 8
_LOW_HALF = 2**32 - 1
# Of a parent in the heap. Each level waits for its loads, and four halve the levels.
_CHILDREN = 4


class CpuSelection(SelectionSchedule):
    """`top_k` and `non_max_suppression`.

    - `lanes`: candidates in a vector.
    """

    def knobs(self) -> Knobs:
        return {"lanes": (4, 8, 16)}

    def default(self, pinned: Mapping[str, Any]) -> Settings:
        """A vector's candidates are taken one by one if any counts, which is likelier the more
        are wanted."""
        is_sparse = self.choice.conflict or self.choice.axis.range[1] > 256 * self.choice.count
        return {"lanes": 16 if is_sparse else 8}

    def build(self, config: Settings) -> Program:
        ib, choice, lanes = IRBuilder(backend_of(self.target.cpu)), self.choice, config["lanes"]
        window = Window.over(dict.fromkeys(self.rows, 1), ib.backend.index_dtype)
        heap = _Heap(ib, self.key_type)
        start, length = 2 * heap.words * (choice.axis.extent + 2 * _CHILDREN), choice.count + lanes
        kept = [
            Memory("scratch", f.dtype, start + i * length) for i, f in enumerate(choice.features)
        ]
        for origin in loop_nest(ib, self.rows, window=window):
            row = Site(ib, origin)
            self._collect(row, heap, self._floor(row, lanes), lanes)
            heap.order()
            taken = ib.accumulator("int64", 1)
            with _repeat(ib, tirx.And(_now(taken) < choice.count, _now(heap.size) > 0)):
                position, rank = heap.pop().position, taken.get()
                features = self.features(row, position)
                with ib.when(not kept or self._is_free(row, kept, rank, features, lanes)):
                    self.store(row, rank, position)
                    for memory, feature in zip(kept, features, strict=True):
                        ib.store(memory, rank + memory.offset, broadcast(feature, lanes))
                    taken.set(rank + 1)
            with ib.loop("rank", taken.get(), choice.count) as rank:
                self.store(row, rank, None)
        scratch_bytes = 4 * (start + len(kept) * length)
        return Program(window, (ib.function("run"),), scratch_bytes=scratch_bytes)

    def _floor(self, row: Site, lanes: int) -> ir.Expr:
        """No candidate with a lower key is taken. Each lane of each column is a group."""
        ib, choice, dtype = row.ib, self.choice, self.key_type
        least = tirx.const(self.lowest if choice.least is None else choice.least, dtype)
        groups = round_up(choice.count, lanes)
        if choice.conflict or choice.axis.range[1] < _SMALLEST_GROUP * groups:
            return least
        floor = ib.accumulator(dtype, lanes, -1 - self.lowest)
        with ib.loop("column", 0, groups // lanes) as column:
            best = ib.accumulator(dtype, lanes, self.lowest)
            with ib.loop("member", 0, divide(choice.axis.extent, groups)) as member:
                start = ib.bind(member * groups + column * lanes)
                best.set(tirx.Max(best.get(), self.at(row, choice.key, start, lanes)))
            floor.set(tirx.Min(floor.get(), best.get()))
        return ib.bind(tirx.Max(across_lanes("smin", floor.get()), least))

    def _collect(self, row: Site, heap: "_Heap", floor: ir.Expr, lanes: int) -> None:
        """Each candidate is written, and only those that count move the end on: no branch."""
        ib = row.ib
        heap.size.set(ib.index(0))
        for tile in tiles(ib, self.choice.axis, lanes):
            keys = self.at(row, self.choice.key, tile.start, tile.size)
            with ib.when(across_lanes("smax", keys) >= floor):
                end = heap.size.get()
                for lane in range(tile.size):
                    key = ib.pick([(keys, lane)])
                    heap.put(end, heap.entry(Candidate(key, ib.index(tile.start + lane))))
                    end = ib.bind(end + tirx.Select(key >= floor, ib.index(1), ib.index(0)))
                heap.size.set(end)

    def _is_free(
        self, row: Site, kept: Sequence[Memory], count: Int, features: Sequence[ir.Expr], lanes: int
    ) -> ir.Expr:
        """The last one taken was stored to a whole vector, so spare lanes repeat it."""
        ib = row.ib
        found, done = ib.accumulator("int32", 1), ib.accumulator("int64", 1)
        with _repeat(ib, tirx.And(_now(done) < count, _now(found) < 1)):
            start = done.get()
            taken = [ib.load(memory, start + memory.offset, lanes) for memory in kept]
            found.set(across_lanes("smax", self.conflicts(row, taken, features)))
            done.set(start + lanes)
        return found.get() < 1


class _Heap:
    """A heap at the start of the scratch, with the best on top.

    An entry is one int64, with an int32 key above the position, or else two. Entries that beat none
    follow the last, so that every parent has all its children.
    """

    def __init__(self, ib: IRBuilder, key_type: str) -> None:
        self._ib, self._memory = ib, Memory("scratch", "int64")
        self.words, self._lowest = 2 if key_type == "int64" else 1, int(np.iinfo(key_type).min)
        self.size = ib.register("int64")

    def entry(self, candidate: Candidate) -> list[ir.Expr]:
        if self.words > 1:
            return [*candidate]
        key, position = candidate
        return [self._ib.bind((key.astype("int64") << 32) | (self._ib.index(_LOW_HALF) - position))]

    def put(self, place: Int, entry: Sequence[ir.Expr]) -> None:
        for i, word in enumerate(entry):
            self._ib.store(self._memory, self._start(place) + i, word)

    def order(self) -> None:
        ib = self._ib
        for spare in range(_CHILDREN - 1):
            self._clear(self.size.get() + spare)
        parents = self._parents()
        with ib.loop("parent", 0, parents) as number:
            place = ib.bind(parents - 1 - number)
            self._sift_down(place, self._get(place))

    def pop(self) -> Candidate:
        top, last = self._get(0), self._ib.bind(self.size.get() - 1)
        entry = self._get(last)
        self.size.set(last)
        self._clear(last)
        self._sift_down(0, entry)
        if self.words > 1:
            return Candidate(*top)
        mask = self._ib.index(_LOW_HALF)
        return Candidate(top[0] >> 32, self._ib.bind(mask - (top[0] & mask)))

    def _start(self, place: Int) -> Int:
        """So that a parent's children share a cache line."""
        return (place + (_CHILDREN - 1)) * self.words

    def _clear(self, place: Int) -> None:
        lowest = tirx.const(self._lowest, "int64")
        self.put(place, self.entry(Candidate(lowest, self._ib.index(_LOW_HALF))))

    def _parents(self) -> ir.Expr:
        return self._ib.bind(divide(self.size.get() + (_CHILDREN - 2), _CHILDREN))

    def _get(self, place: Int) -> list[ir.Expr]:
        return [self._ib.load(self._memory, self._start(place) + i, 1) for i in range(self.words)]

    def _beats(self, a: Sequence[ir.Expr], b: Sequence[ir.Expr]) -> ir.Expr:
        return Candidate(*a).beats(Candidate(*b)) if self.words > 1 else a[0] > b[0]

    def _best(self, start: Int, steps: range) -> tuple[list[ir.Expr], Int]:
        """Of the entries so many steps on, and its step. That cannot be predicted, so it is
        computed without a branch."""
        if len(steps) == 1:
            return self._get(start + steps[0]), steps[0]
        ib, half = self._ib, len(steps) // 2
        (a, i), (b, j) = self._best(start, steps[:half]), self._best(start, steps[half:])
        is_later = self._beats(b, a)
        entry = [ib.bind(tirx.Select(is_later, *words)) for words in zip(b, a, strict=True)]
        return entry, ib.bind(is_later.astype("int64") * (j - i) + i)

    def _sift_down(self, start: Int, entry: Sequence[ir.Expr]) -> None:
        ib = self._ib
        hole, parents = ib.register("int64"), ib.register("int64")
        hole.set(ib.index(start))
        parents.set(self._parents())
        with _repeat(ib, _now(hole) < _now(parents)):
            before = ib.bind(hole.get() * _CHILDREN)
            child, step = self._best(before, range(1, _CHILDREN + 1))
            for sinks in ib.either(self._beats(child, entry)):
                if sinks:
                    self.put(hole.get(), child)
                    hole.set(before + step)
                else:
                    parents.set(ib.index(0))
        self.put(hole.get(), entry)


def _now(register: Register) -> ir.Expr:
    """Read afresh wherever the expression is used."""
    return tirx.BufferLoad(register.buffer, [0])


@contextmanager
def _repeat(ib: IRBuilder, condition: ir.Expr) -> Iterator[None]:
    with ib.scope() as body:
        yield
    ib.emit(tirx.While(condition, sequence(body)))
