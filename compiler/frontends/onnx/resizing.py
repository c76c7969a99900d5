"""Converters of Resize and of Upsample, its forerunner."""

from math import floor, nan, prod
from typing import Literal

import numpy as np

from tilewright.artifact.sizes import Dim, ranges_of
from tilewright.errors import Error
from tilewright.frontends.algebra import positions
from tilewright.frontends.float_sizes import floored_product
from tilewright.frontends.onnx.converter import Converters, Dims, Ints
from tilewright.frontends.onnx.interpolation import (
    Mode,
    Sampling,
    Transformation,
    resized_by_axes,
)
from tilewright.ir import Shape, Value, apply
from tilewright.ir.fields import ALL_TYPES
from tilewright.ops import Resize
from tilewright.ops.base.resampling import Rounding
from tilewright.ops.reshape import reshaped


def _upsample(
    x: Value, scales: np.ndarray | list[float], *, mode: Literal["nearest", "linear"]
) -> Value:
    """Also Resize at opset 10. ONNX leaves the rounding open, so it is ONNX Runtime's: up along an
    axis that shrinks, and down along one that grows."""
    factors = np.asarray(scales, np.float32)
    shape = _scaled(x.shape, factors)
    if shape == x.shape:
        return x
    if mode == "nearest" and factors.min() < 1 < factors.max():
        x = _upsample(x, np.minimum(factors, 1), mode=mode)
        factors = np.maximum(factors, 1)
    nearest: Rounding = "ceil" if factors.min() < 1 else "floor"
    return _resized(x, shape, factors, Sampling(mode, "asymmetric", nearest))


def _resize(
    x: Value,
    roi: Value | None = None,
    scales: np.ndarray | None = None,
    sizes: Dims | None = None,
    *,
    mode: Mode,
    coordinate_transformation_mode: Transformation = "asymmetric",
    nearest_mode: Rounding = "floor",
    axes: Ints | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    antialias: Literal[0, 1] = 0,
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    opset: int,
) -> Value:
    if opset < 11:
        if roi is None or roi.data is None:
            raise Error("input scales must be a constant")
        if mode == "cubic":
            raise Error('mode = "cubic"; accepted: that from opset 11')
        return _upsample(x, roi.data, mode=mode)
    rank = len(x.shape)
    axes = positions(range(rank) if axes is None else axes, rank)
    factors, given = np.ones(rank, np.float32), [] if scales is None else scales.tolist()
    if sorted([len(given), len(sizes or ())]) != [0, len(axes)]:
        raise Error(f"it needs either scales or sizes, for {len(axes)} axes")
    if not sizes:
        factors[axes] = given
        shape = _scaled(x.shape, factors)
    elif ranges_of([*sizes, *(x.shape[axis] for axis in axes)]):
        if keep_aspect_ratio_policy != "stretch":
            raise Error('keep_aspect_ratio_policy with a run-time size; accepted: "stretch"')
        wanted = dict(zip(axes, sizes, strict=True))
        shape = tuple(wanted.get(axis, size) for axis, size in enumerate(x.shape))
        factors[:] = [*map(_ratio, shape, x.shape)]
    else:
        old, new = np.array([x.shape[axis] for axis in axes], np.float32), np.array(x.shape)
        factors[axes], new[axes] = np.array(sizes, np.float32) / old, sizes
        if keep_aspect_ratio_policy != "stretch":
            factors[axes] = (min if keep_aspect_ratio_policy == "not_larger" else max)(
                factors[axes]
            )
            new[axes] = [floor(size + 0.5) for size in old * factors[axes]]
        shape = tuple(new.tolist())
    is_cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    if shape == x.shape and not is_cropped:  # ONNX Runtime copies it, even at a scale such as 1.1
        return x
    sampling = Sampling(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        bool(antialias),
        cubic_coeff_a,
        bool(exclude_outside),
        extrapolation_value,
        _crops(roi, axes) if is_cropped else {},
    )
    return _resized(x, shape, factors, sampling)


def _crops(roi: Value | None, axes: Ints) -> dict[int, np.ndarray]:
    if roi is None or roi.data is None or roi.size != 2 * len(axes):
        raise Error(f"input roi must be a constant, with a start and an end for {len(axes)} axes")
    return dict(zip(axes, roi.data.astype(np.float32).reshape(2, -1).T, strict=True))


def _scaled(shape: Shape, factors: np.ndarray) -> Shape:
    """In float32, as ONNX Runtime 1.32. In float64, a float32 0.7 times 10 would be under 7."""
    return tuple(floored_product(size, f) for size, f in zip(shape, factors, strict=True))


def _ratio(new: Dim, old: Dim) -> float:
    """NaN, if it depends on the run-time sizes."""
    if isinstance(new, int) and isinstance(old, int):
        return float(np.float32(new) / np.float32(old))
    return times if isinstance(times := new // old, int) and new == old * times else nan


def _resized(x: Value, shape: Shape, factors: np.ndarray, sampling: Sampling) -> Value:
    changed = np.flatnonzero(factors != 1).tolist()
    if sampling.mode != "nearest" and not x.is_float:
        raise Error(f"runtimes disagree on how to interpolate {x.dtype}")
    is_filtered = sampling.antialias and sampling.mode == "linear" and not factors.min() >= 1
    is_plain = sampling.mode != "cubic" and not is_filtered and not sampling.crops
    if is_plain and changed[-1] - changed[0] <= 1 and x.dtype in ALL_TYPES:
        return _by_kernel(x, shape, factors, changed, sampling)
    return resized_by_axes(x, shape, factors, sampling)


def _by_kernel(
    x: Value, shape: Shape, factors: np.ndarray, changed: Ints, sampling: Sampling
) -> Value:
    if len(shape) in (3, 4) and changed[0] >= 2:
        layout, first, last = "NCHW", 2, len(shape)
    else:
        layout, first, last = "NHWC", changed[0], changed[-1] + 1
    plane, size = ((1, *sizes[first:last])[-2:] for sizes in (x.shape, shape))
    outer, inner = prod(x.shape[:first]), prod(x.shape[last:])
    image = reshaped(x, (*x.shape[:2], *plane) if layout == "NCHW" else (outer, *plane, inner))
    result = apply(
        Resize,
        image,
        layout=layout,
        size=size,
        scales=None if np.isnan(factors).any() else [1.0, *factors[first:last]][-2:],
        mode="bilinear" if sampling.mode == "linear" else sampling.mode,
        coordinates=sampling.coordinates,
        nearest=sampling.nearest,
    )
    return reshaped(result, shape)


CONVERTERS: Converters = {"Resize": _resize, "Upsample": _upsample}
