"""Ranks register tiles by counting instructions, for the default rule."""

from tilewright.schedules.cpu.dialect import CpuDialect
from tilewright.schedules.cpu.units import Unit
from tilewright.schedules.tiles.integers import ceil_divide, itemsize
from tilewright.schedules.tiles.loops import segments

# Most cores start two multiply-adds and two loads a cycle, and a sum is ready four cycles later.
PIPES = 2
LATENCY = 4

# Entering and leaving a tile, beside setting and storing its sums.
TILE_CYCLES = 8

# Setting and storing a few sums overlaps the neighbouring tiles' multiply-adds, and each further
# one stalls them. By vector width: how many, and the cycles of a stall. Fitted to a Neoverse N1
# (modelled) and a Zen 3 (measured), and scaled from that by the registers for AVX-512.
OVERLAP = {16: (12, 2), 32: (8, 5), 64: (16, 5)}

NARROWING_CYCLES = 6

# Loads hide behind multiply-adds only when they hit L1, so each is charged a little regardless.
LOAD_SHARE = 0.1


def registers(unit: Unit, dialect: CpuDialect, m0: int, n0: int, k0: int) -> int:
    """The vector registers that a tile's inner loop needs."""
    rows, columns = ceil_divide(m0, unit.rows), ceil_divide(n0, unit.columns)
    if dialect.picks_lanes_freely and not unit.is_dot:
        a = ceil_divide(m0 * k0 * itemsize(unit.a.dtype), dialect.cpu.vector_bytes)
        return rows * columns + max(a, rows) + 2
    needs_product = unit.a.dtype == "int16" or "fma" not in dialect.cpu.features
    return rows * columns + (columns if rows > 1 else 0) + 1 + needs_product


def cycles(unit: Unit, dialect: CpuDialect, sizes: tuple[int, int, int], m0: int, n0: int) -> float:
    """An estimate for all of an M by N by K product, tails included."""
    m, n, k = sizes
    by_lane = dialect.picks_lanes_freely and not unit.is_dot
    a_share = unit.rows * unit.depth * itemsize(unit.a.dtype) / 16 if by_lane else 1
    overlapped, stall = OVERLAP[dialect.cpu.vector_bytes]
    total = 0.0
    for down in segments(m, m0):
        for across in segments(n, n0):
            rows, columns = (
                ceil_divide(down.size, unit.rows),
                ceil_divide(across.size, unit.columns),
            )
            sums, loads = rows * columns, rows * a_share + columns
            step = max(sums / PIPES, loads / PIPES, LATENCY) + loads * LOAD_SHARE
            edges = TILE_CYCLES + sums / PIPES + stall * max(sums - overlapped, 0)
            if unit.dtype == "int32":  # narrowing to 8 bits takes 16 columns at a time
                edges += NARROWING_CYCLES * down.size * ceil_divide(across.size, 16)
            tile = step * ceil_divide(k, unit.depth) + edges
            total += tile * (down.stop - down.first) * (across.stop - across.first)
    return total
