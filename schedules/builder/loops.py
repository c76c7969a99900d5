"""Cuts an axis into tiles. Tails and borders get code of their own, so all of it is vector code."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf

from tvm import tirx

from tilewright.schedules.analysis.access import Access, Axis, Index, Int, Range
from tilewright.schedules.analysis.extents import common_divisor, divides
from tilewright.schedules.analysis.indices import span_where
from tilewright.schedules.builder.integers import (
    all_of,
    ceil_divide,
    divide,
    larger,
    remainder,
    smaller,
)
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.program import Window

Span = tuple[Int, Int]
"""The first position along an axis, and the one after the last."""


@dataclass(frozen=True)
class Tile:
    """`size` steps along an axis from `start`, which is known to lie in `range`."""

    start: Int
    size: int = 1
    range: Range = (0, inf)
    stop: Int | None = None
    """The axis's end, if the tile may overhang it. A `Site` then touches nothing from there on."""
    holds: frozenset[Index] = frozenset()
    """Guards with a run-time limit that are known to hold in all of the tile."""

    @property
    def reach(self) -> Range:
        """Bounds on all of its positions."""
        return self.range[0], self.range[1] + self.size - 1

    @classmethod
    def at(cls, start: int, size: int = 1) -> "Tile":
        return cls(start, size, (start, start))


Origin = Mapping[Axis, Tile]
"""Where a tile is, along each axis. An axis that it lacks is at 0."""


@dataclass(frozen=True)
class Segment:
    """Tiles `first` up to `stop`, which share their code."""

    first: int
    stop: int
    size: int


def segments(extent: int, step: int, cuts: Sequence[int] = ()) -> list[Segment]:
    """The whole tiles, divided at the tile numbers in `cuts`, then the tail."""
    whole, tail = divmod(extent, step)
    edges = sorted({0, whole, *(min(max(cut, 0), whole) for cut in cuts)})
    parts = [Segment(first, stop, step) for first, stop in pairwise(edges)]
    return parts + [Segment(whole, whole + 1, tail)] * (tail > 0)


