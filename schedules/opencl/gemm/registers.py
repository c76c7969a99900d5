"""The `registers` schedule's space and rule: GEMM without local memory, in ACL's three variants.

```text
pack B, once                                           # "reshaped_rhs" and "reshaped"
pack A                                                 # "reshaped"
parallel for each m0 × n0 tile:                        # `registers_nest` has the details
    for k in K by k0:  acc += A[tile, k] @ B[k, tile]  # straight from global memory
    C[tile] = epilogue(acc)
```

It suits GPUs whose local memory is only a cache, and GEMMs with too few rows to share much.
"""

from dataclasses import replace
from functools import cached_property
from math import gcd, prod

from tilewright.artifact.dtypes import DTYPES
from tilewright.ir.dim import as_dim
from tilewright.ops.base.summing import MAX_HALF_TERMS
from tilewright.schedules.analysis import Computation, Stage
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.extents import divides, least
from tilewright.schedules.builder.integers import ceil_divide, power_of_two, round_up
from tilewright.schedules.gemm_variants import (
    LAYOUT_KNOBS,
    LHS_LAYOUT,
    RHS_LAYOUT,
    VARIANTS,
    canonical_layout,
    lhs_packing,
    rhs_packing,
)
from tilewright.schedules.opencl.backend import VECTOR_BYTES, WORD
from tilewright.schedules.opencl.dot_product import Types, dot_types, signed_zero
from tilewright.schedules.opencl.fused_axis import FusedAxis
from tilewright.schedules.opencl.gemm.accumulators import LANES, can_dot
from tilewright.schedules.opencl.gemm.base import GemmPlan, GpuGemm, exchanged_elements
from tilewright.schedules.opencl.gemm.half_accumulators import HalfSums
from tilewright.schedules.opencl.gemm.operands import InPlace, Operand, Packed
from tilewright.schedules.opencl.gemm.registers_cost import (
    GROUP_WIDTHS,
    Choice,
    Shape,
    best,
    cycles,
    fits,
    slides,
)
from tilewright.schedules.opencl.gemm.registers_nest import register_gemm, vector_columns
from tilewright.schedules.opencl.weights import (
    Launches,
    corrections,
    packed_memory,
    reshaping,
    with_corrections,
    with_packing_stage,
    with_weight_packing,
)
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import SWITCH, Knobs, Pinned, Settings
from tilewright.targets import Target

_MAX_OPERATIONS = 1024  # multiply-adds in the loop's body, beyond which it is only longer
_FEW_REGISTERS = 64  # Mali's
_RESCALING_OPERATIONS = 12  # inside the functions that requantize, beside the formula's own


