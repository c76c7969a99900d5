"""The `local` schedule's space and rule: GEMM through local memory, where that is fast.

```text
parallel for each work-group's tile:                   # `local_nest` has the details
    for k in K by k0 * slices:
        copy A[tile, k] and B[k, tile] to local memory
        acc[m0, n0] += local_A @ local_B               # in each work-item
    C[tile] = epilogue(acc)
```

It reads both operands as they are, so nothing is ever packed. A convolution's taps and channels
are fused into one K, which keeps the iterations full however few channels there are.
The rule ranks a list of tiles by the estimate in `local_cost`.
"""

from copy import copy
from functools import cached_property
from itertools import chain, product
from math import gcd, inf, prod

from tilewright.schedules.analysis import Computation, Factor, Stage
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.integers import power_of_two
from tilewright.schedules.opencl.backend import WORD
from tilewright.schedules.opencl.fused_axis import FusedAxis
from tilewright.schedules.opencl.gemm.accumulators import LANES, can_dot
from tilewright.schedules.opencl.gemm.base import SPLITS, TYPICAL_ROWS, GemmPlan, GpuGemm
from tilewright.schedules.opencl.gemm.local_cost import cycles, registers
from tilewright.schedules.opencl.gemm.local_nest import local_elements, local_gemm
from tilewright.schedules.opencl.gemm.local_staging import LocalTile
from tilewright.schedules.opencl.gemm.registers import RegisterGemm
from tilewright.schedules.opencl.weights import Launches, with_weight_packing
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings

_MAX_OPERATIONS = 2048  # multiply-adds in the loop's body: 32 KB of NVIDIA's instructions
_MAX_LOADS = 64  # of one work-item in one iteration, which are all unrolled


# What the rule chooses from. Each was the fastest, or nearly, for some shape on an H100.
_KEYS = "m0", "n0", "k0", "group_m", "group_n", "slices", "buffers"
_SHAPES = (
    (16, 8, 8, 8, 16, 1, 1),
    (16, 8, 8, 8, 16, 2, 1),
    (8, 8, 16, 16, 8, 1, 1),
    (8, 8, 16, 8, 8, 1, 1),
    (8, 8, 16, 8, 8, 2, 1),
    (8, 8, 8, 8, 8, 4, 1),
    (8, 8, 16, 4, 16, 4, 1),
    (8, 8, 8, 4, 8, 8, 1),
    (8, 8, 8, 4, 4, 8, 1),
    (6, 8, 16, 8, 8, 1, 1),
    (6, 8, 16, 8, 8, 2, 1),
    (6, 8, 8, 8, 4, 4, 1),
    (6, 8, 8, 8, 4, 8, 1),
    (8, 4, 8, 8, 8, 1, 2),
    (8, 4, 8, 8, 4, 8, 2),
    (6, 4, 16, 4, 8, 4, 1),
    (6, 4, 8, 4, 4, 8, 1),
    (4, 4, 16, 8, 8, 2, 2),
    (4, 4, 8, 16, 8, 1, 2),
    (4, 4, 8, 32, 4, 1, 2),
    (4, 4, 8, 4, 8, 4, 2),
    (4, 4, 8, 4, 8, 8, 2),
    (4, 4, 4, 4, 4, 16, 1),
    (2, 4, 8, 4, 8, 8, 2),
    (2, 4, 8, 4, 4, 16, 1),
)
_MIN_SPLIT_K = 64  # the shortest part of K that the rule gives to a work-group
_USUAL_PARTIAL_SUMS = 1 << 22  # the rule asks a caller for at most 16 MB of scratch
_FEWER_ROWS = 96  # what a run-time M's middle kernel is chosen for


