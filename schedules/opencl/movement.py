"""Data movement on a GPU: a work-item moves one small tile, and neighbours write side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.schedules.analysis import Axis, Computation, Stage
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.opencl.base import GROUP_SIZES, GpuSchedule
from tilewright.schedules.opencl.dialect import VECTOR_BYTES
from tilewright.schedules.opencl.kernel import Kernel
from tilewright.schedules.opencl.tiling import shapes
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Settings
from tilewright.schedules.tiles.integers import itemsize
from tilewright.schedules.tiles.loops import nested
from tilewright.schedules.tiles.movement import move_tile, stage_groups, tile_steps
from tilewright.schedules.tiles.site import Site

# OpenCL promises 1024 bytes of arguments, and a strided input of rank 5 takes 28.
_MAX_STREAMS = 32

PACKING_GROUP = 64


class GpuMovement(GpuSchedule):
    name = "movement"

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        return computation.stages[0].reduction is None

    def knobs(self) -> Knobs:
        most = VECTOR_BYTES // itemsize(self.computation.stages[0].output.memory.dtype)
        lanes = tuple(count for count in (1, 2, 4, 8, 16) if count <= most)
        return {"lanes": lanes, "vectors": (1, 2, 4), "group": GROUP_SIZES}

    def default(self, pinned: Mapping[str, Any]) -> Settings:
        return {"lanes": self.knobs()["lanes"][-1], "vectors": 1, "group": self.gpu.usual_group}

    def group_size(self, config: Settings) -> int:
        return config["group"]

    def build(self, config: Settings) -> Program:
        groups, lanes = stage_groups(self.computation.stages, _MAX_STREAMS), config["lanes"]
        plans = [tile_steps(group[0], lanes, config["vectors"]) for group in groups]
        shared = {
            axis: plans[0].get(axis, 1)
            for axis in groups[0][0].axes
            if all(axis in group[0].axes for group in groups)
            and len({plan.get(axis, 1) for plan in plans}) == 1
        }
        window = Window.over(shared, "int32")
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


def _move(
    kernel: Kernel, group: Sequence[Stage], steps: dict[Axis, int], lanes: int, window: Window
) -> Kernel:
    grid = {axis: steps.get(axis, 1) for axis in group[0].axes}
    starts, is_wanted = kernel.spread(grid, window, kernel.group_size, kernel.item())
    with kernel.when(is_wanted):
        for origin in nested(list(grid), lambda a: shapes(kernel, a, starts[a], grid[a])):
            move_tile(Site(kernel, origin), group, steps, lanes)
    return kernel
