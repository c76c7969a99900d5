"""Sliced-K: combines the accumulators of work-items that each reduced a slice of one tile.

```text
for each round, of as many accumulators as fit in local memory:
    barrier;  local[slice, part, tile] = acc[part];  barrier
    if slice < parts:                               # slice i owns part i: a reduce-scatter
        acc = local[0, slice, tile]
        for sender in 1..slices:  acc = op(acc, local[sender, slice, tile])
```
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tvm import ir

from tilewright.schedules.analysis import Axis, Int, Memory
from tilewright.schedules.builder.integers import Condition, all_of
from tilewright.schedules.builder.ir_builder import Register
from tilewright.schedules.builder.loops import Origin
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.tiling import whole_tile
from tilewright.schedules.program import Window

SLICE_COUNTS = (1, 2, 4, 8, 16, 32, 64)

_MAX_ELEMENTS = 4096  # 16 KB, which every target has


@dataclass(frozen=True)
class Share:
    """A work-item is one of `count` slices of a tile, which are `spacing` work-items apart."""

    item: Int
    slice_id: Int
    place: Int
    """Which of the work-group's tiles it has."""
    count: int
    spacing: int
    origin: Origin
    is_active: Condition

    @property
    def stores(self) -> Condition:
        """Whether it is the one that stores the tile's result."""
        return all_of([self.is_active, self.slice_id < 1])


@dataclass(frozen=True)
class Slices:
    count: int
    places: int
    """Work-items in each slice: one for each of the work-group's tiles."""

    @property
    def group_size(self) -> int:
        return self.count * self.places

    @property
    def max_owners(self) -> int:
        """How many slices can each be sent a vector of four by every slice, in one round."""
        return min(self.count, max(_MAX_ELEMENTS // (4 * self.group_size), 1))

    def elements(self, each: int) -> int:
        """The local memory to reduce so many values of each work-item, if need be in rounds."""
        return min(self.group_size * each, _MAX_ELEMENTS) * (self.count > 1)

    def spread(
        self, kernel: KernelBuilder, steps: Mapping[Axis, int], window: Window, is_contiguous: bool
    ) -> Share:
        """A tile's slices are neighbours if what they reduce is contiguous, so loads coalesce."""
        item = kernel.local_id()
        if is_contiguous:
            slice_id, place = kernel.unravel(item, [self.count, self.places])
        else:
            place, slice_id = kernel.unravel(item, [self.places, self.count])
        starts, is_active = kernel.spread(steps, window, self.places, place)
        origin, spacing = whole_tile(starts, steps), 1 if is_contiguous else self.places
        return Share(item, slice_id, place, self.count, spacing, origin, is_active)

    def reduce(
        self,
        kernel: KernelBuilder,
        parts: Sequence[Sequence[Register]],
        op: str,
        memory: Memory,
        position: tuple[Int, Int],
        room: int = _MAX_ELEMENTS,
    ) -> None:
        """Slice i gets the results of part i, in the first part's registers. They are always
        combined in the same order. All work-items must get here.

        `position` is this work-item's slice, and its place in that. `room` is the memory's size.
        """
        backend, (slice_id, place), totals = kernel.backend, position, parts[0]
        lanes = totals[0].buffer.ty.dtype.dtype.lanes
        per_round = room // (len(parts) * self.group_size * lanes)

        def index(i: int, owner: Int, sender: Int) -> Int:
            number = (sender * len(parts) + owner) * self.places + place
            return (number + i * len(parts) * self.group_size) * lanes

        def received(i: int, sender: Int) -> ir.Expr:
            return kernel.load(memory, index(i, slice_id, sender), lanes)

        for start in range(0, len(totals), per_round):
            kernel.barrier()
            for owner, part in enumerate(parts):
                for i, register in enumerate(part[start : start + per_round]):
                    kernel.store(memory, index(i, owner, slice_id), register.get())
            kernel.barrier()
            with kernel.when(len(parts) == self.count or slice_id < len(parts)):
                batch = list(enumerate(totals[start : start + per_round]))
                for i, register in batch:
                    register.set(received(i, 0))
                with kernel.loop("slice", 1, self.count) as sender:
                    for i, register in batch:
                        operands = [register.get(), received(i, sender)]
                        register.set(backend.operate(kernel, op, memory.dtype, operands))
