"""Evaluates a mask that is made of positions alone, at a query and a key that are left open.

Such a mask depends only on the signs of a few formulas, such as `query + past - key`. That holds
for all run-time sizes, so it proves a mask causal where trying some sizes could not.
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from tilewright.artifact.sizes import Dim, Symbolic, compared, highest, replaced
from tilewright.ir import Value, constant
from tilewright.ir.graph import compute
from tilewright.ops import Binary, Cast, Reshape, Triangle
from tilewright.ops.base.pointwise import Pointwise
from tilewright.ops.base.viewing import ViewOperator
from tilewright.ops.range import Range, Sizes
from tilewright.passes.patterns import is_function, number_of

Index = tuple[Dim, ...]

_QUERY, _KEY = "query position", "key position"  # no model's size has a space in its name
_MAX_TESTS = 3
_MAX_VISITS = 200
_EXACT_FLOAT = 2**24
_GAPS = {
    "greater_equal": lambda a, b: a - b,
    "greater": lambda a, b: a - b - 1,
    "less_equal": lambda a, b: b - a,
    "less": lambda a, b: b - a - 1,
}


class Band(NamedTuple):
    """Query i sees key j if `-behind <= j - i <= ahead`. None is no limit."""

    ahead: Dim | None
    behind: Dim | None
    hidden: float
    """The mask's value elsewhere."""


class _Table(NamedTuple):
    """A value for each outcome of some tests, each of which is whether a formula is at least 0."""

    tests: tuple[Dim, ...]
    values: np.ndarray

    def at(self, outcomes: dict[Dim, int]) -> object:
        return self.values[tuple(outcomes[test] for test in self.tests)]


def band_of(mask: Value, queries: Dim, keys: Dim) -> Band | None:
    """Of a mask of rank 4 that is true, or 0, on a band of diagonals and constant elsewhere."""
    i, j = (
        0 if size == 1 else Symbolic.named(name, (0, max(highest(size) - 1, 0)))
        for name, size in ((_QUERY, queries), (_KEY, keys))
    )
    others = (Symbolic.named(f"axis {axis}") for axis in range(2))
    table = _Evaluator().table(mask, _within(mask, (*others, i, j)))
    if table is None:
        return None
    is_seen = table.values if mask.dtype == "bool" else table.values == 0
    if is_seen.all():
        return Band(None, None, 0.0)
    hidden = np.unique(table.values[~is_seen])
    if is_seen.sum() != 1 or len(hidden) != 1:
        return None
    limits: dict[int, Dim] = {}
    for test, holds in zip(table.tests, np.argwhere(is_seen)[0], strict=True):
        gap = test if holds else -test - 1
        limit = replaced(gap, {_QUERY: 0, _KEY: 0})
        sign = next((sign for sign in (1, -1) if gap == limit + sign * (i - j)), None)
        if sign is None or sign in limits or any("axis " in n for n in getattr(limit, "names", ())):
            return None
        limits[sign] = limit
    return Band(limits.get(1), limits.get(-1), float(hidden[0]))


def _within(value: Value, index: Index) -> Index:
    """The index of the element that broadcasting puts at `index`."""
    own = index[len(index) - len(value.shape) :]
    return tuple(0 if size == 1 else i for size, i in zip(value.shape, own, strict=True))


def _source(value: Value, index: Index) -> Index | None:
    """For a view. A reshape may only add and drop axes of size 1."""
    (source,), operator = value.inputs, value.operator
    assert isinstance(operator, ViewOperator)
    if not isinstance(operator, Reshape):
        return _within(source, tuple(operator.source(index or (0,))))
    if [n for n in source.shape if n != 1] != [n for n in value.shape if n != 1]:
        return None
    places = (i for i, size in zip(index, value.shape, strict=True) if size != 1)
    return tuple(0 if size == 1 else next(places) for size in source.shape)


def _test(gap: Dim, below: object, above: object) -> _Table:
    """A test and its opposite are written alike, so that tables can share it."""
    values = np.array([below, above])
    if isinstance(known := compared(gap, ">=", 0), int):
        return _Table((), np.asarray(values[known]))
    opposite = -gap - 1
    return _Table((gap,), values) if str(gap) < str(opposite) else _Table((opposite,), values[::-1])


