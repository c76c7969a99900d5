"""Plans the tiles of stages that have no reduction, and moves one tile."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tilewright.schedules.analysis import Axis, Index, Stage
from tilewright.schedules.tiles.epilogue import write
from tilewright.schedules.tiles.patch import Point, points
from tilewright.schedules.tiles.site import Site
from tilewright.schedules.tiles.transfer import MAX_STRIDE, Writer
from tilewright.schedules.tiles.vectors import in_vectors, lane_steps, shifted

# Hardware prefetchers follow about this many streams at once.
MAX_STREAMS = 8


def stage_groups(stages: Sequence[Stage], most: int = MAX_STREAMS) -> list[list[Stage]]:
    """The stages that share a loop nest, so that stores which interleave can be joined."""
    alike = defaultdict(list)
    for stage in stages:
        alike[stage.axes].append(stage)
    return [
        group[start : start + most]
        for group in alike.values()
        for start in range(0, len(group), most)
    ]


def tile_steps(stage: Stage, lanes: int, vectors: int) -> dict[Axis, int]:
    """A tile with `vectors` along the output, made square if the input runs another way."""
    steps = lane_steps(stage, lanes)
    if not steps:
        return {}
    for read in stage.reads:
        strides = [read.step(axis) for axis in steps]
        across = [axis for axis in stage.axes if axis not in steps and read.step(axis) == 1]
        if across and not any(stride and stride <= MAX_STRIDE for stride in strides):
            return {across[-1]: min(lanes, 8)} | steps
    first = next(iter(steps))
    return steps | {first: steps[first] * vectors}


def shared_steps(
    groups: Sequence[Sequence[Stage]], plans: Sequence[dict[Axis, int]]
) -> dict[Axis, int]:
    """The axes that every group has and tiles alike, with their steps: the kernel's window."""
    return {
        axis: plans[0].get(axis, 1)
        for axis in groups[0][0].axes
        if all(axis in group[0].axes for group in groups)
        and len({plan.get(axis, 1) for plan in plans}) == 1
    }


def move_tile(site: Site, group: Sequence[Stage], steps: dict[Axis, int], lanes: int) -> None:
    tile, writer = points(site.origin, list(steps)), Writer(site.nest)
    is_transposing = len(steps) > len(lane_steps(group[0], lanes))
    line = len(tile) // site.origin[next(iter(steps))].size if is_transposing else len(tile)
    lines = (tile[start : start + line] for start in range(0, len(tile), line))
    vectors = [vector for part in lines for vector in in_vectors(part, lanes)]
    for stage, shift in _joined(group):
        for read in stage.reads if is_transposing else ():
            site.reader(read).preload(site.elements(read, tile))
        write(site, writer, stage, [(shifted(v, shift), None) for v in vectors], is_seeded=False)
    writer.flush()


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