def interior(axis: Axis, step: int, accesses: Sequence[Access], axes: Sequence[Axis]) -> list[int]:
    """The first tile, and the one after the last, where no guard along `axis` can fail."""
    ranges = {other: other.range for other in axes} | {axis: (0, step - 1)}
    first, stop = 0.0, inf
    for guard in (guard for access in accesses for guard in access.guards):
        lowest, slope = guard.range(ranges)[0], guard[axis] * step
        if slope > 0 and lowest > -inf:
            first = max(first, -(lowest // slope))
        elif slope < 0 and lowest > -inf:
            stop = min(stop, lowest // -slope + 1)
    return [int(cut) for cut in (first, stop) if cut < inf] if first < stop else []


def tiles(
    ib: IRBuilder,
    axis: Axis,
    step: int,
    span: Span | None = None,
    cuts: Sequence[int] = (),
) -> Iterator[Tile]:
    """Loops over the tiles within `span`, yielding once for each kind of tile to build its code."""
    begin, end = span or (0, axis.extent)
    if not axis.is_fixed:
        yield from _runtime_tiles(ib, axis, step, begin, end)
        return
    for part in segments(axis.extent, step, cuts):
        low, high = part.first * step, (part.stop - 1) * step
        if low == high:
            with ib.when(all_of([begin <= low, end > low])):
                yield Tile.at(low, part.size)
            continue
        first = larger(divide(begin, step), part.first) if part.first else divide(begin, step)
        with ib.loop(axis.name, first, smaller(ceil_divide(end, step), part.stop)) as tile:
            yield Tile(ib.bind(tile * step), part.size, (low, high))


def _runtime_tiles(ib: IRBuilder, axis: Axis, step: int, begin: Int, end: Int) -> Iterator[Tile]:
    """A tail of unknown size runs as tiles whose sizes are its binary digits."""
    if axis.longest >= step:
        with ib.loop(axis.name, divide(begin, step), divide(end, step)) as tile:
            yield tile_within(axis, ib.bind(tile * step), step)
    if not divides(step, axis.extent):
        unit = common_divisor(axis.extent, step)
        yield from _binary_tail(ib, axis, ib.bind(remainder(end, step)), end, step, unit & -unit)


def tiles_up_to(ib: IRBuilder, axis: Axis, step: int, end: Int) -> Iterator[Tile]:
    """Over the start of a fixed axis, up to any position."""
    with ib.loop(axis.name, 0, divide(end, step)) as tile:
        yield tile_within(axis, ib.bind(tile * step), step)
    yield from _binary_tail(ib, axis, ib.bind(remainder(end, step)), end, step)


def _binary_tail(
    ib: IRBuilder, axis: Axis, tail: Int, end: Int, step: int, unit: int = 1
) -> Iterator[Tile]:
    """The last `tail` positions before `end`: fewer than `step`, and a multiple of `unit`."""
    for size in reversed([1 << bit for bit in range(min(step - 1, axis.longest).bit_length())]):
        if size >= unit:
            with ib.when((tail & size) > 0):
                yield tile_within(axis, ib.bind(end - (tail & (2 * size - 1))), size)


def tile_sizes(axis: Axis, step: int) -> list[int]:
    """Those that `tiles` may yield."""
    if axis.is_fixed:
        return [part.size for part in segments(axis.extent, step)]
    return [step, *(1 << bit for bit in range((step - 1).bit_length()))]


def tile_within(axis: Axis, start: Int, size: int = 1) -> Tile:
    """One that may be anywhere along the axis."""
    return Tile(start, size, (0, max(axis.range[1] + 1 - size, 0)))


def exact_tiles(
    ib: IRBuilder, axis: Axis, step: int, span: Span, is_even: bool = False
) -> Iterator[Tile]:
    """For a run-time extent: its tail is one tile, with code for each size that it can have.

    If `is_even`, the tail and the tile before it are as nearly equal as can be.
    """
    begin, end = span
    with ib.loop(axis.name, 0, ceil_divide(end - begin, step)) as number:
        start = ib.bind(begin + number * step)
        stop = smaller(start + step, end)
        if is_even:
            # The last boundary moves back by half of what the tail lacks.
            shift = divide(step - 1 - remainder(end - begin - 1, step), 2)
            is_last, left = stop >= end, ib.bind(end - start)
            stop = ib.bind(
                stop - tirx.Select(tirx.And(left > step, left < 2 * step), shift, 0 * shift)
            )
            start = ib.bind(start - tirx.Select(tirx.And(is_last, number > 0), shift, 0 * shift))
        count = ib.bind(stop - start)

        def sized(size: int) -> Iterator[Tile]:
            for is_size in ib.either(size == 1 or count >= size):
                yield from [tile_within(axis, start, size)] if is_size else sized(size - 1)

        yield from sized(min(step, axis.longest))


def overhanging_tiles(
    ib: IRBuilder, axis: Axis, step: int, span: Span, tail_step: int | None = None
) -> Iterator[Tile]:
    """`tiles`, for operands that are packed in padded blocks, which a tail must not cut up.

    A run-time tail runs in tiles of `tail_step`, which divides `step`. The last overhangs the end.
    """
    if axis.is_fixed:
        yield from tiles(ib, axis, step, span)
        return
    start, end = span
    for size in dict.fromkeys((step, tail_step or step)):
        with ib.loop(axis.name, divide(start, size), divide(end, size)) as tile:
            yield tile_within(axis, ib.bind(tile * size), size)
        if divides(size, axis.extent):
            return
        start = ib.bind(end - remainder(end, size))
    with ib.when(start < end):
        yield Tile(start, size, axis.range, stop=axis.extent)


def moving_guards(axis: Axis, accesses: Sequence[Access]) -> list[Index]:
    """Those that an interior along a run-time axis can be clear of."""
    guards = (guard for access in accesses for guard in access.guards if guard[axis])
    alone = (g for g in guards if all(a is axis or a.is_fixed for a in g.axes()))
    return [guard for guard in alone if guard.least({}) is not None]


def bordered_tiles(
    ib: IRBuilder,
    axis: Axis,
    step: int,
    span: Span,
    guards: Sequence[Index],
    overlaps: bool = False,
) -> Iterator[Tile]:
    """For a run-time extent: tiles in which `guards` hold, then each other position on its own.

    If tiles may overlap, they all have one size: a long tail moves back, and a short one is left
    to the border.
    """
    begin, end = span
    first, stop = (ib.bind(ib.index(edge)) for edge in span_where(guards, axis, span))
    length = ib.bind(stop - first)
    count = divide(length, step)
    if overlaps and step > 1:
        count = ib.bind(tirx.Select(length >= step, divide(length + step // 2, step), count))
        length = ib.bind(smaller(length, count * step))
    holds = frozenset(guards)
    if axis.longest >= step:
        with ib.loop(axis.name, 0, count) as number:
            start = first + (smaller(number * step, length - step) if overlaps else number * step)
            yield replace(tile_within(axis, ib.bind(start), step), holds=holds)
    if not overlaps and step > 1:
        tail = _binary_tail(ib, axis, ib.bind(remainder(length, step)), first + length, step)
        yield from (replace(tile, holds=holds) for tile in tail)
    if guards or (overlaps and step > 1):
        with ib.loop(f"{axis.name}_border", begin, end - length) as number:
            position = ib.bind(tirx.Select(number < first, number, number + length))
            yield tile_within(axis, position)


def blocks(ib: IRBuilder, axis: Axis, size: int, span: Span) -> Iterator[Span]:
    """Loops over `span` in cache blocks, yielding the span of each. 0 is no blocking."""
    begin, end = span
    if size == 0 or axis.range[1] < size:
        yield span
        return
    with ib.loop(f"{axis.name}_block", 0, ceil_divide(end - begin, size)) as block:
        start = ib.bind(begin + block * size)
        yield start, ib.bind(smaller(start + size, end))


def loop_nest(
    ib: IRBuilder,
    axes: Sequence[Axis],
    steps: Mapping[Axis, int] | None = None,
    window: Window | None = None,
) -> Iterator[Origin]:
    """Loops over the tiles of `axes`, within the window. An axis that `steps` lacks steps by 1."""
    sizes, spans = steps or {}, window.spans if window else {}
    return nested(axes, lambda axis: tiles(ib, axis, sizes.get(axis, 1), spans.get(axis)))


def nested(axes: Sequence[Axis], loop: Callable[[Axis], Iterator[Tile]]) -> Iterator[Origin]:
    """Nests one loop for each axis, outermost first."""
    if not axes:
        yield {}
        return
    for tile in loop(axes[0]):
        for inner in nested(axes[1:], loop):
            yield {axes[0]: tile, **inner}
