"""Converters of convolutions and matrix products."""

from collections.abc import Sequence
from math import prod
from types import SimpleNamespace

import numpy as np

from tilewright.artifact.sizes import Dim, greater
from tilewright.errors import Error
from tilewright.frontends.algebra import matmul, transposed
from tilewright.frontends.tflite import dynamic_range
from tilewright.frontends.tflite.call import (
    Call,
    Converters,
    Keys,
    UnsupportedError,
    activation,
    channel_encodings,
    padding,
    qparams,
)
from tilewright.frontends.tflite.dynamic_range import has_dynamic_range
from tilewright.frontends.windows import Window, transposed_conv2d, transposed_conv3d
from tilewright.ir import Value, apply
from tilewright.ir.conditions import differ
from tilewright.ir.dim import known
from tilewright.ir.fields import BYTES
from tilewright.ops import Conv2d, Conv3d, DepthwiseConv2d, Gemm
from tilewright.ops.reshape import reshaped


def _quant(call: Call, axis: int | None, image: int = 0) -> Keys:
    """Input 1 is the weights. int8 ones may have a scale for each channel, along `axis`."""
    dtype, weights = call[image].dtype, call[1].dtype
    if dtype != weights:
        raise UnsupportedError(f"{dtype} inputs and {weights} weights")
    if dtype not in BYTES:
        return {}
    quant = {"input": qparams(call.tensor(image)), "output": qparams(call.result)}
    return {
        "quant": quant | {"weights": qparams(call.tensor(1), axis if dtype == "int8" else None)}
    }


def _filtering(call: Call, axis: int, image: int = 0) -> Keys:
    """A convolution's `quant`. LiteRT's int8 kernels ignore the weights' zero point."""
    keys = _quant(call, axis, image)
    if call[image].dtype == "int8" and call.tensor(1).zero_points.any():
        raise UnsupportedError("int8 weights whose zero point is not 0")
    return keys


def _window(options: SimpleNamespace, axes: str = "HW") -> Keys:
    return {
        "stride": [getattr(options, f"Stride{axis}") for axis in axes],
        "dilation": [getattr(options, f"Dilation{axis}Factor") for axis in axes],
        "padding": padding(options),
        **activation(options),
    }


def _quotient(whole: Dim, part: Dim) -> Dim:
    if differ(whole % part, 0):
        raise Error(f"its weights do not fit its input: {whole} is not a multiple of {part}")
    return whole // part


def _bias(call: Call, number: int) -> list[Value]:
    """As a vector, if it is given."""
    return [reshaped(bias, [bias.size])] if (bias := call.optional(number)) else []


def _operands(call: Call, axis: int, image: int = 0) -> tuple[Value, Value, Keys]:
    """A convolution's image, its weights and its `quant`. Dynamic range gives floats."""
    x, weights = call.of_rank(image, 4), call.of_rank(1, 4)
    if not has_dynamic_range(call, image):
        return x, weights, _filtering(call, axis, image)
    x = dynamic_range.rounded(x, _is_symmetric(call))
    return x, dynamic_range.dequantized(call.tensor(1)), {}


def _is_symmetric(call: Call) -> bool:
    """Whether LiteRT quantizes a convolution's image without a zero point."""
    is_per_tensor = np.ptp(channel_encodings(call.tensor(1))[0]) == 0
    return bool(call.operation.kind == "CONV_2D" and is_per_tensor)


def _conv(call: Call) -> Value:
    x, weights, keys = _operands(call, 0)
    keys |= _window(call.options("Conv2D"))
    keys |= {"filters": weights.shape[0], "groups": _quotient(x.shape[3], weights.shape[3])}
    conv = Conv2d.infer([value.type for value in (x, weights, *_bias(call, 2))], **keys)
    if has_dynamic_range(call) and conv.groups == 1:
        result = dynamic_range.convolution(conv, call[0], call.tensor(1), _is_symmetric(call))
        return dynamic_range.finished(result, _bias(call, 2), keys)
    return apply(conv, x, weights, *_bias(call, 2))


def _depthwise(call: Call) -> Value:
    x, weights, keys = _operands(call, 3)
    keys |= _window(call.options("DepthwiseConv2D"))
    keys["multiplier"] = _quotient(weights.shape[3], x.shape[3])
    return apply(DepthwiseConv2d, x, reshaped(weights, weights.shape[1:]), *_bias(call, 2), **keys)


