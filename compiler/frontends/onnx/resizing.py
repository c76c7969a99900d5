"""Converters of Resize and of Upsample, its forerunner."""

from math import floor, prod
from typing import Literal

import numpy as np

from tilewright.errors import Error
from tilewright.frontends.algebra import is_float, positions
from tilewright.frontends.onnx.converter import Converters, Ints
from tilewright.graph import Shape, Value, apply
from tilewright.ops import Resize
from tilewright.ops.base.resampling import Coordinates, Rounding
from tilewright.ops.reshape import reshaped

Mode = Literal["nearest", "linear"]


def _upsample(x: Value, scales: np.ndarray | list[float], *, mode: Mode) -> Value:
    """Also Resize at opset 10. ONNX leaves the rounding open, so it is ONNX Runtime's."""
    factors = np.asarray(scales, np.float32)
    if mode == "nearest" and factors.min() < 1 < factors.max():
        raise Error("it both shrinks and enlarges; accepted: that from opset 11")
    nearest: Rounding = "ceil" if factors.min() < 1 else "floor"
    return _resized(x, _scaled(x.shape, factors), factors, mode, "asymmetric", nearest)


def _resize(
    x: Value,
    roi: Value | None = None,
    scales: np.ndarray | None = None,
    sizes: Ints | None = None,
    *,
    mode: Mode,
    coordinate_transformation_mode: Coordinates = "asymmetric",
    nearest_mode: Rounding = "floor",
    axes: Ints | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    antialias: Literal[0] = 0,
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    opset: int,
) -> Value:
    """`roi` and the last three attributes change only modes that are refused."""
    if opset < 11:
        if roi is None or roi.data is None:
            raise Error("input scales must be a constant")
        return _upsample(x, roi.data, mode=mode)
    rank = len(x.shape)
    axes = positions(range(rank) if axes is None else axes, rank)
    factors, given = np.ones(rank, np.float32), [] if scales is None else scales.tolist()
    if sorted([len(given), len(sizes or ())]) != [0, len(axes)]:
        raise Error(f"it needs either scales or sizes, for {len(axes)} axes")
    if not sizes:
        factors[axes] = given
        shape = _scaled(x.shape, factors)
    else:
        old, new = np.array(x.shape, np.float32)[axes], np.array(x.shape)
        factors[axes], new[axes] = np.array(sizes, np.float32) / old, sizes
        if keep_aspect_ratio_policy != "stretch":
            factors[axes] = (min if keep_aspect_ratio_policy == "not_larger" else max)(
                factors[axes]
            )
            new[axes] = [floor(size + 0.5) for size in old * factors[axes]]
        shape = tuple(new.tolist())
    return _resized(x, shape, factors, mode, coordinate_transformation_mode, nearest_mode)


def _scaled(shape: Shape, factors: np.ndarray) -> Shape:
    return tuple(floor(np.float32(size) * f) for size, f in zip(shape, factors, strict=True))


def _resized(
    x: Value, shape: Shape, factors: np.ndarray, mode: Mode, coordinates: str, nearest: Rounding
) -> Value:
    if not (changed := np.flatnonzero(factors != 1).tolist()):
        return x
    if changed[-1] - changed[0] > 1:
        raise Error(f"it changes axes {changed}; accepted: one axis, or two neighbours")
    if mode == "linear" and not is_float(x):
        raise Error(f"runtimes disagree on how to interpolate {x.dtype}")
    if len(shape) in (3, 4) and changed[0] >= 2:
        layout, first, last = "NCHW", 2, len(shape)
    else:
        layout, first, last = "NHWC", changed[0], changed[-1] + 1
    plane, size = ((1, *sizes[first:last])[-2:] for sizes in (x.shape, shape))
    outer, inner = prod(x.shape[:first]), prod(x.shape[last:])
    image = reshaped(x, (*x.shape[:2], *plane) if layout == "NCHW" else (outer, *plane, inner))
    operator = Resize(
        input=image.shape,
        layout=layout,
        dtype=x.dtype,
        size=size,
        scales=[1.0, *factors[first:last]][-2:],
        mode="bilinear" if mode == "linear" else mode,
        coordinates=coordinates,
        nearest=nearest,
    )
    return reshaped(apply(operator, image), shape)


CONVERTERS: Converters = {"Resize": _resize, "Upsample": _upsample}
