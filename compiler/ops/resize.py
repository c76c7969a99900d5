"""Resizing an image, by its nearest pixels or by interpolating between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np
from tvm import ir, te, tirx

from tilewright.ops import numeric, windows
from tilewright.ops.resampling import FRACTION_BITS, ResamplingOperator
from tilewright.ops.stages import At, Axes, Index, Store, Tensors, by_name, stage

_NARROW_BITS = 8
"""A byte times weights of this many bits fits in 16."""


class Taps(NamedTuple):
    """For each output position along an axis, two of the input's and the second one's weight."""

    lower: np.ndarray
    upper: np.ndarray
    weight: np.ndarray

    @property
    def is_blended(self) -> bool:
        return bool(self.weight.any())

    @property
    def bits(self) -> int:
        """How many binary places hold every weight, or more than any integer path has."""
        exact = (n for n in range(FRACTION_BITS + 1) if not np.any(self.weight * 2**n % 1))
        return next(exact, FRACTION_BITS + 1)


class Tap(NamedTuple):
    lower: Index
    upper: Index
    weight: ir.Expr | None


@dataclass(frozen=True)
class Stretch:
    """Output positions in `count` periods. If `advance` is given, a period has one pair of taps,
    that many pixels on from the last one's, and all periods have the same weights."""

    start: int
    count: int
    period: int = 1
    advance: int | None = None


