"""Looks for a point at which a definition reads or writes outside a tensor.

Each index is evaluated over its axes. One that rests on data has been clamped instead, and one that
rests on a table or a setting is the operator's own to keep inside.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod

import numpy as np

from tilewright.artifact.dtypes import is_float
from tilewright.artifact.sizes import resolved
from tilewright.ir.dim import as_dim
from tilewright.schedules.analysis.access import Int, Term, Use
from tilewright.schedules.analysis.indices import interval
from tilewright.schedules.analysis.supported import Unsupported

SAMPLE_SIZE = 5
"""About what each run-time size is taken to be."""
_MAX_POINTS = 1 << 14  # beyond it, only the ends of long axes are tried

_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "mod": np.fmod,
    "floordiv": np.floor_divide,
    "floormod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
    "bitnot": np.invert,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "select": np.where,
    "cast": np.asarray,
}


def check_bounds(uses: Sequence[Use], sizes: Mapping[str, int]) -> None:
    """`sizes` has a value for the variable of each run-time size."""
    for use in uses:
        for axis, (index, extent) in enumerate(zip(use.indices, use.shape, strict=True)):
            if _is_plainly_inside(index, extent):
                continue
            guards = _bearing_on(index, use.conditions)
            values = _evaluated([index, *guards], sizes)
            if values is None:
                continue
            place, *hold = np.broadcast_arrays(*values)
            size = resolved(as_dim(extent), sizes)
            outside = place[np.all([(place < 0) | (place >= size), *hold], axis=0)]
            if outside.size:
                raise Unsupported(
                    f"an index of {outside.flat[0]} on axis {axis} of {use.name!r}, "
                    f"whose size is {size}"
                )


def _is_plainly_inside(index: Term, extent: Int) -> bool:
    low, high = interval(index)
    return isinstance(extent, int) and low >= 0 and high < extent


def _comparisons(condition: Term) -> Iterator[Term]:
    if condition.op == "and":
        for side in condition.args:
            yield from _comparisons(side)
    else:
        yield condition


def _bearing_on(index: Term, conditions: Sequence[Term]) -> list[Term]:
    """The comparisons that may keep an index inside: all but those on unrelated axes alone."""
    axes = {c: c.axes() for condition in conditions for c in _comparisons(condition)}
    related = index.axes()
    for _ in axes:
        related = related.union(*(own for own in axes.values() if own & related))
    return [c for c, own in axes.items() if not related or not own or own & related]


def _can_evaluate(term: Term, sizes: Mapping[str, int]) -> bool:
    if is_float(term.dtype):
        return False
    if term.op == "variable":
        return term.value.name in sizes
    return term.op in ("const", "axis") or term.op in _OPERATIONS


@np.errstate(all="ignore")
def _evaluated(terms: Sequence[Term], sizes: Mapping[str, int]) -> list[np.ndarray] | None:
    """Each term over a grid, which has a dimension for each axis."""
    nodes = Term("all", "bool", tuple(terms)).nodes()[:-1]
    if not all(_can_evaluate(node, sizes) for node in nodes):
        return None
    extents = {n.value: resolved(as_dim(n.value.extent), sizes) for n in nodes if n.op == "axis"}
    most = (
        _MAX_POINTS if prod(extents.values()) <= _MAX_POINTS else _MAX_POINTS ** (1 / len(extents))
    )
    samples = [_positions(extent, int(most)) for extent in extents.values()]
    grid = dict(zip(extents, np.ix_(*samples), strict=True))
    values: dict[Term, np.ndarray] = {}
    for node in nodes:
        if node.args:
            value = _OPERATIONS[node.op](*(values[arg] for arg in node.args))
        elif node.op == "variable":
            value = np.array(sizes[node.value.name])
        else:
            value = np.array(node.value) if node.op == "const" else grid[node.value]
        values[node] = np.asarray(value).astype(node.dtype)
    return [values[term] for term in terms]


def _positions(extent: int, most: int) -> np.ndarray:
    if extent <= most:
        return np.arange(extent)
    return np.r_[: most // 2, extent - most // 2 : extent]
