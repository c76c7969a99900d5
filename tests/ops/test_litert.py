"""The references against LiteRT's reference kernels. Integers must be equal."""

import numpy as np
import pytest
from support.draw import assert_matches, draw_cases
from support.tflite_models import Builder, litert_outputs, quantization

from tilewright.ops import Softmax

DTYPES = ["float32", "int8", "uint8"]
FUSED = {"none": 0, "relu": 1, "clamp": 2, "relu6": 3}  # its clamp is to ±1


def encoded(op, name="input", axis=0):
    return quantization(**op.qparams(name).model_dump(), axis=axis) if op.quantized else None


def run(op, code, options, arrays, all_qparams, variables=1, **fields):
    """Runs one operator. The first `variables` arrays are inputs, and the rest constants."""
    builder = Builder()
    operands = [
        (builder.input if i < variables else builder.constant)(array, qparams)
        for i, (array, qparams) in enumerate(zip(arrays, all_qparams, strict=True))
    ]
    result = {"to": op.dtype, "qparams": encoded(op, "output")}
    builder.node(code, *operands, options=options, **result, **fields)
    (output,) = litert_outputs(builder.content(), builder.arrays)
    return output


def nhwc(op, array):
    return array if op.layout == "NHWC" else np.moveaxis(array, -3, -1)


def window(op):
    return {"padding": int(op.padding != "same"), "strideH": op.stride[0], "strideW": op.stride[1]}


def as_litert_has_it(op):
    """A bias, its fused activations, symmetric int8 weights and one scale for uint8 ones."""
    activation = op.activation if op.activation in FUSED else "none"
    keys = {"bias": True, "activation": activation, "negative_slope": 0.01}
    keys["clamp"] = (-1, 1) if activation == "clamp" else None
    if not op.quantized:
        return keys
    quant = op.quant.model_dump()
    if op.dtype == "int8":
        quant["weights"]["zero_point"] = 0
    else:
        # LiteRT rounds the product of these two scales to float32; a power of two keeps it exact.
        quant["weights"]["scale"] = op.quant.weights.scales.item(0)
        quant["input"]["scale"] = 2**-4
    return keys | {"quant": quant, "requantize": "double", "output_offset": None}


def weighted(op, channel_axis):
    if not op.quantized:
        return [None] * 3
    bias = quantization(op.quant.input.scales * op.quant.weights.scales)
    return [encoded(op), encoded(op, "weights", channel_axis), bias]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["conv2d", "depthwise_conv2d"])
def test_convolution(name, dtype):
    for op, (image, weights, bias) in draw_cases(name, dtype, 60, as_litert_has_it):
        want = nhwc(op, op.reference(image, weights, bias))
        image, weights = nhwc(op, image), nhwc(op, weights)
        if not isinstance(op.padding, str):
            borders = [(0, 0), *np.broadcast_to(op.padding, 4).reshape(2, 2), (0, 0)]
            image = np.pad(image, borders, constant_values=op.qparams("input").zero_point)
        keys = window(op) | {"fusedActivationFunction": FUSED[op.activation]}
        keys |= {"dilationHFactor": op.dilation[0], "dilationWFactor": op.dilation[1]}
        if name == "conv2d":
            got = run(op, "CONV_2D", "Conv2D", [image, weights, bias], weighted(op, 0), **keys)
        else:
            arrays, keys["depthMultiplier"] = [image, weights[None], bias], op.multiplier
            got = run(op, "DEPTHWISE_CONV_2D", "DepthwiseConv2D", arrays, weighted(op, 3), **keys)
        assert_matches(op, got, want)


@pytest.mark.parametrize("dtype", DTYPES)
def test_fully_connected(dtype):
    def revise(op):
        keys = as_litert_has_it(op)
        if op.quantized:
            # This kernel rounds once. Its exact ties go another way, so keep the scale off 2^-n.
            keys["requantize"] = "single"
            keys["quant"]["output"]["scale"] *= 1.0123
        return keys | {
            "batch": None,
            "transpose_a": False,
            "transpose_b": True,
            "alpha": 1,
            "beta": 1,
        }

    for op, arrays in draw_cases("gemm", dtype, 60, revise):
        keys = {"fusedActivationFunction": FUSED[op.activation]}
        got = run(op, "FULLY_CONNECTED", "FullyConnected", arrays, weighted(op, 0), **keys)
        assert_matches(op, got, op.reference(*arrays))


