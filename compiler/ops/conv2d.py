"""Convolution, with groups and dilation."""

from collections.abc import Sequence
from math import prod

import numpy as np
from tvm import ir, te

from tilewright.ir.stages import At, Store, Tensors
from tilewright.ops.base.convolution import Convolution, GroupedOperator
from tilewright.ops.references import numeric, windows


class Conv2d(GroupedOperator, Convolution):
    """Convolves an image with `filters` filters.

    Arguments: `input`, `weights` (NHWC: `[filters, KH, KW, C/groups]`; NCHW:
    `[filters, C/groups, KH, KW]`) and, if asked for, `bias` (`[filters]`).
    """

    op = "conv2d"

    def check(self) -> None:
        self.check_groups(self.channels)
        super().check()

    def weights_shape(self) -> tuple[int, ...]:
        return self.arrange(self.filters, *self.kernel, self.channels // self.groups)

    def terms(self) -> int:
        return prod(self.weights_shape()[1:])

    def define(self, tensors: Tensors) -> Sequence[Store]:
        depth = self.channels // self.groups
        taps, channel = self.tap_axes(), te.reduce_axis((0, depth), "channel")
        zero = self.qparams("input").zero_point

        def window_sum(at: At) -> ir.Expr:
            pixel = self.tap(tensors["input"], at, taps, at.group * depth + channel, zero)
            weight = tensors["weights"](*self.arrange(self.output_channel(at), *taps, channel))
            return te.sum(self.product(pixel, weight), [*taps, channel])

        return [self.convolve(tensors, self.channel_axes(), window_sum)]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        image, weights = (
            windows.to_nhwc(self, operand) for operand in numeric.operands(self, *arrays[:2])
        )

        def contribution(pixels: np.ndarray, ky: int, kx: int) -> np.ndarray:
            rows = pixels.reshape(-1, self.groups, weights.shape[3]).swapaxes(0, 1)
            filters = weights[:, ky, kx].reshape(self.groups, -1, weights.shape[3]).copy()
            return (rows @ filters.mT).swapaxes(0, 1).reshape(*pixels.shape[:3], -1)

        total = windows.sum_over_taps(self, image, len(weights), contribution)
        return windows.from_nhwc(self, numeric.finish(self, total + sum(arrays[2:])))
