"""Estimates the time of the `local` GEMM in cycles, for the default rule to rank configs.

```text
issued  = iterations * (multiply-adds + local reads + global loads) + epilogue    # a work-item
loading = iterations * elements staged                                            # a work-group
wave    = smooth max(issued for all of a unit's warps, loading for all its groups, one's latency)
time    = the waves of one compute unit + split-K's second launch
```

The target's `GpuCosts` weigh the terms.
"""

from collections.abc import Sequence
from math import gcd

from tilewright.schedules.analysis.extents import typical
from tilewright.schedules.builder.integers import ceil_divide
from tilewright.schedules.opencl.backend import WORD
from tilewright.schedules.opencl.gemm.accumulators import LANES
from tilewright.schedules.opencl.gemm.local_staging import LocalTile
from tilewright.schedules.schedule import Settings
from tilewright.targets import Gpu

_OTHER_REGISTERS = 20  # an allowance for a work-item's addresses and counters


def registers(config: Settings, operands: Sequence[LocalTile]) -> int:
    """The accumulators, two steps of each operand, and what is on its way to local memory."""
    m0, n0, a = config["m0"], config["n0"], operands[0]
    staged = sum(s.loads * (s.width + 2) for s in operands) + 2 * _padded_loads(a)
    return m0 * n0 + 2 * (m0 + n0) + staged + _OTHER_REGISTERS


def cycles(
    gpu: Gpu, config: Settings, operands: Sequence[LocalTile], rows: int, matrices: int
) -> float:
    """Each unit runs its groups in waves, of as many as its registers and local memory hold."""
    (a, b), split, slices, costs = operands, config["split_k"], config["slices"], gpu.costs
    tile, columns = config["m0"] * config["n0"], typical(b.lines.extent)
    iterations = a.iterations(split)
    epilogue = costs.scalar_epilogue if columns % LANES else costs.epilogue
    ending = tile * (epilogue / min(slices, 4) + costs.slice_sum * (slices > 1))
    issued = iterations * _instructions(gpu, config, operands) + ending
    loading = iterations * sum(_loading(gpu, operand) for operand in operands)
    latency = costs.instruction_latency * issued + iterations * costs.iteration_latency
    latency += slices * costs.slice_latency

    def wave(groups: int) -> float:
        """The 3-norm is a maximum that allows for imperfect overlap."""
        bounds = ceil_divide(groups * a.items, costs.unit_lanes) * issued, groups * loading, latency
        return sum(bound**3 for bound in bounds) ** (1 / 3) * (groups > 0)

    local_bytes = WORD * config["buffers"] * (a.size + b.size) + costs.reserved_local_bytes
    # Given dot products, the compiler reads four more steps ahead if it has the registers.
    ahead = 4 * (config["m0"] + config["n0"]) * (a.per_step > 1)
    group_registers = min(registers(config, operands) + ahead, gpu.registers) * a.items
    fitting = costs.unit_registers // group_registers, costs.unit_local_bytes // local_bytes
    occupancy = max(min(fitting), 1)
    groups = matrices * ceil_divide(rows, a.count) * ceil_divide(columns, b.count) * split
    waves, rest = divmod(ceil_divide(groups, gpu.units), occupancy)
    second_launch = costs.launch + costs.partial_sum * matrices * rows * columns * split / gpu.units
    return waves * wave(occupancy) + wave(rest) + second_launch * (split > 1)


def _instructions(gpu: Gpu, config: Settings, operands: Sequence[LocalTile]) -> float:
    """Of one work-item in one iteration."""
    m0, n0, a, costs = config["m0"], config["n0"], operands[0], gpu.costs
    step = m0 * n0 + costs.local_read * (m0 // gcd(m0, LANES) + n0 // gcd(n0, LANES))
    step += costs.dot * (m0 + 2) * n0 * (a.per_step > 1)  # zero points add a row and a column
    loads = sum(s.loads * (1 if s.is_transposing else s.per_step) for s in operands)
    total = a.k0 * step + costs.global_load * loads + costs.padded_load * _padded_loads(a)
    return total * (1 + costs.second_buffer * (config["buffers"] - 1))


def _loading(gpu: Gpu, operand: LocalTile) -> float:
    contiguous = operand.steps if operand.is_transposing else operand.count
    unused = max(gpu.cache_line_bytes // WORD / contiguous - 1, 0)
    each = gpu.costs.staged_element + gpu.costs.unused_element * unused
    return operand.count * operand.steps * each


def _padded_loads(operand: LocalTile) -> int:
    return operand.loads * bool(operand.factor.access.guards)
