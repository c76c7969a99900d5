"""Joins the partial results of work-items that each reduced one slice of the same outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.schedules.analysis import Memory
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.opencl.kernel import Kernel
from tilewright.schedules.tiles.nest import Register

SLICE_COUNTS = (1, 2, 4, 8, 16, 32, 64)

_MOST_ELEMENTS = 4096  # 16 KB, which every target has


@dataclass(frozen=True)
class Slices:
    count: int
    places: int
    """Work-items in each slice."""

    def elements(self, each: int) -> int:
        """The local memory to join so many values of each work-item, if need be in rounds."""
        return min((self.count - 1) * self.places * each, _MOST_ELEMENTS)

    def join(
        self,
        kernel: Kernel,
        registers: Sequence[Register],
        op: str,
        memory: Memory,
        position: tuple[Int, Int],
    ) -> None:
        """Leaves the results in slice 0, always joined in the same order. All items must get here.

        `position` is this work-item's slice, and its place in that.
        """
        dialect, (own, place), others = kernel.dialect, position, self.count - 1
        lanes = registers[0].buffer.ty.dtype.dtype.lanes
        per_round = self.elements(len(registers) * lanes) // self.elements(lanes)

        def index(i: int, other: Int) -> Int:
            return kernel.index((other * self.places + place + i * others * self.places) * lanes)

        for start in range(0, len(registers), per_round):
            part = registers[start : start + per_round]
            kernel.barrier()
            with kernel.when(own > 0):
                for i, register in enumerate(part):
                    kernel.emit(dialect.store(kernel, memory, index(i, own - 1), register.get()))
            kernel.barrier()
            with kernel.when(own < 1), kernel.loop("slice", 0, others) as other:
                for i, register in enumerate(part):
                    value = kernel.bind(dialect.load(kernel, memory, index(i, other), lanes))
                    register.set(dialect.operate(kernel, op, memory.dtype, [register.get(), value]))