def _windows_back(
    sizes: Sequence[Dim], kernel: Sequence[Dim], strides: Sequence[int], padding: str
) -> list[Window]:
    """Those of the convolution from a transposed one's output to its input."""
    windows = []
    for size, taps, stride in zip(sizes, map(known, kernel), strides, strict=True):
        overhang = taps - 1 - (size - 1) % max(stride, 1)
        before = greater(overhang, 0) // 2 if padding == "same" else 0
        windows.append(Window(size, taps, stride, 1, before, 0))
    return windows


def transposed_convolution(
    operands: Sequence[Value],
    sizes: Sequence[Dim],
    strides: Sequence[int],
    padding: str,
    **keys: object,
) -> Value:
    """Of an image, weights and perhaps a bias. `sizes` are the output's height and width."""
    windows = _windows_back(sizes, operands[1].shape[1:3], strides, padding)
    return transposed_conv2d(operands, windows, **keys)


def _transpose_conv(call: Call) -> Value:
    (*operands, keys), options = _operands(call, 0, image=2), call.options("TransposeConv")
    keys |= activation(options)
    sizes, strides = call.sizes(0, 4)[1:3], (options.StrideH, options.StrideW)
    return transposed_convolution(
        operands + _bias(call, 3), sizes, strides, padding(options), **keys
    )


def _conv3d(call: Call) -> Value:
    call.require_type("float32")
    options, weights = call.options("Conv3D"), transposed(call.of_rank(1, 5), (4, 0, 1, 2, 3))
    keys = _window(options, "DHW")
    return apply(Conv3d, call.of_rank(0, 5), weights, *_bias(call, 2), **keys)


def _conv3d_transpose(call: Call) -> Value:
    call.require_type("float32", number=2)
    options, weights = call.options("Conv3D"), transposed(call.of_rank(1, 5), (3, 0, 1, 2, 4))
    if _window(options, "DHW")["dilation"] != [1, 1, 1] or activation(options):
        raise UnsupportedError("dilation or a fused activation")
    strides = options.StrideD, options.StrideH, options.StrideW
    windows = _windows_back(call.integers(0, 5)[1:4], weights.shape[1:4], strides, padding(options))
    return transposed_conv3d(call.of_rank(2, 5), weights, call.optional(3), windows)


def _fully_connected(call: Call) -> Value:
    x, weights = call[0], call.of_rank(1, 2)
    options, (n, k) = call.options("FullyConnected"), weights.shape
    if options.WeightsFormat:
        raise UnsupportedError("shuffled weights")
    rows, keys = reshaped(x, (_quotient(x.size, k), k)), activation(options)
    shape = (*x.shape[:-1], n) if options.KeepNumDims else (rows.shape[0], n)
    if has_dynamic_range(call):
        is_asymmetric = options.AsymmetricQuantizeInputs
        result = dynamic_range.product(rows, call.tensor(1), False, is_asymmetric)
        return reshaped(dynamic_range.finished(result, _bias(call, 2), keys), shape)
    keys |= _quant(call, 0)
    if x.dtype in BYTES:
        keys["requantize"] = "nearest"
        if len(call.tensor(1).scales) > 1 and call.tensor(1).zero_points.any():
            raise UnsupportedError("a scale for each channel and a zero point that is not 0")
    return reshaped(apply(Gemm, rows, weights, *_bias(call, 2), transpose_b=True, **keys), shape)


def _batch_matmul(call: Call) -> Value:
    def operand(number: int, is_flipped: bool) -> Value:
        x = call.of_rank(number, 2, 3, 4, 5)
        *batch, row, column = range(len(x.shape))
        return transposed(x, [*batch, column, row]) if is_flipped else x

    options = call.options("BatchMatMul")
    a, b = operand(0, options.AdjX), operand(1, options.AdjY)
    if not has_dynamic_range(call):
        return matmul(a, b, **_quant(call, None))
    if prod(b.shape[:-2]) != 1:
        raise UnsupportedError("float32 inputs, and a batch of int8 weights")
    rows = reshaped(a, (prod(a.shape[:-1]), a.shape[-1]))
    is_asymmetric = options.AsymmetricQuantizeInputs
    result = dynamic_range.product(rows, call.tensor(1), not options.AdjY, is_asymmetric)
    return reshaped(result, (*b.shape[: -max(len(a.shape), 2)], *a.shape[:-1], b.shape[-1]))


CONVERTERS: Converters = {
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _conv,
    "CONV_3D": _conv3d,
    "CONV_3D_TRANSPOSE": _conv3d_transpose,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE_CONV": _transpose_conv,
}
