"""Resizing an image, by its nearest pixels or by interpolating between them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tvm import ir, te, tirx

from tilewright.ir.stages import At, Index, Store, Tensors, by_name, flattened, stage
from tilewright.ops.arithmetic import blending
from tilewright.ops.arithmetic.blending import Tap
from tilewright.ops.base import run_time_taps
from tilewright.ops.base.formulas import FormulaOperator
from tilewright.ops.base.resampling import ResamplingOperator
from tilewright.ops.base.taps import Stretch, Taps
from tilewright.ops.references import numeric, windows

_NARROW_BITS = 8
"""A byte times weights of this many bits fits in 16, and is exact in TFLite's floats."""
_ANY_WEIGHTS = np.array([0, 1 / 3])
"""Stands for weights that are worked out at run time: some are 0, and some no quarters."""


class _Plan(NamedTuple):
    dtype: str
    """The type to blend in."""
    rows: Taps
    columns: Taps


class Resize(FormulaOperator, ResamplingOperator):
    """Resizes an image, as ONNX and TFLite do, without antialiasing.

    By default, 8-bit results equal those of LiteRT's reference kernels.

    Arguments: `input`.
    """

    op = "resize"

    def _taps(self, axis: int) -> Taps:
        if self.mode == "nearest":
            pixels = self.nearest_pixels(axis)
            return Taps(pixels, pixels, np.zeros(len(pixels)))
        last = self.sides(axis)[0] - 1
        x = np.clip(self.positions(axis), 0, last)
        lower = x.astype(np.int32)
        upper = np.minimum(lower + 1, last) if np.any(x % 1) else lower
        return Taps(lower, upper, x % 1)

    def _unclamped(self, axis: int) -> Taps:
        """TFLite's floats weigh an edge's pixel against itself, which can round differently."""
        lower, upper, _ = self._taps(axis)
        weight = self.positions(axis) - lower
        return Taps(lower, np.where(weight > 0, upper, lower), weight)

    def _plan(self) -> _Plan:
        rows, columns = self._taps(0), self._taps(1)
        if not self.quantized:
            return _Plan("float32", rows.without_zeros() if rows.is_blended else rows, columns)
        if rows.bits + columns.bits <= _NARROW_BITS:
            return _Plan("int16", rows, columns)
        if self.ties == "even":
            return _Plan("float32", rows, columns)
        if self.dtype == "int8":
            return _Plan("int32", rows, columns)
        return _Plan("float32", self._unclamped(0), self._unclamped(1))

    def tables(self) -> dict[str, np.ndarray]:
        """Every row has an entry, and those columns that their stretches list."""
        if not self.has_fixed_sides:
            return {}
        (dtype, rows, columns), tables = self._plan(), {}
        along = {
            "row": (rows, [Stretch(0, len(rows.lower))]),
            "column": (columns, columns.stretches()),
        }
        for name, (taps, stretches) in along.items():
            listed = [position for stretch in stretches for position in stretch.listed]
            if any(stretch.advance is None for stretch in stretches):
                tables[f"{name}_lower"] = taps.lower[listed]
                tables |= {f"{name}_upper": taps.upper[listed]} if taps.is_blended else {}
            if taps.is_blended:
                scale, kind = (1, "float32") if dtype == "float32" else (2**taps.bits, "int32")
                tables[f"{name}_weight"] = (taps.weight[listed] * scale).astype(kind)
        return tables

    def define(self, tensors: Tensors) -> Sequence[Store]:
        if not self.has_fixed_sides:
            return [self._by_formulas(tensors["input"])]
        plan, stores, entry = self._plan(), [], 0
        for stretch in plan.columns.stretches():
            stores.append(self._store(tensors, plan, stretch, entry))
            entry += len(stretch.listed)
        return stores

    def _by_formulas(self, image: te.Tensor) -> Store:
        """A side whose pixels are only repeated is two axes, in which its indices are affine."""
        times = [run_time_taps.repeats(self, axis) for axis in (0, 1)]
        height, width = (self.plane[a] if times[a] else self.size[a] for a in (0, 1))
        rows = {"y": height, "phase_y": times[0] or 1}
        columns = {"x": width, "phase_x": times[1] or 1}
        axes = self.arrange_axes({"batch": self.batch}, rows, columns, {"channel": self.depth})
        dtype = "int32" if self.is_tflite and self.dtype == "int8" else "float32"

        def result(at: At) -> ir.Expr:
            def pixel(y: Index, x: Index) -> ir.Expr:
                return image(*self.arrange(at.batch, y, x, at.channel))

            row, column = (
                Tap(i, i, None, 0) if times[axis] else run_time_taps.tap(self, axis, i)
                for axis, i in enumerate((at.y, at.x))
            )
            blended = self._blended(pixel, row, column, dtype, (_ANY_WEIGHTS, _ANY_WEIGHTS))
            return blended.astype(self.dtype)

        def place(at: At) -> Sequence[Index]:
            return self.arrange(at.batch, flattened(rows, at), flattened(columns, at), at.channel)

        return Store(stage(axes, result), by_name(axes, place))

    def _store(self, tensors: Tensors, plan: _Plan, stretch: Stretch, entry: int) -> Store:
        """`entry` is the stretch's first in the columns' tables."""
        x, phase, channel = (f"{name}{entry or ''}" for name in ("x", "phase", "channel"))
        axes = self.arrange_axes(
            {"batch": tensors["output"].shape[0]},
            {"y": self.size[0]},
            {x: stretch.repeats, phase: stretch.period},
            {channel: self.depth},
        )

        def place(at: At) -> Sequence[Index]:
            column = stretch.start + getattr(at, x) * stretch.period + getattr(at, phase)
            return self.arrange(at.batch, at.y, column, getattr(at, channel))

        def column(at: At) -> Tap:
            taps = plan.columns
            if stretch.advance is None:
                return _listed(tensors, "column", taps, entry + getattr(at, x))
            lower, upper = (
                int(t[stretch.start]) + getattr(at, x) * stretch.advance for t in taps[:2]
            )
            weight = tensors["column_weight"](getattr(at, phase)) if taps.is_blended else None
            return Tap(lower, upper, weight, taps.bits)

        def result(at: At) -> ir.Expr:
            def pixel(y: Index, x: Index) -> ir.Expr:
                return tensors["input"](*self.arrange(at.batch, y, x, getattr(at, channel)))

            row = _listed(tensors, "row", plan.rows, at.y)
            weights = plan.rows.weight, plan.columns.weight[stretch.listed]
            return self._blended(pixel, row, column(at), plan.dtype, weights).astype(self.dtype)

        return Store(stage(axes, result), by_name(axes, place))

    def _blended(
        self,
        pixel: blending.Pixel,
        row: Tap,
        column: Tap,
        dtype: str,
        weights: Sequence[np.ndarray],
    ) -> ir.Expr:
        """`weights` are all that the row and the column can have."""
        if row.weight is None and column.weight is None:
            return pixel(row.lower, column.lower)
        if self.ties == "even":
            return blending.to_even_step(pixel, row, column, dtype, self.qparams("input"))
        if dtype != "float32":
            return blending.in_integers(pixel, row, column, dtype, self.dtype == "int8")
        if self.quantized:
            return blending.in_rounded_floats(pixel, row, column)
        dtype = "float16" if self.in_half else "float32"

        def between_rows(x: Index) -> ir.Expr:  # first, so that neighbouring outputs can share it
            return _in_floats(lambda y: pixel(y, x).astype(dtype), row, weights[0])

        return _in_floats(between_rows, column, weights[1])

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        image = windows.to_nhwc(self, arrays[0])
        if self.mode == "nearest":
            result = image.take(self.nearest_pixels(0), 1).take(self.nearest_pixels(1), 2)
        elif self.ties == "even":
            zero_point = self.qparams("input").zero_point
            result = image.astype(np.float32) - zero_point
            for axis in 0, 1:
                result = _stepped(result, self.positions(axis), axis + 1)
            result = (np.rint(result) + zero_point).astype(self.dtype)
        elif self.dtype == "uint8":
            result = _four_terms(image, self.positions(0), self.positions(1))
        else:
            result = _interpolated(_interpolated(image, self.positions(0), 1), self.positions(1), 2)
            if self.quantized:
                result = np.trunc(result + np.copysign(0.5, result)).astype(self.dtype)
        return numeric.widened(windows.from_nhwc(self, result))


