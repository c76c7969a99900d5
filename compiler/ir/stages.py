"""The pieces that an operator's TE definition is written with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from types import SimpleNamespace
from typing import TypeAlias

import numpy as np
from tvm import ir, te, tirx

from tilewright.artifact.sizes import Dim

Tensors = Mapping[str, te.Tensor]
Index: TypeAlias = ir.Expr | Dim
Axes = Mapping[str, Index]
"""Names and extents, in the order that the output lies in memory."""
At = SimpleNamespace
"""A point of a stage: one attribute for each axis."""


@dataclass(frozen=True)
class Selection:
    """Takes up to `count` of the points along a store's last axis, by falling integer `key`, and
    the first of equal ones first. `key` and `features` take a point's indices."""

    count: int
    key: Callable[..., ir.Expr]
    least: int | None = None
    """A point with a lower key is never taken."""
    features: Callable[..., Sequence[ir.Expr]] = lambda *index: ()
    """The float32 or int32 numbers that `conflict` needs of a point."""
    conflict: Callable[[Sequence[ir.Expr], Sequence[ir.Expr]], ir.Expr] | None = None
    """Whether a point that has been taken keeps out a later one."""


PANEL = 16
"""The columns of weights that lie side by side: a cache line of words."""
PER_WORD = {"uint4": 8, "int8": 4, "float16": 1, "float32": 1}
"""How many weights, from the low bits up, are in one element of a panel."""


@dataclass(frozen=True)
class PanelProduct:
    """Says that `total[..., m, n]` is the product of `a[..., m, k]` and weights in panels.

    `b`, `scale` and `zero_point` are `[..., n / PANEL, words or blocks, PANEL]`. A `uint8` in `a`
    counts as 128 less. If it `quantizes`, each block of `a` is first rounded to 127ths of its
    largest magnitude.
    """

    total: te.Tensor
    a: te.Tensor
    b: te.Tensor
    scale: te.Tensor | None
    zero_point: te.Tensor | None
    b_dtype: str
    usual_zero_point: int
    block: int
    quantizes: bool
    has_reduced_range: bool
    """Whether weights are within ±64, and no four of a column's are -64."""


@dataclass(frozen=True)
class Store:
    """Puts `values[i, j, ...]` at `output[place(i, j, ...)]`, if `where(i, j, ...)` holds.

    `values` has the axes that suit the maths, and `place` is the layout. Schedules can tile any
    axis that all indices are affine in. The quickest padding is
    `if_then_else(comparisons joined by and, tensor[...], constant)`, with a constant that leaves a
    reduction's total as it is. `where` must give comparisons joined by and.
    """

    values: te.Tensor
    place: Callable[..., Sequence[Index]] = lambda *index: index
    where: Callable[..., ir.Expr] | None = None
    update: Callable[[ir.Expr, ir.Expr], ir.Expr] | None = None
    """Makes it a scatter, which comes after the other stores. Each point in order turns the element
    at its place into `update(element, value)`. Each index there is an axis, or comes from data."""
    selection: Selection | None = None
    """Only the points that are taken are stored, and `place` gets each one's rank as its last
    index. The ranks that are left get -1."""
    product: PanelProduct | None = None
    """The only reduction of `values`, which reads its total at its own point."""
    variable: te.Tensor | None = None
    """A placeholder to store to instead, which later stores read. The stores then run in order, and
    their last axes, like its three, are a direction, a batch and any other."""
    reversals: tuple[bool, ...] | None = None
    """Says that its first axis is time: the stores that have this take turns at each step. For each
    direction, it is whether that starts from the last step."""


@dataclass(frozen=True)
class Requirement:
    """A condition on run-time sizes and `on_host` tensors that the wrapper checks."""

    condition: ir.Expr
    message: str


def by_name(axes: Axes, function: Callable[[At], object]) -> Callable:
    """`function`, taking its point as one index for each axis."""
    return lambda *index: function(At(**dict(zip(axes, index, strict=True))))


def stage(axes: Axes, value: Callable[[At], ir.Expr]) -> te.Tensor:
    return stage_by_index(axes, by_name(axes, value))


def stage_by_index(axes: Axes, value: Callable[..., ir.Expr]) -> te.Tensor:
    """`stage`, for a `value` that takes one index for each axis."""
    return te.compute(tuple(axes.values()), lambda *index: value(*index), varargs_names=list(axes))


def numbered(shape: Sequence[Index]) -> Axes:
    """Axes for a tensor whose own have no names."""
    return {f"axis{i}": extent for i, extent in enumerate(shape)}


def load(tensor: te.Tensor, at: At) -> ir.Expr:
    """An earlier stage with the same axes, at the same point."""
    return tensor(*vars(at).values())


def flattened(axes: Axes, at: At) -> Index:
    """The point's place along these axes, taken as one."""
    return reduce(lambda place, name: place * axes[name] + getattr(at, name), axes, 0)


def table(name: str, values: np.ndarray) -> te.Tensor:
    """The placeholder that `define` is given for one of the operator's `tables`."""
    return te.placeholder(values.shape, str(values.dtype), name)


def within(index: ir.Expr, extent: Dim, before: bool, after: bool) -> list[ir.Expr]:
    """The comparisons that keep `index` inside `extent`, on the sides that it can leave by."""
    return [index >= 0] * before + [index < extent] * after


def guarded(conditions: Sequence[ir.Expr], element: ir.Expr, outside: float) -> ir.Expr:
    """A tensor's `element` where all `conditions` hold, and `outside` elsewhere."""
    if not conditions:
        return element
    return tirx.if_then_else(tirx.all(*conditions), element, tirx.const(outside, element.ty.dtype))
