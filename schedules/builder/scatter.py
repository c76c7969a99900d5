"""What the `scatter` schedules share. They run after the plain stores, which `movement` makes."""

from dataclasses import replace

from tilewright.schedules.analysis import Axis, Computation, Stage
from tilewright.schedules.builder.epilogue import value_at
from tilewright.schedules.builder.patch import Point
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import pieces, scatter
from tilewright.schedules.program import Function, Program
from tilewright.schedules.schedule import Schedule
from tilewright.schedules.sequence import called
from tilewright.targets import Target


class ScatterSchedule(Schedule):
    """The `movement` schedule that follows it among a class's bases sees only the plain stores."""

    name = "scatter"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(replace(computation, stages=computation.stages[:-1]), target)
        self.updates = computation.stages[-1]

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        *plain, last = computation.stages
        return last.is_update and bool(plain) and not any(stage.is_ordered for stage in plain)


def whole_run(program: Program) -> tuple[Function, ...]:
    """An update may go anywhere, so the output cannot be split."""
    return called(program.run, "plain_", program.window.whole())


def vector_axis(stage: Stage) -> Axis | None:
    """The innermost axis, if updates along it have one index and so stay together."""
    axis = stage.axes[-1] if stage.axes else None
    is_regular = axis and stage.output.step(axis) and axis not in stage.output.guarded_axes()
    return axis if is_regular else None


def update_tile(site: Site, stage: Stage, lanes: int) -> None:
    """Within a test of the store's guards. No two vectors overlap, as each update counts once."""
    axis, output = vector_axis(stage), replace(stage.output, guards=())
    size = site.origin[axis].size if axis else 1
    for start, length in pieces(0, size, lanes, overlap=False):
        points: list[Point] = [{axis: start + i} if axis else {} for i in range(length)]
        old = site.read(output, points) if stage.value.leaves("total") else None
        scatter(site.ib, site.elements(output, points), value_at(site, stage.value, points, old))
