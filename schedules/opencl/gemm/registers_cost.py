"""Estimates the registers and cycles of the `registers` GEMM on a phone's GPU, and ranks its tiles.

```text
for one warp:   multiply-adds, other operations, cache lines and latency, over all of K
a unit's time = smooth max(each pipe for all its warps, the latency of each round, its share of L2)
```

The counts of instructions and registers are those of Mesa's code for Mali.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import ceil, gcd
from typing import NamedTuple

from tilewright.schedules.builder.integers import ceil_divide, power_of_two, round_up
from tilewright.schedules.opencl.backend import VECTOR_BYTES, WORD
from tilewright.schedules.opencl.gemm.accumulators import LANES
from tilewright.schedules.opencl.gemm.half_accumulators import HalfSums
from tilewright.targets import Gpu

GROUP_WIDTHS = (1, 2, 3, 4, 5, 6, 8, 16, 32, 64, 128)
"""Of `group_n`. Those that are no power of two leave no work-item idle at 24, 96 or 160 columns."""

_ADDRESS_REGISTERS = 9  # two offsets, two pointers, a counter, and the tile's row and column
_SPARE_REGISTERS = 2  # Mesa often spills at 63 of 64, as vectors need aligned registers
_MAX_SLICED_TILE = 32  # Mesa's code for Adreno loads all of the other slices' accumulators at once
_MAX_WINDOW = 7  # taps to unroll
_SLICE_REGISTERS = 3
_IRREGULAR_REGISTERS = 4
_BLOCK_REGISTERS = 4  # the counter of a sum's parts, its bound, and the offsets that it starts from
_LOAD_OPERATIONS = 5  # for a 64-bit address
_BRANCH_OPERATIONS = 6  # around a load from a padded image
_PROLOGUE_OPERATIONS = 80
_L2_BYTES = 16  # that a unit gets in a cycle: an estimate


@dataclass(frozen=True)
class Shape:
    """What the estimate knows of a GEMM."""

    matrices: int
    m: int
    n: int
    k: int
    taps: int
    element_bytes: int
    run: int
    """A's rows are a constant distance apart in runs of so many. 0 stands for all."""
    window: int
    """The taps along a run of pixels, or 1 if neighbouring pixels cannot share those."""
    stride: int
    is_padded: bool
    a_has_k_vectors: bool
    b_has_k_vectors: bool
    """Where B is read in place. Packed, it has whichever suit the tile."""
    b_is_packed: bool
    per_step: int
    """Elements of K in one multiply-add: 4 for a dot product."""
    has_row_terms: bool
    has_column_terms: bool
    """For zero points: see `DotAccumulators`."""
    epilogue: int
    """Operations for each result."""
    may_split: bool
    outer_axes: int
    """Each keeps a position in a register, for the epilogue."""
    is_regular: bool
    """Whether its sizes are known, and its offsets are affine with known strides."""
    halves: HalfSums | None = None
    """If its sums are in float16."""
    has_image: bool = False
    """Whether B's vectors of 16 bytes are texels."""

    @property
    def per_register(self) -> int:
        """Accumulators."""
        return 2 if self.halves else 1


class Choice(NamedTuple):
    m0: int
    n0: int
    k0: int
    group_m: int = 1
    group_n: int = 1
    slices: int = 1
    split_k: int = 1


def _pointers(shape: Shape, m0: int) -> int:
    """Into A."""
    return m0 // gcd(shape.run, m0)


def _vector(shape: Shape, elements: int, extent: int) -> int:
    """The bytes in an aligned load from so many adjacent elements, of lines of `extent`."""
    return gcd(VECTOR_BYTES, gcd(elements, extent) * shape.element_bytes)