def _listed(tensors: Tensors, name: str, taps: Taps, entry: Index) -> Tap:
    lower = tensors[f"{name}_lower"](entry)
    if not taps.is_blended:
        return Tap(lower, lower, None, 0)
    return Tap(lower, tensors[f"{name}_upper"](entry), tensors[f"{name}_weight"](entry), taps.bits)


def _in_floats(at: Callable[[Index], ir.Expr], tap: Tap, weights: np.ndarray) -> ir.Expr:
    """A blend that keeps the lower pixel where the upper one equals it or has no weight.

    `weights` are all that `tap` can have. With quarters alone, equal pixels already blend exactly.
    """
    lower = at(tap.lower)
    if tap.weight is None or not weights.any():
        return lower
    upper = at(tap.upper)
    dtype = str(lower.ty.dtype)
    shares = (1 - tap.weight).astype(dtype), tap.weight.astype(dtype)
    result = lower * shares[0] + upper * shares[1]
    if np.any(weights * 4 % 1):
        result = tirx.Select(tirx.EQ(lower, upper), lower, result)
    if not weights.all():  # 0 times a NaN or an infinity is NaN
        result = tirx.Select(tirx.EQ(tap.weight, tirx.const(0, "float32")), lower, result)
    return result


def _neighbours(image: np.ndarray, positions: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    """The pixels before and after each position, and how far it is from the first."""
    fraction, whole = np.modf(positions.clip(0, image.shape[axis] - 1))
    before, after = (image.take(whole.astype(int) + i, axis, mode="clip") for i in (0, 1))
    return before, after, fraction.reshape(-1, *[1] * (3 - axis))


def _stepped(image: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    before, after, fraction = _neighbours(image, positions, axis)
    return before + (after - before) * fraction.astype(np.float32)


@np.errstate(invalid="ignore")
def _interpolated(image: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    before, after, fraction = _neighbours(image, positions, axis)
    return np.where(fraction == 0, before, before * (1 - fraction) + after * fraction)


def _four_terms(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    def sides(x: np.ndarray, size: int) -> list[tuple[np.ndarray, np.ndarray]]:
        low, high = (end(x).clip(0, size - 1).astype(int) for end in (np.floor, np.ceil))
        fraction = (x - low).astype(np.float32)
        return [(low, 1 - fraction), (high, fraction)]

    terms = (
        image[:, y][:, :, x] * height[:, None, None] * width[:, None]
        for x, width in sides(columns, image.shape[2])
        for y, height in sides(rows, image.shape[1])
    )
    return (sum(terms, np.zeros((), np.float32)) + np.float32(0.5)).astype(np.uint8)
