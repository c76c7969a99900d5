"""Reading an image between its pixels, at positions that come from data."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm import ir, tirx

from tilewright.ops.arithmetic.approximations import number


class Weighted(NamedTuple):
    """One pixel along one axis."""

    index: ir.Expr
    weight: ir.Expr | None = None
    """None stands for 1."""
    is_inside: ir.Expr | None = None
    """If this is false, the pixel counts as 0."""


def limited(x: ir.Expr, low: ir.Expr | float, high: ir.Expr | float) -> ir.Expr:
    """NaN gives `low`, so the result can always be cast to an index."""
    low, high = (number(end) if isinstance(end, int | float) else end for end in (low, high))
    x = tirx.Select(x > low, x, low)
    return tirx.Select(x < high, x, high)


def cubic_weights(fraction: ir.Expr, a: float) -> list[ir.Expr]:
    """Of the four pixels around a position, by Keys's filter. They are exact at a whole one."""

    def pair(t: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        rest = 1.0 - t
        return t * a * (rest * rest), rest * (1.0 + t - t * t * (a + 2))

    return [*pair(fraction), *pair(1.0 - fraction)[::-1]]


def blended(pixel: Callable[..., ir.Expr], axes: Sequence[Sequence[Weighted]]) -> ir.Expr:
    """The weighted sum over some pixels along each axis. `pixel` takes an index for each."""
    if not axes:
        return pixel().astype("float32")
    total = None
    for index, weight, is_inside in axes[0]:
        term = blended(lambda *rest, index=index: pixel(index, *rest), axes[1:])
        term = term if is_inside is None else tirx.Select(is_inside, term, number(0))
        term = term if weight is None else term * weight
        total = term if total is None else total + term
    return total
