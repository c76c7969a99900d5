"""The cost model of a GEMM on a CPU: a register tile's registers, and its cycles."""

from itertools import product

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.extents import is_bounded, least, typical
from tilewright.schedules.builder.integers import ceil_divide, power_of_two, round_up
from tilewright.schedules.builder.loops import segments
from tilewright.schedules.cpu.gemm.partial_sums import fit_registers, partial_sums
from tilewright.schedules.cpu.mac import Mac
from tilewright.schedules.schedule import Settings
from tilewright.targets import Cpu

# An M without bounds is costed as this one, which is large and which every m0 up to 8 divides: its
# tails have tiles of their own anyway.
_RUNTIME_M = 840
# An M with bounds is costed at so many sizes.
_SAMPLES = 8

# NEON takes a 16-bit lane only from its first 16 registers, and LLVM spills well before that.
_MAX_HALFWORD_ROWS = 8

# In order, a vector of B is loaded over 6 instructions, so under 6 rows more are in flight.
_IN_ORDER_OPERANDS = 7

# In bytes: the register that NEON takes a lane of A from.
_LANE_REGISTER = 16


def typical_m(problem: Contraction) -> int:
    return typical(problem.rows.extent, _RUNTIME_M)


def sampled_m(problem: Contraction) -> list[int]:
    """Sizes within M's bounds that are in even proportion."""
    rows = problem.rows
    if rows.is_fixed or not is_bounded(rows.extent):
        return [typical_m(problem)]
    first = max(least(rows.extent), 1)
    return [
        round(first * (rows.longest / first) ** ((i + 0.5) / _SAMPLES)) for i in range(_SAMPLES)
    ]


def default_k0(mac: Mac, cpu: Cpu) -> int:
    """16 bytes of a row of A are a NEON vector, and hide the loop's overhead. In order, each
    iteration also waits for its first loads, so it is twice as long."""
    return (32 if cpu.core.loads_stall else 16) // DTYPES[mac.a.dtype].bytes


def tile_waste(mac: Mac, cpu: Cpu, m: int | None, n: int, config: Settings) -> str | None:
    """Why the config's m0, n0 and k0 are not worth timing on M by N."""
    m0, n0 = config["m0"], config["n0"]
    if _registers(mac, cpu, m0, n0, config["k0"]) > cpu.registers:
        return "the tile does not fit the registers"
    if n0 % mac.columns or m0 > (m or m0) or n0 >= 2 * round_up(n, mac.columns):
        return "the tile does not fill its vectors"
    return None


def _registers(mac: Mac, cpu: Cpu, m0: int, n0: int, k0: int) -> int:
    """The vector registers that a micro-kernel needs."""
    rows, columns = ceil_divide(m0, mac.rows), ceil_divide(n0, mac.columns)
    if mac.is_by_lane(cpu):  # the accumulators, all of A's panel, and two vectors of B
        if DTYPES[mac.a.dtype].bytes == 2 and m0 > _MAX_HALFWORD_ROWS:
            return cpu.registers + 1
        a = ceil_divide(m0 * k0 * DTYPES[mac.a.dtype].bytes, cpu.vector_bytes)
        if mac.is_paired:  # both halves of each row are broadcast, and products wait for sadalp
            a += 2 * rows + 3
        if cpu.core.loads_stall:  # half a register of each row, and those that are being loaded
            a = max(rows + 1, _IN_ORDER_OPERANDS)
        return rows * columns * ceil_divide(mac.acc_bytes, cpu.vector_bytes) + max(a, rows) + 2
    # The accumulators, a row of B if it is used again, and one element of A.
    needs_product = not mac.is_fused or "fma" not in cpu.features
    spare = 2 * (cpu.registers > 16)  # LLVM spills AVX-512 tiles that leave only one
    return rows * columns + (columns if rows > 1 else 0) + 1 + needs_product + spare