def _stretches(taps: Taps) -> list[Stretch]:
    """A whole-number scale repeats itself, except at the edges. There the indices are affine."""
    size = len(taps.lower)
    edges = [0, *(np.flatnonzero(np.diff(taps.lower + taps.upper)) + 1).tolist(), size]
    runs = [
        (stop - start, taps.upper[start] - taps.lower[start], taps.weight[start:stop].tobytes())
        for start, stop in pairwise(edges)
    ]
    usual = runs[len(runs) // 2] if len(runs) > 2 else runs[0]
    first, last = int(runs[0] != usual), len(runs) - int(runs[-1] != usual)
    advances = set(np.diff(taps.lower[edges[first:last]]).tolist()) or {0}
    if any(run != usual for run in runs[first:last]) or len(advances) > 1:
        return [Stretch(0, size)]
    middle = Stretch(edges[first], last - first, usual[0], advances.pop())
    ends = Stretch(0, edges[first]), Stretch(edges[last], size - edges[last])
    return [stretch for stretch in (middle, *ends) if stretch.count]


class Resize(ResamplingOperator):
    """Resizes an image, as ONNX and TFLite do, without antialiasing.

    8-bit results equal those of LiteRT's reference kernels.

    Arguments: `input`.
    """

    op: ClassVar[str] = "resize"

    def _clamped_taps(self, axis: int) -> Taps:
        if self.mode == "nearest":
            pixels = self.nearest_pixels(axis)
            return Taps(pixels, pixels, np.zeros(len(pixels)))
        x = np.clip(self.positions(axis), 0, self.plane[axis] - 1)
        lower = x.astype(np.int32)
        upper = np.minimum(lower + 1, self.plane[axis] - 1) if np.any(x % 1) else lower
        return Taps(lower, upper, x % 1)

    def _plan(self) -> tuple[str, list[Taps]]:
        """The type to blend in, and the taps of both axes with weights of that type."""
        both = [self._clamped_taps(0), self._clamped_taps(1)]
        if not self.quantized or self.mode == "nearest":
            return "float32", both
        if both[0].bits + both[1].bits <= _NARROW_BITS:  # so TFLite's floats are exact too
            return "int16", both
        if self.dtype == "int8":
            return "int32", both
        # TFLite weighs an edge's pixel against itself, which can round differently.
        unclamped = (t._replace(weight=self.positions(a) - t.lower) for a, t in enumerate(both))
        return "float32", [
            t._replace(upper=np.where(t.weight > 0, t.upper, t.lower)) for t in unclamped
        ]

    def tables(self) -> dict[str, np.ndarray]:
        """Along the width, only the positions that are not affine have entries of their own."""
        (dtype, both), tables = self._plan(), {}
        for name, taps in zip(("row", "column"), both, strict=True):
            stretches = _stretches(taps) if name == "column" else [Stretch(0, len(taps.lower))]
            listed = [
                s.start + i for s in stretches for i in range(s.period if _repeats(s) else s.count)
            ]
            weight = taps.weight if dtype == "float32" else taps.weight * 2**taps.bits
            if not all(map(_repeats, stretches)):
                tables[f"{name}_lower"] = taps.lower[listed]
                if taps.is_blended:
                    tables[f"{name}_upper"] = taps.upper[listed]
            if taps.is_blended:
                kind = "float32" if dtype == "float32" else "int32"
                tables[f"{name}_weight"] = weight[listed].astype(kind)
        return tables

    def define(self, tensors: Tensors) -> Sequence[Store]:
        dtype, (rows, columns) = self._plan()
        stores, listed = [], 0
        for number, stretch in enumerate(_stretches(columns)):
            stores.append(self._store(tensors, dtype, rows, columns, stretch, number, listed))
            listed += stretch.period if _repeats(stretch) else stretch.count
        return stores

    def _store(
        self,
        tensors: Tensors,
        dtype: str,
        rows: Taps,
        columns: Taps,
        stretch: Stretch,
        number: int,
        listed: int,
    ) -> Store:
        """`listed` is the stretch's first entry in the columns' tables."""
        along: Axes = {f"x{number}": stretch.count, f"phase{number}": stretch.period}
        batch, channel = {"batch": tensors["output"].shape[0]}, f"channel{number}"
        axes = self.arrange_axes(batch, {"y": self.size[0]}, along, {channel: self.channels})

        def place(at: At) -> Sequence[Index]:
            x, phase = (getattr(at, name) for name in along)
            column = stretch.start + x * stretch.period + phase
            return self.arrange(at.batch, at.y, column, getattr(at, channel))

        def result(at: At) -> ir.Expr:
            def pixel(y: Index, x: Index) -> ir.Expr:
                return tensors["input"](*self.arrange(at.batch, y, x, getattr(at, channel)))

            x, phase = (getattr(at, name) for name in along)
            row = _listed(tensors, "row", at.y)
            if stretch.advance is None:
                column = _listed(tensors, "column", listed + x)
            else:
                lower, upper = (int(t[stretch.start]) + x * stretch.advance for t in columns[:2])
                weight = tensors["column_weight"](listed + phase) if columns.is_blended else None
                column = Tap(lower, upper, weight)
            if row.weight is None and column.weight is None:
                return pixel(row.lower, column.lower)
            if dtype != "float32":
                return self._in_integers(pixel, row, column, dtype, (rows.bits, columns.bits))
            return (_rounded_floats if self.quantized else _in_floats)(pixel, row, column).astype(
                self.dtype
            )

        return Store(stage(axes, result), by_name(axes, place))

    def _in_integers(
        self, pixel: "Pixel", row: Tap, column: Tap, dtype: str, bits: tuple[int, int]
    ) -> ir.Expr:
        """Exact. int16 may wrap on the way, which leaves the result, its upper byte, right."""

        def number(value: int) -> ir.Expr:
            return tirx.const(value, dtype)

        def blend(tap: Tap, at: Callable[[Index], ir.Expr], own: int, spare: int) -> ir.Expr:
            first = at(tap.lower)
            total = first << number(own + spare)
            if tap.weight is None:
                return total
            return total + ((at(tap.upper) - first) << number(spare)) * tap.weight.astype(dtype)

        def between_rows(x: Index) -> ir.Expr:
            return blend(row, lambda y: pixel(y, x).astype(dtype), bits[0], 0)

        places = max(sum(bits), _NARROW_BITS)
        total = blend(column, between_rows, bits[1], places - sum(bits))
        if self.dtype == "int8":  # halves round away from zero
            total += total >> number(np.iinfo(dtype).bits - 1)
        return ((total + number(1 << places - 1)) >> number(places)).astype(self.dtype)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        image = windows.to_nhwc(self, arrays[0])
        if self.mode == "nearest":
            result = image.take(self.nearest_pixels(0), 1).take(self.nearest_pixels(1), 2)
        elif self.dtype == "uint8":
            result = _four_terms(image, self.positions(0), self.positions(1))
        else:
            result = _interpolated(_interpolated(image, self.positions(0), 1), self.positions(1), 2)
            if self.quantized:
                result = np.trunc(result + np.copysign(0.5, result)).astype(self.dtype)
        return numeric.widened(windows.from_nhwc(self, result))


Pixel = Callable[[Index, Index], ir.Expr]


def _repeats(stretch: Stretch) -> bool:
    return stretch.advance is not None


def _listed(tensors: Tensors, name: str, entry: Index) -> Tap:
    lower = tensors[f"{name}_lower"](entry)
    if f"{name}_weight" not in tensors:
        return Tap(lower, lower, None)
    return Tap(lower, tensors[f"{name}_upper"](entry), tensors[f"{name}_weight"](entry))


def _in_floats(pixel: Pixel, row: Tap, column: Tap) -> ir.Expr:
    def blend(tap: Tap, at: Callable[[Index], ir.Expr]) -> ir.Expr:
        if tap.weight is None:
            return at(tap.lower)
        return at(tap.lower) * (1 - tap.weight) + at(tap.upper) * tap.weight

    return blend(column, lambda x: blend(row, lambda y: pixel(y, x).astype("float32")))


def _rounded_floats(pixel: Pixel, row: Tap, column: Tap) -> ir.Expr:
    """TFLite's sum, rounded after each operation. A minimum that no term reaches stops compilers
    from fusing the products into the sum."""

    def sides(tap: Tap) -> list[tuple[Index, ir.Expr | float]]:
        if tap.weight is None:
            return [(tap.lower, 1.0)]
        return [(tap.lower, 1 - tap.weight), (tap.upper, tap.weight)]

    first, *others = (
        te.min(pixel(y, x).astype("float32") * height * width, 1024.0)
        for x, width in sides(column)
        for y, height in sides(row)
    )
    return (sum(others, first) + 0.5).astype("int32")


@np.errstate(invalid="ignore")
def _interpolated(image: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    fraction, whole = np.modf(positions.clip(0, image.shape[axis] - 1))
    before, after = (image.take(whole.astype(int) + i, axis, mode="clip") for i in (0, 1))
    fraction = fraction.reshape(-1, *[1] * (3 - axis))
    return before * (1 - fraction) + after * fraction if fraction.any() else before.astype(float)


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
