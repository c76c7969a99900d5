"""MediaPipe's custom operators. Their options are the bytes of LiteRT's C structures."""

import struct

from tilewright.artifact.sizes import greater
from tilewright.errors import Error
from tilewright.frontends.algebra import binary, cast, numbers, select
from tilewright.frontends.tflite.call import CLAMPS, Call, Converters, UnsupportedError
from tilewright.frontends.tflite.weighted import transposed_convolution
from tilewright.ir import Value, apply
from tilewright.ir.fields import MAX_WINDOW
from tilewright.ops import ArgMaxPool2d, Pool2d, Unary
from tilewright.ops.reshape import reshaped

_PADDINGS = {1: "same", 2: "valid"}
_ACTIVATIONS = dict(enumerate(("NONE", "RELU", "RELU_N1_TO_1", "RELU6")))
_INDEX_MARGIN = 0.1
"""An index is a float, which MediaPipe raises by this to make it safe to round down."""


def _fields(call: Call, count: int) -> tuple[str, list[int]]:
    """The padding, and the integers after it."""
    call.require_type("float32")
    if len(options := call.operation.custom_options) < 4 * (count + 1):
        raise Error(f"its options have {len(options)} bytes; accepted: {4 * (count + 1)} or more")
    padding, *others = struct.unpack_from(f"<{count + 1}i", options)
    if padding not in _PADDINGS or not all(1 <= n <= MAX_WINDOW for n in others[:4]):
        raise Error("its padding, strides or window are not valid")
    return _PADDINGS[padding], others


def _transposed_convolution(call: Call) -> Value:
    x, weights, (padding, (across, down)) = call.of_rank(0, 4), call.of_rank(1, 4), _fields(call, 2)
    sizes = []
    for size, taps, stride in zip(x.shape[1:3], weights.shape[1:3], (down, across), strict=True):
        cut = greater(taps - (size - 1) % stride - 1, 0) if padding == "same" else 0
        sizes.append((size - 1) * stride + taps - cut)
    return transposed_convolution([x, weights, call[2]], sizes, (down, across), padding)


def _pool(call: Call) -> list[Value]:
    x, (padding, (across, down, width, height, number)) = call.of_rank(0, 4), _fields(call, 5)
    if number not in _ACTIVATIONS:
        raise UnsupportedError(f"the fused activation number {number}")
    keys = {"kernel": (height, width), "stride": (down, across), "padding": padding}
    pooled = apply(Pool2d, x, **keys)
    if clamp := CLAMPS[_ACTIVATIONS[number]]:
        pooled = apply(Unary, pooled, function=clamp["activation"], clamp=clamp.get("clamp"))
    places = cast(apply(ArgMaxPool2d, x, within="window", **keys), "float32")
    return [pooled, binary("add", places, _INDEX_MARGIN)]


def _unpool(call: Call) -> Value:
    """Each pixel becomes a block, which holds it at its index and zeros elsewhere."""
    x, (_, (across, down, width, height)) = call.of_rank(0, 4), _fields(call, 4)
    if (across, down) != (width, height):
        raise UnsupportedError("strides other than its window's sides")
    (batch, rows, columns, channels), places = x.shape, cast(call[1], "int32")
    x, places = (reshaped(v, (batch * rows, 1, columns, 1, channels)) for v in (x, places))
    block = reshaped(numbers(height * width, dtype="int32"), (height, 1, width, 1))
    spread = select(binary("equal", places, block), x, 0)
    return reshaped(spread, (batch, rows * height, columns * width, channels))


CUSTOM: Converters = {
    "Convolution2DTransposeBias": _transposed_convolution,
    "MaxPoolingWithArgmax2D": _pool,
    "MaxUnpooling2D": _unpool,
}
