"""The edges of a work-item's tile: tails and borders, each a branch with its own vector code."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tilewright.schedules.analysis import Axis, Index, Int, Stage
from tilewright.schedules.analysis.extents import divides, least
from tilewright.schedules.builder.integers import Condition, all_of, smaller
from tilewright.schedules.builder.loops import Origin, Tile, interior, nested, tile_within
from tilewright.schedules.opencl.kernel_builder import KernelBuilder


def whole_tile(starts: Mapping[Axis, Int], steps: Mapping[Axis, int]) -> dict[Axis, Tile]:
    """For axes that their steps divide."""
    return {axis: Tile(starts[axis], step, axis.range) for axis, step in steps.items()}


def whole_or_tail(kernel: KernelBuilder, axis: Axis, start: Int, step: int) -> Iterator[Tile]:
    """The tile at `start`: a whole one, and the axis's tail. A run-time tail goes step by step."""
    if not axis.is_fixed:
        for is_whole in kernel.either(_fits(axis, start, step)):
            if is_whole:
                yield tile_within(axis, start, step)
                continue
            with kernel.loop(axis.name, start, axis.extent) as position:
                yield tile_within(axis, position)
        return
    tail = axis.extent % step
    whole = axis.extent - tail
    for is_whole in kernel.either(whole > 0 and (tail == 0 or start < whole)):
        yield Tile(start, step, (0, whole - step)) if is_whole else Tile.at(whole, tail)


def whole_or_overhanging(
    kernel: KernelBuilder, axis: Axis, start: Int, step: int
) -> Iterator[Tile]:
    """The same, for values that are in registers: a run-time tail is one tile, with guards."""
    if axis.is_fixed:
        yield from whole_or_tail(kernel, axis, start, step)
        return
    for is_whole in kernel.either(_fits(axis, start, step)):
        yield Tile(start, step, axis.range, stop=None if is_whole else axis.extent)


def _fits(axis: Axis, start: Int, step: int) -> Condition:
    return divides(step, axis.extent) or (axis.longest >= step and start <= axis.extent - step)


def wholes_or_tails(
    kernel: KernelBuilder, starts: Mapping[Axis, Int], steps: Mapping[Axis, int]
) -> Iterator[Origin]:
    """`whole_or_tail` along each axis, nested."""
    return nested(list(steps), lambda axis: whole_or_tail(kernel, axis, starts[axis], steps[axis]))


def overlapping(kernel: KernelBuilder, axis: Axis, start: Int, step: int) -> Tile:
    """A whole tile. The last is moved back to fit, so its stores need `guarded`."""
    moved = start if divides(step, axis.extent) else kernel.bind(smaller(start, axis.extent - step))
    return tile_within(axis, moved, step)


def overlapping_or_short(
    kernel: KernelBuilder, axis: Axis, start: Int, step: int
) -> Iterator[Tile]:
    """The same. A run-time extent that is shorter than a tile goes step by step."""
    is_long = least(axis.extent) >= step or divides(step, axis.extent) or axis.extent >= step
    for is_whole in kernel.either(is_long):
        if is_whole:
            yield overlapping(kernel, axis, start, step)
            continue
        with kernel.loop(axis.name, 0, axis.extent) as position:
            yield tile_within(axis, position)


def guarded(stage: Stage, axes: Mapping[Axis, int], margin: Int) -> Stage:
    """The stage, storing only where a sum of axes and a run-time margin is at least 0."""
    guard = Index(axes).plus(margin)
    return replace(stage, output=replace(stage.output, guards=(*stage.output.guards, guard)))


def inside_and_border(kernel: KernelBuilder, stage: Stage, origin: Origin) -> Iterator[Origin]:
    """The tile where no guard can fail, and then where one can."""
    narrowed, conditions = {}, []
    for axis, tile in origin.items():
        cuts = interior(axis, tile.size, stage.accesses(), stage.all_axes())
        low = max([tile.range[0], *(cut * tile.size for cut in cuts[:1])])
        high = min([tile.range[1], *((cut - 1) * tile.size for cut in cuts[1:])])
        if low <= high and (low, high) != tile.range:
            narrowed[axis] = replace(tile, range=(low, high))
            conditions += [tile.start >= low] if low > tile.range[0] else []
            conditions += [tile.start <= high] if high < tile.range[1] else []
    for is_inside in kernel.either(all_of(conditions)):
        yield {**origin, **narrowed} if is_inside else origin
