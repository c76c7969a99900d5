"""Locates the elements that an access touches around a tile's origin."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import inf
from typing import NamedTuple

from tvm import ir

from tilewright.schedules.analysis.access import Access, Axis, Index, Int, Memory, Product, Term
from tilewright.schedules.builder.formula import scalar
from tilewright.schedules.builder.integers import Condition, all_of
from tilewright.schedules.builder.loops import Origin, Tile

Point = Mapping[Axis, int]
"""A constant distance from a tile's origin. An axis that it lacks is at the origin."""


@dataclass(frozen=True, eq=False)
class Row:
    """A run-time place in memory, which may be touched only where `condition` holds.

    Whatever lies between two elements of one row belongs to the same tensor.
    """

    memory: Memory
    base: Int
    condition: Condition = True


class Element(NamedTuple):
    row: Row
    column: int


def points(origin: Origin, axes: Sequence[Axis]) -> list[Point]:
    """A tile's points along some of its axes, the last one varying fastest."""
    distances = product(*(range(origin[axis].size) for axis in axes))
    return [dict(zip(axes, distance, strict=True)) for distance in distances]


def all_points(axes: Sequence[Axis]) -> list[Point]:
    """The points of whole axes, as a window's taps are."""
    return points({axis: Tile.at(0, axis.extent) for axis in axes}, axes)


class Patch:
    """An access at one origin. Guards are decided now wherever the origin's range allows."""

    def __init__(
        self,
        access: Access,
        origin: Origin,
        index_dtype: str,
        load: Callable[[Access, Point], ir.Expr] | None = None,
    ) -> None:
        """`load` gives the elements that the access's offset depends on, if there are any."""
        self._load = load
        self.access, self._origin, self._index_dtype = access, origin, index_dtype
        ranges = {axis: tile.range for axis, tile in origin.items()}
        held = [guard for tile in origin.values() for guard in tile.holds]
        self._guards = [(g, *g.range(ranges)) for g in access.guards if g not in held]
        for axis, tile in origin.items():
            if tile.stop is not None and axis in access.axes():  # its first position exists
                self._guards.append((Index({axis: -1}, -1).plus(tile.stop), 0, inf))
        self._rows: dict[Hashable, Row] = {}
        self._elements: dict[int, Element | None] = {}
        # One number tells apart the points that differ in any index: each has 64 bits of it.
        self._codes: dict[Axis, int] = defaultdict(int)
        indices = (form for index in (access.offset, *access.guards) for form in index.forms())
        for place, index in enumerate(indices):
            for axis, coefficient in index.coefficients.items():
                self._codes[axis] += coefficient << 64 * place

    def element(self, point: Point) -> Element | None:
        """None where a guard is known to fail."""
        code = 0
        for axis, distance in point.items():
            code += self._codes[axis] * distance
        if code not in self._elements:
            self._elements[code] = self._locate(point)
        return self._elements[code]

    def _locate(self, point: Point) -> Element | None:
        offset, undecided = self.access.offset, []
        for guard, low, high in self._guards:
            shift = _shift(guard, point)
            if high + shift < 0:
                return None
            if low + shift < 0:
                undecided.append(guard)
        forms = [*offset.forms()][1:] + [form for guard in undecided for form in guard.forms()]
        key = *undecided, *(_shift(form, point) for form in forms)
        if key not in self._rows:
            condition = all_of(self._value(guard, point) >= 0 for guard in undecided)
            base = self._start(offset) + self._parts(offset, point)
            self._rows[key] = Row(self.access.memory, base, condition)
        return Element(self._rows[key], offset.constant + _shift(offset, point))

    def offset(self) -> Int:
        """The access's offset at the origin, whatever its guards say."""
        return self._value(self.access.offset, {})

    def _start(self, index: Index) -> Int:
        terms = index.coefficients.items()
        return sum(self._origin[a].start * c for a, c in terms if c and a in self._origin)

    def _value(self, index: Index, point: Point) -> Int:
        known = index.constant + _shift(index, point)
        return self._start(index) + self._parts(index, point) + known

    def _parts(self, index: Index, point: Point) -> Int:
        def leaf(term: Term) -> Int:
            if term.op == "axis":
                return self._value(Index({term.value: 1}), point)
            assert self._load is not None
            return self._load(term.value, point)

        def formula(part: Term) -> ir.Expr:
            is_wide = any(read.memory.dtype == "int64" for read in part.leaves("read"))
            value = scalar(part, "int64" if is_wide else self._index_dtype, leaf)
            return value.astype(self._index_dtype)

        values: list[ir.Expr] = [
            coefficient * part.stride * self._value(part.index, point)
            if isinstance(part, Product)
            else coefficient * formula(part)
            for coefficient, part in index.parts
        ]
        return sum(values)


def _shift(index: Index, point: Point) -> int:
    return sum(index.coefficients.get(axis, 0) * distance for axis, distance in point.items())
