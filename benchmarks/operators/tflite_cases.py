"""Models of one TFLite operator, as in `onnx_cases`. Most are those that XNNPACK has."""

from collections.abc import Callable, Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from benchmarks.operators.onnx_cases import Entry
from tests.support.tflite_models import Builder, Tensor, quantization

_ROWS = (16, 256), (512, 1024)
_IMAGES = (20, 16), (112, 64)
"""Side and channels."""
_TANH = schema.ActivationFunctionType.TANH


def _floats(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def _bytes(b: Builder, *shape: int) -> Tensor:
    return b.input((_floats(*shape) * 127).astype(np.int8), quantization(0.05))


def _node(name: str, count: int = 1, *constants: object, **keys: object) -> Entry:
    def make(b: Builder, *shape: int) -> None:
        inputs = (b.input(np.roll(_floats(*shape), number)) for number in range(count))
        b.node(name, *inputs, *constants, **keys)

    return make, *_ROWS


def _on_image(
    name: str, settings: Callable[[int], Sequence[object]] = lambda side: (), **keys: object
) -> Entry:
    def make(b: Builder, side: int, channels: int) -> None:
        b.node(name, b.input(_floats(1, side, side, channels)), *settings(side), **keys)

    return make, *_IMAGES


def _doubled(side: int) -> list[list[int]]:
    return [[2 * side, 2 * side]]


def _conv3d(b: Builder, channels: int, depth: int, side: int) -> None:
    x, weights = _floats(1, depth, side, side, channels), _floats(3, 3, 3, channels, channels)
    keys = {"options": "Conv3D", "strideD": 1, "strideH": 1, "strideW": 1}
    b.node("CONV_3D", b.input(x), weights, _floats(channels), **keys)


def _transposed(b: Builder, side: int, channels: int) -> None:
    x, weights = (
        b.input(_floats(1, side // 2, side // 2, channels)),
        _floats(channels, 2, 2, channels),
    )
    keys = {"options": "TransposeConv", "strideH": 2, "strideW": 2}
    b.node("TRANSPOSE_CONV", [1, side, side, channels], weights, x, **keys)


def _top_k(b: Builder, count: int, k: int) -> None:
    _, places = b.node("TOPK_V2", b.input(_floats(1, count)), k, count=2)
    b.graph.tensors[places.index].type = b.graph.tensors[b.constant(0).index].type


def _suppression(b: Builder, count: int, limit: int) -> None:
    corners = abs(_floats(count, 2)) * 0.7
    boxes = b.input(np.c_[corners, corners + 0.2]), b.input(_floats(count))
    thresholds = np.float32(0.5), np.float32(0.5)
    b.node("NON_MAX_SUPPRESSION_V4", *boxes, limit, *thresholds, to="int32", count=2)


def _integer_lstm(b: Builder, steps: int, width: int) -> None:
    rng, hidden = np.random.default_rng(0), quantization(1 / 128)
    x, scale = _bytes(b, 1, steps, width), quantization(0.01 / width**0.5)
    weights = [b.constant(w, scale) for w in rng.integers(-127, 128, (8, width, width), np.int8)]
    biases = [b.constant(bias, scale) for bias in rng.integers(-999, 999, (4, width), np.int32)]
    states = (
        b.tensor(dtype, qparams, shape=[1, width], isVariable=True)
        for dtype, qparams in (("int8", hidden), ("int16", quantization(2**-11)))
    )
    inputs = x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4
    keys = {"options": "UnidirectionalSequenceLSTM", "fusedActivationFunction": _TANH}
    b.node("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, qparams=hidden, **keys)
    b.graph.operators[-1].intermediates = [b.tensor("int8", hidden).index for _ in range(5)]


CASES: dict[str, Entry] = {
    "arg_max": _node("ARG_MAX", 1, [1], to="int32", options="ArgMax", outputType=2),
    "binary add": _node("ADD", 2, options="Add"),
    "binary divide": _node("DIV", 2, options="Div"),
    "concat": _node("CONCATENATION", 3, options="Concatenation", axis=1),
    "conv3d": (_conv3d, (8, 4, 8), (32, 8, 28)),
    "cumulative_sum": _node("CUMSUM", 1, 1, options="Cumsum"),
    "depth_to_space": _on_image("DEPTH_TO_SPACE", options="DepthToSpace", blockSize=2),
    "dequantize": (lambda b, *s: b.node("DEQUANTIZE", _bytes(b, *s), to="float32"), *_ROWS),
    "lookup": (
        lambda b, *s: b.node("LOGISTIC", _bytes(b, *s), qparams=quantization(1 / 256, -128)),
        *_ROWS,
    ),
    "non_max_suppression": (_suppression, (200, 10), (8400, 100)),
    "pad": _on_image("PAD", lambda side: [[[0, 0], [1, 1], [1, 1], [0, 0]]]),
    "quantize": _node("QUANTIZE", to="int8", qparams=quantization(0.01)),
    "quantized_lstm": (_integer_lstm, (4, 64), (100, 256)),
    "reduce columns": _node("REDUCE_MAX", 1, [0], options="Reducer"),
    "reduce rows": _node("SUM", 1, [1], options="Reducer"),
    "resize linear": _on_image(
        "RESIZE_BILINEAR", _doubled, options="ResizeBilinear", halfPixelCenters=True
    ),
    "resize nearest": _on_image(
        "RESIZE_NEAREST_NEIGHBOR", _doubled, options="ResizeNearestNeighbor"
    ),
    "slice": _node("SLICE", 1, [1, 8], [-1, 200]),
    "softmax": _node("SOFTMAX", options="Softmax", beta=1.0),
    "space_to_depth": _on_image("SPACE_TO_DEPTH", options="SpaceToDepth", blockSize=2),
    "top_k": (_top_k, (1000, 5), (50_000, 300)),
    "transpose": _node("TRANSPOSE", 1, [1, 0]),
    "transposed_conv2d": (_transposed, *_IMAGES),
    "unstack": (
        lambda b, *s: b.node(
            "UNPACK", b.input(_floats(*s, 4)), count=4, options="Unpack", num=4, axis=2
        ),
        *_ROWS,
    ),
    **{f"unary {name.lower()}": _node(name) for name in ("EXP", "SIN", "TANH")},
}
