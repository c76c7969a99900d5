"""The references against ONNX Runtime."""

from math import prod

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from support.draw import assert_matches, draw_cases


def run(op_type, first, *constants, result=None, **attributes):
    names = [f"x{i}" for i in range(1 + len(constants))]
    kind = helper.np_dtype_to_tensor_dtype(first.dtype)
    result_kind = helper.np_dtype_to_tensor_dtype(np.dtype(result or first.dtype))
    graph = helper.make_graph(
        [helper.make_node(op_type, names, ["y"], **attributes)],
        op_type,
        [helper.make_tensor_value_info("x0", kind, first.shape)],
        [helper.make_tensor_value_info("y", result_kind, None)],
        [
            numpy_helper.from_array(np.asarray(c), n)
            for c, n in zip(constants, names[1:], strict=True)
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return session.run(None, {"x0": np.ascontiguousarray(first)})[0]


def activated(op, x):
    match op.activation:
        case "none":
            return x
        case "relu6" | "clamp":
            return run("Clip", x, *np.float32(op.clamp or (0, 6)))
        case "leaky_relu":
            return run("LeakyRelu", x, alpha=op.negative_slope)
        case "silu":
            return x * run("Sigmoid", x)
    return run(op.activation.title().replace("_", ""), x)


def nchw(op, array):
    return array if op.layout == "NCHW" else np.moveaxis(array, -1, -3)


def window(op):
    keys = {"strides": op.stride, "kernel_shape": op.kernel}
    if isinstance(op.padding, str):
        return keys | {"auto_pad": {"valid": "VALID", "same": "SAME_UPPER"}[op.padding]}
    top, bottom, left, right = np.broadcast_to(op.padding, 4).tolist()
    return keys | {"pads": [top, left, bottom, right]}


def without_dilated_same(op):
    """ONNX Runtime refuses that pair, which the LiteRT tests cover."""
    return {"dilation": 1} if op.padding == "same" else {}


def convolution(op, image, weights):
    """The image, the weights and the attributes, as ONNX has them."""
    image, weights = nchw(op, image), nchw(op, weights)
    weights = weights if op.op == "conv2d" else weights[:, None]
    group = image.shape[1] // weights.shape[1]
    return image, weights, window(op) | {"dilations": op.dilation, "group": group}


def test_gemm():
    for op, arrays in draw_cases("gemm", "float32", 80):
        keys = {
            "alpha": op.alpha,
            "beta": op.beta,
            "transA": op.transpose_a,
            "transB": op.transpose_b,
        }
        want = op.reference(*arrays)
        got = np.empty(want.shape, np.float32)
        for batch in np.ndindex(want.shape[:-2]):
            got[batch] = run("Gemm", *(x[batch] if x.ndim > 1 else x for x in arrays), **keys)
        assert_matches(op, activated(op, got), want)


@pytest.mark.parametrize("name", ["conv2d", "depthwise_conv2d"])
def test_convolution(name):
    for op, arrays in draw_cases(name, "float32", 80, without_dilated_same):
        image, weights, keys = convolution(op, *arrays[:2])
        got = activated(op, run("Conv", image, weights, *arrays[2:], **keys))
        assert_matches(op, got, nchw(op, op.reference(*arrays)))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", ["conv2d", "depthwise_conv2d"])
def test_float_requantization(name, dtype):
    def revise(op):
        return without_dilated_same(op) | {
            "requantize": "float",
            "output_offset": None,
            "activation": "none",
            "clamp": None,
        }

    # Everything goes in as uint8: ONNX Runtime's signed products saturate on AVX2.
    offset = 128 * (dtype == "int8")

    def unsigned(values):
        return (np.asarray(values, np.int32) + offset).astype(np.uint8)

    def qparams(quant):
        return np.float32(quant.scale), unsigned(quant.zero_point)

    for op, arrays in draw_cases(name, dtype, 40, revise):
        image, weights, keys = convolution(op, *map(unsigned, arrays[:2]))
        operands = image, *qparams(op.quant.input), weights, *qparams(op.quant.weights)
        got = run("QLinearConv", *operands, *qparams(op.quant.output), *arrays[2:], **keys)
        assert_matches(op, got, unsigned(nchw(op, op.reference(*arrays))))


def test_im2col_holds_what_a_convolution_multiplies_each_weight_by():
    for op, (image,) in draw_cases("im2col", "float32", 60, without_dilated_same):
        depth = nchw(op, image).shape[1] // op.groups
        shape = (depth, *op.kernel) if op.layout == "NCHW" else (*op.kernel, depth)
        columns = prod(shape) + op.has_bias
        one_hot = np.tile(np.eye(columns, dtype=np.float32), (op.groups, 1))
        weights = nchw(op, one_hot[:, : prod(shape)].reshape(-1, *shape))
        keys = window(op) | {"dilations": op.dilation, "group": op.groups}
        got = run("Conv", nchw(op, image), weights, one_hot[:, -1] * op.has_bias, **keys)
        got = got.reshape(len(image), op.groups, columns, -1).mT
        assert_matches(op, got if op.groups > 1 else got[:, 0], op.reference(image))


def test_pooling():
    def revise(op):
        """ONNX Runtime wants less padding than kernel. "same" is left to the LiteRT tests."""
        if op.kernel == "global":
            return {}
        asked = 1 if op.padding == "same" else 0 if op.padding == "valid" else op.padding
        padding = np.minimum(asked, np.repeat(op.kernel, 2) - 1).tolist()
        plane = np.maximum(op.plane, np.multiply(op.kernel, op.dilation)).tolist()
        return {"padding": padding, "input": op.arrange(op.input[0], *plane, op.channels)}

    for op, (image,) in draw_cases("pool2d", "float32", 200, revise):
        x = nchw(op, image) ** (2 if op.kind == "l2" else 1)
        kind = "MaxPool" if op.kind == "max" else "AveragePool"
        if op.kernel == "global":
            got = run(f"Global{kind}", x)
        else:
            counting = {} if op.kind == "max" else {"count_include_pad": op.count_padding}
            keys = window(op) | counting | {"dilations": op.dilation}
            got = run(kind, x, ceil_mode=op.rounding == "ceil", **keys)
        assert_matches(op, np.sqrt(got) if op.kind == "l2" else got, nchw(op, op.reference(image)))


def of_one_type(op):
    """ONNX's operators give the type that they take."""
    return {"input_dtype": None}


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_reduce(dtype):
    for op, (x,) in draw_cases("reduce", dtype, 50, of_one_type):
        name = op.function.replace("product", "prod").title().replace("_", "")
        assert_matches(op, run(f"Reduce{name}", x, np.int64(op.reduced_axes())), op.reference(x))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int32"])
def test_arg_max(dtype):
    for op, (x,) in draw_cases("arg_max", dtype, 30):
        tied = (np.round(x * 3) if dtype == "float32" else x // 32).astype(dtype)
        keys = {"axis": op.axis, "select_last_index": op.last, "result": np.int64}
        got = run("ArgMin" if op.minimum else "ArgMax", tied, **keys)
        assert_matches(op, got, op.reference(tied))


def test_softmax():
    for op, (x,) in draw_cases("softmax", "float32", 30, of_one_type):
        got = run("LogSoftmax" if op.log else "Softmax", x * op.beta, axis=op.axis)
        assert_matches(op, got, op.reference(x))


def test_layer_norm():
    for op, arrays in draw_cases("layer_norm", "float32", 30, of_one_type):
        keys = {"axis": op.axis, "epsilon": op.epsilon}
        if op.centred:
            got = run("LayerNormalization", *arrays, **keys)
        else:
            got = run("SimplifiedLayerNormalization", *arrays[:2], **keys) + sum(arrays[2:])
        assert_matches(op, got, op.reference(*arrays))


def test_transposed_convolution():
    def revise(op):
        return {"output_padding": np.mod(op.output_padding, op.stride)}

    for op, (image, weights, *bias) in draw_cases("transposed_conv2d", "float32", 50, revise):
        want = nchw(op, op.reference(image, weights, *bias))
        if op.layout == "NHWC":
            grouped = weights.reshape(op.groups, -1, *weights.shape[1:])
            weights = np.concatenate(np.moveaxis(grouped, -1, 1))
        top, bottom, left, right = op.padding
        keys = {"strides": op.stride, "dilations": op.dilation, "group": op.groups}
        keys |= {"pads": [top, left, bottom, right], "output_padding": op.output_padding}
        got = run("ConvTranspose", nchw(op, image), weights, *bias, **keys)
        assert_matches(op, activated(op, got), want)
