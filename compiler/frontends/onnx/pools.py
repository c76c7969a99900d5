"""Converters of pools, and of the unpooling that follows one."""

from functools import partial
from math import prod
from typing import Literal, Unpack

from tilewright.artifact.sizes import greater, highest
from tilewright.errors import Error
from tilewright.frontends.algebra import binary, broadcast, cast, numbers, reduced, scalar, unary
from tilewright.frontends.formulas import fixed_power
from tilewright.frontends.onnx.converter import Converters, Dims
from tilewright.frontends.onnx.windows import Sliding, same_padded, slid, windows_of
from tilewright.frontends.scattering import scattered
from tilewright.ir import Value, apply
from tilewright.ops import ArgMaxPool2d, Pool2d, Pool3d
from tilewright.ops.reshape import reshaped


def _pool(
    kind: str,
    x: Value,
    *,
    ceil_mode: Literal[0, 1] = 0,
    count_include_pad: Literal[0, 1] = 0,
    storage_order: Literal[0, 1] = 0,
    outputs: int,
    **attributes: Unpack[Sliding],
) -> list[Value]:
    auto_pad = attributes["auto_pad"]
    windows = same_padded(windows_of(x, attributes["kernel_shape"], attributes), auto_pad)
    if any(highest(greater(w.before, w.after)) >= w.span for w in windows):
        raise Error("a window holds only padding")
    if ceil_mode and auto_pad == "VALID" and any((w.size - w.span) % w.stride for w in windows):
        raise Error('runtimes disagree on ceil_mode with auto_pad = "VALID"')
    is_cut = any(w.dilation > 1 and w.overhang(w.places) != w.after for w in windows)
    if ceil_mode and count_include_pad and is_cut:
        raise Error("runtimes disagree on the divisor of a dilated window that overhangs")
    rounding, operator = "ceil" if ceil_mode else "floor", Pool3d if len(windows) == 3 else Pool2d
    pooled = slid(
        operator, windows, x, kind=kind, rounding=rounding, count_padding=bool(count_include_pad)
    )
    if outputs == 1 or len(windows) == 3:
        return [pooled]
    places = slid(ArgMaxPool2d, windows, x, rounding=rounding)
    if storage_order and len(windows) == 2:
        row, column = (
            binary(name, places, x.shape[3]) for name in ("floor_divide", "floor_modulo")
        )
        places = binary("add", binary("multiply", column, x.shape[2]), row)
    planes = binary("multiply", numbers(prod(x.shape[:2]), dtype="int32"), prod(x.shape[2:]))
    planes = reshaped(planes, (*x.shape[:2], *[1] * len(windows)))
    return [pooled, cast(binary("add", places, planes), "int64")]


def _power(x: Value, exponent: float) -> Value:
    given = scalar(exponent, x.dtype)
    return fixed_power(x, given) or binary("power", x, given)


def _lp_pool(
    x: Value, *, p: int, ceil_mode: Literal[0, 1] = 0, **attributes: Unpack[Sliding]
) -> Value:
    """An overhang becomes padding, so that every mean has the same divisor."""
    kernel, rounding = attributes["kernel_shape"], "ceil" if ceil_mode else "floor"
    windows = same_padded(windows_of(x, kernel, attributes), attributes["auto_pad"])
    operator = Pool3d if len(windows) == 3 else Pool2d
    counts = slid(operator, windows, x, rounding=rounding).shape[2:]
    for axis, (w, count) in enumerate(zip(windows, counts, strict=True)):
        if ceil_mode:
            windows[axis] = w._replace(after=greater(w.overhang(count), 0))
    powers = _power(unary("abs", x), p)
    mean = slid(operator, windows, powers, kind="average", count_padding=True)
    return _power(binary("multiply", mean, prod(kernel)), 1 / p)


def _global_lp_pool(x: Value, *, p: int) -> Value:
    return _power(reduced("sum", _power(unary("abs", x), p), range(2, len(x.shape))), 1 / p)


def _global_pool(kind: str, x: Value) -> Value:
    batch, channels, *plane, width = x.shape
    image = reshaped(x, (batch, channels, prod(plane), width))
    result = apply(Pool2d, image, layout="NCHW", kernel="global", kind=kind)
    return reshaped(result, (batch, channels, *[1] * len(plane), 1))


def _unpool(
    x: Value, indices: Value, output_shape: Dims | None = None, **attributes: Unpack[Sliding]
) -> Value:
    """The indices count through the output, as in ONNX Runtime and PyTorch."""
    kernel, count = attributes["kernel_shape"], len(x.shape) - 2
    strides = attributes.get("strides") or [1] * count
    pads = attributes.get("pads") or [0, 0] * count
    lists = zip(x.shape[2:], kernel, strides, pads[:count], pads[count:], strict=True)
    sides = [(size - 1) * stride + taps - sum(cuts) for size, taps, stride, *cuts in lists]
    shape = tuple(output_shape or (*x.shape[:2], *sides))
    zeros = broadcast(scalar(0, x.dtype), (prod(shape),))
    places, updates = (reshaped(v, (v.size,)) for v in (indices, x))
    return reshaped(scattered(zeros, places, updates, 0), shape)


def _response_norm(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    """Its window slides along the channels, which serve as an image's rows."""
    squares = reshaped(binary("multiply", x, x), (*x.shape[:2], 1, prod(x.shape[2:])))
    keys = {"kernel": (size, 1), "padding": ((size - 1) // 2, size // 2, 0, 0)}
    mean = reshaped(apply(Pool2d, squares, kind="average", count_padding=True, **keys), x.shape)
    factor = binary("power", binary("add", binary("multiply", mean, alpha), bias), -beta)
    return binary("multiply", x, factor)


CONVERTERS: Converters = {
    "AveragePool": partial(_pool, "average"),
    "GlobalAveragePool": partial(_global_pool, "average"),
    "GlobalLpPool": _global_lp_pool,
    "GlobalMaxPool": partial(_global_pool, "max"),
    "LRN": _response_norm,
    "LpPool": _lp_pool,
    "MaxPool": partial(_pool, "max"),
    "MaxUnpool": _unpool,
}