def registers(
    shape: Shape, m0: int, n0: int, k0: int, slices: int = 1, is_sliding: bool = False
) -> int:
    """The accumulators, one operand's block with a vector of the other's, and the addresses."""
    lanes, steps = LANES * shape.per_register, ceil_divide(k0, shape.per_step)
    n0 = round_up(n0, min(power_of_two(n0), lanes))
    b_has_k_vectors = shape.per_step > 1 if shape.b_is_packed else shape.b_has_k_vectors
    b = min(n0, lanes) * (steps if b_has_k_vectors else 1)
    if is_sliding:  # the pixels under one tap, and those between them
        operands = ((m0 - 1) * shape.stride + 1) * steps + b + LANES * (k0 >= shape.k)
        operands += b_has_k_vectors * n0 // LANES
        # Unless the tile is a whole row, its end pixels may be padding, and Mesa copies those.
        operands += steps // 2 * (shape.is_padded and shape.run > m0 > LANES)
    elif shape.a_has_k_vectors and m0 > n0:
        operands = (n0 + 1) * steps
    else:
        operands = m0 * (steps if shape.a_has_k_vectors or b_has_k_vectors else 1) + b
    if shape.halves:  # a vector serves so few multiply-adds that the next is loaded meanwhile
        operands = ceil_divide(operands + (steps + 2) * is_sliding, 2) + LANES
        operands += 2 * LANES * (m0 > LANES < steps)  # Mesa spills beyond four whole vectors of A
    if b_has_k_vectors and shape.per_step == 1:
        operands += LANES  # a step's columns are gathered from all of its vectors
    width = _vector(shape, k0, shape.k) if shape.is_regular else shape.element_bytes
    if width < WORD or (shape.per_step > 1 and not b_has_k_vectors):
        operands += 2 * LANES  # narrow elements on their way into words
    pointers, terms = _pointers(shape, m0), m0 * shape.has_row_terms + n0 * shape.has_column_terms
    # Each run of pixels has two coordinates, and guards for its first, its last and the others.
    guards = min(m0 // pointers + 2 * is_sliding, 3) + max(shape.window - 3, 0)
    window = shape.is_padded * pointers * (2 + guards) + (shape.taps > 1 and not is_sliding)
    addresses = _ADDRESS_REGISTERS + 2 * (pointers - 1) + _SLICE_REGISTERS * (slices > 1)
    addresses += (pointers - 1) * shape.is_padded  # a guard is the And of two tests
    addresses += shape.outer_axes + _IRREGULAR_REGISTERS * (not shape.is_regular)
    # A batch's texels start at an offset, which each further vector of a row adds to.
    addresses += 2 * (shape.has_image and shape.matrices > 1 and n0 > lanes)
    return (
        _accumulators(shape, m0, n0, k0, slices, is_sliding) + terms + operands + addresses + window
    )


def _accumulators(shape: Shape, m0: int, n0: int, k0: int, slices: int, is_sliding: bool) -> int:
    """Their registers. A float16 sum in parts has totals too."""
    if not shape.halves:
        return m0 * n0
    pairs, taps = m0 * ceil_divide(n0, 2), (shape.taps // shape.window, shape.window)
    cut = shape.halves.cut(taps, shape.k, k0, slices, is_sliding)
    if cut is None:
        return pairs
    totals = (
        1 if shape.halves.are_local(cut) else pairs if cut.total_dtype == "float16" else m0 * n0
    )
    return pairs + totals + _BLOCK_REGISTERS * (cut.k > 0)


def cycles(gpu: Gpu, shape: Shape, choice: Choice) -> float:
    assert gpu.pipes is not None
    pipes, lanes, size = gpu.pipes, gpu.warp_size, shape.element_bytes
    m0, n0, k0, group_m, group_n, slices, split = choice
    outputs, per_line = m0 * ceil_divide(n0, shape.per_register), lanes / gpu.cache_line_bytes
    is_sliding = slides(gpu, shape, m0, n0, k0, slices)
    iterations = shape.taps * ceil_divide(ceil_divide(shape.k, k0), slices * split)

    # A load takes a cycle for each line that its warp touches, or that its data would fill.
    if shape.a_has_k_vectors:
        width = _vector(shape, k0, shape.k)
        apart = min(m0 * shape.k * size / gpu.cache_line_bytes, 1)
        a_lines = max(ceil(lanes / group_n) * apart, width * per_line, 1)
        across = min(group_n, lanes)
    else:
        width = size if shape.is_padded else _vector(shape, m0, shape.run or shape.m)
        a_lines = max(min(group_m, lanes) * m0 * size / gpu.cache_line_bytes, width * per_line, 1)
        across = ceil(lanes / group_m)
    a_loads, b_bytes, unshared = m0 * k0 * size / width, n0 * k0 * size, 1.0
    if is_sliding:
        pixels = (m0 - 1) * shape.stride + shape.window
        unshared = min(pixels / (m0 * shape.window), 1)  # of the rows that the taps read
        if k0 >= shape.k:  # the pixels are one run of memory
            width = gcd(VECTOR_BYTES, m0 * shape.stride * shape.k * size)
            a_lines = max(a_lines, width * per_line)
        a_loads = min(a_loads, pixels * min(k0, shape.k) * size / width / shape.window)
    b_width = gcd(VECTOR_BYTES, b_bytes if shape.per_step > 1 else n0 * size)
    b_loads = b_bytes / b_width
    b_apart = n0 * size if shape.per_step == 1 else b_width if k0 == VECTOR_BYTES else b_bytes
    b_lines = max(min(across * b_apart / gpu.cache_line_bytes, across), b_width * per_line, 1)
    texels = b_loads * (shape.has_image and b_width == VECTOR_BYTES)
    stores = m0 * ceil_divide(n0, LANES * shape.per_register) + 2 * outputs / LANES * (slices > 1)
    store_lines = max(lanes / across, lanes * n0 * size / gpu.cache_line_bytes)
    lines = iterations * (a_loads * a_lines + (b_loads - texels) * b_lines) + stores * store_lines

    terms = m0 * shape.has_row_terms + n0 * shape.has_column_terms
    products = iterations * (outputs + terms) * ceil_divide(k0, shape.per_step)
    is_paired = shape.halves is not None and pipes.pairs_halves
    conversions = (m0 + n0) * k0 * (size == 2 and not is_paired) + a_loads * (width < WORD)
    each = (a_loads + b_loads + _pointers(shape, m0) + 1) * _LOAD_OPERATIONS + conversions
    each += a_loads * _BRANCH_OPERATIONS * shape.is_padded
    others = iterations * each + _PROLOGUE_OPERATIONS + (outputs + n0) * shape.epilogue
    # The first slice adds up the others, one after another.
    waits = iterations * (a_loads + b_loads) + 2 + (slices - 1) * ceil_divide(outputs, LANES)
    issued = products * (1 if is_paired else shape.per_register)
    latency = (issued + others) * pipes.issue + waits * pipes.wait

    rows, columns = m0 * group_m, n0 * group_n
    groups = shape.matrices * ceil_divide(shape.m, rows) * ceil_divide(shape.n, columns) * split
    groups = ceil_divide(groups, gpu.units)
    warps = groups * ceil_divide(group_m * group_n * slices, lanes)
    held = round_up(registers(shape, m0, n0, k0, slices, is_sliding), pipes.register_step)
    resident = pipes.items * min(pipes.few_registers / held, 1)
    arithmetic = products + others if pipes.shares_pipe else max(products, others)
    bounds = (
        warps * arithmetic * lanes / pipes.multiply_adds,
        warps * lines,
        warps * iterations * texels * lanes / min(pipes.texels, pipes.slow_operations / 2),
        max(warps * lanes / resident, 1) * latency,
        groups * (rows * unshared + columns) * iterations * k0 * slices * size / _L2_BYTES,
    )
    second_launch = pipes.launch + split * pipes.wait + traffic(gpu, shape, 2 * split * WORD)
    # The 16-norm is a maximum that prefers room to spare.
    return sum(bound**16.0 for bound in bounds) ** (1 / 16) + second_launch * (split > 1)


def traffic(gpu: Gpu, shape: Shape, bytes_per_result: float) -> float:
    """The cycles for which memory is busy."""
    assert gpu.pipes is not None
    results = shape.matrices * shape.m * shape.n
    return results * bytes_per_result / (gpu.pipes.memory_bytes * gpu.units)


def slides(gpu: Gpu, shape: Shape, m0: int, n0: int, k0: int, slices: int = 1) -> bool:
    """Whether to unroll a row of the window, so that a tile's pixels share their loads."""
    shares = shape.stride < shape.window or k0 >= shape.k
    is_run = shape.a_has_k_vectors and _pointers(shape, m0) == 1 and 1 < shape.window <= _MAX_WINDOW
    return shares and is_run and registers(shape, m0, n0, k0, slices, True) <= _most_registers(gpu)


def fits(gpu: Gpu, shape: Shape, m0: int, n0: int, k0: int, slices: int = 1) -> bool:
    """Whether the tile spills nothing."""
    is_small = registers(shape, m0, n0, k0, slices) <= _most_registers(gpu)
    return is_small or slides(gpu, shape, m0, n0, k0, slices)


def _most_registers(gpu: Gpu) -> int:
    """No more than leave a quarter of the work-items to hide latency."""
    assert gpu.pipes is not None
    return min(gpu.registers, 4 * gpu.pipes.few_registers) - _SPARE_REGISTERS


@lru_cache(maxsize=1024)
def best(gpu: Gpu, shape: Shape, pinned: tuple[tuple[str, int], ...] = ()) -> Choice:
    """The quickest that fits. If pinned keys leave none, the one with the fewest registers."""
    choices = {choice._replace(**dict(pinned)) for choice in _choices(gpu, shape, dict(pinned))}

    def rank(choice: Choice) -> tuple[bool, float, float, Choice]:
        tile = *choice[:3], choice.slices
        is_large = choice.group_m * choice.group_n * choice.slices > gpu.safe_group_size
        excess = 0 if fits(gpu, shape, *tile) else registers(shape, *tile)
        return is_large, excess, 0 if excess else cycles(gpu, shape, choice), choice

    return min(choices, key=rank)


def _choices(gpu: Gpu, shape: Shape, pinned: dict[str, int]) -> Iterator[Choice]:
    def options(key: str, values: set[int]) -> set[int]:
        return {pinned[key]} if key in pinned else values

    longest, per_step = VECTOR_BYTES // shape.element_bytes, shape.per_step
    if shape.halves and gpu.pipes and not gpu.pipes.pairs_halves:
        longest //= 2  # Mesa keeps a whole step's operands, both as words and unpacked
    k = shape.k if shape.k == 3 and per_step == 1 else max(power_of_two(shape.k), per_step)
    tiles = [
        *product(
            options("m0", {min(m0, shape.m) for m0 in range(1, 9)}),
            options(
                "n0", {n0 for n0 in (1, 2, 3, 4, 8, 16) if min(shape.n, 2) <= n0 < 2 * shape.n}
            ),
            options("k0", {min(k0, k) for k0 in (longest // 4, longest // 2, longest)}),
        )
    ]
    fitting = [tile for tile in tiles if fits(gpu, shape, *tile) and (tile[1] != 3 or shape.n == 3)]
    for m0, n0, k0 in fitting or tiles:
        rows, columns = ceil_divide(shape.m, m0), ceil_divide(shape.n, n0)
        idle = 2 * gpu.resident_items // (shape.matrices * rows * columns)
        most = min(idle, ceil_divide(shape.k, k0) // 2) * (m0 * n0 <= _MAX_SLICED_TILE)
        for slices in options("slices", {s for s in (1, 2, 4, 8, 16, 32) if s <= max(most, 1)}):
            room = max(max(gpu.usual_group, min(slices * 8, gpu.safe_group_size)) // slices, 1)
            widths = {w for w in GROUP_WIDTHS if w <= min(room, power_of_two(columns))}
            widths = {w for w in widths if w.bit_count() == 1 or columns % w == 0}
            splits = {1, *(s for s in (4, 16) if shape.may_split and 16 <= slices <= most // s)}
            for group_n, split in product(options("group_n", widths), splits):
                group_m = min(power_of_two(ceil_divide(room, group_n)), power_of_two(rows))
                yield Choice(m0, n0, k0, group_m, group_n, slices, split)
