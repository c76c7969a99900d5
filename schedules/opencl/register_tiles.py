"""GEMM and convolution straight from global memory to registers, in ACL's three variants.

It suits GPUs whose local memory is only a cache, and products with too few rows to share much.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any

from tvm import ir

from tilewright.schedules.analysis import Factor, Stage
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.analysis.contraction import Contraction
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
from tilewright.schedules.opencl.dialect import WORD
from tilewright.schedules.opencl.kernel import Kernel
from tilewright.schedules.opencl.operands import Blocks, InPlace, Operand, Packed
from tilewright.schedules.opencl.results import Lines, Results
from tilewright.schedules.opencl.slices import Slices
from tilewright.schedules.opencl.sums import LANES, DotSums, Sums, as_words, can_dot, factor_reader
from tilewright.schedules.opencl.weights import (
    Launches,
    packed_by,
    packed_memory,
    reshaping,
    weighted_program,
)
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Settings
from tilewright.schedules.tiles.integers import all_of, ceil_divide, itemsize, power_of_two
from tilewright.schedules.tiles.loops import Origin, Tile, nested, tiles
from tilewright.schedules.tiles.packed import Block
from tilewright.schedules.tiles.site import Site

# Up to about this many rows, B is read too few times to pay for a launch that packs it.
UNPACKED_ROWS = 256

# Each row of tiles reads B again. On an H100, local memory wins from about this many on.
_STREAMED_TILES = 4

_MOST_OPERATIONS = 1024  # multiply-adds in the loop's body, beyond which it is only longer


class RegisterTiles(GpuContraction):
    name = "registers"

    def knobs(self) -> Knobs:
        return {"variant": VARIANTS, **super().knobs(), **LAYOUT_KNOBS}

    def default(self, pinned: Mapping[str, Any]) -> Settings:
        tile = (
            self._streaming_tile(self.rows) if self.gpu.has_fast_local_memory else self._acl_tile()
        )
        config = {**LHS_LAYOUT, **RHS_LAYOUT, **tile, **pinned}
        config = self._grouping(config, self.rows) | config
        return self.canonical({key: config[key] for key in self.knobs()})

    def _acl_tile(self) -> Settings:
        """What ACL's tables give for Mali, where it was measured. Adreno is taken to be alike."""
        problem, dtype = self.problem, self.problem.rhs.access.memory.dtype
        tiles = self.matrices * ceil_divide(self.rows, 4) * ceil_divide(problem.n, 4)
        config = {"variant": "reshaped_rhs", "interleave_rhs": True, "transpose_rhs": True}
        m0, n0, k0, v0, h0 = 4, 4, 16 // itemsize(dtype), 1, 16
        if self.rows == 1:
            m0, n0, k0 = 1, 2, 16
        elif dtype == "float32" and tiles < self.gpu.resident_items // 4:
            m0, n0, h0 = 2, 2, 8
        elif self.gpu.packs_lhs and not problem.taps:
            config |= {"variant": "reshaped", "interleave_lhs": True}
            by_size = {4: (4, 2, 8, 16), 2: (8, 4, 4, 2), 1: (4, 16, 2, 2)}
            n0, k0, v0, h0 = by_size[itemsize(dtype)]
        # Neither tiles nor depth are padded to much more than there is.
        h0 = min(h0, power_of_two(ceil_divide(problem.n, n0)))
        n0, k0 = min(n0, power_of_two(problem.n)), min(k0, power_of_two(problem.k))
        return config | {"m0": m0, "n0": n0, "k0": k0, "v0": v0, "h0": h0}

    def _streaming_tile(self, rows: int) -> Settings:
        """For few rows or columns, where each element of the larger matrix is read about once."""
        m0 = min(rows, LANES if self.problem.n > 2 * LANES else 2)
        size = itemsize(self.problem.rhs.access.memory.dtype)
        # A single long row needs more loads under way to keep memory busy.
        least = 8 if rows == 1 and self.problem.k >= 2048 else 1
        k0 = min(max(16 // size, least), power_of_two(self.problem.k))
        return {"variant": "native", "m0": m0, "n0": min(self.problem.n, LANES), "k0": k0}

    def _grouping(self, config: Settings, height: int) -> Settings:
        """Slices the depth until the device is busy, and fills the group with columns first."""
        gpu, steps = self.gpu, ceil_divide(self.problem.k, config["k0"])
        rows, columns = (
            ceil_divide(height, config["m0"]),
            ceil_divide(self.problem.n, config["n0"]),
        )
        idle = power_of_two(ceil_divide(gpu.resident_items, self.matrices * rows * columns))
        size, least = gpu.usual_group, 1
        if gpu.has_fast_local_memory:
            # 8 slices read a whole cache line of a row. Splitting is left to much larger depths.
            size, least = gpu.max_group_size, 8
        fixed = config.get("group_m", 1) * config.get("group_n", 1)
        most = min(power_of_two(ceil_divide(steps, 2)), max(size // max(fixed, 4), 1))
        slices = config.get("slices", min(max(idle, least), most))
        room = max(size // (slices * config.get("group_m", 1)), 1)
        group_n = config.get("group_n", min(room, power_of_two(columns), 128 if rows == 1 else 16))
        group_m = min(max(size // (slices * group_n), 1), 128)
        is_long = self.is_static and steps * self.problem.tap_count >= 64 * slices
        split = min(max(idle // (4 * slices), 1), 16) if is_long else 1
        return {"group_m": group_m, "group_n": group_n, "slices": slices, "split_k": split}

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
        problem, plan = self.problem, self._plan(config)
        config, (m0, n0) = plan.config, plan.runs
        a, b = _in_place(problem, m0, n0)
        after, dtype = plan.finishing(self.gpu.usual_group), problem.rhs.access.memory.dtype

        def launches(name: str, a: Operand, b: Operand, *before: Function) -> Launches:
            many = *before, _multiply(name, plan, a, b), *after
            if not self.may_have_few_rows:
                return many
            return self._or_few_rows(
                many, plan, {"m0": 1, "k0": config["k0"]}, b, m0, f"{name}_few"
            )

        def in_place(name: str, stage: Stage) -> Launches:
            return launches(name, *_in_place(plan.reading(stage).problem, m0, n0))

        rhs = rhs_packing(config, problem.k)
        if rhs is None:
            scratch_bytes = plan.scratch.size_bytes
            return weighted_program(self.computation, plan.window, in_place, (), scratch_bytes)
        packed_b = Packed(b, rhs, problem.weight_axes, packed_memory(self.computation, dtype))
        if lhs := lhs_packing(config, problem.k):
            axes = (*problem.outer, *problem.taps)
            size = prod(axis.extent for axis in axes) * lhs.size(problem.rows.extent)
            packed_a = Packed(a, lhs, axes, plan.scratch.region(dtype, size))
            run = launches("run", packed_a, packed_b, packed_a.pack("pack_lhs", plan.window))
        else:
            run = launches("run", a, packed_b)
        skips_packing = problem.rows.extent <= UNPACKED_ROWS
        program = Program(
            plan.window,
            run=run,
            run_unpacked=() if skips_packing is False else launches("unpacked", a, b),
            unpacked_when=skips_packing,
            scratch_bytes=plan.scratch.size_bytes,
        )
        return packed_by(reshaping(problem, rhs, packed_b.memory), program)

    def multiply(self, config: Settings, window: Window) -> Function:
        plan = self._plan(config, window)
        return _multiply("run", plan, *_in_place(self.problem, *plan.runs))

    def _plan(self, config: Settings, window: Window | None = None) -> Plan:
        problem, config = self.problem, self.canonical(config)
        m0, n0 = min(config["m0"], problem.m or 16), min(config["n0"], problem.n)
        return Plan(problem, config | {"m0": m0, "n0": n0}, (m0, n0), window)

    def or_streaming(self, many: Launches, plan: Plan) -> Launches:
        """Another schedule's launches, with this one's in their place when M turns out small."""
        tile = self._streaming_tile(plan.runs[0]) | {"m0": plan.runs[0]}
        _, b = _in_place(plan.problem, 1, min(plan.runs[1], self.problem.n))
        return self._or_few_rows(many, plan, tile, b, _STREAMED_TILES * tile["m0"], "few")

    def _or_few_rows(
        self, many: Launches, plan: Plan, tile: Settings, b: Operand, most: int, name: str
    ) -> Launches:
        """Up to `most` rows, the depth is sliced as for one tile."""
        tile = tile | {"n0": b.count}
        config = tile | self._grouping(tile, tile["m0"]) | {"group_m": 1}
        a, _ = _in_place(plan.problem, tile["m0"], b.count)
        few = _multiply(name, Plan(plan.problem, config, plan.runs, plan.window), a, b)
        return self.by_rows((few,), most, many)


def _in_place(problem: Contraction, m0: int, n0: int) -> tuple[InPlace, InPlace]:
    return (
        InPlace(problem.lhs, problem.rows, problem.row_axes, problem.depth, m0, False),
        InPlace(problem.rhs, problem.columns, (problem.columns,), problem.depth, n0, True),
    )


def _multiply(name: str, plan: Plan, a: Operand, b: Operand) -> Function:
    problem, config, slices = plan.problem, plan.config, plan.slices
    m0, n0, kernel = config["m0"], config["n0"], Kernel(slices.count * slices.places)
    block = plan.block(kernel, m0 * config["group_m"], n0 * config["group_n"], may_idle=True)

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

    sums = plan.sums(kernel, can_dot(problem, config["k0"]))
    with kernel.when(all_of(conditions)):
        operands = a.blocks(kernel, row), b.blocks(kernel, column)
        part = kernel.bind(block.split * slices.count + own)
        for tap in nested(problem.taps, lambda axis: tiles(kernel, axis, 1)):
            origin = {**block.origin, **tap}
            with kernel.when(Site(kernel, origin).condition(problem.gate)):
                for step in _steps(kernel, plan, part):
                    _add_step(kernel, plan, sums, operands, {**origin, problem.depth: step})
    sums.settle()
    if slices.count > 1:
        memory = kernel.allocate(plan.dtype, slices.elements(m0 * power_of_two(n0)), "shared")
        place = at["group_m"] * config["group_n"] + at["group_n"]
        slices.join(kernel, [sums.registers], "add", memory, (own, place))
    with kernel.when(all_of([*conditions, own < 1])):
        results = Results(problem, plan.stage, plan.window, overlaps=isinstance(b, InPlace))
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
    problem, depth = plan.problem, origin[plan.problem.depth].size
    is_dot, sizes = isinstance(sums, DotSums), (plan.config["m0"], plan.config["n0"])
    per_step = WORD if is_dot else 1

    def side(factor: Factor, block: Block, count: int) -> Callable[[int, Sequence[int]], ir.Expr]:
        reader = factor_reader(kernel, factor, None if is_dot else plan.dtype)
        reader.preload(block(*cell) for cell in product(range(count), range(depth)))

        def vector(first: int, lines: Sequence[int]) -> ir.Expr:
            cells = product(lines, range(first, first + per_step))
            value = reader.vector([block(*cell) for cell in cells])
            return kernel.bind(as_words(kernel, factor, value)) if is_dot else value

        return vector

    a, b = map(side, (problem.lhs, problem.rhs), (blocks(origin) for blocks in operands), sizes)
    for k in range(0, depth, per_step):
        sums.add([a(k, (i,)) for i in range(sizes[0])], partial(b, k))
