"""A camera's frame, as three colours at another size."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from tvm import ir, tirx

from tilewright.artifact.tensors import TensorType
from tilewright.ir.conditions import Precondition, needed
from tilewright.ir.fields import AnyCase, Extent, Layout, Step, refuse
from tilewright.ir.operator import Operator
from tilewright.ir.stages import At, Index, Store, Tensors, by_name, stage
from tilewright.ir.tensor import Shape
from tilewright.ops.arithmetic import colours
from tilewright.ops.arithmetic.requantize import short, short_product
from tilewright.ops.base.taps import Taps
from tilewright.ops.references import frames

Format = Annotated[Literal["rgb", "bgr", "rgba", "bgra", "nv12", "nv21"], AnyCase]
Order = Annotated[Literal["rgb", "bgr"], AnyCase]

_WEIGHT_ONE = 2**15

# In 64ths of a step. OpenCV rounds each pixel's colour before it blends, and then truncates twice.
# Rounding up only from here keeps every result within a step of its own.
_BLENDED_YUV_HALF = 20


def pixel_bytes(form: str) -> int:
    """In a frame's first plane."""
    return 1 if form.startswith("nv") else len(form)


class ResizeFrame(Operator):
    """Decodes a frame to RGB or BGR and resizes it, within a step of OpenCV's `cvtColor` and
    bilinear `resize`. It converts only the pixels that it blends. The output is a batch of one.

    Arguments: `input`, which is `[height, stride]`. NV12 and NV21 have their luma there, and then
    `chroma`, which is `[height / 2, stride]`.
    """

    op = "resize_frame"
    dtypes = ("uint8",)
    computes = True

    dtype: Annotated[Literal["uint8"], AnyCase] = "uint8"
    """The type of every tensor."""
    format: Format
    """The order of a pixel's bytes. NV12 and NV21 are BT.601, with luma from 16 to 235."""
    frame: tuple[Step, Step]
    """Its height and width, in pixels."""
    stride: Extent | None = None
    """The bytes from one row to the next, if rows are padded."""
    size: tuple[Step, Step]
    """The output's height and width."""
    order: Order = "rgb"
    """Of the output's channels."""
    layout: Layout = "NHWC"
    """The order of the output's axes in memory."""

    @classmethod
    def shape_keys(cls, shapes: Sequence[Shape], keys: Mapping[str, Any]) -> dict[str, object]:
        return {"stride": shapes[0][1]}

    def check(self) -> None:
        super().check()
        if self.is_yuv and any(side % 2 for side in self.frame):
            refuse("frame", self.frame, f"{self.format} has chroma for 2×2 pixels", "even sides")

    def conditions(self) -> list[Precondition]:
        return needed(self.stride, ">=", self.row_bytes) if self.stride else []

    @property
    def is_yuv(self) -> bool:
        return self.format.startswith("nv")

    @property
    def row_bytes(self) -> int:
        return self.frame[1] * pixel_bytes(self.format)

    def inputs(self) -> tuple[TensorType, ...]:
        height, stride = self.frame[0], self.stride or self.row_bytes
        rows = {"input": height} | ({"chroma": height // 2} if self.is_yuv else {})
        return tuple(TensorType(name, (count, stride), "uint8") for name, count in rows.items())

    def output(self) -> TensorType:
        return TensorType("output", self._arranged(*self.size, 3), "uint8")

    def _arranged(self, y: Index, x: Index, channel: int, batch: int = 1) -> Shape:
        return (batch, y, x, channel) if self.layout == "NHWC" else (batch, channel, y, x)

    def _taps(self, axis: int) -> Taps:
        """Two pixels that are blended are always neighbours, so that one load can take both."""
        old, new = self.frame[axis], self.size[axis]
        x = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        is_blended = bool(np.any(x % 1))
        lower = np.minimum(x.astype(np.int32), old - 1 - is_blended)
        weight = np.minimum(np.rint((x - lower) * _WEIGHT_ONE), _WEIGHT_ONE - 1)
        return Taps(lower, lower + is_blended, weight.astype(np.int32))

    @property
    def _period(self) -> int:
        """After so many columns, the next read the same bytes a constant further on. 0 if never."""
        advance, rest = divmod(self.frame[1], self.size[1])
        return 0 if rest else 2 if self.is_yuv and advance % 2 else 1

    @property
    def _is_average(self) -> bool:
        """Whether each result is the mean of four bytes, as with any even ratio of sizes."""
        weights = np.concatenate([self._taps(axis).weight for axis in (0, 1)])
        return not self.is_yuv and bool((weights == _WEIGHT_ONE // 2).all())

    def _columns(self) -> dict[str, np.ndarray]:
        """For each column: the offsets of the bytes that it reads, and its weight."""
        taps = self._taps(1)
        columns = {"pixel": taps.lower * pixel_bytes(self.format)}
        columns |= {"weight": taps.weight} if taps.is_blended else {}
        if self.is_yuv:
            pixels = taps[: 1 + taps.is_blended]
            columns |= {f"chroma{side}": x // 2 * 2 for side, x in enumerate(pixels)}
        return columns

    def tables(self) -> dict[str, np.ndarray]:
        taps = self._taps(0)
        rows = {"row": taps.lower}
        rows |= {"row_weight": taps.weight} if taps.is_blended and not self._is_average else {}
        return rows | ({} if self._period else self._columns())

    def define(self, tensors: Tensors) -> Sequence[Store]:
        period, columns = self._period or 1, self._columns()
        axes = {"y": self.size[0], "x": self.size[1] // period, "phase": period}

        def column(name: str, at: At) -> Index:
            if not self._period:
                return tensors[name](at.x)
            first, second, advanced = columns[name].take([0, period - 1, period], mode="wrap")
            return int(first) + at.x * int(advanced - first) + at.phase * int(second - first)

        def pixel(colour: str, at: At, down: int, right: int) -> ir.Expr:
            y = tensors["row"](at.y) + down
            x = column("pixel", at) + right * pixel_bytes(self.format)
            if not self.is_yuv:
                byte = tensors["input"](y, x + self.format.index(colour))
                return byte.astype("int16") if self._is_average else colours.scaled(byte)
            u, v = (tensors["chroma"](y // 2, column(f"chroma{right}", at) + i) for i in (0, 1))
            u, v = (u, v) if self.format == "nv12" else (v, u)
            return colours.from_yuv(colour, tensors["input"](y, x), u, v)

        def result(colour: str, at: At) -> ir.Expr:
            if self._is_average:
                four = (pixel(colour, at, y, x) for y in (0, 1) for x in (0, 1))
                return (sum(four, short(2)) >> short(2)).astype("uint8")
            down = tensors["row_weight"](at.y) if "row_weight" in tensors else None
            right = column("weight", at) if "weight" in columns else None
            total = _blend(right, lambda x: _blend(down, lambda y: pixel(colour, at, y, x)))
            is_blended = down is not None or right is not None
            half = _BLENDED_YUV_HALF if self.is_yuv and is_blended else colours.STEP // 2
            total += short(half + colours.YUV_CENTRE * self.is_yuv)
            return (total >> short(colours.PLACES)).astype("uint8")

        def place(channel: int, at: At) -> Sequence[Index]:
            return self._arranged(at.y, at.x * period + at.phase, channel, batch=0)

        return [
            Store(stage(axes, partial(result, colour)), by_name(axes, partial(place, channel)))
            for channel, colour in enumerate(self.order)
        ]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        planes = [array[:, : self.row_bytes] for array in arrays]
        image = frames.resized(self.format, planes, self.size)
        image = image[None, ..., ["rgb".index(colour) for colour in self.order]]
        return image if self.layout == "NHWC" else image.transpose(0, 3, 1, 2)

    def bytes_moved(self, sizes: Mapping[str, int]) -> int:
        rows = len(np.union1d(*self._taps(0)[:2]))
        chroma_rows = min(rows, self.frame[0] // 2) * self.is_yuv
        return (rows + chroma_rows) * self.row_bytes + self.output().nbytes(sizes)


def _blend(weight: Index | None, at: Callable[[int], ir.Expr]) -> ir.Expr:
    first = at(0)
    if weight is None:
        return first
    return first + short_product(at(1) - first, tirx.convert(weight).astype("int16"))
