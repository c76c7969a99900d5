"""The way from the product of queries and keys, through a softmax, to the product with values."""

from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

import numpy as np

from tilewright.ir import Graph, Shape, Value, apply
from tilewright.ir.conditions import agreeing
from tilewright.ir.fields import FLOATS
from tilewright.ops import Cast, Gemm, Reduce, Reshape, Select, Softmax, Transpose, Unary
from tilewright.passes.patterns import factor_of, is_function, number_of, op, unviewed
from tilewright.passes.patterns import match as matched

_MAX_STEPS = 24
"""Between the first product and the softmax. Exporters write up to ten."""
_MAX_ADDS = 4
"""Either side of each may lead to the product, so the search doubles."""


class Mask(NamedTuple):
    value: Value
    shape: Shape
    """Of the scores where it meets them."""
    fill: float | None = None
    """None if it is added. Otherwise it holds bools, and this is the score where one is false."""


@dataclass(frozen=True)
class Scores:
    """`outer·tanh(inner·product)` if `outer` is given, or else `inner·product`. Then the masks."""

    product: Value
    inner: float
    steps: tuple[Value, ...]
    outer: float | None = None
    masks: tuple[Mask, ...] = ()

    def scaled(self, factor: float) -> "Scores | None":
        if factor != 1 and self.masks:
            return None
        if self.outer is None:
            return replace(self, inner=self.inner * factor)
        return replace(self, outer=self.outer * factor)

    def keys(self, factor: float) -> dict[str, object]:
        """The operator's, where `factor` has been taken out of the product's operands."""
        cap = 1.0 if self.outer is None else self.outer
        return {"scale": self.inner * factor * cap, "softcap": self.outer}


class Chain(NamedTuple):
    scores: Scores
    softmax: Value
    zero_rows: str
    product: Value
    is_flipped: bool
    """Whether the last product is vᵀ·softmaxᵀ."""
    steps: tuple[Value, ...]
    """The values from the softmax on, but for the last product."""

    def is_private(self, graph: Graph) -> bool:
        """Whether nothing else needs the scores. A test for hidden rows may, as it goes too."""
        inner = {*self.scores.steps, *self.steps}
        return all(user in inner or user is self.product for v in inner for user in graph.users[v])


def chain_of(product: Value) -> Chain | None:
    gemm = product.operator
    if not isinstance(gemm, Gemm) or not _is_bare(product) or gemm.alpha != 1:
        return None
    return _chain(product, 0, gemm.transpose_a) or _chain(product, 1, not gemm.transpose_b)


def _is_bare(value: Value) -> bool:
    gemm = value.operator
    is_bare = isinstance(gemm, Gemm) and not gemm.bias and gemm.activation == "none"
    return is_bare and value.dtype in FLOATS


def _chain(product: Value, side: int, is_transposed: bool) -> Chain | None:
    """`is_transposed` says that the operand's last axis is not the one that is summed."""
    value, steps = product.inputs[side], list[Value]()
    if is_transposed:
        while (
            isinstance(value.operator, Reshape) and value.shape[-2:] == value.inputs[0].shape[-2:]
        ):
            steps.append(value)
            (value,) = value.inputs
        *outer, row, column = range(len(value.shape))
        if not isinstance(value.operator, Transpose):
            return None
        if value.operator.axes != (*outer, column, row):
            return None
        steps.append(value)
        (value,) = value.inputs
    guarded = value = _past_views(value, steps)
    if isinstance(guarded.operator, Select) and number_of(guarded.inputs[1]) == 0:
        steps.append(guarded)
        value = _past_views(guarded.inputs[2], steps)
    softmax = value.operator
    if not isinstance(softmax, Softmax) or softmax.log or value.dtype not in FLOATS:
        return None
    if softmax.reduced_axes() != (len(value.shape) - 1,):
        return None
    scores = _scores(value.inputs[0], _MAX_STEPS, _MAX_ADDS)
    if not (scores := scores and scores.scaled(softmax.beta)):
        return None
    steps.append(value)
    zero_rows: str | None = "none"
    if guarded is not value:
        is_aligned = guarded.shape == value.shape
        zero_rows = _zero_rows(guarded.inputs[0], value, scores, steps) if is_aligned else None
    return Chain(scores, value, zero_rows, product, bool(side), tuple(steps)) if zero_rows else None


