"""What the `registers` and `local` schedules share: the keys, the grid of work-groups, and split-K.

A convolution is an implicit GEMM: M is its output pixels, N its filters, and K its taps and input
channels. With split-K, the GEMM stores partial sums in the scratch, and a second launch follows:

```text
parallel for m in M, n in N by 4:      # a work-item
    for split in split_k:              # always in this order, so results repeat exactly
        acc += partial[split, m, n:n+4]
    C[m, n:n+4] = epilogue(acc)
```
"""

from abc import abstractmethod
from copy import copy
from dataclasses import dataclass, replace
from math import gcd, prod

from tvm import ir, tirx

from tilewright.ir.dim import as_dim
from tilewright.schedules.analysis import Axis, Computation, Int
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.extents import is_bounded, typical
from tilewright.schedules.builder.integers import Condition, ceil_divide, power_of_two
from tilewright.schedules.builder.loops import Origin, Tile
from tilewright.schedules.builder.partial_sums import PartialSums
from tilewright.schedules.builder.site import Site
from tilewright.schedules.opencl.backend import OpenCL
from tilewright.schedules.opencl.base import COUNTS, GpuSchedule
from tilewright.schedules.opencl.dot_product import Types
from tilewright.schedules.opencl.fused_axis import FusedAxis
from tilewright.schedules.opencl.gemm.accumulators import LANES, Accumulators, DotAccumulators
from tilewright.schedules.opencl.gemm.epilogue import Epilogue, Lines
from tilewright.schedules.opencl.gemm.half_accumulators import HalfAccumulators, HalfSums
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.reduce.slices import SLICE_COUNTS, Slices
from tilewright.schedules.opencl.scratch import Scratch
from tilewright.schedules.opencl.tiling import overlapping
from tilewright.schedules.opencl.weights import Launches
from tilewright.schedules.program import Function, Window
from tilewright.schedules.schedule import Knobs, Settings
from tilewright.targets import Target

TYPICAL_ROWS = 512
"""What the rules take an M without bounds to be."""

SPLITS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 64, 128)

_MAX_PARTIAL_SUMS = 1 << 24  # 64 MB of scratch


@dataclass(frozen=True)
class GroupTile:
    """Where a work-group's tile of the output starts, and which split of K it has."""

    origin: Origin
    row: Int
    column: Int
    split: Int
    is_active: Condition


def gemm_slices(config: Settings) -> Slices:
    return Slices(config["slices"], config["group_m"] * config["group_n"])


def exchanged_elements(config: Settings) -> int:
    """The local memory in which the slices add up their accumulators."""
    return gemm_slices(config).elements(config["m0"] * power_of_two(config["n0"]))


