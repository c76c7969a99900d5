"""Converters of convolutions. Those along one axis work on an image of one row."""

from collections.abc import Sequence
from math import prod
from typing import Literal, TypedDict, Unpack

from tilewright.artifact.sizes import Dim, greater, ranges_of
from tilewright.errors import Error
from tilewright.frontends.algebra import transposed
from tilewright.frontends.onnx.converter import Converters, Ints
from tilewright.frontends.windows import (
    Window,
    channels_first,
    channels_last,
    overlap_added,
    transposed_conv3d,
)
from tilewright.ir import Shape, Value, apply
from tilewright.ir.conditions import needed, require
from tilewright.ir.dim import known
from tilewright.ops import Conv2d, Conv3d, DepthwiseConv2d, Operator, TransposedConv2d
from tilewright.ops.reshape import reshaped

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


class Sliding(TypedDict, total=False):
    """The attributes of a window."""

    auto_pad: AutoPad
    kernel_shape: Ints
    strides: Ints
    dilations: Ints
    pads: Ints


def _padded(window: Window, total: Dim, auto_pad: AutoPad) -> Window:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return window._replace(before=before, after=total - before)


def windows_of(x: Value, kernel: Sequence[int], attributes: Sliding) -> list[Window]:
    auto_pad, pads = attributes.get("auto_pad", "NOTSET"), attributes.get("pads")
    if (count := len(x.shape) - 2) not in (1, 2, 3):
        raise Error(f"the input has {len(x.shape)} axes; accepted: 3 to 5")
    if auto_pad != "NOTSET" and any(pads or ()):
        raise Error("it has both pads and auto_pad")
    pads, ones = pads or [0] * 2 * count, [1] * count
    strides, dilations = attributes.get("strides") or ones, attributes.get("dilations") or ones
    lists = x.shape[2:], kernel, strides, dilations, pads[:count], pads[count:]
    if any(len(numbers) != count for numbers in lists):
        raise Error(f"its kernel, strides, dilations or pads are not for {count} axes")
    return list(map(Window, *lists))


def same_padded(windows: list[Window], auto_pad: AutoPad) -> list[Window]:
    if not auto_pad.startswith("SAME"):
        return windows
    totals = [(w.size - 1) // w.stride * w.stride + w.span - w.size for w in windows]
    totals = [greater(total, 0) for total in totals]
    if auto_pad == "SAME_LOWER" and ranges_of(totals):
        raise Error('auto_pad = "SAME_LOWER" with a stride, along a run-time size')
    return [_padded(w, total, auto_pad) for w, total in zip(windows, totals, strict=True)]


def _image(shape: Shape) -> Shape:
    return shape if len(shape) == 4 else (*shape[:2], 1, *shape[2:])


def slid(
    kind: type[Operator], windows: list[Window], x: Value, /, *others: Value, **keys: object
) -> Value:
    """`apply`, with the keys of these windows."""
    windows = [Window(1, 1, 1, 1, 0, 0)] * (len(windows) == 1) + windows
    margins = [margin for window in windows for margin in (window.before, window.after)]
    keys |= {key: [getattr(w, key) for w in windows] for key in ("kernel", "stride", "dilation")}
    keys["padding"] = "same" if ranges_of(margins) else margins
    if len(windows) == 3:
        return channels_first(apply(kind, channels_last(x), *others, **keys))
    result = apply(kind, reshaped(x, _image(x.shape)), *others, layout="NCHW", **keys)
    return result if len(x.shape) == 4 else reshaped(result, result.shape[:2] + result.shape[3:])


def weighted_windows(x: Value, w: Value, attributes: Sliding) -> list[Window]:
    if (kernel_shape := attributes.get("kernel_shape")) and tuple(kernel_shape) != w.shape[2:]:
        raise Error(f"kernel_shape is {kernel_shape}, but the weights are {list(w.shape)}")
    return windows_of(x, [*map(known, w.shape[2:])], attributes)


def convolution(
    x: Value, w: Value, b: Value | None = None, *, group: int, **attributes: Unpack[Sliding]
) -> Value:
    windows = same_padded(weighted_windows(x, w, attributes), attributes["auto_pad"])
    bias = [b] if b else []
    if len(windows) == 3:
        return slid(Conv3d, windows, x, channels_last(w), *bias, groups=group)
    filters, depth, *kernel = _image(w.shape)
    if not isinstance(x.shape[1], int):  # exporters leave an image's channels open
        require(needed(x.shape[1], "==", depth * group))
        x = reshaped(x, (x.shape[0], depth * group, *x.shape[2:]))
    if depth == 1 < group == x.shape[1] and filters % group == 0:
        w = reshaped(w, (filters, *kernel))
        return slid(DepthwiseConv2d, windows, x, w, *bias, multiplier=filters // group)
    w = reshaped(w, _image(w.shape))
    return slid(Conv2d, windows, x, w, *bias, filters=filters, groups=group)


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
    windows, auto_pad = weighted_windows(x, w, attributes), attributes["auto_pad"]
    extra = list(output_padding or [0] * len(windows))
    if output_shape or auto_pad.startswith("SAME"):
        sizes: Sequence[Dim] = output_shape or [window.size * window.stride for window in windows]
        sizes = sizes[2:] if len(sizes) == len(x.shape) else sizes
        for axis, (window, size) in enumerate(zip(windows, sizes, strict=True)):
            total = (window.size - 1) * window.stride + window.span + extra[axis] - size
            total = known(total)
            if total < 0 and not output_shape:
                raise Error("runtimes disagree on auto_pad with a kernel shorter than the stride")
            windows[axis] = _padded(window, max(total, 0), auto_pad)
            extra[axis] -= min(total, 0)
    if len(extra) != len(windows):
        raise Error(f"output_padding is not for {len(windows)} axes")
    if len(windows) == 3:
        grouped = reshaped(w, (group, w.shape[0] // group, *w.shape[1:]))
        weights = transposed(grouped, (0, 2, 3, 4, 5, 1))
        back = [
            each._replace(
                size=(each.size - 1) * each.stride + each.span + more - each.before - each.after
            )
            for each, more in zip(windows, extra, strict=True)
        ]
        weights = reshaped(weights, (w.shape[1] * group, *weights.shape[2:]))
        return channels_first(transposed_conv3d(channels_last(x), weights, b, back, group))
    keys = {"filters": w.shape[1] * group, "groups": group, "output_padding": [0, *extra][-2:]}
    w, bias = reshaped(w, _image(w.shape)), [b] if b else []
    return slid(TransposedConv2d, windows, x, w, *bias, **keys)


def _columns_to_image(
    x: Value, image_shape: Ints, block_shape: Ints, **attributes: Unpack[Sliding]
) -> Value:
    (batch, rows, places), taps = x.shape, prod(block_shape)
    image = Value((batch, rows // taps, *image_shape), x.dtype)
    windows = windows_of(image, block_shape, attributes)
    if places != prod(window.places for window in windows):
        raise Error(f"its windows do not have {places} places")
    columns = reshaped(x, (prod(image.shape[:2]), taps * places))
    return reshaped(
        transposed(overlap_added(transposed(columns, (1, 0)), windows), (1, 0)), image.shape
    )


CONVERTERS: Converters = {
    "Col2Im": _columns_to_image,
    "Conv": convolution,
    "ConvTranspose": _transposed_convolution,
}