def _aligned(tables: list[_Table]) -> tuple[tuple[Dim, ...], list[np.ndarray]] | None:
    """All their tests, and each one's values for those."""
    tests = tuple(dict.fromkeys(test for table in tables for test in table.tests))
    if len(tests) > _MAX_TESTS:
        return None
    cases = [dict(zip(tests, bits, strict=True)) for bits in product((0, 1), repeat=len(tests))]
    return tests, [np.array([*map(t.at, cases)]).reshape((2,) * len(tests)) for t in tables]


class _Evaluator:
    def __init__(self) -> None:
        self._visits = 0

    def _is_spent(self) -> bool:
        self._visits += 1
        return self._visits > _MAX_VISITS

    def table(self, value: Value, index: Index) -> _Table | None:
        operator = value.operator
        if self._is_spent():
            return None
        if value.data is not None:
            return _diagonals(value.data, index)
        if isinstance(operator, ViewOperator):
            source = _source(value, index)
            return None if source is None else self.table(value.inputs[0], source)
        if isinstance(operator, Binary) and operator.function in _GAPS and not operator.quant:
            a, b = (self.formula(v, _within(v, index)) for v in value.inputs)
            if a is not None and b is not None:
                return _test(_GAPS[operator.function](a, b), False, True)
        if not isinstance(operator, Pointwise | Triangle) or operator.quant:
            return None
        tables = [self.table(source, _within(source, index)) for source in value.inputs]
        if isinstance(operator, Triangle):
            height = index[-1] - index[-2] - operator.diagonal
            tables.append(_test(height if operator.upper else -height, False, True))
        if None in tables or not (aligned := _aligned([*filter(None, tables)])):
            return None
        tests, arrays = aligned
        if isinstance(operator, Triangle):
            return _Table(tests, np.where(arrays[1], arrays[0], np.zeros((), value.dtype)))
        return _Table(tests, compute(replace(value, shape=(2,) * len(tests)), arrays))

    def formula(self, value: Value, index: Index) -> Dim | None:
        """For whole numbers, within a range that even float32 holds."""
        found = None if self._is_spent() else self._formula(value, index)
        is_wide = value.dtype in ("int32", "int64", "float32")
        if found is None or not is_wide or max(highest(found), highest(-found)) > _EXACT_FLOAT:
            return None
        return found

    def _formula(self, value: Value, index: Index) -> Dim | None:
        match value.operator:
            case None:
                return None if value.data is None else _affine(value.data, index)
            case Range(start=start, step=step):
                return start + step * index[0]
            case Sizes(values=values):
                return values[index[0]] if isinstance(index[0], int) else None
            case ViewOperator():
                source = _source(value, index)
                return None if source is None else self.formula(value.inputs[0], source)
            case Cast(keep_bits=False):
                return self.formula(value.inputs[0], index)
        sign = 1 if is_function("add", value) else -1 if is_function("subtract", value) else 0
        if not sign or value.operator.quant:
            return None
        a, b = (self.formula(source, _within(source, index)) for source in value.inputs)
        return None if a is None or b is None else a + sign * b


def _affine(data: np.ndarray, index: Index) -> Dim | None:
    """For a constant that counts along at most one axis."""
    numbers, places = data.ravel(), [i for i, n in zip(index, data.shape, strict=True) if n > 1]
    if len(places) > 1 or not numbers.size or not (abs(numbers) <= _EXACT_FLOAT).all():
        return None
    first, step = int(numbers[0]), int(numbers[1]) - int(numbers[0]) if places else 0
    is_affine = (numbers == first + step * np.arange(numbers.size)).all()
    return first + step * sum(places) if is_affine else None


def _diagonals(data: np.ndarray, index: Index) -> _Table | None:
    """For a constant that has one value, or matrices whose value changes at two diagonals."""
    if number_of(constant(data)) is not None:
        return _Table((), np.asarray(data.flat[0]))
    if not data.size:
        return None
    data, (i, j) = np.atleast_2d(data), (0, *index)[-2:]
    matrix = data[(0,) * (data.ndim - 2)]
    if not (data == matrix).all() or not (matrix[1:, 1:] == matrix[:-1, :-1]).all():
        return None
    levels = np.concatenate([matrix[:0:-1, 0], matrix[0]])
    changes = np.flatnonzero(levels[1:] != levels[:-1]) + 1
    if len(changes) > 2:
        return None
    place = j - i + len(matrix) - 1
    aligned = _aligned([_test(place - int(change), 0, change) for change in changes])
    return aligned and _Table(aligned[0], np.asarray(levels[np.maximum.reduce(aligned[1])]))