class GemmPlan:
    """One config's window, and where its accumulators go: to the output, or to the scratch."""

    def __init__(
        self,
        problem: Contraction,
        config: Settings,
        widths: tuple[int, int],
        window: Window | None = None,
        halves: HalfSums | None = None,
    ) -> None:
        """`widths`: how many of a work-item's rows, and of its columns, are adjacent.

        Only with `halves` has it half arithmetic.
        """
        self.halves = halves
        self.problem, self.config, self.scratch = problem, config, Scratch()
        self.dtype = OpenCL().arithmetic_type(problem.dtype)
        self.slices = gemm_slices(config)
        self.widths, self._split = widths, Axis("split", config["split_k"])
        self.window = window or Window.over(self._steps(*widths), "int32")
        self.stage = problem.stage
        if config["split_k"] > 1:
            axes = (self._split, *problem.outer, *problem.row_axes, problem.columns)
            self.stage = self.scratch.partial_results(self.dtype, axes)

    def cut(self, slides: bool) -> PartialSums | None:
        """The parts of a work-item's float16 sums."""
        if self.halves is None or self.problem.dtype != "float16":
            return None
        taps = [tap.extent for tap in self.problem.taps]
        sharers = self.slices.count * self._split.extent
        return self.halves.cut(taps, self.problem.k, self.config["k0"], sharers, slides)

    def with_config(self, config: Settings) -> "GemmPlan":
        """The same window and output, for tiles that divide this plan's."""
        plan = copy(self)
        plan.config = config
        return plan

    def group_tile(
        self, kernel: KernelBuilder, rows: int, columns: int, may_idle: bool
    ) -> GroupTile:
        """Unless groups `may_idle`, only those that meet the window are launched."""
        problem, split = self.problem, {self._split: 1}
        steps = self._steps(rows, columns) | split
        if may_idle:
            starts, is_active = kernel.spread(steps, self.window)
        else:
            starts, is_active = kernel.spread_over_window(steps, self.window), True
        origin = {axis: Tile(starts[axis], range=axis.range) for axis in (*problem.outer, *split)}
        corner = starts[problem.rows], starts[problem.columns]
        return GroupTile(origin, *corner, starts.get(self._split, 0), is_active)

    def accumulators(
        self, kernel: KernelBuilder, dot: Types | None, is_known: bool = False, slides: bool = False
    ) -> Accumulators:
        tile = self.config["m0"], self.config["n0"]
        if dot:
            return DotAccumulators(kernel, self.problem, tile, dot, is_known)
        if self.halves and self.problem.dtype == "float16":
            cut = self.cut(slides)
            return HalfAccumulators(kernel, tile, cut, self.halves.are_local(cut))
        return Accumulators(kernel, self.dtype, *tile)

    def split_k_reduction(self, group_size: int) -> tuple[Function, ...]:
        """The launch that adds up the partial sums, if K is split among work-groups."""
        if self._split.extent == 1:
            return ()
        kernel, problem, partial = KernelBuilder(group_size), self.problem, self.stage.output
        lanes = gcd(self.widths[1], LANES, power_of_two(problem.n + 1) // 2)
        starts, is_active = kernel.tile_per_item(self._steps(1, lanes), self.window)
        row, column = starts[problem.rows], starts[problem.columns]
        origin = {axis: Tile(starts[axis], range=axis.range) for axis in problem.outer}
        columns = [{problem.columns: j} for j in range(lanes)]
        with kernel.when(is_active):
            acc = Accumulators(kernel, self.dtype, 1, lanes)
            place = {**origin, **FusedAxis(problem.row_axes, [partial]).clamped_origin(kernel, row)}
            place[problem.columns] = overlapping(kernel, problem.columns, column, lanes)
            with kernel.loop("split", 0, self._split.extent) as split:
                site = Site(kernel, {**place, self._split: Tile(split)})
                (total,) = acc.registers
                total.set(total.get() + site.read(partial, columns))
            epilogue = Epilogue(problem, problem.stage, self.window, overlaps=True)
            tile = Lines(row, 1, 1), Lines(column, lanes, lanes)
            epilogue.store(kernel, origin, acc, *tile)
        return (kernel.launch("finish"),)

    def _steps(self, rows: int, columns: int) -> dict[Axis, int]:
        problem = self.problem
        return {**dict.fromkeys(problem.outer, 1), problem.rows: rows, problem.columns: columns}


class GpuGemm(GpuSchedule[Contraction]):
    """A work-group is `group_m` by `group_n` tiles of `m0` by `n0`, `slices` times over.

    A work-group has one of `split_k` parts of K, and each of its slices a part of that.
    """

    group_keys = "group_m", "group_n", "slices"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        problem = self.problem
        self.rows = typical(problem.rows.extent, TYPICAL_ROWS)
        self.matrices = prod(typical(axis.extent, 1) for axis in problem.outer)
        self.is_static = all(axis.is_fixed for axis in problem.stage.all_axes())
        rows = problem.rows.extent
        self.may_have_few_rows = isinstance(rows, ir.Var) or (not problem.m and is_bounded(rows))

    @staticmethod
    def match(computation: Computation) -> Contraction | None:
        problem = Contraction.of(computation, any_size=True)
        return problem if problem and problem.suits_tiles else None

    def is_preferred(self) -> bool:
        """Over few channels, a stencil shares more: its tile's windows overlap."""
        problem, gpu = self.problem, self.gpu
        has_filter_lanes = problem.stage.output.step(problem.columns) == 1
        is_short = has_filter_lanes and problem.k * problem.tap_count <= 32
        is_narrow = max(problem.n, problem.k) <= 2 * LANES
        outputs = self.matrices * self.rows * problem.n
        is_busy = outputs >= gpu.thresholds.stem_outputs * gpu.resident_items
        # In NCHW a stencil's stores are scattered, which only a K that is long beside N repays.
        is_light = has_filter_lanes or problem.n <= max(32, problem.k * problem.tap_count)
        is_stem = gpu.coalesces_scalars and problem.k < LANES and is_busy and is_light
        if gpu.pipes:  # a phone's GPU has too few registers for a stencil of many filters
            return not (problem.taps and (problem.k == 1 or problem.n < LANES or is_stem))
        return not (problem.taps and (problem.k == 1 or is_short or is_narrow or is_stem))

    @abstractmethod
    def multiply(self, config: Settings, window: Window) -> Function:
        """The one launch of a config that reads both operands in place and splits nothing."""

    def by_rows(self, few: Launches, most: int, many: Launches) -> Launches:
        """`few` up to `most` rows, and else `many`. A launch without groups is skipped."""
        rows = self.problem.rows.extent
        cases = [*((f, rows <= most) for f in few), *((f, rows > most) for f in many)]
        possible = ((f, tirx.Cast("int32", holds)) for f, holds in cases if as_dim(holds))
        return tuple(replace(f, groups=holds * f.groups) for f, holds in possible)

    def k_extent(self) -> int:
        """What `slices` and `split_k` divide."""
        return self.problem.k

    def knobs(self) -> Knobs:
        return {
            "m0": (*range(1, 9), 16),
            "n0": (1, 2, 3, 4, 8, 16),
            "k0": (1, 2, 3, 4, 8, 16, 32),
            "group_m": COUNTS[:-1],
            "group_n": COUNTS[:-1],
            "slices": SLICE_COUNTS,
            "split_k": SPLITS,
        }

    def canonical(self, config: Settings) -> Settings:
        """No more work-items along an axis than it takes to cover it."""
        steps = ceil_divide(self.k_extent(), config["k0"])
        slices = min(config["slices"], power_of_two(steps))
        most = {
            "group_m": ceil_divide(self.problem.rows.longest, config["m0"]),
            "group_n": ceil_divide(self.problem.columns.longest, config["n0"]),
            "split_k": ceil_divide(steps, slices) if self.problem.columns.is_fixed else 1,
        }
        limited = {key: min(config[key], power_of_two(count)) for key, count in most.items()}
        return config | limited | {"slices": slices}

    def waste(self, config: Settings) -> str | None:
        m0, n0, split = config["m0"], config["n0"], config["split_k"]
        k0, k = config["k0"], self.k_extent()
        sizes = (m0, self.rows, LANES), (n0, self.problem.n, LANES), (k0, k, 8)
        if any(step > usual and step >= 2 * extent for step, extent, usual in sizes):
            return "the tile is more than twice the matrix"
        tiles = ceil_divide(self.rows, m0) * ceil_divide(self.problem.n, n0)
        items = self.matrices * tiles
        if self.group_size(config) < min(tiles, self.gpu.warp_size // 2):
            return "the work-group is too small to fill a warp"
        is_busy = items * config["slices"] * split > 8 * self.gpu.resident_items
        if split > 1 and (is_busy or items * m0 * n0 * split > _MAX_PARTIAL_SUMS):
            return "the device is busy without splitting K"
        return None
