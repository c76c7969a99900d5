"""Resizes in every way that ONNX's Resize has, one axis at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isnan, prod
from typing import Literal

import numpy as np

from tilewright.artifact.sizes import Dim, ranges_of
from tilewright.errors import Error
from tilewright.frontends.algebra import along, cast, check_growth, gathered_unchecked, select
from tilewright.frontends.widening import widened
from tilewright.ir import Shape, Value, apply, constant
from tilewright.ir.dim import known
from tilewright.ops import Resample
from tilewright.ops.base.resampling import (
    ONNX_TIE,
    Coordinates,
    Rounding,
    cropped_positions,
    onnx_positions,
    rounded_positions,
)

MAX_ELEMENTS = 1 << 25
"""Of a constant result. It holds 1536 channels for each 14×14 patch of a 2048×2048 image."""

Mode = Literal["nearest", "linear", "cubic"]
Transformation = Literal[Coordinates, "tf_crop_and_resize"]


@dataclass(frozen=True)
class Sampling:
    """A Resize's attributes."""

    mode: Mode
    coordinates: Transformation
    nearest: Rounding
    antialias: bool = False
    cubic_coeff_a: float = 0
    exclude_outside: bool = False
    extrapolation_value: float = 0
    crops: Mapping[int, np.ndarray] = field(default_factory=dict)
    """For `"tf_crop_and_resize"`: by axis, the start and the end as fractions of its length."""


def resized_by_axes(x: Value, shape: Shape, factors: np.ndarray, sampling: Sampling) -> Value:
    """A factor is NaN if it depends on the run-time sizes."""
    if x.data is not None and not ranges_of(shape) and not 0 < known(prod(shape)) <= MAX_ELEMENTS:
        raise Error(f"it gives shape {list(shape)}; accepted: 1 to {MAX_ELEMENTS} elements")
    result = x if sampling.mode == "nearest" else widened(x)
    # Axes that shrink go first, so that no step is larger than both the input and the result. The
    # last axis is the dearest, so it comes where the tensor is smallest.
    order = sorted(range(len(shape)), key=lambda a: (0, a) if factors[a] < 1 else (1, -a))
    # ONNX Runtime leaves an axis whose scale is 1 as it is, even if it has a crop.
    changed = [axis for axis in order if factors[axis] != 1]
    for axis in changed:
        result = _along(result, axis, shape[axis], factors[axis], sampling)
    for axis in (axis for axis in changed if axis in sampling.crops):
        old = known(x.shape[axis])
        places = cropped_positions(old, known(shape[axis]), *sampling.crops[axis])
        if not (is_inside := (places >= 0) & (places <= old - 1)).all():
            mask = along(constant(is_inside), axis, len(shape))
            result = select(mask, result, sampling.extrapolation_value)
    return cast(result, x.dtype)


def _along(x: Value, axis: int, size: Dim, scale: np.float32, sampling: Sampling) -> Value:
    crop = sampling.crops.get(axis)
    if sampling.mode == "nearest":
        old, new = known(x.shape[axis]), known(size)
        check_growth(new)
        if crop is None:
            places = onnx_positions(old, new, scale, sampling.coordinates)
        else:
            places = cropped_positions(old, new, *crop)
        pixels = rounded_positions(places, old, sampling.nearest, ONNX_TIE)
        if x.data is not None:
            return constant(x.data.take(pixels, axis))
        return gathered_unchecked(x, constant(pixels), axis)
    operator = Resample(
        input=x.shape,
        axis=axis,
        size=size,
        scale=None if isnan(scale) else scale,
        mode=sampling.mode,
        antialias=sampling.antialias and not scale >= 1,
        cubic_a=sampling.cubic_coeff_a,
        exclude_outside=sampling.exclude_outside,
        **({"coordinates": sampling.coordinates} if crop is None else {"crop": crop}),
    )
    if x.data is None or operator.size_names():
        return apply(operator, x)
    return constant(np.ascontiguousarray(operator.reference(x.data), x.dtype))
