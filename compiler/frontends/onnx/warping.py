"""Converters of the operators that sample an image at positions which a tensor holds."""

from math import prod
from typing import Literal, Unpack

import numpy as np

from tilewright.errors import Error
from tilewright.frontends.algebra import (
    along,
    binary,
    cast,
    numbers,
    scalar,
    sliced,
    transposed,
)
from tilewright.frontends.checks import with_index_check
from tilewright.frontends.onnx.converter import Converters, Dims
from tilewright.frontends.onnx.windows import Sliding, weighted_windows
from tilewright.frontends.windows import channels_first, channels_last
from tilewright.ir import Value, apply, constant
from tilewright.ir.dim import known
from tilewright.ops import Conv2d, GridSample, RoiAlign
from tilewright.ops.reshape import reshaped


def _grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
    align_corners: int,
) -> Value:
    if len(grid.shape) != len(x.shape):
        raise Error(f"the grid is {list(grid.shape)}, and the input {list(x.shape)}")
    keys = {"mode": mode.removeprefix("bi"), "outside": padding_mode}
    keys["coordinates"] = "align_corners" if align_corners else "half_pixel"
    wide = x.dtype if x.dtype == grid.dtype else "float32"
    result = apply(GridSample, channels_last(cast(x, wide)), cast(grid, wide), **keys)
    return cast(channels_first(result), x.dtype)


def _affine_grid(theta: Value, size: Dims, *, align_corners: int) -> Value:
    """A sum of one term for each axis, which a sampler's grid is the only large tensor of."""
    batch, _, *sides = size
    if len(sides) not in (2, 3) or theta.shape[1:] != (len(sides), len(sides) + 1):
        raise Error(f"theta is {list(theta.shape)}, and the size {list(size)}")

    def column(number: int) -> Value:
        part = sliced(theta, {2: slice(number, number + 1)})
        return reshaped(part, (batch, *[1] * len(sides), len(sides)))

    total = column(len(sides))
    for axis, side in enumerate(sides):
        count = scalar(side, "float32")
        room = binary("maximum", binary("subtract", count, 1), 1) if align_corners else count
        steps = numbers(side, int(not align_corners), 2, "float32")
        places = along(binary("subtract", binary("divide", steps, room), 1), axis, len(sides) + 1)
        total = binary("add", total, binary("multiply", column(len(sides) - 1 - axis), places))
    return total


def _roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
) -> Value:
    """PyTorch's exporter may write a sampling ratio of -1 for 0."""
    result = apply(
        RoiAlign,
        x,
        rois,
        cast(batch_indices, "int32"),
        layout="NCHW",
        size=(output_height, output_width),
        scale=spatial_scale,
        samples=max(sampling_ratio, 0),
        kind="max" if mode == "max" else "average",
        aligned=coordinate_transformation_mode == "half_pixel",
    )
    return with_index_check(result, batch_indices, x.shape[:1], allows_negative=False)


def _deformable_convolution(
    x: Value,
    w: Value,
    offsets: Value,
    b: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    **attributes: Unpack[Sliding],
) -> Value:
    """Samples every tap of every window, and convolves those as an image with a row for each."""
    rows, columns = weighted_windows(x, w, attributes)
    (batch, channels, *plane), taps = x.shape, prod(w.shape[2:])
    images = batch * offset_group
    depth = channels // offset_group
    count = rows.places * columns.places
    pairs = np.broadcast_arrays(columns.taps()[None, :, None], rows.taps()[:, None, :, None])
    corners = constant(
        np.stack(pairs, -1).reshape(known(taps), -1, 2).swapaxes(0, 1).astype(np.float32)
    )
    moves = sliced(reshaped(offsets, (images, taps, 2, count)), {2: slice(None, None, -1)})
    grid = binary("add", transposed(moves, (0, 3, 1, 2)), corners)
    parts = channels_last(reshaped(x, (images, depth, *plane)))
    samples = apply(GridSample, parts, grid, coordinates="pixels")
    if mask:
        shares = transposed(reshaped(mask, (images, taps, count, 1)), (0, 2, 1, 3))
        samples = binary("multiply", samples, shares)
    samples = transposed(
        reshaped(samples, (batch, offset_group, count * taps, depth)), (0, 2, 1, 3)
    )
    weights = channels_last(reshaped(w, (*w.shape[:2], 1, taps)))
    operands = reshaped(samples, (batch, count, taps, channels)), weights, *([b] if b else [])
    result = apply(Conv2d, *operands, filters=w.shape[0], groups=group)
    return channels_first(reshaped(result, (batch, rows.places, columns.places, w.shape[0])))


CONVERTERS: Converters = {
    "AffineGrid": _affine_grid,
    "DeformConv": _deformable_convolution,
    "GridSample": _grid_sample,
    "RoiAlign": _roi_align,
}
