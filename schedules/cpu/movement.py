"""Data movement on a CPU: vectors in, shuffled if the layouts differ, and vectors out."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilewright.schedules.analysis import Axis, Computation, Stage
from tilewright.schedules.cpu.dialect import CpuDialect, dialect_of
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Schedule, Settings
from tilewright.schedules.tiles.loops import Origin, Tile, interior, nested, tiles
from tilewright.schedules.tiles.movement import move_tile, shared_steps, stage_groups, tile_steps
from tilewright.schedules.tiles.nest import Nest
from tilewright.schedules.tiles.site import Site


class CpuMovement(Schedule):
    name = "movement"

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        return computation.stages[0].reduction is None

    def knobs(self) -> Knobs:
        return {"vectors": (1, 2, 4, 8), "vector_bytes": (8, 16, 32, 64)}

    def default(self, pinned: Mapping[str, Any]) -> Settings:
        """About eight vectors a tile hide the loop's overhead without running out of registers."""
        streams = len(stage_groups(self.computation.stages)[0])
        vectors = 8 if streams == 1 else 2 if streams <= 4 else 1
        return {"vectors": vectors, "vector_bytes": self.target.cpu.vector_bytes}

    def canonical(self, config: Settings) -> Settings:
        return config | {"vector_bytes": min(config["vector_bytes"], self.target.cpu.vector_bytes)}

    def build(self, config: Settings) -> Program:
        config, dialect = self.canonical(config), dialect_of(self.target.cpu)
        groups = stage_groups(self.computation.stages)
        lanes = dialect.max_lanes(groups[0][0].output.memory.dtype)
        lanes = lanes * config["vector_bytes"] // self.target.cpu.vector_bytes
        plans = [tile_steps(group[0], lanes, config["vectors"]) for group in groups]
        window, nest = Window.over(shared_steps(groups, plans), dialect.index_dtype), Nest(dialect)
        for group, steps in zip(groups, plans, strict=True):
            _move(nest, group, steps, lanes, window)
        return Program(window, run=(nest.function("run"),))


def copy_function(stage: Stage, dialect: CpuDialect) -> Function:
    """The function that packs weights by a plain copy."""
    nest, lanes = Nest(dialect), dialect.max_lanes(stage.output.memory.dtype)
    _move(nest, [stage], tile_steps(stage, lanes, 4), lanes, Window(dialect.index_dtype))
    return nest.function("pack")


def loops_over(
    nest: Nest, stage: Stage, order: Sequence[Axis], steps: Mapping[Axis, int], window: Window
) -> Iterator[Origin]:
    """A stage's tiles, with those that no guard can fail in apart from the others."""

    def loop(axis: Axis) -> Iterator[Tile]:
        step = steps.get(axis, 1)
        cuts = interior(axis, step, stage.accesses(), stage.all_axes())
        return tiles(nest, axis, step, window.span(axis), cuts)

    return nested(order, loop)


def _move(
    nest: Nest, group: Sequence[Stage], steps: dict[Axis, int], lanes: int, window: Window
) -> None:
    for origin in loops_over(nest, group[0], group[0].axes, steps, window):
        move_tile(Site(nest, origin), group, steps, lanes)
