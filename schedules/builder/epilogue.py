"""A tile's epilogue: applies a stage's formula to vectors of totals, and stores the results."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice

from tvm import ir

from tilewright.schedules.analysis import Axis, Stage, Term
from tilewright.schedules.analysis.settle import settled
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.backend import Backend, broadcast, element_type, lane_count
from tilewright.schedules.builder.formula import evaluate, has_polynomial
from tilewright.schedules.builder.integers import floor_power_of_two
from tilewright.schedules.builder.loops import loop_nest
from tilewright.schedules.builder.site import Lanes, Site
from tilewright.schedules.builder.transfer import Writer, pieces

# Beyond this many operations (a tanh, say), one copy of the formula for each of a tile's 16 to 24
# vectors would be most of the kernel's code, and a loop's overhead is small beside it.
MAX_UNROLLED_OPERATIONS = 18

Totals = Iterable[tuple[Lanes, ir.Expr]]

_Groups = dict[tuple[int, ...], list[tuple[Lanes, ir.Expr]]]
"""The vectors of each iteration of an epilogue's loops, by its place along their axes."""

_PLAIN_LEAVES = ("const", "variable", "counter", "axis", "read")
"""Their values follow from a lane's place alone."""


def value_at(
    site: Site,
    formula: Term,
    lanes: Lanes,
    total: ir.Expr | None = None,
    known: Mapping[Term, ir.Expr] | None = None,
) -> ir.Expr:
    """A formula on one vector."""

    def leaf(term: Term) -> ir.Expr:
        if term.op == "read":
            return site.read(term.value, lanes)
        if term.op == "reread":
            return site.initial_value(term.value, lanes, term.dtype)
        return positions(site, term.value, lanes, term.dtype) if term.op == "axis" else total

    def is_shared(gather: Term) -> bool:
        """As when the lanes are the channels of one pixel."""
        (computed, regular), points = gather.args, [point for point in lanes if point is not None]
        varying = {a for p in points for a in p if len({q.get(a, 0) for q in points}) > 1}
        is_plain = all(t.args or t.op in _PLAIN_LEAVES for t in computed.nodes())
        is_apart = varying <= regular.axes() - computed.axes()
        return is_plain and is_apart and lanes[0] is not None and not site.is_wrapped

    return evaluate(site.ib, formula, leaf, known or {}, is_shared)


def write(site: Site, writer: Writer, stage: Stage, totals: Totals, starts_from_bias: bool) -> None:
    """Gives the writer each vector's result. A stage without a reduction has None for totals."""
    ib = site.ib
    for group in _side_by_side(totals, stage.value, ib.backend):
        lanes = [point for own, _ in group for point in own]
        total = group[0][1]
        if len(group) > 1 and total is not None:
            total = ib.pick([(v, i % lane_count(v)) for own, v in group for i in range(len(own))])
        known = {stage.bias_add: total} if starts_from_bias and stage.bias_add else {}
        value = value_at(site, stage.value, lanes, total, known)
        for number, (own, _) in enumerate(group):
            places = range(number * len(own), (number + 1) * len(own))
            is_whole = len(group) == 1 or lane_count(value) == 1
            part = value if is_whole else ib.pick([(value, i) for i in places])
            writer.write(site.elements(stage.output, own), part)


