"""The `selection` schedule on a GPU: a tournament among the work-items of a group.

```text
parallel for row:                                       # a work-group
    best = the best of the work-item's candidates       # every `group`-th one
    for rank in k:
        winner = the best of the group's                # through local memory
        with conflicts:  each strikes out those that conflict with it, and finds its best again
        otherwise:       the group finds the next best of the winner's work-item
```
"""

from collections.abc import Callable
from math import prod

from tvm import ir, tirx

from tilewright.schedules.analysis import Int, Memory
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.integers import ceil_divide, power_of_two
from tilewright.schedules.builder.ir_builder import assign, values_of
from tilewright.schedules.builder.selection import Candidate, SelectionSchedule
from tilewright.schedules.builder.site import Site
from tilewright.schedules.opencl.base import GROUP_SIZES, GpuSchedule
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.scratch import Scratch
from tilewright.schedules.opencl.tiling import whole_tile
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings

_RADIX = 16  # candidates that a work-item compares between barriers, so two steps cover any group


class GpuSelection(SelectionSchedule, GpuSchedule):
    """`top_k` and `non_max_suppression`.

    - `group`: work-items that share a row.
    """

    def knobs(self) -> Knobs:
        return {"group": GROUP_SIZES}

    def default(self, pinned: Pinned) -> Settings:
        """A work-item has at least about as many candidates as it compares between barriers."""
        size = min(self.choice.axis.range[1] + 1, GROUP_SIZES[-1] * _RADIX)
        group = max(power_of_two(-(-int(size) // _RADIX)), GROUP_SIZES[0])
        return {"group": min(group, self.gpu.usual_group)}

    def build(self, config: Settings) -> Program:
        kernel, choice, scratch = KernelBuilder(config["group"]), self.choice, Scratch()
        steps, size, group = dict.fromkeys(self.rows, 1), choice.axis.extent, kernel.group_size
        window = Window.over(steps, "int32")
        starts, item = kernel.spread_over_window(steps, window), kernel.local_id()
        row = Site(kernel, whole_tile(starts, steps))
        tournament = _Tournament(kernel, self._nobody(kernel))
        flags = (
            scratch.region("uint8", prod(a.extent for a in self.rows) * size)
            if choice.conflict
            else None
        )
        first = sum(starts[axis] * ordinal(self.rows)[axis] for axis in self.rows) * size

        def mark(position: Int, is_struck: int) -> bool:
            if flags:
                kernel.store(flags, flags.offset + first + position, tirx.const(is_struck, "uint8"))
            return True

        best = [
            *map(kernel.register_with, self._best(row, item, group, lambda c: mark(c.position, 0)))
        ]
        with kernel.loop("rank", 0, choice.count) as rank:
            winner = tournament.winner(Candidate(*values_of(best)))
            with kernel.when(item < 1):
                for is_found in kernel.either(winner.position < size):
                    self.store(row, rank, winner.position if is_found else None)
            if flags:
                with kernel.when(winner.position < size):
                    assign(best, self._survivor(row, item, winner, flags, first))
            else:
                owner = kernel.bind(winner.position & (group - 1))
                found = self._best(row, owner + item * group, group * group, winner.beats)
                next_best = tournament.winner(found)
                with kernel.when(tirx.EQ(owner, item)):
                    assign(best, next_best)
        return Program(window, (kernel.launch("run"),), scratch_bytes=scratch.size_bytes)

    def _nobody(self, kernel: KernelBuilder) -> Candidate:
        """Every candidate beats it."""
        key = kernel.bind(tirx.const(self.lowest + 1, self.key_type) - 1)
        return Candidate(key, kernel.index(self.choice.axis.extent))

    def _best(
        self, row: Site, start: Int, step: int, counts: Callable[[Candidate], bool | ir.Expr]
    ) -> Candidate:
        """Of every `step`-th candidate from `start` on."""
        kernel, least = row.ib, self.choice.least
        assert isinstance(kernel, KernelBuilder)
        best = [*map(kernel.register_with, self._nobody(kernel))]
        with kernel.loop("turn", 0, ceil_divide(self.choice.axis.extent, step)) as turn:
            position = kernel.bind(kernel.index(start + turn * step))
            with kernel.when(position < self.choice.axis.extent):
                new = Candidate(self.at(row, self.choice.key, position), position)
                with (
                    kernel.when(least is None or new.key >= least),
                    kernel.when(counts(new)),
                    kernel.when(new.beats(Candidate(*values_of(best)))),
                ):
                    assign(best, new)
        return Candidate(*values_of(best))

    def _survivor(
        self, row: Site, item: Int, winner: Candidate, flags: Memory, first: Int
    ) -> Candidate:
        """Only a candidate's own work-item touches its flag."""
        kernel, taken = row.ib, self.features(row, winner.position)
        assert isinstance(kernel, KernelBuilder)

        def survives(new: Candidate) -> ir.Expr:
            place = kernel.bind(flags.offset + first + new.position)
            is_struck = kernel.register_with(kernel.load(flags, place, 1).astype("int32"))
            with kernel.when(is_struck.get() < 1):
                conflicts = self.conflicts(row, taken, self.features(row, new.position))
                with kernel.when(tirx.Or(conflicts > 0, tirx.EQ(new.position, winner.position))):
                    kernel.store(flags, place, tirx.const(1, "uint8"))
                    is_struck.set(kernel.index(1))
            return is_struck.get() < 1

        return self._best(row, item, kernel.group_size, survives)


class _Tournament:
    """Its two rounds have arrays of their own, so that no barrier is needed after the last."""

    def __init__(self, kernel: KernelBuilder, nobody: Candidate) -> None:
        self._kernel, self._nobody = kernel, nobody
        self._sizes = kernel.group_size, max(kernel.group_size // _RADIX, 1)
        self._arrays = [
            [kernel.allocate(str(word.ty.dtype), size, "shared", 1) for word in nobody]
            for size in self._sizes
        ]

    def winner(self, own: Candidate) -> Candidate:
        """All work-items must get here."""
        kernel, (everyone, heats), item = self._kernel, self._sizes, self._kernel.local_id()
        self._put(0, item, own)
        kernel.barrier()
        with kernel.when(item < heats):
            self._put(1, item, self._best(0, item, heats, everyone // heats))
        kernel.barrier()
        return self._best(1, 0, 1, heats)

    def _put(self, level: int, place: Int, candidate: Candidate) -> None:
        for memory, word in zip(self._arrays[level], candidate, strict=True):
            self._kernel.store(memory, place, word)

    def _best(self, level: int, start: Int, step: int, count: int) -> Candidate:
        kernel = self._kernel
        best = [*map(kernel.register_with, self._nobody)]
        with kernel.loop("rival", 0, count) as i:
            new = Candidate(*(kernel.load(m, start + i * step, 1) for m in self._arrays[level]))
            with kernel.when(new.beats(Candidate(*values_of(best)))):
                assign(best, new)
        return Candidate(*values_of(best))
