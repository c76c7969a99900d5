"""Lays points out in the lanes of vectors, and reduces a vector's lanes into one."""

from collections.abc import Sequence
from math import gcd, prod

from tvm import ir

from tilewright.schedules.analysis import Axis, Stage
from tilewright.schedules.builder.backend import Lane, T, element_type, lane_count
from tilewright.schedules.builder.integers import power_of_two
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Origin
from tilewright.schedules.builder.patch import Point, points
from tilewright.schedules.builder.site import Lanes


def lane_steps(stage: Stage, lanes: int) -> dict[Axis, int]:
    """The smallest tile that fills whole vectors, in the output's order.

    That is the innermost axis alone, unless it is too short to fill a vector well and the next one
    follows it in memory: then a vector runs across both.
    """
    if not stage.axes:
        return {}
    *outer, last = stage.axes
    extent, step = last.extent, stage.output.step(last)
    is_short = isinstance(extent, int) and extent < lanes and extent <= max(4, lanes // 2)
    if is_short and outer and step and stage.output.step(outer[-1]) == step * extent:
        return {outer[-1]: lanes // gcd(lanes, extent), last: extent}
    return {last: lanes}


def vector_count(steps: dict[Axis, int], lanes: int) -> int:
    return -(-prod(steps.values()) // lanes)


def padded(lanes: Sequence[T]) -> list[T | None]:
    """With spare lanes, up to a power of two."""
    return [*lanes, *[None] * (power_of_two(len(lanes)) - len(lanes))]


def in_vectors(line: Sequence[Point], lanes: int) -> list[Lanes]:
    """Cuts points into vectors. The last is as narrow as a power of two can be."""
    return [padded(line[start : start + lanes]) for start in range(0, len(line), lanes)]


def vector_along(origin: Origin, axis: Axis) -> Lanes:
    """A tile's points along one axis, as one vector."""
    return padded(points(origin, [axis]))


def shifted(lanes: Lanes, by: Point) -> Lanes:
    """The same lanes at a point along other axes."""
    return [None if point is None else {**point, **by} for point in lanes]


def reduce_lanes(ib: IRBuilder, vectors: Sequence[ir.Expr], op: str) -> list[Lane]:
    """Each vector's lanes combined into one, pairwise, several vectors at a time."""
    width, dtype = lane_count(vectors[0]), element_type(vectors[0])
    lanes = [(vector, lane) for vector in vectors for lane in range(width)]
    while len(lanes) > len(vectors):
        pairs = [lanes[start : start + 2 * width] for start in range(0, len(lanes), 2 * width)]
        halves = ([ib.pick(pair[::2]), ib.pick(pair[1::2])] for pair in pairs)
        partials = [ib.bind(ib.backend.operate(ib, op, dtype, half)) for half in halves]
        lanes = [(vector, lane) for vector in partials for lane in range(lane_count(vector))]
    return lanes
