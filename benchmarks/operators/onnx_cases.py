"""Models of one ONNX node."""

from collections.abc import Callable

import numpy as np

from tests.support.onnx_models import Builder

Outputs = str | list[str]
Entry = tuple[Callable[..., object], tuple[int, ...], tuple[int, ...]]
"""A function that adds a node to a model, given sizes, and then the small and the large ones."""

_MICROSOFT = {"domain": "com.microsoft"}
_ROWS = (16, 256), (512, 1024)
_IMAGES = (16, 20), (64, 112)
"""Channels and side."""


def _x(b: Builder, *shape: int) -> Outputs:
    return b.input(b.floats(*shape))


def _image(b: Builder, channels: int, side: int) -> Outputs:
    return _x(b, 1, channels, side, side)


def _integers(b: Builder, high: int, *shape: int, dtype: type = np.int64) -> Outputs:
    return b.input(b.rng.integers(0, high, shape).astype(dtype))


def _node(op: str, count: int = 1, *constants: object, **keys: object) -> Entry:
    """On so many inputs of one shape."""

    def make(b: Builder, *shape: int) -> Outputs:
        return b.node(op, *(_x(b, *shape) for _ in range(count)), *constants, **keys)

    return make, *_ROWS


def _on_image(op: str, *constants: object, **keys: object) -> Entry:
    return lambda b, *sizes: b.node(op, _image(b, *sizes), *constants, **keys), *_IMAGES


def _resize(factor: float, *sizes: tuple[int, ...], **keys: object) -> Entry:
    make, *usual = _on_image("Resize", None, np.float32([1, 1, factor, factor]), **keys)
    return make, *(sizes or usual)


def _boxes(b: Builder, count: int, side: int) -> np.ndarray:
    corners = b.rng.uniform(0, 0.7, (count, 2))
    boxes = np.c_[corners, corners + b.rng.uniform(0.05, 0.3, corners.shape)] * side
    return boxes.astype(np.float32)


def _roi_align(samples: int) -> Entry:
    def make(b: Builder, channels: int, side: int, count: int) -> Outputs:
        others = b.input(_boxes(b, count, side)), _integers(b, 1, count)
        keys = {"output_height": 7, "output_width": 7, "sampling_ratio": samples}
        return b.RoiAlign(_image(b, channels, side), *others, **keys)

    return make, (16, 20, 4), (256, 50, 100)


def _suppression(b: Builder, classes: int, count: int) -> Outputs:
    scores = b.input(b.rng.random((1, classes, count), np.float32) ** 8)
    boxes = b.input(_boxes(b, count, 1)[None])
    return b.NonMaxSuppression(boxes, scores, [20], np.float32([0.5]), np.float32([0.25]))


def _grid_sample(b: Builder, channels: int, side: int) -> Outputs:
    return b.GridSample(_image(b, channels, side), _x(b, 1, side, side, 2))


def _deformable(b: Builder, channels: int, side: int) -> Outputs:
    x, weights = _image(b, channels, side), b.floats(channels, channels, 3, 3)
    return b.DeformConv(x, weights, _image(b, 18, side), pads=[1] * 4)


def _unpool(b: Builder, channels: int, side: int) -> Outputs:
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    return b.MaxUnpool(*b.MaxPool(_image(b, channels, side), outputs=2, **window), **window)


def _conv3d(b: Builder, channels: int, depth: int, side: int) -> Outputs:
    weights = b.floats(channels, channels, 3, 3, 3)
    return b.Conv(_x(b, 1, channels, depth, side, side), weights, pads=[1] * 6)


