"""Data movement on a GPU: a work-item moves one small tile, and neighbours write side by side."""

from collections.abc import Mapping, Sequence
from math import inf, prod
from typing import Any

from tilewright.schedules.analysis import Axis, Computation, Stage
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.opencl.base import GROUP_SIZES, GpuSchedule
from tilewright.schedules.opencl.dialect import VECTOR_BYTES
from tilewright.schedules.opencl.kernel import Kernel
from tilewright.schedules.opencl.tiling import shapes
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Settings
from tilewright.schedules.tiles.integers import itemsize, power_of_two
from tilewright.schedules.tiles.loops import nested
from tilewright.schedules.tiles.movement import move_tile, shared_steps, stage_groups, tile_steps
from tilewright.schedules.tiles.site import Site
from tilewright.schedules.tiles.vectors import lane_steps

# OpenCL promises 1024 bytes of arguments, and a strided input of rank 5 takes 28.
_MAX_STREAMS = 32

_MOST_ELEMENTS = 512

PACKING_GROUP = 64


class GpuMovement(GpuSchedule):
    """A work-item moves `rows` vectors of `lanes` elements, in work-groups of `group`."""

    name = "movement"

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        return computation.stages[0].reduction is None

    @property
    def _most_lanes(self) -> int:
        return VECTOR_BYTES // itemsize(self.computation.stages[0].output.memory.dtype)

    def knobs(self) -> Knobs:
        lanes = tuple(count for count in (1, 2, 4, 8, 16) if count <= self._most_lanes)
        return {"lanes": lanes, "rows": (1, 2, 4, 8), "group": GROUP_SIZES}

    def default(self, pinned: Mapping[str, Any]) -> Settings:
        """A work-item writes one vector or, where it must be narrower, a few rows of it."""
        stages, most = self.computation.stages, self._most_lanes
        interleaved = stages[0].output.step(stages[0].axes[-1]) if stages[0].axes else 1
        lanes = self.store_lanes(stages[0], max(most // power_of_two(interleaved or 1), 1))
        rows = min(most // lanes, 4) if interleaved == 1 else 1
        return {"lanes": lanes, "rows": rows, "group": self.gpu.usual_group}

    def group_size(self, config: Settings) -> int:
        return config["group"]

    def waste(self, config: Settings) -> str | None:
        group = stage_groups(self.computation.stages, _MAX_STREAMS)[0]
        steps = _steps(group[0], config["lanes"], config["rows"])
        is_long = prod(steps.values()) * len(group) > _MOST_ELEMENTS
        return "the tile's code is too long" if is_long else None

    def build(self, config: Settings) -> Program:
        groups, lanes = stage_groups(self.computation.stages, _MAX_STREAMS), config["lanes"]
        plans = [_steps(group[0], lanes, config["rows"]) for group in groups]
        window = Window.over(shared_steps(groups, plans), "int32")
        run = (
            _move(Kernel(config["group"]), group, steps, lanes, window).launch(f"run{i}")
            for i, (group, steps) in enumerate(zip(groups, plans, strict=True))
        )
        return Program(window, run=tuple(run))


def copying_program(
    computation: Computation, window: Window, run: Sequence[Function], scratch_bytes: Int = 0
) -> Program:
    """For functions that read any weights as they are, so that packing is only a dense copy."""
    weights = computation.weights
    if weights is None:
        return Program(window, run=tuple(run))
    return Program(
        window,
        run=tuple(function.called_with(weights.as_packed) for function in run),
        pack=(copy_function(weights.copy),),
        run_unpacked=tuple(run),
        packed_bytes=weights.size * itemsize(weights.copy.output.memory.dtype),
        scratch_bytes=scratch_bytes,
    )


def copy_function(stage: Stage) -> Function:
    kernel = Kernel(PACKING_GROUP)
    lanes = kernel.dialect.max_lanes(stage.output.memory.dtype)
    steps = tile_steps(stage, lanes, 1)
    return _move(kernel, [stage], steps, lanes, Window("int32")).launch("pack")


def _steps(stage: Stage, lanes: int, rows: int) -> dict[Axis, int]:
    """Rows share the work of finding a tile. They lie along the axis that reads move least on."""
    steps = tile_steps(stage, lanes, 1)
    free = [axis for axis in stage.axes if axis not in steps and isinstance(axis.extent, int)]
    if rows == 1 or not free or len(steps) > len(lane_steps(stage, lanes)):
        return steps
    across = min(free[::-1], key=lambda a: sum(read.step(a) or inf for read in stage.reads))
    return {across: rows} | steps


def _move(
    kernel: Kernel, group: Sequence[Stage], steps: dict[Axis, int], lanes: int, window: Window
) -> Kernel:
    grid = {axis: steps.get(axis, 1) for axis in group[0].axes}
    starts, is_wanted = kernel.spread(grid, window, kernel.group_size, kernel.item())
    with kernel.when(is_wanted):
        for origin in nested(list(grid), lambda a: shapes(kernel, a, starts[a], grid[a])):
            move_tile(Site(kernel, origin), group, steps, lanes)
    return kernel
