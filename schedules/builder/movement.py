"""Plans the tiles of stages that have no reduction, and moves one tile."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd, lcm, prod

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Access, Axis, Computation, Index, Stage
from tilewright.schedules.analysis.access import Product
from tilewright.schedules.analysis.extents import is_extent
from tilewright.schedules.analysis.neighbours import neighbouring
from tilewright.schedules.builder.epilogue import write
from tilewright.schedules.builder.patch import Point, points
from tilewright.schedules.builder.site import Lanes, Site
from tilewright.schedules.builder.transfer import MAX_STRIDE, Writer, pieces, runs
from tilewright.schedules.builder.vectors import shifted

# Hardware prefetchers follow about this many streams at once.
MAX_STREAMS = 8

# Short axes share vectors if their pattern repeats within this many, each a shuffle of its own.
_LONGEST_PATTERN = 7

# Lines of a tile, where they are all computed from the same elements: see `_sharing`.
_SHARED_LINES = 4

Steps = dict[Axis, int]


def is_movement(computation: Computation) -> bool:
    if computation.is_recurrent:
        return False
    first, last = computation.stages[0], computation.stages[-1]
    reduces = first.accumulation or first.reductions or first.softmax_mean or first.panels
    return not (reduces or last.is_ordered)


@dataclass(frozen=True)
class Tiling:
    """The shape of a stage's tiles."""

    lanes: int
    steps: Steps
    """In the output's order."""
    line: tuple[Axis, ...]
    """The innermost of those axes, which a vector runs along."""
    across: Axis | None = None
    """If the tile is transposed, the axis that it is read along."""


def moved_types(stage: Stage) -> list[str]:
    """The types of the output and of what is read along with it, narrowest first."""
    moving = (read for read in stage.reads if set(stage.axes[-1:]) & read.axes())
    return sorted(
        (access.memory.dtype for access in (stage.output, *moving)),
        key=lambda dtype: DTYPES[dtype].bits,
    )


def _spacing(access: Access, axis: Axis) -> int | None:
    """`reach`, if the access is affine along the axis and the sizes give its strides."""
    products = (part for _, part in access.offset.parts if isinstance(part, Product))
    if not all(is_extent(part.stride) for part in products):
        return access.step(axis)
    computed = *access.offset.computed_axes(), *(a for r in access.offset.reads() for a in r.axes())
    return None if axis in computed else access.reach(axis)


def in_output_order(stage: Stage) -> Stage:
    """The stage with its axes in the order of memory, which a view of the output can change."""
    if any(_spacing(stage.output, axis) is None for axis in stage.axes):
        return stage
    axes = sorted(stage.axes, key=lambda axis: -abs(stage.output.reach(axis)))
    return replace(stage, axes=tuple(axes))


def stage_groups(stages: Sequence[Stage], most: int = MAX_STREAMS) -> list[list[Stage]]:
    """The stages that share a loop nest, so that stores which interleave can be joined."""
    alike = defaultdict(list)
    for stage in map(in_output_order, stages):
        alike[stage.axes].append(stage)
    return [
        group[start : start + most]
        for group in alike.values()
        for start in range(0, len(group), most)
    ]


def tiling(stage: Stage, lanes: int, vectors: int = 1) -> Tiling:
    """The smallest tile that both reads and writes whole vectors or, where the input runs the same
    way as the output, one of about `vectors` vectors."""
    if not stage.axes:
        return Tiling(lanes, {}, ())
    line = _whole_vectors(stage.output, stage.axes, lanes)
    for read in stage.reads if lanes > 1 else ():
        moving = [axis for axis in stage.axes if _spacing(read, axis)]
        moving.sort(key=lambda axis: -abs(read.reach(axis)))
        step = _spacing(read, stage.axes[-1])
        if step is None or abs(step) <= 1 or abs(read.reach(moving[-1])) > 1:
            continue
        rows = _whole_vectors(read, moving, lanes)
        steps = {axis: max(rows.get(axis, 0), line.get(axis, 0)) for axis in stage.axes}
        steps = {axis: step for axis, step in steps.items() if step}
        if steps != line and prod(steps.values()) <= lanes * max(lanes, _LONGEST_PATTERN):
            return Tiling(lanes, steps, tuple(line), moving[-1])
    is_scattered = any(read.step(stage.axes[-1]) is None for read in stage.reads)
    steps = _grown(stage.axes, line, lanes * (1 if is_scattered else vectors), lanes)
    steps = _sharing(stage, line) | steps
    return Tiling(lanes, {axis: steps[axis] for axis in stage.axes if axis in steps}, tuple(line))