@pytest.mark.parametrize("dtype", DTYPES)
def test_pooling(dtype):
    def revise(op):
        keys = {"rounding": "floor", "count_padding": False, "ties": "away", "dilation": 1}
        # LiteRT rounds an average's ties away from the integer 0, not from the zero point.
        quant = {"input": {"scale": 0.1}} if op.quantized else None
        return keys | {"quant": quant, "padding": "valid" if op.padding == "valid" else "same"}

    for op, (image,) in draw_cases("pool2d", dtype, 80, revise):
        x = nhwc(op, image)
        height, width = x.shape[1:3] if op.kernel == "global" else op.kernel
        keys = window(op) | {"filterHeight": height, "filterWidth": width}
        got = run(op, f"{op.kind.upper()}_POOL_2D", "Pool2D", [x], [encoded(op)], **keys)
        assert_matches(op, got, nhwc(op, op.reference(image)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_space_to_batch(dtype):
    for op, arrays in draw_cases("space_to_batch", dtype, 40):
        block = arrays[1][::-1] if op.block == "runtime" else np.int32(op.block)
        padding = (
            arrays[-1][::-1] if op.padding == "runtime" else np.int32(op.padding).reshape(2, 2)
        )
        operands, all_qparams = [nhwc(op, arrays[0]), block, padding], [encoded(op), None, None]
        got = run(op, "SPACE_TO_BATCH_ND", "SpaceToBatchND", operands, all_qparams)
        assert_matches(op, got, nhwc(op, op.reference(*arrays)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_batch_to_space(dtype):
    for op, (image,) in draw_cases("batch_to_space", dtype, 40):
        crop = np.broadcast_to(np.int32(op.crop), 4).reshape(2, 2)
        operands, all_qparams = (
            [nhwc(op, image), np.int32(op.block), crop],
            [encoded(op), None, None],
        )
        got = run(op, "BATCH_TO_SPACE_ND", "BatchToSpaceND", operands, all_qparams)
        assert_matches(op, got, nhwc(op, op.reference(image)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_stack(dtype):
    for op, arrays in draw_cases("stack", dtype, 30):
        keys = {"variables": op.count, "valuesCount": op.count, "axis": op.axis}
        got = run(op, "PACK", "Pack", arrays, [encoded(op)] * op.count, **keys)
        assert_matches(op, got, op.reference(*arrays))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_reduce(dtype):
    codes = {"sum": "SUM", "mean": "MEAN", "max": "REDUCE_MAX", "min": "REDUCE_MIN"}
    for op, (x,) in draw_cases(
        "reduce", dtype, 150, lambda op: {"ties": "away", "input_dtype": None}
    ):
        arrays, all_qparams = [x, np.int32(op.axes)], [encoded(op), None]
        got = run(op, codes[op.function], "Reducer", arrays, all_qparams, keepDims=True)
        assert_matches(op, got, op.reference(x))


def litert_softmax(op, x):
    rows = [np.moveaxis(x, op.axis, -1)]
    got = run(op, "SOFTMAX", "Softmax", rows, [encoded(op)], beta=op.beta)
    return np.moveaxis(got, -1, op.axis)


@pytest.mark.parametrize("dtype", DTYPES)
def test_softmax(dtype):
    for op, (x,) in draw_cases(
        "softmax", dtype, 60, lambda op: {"log": False, "input_dtype": None}
    ):
        assert_matches(op, litert_softmax(op, x), op.reference(x))


@pytest.mark.parametrize("scale", [1e-7, 0.003, 0.02, 0.0625, 0.17, 1.3, 40.0])
def test_softmax_has_literts_bits_in_a_hundred_thousand_short_rows(scale):
    quant = {"input": {"scale": scale}, "output": {"scale": 1 / 256}}
    op = Softmax(input=(100_000, 3), dtype="uint8", quant=quant)
    (x,) = op.sample_inputs(np.random.default_rng(0), {})
    assert_matches(op, litert_softmax(op, x), op.reference(x))


@pytest.mark.parametrize("dtype", DTYPES)
def test_transposed_convolution(dtype):
    def revise(op):
        """Its "same" padding, where the output is the input times the stride."""
        excess = np.subtract(op.kernel, op.stride)
        cut, shape = np.maximum(excess, 0), op.unarrange(op.input)
        keys = {"padding": np.stack([cut // 2, cut - cut // 2], 1).ravel(), "dilation": 1}
        keys |= {"output_padding": cut - excess, "groups": 1, "layout": "NHWC", "input": shape}
        return keys | as_litert_has_it(op)

    for op, (image, weights, bias) in draw_cases("transposed_conv2d", dtype, 40, revise):
        want, all_qparams = op.reference(image, weights, bias), weighted(op, 0)
        arrays = [np.int32(want.shape), weights, image, bias]
        keys = {"padding": 0, "strideH": op.stride[0], "strideW": op.stride[1], "variables": 3}
        keys["fusedActivationFunction"] = FUSED[op.activation]
        order = [None, all_qparams[1], all_qparams[0], all_qparams[2]]
        got = run(op, "TRANSPOSE_CONV", "TransposeConv", arrays, order, **keys)
        assert_matches(op, got, want)
