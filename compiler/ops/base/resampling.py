"""The geometry of a resize: where in the input each output position lies.

Which pixel is nearest, and how an 8-bit result rounds, can turn on a position's last bit. So these
are worked out in float32, with the operations of the runtime that a model was made for.
"""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StrictFloat, StrictInt

from tilewright.artifact.sizes import lowest
from tilewright.ir import Dim, TensorType
from tilewright.ir.conditions import Precondition, needed
from tilewright.ir.dim import known
from tilewright.ir.fields import ALL_TYPES, BYTES, FLOATS, AnyCase, AsText, or_size, refuse
from tilewright.ops.arithmetic import steps
from tilewright.ops.base.image import ImageOperator

MAX_SIDE = 2**20
"""float32 tells eighths of a pixel apart up to here, and 1024ths fit in int32."""
FRACTION_BITS = 10
"""Of the positions in TFLite's int8 kernel."""

Side = Annotated[Dim, or_size(Annotated[StrictInt, Field(ge=1, le=MAX_SIDE)]), AsText]
Factor = Annotated[StrictFloat, Field(ge=1 / MAX_SIDE, le=MAX_SIDE)]
Coordinates = Literal[
    "half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "tf_half_pixel_for_nn",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

ONNX_TIE = 1e-6
"""ONNX Runtime counts a position this near to a half as a tie: 4.5 / 0.3 - 0.5 misses 14.5."""

_HALF = np.float32(0.5)


def onnx_positions(old: int, new: int, scale: np.float32, coordinates: str) -> np.ndarray:
    """As float32: where each of `new` outputs lies among `old` pixels."""
    x = np.arange(new, dtype=np.float32)
    if scale == 1 or (new == 1 and coordinates in ("align_corners", "pytorch_half_pixel")):
        return x
    if coordinates == "align_corners":
        return x * (old - 1) / (new - 1)
    if coordinates == "asymmetric":
        return x / scale
    if coordinates == "half_pixel_symmetric":  # ONNX Runtime sums only this one in float64
        offset = np.float32(old / 2) * (1 - new / (scale * old))
        return (offset + (x.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
    centres = (x + _HALF) / scale
    return centres if coordinates == "tf_half_pixel_for_nn" else centres - _HALF


def cropped_positions(old: int, new: int, start: float, end: float) -> np.ndarray:
    """As `onnx_positions`, for ONNX's `tf_crop_and_resize`."""
    first, last = np.float32(start), np.float32(end)
    if new == 1:
        return np.array([(first + last) / 2 * (old - 1)])
    x = np.arange(new, dtype=np.float32)
    return first * (old - 1) + x * (last - first) * (old - 1) / (new - 1)


def rounded_positions(x: np.ndarray, old: int, rounding: Rounding, tie: float) -> np.ndarray:
    """The pixel for each position. One that is within `tie` of a half counts as a half."""
    lower = np.floor(x)
    fraction = x - lower
    is_upper = {
        "floor": False,
        "ceil": fraction > 0,
        "round_prefer_floor": fraction - 0.5 > tie,
        "round_prefer_ceil": fraction - 0.5 >= -tie,
    }[rounding]
    return np.clip(lower + is_upper, 0, old - 1).astype(np.int32)


class ResamplingOperator(ImageOperator):
    """In its methods, axis 0 is the image's height and axis 1 its width."""

    dtypes = ALL_TYPES

    size: tuple[Side, Side]
    """The output's height and width."""
    mode: Annotated[Literal["nearest", "bilinear"], AnyCase] = "nearest"
    """`"bilinear"` is for floats, `int8` and `uint8`."""
    coordinates: Annotated[Coordinates, AnyCase] = "half_pixel"
    """How output positions map to the input: ONNX's `coordinate_transformation_mode`."""
    nearest: Annotated[Rounding, AnyCase] = "round_prefer_floor"
    """How `"nearest"` rounds a position: ONNX's `nearest_mode`."""
    scales: tuple[Factor, Factor] | None = None
    """ONNX's scales for the height and width, where they are not `size` over the input's."""
    arithmetic: Annotated[Literal["onnx", "tflite"], AnyCase] = "onnx"
    """ONNX Runtime divides a position by the scale, and TFLite multiplies by its inverse, so they
    can round to different pixels. 8-bit `"bilinear"` is TFLite's, unless `ties` is given."""
    ties: steps.Rounding = "away"
    """Where the ties of 8-bit `"bilinear"` go: as in LiteRT, or to the even step, as in ONNX."""

    def check(self) -> None:
        super().check()
        if (side := max(map(lowest, self.plane))) > MAX_SIDE:
            refuse("input", self.input, f"a side is {side}", f"at most {MAX_SIDE}")
        if self.coordinates == "half_pixel_symmetric" and not self.has_fixed_sides:
            refuse("coordinates", self.coordinates, "a side is a run-time size", "any other")
        if self.mode == "bilinear" and self.dtype not in (*FLOATS, *BYTES):
            refuse("mode", self.mode, f"dtype is {self.dtype}", '"nearest"')
        if self.mode != "bilinear" or not self.quantized or self.arithmetic != "onnx":
            self.require_default("ties", "it is for 8-bit interpolation with ONNX's arithmetic")
        if self.is_tflite:
            self.require_default("scales", "TFLite's arithmetic has none")
            if self.coordinates in ("pytorch_half_pixel", "half_pixel_symmetric") or (
                self.coordinates == "tf_half_pixel_for_nn" and self.mode == "bilinear"
            ):
                accepted = '"half_pixel", "align_corners" or "asymmetric"'
                refuse("coordinates", self.coordinates, "TFLite's arithmetic lacks it", accepted)

    def conditions(self) -> list[Precondition]:
        limits = (needed(side, "<=", MAX_SIDE) for side in (*self.plane, *self.size))
        filled = (needed(side, ">=", 1) for side in self.plane)
        return [need for needs in (*filled, *limits) for need in needs]

    @property
    def has_fixed_sides(self) -> bool:
        return all(isinstance(side, int) for side in (*self.plane, *self.size))

    def sides(self, axis: int) -> tuple[int, int]:
        """The input's and the output's, where they are fixed."""
        return known(self.plane[axis]), known(self.size[axis])

    @property
    def is_tflite(self) -> bool:
        is_blended_as_tflite = self.quantized and (self.mode, self.ties) == ("bilinear", "away")
        return self.arithmetic == "tflite" or is_blended_as_tflite

    def output(self) -> TensorType:
        return self.image_type("output", self.batch, *self.size, self.depth)

    def positions(self, axis: int) -> np.ndarray:
        """As float64. They may lie a little outside the input."""
        old, new = self.sides(axis)
        count = new
        if not self.is_tflite:
            scale = np.float32(self.scales[axis] if self.scales else np.float32(new) / old)
            return onnx_positions(old, new, scale, self.coordinates).astype(np.float64)
        if self.coordinates == "align_corners" and new > 1:
            old, new = old - 1, new - 1
        if self.dtype == "int8" and self.mode == "bilinear":
            one = 1 << FRACTION_BITS
            step = (one * old + new // 2) // new
            first = step // 2 - one // 2 if self.coordinates == "half_pixel" else 0
            return (first + step * np.arange(count)) / one
        x, inverse = np.arange(count, dtype=np.float32), np.float32(old) / new
        if "half_pixel" in self.coordinates:
            back = _HALF * (self.coordinates == "half_pixel")
            return ((x + _HALF) * inverse - back).astype(np.float64)
        return (x * inverse).astype(np.float64)

    def nearest_pixels(self, axis: int) -> np.ndarray:
        tie = 0 if self.is_tflite else ONNX_TIE
        return rounded_positions(self.positions(axis), self.sides(axis)[0], self.nearest, tie)
