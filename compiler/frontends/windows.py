"""Sliding windows on values: their geometry, and sums where they overlap."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from tilewright.artifact.sizes import Dim
from tilewright.frontends.algebra import binary, broadcast, cast, check_growth, scalar, transposed
from tilewright.frontends.widening import widened
from tilewright.ir import Value, apply, constant
from tilewright.ir.dim import known
from tilewright.ops import ScatterNd, TransposedConv2d
from tilewright.ops.reshape import reshaped


class Window(NamedTuple):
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

    @property
    def places(self) -> Dim:
        return (self.size + self.before + self.after - self.span) // self.stride + 1

    def overhang(self, places: Dim) -> Dim:
        """How far the last of so many places reaches past the end."""
        return (places - 1) * self.stride + self.span - self.before - self.size

    def taps(self) -> np.ndarray:
        """`[kernel, places]`: the positions that it covers."""
        check_growth(self.kernel * known(self.places))
        starts = np.arange(known(self.places)) * self.stride - known(self.before)
        return np.arange(self.kernel)[:, None] * self.dilation + starts


def overlap_added(rows: Value, windows: Sequence[Window]) -> Value:
    """Adds each row to the place that it is a tap of. `rows` is `[taps · places, columns]`, where
    the taps and the places run over all the windows' axes."""
    rank, sizes = len(windows), [known(window.size) for window in windows]
    check_growth(known(rows.shape[0]))
    offsets, is_inside = np.zeros((), np.int64), np.ones((), bool)
    for axis, window in enumerate(windows):
        others = [i for i in range(2 * rank) if i % rank != axis]
        taps = np.expand_dims(window.taps(), others)
        offsets = offsets * sizes[axis] + taps
        is_inside = is_inside & (taps >= 0) & (taps < sizes[axis])
    zeros = broadcast(scalar(0, widened(rows).dtype), (prod(sizes), rows.shape[1]))
    indices = constant(np.where(is_inside, offsets, prod(sizes)).astype(np.int32).reshape(-1, 1))
    return cast(apply(ScatterNd, zeros, indices, widened(rows), reduction="add"), rows.dtype)


def transposed_conv2d(
    operands: Sequence[Value], windows: Sequence[Window], **keys: object
) -> Value:
    """Of an NHWC image, weights and perhaps a bias. `windows` are those of the convolution from
    the output to the input."""
    pairs = zip(windows, operands[0].shape[1:3], strict=True)
    cuts = [(known(w.before), known(w.overhang(places))) for w, places in pairs]
    return apply(
        TransposedConv2d,
        *operands,
        filters=operands[1].shape[0],
        stride=[window.stride for window in windows],
        dilation=[window.dilation for window in windows],
        padding=[margin for before, after in cuts for margin in (before, max(after, 0))],
        output_padding=[max(-after, 0) for _, after in cuts],
        **keys,
    )


def transposed_conv3d(
    x: Value, weights: Value, bias: Value | None, windows: Sequence[Window], groups: int = 1
) -> Value:
    """Of `[N, D, H, W, C]` with `[filters, KD, KH, KW, C/groups]`. Each plane is convolved with
    each plane of weights, and the results are added up."""
    (batch, depth, *plane), (filters, taps, *others) = x.shape, weights.shape
    _, *flat = windows
    operands = reshaped(x, (batch * depth, *plane)), reshaped(weights, (filters * taps, *others))
    planes = transposed_conv2d(operands, flat, groups=groups)
    area, first = flat[0].size * flat[1].size * filters, windows[0]
    rows = transposed(reshaped(planes, (batch, depth, area, taps)), (3, 1, 0, 2))
    first = first._replace(after=first.overhang(depth))
    total = overlap_added(reshaped(rows, (taps * depth, batch * area)), [first])
    total = transposed(reshaped(total, (first.size, batch, area)), (1, 0, 2))
    total = reshaped(total, (batch, *(window.size for window in windows), filters))
    return binary("add", total, bias) if bias else total


def channels_last(x: Value) -> Value:
    return transposed(x, [0, *range(2, len(x.shape)), 1])


def channels_first(x: Value) -> Value:
    return transposed(x, [0, len(x.shape) - 1, *range(1, len(x.shape) - 1)])