class RegisterGemm(GpuGemm):
    """GEMM and convolution, with tiles loaded straight from global memory.

    It has all of [GEMM's variants](#gemms-variants). It is the default on Mali and Adreno, first
    layers too, and for up to 4 rows or 8 columns on NVIDIA. Called with plain weights and at most
    256 rows, it reads them in place. On Mali and Adreno it always does if they are `float32` that
    runs along N.

    There the rule ranks tiles by an estimate of each pipe's cycles and of latency. It keeps to
    those that it counts at 62 registers or fewer on Mali: 8×4, 4×8 or 7×4 for a large matrix. Where
    a tile's pixels lie in one row of the image and registers allow, a row of the window is
    unrolled, and they share their loads.

    - `m0`, `n0`, `k0`: a work-item's tile, and the part of K that it takes in one iteration.
    - `group_m`, `group_n`: tiles in a work-group, along the rows and the columns.
    - `slices`: work-items that share each tile's K. The work-group has
      `group_m`·`group_n`·`slices`.
    - `split_k`: work-groups that share each block's K. A second launch adds their partial sums from
      the workspace, of which the rule uses at most 16 MB.

    Partial sums are always added in the same order, so results repeat exactly. A run-time M gets up
    to two more kernels for fewer rows, which slice K.

    With a `k0` that is a multiple of 4, 8-bit types use the device's four-byte dot product, and
    `registers` does for any number of channels. The device's preprocessor picks
    `cl_arm_integer_dot_product_accumulate_int8`, `cl_khr_integer_dot_product`,
    `cl_qcom_dot_product8`, `cl_arm_integer_dot_product_int8` or plain OpenCL C, all with the same
    bits. They are tested through headers that emulate them, and no vendor's driver has run one.
    Adreno's targets make the input unsigned, as its instruction needs. Packed weights end with each
    column's sum for the input's zero point.
    """

    name = "registers"

    def __init__(
        self, computation: Computation, target: Target, part_terms: int = MAX_HALF_TERMS
    ) -> None:
        super().__init__(computation, target)
        halves = HalfSums(part_terms, has_few_registers=self.gpu.registers <= _FEW_REGISTERS)
        self._halves = halves if computation.in_half else None
        self._sums_halves = computation.in_half and self.problem.dtype == "float16"

    def knobs(self) -> Knobs:
        widths = {"group_n": GROUP_WIDTHS} if self.gpu.pipes else {}
        return {"variant": VARIANTS, **super().knobs(), **widths, **LAYOUT_KNOBS}

    def default(self, pinned: Pinned, has_image: bool = False) -> Settings:
        if self.gpu.pipes:
            config = {**LHS_LAYOUT, **self._ranked_tile(pinned, has_image), **pinned}
        else:  # `local` takes the large matrices, and leaves only skinny ones to this schedule
            config = {**LHS_LAYOUT, **RHS_LAYOUT, **self._streaming_tile(self.rows), **pinned}
            config = self._grouping(config, self.rows) | config
        return self.canonical({key: config[key] for key in self.knobs()})

    def default_for_image(self, pinned: Pinned) -> Settings:
        return self.default(pinned, has_image=True)

    def gains_from_image(self) -> bool:
        shapes = (self.shape(is_packed=True, has_image=has_image) for has_image in SWITCH)
        plain, image = (cycles(self.gpu, shape, best(self.gpu, shape, ())) for shape in shapes)
        return image < plain

    def cycles(self, config: Settings, has_image: bool = False) -> float:
        """On a phone's GPU, leaving aside the launch and the memory's bandwidth."""
        shape = self.shape(config["variant"] != "native", has_image)
        return cycles(self.gpu, shape, Choice(*(config[key] for key in Choice._fields)))

    def _ranked_tile(self, pinned: Pinned, has_image: bool) -> Settings:
        """B is packed so that each load of a work-group's row of tiles is contiguous."""
        shape = self.shape(pinned.get("variant") != "native", has_image)
        fixed = tuple((key, pinned[key]) for key in Choice._fields if key in pinned)
        choice, is_dot = best(self.gpu, shape, fixed), shape.per_step > 1
        h0 = choice.group_n if choice.group_n in LAYOUT_KNOBS["h0"] else 1
        if shape.m <= choice.m0:  # B is read once, so its size is all that counts: pad nothing
            h0 = gcd(h0, ceil_divide(shape.n, choice.n0))
        # A load of dot products' words is one column's whole step, or else several columns'.
        interleave = not is_dot or choice.k0 == VECTOR_BYTES
        layout = {"h0": h0, "interleave_rhs": interleave, "transpose_rhs": is_dot}
        return {"variant": "reshaped_rhs", **choice._asdict(), **layout}

    def shape(self, is_packed: bool, has_image: bool = False) -> Shape:
        problem, lhs = self.problem, self.problem.lhs.access
        rows, is_dot = FusedAxis(problem.row_axes, [lhs]), can_dot(problem, WORD)
        p, q = map(signed_zero, (problem.lhs, problem.rhs), self._types)
        x, tap = (lhs.step(axis) for axis in (rows.inner, (rows.inner, *problem.taps)[-1]))
        has_runs = x is not None and (problem.m or self.may_have_few_rows)
        may_slide = problem.taps and x and tap and x % tap == 0 and not problem.rhs.access.guards
        return Shape(
            self.matrices,
            self.rows,
            problem.n,
            problem.k,
            problem.tap_count,
            DTYPES[lhs.memory.dtype].bytes,
            run=1 if not has_runs else 0 if rows.is_flat else rows.run_length(self.rows),
            window=problem.taps[-1].extent if may_slide else 1,
            stride=abs(x // tap) if x and tap else 1,
            is_padded=bool(lhs.guards),
            a_has_k_vectors=not rows.is_contiguous and lhs.step(problem.k_axis) in (0, 1),
            b_has_k_vectors=problem.has_k_contiguous_weights,
            b_is_packed=is_packed,
            per_step=WORD if is_dot else 1,
            has_row_terms=is_dot and q != 0,
            has_column_terms=is_dot and p != 0 and not (is_packed and self._packs_corrections),
            epilogue=len(problem.stage.value.nodes()) + _RESCALING_OPERATIONS * is_dot,
            may_split=self.is_static,
            is_regular=self.is_static and not any(a.offset.parts for a in problem.stage.accesses()),
            outer_axes=sum(axis.range[1] > 0 for axis in problem.outer),
            halves=self._halves if self._sums_halves else None,
            has_image=has_image,
        )

    def _streaming_tile(self, rows: int) -> Settings:
        """For few rows or columns, where each element of the larger matrix is read about once."""
        m0 = min(rows, LANES if self.problem.n > 2 * LANES else 2)
        size = DTYPES[self.problem.rhs.access.memory.dtype].bytes
        # A single long row needs more loads in flight to keep memory busy.
        fewest = 8 if rows == 1 and self.problem.k >= 2048 else 1
        k0 = min(max(VECTOR_BYTES // size, fewest), power_of_two(self.problem.k))
        return {"variant": "native", "m0": m0, "n0": min(self.problem.n, LANES), "k0": k0}

    def _grouping(self, config: Settings, height: int) -> Settings:
        """Slices K until the device is busy, and fills the group with columns first."""
        gpu, steps = self.gpu, ceil_divide(self.problem.k, config["k0"])
        rows = ceil_divide(height, config["m0"])
        columns = ceil_divide(self.problem.n, config["n0"])
        idle = power_of_two(ceil_divide(gpu.resident_items, self.matrices * rows * columns))
        size, fewest = gpu.usual_group, 1
        if gpu.local_memory_beats_cache:
            # Slices are cheap to add up, so take enough to read a whole cache line of a row.
            size, fewest = gpu.max_group_size, self.vectors_per_line
        fixed = config.get("group_m", 1) * config.get("group_n", 1)
        most = min(power_of_two(ceil_divide(steps, 2)), max(size // max(fixed, 4), 1))
        slices = config.get("slices", min(max(idle, fewest), most))
        room = max(size // (slices * config.get("group_m", 1)), 1)
        group_n = config.get("group_n", min(room, power_of_two(columns), 128 if rows == 1 else 16))
        group_m = min(max(size // (slices * group_n), 1), 128)
        is_long = self.is_static and steps * self.problem.tap_count >= 64 * slices
        split = min(max(idle // (4 * slices), 1), 16) if is_long else 1
        return {"group_m": group_m, "group_n": group_n, "slices": slices, "split_k": split}

    def local_bytes(self, config: Settings) -> int:
        exchanged = exchanged_elements(config)
        if not (self._halves and self._halves.are_local(self._plan(config).cut(slides=False))):
            return WORD * exchanged
        totals = self.group_size(config) * config["m0"] * power_of_two(config["n0"])
        return DTYPES["float16"].bytes * (totals + exchanged)

    def canonical(self, config: Settings) -> Settings:
        return canonical_layout(super().canonical(config))

    def waste(self, config: Settings) -> str | None:
        m0, n0, k0 = config["m0"], config["n0"], config["k0"]
        per_register = 2 if self._sums_halves else 1
        if m0 * n0 + min(m0, n0) * min(k0, 4) + max(m0, n0) > per_register * self.gpu.registers:
            return "the tile does not fit the registers"
        if m0 * n0 * k0 > _MAX_OPERATIONS:
            return "the tile's code is too long"
        return super().waste(config)

    def build(self, config: Settings) -> Program:
        problem, plan = self.problem, self._plan(config)
        config, (m0, n0) = plan.config, plan.widths
        a, b = _in_place(problem, m0, n0, self.may_have_few_rows)
        after, dtype = plan.split_k_reduction(self.gpu.usual_group), problem.rhs.access.memory.dtype

        def launches(name: str, a: Operand, b: Operand, *before: Function) -> Launches:
            own = plan
            if isinstance(b, InPlace):
                own = self._narrowed(plan)
                b = _in_place(replace(problem, rhs=b.factor), m0, own.config["n0"])[1]
            tile = (own.config[key] for key in ("m0", "n0", "k0", "slices"))
            shape = self.shape(is_packed=isinstance(b, Packed))
            is_sliding = bool(self.gpu.pipes) and not before and slides(self.gpu, shape, *tile)
            many = *before, register_gemm(name, own, a, b, self._types, is_sliding), *after
            if not self.may_have_few_rows:
                return many
            one_row = {"m0": 1, "k0": config["k0"]}
            return self._or_few_rows(many, plan, one_row, b, m0, f"{name}_few")

        def in_place(name: str, stage: Stage) -> Launches:
            assert stage.accumulation is not None
            weights = stage.accumulation.factors[-1]
            return launches(name, a, replace(b, factor=weights))

        rhs = rhs_packing(config, problem.k_axis.extent)
        if rhs is None:
            return with_weight_packing(self, plan.window, in_place, (), plan.scratch.size_bytes)
        packed_b = Packed(b, rhs, problem.weight_axes, packed_memory(self.computation, dtype))
        matrices = prod(axis.extent for axis in problem.weight_axes)
        sums, start = None, round_up(matrices * rhs.size(problem.columns.extent), VECTOR_BYTES)
        if self._packs_corrections and can_dot(problem, config["k0"]):
            memory = packed_memory(self.computation, "int32")
            sums = corrections(problem, signed_zero(problem.lhs, self._types[0]), memory, start)
            packed_b = replace(packed_b, corrections=sums.output)
        if lhs := lhs_packing(config, problem.k_axis.extent):
            axes = (*problem.outer, *problem.taps)
            size = prod(axis.extent for axis in axes) * lhs.size(problem.rows.extent)
            packed_a = Packed(a, lhs, axes, plan.scratch.region(dtype, size))
            run = launches("run", packed_a, packed_b, packed_a.pack("pack_lhs", plan.window))
        else:
            run = launches("run", a, packed_b)
        # Floats that run along N are read as quickly where they are.
        is_ready = self.gpu.pipes and not (lhs or b.has_k_vectors) and plan.dtype == "float32"
        is_few = problem.rows.extent <= self.gpu.thresholds.max_unpacked_rows
        skips_packing = True if is_ready and divides(LANES, problem.columns.extent) else is_few
        program = Program(
            plan.window,
            run=run,
            run_unpacked=launches("unpacked", a, b) if as_dim(skips_packing) else (),
            unpacked_when=skips_packing,
            scratch_bytes=plan.scratch.size_bytes,
        )
        program = with_packing_stage(reshaping(problem, rhs, packed_b.memory), program, self.gpu)
        return with_corrections(program, sums, start, self.gpu) if sums else program

    @cached_property
    def _types(self) -> Types:
        problem = self.problem
        return dot_types(self.gpu, problem.rhs, problem.k_axis.longest * problem.tap_count)

    @cached_property
    def _packs_corrections(self) -> bool:
        """Not where only some taps have weights, since each pixel then has other sums."""
        problem = self.problem
        if problem.dtype != "int32" or problem.rhs.access.guards or not problem.has_fixed_weights:
            return False
        return signed_zero(problem.lhs, self._types[0]) != 0

    def multiply(self, config: Settings, window: Window) -> Function:
        plan = self._plan(config, window)
        return register_gemm("run", plan, *_in_place(self.problem, *plan.widths), self._types)

    def _plan(self, config: Settings, window: Window | None = None) -> GemmPlan:
        problem, config = self.problem, self.canonical(config)
        m0, n0 = min(config["m0"], problem.rows.longest), min(config["n0"], problem.columns.longest)
        return GemmPlan(problem, config | {"m0": m0, "n0": n0}, (m0, n0), window, self._halves)

    def _narrowed(self, plan: GemmPlan) -> GemmPlan:
        """Plain weights can need more registers than packed ones, and so a smaller tile."""
        config, shape = dict(plan.config), self.shape(is_packed=False)
        while self.gpu.pipes and config["variant"] != "native":
            if fits(self.gpu, shape, *(config[key] for key in ("m0", "n0", "k0", "slices"))):
                break
            if config["n0"] % (2 * LANES) == 0:
                config["n0"] //= 2
            elif config["k0"] % (2 * shape.per_step) == 0:
                config["k0"] //= 2
            else:
                break
        is_wide = config["group_n"] % LANES == 0 and config["variant"] != "native"
        if self.gpu.pipes and shape.b_has_k_vectors and is_wide:
            # Each column is in a cache line of its own, so a warp takes few.
            config["group_m"] *= config["group_n"] // LANES
            config["group_n"] = LANES
        return plan.with_config(config)

    def or_streaming(self, many: Launches, plan: GemmPlan) -> Launches:
        """Another schedule's launches, with this one's in their place when M turns out small."""
        tile = self._streaming_tile(plan.widths[0]) | {"m0": plan.widths[0]}
        _, b = _in_place(plan.problem, 1, min(plan.widths[1], self.problem.columns.longest))
        most = self.gpu.thresholds.max_streamed_tiles * tile["m0"]
        return self._or_few_rows(many, plan, tile, b, most, "few")

    def _or_few_rows(
        self, many: Launches, plan: GemmPlan, tile: Settings, b: Operand, most: int, name: str
    ) -> Launches:
        """Up to `most` rows, K is sliced as for one tile."""
        if least(plan.problem.rows.extent) > most:
            return many
        tile = tile | {"n0": b.count}
        config = tile | self._grouping(tile, tile["m0"]) | {"group_m": 1}
        a, _ = _in_place(plan.problem, tile["m0"], b.count)
        own = GemmPlan(plan.problem, config, plan.widths, plan.window, plan.halves)
        few = register_gemm(name, own, a, b, self._types)
        return self.by_rows((few,), most, many)


def _in_place(
    problem: Contraction, m0: int, n0: int, has_many_rows: bool = False
) -> tuple[InPlace, InPlace]:
    """`has_many_rows`: whether another kernel takes a run-time M of less than a tile."""
    columns, k_axis = problem.columns, problem.k_axis
    is_flat = FusedAxis(problem.row_axes, [problem.lhs.access]).is_flat
    may_overlap = is_flat and (problem.m or has_many_rows)
    vector = vector_columns(problem, n0) * columns.is_fixed
    return (
        InPlace(problem.lhs, problem.rows, problem.row_axes, k_axis, m0, m0 if may_overlap else 0),
        InPlace(problem.rhs, columns, (columns,), k_axis, n0, vector),
    )
