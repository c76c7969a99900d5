"""Finds attention in the products and the softmax that exporters write.

| File | Job |
|---|---|
| `chain` | Follows the second product back to the first, and notes what happens to the scores |
| `layouts` | Sees through the reshapes, transposes and repeats before q, k, v and a mask |
| `masks` | Turns the masks into the operator's one mask and its keys |
| `positions` | Proves that a mask depends only on a key's distance from its query |
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from tilewright.errors import Error
from tilewright.ir import Dim, Graph, Shape, Value, apply, reapply
from tilewright.ir.fields import HALVES
from tilewright.ops import Attention, Cast, Gemm, Reshape
from tilewright.ops.reshape import reshaped
from tilewright.ops.transpose import transposed
from tilewright.passes.attention.chain import Chain, chain_of
from tilewright.passes.attention.layouts import Layout
from tilewright.passes.attention.masks import masking
from tilewright.passes.decisions import Exactness, Rewrite, RoundingPass
from tilewright.passes.patterns import factor_of


class _Rows(NamedTuple):
    """How the rows of the scores divide."""

    batch: Dim
    heads: int
    kv_heads: int
    queries: Dim


def _rule(value: Value, original: Value, graph: Graph, exactness: Exactness) -> Rewrite | None:
    if isinstance(value.operator, Cast):
        is_private = len(graph.users[Layout.of(original.inputs[0]).root]) == 1
        narrow = _in_halves(value) if is_private else None
        return Rewrite(narrow, "reading 16-bit keys and values in place", None) if narrow else None
    if not (chain := chain_of(original)) or not chain.is_private(graph):
        return None
    chain = chain_of(value)
    if not chain or not (found := _attention(chain)):
        return None
    rounds = None if original in exactness.learned else original
    return Rewrite(found, "merging into one attention", rounds)


recognise_attention = RoundingPass(_rule)


def _attention(chain: Chain) -> Value | None:
    first, last = chain.scores.product, chain.product
    q, k = (_operand(first, side, takes_factors=True) for side in (0, 1))
    v = _operand(last, 0).flipped() if chain.is_flipped else _operand(last, 1)
    # A product with constant weights is faster, since those are packed.
    if k.root.data is not None or v.root.data is not None:
        return None
    count, n = prod(first.shape[:-2]), first.shape[-1]
    rows = next(_divisions(chain), None)
    if rows is None or prod(last.shape[:-2]) != count or first.dtype != last.dtype:
        return None
    batch, heads, kv_heads, m = rows
    q = q.reshaped((batch, heads, m, q.shape[-1]))
    k, v = (x.reshaped((batch, kv_heads, n, x.shape[-1])) for x in (k.flipped(), v))
    k, v = Layout.without_repeats([k, v], axis=1)
    if not (masked := masking(chain.scores.masks, (batch, heads, m, n), first.dtype)):
        return None
    keys = chain.scores.keys(q.factor * k.factor) | masked.keys | {"zero_rows": chain.zero_rows}
    try:
        result = apply(Attention, q.value(), k.value(), v.value(), *masked.inputs, **keys)
    except Error:  # a size or a scale is beyond the operator's limits
        return None
    if chain.is_flipped:
        result = transposed(reshaped(result, (count, *last.shape[:-3:-1])), (0, 2, 1))
    return reshaped(result, last.shape)


def _in_halves(cast: Value) -> Value | None:
    """For attention between casts from and to 16 bits. The operator sums in float32 anyway."""

    def unwidened(root: Value) -> Layout:
        is_widened = isinstance(root.operator, Cast) and root.inputs[0].dtype == cast.dtype
        return Layout.of(root.inputs[0]) if is_widened else Layout.dense(root)

    result = Layout.of(cast.inputs[0])
    wide, inputs = result.root.operator, result.root.inputs
    if not isinstance(wide, Attention) or wide.dtype != "float32" or cast.dtype not in HALVES:
        return None
    q, k, v = (Layout.of(x, start=unwidened) for x in inputs[:3])
    operands = [x.value() for x in (q, *Layout.without_repeats([k, v], axis=1))]
    if any(x.dtype != cast.dtype for x in operands):
        return None
    keys = {"dtype": cast.dtype, "mask_dtype": wide.mask and (wide.mask_dtype or "float32")}
    return Layout(reapply(wide, *operands, *inputs[3:], **keys), result.axes).value()


def _operand(product: Value, side: int, takes_factors: bool = False) -> Layout:
    gemm = product.operator
    assert isinstance(gemm, Gemm)
    layout = Layout.of(product.inputs[side], takes_factors)
    return layout.flipped() if (gemm.transpose_a, gemm.transpose_b)[side] else layout


def _divisions(chain: Chain) -> Iterator[_Rows]:
    """A product has one batch axis, so the heads come from the shapes around it. Where it has
    more rows than there are queries, several heads share its keys."""
    product = chain.scores.product
    q = product.inputs[0]
    shapes = [mask.shape for mask in chain.scores.masks] + [chain.softmax.shape]
    while (scaled := factor_of(q)) or isinstance(q.operator, Reshape):
        q = scaled[0] if scaled else q.inputs[0]
        shapes.append(q.shape)
    shapes = [shape for shape in shapes if len(shape) > 3] + [chain.softmax.shape, product.shape]
    for shape in shapes:
        if rows := _divided(product.shape, shape):
            yield rows


def _divided(product: Shape, shape: Shape) -> _Rows | None:
    *outer, m, _ = (1, *shape)
    batch, heads = (outer[1], prod(outer[2:])) if len(outer) > 2 else (1, prod(outer))
    if not isinstance(heads, int):
        batch, heads = batch * heads, 1
    group = product[-2] // m
    if not isinstance(group, int) or group * m != product[-2] or heads % group:
        return None
    return (
        _Rows(batch, heads, heads // group, m) if batch * heads * m == prod(product[:-1]) else None
    )