def _keeps_rows(value: Value) -> bool:
    if isinstance(value.operator, Cast):
        return value.dtype in FLOATS and value.inputs[0].dtype in FLOATS
    return isinstance(value.operator, Reshape) and value.shape[-1:] == value.inputs[0].shape[-1:]


def _past_views(value: Value, steps: list[Value]) -> Value:
    while _keeps_rows(value):
        steps.append(value)
        (value,) = value.inputs
    return value


def _scores(value: Value, steps: int, adds: int) -> Scores | None:
    if _is_bare(value):
        assert isinstance(value.operator, Gemm)
        return Scores(value, value.operator.alpha, (value,))
    found = _stepped(value, steps - 1, adds) if steps and adds >= 0 else None
    return found and replace(found, steps=(*found.steps, value))


def _stepped(value: Value, steps: int, adds: int) -> Scores | None:
    def before(source: Value, spent: int = 0) -> Scores | None:
        is_whole = agreeing(source.shape, value.shape)
        return _scores(source, steps, adds - spent) if is_whole else None

    def masked(scores: Scores, mask: Value, fill: float | None = None) -> Scores:
        return replace(scores, masks=(*scores.masks, Mask(mask, value.shape, fill)))

    if _keeps_rows(value):
        return _scores(value.inputs[0], steps, adds)
    if scaled := factor_of(value):
        return (found := before(scaled[0])) and found.scaled(scaled[1])
    if is_function("tanh", value) and (found := before(value.inputs[0])):
        return None if found.masks or found.outer is not None else replace(found, outer=1.0)
    if is_function("add", value):
        for source, mask in value.inputs, value.inputs[::-1]:
            if found := before(source, 1):
                return masked(found, mask)
    if is_function("subtract", value) and (found := before(value.inputs[0])):
        return masked(found, apply(Unary, value.inputs[1], function="negative"))
    if isinstance(value.operator, Select):
        condition, a, b = value.inputs
        if (fill := number_of(b)) is not None and (found := before(a)):
            return masked(found, condition, fill)
        if (fill := number_of(a)) is not None and (found := before(b)):
            return masked(found, apply(Unary, condition, function="not"), fill)
    return None


_IS_HIDDEN = op("equal", "x", -inf)
_HIDDEN_ROWS = [
    op("equal", op("max", "x"), -inf),
    op("min", _IS_HIDDEN),
    op("not", op("max", op("not", _IS_HIDDEN))),
    op("not", op("max", op("not_equal", "x", -inf))),
]


def _zero_rows(condition: Value, softmax: Value, scores: Scores, steps: list[Value]) -> str | None:
    """The operator's key, for a choice of 0 where `condition` holds. It adds the test's steps."""
    added = [mask.value for mask in scores.masks if mask.fill is None]
    if condition.data is not None:
        if not condition.data.any():
            return "none"
        if len(scores.masks) != 1 or not added or added[0].data is None:
            return None
        is_empty = np.isneginf(added[0].data).all(-1, keepdims=True)
        return "empty" if (condition.data == is_empty).all() else None
    if is_function("not_equal", condition) and all(v in steps for v in condition.inputs):
        steps.append(condition)
        return "undefined" if condition.inputs[0] is condition.inputs[1] else None
    found = next(filter(None, (matched(p, condition, {}, unviewed) for p in _HIDDEN_ROWS)), None)
    if not found or found["x"] not in (softmax.inputs[0], *added[: len(scores.masks) == 1]):
        return None
    tests = [condition]
    while (source := next(v for v in tests[-1].inputs if v.data is None)) is not found["x"]:
        tests.append(source)
    (rows,) = (test for test in tests if isinstance(test.operator, Reduce))
    assert isinstance(rows.operator, Reduce)
    is_aligned = (
        rows.shape == (*found["x"].shape[:-1], 1) and condition.shape[:-1] == rows.shape[:-1]
    )
    steps += tests * (found["x"] is softmax.inputs[0])
    return "empty" if is_aligned else None
