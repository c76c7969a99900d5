"""What operators and readers need of run-time sizes, where the bounds cannot prove it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, zip_longest

import numpy as np

from tilewright.artifact.sizes import (
    MAX_GRID,
    Bounds,
    Dim,
    Relation,
    Undecided,
    compared,
    on_grid,
    resolved,
    surely,
)
from tilewright.errors import Error
from tilewright.ir.context import holding

_WORDS = {
    "==": "equal",
    "!=": "not be",
    "<=": "be at most",
    "<": "be less than",
    ">=": "be at least",
}


@dataclass(frozen=True)
class Precondition:
    """A condition on run-time values that must hold before any call. Test them in order."""

    condition: Dim
    message: str


_noted: ContextVar[list[Precondition] | None] = ContextVar("noted", default=None)


def needed(a: Dim, relation: Relation, b: Dim) -> list[Precondition]:
    """Nothing, if the bounds prove it."""
    condition = compared(a, relation, b)
    return [] if condition == 1 else [Precondition(condition, f"{a} must {_WORDS[relation]} {b}")]


def multiple_needed(size: Dim, factor: int) -> list[Precondition]:
    message = f"{size} must be a multiple of {factor}"
    return [Precondition(need.condition, message) for need in needed(size % factor, "==", 0)]


def differ(a: Dim, b: Dim) -> bool:
    """Whether no run-time sizes make them equal."""
    return surely(a, "!=", b)


def agreed(sizes: Iterable[Dim]) -> Dim:
    """The simplest of sizes that must be equal, whatever their order."""
    return min(sizes, key=lambda size: (not isinstance(size, int), len(str(size)), str(size)))


def equal_sizes(shape: Sequence[Dim], wanted: Sequence[Dim]) -> list[Precondition]:
    return [n for a, b in zip(shape, wanted, strict=True) for n in needed(a, "==", b)]


def agreeing(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    """Whether two shapes, of which one broadcasts to the other, have the same elements."""
    return len(a) == len(b) and all((x == 1) == (y == 1) for x, y in zip(a, b, strict=True))


def broadcast_shapes(*shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    """As NumPy's. A run-time size never stretches, even where it is 1."""
    columns = [{*sizes} - {1} for sizes in zip_longest(*(s[::-1] for s in shapes), fillvalue=1)]
    result = [agreed(sizes or [1]) for sizes in columns]
    for whole, sizes in zip(result, columns, strict=True):
        if any(differ(size, whole) for size in sizes) or surely(whole, "<", 0):
            raise ValueError(f"cannot broadcast {' and '.join(str([*s]) for s in shapes)}")
    return tuple(result[::-1])


def broadcast_conditions(shape: Sequence[Dim], whole: Sequence[Dim]) -> list[Precondition]:
    pairs = zip(shape[::-1], whole[::-1], strict=False)
    return [need for a, b in pairs if a != 1 for need in needed(a, "==", b)]


def noting_conditions() -> AbstractContextManager[list[Precondition]]:
    """Gathers what a reader requires, which may belong to no operator that is left."""
    return holding(_noted, [])


def require(conditions: Iterable[Precondition]) -> None:
    """Makes them conditions of the graph that is being read."""
    for need in conditions:
        if need.condition == 0:
            raise Error(need.message)
        if (noted := _noted.get()) is None:
            raise Undecided(need.message)
        noted.append(need)


def require_order(message: str, *sizes: Dim) -> None:
    """Requires that none of them is above the next."""
    conditions = (compared(a, "<=", b) for a, b in pairwise(sizes))
    require(Precondition(condition, message) for condition in conditions if condition != 1)


def nearest_sizes(
    ranges: Mapping[str, Bounds], conditions: Sequence[Precondition], about: Mapping[str, int]
) -> dict[str, int] | None:
    """Sizes that meet the conditions, each at `about` or as little above or else below as will do.

    None if there are none nearby.
    """
    wanted = {name: min(max(about[name], low), high) for name, (low, high) in ranges.items()}
    if all(resolved(need.condition, wanted) for need in conditions):
        return wanted
    names = [n for n in ranges if any(n in getattr(c.condition, "ranges", ()) for c in conditions)]
    reach = int((16 * MAX_GRID) ** (1 / max(len(names), 1))) // 2
    axes = {}
    for name in names:
        (low, high), own = ranges[name], wanted[name]
        above = range(own, min(own + reach, high) + 1)
        axes[name] = np.array([*above, *range(own - 1, max(own - reach, low) - 1, -1)])
    holds = reduce(np.logical_and, (on_grid(need.condition, axes) for need in conditions))
    if not len(found := np.argwhere(holds)):
        return None
    nearest = found[found.sum(1).argmin()]
    return wanted | {name: int(axes[name][i]) for name, i in zip(names, nearest, strict=True)}
