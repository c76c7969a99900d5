"""Float layers with int8 and int4 weights, against LiteRT's own kernels."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from support.tflite_models import Builder, assert_agrees, make, quantization

from tilewright.errors import Error
from tilewright.frontends.tflite import read_tflite
from tilewright.ops.fused import head_of
from tilewright.passes import optimise

STRIDES = {"strideH": 2, "strideW": 1, "padding": schema.Padding.SAME}


class Model(Builder):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def floats(self, *shape):
        return self.rng.uniform(-0.7, 1, shape).astype(np.float32)

    def weights(self, *shape, axis=None, bits=8, block=None):
        most = 2 ** (bits - 1)
        steps = self.rng.integers(1 - most, most, shape, np.int8)
        count = () if axis is None else shape[axis]
        qparams = quantization(self.rng.uniform(0.5, 1, count) / most, axis=axis or 0)
        if block:
            scales = self.floats(shape[0], shape[1] // block).astype(np.float16) / most
            keys = {"scales": self.constant(scales).index, "zeroPoints": -1, "blockSize": block}
            details = make("BlockwiseQuantization", **keys)
            qparams = make("QuantizationParameters", detailsType=2, details=details)
        tensor = self.constant(steps, qparams)
        if bits == 4:
            low, high = (steps.ravel()[start::2].view(np.uint8) & 15 for start in (0, 1))
            self.model.buffers[-1].data = low | high << 4
            self.graph.tensors[-1].type = schema.TensorType.INT4
        return tensor


def heads(graph):
    return {head_of(value.operator).op for value in optimise(graph).values if value.operator}


@pytest.mark.parametrize("is_asymmetric", [False, True])
@pytest.mark.parametrize(
    "form", [{}, {"axis": 0}, {"axis": 0, "bits": 4}, {"bits": 4, "block": 32}], ids=str
)
def test_fully_connected(tmp_path, is_asymmetric, form):
    b = Model()
    x, weights = b.input(b.floats(2, 3, 64)), b.weights(20, 64, **form)
    keys = {"asymmetricQuantizeInputs": is_asymmetric, "keepNumDims": True}
    keys["fusedActivationFunction"] = 1
    b.node("FULLY_CONNECTED", x, weights, b.floats(20), options="FullyConnected", **keys)
    kernels = OpResolverType[
        "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if "block" in form else "BUILTIN_REF"
    ]
    assert "compressed_gemm" in heads(assert_agrees(b, tmp_path, kernels))


@pytest.mark.parametrize("is_asymmetric", [False, True])
@pytest.mark.parametrize("is_flipped", [False, True])
def test_batch_matmul(tmp_path, is_asymmetric, is_flipped):
    b = Model()
    x, weights = b.input(b.floats(2, 3, 24)), b.weights(*(24, 7)[:: -1 if is_flipped else 1])
    keys = {"asymmetricQuantizeInputs": is_asymmetric, "adjY": is_flipped}
    b.node("BATCH_MATMUL", x, weights, options="BatchMatMul", **keys)
    assert_agrees(b, tmp_path)


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("kernel", [1, 3])
def test_convolution(tmp_path, axis, kernel):
    b = Model()
    x, weights = b.input(b.floats(2, 5, 6, 4)), b.weights(7, kernel, kernel, 4, axis=axis)
    b.node("CONV_2D", x, weights, b.floats(7), options="Conv2D", **STRIDES)
    assert "compressed_gemm" in heads(assert_agrees(b, tmp_path))


def test_depthwise_and_transposed_convolutions(tmp_path):
    b = Model()
    x, keys = b.input(b.floats(2, 5, 6, 4)), {"options": "DepthwiseConv2D", "depthMultiplier": 1}
    b.node("DEPTHWISE_CONV_2D", x, b.weights(1, 3, 3, 4, axis=3), b.floats(4), **keys, **STRIDES)
    keys = {"options": "TransposeConv", "to": "float32"}
    b.node("TRANSPOSE_CONV", [2, 10, 6, 3], b.weights(3, 3, 3, 4, axis=0), x, **keys, **STRIDES)
    assert_agrees(b, tmp_path)


@pytest.mark.parametrize("form", [{}, {"axis": 0}, {"bits": 4, "block": 32}], ids=str)
def test_a_table_stays_in_integers(tmp_path, form):
    b = Model()
    b.node("EMBEDDING_LOOKUP", b.input(np.int32([3, 69])), b.weights(70, 64, **form), to="float32")
    assert "compressed_gather" in heads(assert_agrees(b, tmp_path))


@pytest.mark.parametrize("is_half", [False, True])
def test_dequantized_weights_stay_small(tmp_path, is_half):
    b = Model()
    stored = b.constant(b.floats(70, 64).astype("f2")) if is_half else b.weights(70, 64, axis=0)
    x, weights = b.input(b.floats(3, 64)), b.node("DEQUANTIZE", stored, to="float32")
    b.node("FULLY_CONNECTED", x, weights, None, options="FullyConnected")
    assert heads(assert_agrees(b, tmp_path)) == {"compressed_gemm"}


def test_scales_that_do_not_fit_are_refused(tmp_path):
    b = Model()
    x, weights = b.input(b.floats(3, 64)), b.weights(20, 64, bits=4, block=32)
    weights.qparams.details.blockSize = 16
    b.node("FULLY_CONNECTED", x, weights, None, options="FullyConnected")
    with pytest.raises(Error, match="encodings do not fit"):
        read_tflite(b.save(tmp_path), {})
