"""The loop nest of the `local` schedule: a software-pipelined GEMM through local memory.

```text
parallel for group tile in M × N, split in split_k:           # a work-group
    parallel for tile in group_m × group_n, slice in slices:  # a work-item
        acc[m0, n0] = 0
        copy iteration 0 to local memory;  barrier;  read the fragments of step 0
        for iteration in this split of K, by k0 * slices:
            start loading the next iteration into registers   # from global memory
            unrolled for step in k0:
                a[m0], b[n0] = the fragments
                if step is the last:
                    store those registers in local memory     # the other buffer, or after a barrier
                    barrier
                read the fragments of the next step
                acc += outer(a, b)
        add up the slices' acc, dealt out in parts            # through local memory
        C[part] = epilogue(acc)                               # or partial[split, part] = acc
```
"""

from collections.abc import Sequence
from functools import partial
from math import gcd, prod

from tvm import ir

from tilewright.schedules.analysis import Int, Memory
from tilewright.schedules.builder.backend import Lane, vector_type
from tilewright.schedules.builder.integers import remainder
from tilewright.schedules.builder.ir_builder import values_of
from tilewright.schedules.opencl.dot_product import SIGNED
from tilewright.schedules.opencl.gemm.accumulators import LANES, Accumulators
from tilewright.schedules.opencl.gemm.base import GemmPlan, GroupTile, exchanged_elements
from tilewright.schedules.opencl.gemm.epilogue import Epilogue, Lines
from tilewright.schedules.opencl.gemm.local_staging import LocalTile, TileLoader
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.program import Function
from tilewright.schedules.schedule import Settings


def local_elements(config: Settings, operands: list[LocalTile]) -> int:
    """The slices are added up in the same memory, once the operands are done with."""
    staged = config["buffers"] * sum(operand.size for operand in operands)
    return max(staged, exchanged_elements(config))


class _Fragments:
    """A work-item's elements of one operand, for the next step of K."""

    def __init__(
        self, kernel: KernelBuilder, memory: Memory, operand: LocalTile, lines: Lines
    ) -> None:
        self._kernel, self._memory, self._operand, self._lines = kernel, memory, operand, lines
        dtype, starts = vector_type(memory.dtype, lines.width), range(0, lines.count, lines.width)
        self._registers = {i: kernel.register(dtype) for i in starts}

    def load(self, buffer: Int, step: int) -> None:
        kernel, lines, width = self._kernel, self._lines, self._lines.width
        for i, register in self._registers.items():
            index = buffer + lines.first + (self._operand.start(step) + lines.offset(i))
            register.set(kernel.backend.load(kernel, self._memory, kernel.index(index), width))

    def lanes(self) -> list[Lane]:
        values = values_of(self._registers.values())
        return [(value, lane) for value in values for lane in range(self._lines.width)]


def local_gemm(name: str, plan: GemmPlan, operands: list[LocalTile]) -> Function:
    config, slices = plan.config, plan.slices
    kernel = KernelBuilder(slices.group_size)
    # Idle groups would make the trip count a variable, which cost an H100 up to 22%.
    group_tile = plan.group_tile(kernel, operands[0].count, operands[1].count, may_idle=False)
    memory = kernel.allocate(plan.dtype, local_elements(config, operands), "shared")
    *places, slice_id = _position(kernel, config)

    def lines(side: int, first: Int) -> Lines:
        """Of A if `side` is 0, or of B. A warp's vectors are adjacent, to read each bank once."""
        count, items = config[("m0", "n0")[side]], config[("group_m", "group_n")[side]]
        width = gcd(count, LANES)
        return Lines(kernel.bind(first + places[side] * width), count, width, items * width)

    fragments = [
        _Fragments(kernel, memory, s, lines(i, i * operands[0].size + slice_id * s.start(s.k0)))
        for i, s in enumerate(operands)
    ]
    acc = plan.accumulators(kernel, SIGNED if operands[0].per_step > 1 else None)
    _accumulate(kernel, plan, group_tile, memory, operands, fragments, acc)
    acc.finish()
    tile = [lines(0, group_tile.row), lines(1, group_tile.column)]
    owners = _owners(plan)
    if slices.count > 1:
        parts, place = acc.parts(*owners), kernel.local_id() % slices.places
        registers, room = [part.registers for part in parts], local_elements(config, operands)
        slices.reduce(kernel, registers, "add", memory, (slice_id, place), room)
        acc, numbers = parts[0], kernel.unravel(slice_id, owners[::-1])[::-1]
        tile = list(map(partial(_part, kernel), tile, owners, numbers))
    with kernel.when(slice_id < prod(owners)):
        epilogue = Epilogue(plan.problem, plan.stage, plan.window)
        epilogue.store(kernel, group_tile.origin, acc, *tile)
    return kernel.launch(name)


