"""Converters of what ONNX Runtime's optimizer merges. Our own passes merge the parts again."""

from functools import partial, reduce
from typing import Literal

from tilewright.errors import Error
from tilewright.frontends import algebra
from tilewright.frontends.algebra import binary, cast, gathered, position, sliced, unary
from tilewright.frontends.onnx.converter import Converters
from tilewright.frontends.onnx.matrices import gemm
from tilewright.ir import Value, apply
from tilewright.ir.conditions import needed, require
from tilewright.ops import LayerNorm

_SKIP_EPSILON = 1e-12


def total(*terms: Value | None) -> Value:
    """Of those that are given, in order."""
    return reduce(partial(binary, "add"), filter(None, terms))


def _activated(function: str, x: Value, bias: Value | None = None) -> Value:
    return unary(function, total(x, bias))


def _quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return binary(
        "multiply", x, unary("sigmoid", x if alpha == 1 else binary("multiply", x, alpha))
    )


def _fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def operand(x: Value, is_flipped: int, has_rows_first: int) -> Value:
        if len(x.shape) < 2:
            return x
        *others, last = range(len(x.shape))
        *batch, row = [*others[1:], 0] if has_rows_first else others
        return algebra.transposed(x, [*batch, *((last, row) if is_flipped else (row, last))])

    operands = operand(a, transA, transBatchA), operand(b, transB, transBatchB)
    return algebra.matmul(*operands, alpha=alpha)


def _fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: Literal["Relu", "Sigmoid", "Tanh", "LeakyRelu"],
    activation_alpha: float = 0.01,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    product = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if activation == "LeakyRelu":
        return unary("leaky_relu", product, negative_slope=activation_alpha)
    return unary(activation.lower(), product)


def _normalized(x: Value, scale: Value, bias: Value | None, axis: int, **keys: object) -> Value:
    row, bias = x.shape[position(axis, len(x.shape)) :], bias or algebra.scalar(0, x.dtype)
    terms = (algebra.broadcast(cast(v, x.dtype), row) for v in (scale, bias))
    return apply(LayerNorm, x, *terms, axis=axis, **keys)


def simplified_layer_norm(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> Value:
    """Its result has the scale's type."""
    x = x if x.dtype == scale.dtype else cast(x, "float32")
    return cast(_normalized(x, scale, None, axis, epsilon=epsilon, centred=False), scale.dtype)


def _skip_layer_norm(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = _SKIP_EPSILON,
) -> list[Value | None]:
    """The bias is added first, so that it joins the product before it. The mean and the deviation,
    outputs 2 and 3, are only for training."""
    summed = total(x, bias, skip)
    return [_normalized(summed, gamma, beta, -1, epsilon=epsilon), None, None, summed]


def _skip_simplified_layer_norm(
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    epsilon: float = _SKIP_EPSILON,
) -> list[Value | None]:
    summed = total(x, bias, skip)
    return [simplified_layer_norm(summed, gamma, epsilon=epsilon), None, None, summed]


def _embed_layer_norm(
    input_ids: Value,
    segment_ids: Value | None = None,
    word_embedding: Value | None = None,
    position_embedding: Value | None = None,
    segment_embedding: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = _SKIP_EPSILON,
    mask_index_type: Literal[0, 1] = 1,
) -> list[Value]:
    """Its second output counts the mask's ones in each row."""
    if not (word_embedding and position_embedding and gamma and beta):
        raise Error("an input is missing")
    if bool(segment_ids) != bool(segment_embedding):
        raise Error("segment_ids and segment_embedding go together")
    batch, length = input_ids.shape
    rows = partial(gathered, axis=0, allows_negative=False)
    if position_ids:
        positions = rows(position_embedding, position_ids)
    else:
        require(needed(length, "<=", position_embedding.shape[0]))
        positions = sliced(position_embedding, {0: slice(length)})
    segments = rows(segment_embedding, segment_ids) if segment_ids and segment_embedding else None
    summed = total(rows(word_embedding, input_ids), positions, segments)
    counts = algebra.broadcast(algebra.scalar(0, "int32"), [batch])
    if mask:
        ones = cast(binary("equal", mask, 1), "int32")
        counts = algebra.without_axes(algebra.reduced("sum", ones, [1]), [1])
    return [_normalized(summed, gamma, beta, -1, epsilon=epsilon), counts, summed]


MICROSOFT: Converters = {
    "BiasGelu": partial(_activated, "gelu"),
    "EmbedLayerNormalization": _embed_layer_norm,
    "FastGelu": partial(_activated, "gelu_tanh"),
    "FusedGemm": _fused_gemm,
    "FusedMatMul": _fused_matmul,
    "Gelu": partial(_activated, "gelu"),
    "QuickGelu": _quick_gelu,
    "SkipLayerNormalization": _skip_layer_norm,
    "SkipSimplifiedLayerNormalization": _skip_simplified_layer_norm,
}