class LocalGemm(GpuGemm):
    """GEMM and convolution, with both operands staged through local memory.

    It packs nothing. A convolution's taps and channels together are K. The rule ranks 25 tiles and
    their splits by an estimate of their time, in which each further launch counts 4.6 µs. Besides
    the tiles and splits of `registers`, it has one key:

    - `buffers`: with 2, the next iteration is staged in other memory, which saves a barrier.
    """

    name = "local"

    @staticmethod
    def match(computation: Computation) -> Contraction | None:
        """Its pipeline is laid out for a known count of iterations."""
        problem = GpuGemm.match(computation)
        return problem if problem and problem.k_axis.is_fixed else None

    def is_preferred(self) -> bool:
        """A work-group's tile needs enough rows and columns to reuse what it stages."""
        is_shared = self.rows > LANES and (self.problem.n > 2 * LANES or bool(self.problem.taps))
        return super().is_preferred() and self.gpu.local_memory_beats_cache and is_shared

    def k_extent(self) -> int:
        return self.problem.k * self.problem.tap_count

    def knobs(self) -> Knobs:
        return super().knobs() | {"buffers": (1, 2)}

    def default(self, pinned: Pinned) -> Settings:
        def config(shape: tuple[int, ...], split: int) -> Settings:
            config = dict(zip(_KEYS, shape, strict=True)) | {"split_k": split}
            longest = min(32, max(power_of_two(self.k_extent()), 8))
            config["k0"] = min(config["k0"] * self._per_step(WORD), longest)
            return self.canonical(config | dict(pinned))

        def is_good(config: Settings) -> bool:
            # A large tile in a group that was cut to a narrow matrix leaves too few warps.
            is_cut = config["m0"] * config["n0"] > self.group_size(config)
            is_large = self.group_size(config) > self.gpu.safe_group_size
            return not (is_cut or is_large or self.refusal(config) or self.waste(config))

        outputs = self.matrices * self.rows * self.problem.n
        most = min(self.k_extent() // _MIN_SPLIT_K, _USUAL_PARTIAL_SUMS // outputs, 32)
        is_free = self.is_static and "split_k" not in pinned
        splits = [split for split in SPLITS if split == 1 or (is_free and split <= most)]
        # The kernels for a run-time M share one window, whose step is 4 rows.
        shapes = [s for s in _SHAPES if s[0] % LANES == 0 or not self.may_have_few_rows]
        ranked = sorted((config(*choice) for choice in product(shapes, splits)), key=self.cycles)
        runnable = (config for config in ranked if not self.refusal(config))
        return next(chain(filter(is_good, ranked), runnable, ranked))

    def cycles(self, config: Settings, rows: int | None = None) -> float:
        return cycles(self.gpu, config, self._local_tiles(config), rows or self.rows, self.matrices)

    def local_bytes(self, config: Settings) -> int:
        return WORD * local_elements(config, self._local_tiles(config))

    def refusal(self, config: Settings) -> str | None:
        loads = sum(operand.loads for operand in self._local_tiles(self.canonical(config)))
        if loads > _MAX_LOADS:
            return f"config makes {loads} loads a step for each work-item; accepted: {_MAX_LOADS}"
        return super().refusal(config)

    def waste(self, config: Settings) -> str | None:
        operands = self._local_tiles(config)
        if registers(config, operands) > self.gpu.registers:
            return "the tile does not fit the registers"
        if config["m0"] * config["n0"] * operands[0].k0 > _MAX_OPERATIONS:
            return "the tile's code is too long"
        return super().waste(config)

    def build(self, config: Settings) -> Program:
        plan = self._plan(config)
        after = plan.split_k_reduction(self.gpu.usual_group)

        def launches(name: str, stage: Stage) -> Launches:
            run = local_gemm(name, plan, self.for_stage(stage)._local_tiles(plan.config)), *after
            return self._by_rows(run, plan) if self.may_have_few_rows else run

        return with_weight_packing(self, plan.window, launches, (), plan.scratch.size_bytes)

    def multiply(self, config: Settings, window: Window) -> Function:
        plan = self._plan(config, window)
        return local_gemm("run", plan, self._local_tiles(plan.config))

    def _by_rows(self, many: Launches, plan: GemmPlan) -> Launches:
        """For a run-time M: kernels that spread fewer rows over the device, and the fewest."""
        fewer = copy(self)
        fewer.rows = _FEWER_ROWS
        config = fewer.default(dict(zip(("m0", "n0"), plan.widths, strict=True)))
        counts = range(_FEWER_ROWS // 2, TYPICAL_ROWS, 16)
        wins = [m for m in counts if self.cycles(config, m) < self.cycles(plan.config, m)]
        if (
            wins
            and not self.refusal(config)
            and _group_outputs(config) < _group_outputs(plan.config)
        ):
            middle = local_gemm("fewer", self._plan(config, plan.window), self._local_tiles(config))
            many = self.by_rows((middle,), wins[-1], many)
        return RegisterGemm(self.computation, self.target).or_streaming(many, plan)

    def _plan(self, config: Settings, window: Window | None = None) -> GemmPlan:
        widths = gcd(config["m0"], LANES), gcd(config["n0"], LANES)
        return GemmPlan(self.problem, self.canonical(config), widths, window)

    @cached_property
    def _sides(self) -> list[tuple[Factor, FusedAxis, FusedAxis]]:
        """Each operand with its lines and its K, in the order that keeps the weights contiguous."""
        problem = self.problem
        k_axes = [*problem.taps, problem.k_axis]
        k_axes.sort(key=lambda axis: -(problem.rhs.access.step(axis) or inf))
        sides = (problem.lhs, problem.row_axes), (problem.rhs, (problem.columns,))
        return [(f, FusedAxis(own, [f.access]), FusedAxis(k_axes, [f.access])) for f, own in sides]

    def _per_step(self, k0: int) -> int:
        has_words = all(k.divides(WORD) for _, _, k in self._sides)
        return WORD if has_words and can_dot(self.problem, k0) else 1

    def _local_tiles(self, config: Settings) -> list[LocalTile]:
        counts = config["m0"] * config["group_m"], config["n0"] * config["group_n"]
        per_step = self._per_step(config["k0"])
        sizes = config["k0"] // per_step, config["slices"], self.group_size(config), per_step
        sides = zip(self._sides, counts, strict=True)
        return [LocalTile(*side, count, *sizes, self.gpu.local_banks) for side, count in sides]


def _group_outputs(config: Settings) -> int:
    return prod(config[key] for key in ("m0", "n0", "group_m", "group_n"))
