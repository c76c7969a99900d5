"""Resizing along one axis with a wide filter. An image takes two of these."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StrictBool, StrictFloat
from tvm import ir, te

from tilewright.ir import Shape
from tilewright.ir.conditions import Precondition, needed
from tilewright.ir.dim import expression, known
from tilewright.ir.fields import FLOATS, AnyCase, refuse
from tilewright.ir.stages import Index, Store, Tensors, load, numbered, stage, stage_by_index
from tilewright.ops.arithmetic.approximations import floor
from tilewright.ops.arithmetic.sampling import Weighted, blended, cubic_weights
from tilewright.ops.base import resampling
from tilewright.ops.base.resampling import MAX_SIDE, Coordinates, Factor, Side
from tilewright.ops.base.run_time_taps import onnx_position
from tilewright.ops.base.tensor import AxisOperator
from tilewright.ops.references import filters

MAX_WEIGHTS = 1 << 22
"""They take about ten arrays of float64 to work out."""
_MAX_UNROLLED = 16
"""Taps. Beyond these, the loop's overhead is small and its code far shorter."""

Fraction = Annotated[StrictFloat, Field(ge=-1024, le=1024)]


class Resample(AxisOperator):
    """Resizes along one axis by cubic, area or antialiased interpolation. An image takes two.

    Argument: `input`. With run-time sizes along the axis, it takes none of `area`, `antialias`,
    `exclude_outside` and `crop`.
    """

    op = "resample"
    computes = True
    dtypes = FLOATS

    size: Side
    """The output's size along the axis."""
    mode: Annotated[Literal["cubic", "linear", "area"], AnyCase] = "cubic"
    """`area` is the mean of what an output pixel covers."""
    antialias: StrictBool = False
    """Widens the filter as much as the axis shrinks."""
    coordinates: Annotated[Coordinates, AnyCase] = "half_pixel"
    """How output positions map to the input: ONNX's `coordinate_transformation_mode`."""
    scale: Factor | None = None
    """ONNX's scale, where that is not `size` over the input's."""
    crop: tuple[Fraction, Fraction] | None = None
    """In place of `coordinates`: where the first and last output lie, from 0 at the first pixel to
    1 at the last."""
    cubic_a: Annotated[StrictFloat, Field(ge=-2, le=0)] = -0.75
    """The cubic filter's parameter. Pillow's is -0.5."""
    exclude_outside: StrictBool = False
    """Whether the filter leaves out what is past the edges, rather than repeating those."""

    def check(self) -> None:
        super().check()
        if self.has_fixed_sides:
            count = 2 * filters.radius(self.mode, self._stretch()) * known(self.size)
            if count > MAX_WEIGHTS:
                refuse("size", self.size, f"it needs {count} weights", f"at most {MAX_WEIGHTS}")
            return
        for key in "antialias", "exclude_outside", "crop":
            self.require_default(key, "the axis has a run-time size")
        for key, value in ("mode", "area"), ("coordinates", "half_pixel_symmetric"):
            if getattr(self, key) == value:
                refuse(key, value, "the axis has a run-time size", "any other")

    @property
    def has_fixed_sides(self) -> bool:
        return isinstance(self.size, int) and isinstance(self.input[self.position], int)

    def conditions(self) -> list[Precondition]:
        old = self.input[self.position]
        return (
            needed(old, ">=", 1) + needed(old, "<=", MAX_SIDE) + needed(self.size, "<=", MAX_SIDE)
        )

    def output_shape(self) -> Shape:
        return *self.input[: self.position], self.size, *self.input[self.position + 1 :]

    def _scale(self) -> np.float32:
        return np.float32(
            self.scale or np.float32(known(self.size)) / known(self.input[self.position])
        )

    def _stretch(self) -> float:
        inverse = 1 / float(self._scale())
        return inverse if self.mode == "area" else max(inverse, 1) if self.antialias else 1

    def weighted_pixels(self) -> tuple[np.ndarray, np.ndarray]:
        old, new = known(self.input[self.position]), known(self.size)
        if self.crop:
            x = resampling.cropped_positions(old, new, *self.crop)
        else:
            x = resampling.onnx_positions(old, new, self._scale(), self.coordinates)
        shape = self.mode, self._stretch(), self.cubic_a, self.exclude_outside
        return filters.weighted_pixels(x.astype(np.float64), old, *shape)

    def tables(self) -> dict[str, np.ndarray]:
        """Tap by tap, so that neighbouring outputs have neighbouring entries."""
        if not self.has_fixed_sides:
            return {}
        pixels, weights = (table.T.ravel() for table in self.weighted_pixels())
        return {"pixels": pixels.astype(np.int32), "weights": weights.astype(np.float32)}

    def _by_formulas(self, position: ir.Expr) -> list[Weighted]:
        old, x = self.input[self.position], position.astype("float32")
        x = onnx_position(old, self.size, self.scale, self.coordinates, x)
        fraction, first = x - floor(x), floor(x).astype("int32") - int(self.mode == "cubic")
        is_cubic, last = self.mode == "cubic", expression(old - 1).astype("int32")
        weights = cubic_weights(fraction, self.cubic_a) if is_cubic else [1.0 - fraction, fraction]
        return [Weighted(te.max(te.min(first + i, last), 0), w) for i, w in enumerate(weights)]

    def define(self, tensors: Tensors) -> Sequence[Store]:
        axes, axis = numbered(self.output_shape()), self.position
        count = self.weighted_pixels()[0].shape[1] if self.has_fixed_sides else 0

        def total(*index: Index) -> ir.Expr:
            def pixel(place: Index) -> ir.Expr:
                return tensors["input"](*index[:axis], place, *index[axis + 1 :])

            def listed(tap: Index) -> Weighted:
                entry = tap * self.size + index[axis]
                return Weighted(tensors["pixels"](entry), tensors["weights"](entry))

            if count > _MAX_UNROLLED:
                tap = te.reduce_axis((0, count), "tap")
                return te.sum(blended(pixel, [[listed(tap.var)]]), tap)
            return blended(pixel, [[*map(listed, range(count))] or self._by_formulas(index[axis])])

        totals = stage_by_index(axes, total)
        return [Store(stage(axes, lambda at: load(totals, at).astype(self.dtype)))]

    @np.errstate(invalid="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        lines = np.moveaxis(arrays[0], self.position, -1)
        pixels, weights = self.changed(input=arrays[0].shape).weighted_pixels()
        taps = zip(pixels.T, weights.T, strict=True)
        total = sum((np.where(w == 0, 0, lines[..., p] * w) for p, w in taps), np.zeros(()))
        return np.moveaxis(total, -1, self.position)
