"""Sorts a flat graph's values into its branches and loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from tilewright.ir.control import Carried, Choice, Control, Loop, Row
from tilewright.ir.order import in_order

if TYPE_CHECKING:
    from tilewright.ir.graph import Value


class Region(NamedTuple):
    number: int
    """Of its operators."""
    branch: int
    """Which input of the choices it computes. 0 is a loop's body."""


Path = tuple[Region, ...]
"""Outermost first."""


@dataclass(frozen=True, eq=False)
class Branching:
    choices: list[Value]
    bodies: tuple[Body, Body]
    """For true, and for false."""


@dataclass(frozen=True, eq=False)
class Looping:
    loop: Value
    body: Body

    @property
    def operator(self) -> Loop:
        assert isinstance(self.loop.operator, Loop)
        return self.loop.operator

    @property
    def operands(self) -> tuple[Sequence[Value], Sequence[Value], Sequence[Value]]:
        """The variables' first values, their next ones, and the rows to stack."""
        count, inputs = len(self.operator.places), self.loop.inputs
        return inputs[:count], inputs[count : 2 * count], inputs[2 * count :]


Body = list["Value | Branching | Looping"]
"""In the order that they run."""


def find_paths(values: Sequence[Value], results: Iterable[Value]) -> dict[Value, Path]:
    """Each is as deep in branches as its users let it be, and in no loop that keeps it fixed."""
    loops: dict[Value, frozenset[int]] = {}
    for value in values:
        own = frozenset[int]().union(*(loops[source] for source in value.inputs))
        if isinstance(value.operator, Carried | Row):
            own |= {value.operator.number}
        loops[value] = own - {value.operator.number} if isinstance(value.operator, Loop) else own
    paths: dict[Value, Path] = dict.fromkeys(results, ())
    for value in reversed(values):
        paths[value] = path = _hoisted(paths[value], loops[value])
        for place, source in enumerate(value.inputs):
            used = path + _region_of_input(value, place)
            pairs = zip(used, paths.get(source, used), strict=False)
            paths[source] = tuple(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return paths


def _hoisted(path: Path, loops: frozenset[int]) -> Path:
    for depth, region in enumerate(path):
        if not region.branch and loops.isdisjoint(inner.number for inner in path[depth:]):
            return path[:depth]
    return path


def _region_of_input(value: Value, place: int) -> Path:
    operator = value.operator
    if isinstance(operator, Choice) and place:
        return (Region(operator.number, place),)
    if isinstance(operator, Loop) and place >= len(operator.places):
        return (Region(operator.number, 0),)
    return ()


def nested(values: Sequence[Value], paths: dict[Value, Path], depth: int = 0) -> Body:
    """`values` are in order, and their paths agree up to `depth`."""
    if not any(isinstance(value.operator, Control) for value in values):
        return list(values)

    def group_of(value: Value) -> Value | int:
        if len(paths[value]) > depth:
            return paths[value][depth].number
        return value.operator.number if isinstance(value.operator, Choice | Loop) else value

    groups, members = {value: group_of(value) for value in values}, defaultdict(list)
    for value, group in groups.items():
        members[group].append(value)

    def sources(group: Value | int) -> Iterator[Value | int]:
        read = (source for value in members[group] for source in value.inputs)
        return (groups[source] for source in read if groups.get(source, group) != group)

    def item(group: Value | int) -> Value | Branching | Looping:
        if not isinstance(group, int):
            return group
        loop, first, second = (
            nested([v for v in members[group] if region in paths[v]], paths, depth + 1)
            for region in (Region(group, branch) for branch in range(3))
        )
        own = [value for value in members[group] if len(paths[value]) == depth]
        is_loop = isinstance(own[0].operator, Loop)
        return Looping(own[0], loop) if is_loop else Branching(own, (first, second))

    return [*map(item, in_order(members, sources))]