def _volume_pool(op: str, **keys: object) -> Entry:
    return lambda b, c, n: b.node(op, _x(b, 1, c, n // 2, n, n), **keys), (8, 12), (32, 56)


def _spectrogram(b: Builder, length: int, frames: int) -> Outputs:
    signal = _x(b, 1, (frames - 1) * 160 + length, 1)
    return b.STFT(signal, np.int64(160), b.floats(length), None)


def _recurrent(op: str, gates: int) -> Entry:
    def make(b: Builder, steps: int, hidden: int) -> Outputs:
        weights = (b.floats(1, gates * hidden, hidden) / hidden**0.5 for _ in "wr")
        return b.node(
            op, _x(b, steps, 1, hidden), *(w.astype("f4") for w in weights), hidden_size=hidden
        )

    return make, (4, 64), (100, 256)


def _attention(b: Builder, tokens: int) -> Outputs:
    b.opset = 23
    return b.Attention(*(_x(b, 1, 6, tokens, 64) for _ in "qkv"))


def _four_bits(b: Builder, m: int, size: int) -> Outputs:
    weights = b.rng.integers(0, 256, (size, size // 32, 16), np.uint8)
    keys = {"K": size, "N": size, "bits": 4, "block_size": 32, **_MICROSOFT}
    return b.MatMulNBits(_x(b, m, size), weights, b.floats(size * size // 32), **keys)


def _four_bit_rows(b: Builder, count: int, width: int) -> Outputs:
    table, scales = (
        b.rng.integers(0, 256, (1000, width // 2), np.uint8),
        b.floats(1000, width // 32),
    )
    indices = _integers(b, 1000, count)
    return b.GatherBlockQuantized(table, indices, scales, block_size=32, **_MICROSOFT)


def _gated(b: Builder, *shape: int) -> Outputs:
    """A chain of three nodes, which becomes one kernel."""
    return b.Add(b.Mul(b.Sigmoid(_x(b, *shape)), _x(b, *shape)), _x(b, *shape))


def _range(b: Builder, count: int) -> Outputs:
    return b.Range(np.int64(0), b.input(np.int64(count)), np.int64(1))


def _scatter_rows(b: Builder, rows: int, width: int) -> Outputs:
    indices = b.input(b.rng.permutation(rows)[: rows // 4, None])
    return b.ScatterND(_x(b, rows, width), indices, _x(b, rows // 4, width))


def _scatter(b: Builder, rows: int, width: int) -> Outputs:
    indices, updates = _integers(b, width, rows, width // 4), _x(b, rows, width // 4)
    return b.ScatterElements(_x(b, rows, width), indices, updates, axis=1, reduction="add")


def _lookup(b: Builder, *shape: int) -> Outputs:
    x = b.DequantizeLinear(_integers(b, 256, *shape, dtype=np.uint8), 0.05, np.uint8(128))
    return b.QuantizeLinear(b.Sigmoid(x), 1 / 256, np.uint8(0))


def _with_rows(op: str, count: int, **keys: object) -> Entry:
    """With so many constants, each as long as a row."""
    return lambda b, m, n: b.node(op, _x(b, m, n), *abs(b.floats(count, n)), **keys), *_ROWS


RANGES = {"range": {"length": (0, 2**18)}}
"""The bounds of sizes that come from data, for the cases that have one."""

CASES: dict[str, Entry] = {
    "arg_max": _node("ArgMax", axis=1),
    "arg_max_pool2d": _on_image("MaxPool", kernel_shape=[2, 2], strides=[2, 2], outputs=2),
    "attention": (_attention, (16,), (256,)),
    "batch_norm": (
        lambda b, c, n: b.BatchNormalization(_image(b, c, n), *abs(b.floats(4, c)) + 1),
        *_IMAGES,
    ),
    "binary add": _node("Add", 2),
    "binary divide": _node("Div", 2),
    "binary modulo": _node("Mod", 2, fmod=1),
    "binary power": (lambda b, *s: b.Pow(b.input(abs(b.floats(*s))), _x(b, *s)), *_ROWS),
    "binary xor": (
        lambda b, *s: b.BitwiseXor(*(_integers(b, 256, *s, dtype=np.uint8) for _ in "ab")),
        *_ROWS,
    ),
    "broadcast": (lambda b, m, n: b.Expand(_x(b, m, 1), [m, n]), *_ROWS),
    "cast": _node("Cast", to=10),
    "compressed_gather": (_four_bit_rows, *_ROWS),
    "compressed_gemm": (_four_bits, (1, 256), (32, 1024)),
    "concat": _node("Concat", 3, axis=1),
    "conv3d": (_conv3d, (8, 4, 8), (32, 8, 28)),
    "cumulative_sum": _node("CumSum", 1, np.int64(1)),
    "depth_to_space": _on_image("DepthToSpace", blocksize=2, mode="CRD"),
    "dequantize": (
        lambda b, *s: b.DequantizeLinear(_integers(b, 256, *s, dtype=np.uint8), 0.1, np.uint8(9)),
        *_ROWS,
    ),
    "fft": (lambda b, m, n: b.DFT(_x(b, m, n, 2)), (1, 256), (64, 1024)),
    "fft spectrogram": (_spectrogram, (512, 1), (400, 300)),
    "fused": (_gated, *_ROWS),
    "gather": (lambda b, m, n: b.Gather(b.floats(1000, n), _integers(b, 1000, m)), *_ROWS),
    "gather elements": (
        lambda b, m, n: b.GatherElements(_x(b, m, n), _integers(b, n, m, n), axis=1),
        *_ROWS,
    ),
    "gather_nd": (lambda b, m, n: b.GatherND(_x(b, m, m, 16), _integers(b, m, n, 2)), *_ROWS),
    "grid_sample": (_grid_sample, *_IMAGES),
    "grid_sample photo": (_grid_sample, (3, 32), (3, 256)),
    "grid_sample deformable": (_deformable, (8, 10), (64, 40)),
    "gru": _recurrent("GRU", 3),
    "layer_norm": _with_rows("LayerNormalization", 2),
    "lookup": (_lookup, *_ROWS),
    "lstm": _recurrent("LSTM", 4),
    "non_max_suppression": (_suppression, (1, 200), (80, 8400)),
    "pad": _on_image("Pad", [0, 0, 1, 1] * 2, mode="reflect"),
    "pool2d dilated": _on_image("MaxPool", kernel_shape=[3, 3], dilations=[2, 2], pads=[2] * 4),
    "pool3d average": _volume_pool("AveragePool", kernel_shape=[2] * 3, strides=[2] * 3),
    "pool3d max": _volume_pool("MaxPool", kernel_shape=[3] * 3, strides=[2] * 3, pads=[1] * 6),
    "quantize": _node("QuantizeLinear", 1, 0.01, np.uint8(128)),
    "quantize_by": _node("DynamicQuantizeLinear", outputs=3),
    "random": _node("RandomNormalLike"),
    "range": (_range, (4096,), (262_144,)),
    "reduce columns": _node("ReduceMax", 1, [0]),
    "reduce rows": _node("ReduceSum", 1, [1]),
    "resample antialias": _resize(0.375, (3, 64), (3, 640), mode="linear", antialias=1),
    "resample cubic": _resize(2, (16, 20), (16, 56), mode="cubic"),
    "reshape": _node("Reshape", 1, [-1]),
    "resize linear": _resize(2, mode="linear"),
    "resize nearest": _resize(2, coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    "rnn": _recurrent("RNN", 1),
    "roi_align": _roi_align(2),
    "roi_align adaptive": _roi_align(0),
    "scatter": (_scatter, *_ROWS),
    "scatter unpool": (_unpool, *_IMAGES),
    "scatter_nd": (_scatter_rows, *_ROWS),
    "select": (lambda b, *s: b.Where(b.input(b.floats(*s) > 0), _x(b, *s), _x(b, *s)), *_ROWS),
    "slice": _node("Slice", 1, [1], [-1], [1], [2]),
    "softmax": _node("Softmax"),
    "space_to_depth": _on_image("SpaceToDepth", blocksize=2),
    "split": _node("Split", axis=1, num_outputs=4, outputs=4),
    "top_k": (lambda b, n, k: b.TopK(_x(b, 1, n), [k], outputs=2), (1000, 5), (50_000, 300)),
    "top_k rows": _node("TopK", 1, [8], outputs=2),
    "top_k sort": (lambda b, n: b.TopK(_x(b, 1, n), [n], outputs=2), (256,), (8192,)),
    "transpose": _node("Transpose"),
    "transposed_conv2d": (
        lambda b, c, n: b.ConvTranspose(_image(b, c, n // 2), b.floats(c, c, 2, 2), strides=[2, 2]),
        *_IMAGES,
    ),
    "triangle": _node("Trilu"),
    **{f"unary {op.lower()}": _node(op) for op in ("Atan", "Erf", "Exp", "Sin", "Sinh", "Tanh")},
}