def gemm_cycles(mac: Mac, cpu: Cpu, m: int, n: int, k: int, config: Settings) -> float:
    """For the micro-kernels of an M by N by K product, tails included."""
    core, is_by_lane, total = cpu.core, mac.is_by_lane(cpu), 0.0
    a_loads = mac.rows * mac.k * DTYPES[mac.a.dtype].bytes / _LANE_REGISTER if is_by_lane else 1
    # After pmaddwd an accumulator waits only for an addition, and requantizing spaces stores out.
    stall, latency = (core.accumulator_stall_cycles, core.latency) if mac.is_fused else (0, 2)
    for down, across in product(segments(m, config["m0"]), segments(n, config["n0"])):
        rows, columns = ceil_divide(down.size, mac.rows), ceil_divide(across.size, mac.columns)
        accumulators = rows * columns * ceil_divide(mac.acc_bytes, cpu.vector_bytes)
        loads = rows * a_loads + columns
        penalty = 0 if is_by_lane else core.rhs_load_penalty * columns
        if core.loads_stall:  # loads go in pieces, and an iteration waits for its first ones
            step = max(accumulators, 2 * rows * a_loads + 3 * columns, latency)
            step += (rows + 2 + latency) * mac.k / config["k0"]
        else:
            step = max(
                accumulators * mac.k / mac.word / core.pipes, loads / core.load_pipes, latency
            )
            step += (loads + penalty) * core.load_cycles
        stalled = max(accumulators - core.overlapped_accumulators, 0)
        ends = core.tile_cycles + accumulators / core.pipes + stall * stalled
        ends += _adding_parts(mac, cpu, k, rows, columns)
        tile = step * ceil_divide(k, mac.k) + ends
        total += tile * (down.stop - down.first) * (across.stop - across.first)
        total += core.accumulator_code_cycles * accumulators
    return total


def waiting_cycles(mac: Mac, cpu: Cpu, m: int, n: int, k: int, config: Settings) -> float:
    """How long the first tile of rows waits for weights that do not stay in half of L2.

    It matters where one tile serves every M: a low one leaves a few more rows a pass of their own.
    Only an instruction that multiplies by lane can make a tile taller at no cost.
    """
    size = n * k * DTYPES[mac.b.factor.access.memory.dtype].bytes
    if size <= cpu.l2_bytes // 2 or not mac.is_by_lane(cpu):
        return 0
    count = ceil_divide(m, config["m0"])  # the last two tiles are even
    busy = gemm_cycles(
        mac, cpu, ceil_divide(m, count) if count <= 2 else config["m0"], n, k, config
    )
    return max(size / cpu.core.memory_bytes_per_cycle - busy, 0)


def _adding_parts(mac: Mac, cpu: Cpu, k: int, rows: int, columns: int) -> float:
    """Cycles to add up a long float16 sum. Storing a total on the stack takes two more slots."""
    if (parts := partial_sums(mac, (), k, mac.k)) is None:
        return 0
    stores = 0 if fit_registers(parts, rows, columns) else parts.count + 1
    return rows * columns * (parts.count + 2 * stores) / cpu.core.pipes


def requantize_cycles(problem: Contraction, cpu: Cpu, n0: int) -> float:
    """Results become 8-bit 16 at a time, and short rows share those in powers of two."""
    parts = segments(problem.n, n0)
    vectors = sum(
        min(ceil_divide(part.size, 16), power_of_two(max(part.size, 8)) / 16)
        * (part.stop - part.first)
        for part in parts
    )
    return cpu.core.requantize_cycles * typical_m(problem) * vectors


def spill_cycles(problem: Contraction, cpu: Cpu, n0: int, m0: int, taken: int) -> float:
    """Accumulators wait on the stack while the epilogue has `taken` their registers."""
    lanes = cpu.vector_bytes // 4
    share = max(1 - (cpu.registers - taken) * lanes / (m0 * n0), 0)
    return cpu.core.spill_cycles * share * typical_m(problem) * problem.n / lanes


def pointer_cycles(problem: Contraction, cpu: Cpu, n0: int) -> float:
    """With padding, each tile chooses a pointer for every row and tap."""
    pointers = typical_m(problem) * problem.tap_count * ceil_divide(problem.n, n0)
    return cpu.core.row_pointer_cycles * pointers * bool(problem.lhs.access.guards)


def with_nchw_reads(problem: Contraction, cpu: Cpu, cycles: float) -> float:
    """Adds to a convolution's cycles what it takes to read a padded image in NCHW."""
    if problem.lhs.access.memory.dtype == "float32":
        return cycles * cpu.core.nchw_slowdown
    return cycles + typical_m(problem) * problem.tap_count * (problem.k + cpu.core.nchw_tap_cycles)


def prefers_dot_products(problem: Contraction, mac: Mac, cpu: Cpu) -> bool:
    """Whether N leaves so many lanes empty that vectors along K are better."""
    if mac.a.is_converted or problem.lhs.access.step(problem.k_axis) != 1:
        return problem.n == 1
    lanes, taps = mac.columns, problem.tap_count
    # Instructions for one output, with the reduction of its lanes, and then for a row of them.
    along_k = cpu.core.dot_slowdown * ceil_divide(problem.k, lanes) * taps + lanes / 2
    along_n = ceil_divide(problem.n, lanes) * problem.k * taps
    return problem.n == 1 or (problem.n < 2 * lanes and problem.n * along_k < along_n)
