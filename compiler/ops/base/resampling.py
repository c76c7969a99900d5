"""The geometry of a resize: where in the input each output position lies.

Which pixel is nearest, and how an 8-bit result rounds, can turn on a position's last bit. So these
are worked out in float32, with the operations of the runtime that a model was made for.
"""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, StrictFloat, StrictInt

from tilewright.graph import TensorType
from tilewright.ops.base.fields import ALL_TYPES, BYTES, FLOATS, AnyCase, refuse
from tilewright.ops.base.image import ImageOperator

MAX_SIDE = 2**20
"""float32 tells eighths of a pixel apart up to here, and 1024ths fit in int32."""
FRACTION_BITS = 10
"""Of the positions in TFLite's int8 kernel."""

Side = Annotated[StrictInt, Field(ge=1, le=MAX_SIDE)]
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

_HALF = np.float32(0.5)


class ResamplingOperator(ImageOperator):
    """In its methods, axis 0 is the image's height and axis 1 its width."""

    dtypes: ClassVar[tuple[str, ...]] = ALL_TYPES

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
    can round to different pixels. 8-bit `"bilinear"` is always TFLite's."""

    def check(self) -> None:
        super().check()
        if max(self.plane) > MAX_SIDE:
            refuse("input", self.input, f"a side is {max(self.plane)}", f"at most {MAX_SIDE}")
        if self.mode == "bilinear" and self.dtype not in (*FLOATS, *BYTES):
            refuse("mode", self.mode, f"dtype is {self.dtype}", '"nearest"')
        if self._is_tflite:
            self.require_default("scales", "TFLite's arithmetic has none")
            if self.coordinates in ("pytorch_half_pixel", "half_pixel_symmetric") or (
                self.coordinates == "tf_half_pixel_for_nn" and self.mode == "bilinear"
            ):
                accepted = '"half_pixel", "align_corners" or "asymmetric"'
                refuse("coordinates", self.coordinates, "TFLite's arithmetic lacks it", accepted)

    @property
    def _is_tflite(self) -> bool:
        return self.arithmetic == "tflite" or (self.quantized and self.mode == "bilinear")

    def output(self) -> TensorType:
        return self.image_type("output", self.batch, *self.size, self.channels)

    def positions(self, axis: int) -> np.ndarray:
        """As float64. They may lie a little outside the input."""
        old, new = self.plane[axis], self.size[axis]
        if not self._is_tflite:
            scale = np.float32(self.scales[axis] if self.scales else np.float32(new) / old)
            return self._onnx_positions(old, new, scale).astype(np.float64)
        if self.coordinates == "align_corners" and new > 1:
            old, new = old - 1, new - 1
        if self.dtype == "int8" and self.mode == "bilinear":
            one = 1 << FRACTION_BITS
            step = (one * old + new // 2) // new
            first = step // 2 - one // 2 if self.coordinates == "half_pixel" else 0
            return (first + step * np.arange(self.size[axis])) / one
        x, inverse = np.arange(self.size[axis], dtype=np.float32), np.float32(old) / new
        if "half_pixel" in self.coordinates:
            back = _HALF * (self.coordinates == "half_pixel")
            return ((x + _HALF) * inverse - back).astype(np.float64)
        return (x * inverse).astype(np.float64)

    def _onnx_positions(self, old: int, new: int, scale: np.float32) -> np.ndarray:
        x, kind = np.arange(new, dtype=np.float32), self.coordinates
        if scale == 1 or (new == 1 and kind in ("align_corners", "pytorch_half_pixel")):
            return x
        if kind == "align_corners":
            return x * (old - 1) / (new - 1)
        if kind == "asymmetric":
            return x / scale
        centres = (x + _HALF) / scale
        if kind == "half_pixel_symmetric":
            centres += np.float32(old / 2) * (1 - new / (scale * old))
        return centres if kind == "tf_half_pixel_for_nn" else centres - _HALF

    def nearest_pixels(self, axis: int) -> np.ndarray:
        x = self.positions(axis)
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(self.nearest, 0)
        rounding = np.floor if self.nearest in ("floor", "round_prefer_ceil") else np.ceil
        return np.clip(rounding(x + shift), 0, self.plane[axis] - 1).astype(np.int32)
