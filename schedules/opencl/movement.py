"""The `movement` schedule: copies, layout changes and elementwise operators.

```text
for each loop nest:                                    # a concat has one for each input shape
    parallel for tile in the output:                   # a work-item; neighbours write side by side
        unrolled for row in rows, vector in the tile:  # of `lanes` elements
            output[row, vector] = f(inputs[...])       # a transpose shuffles in registers
```

Loop nests share a launch, each with its own range of work-groups.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import inf, prod

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Axis, Computation, Stage
from tilewright.schedules.analysis.extents import least
from tilewright.schedules.builder.integers import all_of, power_of_two
from tilewright.schedules.builder.movement import (
    Tiling,
    is_movement,
    move_tile,
    moved_types,
    shared_steps,
    stage_groups,
    tiling,
)
from tilewright.schedules.builder.site import Site
from tilewright.schedules.opencl.backend import VECTOR_BYTES, WORD
from tilewright.schedules.opencl.base import GROUP_SIZES, GpuSchedule
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.tiling import wholes_or_tails
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings
from tilewright.targets import Gpu

# OpenCL promises 1024 bytes of arguments, and a strided tensor of rank 6 takes 32.
_MAX_STREAMS = 28

_MAX_ELEMENTS = 512  # in a work-item's unrolled tile; the tuner skips longer code

# Each lane of a read is widened to a register, so 16 lanes of four reads, as in an interpolation,
# are more than Mali has. Two reads and the output fit.
_MAX_WIDE_ACCESSES = 3

PACKING_GROUP = 64


class GpuMovement(GpuSchedule):
    """Copies, gathers, resizes and pointwise operators.

    - `lanes`, `rows`: the width of a work-item's vectors, and how many it moves.
    - `group`: the size of a work-group.

    All inputs of a `concat` or `stack`, up to 28, share one launch.
    """

    name = "movement"

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        return is_movement(computation)

    @cached_property
    def _nests(self) -> list[list[Stage]]:
        return stage_groups(self.computation.stages, _MAX_STREAMS)

    @property
    def _most_lanes(self) -> int:
        return VECTOR_BYTES // DTYPES[moved_types(self._nests[0][0])[-1]].bytes

    @property
    def _is_crowded(self) -> bool:
        """Whether a full tile would spill."""
        accesses = len(moved_types(self._nests[0][0]))
        return self.gpu.pipes is not None and accesses > _MAX_WIDE_ACCESSES

    def knobs(self) -> Knobs:
        lanes = tuple(count for count in (1, 2, 4, 8, 16) if count <= self._most_lanes)
        return {"lanes": lanes, "rows": (1, 2, 4, 8), "group": GROUP_SIZES}

    def default(self, pinned: Pinned) -> Settings:
        """A work-item writes one vector or, where it must be narrower, a few rows of it.

        On an H100, 8 rows of one element come within 20% of a copy if they are far apart, and
        take twice as long as 4 if they are not.
        """
        stage, lanes = self._nests[0][0], self._default_lanes()
        tile, rows = tiling(stage, lanes), min(self._most_lanes // lanes, 4)
        axis, rows = _row_axis(self.gpu, stage, tile), min(rows, 2) if self._is_crowded else rows
        if axis is None or len(tile.line) > 1 or _output_stride(stage) > 1:
            rows = 1
        elif prod(tile.steps.values()) == 1 and not _is_near(self.gpu, stage, axis):
            rows = 8
        return {"lanes": lanes, "rows": rows, "group": self.gpu.usual_group}

    def _default_lanes(self) -> int:
        """On an H100, words are best to shuffle: 2.3 to 5 times faster than 16 bytes or one. Long
        rows of words transpose up to 1.4 times faster one by one."""
        stage, most = self._nests[0][0], self._most_lanes
        lanes = max(most // power_of_two(_output_stride(stage)), 1)
        lanes = min(self.store_lanes(stages[0], lanes) for stages in self._nests)
        if self._is_crowded:
            lanes = min(lanes, VECTOR_BYTES // WORD)
        word = min(max(WORD // DTYPES[stage.output.memory.dtype].bytes, 1), most)
        if across := tiling(stage, lanes).across:
            is_single = self.gpu.needs_alignment and word == 1 and across.range[1] >= lanes
            return 1 if is_single else min(lanes, 4)
        is_guarded = any(access.guards for access in stage.accesses())
        is_interleaved = len(tiling(stage, word).line) > 1 and not is_guarded
        return max(lanes, word) if is_interleaved else lanes

    def waste(self, config: Settings) -> str | None:
        stages = self._nests[0]
        steps = _tiling(self.gpu, stages[0], config).steps
        is_long = prod(steps.values()) * len(stages) > _MAX_ELEMENTS
        return "the tile's code is too long" if is_long else None

    def build(self, config: Settings) -> Program:
        tiles = [_tiling(self.gpu, stages[0], config) for stages in self._nests]
        window = Window.over(shared_steps(self._nests, tiles), "int32")
        kernels: list[_MovementKernel] = []
        streams = 0
        for stages, tile in zip(self._nests, tiles, strict=True):
            streams += len(stages)
            if not kernels or streams > _MAX_STREAMS:
                kernels.append(_MovementKernel(config["group"], self.gpu, self.computation.in_half))
                streams = len(stages)
            kernels[-1].move(stages, tile, window, len(self._nests) > 1)
        return Program(window, run=tuple(k.launch(f"run{i}") for i, k in enumerate(kernels)))


class _MovementKernel(KernelBuilder):
    """A launch costs more than most copies, so loop nests share one, each with some work-groups."""

    def __init__(self, group_size: int, gpu: Gpu, in_half: bool = False) -> None:
        super().__init__(group_size, in_half)
        self._groups, self._gpu = 0, gpu

    def move(
        self, stages: Sequence[Stage], tile: Tiling, window: Window, is_shared: bool = False
    ) -> None:
        first, grid = self._groups, {axis: tile.steps.get(axis, 1) for axis in stages[0].axes}
        is_first = isinstance(first, int) and first == 0
        is_own = is_first or self.group_id() >= first
        if is_shared:  # an empty nest has no work-groups, and nothing to divide by
            sizes = (axis.extent for axis in grid if not least(axis.extent))
            is_own = all_of([is_own, *(size > 0 for size in sizes)])
        with self.when(is_own):
            place = self.local_id() - first * self.group_size
            order = _shared_axis(self._gpu, stages[0], tile), self._gpu.warp_size // 2
            starts, is_active = self.spread(grid, window, self.group_size, place, *order)
            with self.when(is_active):
                for origin in wholes_or_tails(self, starts, grid):
                    move_tile(Site(self, origin), stages, tile)
        self._groups += first


def copy_function(stage: Stage, gpu: Gpu) -> Function:
    kernel = _MovementKernel(PACKING_GROUP, gpu)
    lanes = kernel.backend.max_lanes(stage.output.memory.dtype)
    if gpu.pipes and tiling(stage, lanes).across:  # 16 by 16 bytes would spill on a phone
        lanes = min(lanes, WORD)
    kernel.move([stage], tiling(stage, lanes), Window("int32"))
    return kernel.launch("pack")


def _tiling(gpu: Gpu, stage: Stage, config: Settings) -> Tiling:
    """A tile of several rows, which share its index arithmetic."""
    tile, rows = tiling(stage, config["lanes"]), config["rows"]
    axis = _row_axis(gpu, stage, tile)
    return replace(tile, steps={axis: rows} | tile.steps) if axis and rows > 1 else tile


def _row_axis(gpu: Gpu, stage: Stage, tile: Tiling) -> Axis | None:
    """The axis along which the reads have the smallest stride, of those that leave neighbouring
    work-items writing whole cache lines and sectors."""

    def cost(axis: Axis) -> tuple[bool, bool, float]:
        moves = sum(abs(read.step(axis) or inf) for read in stage.reads)
        splits_sectors = _bytes_apart(stage, axis) % gpu.sector_bytes > 0
        return _is_near(gpu, stage, axis), splits_sectors, moves

    free = [axis for axis in stage.axes if axis not in tile.steps and axis.is_fixed]
    return None if tile.across else min(free[::-1], key=cost, default=None)


def _shared_axis(gpu: Gpu, stage: Stage, tile: Tiling) -> Axis | None:
    """The axis of the rows, if single words are gathered from lines of the cache that run along it.

    A warp that has two tiles along it touches half as many lines. On an H100 that was 10% faster.
    """
    tiled = [axis for axis, step in tile.steps.items() if step > 1]
    if len(tiled) != 1 or tiled[0] in tile.line or len(stage.reads) != 1:
        return None
    is_word = DTYPES[stage.output.memory.dtype].bytes >= WORD
    is_along = stage.reads[0].step(tiled[0]) == 1 and not _is_near(gpu, stage, tiled[0])
    return tiled[0] if is_word and is_along else None


def _bytes_apart(stage: Stage, axis: Axis) -> int:
    """In the output. 0 for a run-time stride."""
    return abs(stage.output.step(axis) or 0) * DTYPES[stage.output.memory.dtype].bytes


def _is_near(gpu: Gpu, stage: Stage, axis: Axis) -> bool:
    return 0 < _bytes_apart(stage, axis) < gpu.cache_line_bytes


def _output_stride(stage: Stage) -> int:
    """In elements, along the last axis: above 1 where several stages interleave their stores."""
    return abs(stage.output.step(stage.axes[-1]) or 1) if stage.axes else 1
