"""Converters of convolutions and matrix products."""

from collections.abc import Sequence
from types import SimpleNamespace

from tilewright.artifact.sizes import Dim, greater
from tilewright.errors import Error
from tilewright.frontends.algebra import matmul, transposed
from tilewright.frontends.tflite.call import (
    Call,
    Converters,
    Keys,
    UnsupportedError,
    activation,
    padding,
    qparams,
)
from tilewright.frontends.windows import Window, transposed_conv2d, transposed_conv3d
from tilewright.ir import Value, apply
from tilewright.ir.conditions import differ
from tilewright.ir.dim import known
from tilewright.ir.fields import BYTES, FLOATS
from tilewright.ops import Conv2d, Conv3d, DepthwiseConv2d, Gemm
from tilewright.ops.reshape import reshaped


def _quant(call: Call, axis: int | None, image: int = 0) -> Keys:
    """Input 1 is the weights. int8 ones may have a scale for each channel, along `axis`."""
    dtype, weights = call[image].dtype, call[1].dtype
    if dtype in FLOATS and weights in BYTES:
        raise UnsupportedError(
            f"{dtype} inputs and {weights} weights (dynamic-range quantization; "
            "convert the model to full integers or to float16 weights)"
        )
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


def _conv(call: Call) -> Value:
    x, weights = call.of_rank(0, 4), call.of_rank(1, 4)
    keys = _window(call.options("Conv2D")) | _filtering(call, 0)
    keys |= {"filters": weights.shape[0], "groups": _quotient(x.shape[3], weights.shape[3])}
    return apply(Conv2d, x, weights, *_bias(call, 2), **keys)


def _depthwise(call: Call) -> Value:
    x, weights = call.of_rank(0, 4), call.of_rank(1, 4)
    keys = _window(call.options("DepthwiseConv2D")) | _filtering(call, 3)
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
    operands, options = [call.of_rank(2, 4), call.of_rank(1, 4)], call.options("TransposeConv")
    keys = _filtering(call, 0, image=2) | activation(options)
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
    m, keys = _quotient(x.size, k), _quant(call, 0) | activation(options)
    if x.dtype in BYTES:
        keys["requantize"] = "nearest"
        if len(call.tensor(1).scales) > 1 and call.tensor(1).zero_points.any():
            raise UnsupportedError("a scale for each channel and a zero point that is not 0")
    result = apply(Gemm, reshaped(x, (m, k)), weights, *_bias(call, 2), transpose_b=True, **keys)
    return reshaped(result, (*x.shape[:-1], n)) if options.KeepNumDims else result


def _batch_matmul(call: Call) -> Value:
    def operand(number: int, is_flipped: bool) -> Value:
        x = call.of_rank(number, 2, 3, 4, 5)
        *batch, row, column = range(len(x.shape))
        return transposed(x, [*batch, column, row]) if is_flipped else x

    options = call.options("BatchMatMul")
    return matmul(operand(0, options.AdjX), operand(1, options.AdjY), **_quant(call, None))


CONVERTERS: Converters = {
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _conv,
    "CONV_3D": _conv3d,
    "CONV_3D_TRANSPOSE": _conv3d_transpose,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE_CONV": _transpose_conv,
}
