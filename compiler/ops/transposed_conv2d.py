"""Transposed convolution, as one plain sum of products for each phase of the output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import gcd, prod

import numpy as np
from tvm import ir, te, tirx

from tilewright.artifact.sizes import at_bounds, highest, surely
from tilewright.ir import Dim, TensorType
from tilewright.ir.conditions import Precondition, needed
from tilewright.ir.fields import (
    Margin,
    Margins,
    Pair,
    check_kernel,
    refuse,
    sides,
)
from tilewright.ir.stages import At, Store, Tensors, by_name, guarded, within
from tilewright.ops.base.convolution import GroupedOperator
from tilewright.ops.base.image import ImageOperator
from tilewright.ops.references import numeric, windows


@dataclass(frozen=True)
class _Side:
    """The height or the width, where input i and weight k meet at output i·stride + k·dilation.

    Weights that are `phases` apart reach the same outputs, so k = tap·phases + phase. Where the
    stride and the dilation have a common factor, no weight reaches the `gaps` between phases.
    """

    source: Dim
    kernel: int
    stride: int
    dilation: int
    crop: int
    extent: Dim

    @property
    def gaps(self) -> int:
        return gcd(self.stride, self.dilation)

    @property
    def phases(self) -> int:
        return self.stride // self.gaps

    @property
    def taps(self) -> int:
        return -(-self.kernel // self.phases)

    @property
    def _last_shift(self) -> int:
        return (self.phases - 1) * self.dilation + self.gaps - 1

    @property
    def _first(self) -> int:
        """The first stride of the uncropped output that has anything to keep."""
        return -((self._last_shift - self.crop) // self.stride)

    @property
    def steps(self) -> Dim:
        return (self.crop + self.extent - 1) // self.stride + 1 - self._first

    @property
    def reach(self) -> Dim:
        """Bounds every position that is worked out."""
        return self.steps * self.stride + self._last_shift + self.taps * self.dilation + self.crop

    @property
    def _start(self) -> int:
        return self._first * self.stride - self.crop

    @property
    def overhangs(self) -> tuple[bool, bool]:
        """Whether any phase starts before the output, and whether any ends after it."""
        last = (self.steps - 1) * self.stride + self._last_shift + self._start
        return self._start < 0, not surely(last, "<", self.extent)

    def output(self, step: ir.Expr, phase: ir.Expr, gap: ir.Expr) -> tuple[ir.Expr, list[ir.Expr]]:
        """A position in the output, and the conditions for it to exist."""
        position = step * self.stride + phase * self.dilation + gap + self._start
        return position, within(position, self.extent, *self.overhangs)

    def weight(self, phase: ir.Expr, tap: ir.Expr) -> tuple[ir.Expr, list[ir.Expr]]:
        position = tap * self.phases + phase
        return position, within(position, self.kernel, False, self.kernel % self.phases > 0)

    def input(
        self, step: ir.Expr, phase: ir.Expr, gap: ir.Expr, tap: ir.Expr
    ) -> tuple[ir.Expr, list[ir.Expr]]:
        position = step - tap * (self.dilation // self.gaps) + self._first
        inside = within(position, self.source, True, True) + self.weight(phase, tap)[1]
        return position, inside + within(gap, 1, False, self.gaps > 1)


class TransposedConv2d(GroupedOperator, ImageOperator):
    """Spreads each input pixel over a window of the output: the transpose of `conv2d`.

    Arguments: `input`, `weights` (NHWC: `[filters, KH, KW, C/groups]`, as in TFLite; NCHW:
    `[C, filters/groups, KH, KW]`, as in ONNX) and, if asked for, `bias` (`[filters]`). The output's
    side is (input - 1)·stride + (kernel - 1)·dilation + 1 + output_padding, less the padding.
    """

    op = "transposed_conv2d"

    kernel: Pair
    """The window's height and width."""
    stride: Pair = (1, 1)
    """The step between windows in the output."""
    dilation: Pair = (1, 1)
    """The step between a window's elements."""
    padding: Margins = 0
    """What is cut off the output: one number for all sides, or `[top, bottom, left, right]`."""
    output_padding: tuple[Margin, Margin] = (0, 0)
    """How many more rows and columns the output has, at its bottom and right."""

    def check(self) -> None:
        self.check_groups(self.channels)
        check_kernel(self.kernel)
        if min(highest(side.extent) for side in self._sides()) < 1:
            whole = [s.extent + sum(sides(self.padding, i)) for i, s in enumerate(self._sides())]
            refuse("padding", self.padding, "nothing is left", f"less than the output, {whole}")
        self.check_reach(max(at_bounds(side.reach) for side in self._sides()))
        super().check()

    def conditions(self) -> list[Precondition]:
        sizes = (size for side in self._sides() for size in (side.source, side.extent))
        return [need for size in sizes for need in needed(size, ">=", 1)]

    def _sides(self) -> list[_Side]:
        keys = zip(self.plane, self.kernel, self.stride, self.dilation, strict=True)
        found = []
        for axis, (source, kernel, stride, dilation) in enumerate(keys):
            before, after = sides(self.padding, axis)
            whole = (source - 1) * stride + (kernel - 1) * dilation + 1 + self.output_padding[axis]
            found.append(_Side(source, kernel, stride, dilation, before, whole - before - after))
        return found

    def channel_axis(self) -> int:
        return int(self.layout == "NCHW")

    def terms(self) -> int:
        return prod(side.taps for side in self._sides()) * self.channels // self.groups

    def multiply_adds(self, sizes: Mapping[str, int]) -> int:
        return (
            prod(self.inputs()[0].resolve(sizes)) * prod(self.kernel) * self.filters // self.groups
        )

    def weights_shape(self) -> tuple[int, ...]:
        if self.layout == "NCHW":
            return self.channels, self.filters // self.groups, *self.kernel
        return self.filters, *self.kernel, self.channels // self.groups

    def output(self) -> TensorType:
        rows, columns = self._sides()
        return self.image_type("output", self.batch, rows.extent, columns.extent, self.filters)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        depth = self.channels // self.groups
        (rows, columns), batch = self._sides(), tensors["output"].shape[0]
        phases = {"gap_y": rows.gaps, "gap_x": columns.gaps}
        phases |= {"phase_y": rows.phases, "phase_x": columns.phases}
        channels = self.channel_axes()
        outer = {"batch": batch, **phases}
        axes = self.arrange_axes(outer, {"y": rows.steps}, {"x": columns.steps}, channels)
        taps = te.reduce_axis((0, rows.taps), "ky"), te.reduce_axis((0, columns.taps), "kx")
        channel = te.reduce_axis((0, depth), "channel")

        def window_sum(at: At) -> ir.Expr:
            y, has_y = rows.input(at.y, at.phase_y, at.gap_y, taps[0])
            x, has_x = columns.input(at.x, at.phase_x, at.gap_x, taps[1])
            ky, has_ky = rows.weight(at.phase_y, taps[0])
            kx, has_kx = columns.weight(at.phase_x, taps[1])
            source = at.group * depth + channel
            place = (self.output_channel(at), ky, kx, channel)
            weight = tensors["weights"](
                *(source, at.filter, ky, kx) if self.layout == "NCHW" else place
            )
            pixel = tensors["input"](*self.arrange(at.batch, y, x, source))
            pixel = guarded(has_y + has_x, pixel, self.qparams("input").zero_point)
            weight = guarded(has_ky + has_kx, weight, self.qparams("weights").zero_point)
            return te.sum(self.product(pixel, weight), [*taps, channel])

        def located(at: At) -> tuple[Sequence[ir.Expr], list[ir.Expr]]:
            y, has_y = rows.output(at.y, at.phase_y, at.gap_y)
            x, has_x = columns.output(at.x, at.phase_x, at.gap_x)
            return self.arrange(at.batch, y, x, self.output_channel(at)), has_y + has_x

        place = by_name(axes, lambda at: located(at)[0])
        where = by_name(axes, lambda at: tirx.all(*located(at)[1]))
        is_cut = any(rows.overhangs + columns.overhangs)
        return [Store(self.results(tensors, axes, window_sum), place, where if is_cut else None)]

    @np.errstate(invalid="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        image, weights = numeric.operands(self, *arrays[:2])
        image = windows.to_nhwc(self, image)
        pixels = image.reshape(-1, self.groups, image.shape[3] // self.groups).swapaxes(0, 1)
        order = "gfyxc" if self.layout == "NHWC" else "gcfyx"
        weights = np.einsum(f"{order}->yxgcf", weights.reshape(self.groups, -1, *weights.shape[1:]))
        spread = (np.array(image.shape[1:3]) - 1) * self.stride + 1
        height, width = spread + (np.array(self.kernel) - 1) * self.dilation + self.output_padding
        total = np.zeros((len(image), height, width, self.filters))
        for tap in product(*map(range, self.kernel)):
            first = np.multiply(tap, self.dilation)
            y, x = map(slice, first, first + spread, self.stride)
            total[:, y, x] += (pixels @ weights[tap]).swapaxes(0, 1).reshape(*image.shape[:3], -1)
        (top, bottom), (left, right) = windows.borders(self.padding)
        total = total[:, top : height - bottom, left : width - right]
        return windows.from_nhwc(self, numeric.finish(self, total + sum(arrays[2:])))
