"""GEMM and convolution straight from global memory to registers, in ACL's three variants.

It suits GPUs whose local memory is only a cache, and products with too few rows to share much.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from typing import Any

from tilewright.schedules.analysis import Memory
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.gemm_variants import (
    LAYOUT_KNOBS,
    LHS_LAYOUT,
    RHS_LAYOUT,
    VARIANTS,
    canonical_layout,
    lhs_packing,
    rhs_packing,
)
from tilewright.schedules.opencl.contraction import GpuContraction, Plan
from tilewright.schedules.opencl.kernel import Kernel
from tilewright.schedules.opencl.movement import copying_program
from tilewright.schedules.opencl.operands import Blocks, InPlace, Packed
from tilewright.schedules.opencl.product import Lines, Results, Sums, factor_reader
from tilewright.schedules.opencl.slices import Slices
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Settings
from tilewright.schedules.tiles.integers import all_of, ceil_divide, itemsize, power_of_two
from tilewright.schedules.tiles.loops import Origin, Tile, nested, tiles
from tilewright.schedules.tiles.site import Site

# Up to about this many rows, B is read too few times to pay for a launch that packs it.
FEW_ROWS = 256

_MOST_OPERATIONS = 1024  # multiply-adds in the loop's body, beyond which it is only longer


class RegisterTiles(GpuContraction):
    name = "registers"

    def knobs(self) -> Knobs:
        return {"variant": VARIANTS, **super().knobs(), **LAYOUT_KNOBS}

    def default(self, pinned: Mapping[str, Any]) -> Settings:
        config = {"variant": "reshaped_rhs", "m0": 4, "n0": 4, "k0": 4, **LHS_LAYOUT, **RHS_LAYOUT}
        config |= {"group_m": 4, "group_n": 16, "slices": 1, "split_k": 1} | dict(pinned)
        return self.canonical(config)

    def local_bytes(self, config: Settings) -> int:
        slices = Slices(config["slices"], config["group_m"] * config["group_n"])
        return 4 * slices.elements(config["m0"] * power_of_two(config["n0"]))

    def canonical(self, config: Settings) -> Settings:
        return canonical_layout(super().canonical(config))

    def waste(self, config: Settings) -> str | None:
        m0, n0, k0 = config["m0"], config["n0"], config["k0"]
        if m0 * n0 + min(m0, n0) * min(k0, 4) + max(m0, n0) > self.gpu.registers:
            return "the tile does not fit the registers"
        if m0 * n0 * k0 > _MOST_OPERATIONS:
            return "the tile's code is too long"
        return super().waste(config)

    def build(self, config: Settings) -> Program:
        problem, config = self.problem, self.canonical(config)
        m0, n0 = min(config["m0"], problem.m or 16), min(config["n0"], problem.n)
        config |= {"m0": m0, "n0": n0}
        plan = Plan(problem, config, (m0, n0))
        a = InPlace(problem.lhs, problem.rows, problem.row_axes, problem.depth, m0, False)
        b = InPlace(problem.rhs, problem.columns, (problem.columns,), problem.depth, n0, True)
        after, dtype = plan.finishing(self.gpu.usual_group), problem.rhs.access.memory.dtype
        rhs = rhs_packing(config, problem.k)
        if rhs is None:
            run = _multiply("run", plan, a, b), *after
            return copying_program(self.computation, plan.window, run, plan.scratch.size_bytes)
        packed_b = Packed(b, rhs, problem.weight_axes, Memory("packed", dtype))
        if lhs := lhs_packing(config, problem.k):
            axes = (*problem.outer, *problem.taps)
            size = prod(axis.extent for axis in axes) * lhs.size(problem.rows.extent)
            packed_a = Packed(a, lhs, axes, plan.scratch.region(dtype, size))
            run = packed_a.pack("pack_lhs", plan.window), _multiply("run", plan, packed_a, packed_b)
        else:
            run = (_multiply("run", plan, a, packed_b),)
        has_few_rows = problem.rows.extent <= FEW_ROWS
        matrices = prod(axis.extent for axis in problem.weight_axes)
        return Program(
            plan.window,
            run=(*run, *after),
            pack=(packed_b.pack("pack", Window("int32")),),
            run_unpacked=()
            if has_few_rows is False
            else (_multiply("unpacked", plan, a, b), *after),
            unpacked_when=has_few_rows,
            packed_bytes=matrices * rhs.size(problem.n) * itemsize(dtype),
            scratch_bytes=plan.scratch.size_bytes,
        )


def _multiply(name: str, plan: Plan, a: InPlace | Packed, b: InPlace | Packed) -> Function:
    problem, config, slices = plan.problem, plan.config, plan.slices
    m0, n0, kernel = config["m0"], config["n0"], Kernel(slices.count * slices.places)
    block = plan.block(kernel, m0 * config["group_m"], n0 * config["group_n"])

    # Neighbouring work-items go the way that memory does.
    order = ["group_n", "group_m", "slices"]
    if problem.stage.output.step(problem.row_axes[-1]) == 1:
        order = ["group_m", "group_n", "slices"]
    elif isinstance(b, InPlace) and problem.has_depth_minor_weights:
        order = ["slices", "group_n", "group_m"]
    at = dict(zip(order, kernel.digits(kernel.item(), [config[key] for key in order]), strict=True))
    own = at["slices"] if slices.count > 1 else 0
    row = kernel.bind(block.row + at["group_m"] * m0)
    column = kernel.bind(block.column + at["group_n"] * n0)
    conditions = [block.is_wanted]
    for start, axis in (row, problem.rows), (column, problem.columns):
        begin, end = plan.window.span(axis)
        conditions += [begin <= start, end > start]

    sums = Sums(kernel, plan.dtype, m0, n0)
    with kernel.when(all_of(conditions)):
        operands = a.blocks(kernel, row), b.blocks(kernel, column)
        part = kernel.bind(block.split * slices.count + own)
        for tap in nested(problem.taps, lambda axis: tiles(kernel, axis, 1)):
            for step in _steps(kernel, plan, part):
                _add_step(
                    kernel, plan, sums, operands, {**block.origin, **tap, problem.depth: step}
                )
    if slices.count > 1:
        memory = kernel.allocate(plan.dtype, slices.elements(m0 * power_of_two(n0)), "shared")
        place = at["group_m"] * config["group_n"] + at["group_n"]
        slices.join(kernel, sums.registers, "add", memory, (own, place))
    with kernel.when(all_of([*conditions, own < 1])):
        results = Results(problem, plan.stage, plan.window, overlaps=True)
        results.store(Site(kernel, block.origin), sums, Lines(row, m0, m0), Lines(column, n0, n0))
    return kernel.launch(name)


def _steps(kernel: Kernel, plan: Plan, part: Int) -> Iterator[Tile]:
    """The parts of the depth take turns, `k0` elements at a time."""
    k0, parts = plan.config["k0"], plan.slices.count * plan.config["split_k"]
    whole, tail = divmod(plan.problem.k, k0)
    rounds, left = divmod(whole, parts)
    if whole:
        with kernel.loop("k", 0, ceil_divide(whole - part, parts) if left else rounds) as turn:
            yield Tile(kernel.bind((turn * parts + part) * k0), k0)
    if tail:
        with kernel.when(all_of([part <= left, part >= left])):
            yield Tile.at(whole * k0, tail)


def _add_step(
    kernel: Kernel, plan: Plan, sums: Sums, operands: tuple[Blocks, Blocks], origin: Origin
) -> None:
    problem, depth = plan.problem, range(origin[plan.problem.depth].size)
    a, b = (blocks(origin) for blocks in operands)
    left, right = (factor_reader(kernel, f, plan.dtype) for f in (problem.lhs, problem.rhs))
    left.preload(a(i, k) for i, k in product(range(plan.config["m0"]), depth))
    right.preload(b(j, k) for j, k in product(range(plan.config["n0"]), depth))
    for k in depth:
        sums.add(
            lambda i, k=k: left.vector([a(i, k)]),
            lambda columns, k=k: right.vector([b(j, k) for j in columns]),
        )
