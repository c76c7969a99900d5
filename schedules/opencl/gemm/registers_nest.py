"""The loop nest of the `registers` schedule: each work-item loads and multiplies its own tile.

```text
parallel for group tile in M × N, split in split_k:           # a work-group
    parallel for tile in group_m × group_n, slice in slices:  # a work-item
        acc[m0, n0] = 0
        for tap in taps:                                      # of a convolution
            for k in K by k0:                                 # slices and splits go round-robin
                acc += A[m0 rows, tap, k:k+k0] @ B[tap, k:k+k0, n0 columns]
        add up the slices' acc                                # through local memory
        if slice == 0:  C[tile] = epilogue(acc)               # or partial[split, tile] = acc
```
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod

from tvm import ir

from tilewright.schedules.analysis import Axis, Factor, Int
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.extents import divides
from tilewright.schedules.builder.integers import (
    all_of,
    ceil_divide,
    divide,
    remainder,
    round_up,
    smaller,
)
from tilewright.schedules.builder.loops import Origin, Tile, loop_nest
from tilewright.schedules.builder.packed import Block
from tilewright.schedules.builder.patch import all_points
from tilewright.schedules.builder.site import Site
from tilewright.schedules.opencl.backend import WORD
from tilewright.schedules.opencl.dot_product import SIGNED, Types, as_words
from tilewright.schedules.opencl.gemm.accumulators import (
    LANES,
    Accumulators,
    DotAccumulators,
    Steps,
    can_dot,
    factor_reader,
)
from tilewright.schedules.opencl.gemm.base import GemmPlan, exchanged_elements
from tilewright.schedules.opencl.gemm.epilogue import Epilogue, Lines
from tilewright.schedules.opencl.gemm.half_accumulators import HALF_LANES
from tilewright.schedules.opencl.gemm.operands import InPlace, Operand, Packed
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.program import Function


def register_gemm(
    name: str, plan: GemmPlan, a: Operand, b: Operand, types: Types, slides: bool = False
) -> Function:
    """`types` are those of the dot product, if there is one. If it `slides`, a row of the window is
    unrolled, and neighbouring pixels share their loads."""
    problem, config, slices = plan.problem, plan.config, plan.slices
    m0, n0 = config["m0"], config["n0"]
    kernel = KernelBuilder(slices.group_size, in_half=plan.halves is not None)
    rows, columns = m0 * config["group_m"], n0 * config["group_n"]
    group_tile = plan.group_tile(kernel, rows, columns, may_idle=True)

    # Neighbouring work-items access neighbouring memory, so that their accesses coalesce.
    order = ["group_n", "group_m", "slices"]
    if problem.stage.output.step(problem.row_axes[-1]) == 1:
        order = ["group_m", "group_n", "slices"]
    elif isinstance(b, InPlace) and problem.has_k_contiguous_weights:
        order = ["slices", "group_n", "group_m"]
    coordinates = kernel.unravel(kernel.local_id(), [config[key] for key in order])
    at = dict(zip(order, coordinates, strict=True))
    slice_id = at["slices"] if slices.count > 1 else 0
    row = kernel.bind(group_tile.row + at["group_m"] * m0)
    column = kernel.bind(group_tile.column + at["group_n"] * n0)
    conditions = [group_tile.is_active]
    for start, axis in (row, problem.rows), (column, problem.columns):
        begin, end = plan.window.span(axis)
        conditions += [begin <= start, end > start]

    corrections = b.corrections if isinstance(b, Packed) else None
    dot = types if can_dot(problem, config["k0"]) else None
    acc = plan.accumulators(kernel, dot, corrections is not None, slides)

    def store() -> None:
        moved = isinstance(a, InPlace) and a.overlap > 0, isinstance(b, InPlace) and b.overlap > 0
        epilogue = Epilogue(problem, plan.stage, plan.window, *moved, starts_inside=True)
        width = vector_columns(problem, n0)
        tile = Lines(row, m0, m0), Lines(column, n0, width, width)
        epilogue.store(kernel, group_tile.origin, acc, *tile)

    with kernel.when(all_of(conditions)):
        operands = a.blocks(kernel, row), b.blocks(kernel, column)
        loops = _loop_order(a, b, slides)
        looped = problem.taps[: len(problem.taps) - slides]
        unrolled = problem.taps[len(looped) :]
        part = kernel.bind(group_tile.split * slices.count + slice_id)
        if corrections and isinstance(acc, DotAccumulators):
            site = Site(kernel, {**group_tile.origin, problem.columns: Tile(column, n0)})
            with kernel.when(slices.count * config["split_k"] == 1 or part < 1):
                acc.start_from(
                    lambda js: site.read(corrections, [{problem.columns: j} for j in js])
                )
        for sums, tap, steps in _parts(kernel, plan, acc, looped, part):
            origin = {**group_tile.origin, **tap, **{t: Tile.at(0, t.extent) for t in unrolled}}
            with kernel.when(Site(kernel, origin).condition(problem.gate)):
                for step in steps:
                    at_step = {**origin, problem.k_axis: step}
                    blocks = [operand(at_step, all_points(unrolled)) for operand in operands]
                    _add_step(kernel, plan, sums, blocks, step.size, loops)
        if slices.count == 1:  # a branch of its own would keep its condition in a register
            acc.finish()
            store()
    if slices.count > 1:
        acc.finish()
        memory = kernel.allocate(acc.dtype, exchanged_elements(config), "shared")
        place = at["group_m"] * config["group_n"] + at["group_n"]
        slices.reduce(kernel, [acc.registers], "add", memory, (slice_id, place))
        with kernel.when(all_of([*conditions, slice_id < 1])):
            store()
    return replace(kernel.launch(name), keeps_loops=True)


def vector_columns(problem: Contraction, n0: int) -> int:
    """The columns that are finished together. More would keep more of their constants live."""
    if problem.dtype == "float16" and n0 % HALF_LANES == 0:
        return HALF_LANES
    return n0 if n0 % LANES else LANES


def _loop_order(a: Operand, b: Operand, slides: bool) -> str:
    """An operand with vectors along K stays in registers whole, or is taken a line at a time."""
    if a.has_k_vectors and a.count > b.count and not slides:
        return "ikj"
    return "jki" if b.has_k_vectors else "kji"


def _parts(
    kernel: KernelBuilder, plan: GemmPlan, acc: Accumulators, taps: Sequence[Axis], part: Int
) -> Iterator[tuple[Accumulators, Origin, Iterator[Tile]]]:
    """Loops over the taps, giving each with its accumulators and its steps of K."""
    k0 = plan.config["k0"]
    outer, size = (acc.cut.outer_taps, acc.cut.k // k0) if acc.cut else (0, 0)
    count = acc.cut.count // prod(tap.extent for tap in taps) if acc.cut and size else 1
    for tap in loop_nest(kernel, taps[:outer]):
        with kernel.loop("block", 0, count) as block, acc.part() as sums:
            for inner in loop_nest(kernel, taps[outer:]):
                yield sums, {**tap, **inner}, _k_steps(kernel, plan, part, block, size)


def _k_steps(
    kernel: KernelBuilder, plan: GemmPlan, part: Int, block: Int, size: int
) -> Iterator[Tile]:
    """The steps of K, `k0` long, that one of the slices of all splits takes, round-robin.

    With a `size`, only one `block` of so many. The first has the tail too.
    """
    k0, parts = plan.config["k0"], plan.slices.count * plan.config["split_k"]
    if not (axis := plan.problem.k_axis).is_fixed:
        whole = kernel.bind(divide(axis.extent, k0))
        with kernel.loop("k", 0, ceil_divide(whole - part, parts)) as iteration:
            yield Tile(kernel.bind((iteration * parts + part) * k0), k0)
        has_tail = not divides(k0, axis.extent) and whole * k0 < axis.extent
        with kernel.when(all_of([has_tail, kernel.index(part).equal(remainder(whole, parts))])):
            yield Tile(kernel.bind(whole * k0), k0, stop=axis.extent)
        return
    whole, tail = divmod(plan.problem.k, k0)
    rounds, left = divmod(whole, parts)
    if whole:
        count = ceil_divide(whole - part, parts) if left else rounds
        if size:
            is_even = not (left or tail or rounds % size)
            count = size if is_even else smaller(count - block * size, size)
        with kernel.loop("k", 0, count) as iteration:
            yield Tile(kernel.bind(((iteration + block * size) * parts + part) * k0), k0)
    if tail:
        with kernel.when(all_of([part <= left, part >= left, block < 1])):
            yield Tile.at(whole * k0, tail)


def _add_step(
    kernel: KernelBuilder,
    plan: GemmPlan,
    acc: Accumulators,
    operands: list[list[Block]],
    k_size: int,
    order: str,
) -> None:
    """Each operand has a block for each unrolled tap."""
    problem = plan.problem
    is_dot, sizes = isinstance(acc, DotAccumulators), (plan.config["m0"], plan.config["n0"])
    per_step, dtype_of_sums = WORD if is_dot else 1, kernel.backend.arithmetic_type(problem.dtype)
    types = acc.types if isinstance(acc, DotAccumulators) else SIGNED

    def side(factor: Factor, blocks: list[Block], count: int, dtype: str) -> list[Steps]:
        reader = factor_reader(kernel, factor, None if is_dot else dtype_of_sums)
        cells = product(blocks, range(count), range(round_up(k_size, per_step)))
        reader.preload(block(p, k) for block, p, k in cells)

        def vector(block: Block, step: int, lines: Sequence[int]) -> ir.Expr:
            cells = product(lines, range(step * per_step, (step + 1) * per_step))
            value = reader.vector([block(*cell) for cell in cells])
            return kernel.bind(as_words(kernel, factor, value, dtype)) if is_dot else value

        return [partial(vector, block) for block in blocks]

    for a, b in zip(*map(side, (problem.lhs, problem.rhs), operands, sizes, types), strict=True):
        acc.add_steps(a, b, ceil_divide(k_size, per_step), order)