def _sharing(stage: Stage, line: Steps) -> Steps:
    """A step along the axis outside a line, if its lines are all computed from the same elements,
    as an interpolation's are. Each of those is then loaded and converted once."""
    outer = stage.axes[: -len(line)][-1:]
    moving = [read for read in stage.reads if stage.axes[-1] in read.axes()]
    if not outer or len(moving) < 2 or any(read.step(outer[0]) != 0 for read in moving):
        return {}
    return {outer[0]: _SHARED_LINES}


def _whole_vectors(access: Access, axes: Sequence[Axis], lanes: int) -> Steps:
    """Steps along the last of some axes, over which an access fills whole vectors.

    An axis that is too short is taken whole, with the next one if that follows it in memory.
    """
    steps: Steps = {}
    length, stride = 1, access.step(axes[-1])
    for axis in reversed(axes):
        if steps and (not stride or access.step(axis) != stride * length):
            break
        size = length * axis.extent if axis.is_fixed else lanes
        if size >= lanes or size // gcd(size, lanes) > _LONGEST_PATTERN:
            return {axis: lanes // gcd(lanes, length)} | steps
        steps, length = {axis: axis.extent} | steps, size
    return steps


def _grown(axes: Sequence[Axis], line: Steps, elements: int, lanes: int) -> Steps:
    """Lengthens a tile outwards, to about so many elements. It takes in a tail that it would leave
    after a single step."""
    steps = dict(line)
    for axis in reversed(axes[: len(axes) - len(line) + 1]):
        size = prod(steps.values())
        step = steps.get(axis, 1) * max(elements // (-(-size // lanes) * lanes), 1)
        if not axis.is_fixed or 2 * step <= axis.extent:
            steps[axis] = step
            break
        steps[axis] = axis.extent
    return {axis: steps[axis] for axis in axes if axis in line or steps.get(axis, 1) > 1}


def shared_steps(groups: Sequence[Sequence[Stage]], tilings: Sequence[Tiling]) -> Steps:
    """The axes that every group has, with steps that suit them all: the kernel's window."""
    return {
        axis: lcm(*(plan.steps.get(axis, 1) for plan in tilings))
        for axis in groups[0][0].axes
        if all(axis in group[0].axes for group in groups)
    }


def move_tile(site: Site, group: Sequence[Stage], plan: Tiling) -> None:
    tile, writer = points(site.origin, list(plan.steps)), Writer(site.ib)
    length = prod(site.origin[axis].size for axis in plan.line)
    # A line's last vector overlaps the one before it, so it needs no shuffle to fill it.
    vectors: list[Lanes] = [
        tile[line + start : line + start + size]
        for line in range(0, len(tile), length)
        for start, size in pieces(0, length, plan.lanes, overlap=True)
    ]
    for reads in neighbouring([read for stage in group for read in stage.reads], plan.line[-1:]):
        site.join(reads)
        _preload(site, reads, vectors)
    for stage, shift in _joined(group):
        moved = [(shifted(vector, shift), None) for vector in vectors]
        write(site, writer, stage, moved, starts_from_bias=False)
    writer.flush()


def _preload(site: Site, reads: Sequence[Access], vectors: Sequence[Lanes]) -> None:
    """Loads the tile the way that it lies in memory, if that saves a third of the loads."""
    width = site.ib.backend.max_lanes(reads[0].memory.dtype)
    elements = [[*filter(None, site.elements(r, vector))] for r in reads for vector in vectors]
    together = [element for part in elements for element in part]
    apart = {run for part in elements for run in runs(part, width, MAX_STRIDE)}
    if 3 * len(list(runs(together, width, MAX_STRIDE))) <= 2 * len(apart):
        site.reader(reads[0]).preload(together)


def _joined(group: Sequence[Stage]) -> list[tuple[Stage, Point]]:
    """Stores that are a constant apart become points of one access, so that they form runs."""
    first, apart = group[0].output, Axis("apart", 1)
    shared = replace(first, offset=first.offset + Index({apart: 1}))
    joined: list[tuple[Stage, Point]] = []
    for stage in group:
        distance = stage.output.offset + first.offset * -1
        is_alike = not (distance.parts or distance.axes() or stage.output.guards or first.guards)
        stage = replace(stage, output=shared) if is_alike else stage
        joined.append((stage, {apart: distance.constant}))
    return joined
