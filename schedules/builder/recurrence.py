"""The parts of the `recurrence` schedule that CPUs and GPUs share."""

from collections.abc import Iterator

from tvm import tirx

from tilewright.schedules.analysis import Int, Stage
from tilewright.schedules.analysis.recurrence import Recurrence
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Origin, tile_within
from tilewright.schedules.builder.patch import points
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import pieces


def each_step(
    ib: IRBuilder, problem: Recurrence, origin: Origin, count: Int | None = None
) -> Iterator[tuple[Int, Origin]]:
    """Loops over the steps of the origin's direction. Yields how many are done, and the place.

    `count` is another way to write their number.
    """
    axis, reversals = problem.steps, problem.reversals
    with ib.loop("step", 0, axis.extent if count is None else count) as done:
        backwards = axis.extent - 1 - done
        position = backwards if reversals[0] else done
        for direction, is_reversed in enumerate(reversals[1:], 1):
            is_this = tirx.EQ(ib.index(origin[problem.directions].start), ib.index(direction))
            own = backwards if is_reversed else done
            position = tirx.Select(is_this, ib.index(own), ib.index(position))
        yield done, {**origin, axis: tile_within(axis, ib.bind(position))}


def store_tile(site: Site, stage: Stage, lanes: int) -> None:
    """No element is computed twice, since a stage may update a variable in place."""
    tile = points(site.origin, stage.axes[-1:])
    vectors = (tile[start : start + size] for start, size in pieces(0, len(tile), lanes, False))
    finish(site, stage, [(vector, None) for vector in vectors], starts_from_bias=False)
