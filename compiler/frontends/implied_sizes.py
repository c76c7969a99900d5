"""Finds the open sizes that a model itself fixes, such as a head's width, or total = past + new.

The model is first read with no bounds on the sizes that lack a range. Where one of its conditions
is an equation that gives such a size, it is read again with that formula.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from tilewright.artifact.sizes import Call, Dim, Name, Symbolic, ranges_of, replaced
from tilewright.errors import Error
from tilewright.frontends.inputs import DeclaredShape, OpenSizes
from tilewright.ir import Graph, Shape
from tilewright.ir.conditions import Precondition, needed, noting_conditions, require
from tilewright.options import Ranges


def with_sizes_read(read: Callable[[Mapping[str, Any]], Graph], ranges: Ranges) -> Graph:
    """`read(ranges)`, with the conditions that it requires, and the sizes that those imply."""

    def attempt(more: Mapping[str, object]) -> Graph:
        with noting_conditions() as noted:
            graph = read({**ranges, **more})
        return replace(graph, assumed=tuple(dict.fromkeys(noted)))

    try:
        return attempt({})
    except OpenSizes as error:
        lack = error
    try:
        conditions = attempt({name: Symbolic.named(name) for name in lack.names}).conditions
    except Error:
        raise lack from None
    found = _solutions(conditions, lack.names)
    if len(found) < len(lack.names):
        raise OpenSizes(lack.shapes, [*lack.known, *found])
    return attempt({name: str(formula) for name, formula in found.items()})


def note_declared(declared: DeclaredShape, shape: Shape, ranges: Mapping[str, object]) -> None:
    """An output's declared shape also says what a size with no range is. Exporters write the
    numbers of their example there, so only a formula counts."""
    for name, size in zip(declared, shape, strict=False):
        if isinstance(sought := ranges.get(str(name)), Symbolic) and isinstance(size, Symbolic):
            require(needed(sought, "==", size))


def _solutions(conditions: Iterable[Precondition], names: list[str]) -> dict[str, Dim]:
    """Each is a sum in which nothing is subtracted, so that total = past + new gives the total."""
    found: dict[str, Dim] = {}
    for need in conditions:
        match [*getattr(need.condition, "terms", {}).items()]:
            case [((Call("==", a, b),), 1)]:
                gap = replaced(a - b, found)
                for name in (name for name in names if name in ranges_of([gap])):
                    if (formula := _solution(gap, name)) is not None:
                        found = {n: replaced(dim, {name: formula}) for n, dim in found.items()}
                        found[name] = formula
                        break
    return found


def _solution(gap: Dim, name: str) -> Dim | None:
    """The size that makes `gap` 0."""
    assert isinstance(gap, Symbolic)
    times = gap.terms.get((Name(name, gap.ranges[name]),), 0)
    rest = Symbolic.named(name, gap.ranges[name]) * times - gap
    if not times or name in ranges_of([rest]) or rest % times != 0:
        return None
    formula = rest // times
    coefficients = formula.terms.values() if isinstance(formula, Symbolic) else [formula]
    return formula if min(coefficients) > 0 else None
