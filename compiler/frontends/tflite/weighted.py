"""Converters of convolutions and matrix products."""

from types import SimpleNamespace

from tilewright.artifact.sizes import greater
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
from tilewright.ir import Dim, Value, apply
from tilewright.ir.conditions import differ
from tilewright.ir.fields import BYTES, FLOATS
from tilewright.ops import Conv2d, DepthwiseConv2d, Gemm, TransposedConv2d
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


def _window(options: SimpleNamespace) -> Keys:
    return {
        "stride": (options.StrideH, options.StrideW),
        "dilation": (options.DilationHFactor, options.DilationWFactor),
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


def _transpose_conv(call: Call) -> Value:
    """What is cut off the front is the padding of the convolution from its output to its input."""
    weights, x = call.of_rank(1, 4), call.of_rank(2, 4)
    options, (filters, *kernel, _) = call.options("TransposeConv"), weights.shape
    strides, cut, added = (options.StrideH, options.StrideW), [], []
    sides = zip(call.sizes(0, 4)[1:3], x.shape[1:3], kernel, strides, strict=True)
    for size, source, taps, stride in sides:
        overhang = taps - 1 - (size - 1) % max(stride, 1)
        before = greater(overhang, 0) // 2 if padding(options) == "same" else 0
        after = (source - 1) * stride + taps - before - size
        cut += [before, greater(after, 0)]
        added.append(greater(-after, 0))
    keys = _filtering(call, 0, image=2) | activation(options)
    keys |= {"stride": strides, "padding": cut, "output_padding": added}
    return apply(TransposedConv2d, x, weights, *_bias(call, 3), filters=filters, **keys)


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
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE_CONV": _transpose_conv,
}
