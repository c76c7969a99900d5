"""Converters of rotary embeddings, and of ONNX Runtime's forms of attention.

ONNX's own Attention is read through its definition, in which `passes/attention` finds the operator.
"""

from typing import Literal

from tilewright.artifact.sizes import compared
from tilewright.errors import Error
from tilewright.frontends import algebra
from tilewright.frontends.algebra import binary, cast, concatenated, counting, sliced, transposed
from tilewright.frontends.checks import with_equality_check
from tilewright.frontends.onnx.converter import Converters, Ints
from tilewright.frontends.onnx.fusions import total
from tilewright.frontends.shape_tensors import of_dims
from tilewright.frontends.widening import widened
from tilewright.ir import Dim, Value, apply
from tilewright.ir.conditions import needed, require
from tilewright.ir.dim import known
from tilewright.ir.fields import MAX_FLOAT
from tilewright.ops import Attention
from tilewright.ops.reshape import reshaped
from tilewright.ops.rotary import rotated

_HEADS_FIRST = 0, 2, 1, 3
"""Between [batch, tokens, heads, d] and [batch, heads, tokens, d], either way."""
_FILTER = -10000.0


def _in_heads(x: Value, heads: int) -> Value:
    """[batch, tokens, heads, d], from [batch, tokens, heads·d]."""
    if len(x.shape) != 3 or heads < 1 or x.shape[2] % heads:
        raise Error(f"{list(x.shape)} is not [batch, tokens, a multiple of {heads} heads]")
    return reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads))


def _split_heads(x: Value, heads: int) -> Value:
    return transposed(_in_heads(x, heads), _HEADS_FIRST)


def _attended(q: Value, k: Value, v: Value, mask: Value | None, **keys: object) -> Value:
    """Of shape [batch, tokens, heads·d_v]."""
    result = apply(Attention, q, k, v, *filter(None, [mask]), **keys)
    batch, heads, tokens, depth = result.shape
    return reshaped(transposed(result, _HEADS_FIRST), (batch, tokens, heads * depth))


def _cached(past: Value | None, new: Value) -> Value:
    return concatenated([past, new], 2) if past else new


def _turned(x: Value, cos: Value, sin: Value, interleaved: int, heads_axis: int = 2) -> Value:
    """The tables are [batch or 1, tokens, pairs]. Elements after those pairs stay as they are."""
    width, depth = 2 * cos.shape[-1], x.shape[3]
    if cos.shape != sin.shape or len(cos.shape) != 3 or not 0 < width <= depth:
        raise Error(f"its tables do not fit heads of {depth}")
    front, rest = algebra.divided(x, 3, [width, depth - width])
    cos, sin = (algebra.with_axes(widened(table), [heads_axis]) for table in (cos, sin))
    turned = cast(rotated(widened(front), cos, sin, bool(interleaved)), x.dtype)
    return concatenated([turned, rest], 3) if width < depth else turned


def _rows(table: Value, positions: Value) -> Value:
    return algebra.gathered(table, positions, 0, allows_negative=False)


def _rotary(
    x: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None = None,
    *,
    interleaved: int,
    num_heads: int = 0,
    rotary_embedding_dim: int,
) -> Value:
    is_split = len(x.shape) == 4
    heads, tables = x if is_split else _in_heads(x, num_heads), [cos_cache, sin_cache]
    if 2 * cos_cache.shape[-1] != (width := rotary_embedding_dim or heads.shape[3]):
        raise Error(f"its tables have {cos_cache.shape[-1]} columns; accepted: half of {width}")
    cos, sin = (_rows(table, position_ids) if position_ids else table for table in tables)
    return reshaped(_turned(heads, cos, sin, interleaved, 1 if is_split else 2), x.shape)


