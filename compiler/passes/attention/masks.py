"""Makes the operator's mask as small as it can be, and turns what positions decide into keys.

A row whose keys are all hidden must stay as it was. With -∞ it has no result, but with a finite
fill it is the mean of all the values, later ones too. So a finite fill becomes `causal` only where
every query sees a key.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import product
from math import inf, isnan
from typing import NamedTuple

import numpy as np

from tilewright.artifact.sizes import surely
from tilewright.ir import Dim, Shape, Value, apply, constant, reapply
from tilewright.ops import Binary, Select, Unary
from tilewright.ops.base.pointwise import Pointwise
from tilewright.ops.cast import converted
from tilewright.passes.attention.chain import Mask
from tilewright.passes.attention.layouts import Layout
from tilewright.passes.attention.positions import Band, band_of
from tilewright.passes.patterns import is_function, number_of

_ABSORBING = -1e30
"""Added to a score of up to 1e22, this or less gives itself."""
_MAX_DEPTH = 6
"""Of the pointwise operators that a broadcast is moved past."""


class Masking(NamedTuple):
    inputs: list[Value]
    keys: dict[str, object]


def masking(masks: Sequence[Mask], shape: Shape, dtype: str) -> Masking | None:
    """For scores of `shape`. None if the operator cannot take them."""
    if any(mask.fill is not None and (isnan(mask.fill) or mask.fill == inf) for mask in masks):
        return None
    terms = [_as_choice(_regrouped(mask, shape)) for mask in masks]
    if len(terms) > 1 and any(term.fill is not None and term.fill > _ABSORBING for term in terms):
        return None
    terms, keys = _without_band(_in_any_order(masks, terms), *shape[2:])
    parts, other_keys = _without_band([p for term in terms for p in _parts(term)], *shape[2:])
    if other_keys and not keys:
        terms, keys = parts, other_keys
    if not terms:
        return Masking([], keys)
    if all(term.fill == -inf for term in terms) or (len(terms) == 1 and terms[0].fill is not None):
        fill = {} if terms[0].fill == -inf else {"fill": terms[0].fill}
        return Masking([_combined("and", [term.value for term in terms])], keys | fill)
    return Masking([_sum(terms, dtype)], keys)


def _in_any_order(masks: Sequence[Mask], terms: Sequence[Mask]) -> list[Mask]:
    """A finite fill replaces what earlier masks did to a score, so they become one mask."""
    result: list[Mask] = []
    for mask, term in zip(masks, terms, strict=True):
        if result and mask.fill not in (None, -inf):
            choices = _sum(result, "float32"), constant(np.array([mask.fill], np.float32))
            result = [Mask(apply(Select, term.value, *choices), term.shape)]
        else:
            result.append(term)
    return result


def _sum(terms: Sequence[Mask], dtype: str) -> Value:
    """In float32, unless it is one mask of `dtype`."""
    added = [*map(_as_added, terms)]
    if len(added) > 1 or added[0].dtype != dtype:
        added = [converted(v, "float32") for v in added]
    return _combined("add", added)


def _combined(function: str, values: Sequence[Value]) -> Value:
    return reduce(partial(apply, Binary, function=function), values)


def _regrouped(mask: Mask, shape: Shape) -> Mask:
    """It then broadcasts to `shape`, and has its rank."""
    layout = _narrow_layout(mask.value, _MAX_DEPTH).broadcast(mask.shape)
    outer = layout.reshaped((*shape[:3], layout.shape[-1]))
    return Mask(outer.narrowed().value(), shape, mask.fill)


def _narrow_layout(value: Value, depth: int) -> Layout:
    """Of the same elements, computed once for all the places that repeat them."""

    def start(root: Value) -> Layout:
        narrow = root
        if root.data is not None:
            narrow = _narrow_constant(root)
        elif isinstance(root.operator, Pointwise) and depth and root.shape:
            inputs = [_narrow_layout(v, depth - 1).narrowed().value() for v in root.inputs]
            if (made := reapply(root.operator, *inputs)).shape != root.shape:
                narrow = made
        return Layout.dense(narrow).broadcast(root.shape)

    return Layout.of(value, start=start)


def _narrow_constant(value: Value) -> Value:
    data = value.data
    assert data is not None
    for axis in range(data.ndim):
        if data.shape[axis] > 1 and (data == (first := data.take([0], axis))).all():
            data = first
    return value if data is value.data else constant(data)


def _as_choice(mask: Mask) -> Mask:
    """An added mask as bools, where that is the same."""
    if mask.fill is not None:
        return mask
    layout = Layout.of(mask.value)
    root, seen, fill = layout.root, None, None
    if root.data is not None:
        fill, seen = float(root.data.min()), constant(root.data == 0)
        fill = fill if ((root.data == 0) | (root.data == fill)).all() else None
    elif isinstance(root.operator, Select) and root.inputs[0].shape == root.shape:
        seen, (a, b) = root.inputs[0], map(number_of, root.inputs[1:])
        fill = b if a == 0 else a if b == 0 else None
        seen = seen if a == 0 else apply(Unary, seen, function="not")
    if seen is None or fill is None or not fill <= _ABSORBING:
        return mask
    return Mask(Layout(seen, layout.axes).value(), mask.shape, fill)


def _as_added(mask: Mask) -> Value:
    if mask.fill is None:
        return mask.value
    return apply(Select, mask.value, *(constant(np.array([x], np.float32)) for x in (0, mask.fill)))


def _parts(mask: Mask, depth: int = _MAX_DEPTH) -> Iterator[Mask]:
    """Masks that together do what it does."""
    layout = Layout.of(mask.value)
    function = "add" if mask.fill is None else "and" if mask.fill == -inf else None
    if not (function and depth and is_function(function, layout.root)):
        yield mask
        return
    for source in layout.root.inputs:
        whole = Layout.dense(source).broadcast(layout.root.shape).value()
        part = mask._replace(value=Layout(whole, layout.axes).value())
        yield from _parts(_as_choice(_regrouped(part, mask.shape)), depth - 1)


def _without_band(terms: Sequence[Mask], m: Dim, n: Dim) -> tuple[list[Mask], dict[str, object]]:
    """Leaves out the masks that hide nothing, and those that keys can stand for."""
    bands = {term: band_of(term.value, m, n) for term in terms}
    terms = [t for t in terms if not (band := bands[t]) or band[:2] != (None, None)]

    def hides(term: Mask, band: Band) -> bool:
        fill = band.hidden if term.fill is None else term.fill
        is_alone = len(terms) == 1 and _has_no_empty_row(band, m, n)
        return fill == -inf or (fill <= _ABSORBING and is_alone)

    hiding = [(term, band) for term in terms if (band := bands[term]) and hides(term, band)]
    for (first, causal), (second, window) in product(hiding, repeat=2):
        if window.ahead is causal.behind is None and (
            keys := _keys(causal._replace(behind=window.behind), m, n)
        ):
            return [term for term in terms if term not in (first, second)], keys
    for first, band in hiding:
        if keys := _keys(band, m, n):
            return [term for term in terms if term != first], keys
    return terms, {}


def _keys(band: Band, m: Dim, n: Dim) -> dict[str, object]:
    if band.ahead is None or not (band.ahead == n - m or isinstance(band.ahead, int)):
        return {}
    keys: dict[str, object] = {
        "causal": True,
        "offset": None if band.ahead == n - m else band.ahead,
    }
    if band.behind is None:
        return keys
    window = band.ahead + band.behind + 1
    return keys | {"window": window} if isinstance(window, int) and window > 0 else {}


def _has_no_empty_row(band: Band, m: Dim, n: Dim) -> bool:
    reaches_keys = band.behind is None or surely(m - band.behind, "<=", n)
    return band.ahead is not None and surely(band.ahead, ">=", 0) and reaches_keys