def _side_by_side(
    totals: Totals, formula: Term, backend: Backend
) -> Iterator[Sequence[tuple[Lanes, ir.Expr]]]:
    """Groups of equally long vectors, in powers of two, to evaluate as one.

    A polynomial's operations then alternate, so that none waits for the one before. A lookup of
    bytes costs the same however few of a register's lanes it has.
    """
    fewest = backend.interleaved_vectors if has_polynomial(formula) else 1
    has_lookup = any(table.of_bytes for table in formula.leaves("look_up"))
    for length, alike in groupby(totals, key=lambda pair: len(pair[0])):
        most = max(fewest, floor_power_of_two(max(has_lookup * backend.lookup_lanes // length, 1)))
        while group := [*islice(alike, most)]:
            yield from (group[start:][:size] for start, size in pieces(0, len(group), most, False))


def finish(
    site: Site, stage: Stage, totals: Totals, starts_from_bias: bool, across: Sequence[Axis] = ()
) -> None:
    """Stores a tile's results.

    `starts_from_bias` says that the totals were started from the read in `Stage.bias_add`. A long
    formula is built once, in loops over the axes `across`, along which the vectors must repeat
    evenly.
    """
    if stage.value.leaves("axis"):
        ranges = {axis: tile.reach for axis, tile in site.origin.items()}
        stage = replace(stage, value=settled(stage.value, ranges))
    if across and is_long(stage.value):
        _finish_in_loops(site, stage, totals, starts_from_bias, across)
        return
    writer = Writer(site.ib)
    write(site, writer, stage, totals, starts_from_bias)
    writer.flush()


def is_long(formula: Term, most: int = MAX_UNROLLED_OPERATIONS) -> bool:
    """Whether so much follows from the total that it is better built once, in a loop."""
    varying = {term for term in formula.nodes() if term.op == "total"}
    for term in formula.nodes():
        if varying.intersection(term.args):
            varying.add(term)
    # Half arithmetic is asked for to gain speed, and a loop would add a quarter to a polynomial.
    free = sum((term.op, term.dtype) == ("mul", "float16") for term in varying)
    return len(varying) - free > most


def _finish_in_loops(
    site: Site, stage: Stage, totals: Totals, starts_from_bias: bool, across: Sequence[Axis]
) -> None:
    ib = site.ib
    groups: _Groups = defaultdict(list)
    for lanes, total in totals:
        groups[tuple(_corner(lanes, axis) for axis in across)].append((lanes, total))
    if has_polynomial(stage.value):
        groups = _merged(groups, ib.backend.interleaved_vectors)
    for group in groups.values():
        group.sort(key=lambda pair: [_corner(pair[0], axis) for axis in site.origin])
    first = groups[min(groups)]
    width = max(len(lanes) for lanes, _ in first)
    on_stack = ib.allocate(element_type(first[0][1]), len(groups) * len(first) * width)
    for i, (lanes, total) in enumerate(pair for key in sorted(groups) for pair in groups[key]):
        ib.store(on_stack, i * width, broadcast(total, len(lanes)))
    corners = [sorted({key[i] for key in groups}) for i in range(len(across))]
    steps = [Axis(axis.name, len(places)) for axis, places in zip(across, corners, strict=True)]
    for step in loop_nest(ib, steps):
        moved = {}
        for axis, places, iteration in zip(across, corners, step.values(), strict=True):
            tile, spacing = site.origin[axis], places[:2][-1]
            low, high = tile.range[0], tile.range[1] + places[-1]
            size = tile.size - places[-1]
            start = tile.start + iteration.start * spacing
            moved[axis] = replace(tile, start=start, size=size, range=(low, high))
        number = sum(step[axis].start * ordinal(steps)[axis] for axis in steps)
        vectors = []
        for i, (lanes, _) in enumerate(first):
            vectors.append(
                (lanes, ib.load(on_stack, (number * len(first) + i) * width, len(lanes)))
            )
        finish(site.at(moved), stage, vectors, starts_from_bias)


def _merged(groups: _Groups, most: int) -> _Groups:
    """Joins neighbours along the last axis evenly, into groups of up to `most` vectors."""
    places, size = sorted({key[-1] for key in groups}), len(groups[min(groups)])
    count = max(n for n in range(1, max(most // size, 1) + 1) if len(places) % n == 0)
    merged: _Groups = defaultdict(list)
    for (*outer, last), group in groups.items():
        merged[*outer, places[places.index(last) // count * count]] += group
    return merged


def _corner(lanes: Lanes, axis: Axis) -> int:
    return (lanes[0] or {}).get(axis, 0)


def positions(site: Site, axis: Axis, lanes: Lanes, dtype: str) -> ir.Expr:
    """Each lane's place along an axis, or one scalar if they share it."""
    ib, backend = site.ib, site.ib.backend
    distances = [(point or {}).get(axis, 0) for point in lanes]
    if len(set(distances)) == 1:
        return ib.bind(backend.cast(ib.index(site.position(axis, {axis: distances[0]})), dtype))
    steps = ib.pick([(backend.constant(distance, dtype), 0) for distance in distances])
    start = ib.bind(backend.cast(ib.index(site.position(axis, {})), dtype))
    return ib.bind(broadcast(start, len(distances)) + steps)
