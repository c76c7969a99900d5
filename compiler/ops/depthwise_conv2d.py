"""Depthwise convolution: each channel is filtered on its own."""

from collections.abc import Sequence
from math import prod

import numpy as np
from tvm import ir, te

from tilewright.ir.fields import Count
from tilewright.ir.stages import At, Store, Tensors
from tilewright.ops.base.convolution import Convolution
from tilewright.ops.references import numeric, windows


class DepthwiseConv2d(Convolution):
    """Convolves each channel of an image with filters of its own.

    Arguments: `input`, `weights` (NHWC: `[KH, KW, C·multiplier]`; NCHW: `[C·multiplier, KH, KW]`)
    and, if asked for, `bias` (`[C·multiplier]`).
    """

    op = "depthwise_conv2d"

    multiplier: Count = 1
    """Filters for each channel. Filter m of channel c gives output channel c·multiplier + m."""

    def output_channels(self) -> int:
        return self.channels * self.multiplier

    def output_channel(self, at: At) -> ir.Expr:
        return at.channel * self.multiplier + at.filter

    def channel_axis(self) -> int:
        return -1 if self.layout == "NHWC" else 0

    def weights_shape(self) -> tuple[int, ...]:
        return self.arrange(1, *self.kernel, self.output_channels())[1:]

    def terms(self) -> int:
        return prod(self.kernel)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        taps, zero = self.tap_axes(), self.qparams("input").zero_point

        def window_sum(at: At) -> ir.Expr:
            pixel = self.tap(tensors["input"], at, taps, at.channel, zero)
            weight = tensors["weights"](*self.arrange(0, *taps, self.output_channel(at))[1:])
            return te.sum(self.product(pixel, weight), list(taps))

        axes = {"channel": self.channels, "filter": self.multiplier}
        return [self.convolve(tensors, axes, window_sum)]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        image, weights = numeric.operands(self, *arrays[:2])
        image, weights = windows.to_nhwc(self, image), windows.to_nhwc(self, weights[None])[0]
        repeated = image.repeat(self.multiplier, axis=3)
        total = windows.sum_over_taps(
            self, repeated, weights.shape[2], lambda pixels, ky, kx: pixels * weights[ky, kx]
        )
        return windows.from_nhwc(self, numeric.finish(self, total + sum(arrays[2:])))