def _microsoft_rotary(
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """A lone position is the first token's. ONNX Runtime ignores `scale`."""
    if position_ids.size == 1:
        position_ids = total(reshaped(position_ids, (1, 1)), counting((1, x.shape[-2]), 1))
    if not rotary_embedding_dim and len(x.shape) == 3:
        num_heads = known(x.shape[2] // (2 * cos_cache.shape[-1]))
    keys = {"num_heads": num_heads, "rotary_embedding_dim": rotary_embedding_dim}
    return _rotary(x, cos_cache, sin_cache, position_ids, interleaved=interleaved, **keys)


def _grouped_query(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    seqlens_k: Value | None = None,
    total_sequence_length: Value | None = None,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: Literal[1] = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: Literal[0] = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: Literal[-1, 0] = -1,
    softcap: float = 0.0,
) -> list[Value]:
    """For a cache that holds only its tokens, and for sequences of one length."""
    if not (seqlens_k and total_sequence_length) or bool(past_key) != bool(past_value):
        raise Error("an input is missing")
    if key and value:
        q, k, v = map(_in_heads, (query, key, value), (num_heads, kv_num_heads, kv_num_heads))
    else:
        counts = num_heads, kv_num_heads, kv_num_heads
        q, k, v = algebra.divided(_in_heads(query, sum(counts)), 2, counts)
    past = past_key.shape[2] if past_key else 0
    length = past + q.shape[1]
    if do_rotary:
        if not (cos_cache and sin_cache):
            raise Error("do_rotary needs cos_cache and sin_cache")
        position_ids = position_ids and _from_first(position_ids, past)
        cos, sin = (_angles(t, position_ids, past, length) for t in (cos_cache, sin_cache))
        q, k = (_turned(x, cos, sin, rotary_interleaved) for x in (q, k))
    q, k, v = (transposed(x, _HEADS_FIRST) for x in (q, k, v))
    fault = "total_sequence_length is not the past tokens and the new ones together"
    q = with_equality_check(q, total_sequence_length, length, fault)
    k, v = _cached(past_key, k), _cached(past_value, v)
    keys = {"scale": scale or None, "softcap": softcap or None}
    window = local_window_size if local_window_size > 0 else None
    result = _attended(q, k, v, attention_bias, causal=True, window=window, **keys)
    fault = "a sequence is padded; accepted: an attention mask of ones"
    return [with_equality_check(result, seqlens_k, length - 1, fault), k, v]


def _from_first(positions: Value, past: Dim) -> Value:
    """In a first prompt, ONNX Runtime reads only the first position, and counts on from there."""
    first = sliced(positions, dict.fromkeys(range(len(positions.shape)), slice(1)))
    counted = total(first, cast(counting(positions.shape, len(positions.shape) - 1), first.dtype))
    return algebra.select(of_dims(compared(past, "==", 0), "bool"), counted, positions)


def _angles(table: Value, positions: Value | None, past: Dim, length: Dim) -> Value:
    if positions:
        return _rows(table, positions)
    require(needed(length, "<=", table.shape[0]))
    return algebra.with_axes(sliced(table, {0: slice(past, length)}), [0])


def _visible(mask: Value, batch: Dim, keys: Dim) -> Value:
    """Bools of rank 4, from flags for each key, or from each sequence's end and perhaps start."""
    if len(mask.shape) in (2, 3):
        return algebra.with_axes(binary("greater", mask, 0), range(1, 5 - len(mask.shape)))
    if mask.shape not in ((batch,), (2 * batch,)):
        accepted = "[batch], [2·batch], [batch, keys] or [batch, queries, keys]"
        raise Error(f"its mask has shape {list(mask.shape)}; accepted: {accepted}")
    places = cast(counting((keys,), 0), mask.dtype)

    def compared(function: str, first: Dim) -> Value:
        limits = sliced(mask, {0: slice(first, first + batch)})
        return binary(function, places, reshaped(limits, (batch, 1, 1, 1)))

    before_end = compared("less", 0)
    if mask.shape == (batch,):
        return before_end
    return binary("and", before_end, compared("greater_equal", batch))


def _filtered(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    bias: Value | None,
    filter_value: float,
    scale: float,
    unidirectional: int,
) -> Value:
    """`filter_value` is added to the scores that the mask hides. If `unidirectional`, later keys
    get the lowest float, so with a filter as low a row that sees no key is the mean of them all."""
    (batch, _, m, _), n = q.shape, k.shape[2]
    zero, keys = algebra.scalar(0, "float32"), dict[str, object](scale=scale or None)
    filtered = mask and algebra.select(_visible(mask, batch, n), zero, filter_value)
    if unidirectional and filtered and filter_value <= -MAX_FLOAT:
        ahead = binary("subtract", counting((m, n), 1), counting((m, n), 0))
        filtered = algebra.select(binary("less_equal", ahead, n - m), filtered, -MAX_FLOAT)
    else:
        keys["causal"] = bool(unidirectional)
    added = total(filtered, bias and widened(bias)) if mask or bias else None
    return _attended(q, k, v, added, zero_rows="none", **keys)


def _attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Ints | None = None,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value | None]:
    projected = total(algebra.matmul(x, weights), bias)
    widths = qkv_hidden_sizes or [known(weights.shape[-1]) // 3] * 3
    q, k, v = (_split_heads(part, num_heads) for part in algebra.divided(projected, 2, widths))
    if past:
        earlier = (algebra.without_axes(part, [0]) for part in algebra.divided(past, 0, [1, 1]))
        k, v = map(_cached, earlier, (k, v))
    options = mask_filter_value, scale, unidirectional
    result = _filtered(q, k, v, mask_index, attention_bias, *options)
    halves = [algebra.with_axes(part, [0]) for part in (k, v)]
    return [result, concatenated(halves, 0) if k.shape == v.shape else None]


def _multi_head(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """Keys and values that come in heads, as an encoder's cached ones do, have their bias."""
    if bool(past_key) != bool(past_value):
        raise Error("an input is missing")
    width, biases = query.shape[-1], [bias] * 3
    if bias:
        biases = [*algebra.divided(bias, 0, [width, width, bias.size - 2 * width])]
    q, k, v = (
        x if x is not query and len(x.shape) == 4 else _split_heads(total(x, own), num_heads)
        for x, own in zip((query, key, value), biases, strict=True)
    )
    if unidirectional:
        require(needed(k.shape[2], "==", q.shape[2]))
    k, v = _cached(past_key, k), _cached(past_value, v)
    options = mask_filter_value, scale, unidirectional
    return [_filtered(q, k, v, key_padding_mask, attention_bias, *options), k, v]


CONVERTERS: Converters = {"RotaryEmbedding": _rotary}
MICROSOFT: Converters = {
    "Attention": _attention,
    "GroupQueryAttention": _grouped_query,
    "MultiHeadAttention": _multi_head,
    "RotaryEmbedding": _microsoft_rotary,
}
