"""Converters of pooling, resizing and moves between space, depth and batch."""

from functools import partial
from types import SimpleNamespace

from tilewright.errors import Error
from tilewright.frontends.tflite.call import (
    Call,
    Converters,
    activation,
    kept_encoding,
    padding,
)
from tilewright.ir import Value, apply
from tilewright.ops import (
    BatchToSpace,
    DepthToSpace,
    Pool2d,
    Resize,
    SpaceToBatch,
    SpaceToDepth,
    Unary,
)
from tilewright.ops.reshape import reshaped


def _pool(kind: str, call: Call) -> Value:
    """LiteRT averages the stored integers, so ties go away from 0 rather than the zero point."""
    x, options = call.of_rank(0, 4), call.options("Pool2D")
    kernel, stride = (options.FilterHeight, options.FilterWidth), (options.StrideH, options.StrideW)
    keys = {"kernel": kernel, "stride": stride, "padding": padding(options)}
    if kernel == x.shape[1:3] and padding(options) == "valid":
        keys = {"kernel": "global"}
    result = apply(Pool2d, x, kind=kind, **keys)
    if not (clamp := activation(options)):
        return result
    function, ends = clamp["activation"], clamp.get("clamp")
    return apply(Unary, result, function=function, clamp=ends, **kept_encoding(call))


def _resize(call: Call, **keys: object) -> Value:
    x, size = call.of_rank(0, 4), call.sizes(1, 2)
    operator = Resize.infer([x.type], size=size, arithmetic="tflite", **keys)
    return x if tuple(size) == x.shape[1:3] else apply(operator, x)


def _coordinates(options: SimpleNamespace, centred: str) -> str:
    if options.AlignCorners and options.HalfPixelCenters:
        raise Error("it has both align_corners and half_pixel_centers")
    if options.AlignCorners:
        return "align_corners"
    return centred if options.HalfPixelCenters else "asymmetric"


def _bilinear(call: Call) -> Value:
    coordinates = _coordinates(call.options("ResizeBilinear"), "half_pixel")
    return _resize(call, mode="bilinear", coordinates=coordinates)


def _nearest(call: Call) -> Value:
    options = call.options("ResizeNearestNeighbor")
    nearest = "round_prefer_ceil" if options.AlignCorners else "floor"
    return _resize(call, coordinates=_coordinates(options, "tf_half_pixel_for_nn"), nearest=nearest)


def _depth(kind: type[DepthToSpace | SpaceToDepth], call: Call) -> Value:
    return apply(kind, call.of_rank(0, 4), block=call.options(kind.__name__).BlockSize)


def _batch(kind: type[BatchToSpace | SpaceToBatch], margins: str, call: Call) -> Value:
    """A signal with one axis of space is an image of width 1."""
    x = call.of_rank(0, 3, 4)
    axes, (batch, *plane, channels) = len(x.shape) - 2, x.shape
    keys = {"block": [*call.integers(1, axes), 1][:2], **kept_encoding(call)}
    keys[margins] = [*call.sizes(2, 2 * axes), 0, 0][:4]
    result = apply(kind, reshaped(x, (batch, *[*plane, 1][:2], channels)), **keys)
    return reshaped(result, (*result.shape[: 1 + axes], channels))


CONVERTERS: Converters = {
    "AVERAGE_POOL_2D": partial(_pool, "average"),
    "BATCH_TO_SPACE_ND": partial(_batch, BatchToSpace, "crop"),
    "DEPTH_TO_SPACE": partial(_depth, DepthToSpace),
    "L2_POOL_2D": partial(_pool, "l2"),
    "MAX_POOL_2D": partial(_pool, "max"),
    "RESIZE_BILINEAR": _bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _nearest,
    "SPACE_TO_BATCH_ND": partial(_batch, SpaceToBatch, "padding"),
    "SPACE_TO_DEPTH": partial(_depth, SpaceToDepth),
}