def _owners(plan: GemmPlan) -> tuple[int, int]:
    """Into how many parts the slices cut a tile's rows and columns, to finish one part each."""
    m0, n0, most = plan.config["m0"], plan.config["n0"], plan.slices.max_owners
    has_row_vectors = plan.stage.output.step(plan.problem.row_axes[-1]) == 1
    rows = min(most, max(m0 // LANES, 1) if has_row_vectors else m0) if m0.bit_count() == 1 else 1
    return rows, min(most // rows, max(n0 // LANES, 1))


def _part(kernel: KernelBuilder, lines: Lines, parts: int, number: Int) -> Lines:
    """One of so many equal parts of the lines."""
    if parts == 1:
        return lines
    count = lines.count // parts
    start = lines.offset(number * count) if count < lines.width else number * lines.offset(count)
    return Lines(kernel.bind(lines.first + start), count, min(lines.width, count), lines.pitch)


def _position(kernel: KernelBuilder, config: Settings) -> tuple[Int, Int, Int]:
    """A work-item's row and column among the group's tiles, and its slice.

    A warp is 4 by 8 tiles, and each four neighbours 2 by 2: NVIDIA's GPUs read vectors from local
    memory at twice the rate when pairs of such neighbours read the same one.
    """
    rows, columns = config["group_m"], config["group_n"]
    pair, warp_columns = min(rows, 2), min(columns, 8)
    extents = [pair, warp_columns, rows // pair, columns // warp_columns, config["slices"]]
    low_row, low_column, row, column, slice_id = kernel.unravel(kernel.local_id(), extents)
    slice_id = slice_id if config["slices"] > 1 else 0
    return row * pair + low_row, column * warp_columns + low_column, slice_id


def _accumulate(
    kernel: KernelBuilder,
    plan: GemmPlan,
    group_tile: GroupTile,
    memory: Memory,
    operands: list[LocalTile],
    fragments: list[_Fragments],
    acc: Accumulators,
) -> None:
    """Both kinds of load run ahead of the arithmetic: global by an iteration, local by a step.

    The iterations that may pass the end of K come first, so the loop has no test for it.
    """
    config, lhs, size = plan.config, operands[0], sum(operand.size for operand in operands)
    iterations, corner = lhs.iterations(config["split_k"]), (group_tile.row, group_tile.column)
    may_overrun = iterations * config["split_k"] * lhs.steps * lhs.per_step > lhs.k_axis.extent
    loaders = [
        TileLoader(kernel, s, group_tile.origin, at) for s, at in zip(operands, corner, strict=True)
    ]

    def first_step(iteration: Int) -> tuple[Int, bool]:
        """And whether the iteration may overrun."""
        if not may_overrun:
            return (group_tile.split * iterations + iteration) * lhs.steps, False
        if isinstance(iteration, int) and iteration == 0:
            return (config["split_k"] * (iterations - 1) + group_tile.split) * lhs.steps, True
        return (group_tile.split * (iterations - 1) + iteration - 1) * lhs.steps, False

    def load_global(iteration: Int) -> None:
        for loader in loaders:
            loader.load_global(*first_step(iteration))

    def publish(iteration: Int, buffer: Int) -> None:
        for loader, offset in zip(loaders, (0, lhs.size), strict=True):
            loader.store_local(memory, buffer + offset, *first_step(iteration))
        kernel.barrier()
        for fragment in fragments:
            fragment.load(buffer, 0)

    load_global(0)
    publish(0, 0)
    with kernel.loop("iteration", 0, iterations) as iteration:
        current = kernel.bind(remainder(iteration, config["buffers"]) * size)
        if iterations > 1:
            with kernel.when(iteration < iterations - 1):
                load_global(iteration + 1)
        for step in range(1, lhs.k0 + 1):
            a, b = (fragment.lanes() for fragment in fragments)
            if step < lhs.k0:
                for fragment in fragments:
                    fragment.load(current, step)
            elif iterations > 1:
                if config["buffers"] == 1:
                    kernel.barrier()
                publish(iteration + 1, kernel.bind((config["buffers"] - 1) * size - current))
            acc.add([kernel.pick([lane]) for lane in a], partial(_vector, kernel, b))


def _vector(kernel: KernelBuilder, lanes: list[Lane], columns: Sequence[int]) -> ir.Expr:
    return kernel.pick([lanes[min(j, len(lanes) - 1)] for j in columns])
