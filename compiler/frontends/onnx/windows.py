"""Converters of convolutions and pools. Those along one axis work on an image of one row."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Literal, NamedTuple, TypedDict, Unpack

from tilewright.artifact.sizes import Dim, greater, highest, ranges_of
from tilewright.errors import Error
from tilewright.frontends.algebra import binary
from tilewright.frontends.onnx.converter import Converters, Ints
from tilewright.ir import Shape, Value, apply
from tilewright.ir.conditions import needed, require
from tilewright.ir.dim import known
from tilewright.ops import Conv2d, DepthwiseConv2d, Operator, Pool2d, TransposedConv2d
from tilewright.ops.reshape import reshaped

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


class Sliding(TypedDict, total=False):
    """The attributes of a window."""

    auto_pad: AutoPad
    kernel_shape: Ints
    strides: Ints
    dilations: Ints
    pads: Ints


class _Window(NamedTuple):
    """Along one axis of the input."""

    size: Dim
    kernel: int
    stride: int
    dilation: int
    before: Dim
    after: Dim

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def padded(self, total: Dim, auto_pad: AutoPad) -> "_Window":
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


def _windows(x: Value, kernel: Sequence[int], attributes: Sliding) -> list[_Window]:
    auto_pad, pads = attributes["auto_pad"], attributes.get("pads")
    if (count := len(x.shape) - 2) not in (1, 2):
        raise Error(f"the input has {len(x.shape)} axes; accepted: 3 or 4")
    if auto_pad != "NOTSET" and any(pads or ()):
        raise Error("it has both pads and auto_pad")
    pads, ones = pads or [0] * 2 * count, [1] * count
    strides, dilations = attributes.get("strides") or ones, attributes.get("dilations") or ones
    lists = x.shape[2:], kernel, strides, dilations, pads[:count], pads[count:]
    if any(len(numbers) != count for numbers in lists):
        raise Error(f"its kernel, strides, dilations or pads are not for {count} axes")
    return list(map(_Window, *lists))


def _same(windows: list[_Window], auto_pad: AutoPad) -> list[_Window]:
    if not auto_pad.startswith("SAME"):
        return windows
    totals = [(w.size - 1) // w.stride * w.stride + w.span - w.size for w in windows]
    totals = [greater(total, 0) for total in totals]
    if auto_pad == "SAME_LOWER" and ranges_of(totals):
        raise Error('auto_pad = "SAME_LOWER" with a stride, along a run-time size')
    return [w.padded(total, auto_pad) for w, total in zip(windows, totals, strict=True)]


def _image(shape: Shape) -> Shape:
    return shape if len(shape) == 4 else (*shape[:2], 1, *shape[2:])


def _slid(
    kind: type[Operator], windows: list[_Window], x: Value, /, *others: Value, **keys: object
) -> Value:
    """`apply`, with the keys of these windows."""
    rows, columns = [_Window(1, 1, 1, 1, 0, 0), *windows][-2:]
    margins = rows.before, rows.after, columns.before, columns.after
    keys |= {
        "kernel": (rows.kernel, columns.kernel),
        "stride": (rows.stride, columns.stride),
        "padding": "same" if ranges_of(margins) else margins,
        **({} if kind is Pool2d else {"dilation": (rows.dilation, columns.dilation)}),
    }
    result = apply(kind, reshaped(x, _image(x.shape)), *others, layout="NCHW", **keys)
    return result if len(x.shape) == 4 else reshaped(result, result.shape[:2] + result.shape[3:])


def _weighted_windows(x: Value, w: Value, attributes: Sliding) -> list[_Window]:
    if (kernel_shape := attributes.get("kernel_shape")) and tuple(kernel_shape) != w.shape[2:]:
        raise Error(f"kernel_shape is {kernel_shape}, but the weights are {list(w.shape)}")
    return _windows(x, w.shape[2:], attributes)


def convolution(
    x: Value, w: Value, b: Value | None = None, *, group: int, **attributes: Unpack[Sliding]
) -> Value:
    windows = _same(_weighted_windows(x, w, attributes), attributes["auto_pad"])
    bias = [b] if b else []
    filters, depth, *kernel = _image(w.shape)
    if not isinstance(x.shape[1], int):  # exporters leave an image's channels open
        require(needed(x.shape[1], "==", depth * group))
        x = reshaped(x, (x.shape[0], depth * group, *x.shape[2:]))
    if depth == 1 < group == x.shape[1] and filters % group == 0:
        w = reshaped(w, (filters, *kernel))
        return _slid(DepthwiseConv2d, windows, x, w, *bias, multiplier=filters // group)
    w = reshaped(w, _image(w.shape))
    return _slid(Conv2d, windows, x, w, *bias, filters=filters, groups=group)


def _transposed_convolution(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    group: int,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    **attributes: Unpack[Sliding],
) -> Value:
    windows, auto_pad = _weighted_windows(x, w, attributes), attributes["auto_pad"]
    extra = list(output_padding or [0] * len(windows))
    if output_shape or auto_pad.startswith("SAME"):
        sizes = output_shape or [window.size * window.stride for window in windows]
        sizes = sizes[2:] if len(sizes) == len(x.shape) else sizes
        for axis, (window, size) in enumerate(zip(windows, sizes, strict=True)):
            total = (window.size - 1) * window.stride + window.span + extra[axis] - size
            total = known(total)
            if total < 0 and not output_shape:
                raise Error("runtimes disagree on auto_pad with a kernel shorter than the stride")
            windows[axis] = window.padded(max(total, 0), auto_pad)
            extra[axis] -= min(total, 0)
    if len(extra) != len(windows):
        raise Error(f"output_padding is not for {len(windows)} axes")
    keys = {"filters": w.shape[1] * group, "groups": group, "output_padding": [0, *extra][-2:]}
    w, bias = reshaped(w, _image(w.shape)), [b] if b else []
    return _slid(TransposedConv2d, windows, x, w, *bias, **keys)


def _pool(
    kind: str,
    x: Value,
    *,
    ceil_mode: Literal[0, 1] = 0,
    count_include_pad: Literal[0, 1] = 0,
    storage_order: int = 0,
    **attributes: Unpack[Sliding],
) -> Value:
    """`storage_order` is for MaxPool's second output, which is refused."""
    auto_pad = attributes["auto_pad"]
    windows = _same(_windows(x, attributes["kernel_shape"], attributes), auto_pad)
    if any(window.span != window.kernel for window in windows):
        raise Error(f"dilations = {attributes['dilations']}")
    if any(highest(greater(w.before, w.after)) >= w.kernel for w in windows):
        raise Error("a window holds only padding")
    if ceil_mode and auto_pad == "VALID" and any((w.size - w.span) % w.stride for w in windows):
        raise Error('runtimes disagree on ceil_mode with auto_pad = "VALID"')
    keys = {"rounding": "ceil" if ceil_mode else "floor", "count_padding": bool(count_include_pad)}
    return _slid(Pool2d, windows, x, kind=kind, **keys)


def _global_pool(kind: str, x: Value) -> Value:
    batch, channels, *plane, width = x.shape
    image = reshaped(x, (batch, channels, prod(plane), width))
    result = apply(Pool2d, image, layout="NCHW", kernel="global", kind=kind)
    return reshaped(result, (batch, channels, *[1] * len(plane), 1))


def _response_norm(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    """Its window slides along the channels, which serve as an image's rows."""
    squares = reshaped(binary("multiply", x, x), (*x.shape[:2], 1, prod(x.shape[2:])))
    keys = {"kernel": (size, 1), "padding": ((size - 1) // 2, size // 2, 0, 0)}
    mean = reshaped(apply(Pool2d, squares, kind="average", count_padding=True, **keys), x.shape)
    factor = binary("power", binary("add", binary("multiply", mean, alpha), bias), -beta)
    return binary("multiply", x, factor)


CONVERTERS: Converters = {
    "AveragePool": partial(_pool, "average"),
    "Conv": convolution,
    "ConvTranspose": _transposed_convolution,
    "GlobalAveragePool": partial(_global_pool, "average"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "LRN": _response_norm,
    "MaxPool": partial(_pool, "max"),
}
