"""Depthwise convolution: each channel is filtered on its own."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import StrictBool
from tvm import ir, te

from tilewright.graph import TensorType
from tilewright.ops.activation import Activation, activate, activate_reference
from tilewright.ops.fields import Count, size
from tilewright.ops.operator import Store, Tensors
from tilewright.ops.sliding import SlidingOperator


class DepthwiseConv2d(SlidingOperator):
    op: ClassVar[str] = "depthwise_conv2d"
    weights: ClassVar[str] = "weights"

    multiplier: Count = 1
    bias: StrictBool = False
    activation: Activation = "none"

    def inputs(self) -> tuple[TensorType, ...]:
        channels = self.input[3] * self.multiplier
        image = TensorType("input", tuple(map(size, self.input)), self.dtype)
        weights = TensorType("weights", (*self.kernel, channels), self.dtype)
        return image, weights, *([TensorType("bias", (channels,), self.dtype)] * self.bias)

    def output(self) -> TensorType:
        extents = self.output_extent(0), self.output_extent(1)
        shape = size(self.input[0]), *extents, self.input[3] * self.multiplier
        return TensorType("output", shape, self.dtype)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        copies = self.multiplier
        shape = (*tensors["output"].shape[:3], self.input[3], copies)
        ky, kx = (te.reduce_axis((0, k), n) for k, n in zip(self.kernel, ("ky", "kx"), strict=True))

        def product(n: ir.Expr, y: ir.Expr, x: ir.Expr, c: ir.Expr, m: ir.Expr) -> ir.Expr:
            pixel = self.tap(tensors["input"], n, y, x, ky, kx, c)
            return te.sum(pixel * tensors["weights"](ky, kx, c * copies + m), [ky, kx])

        total = te.compute(shape, product)

        def finish(n: ir.Expr, y: ir.Expr, x: ir.Expr, c: ir.Expr, m: ir.Expr) -> ir.Expr:
            value = total(n, y, x, c, m)
            if self.bias:
                value += tensors["bias"](c * copies + m)
            return activate(self.activation, value)

        return [Store(te.compute(shape, finish), lambda n, y, x, c, m: (n, y, x, c * copies + m))]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        image, weights, *bias = (array.astype(np.float64) for array in arrays)
        padded = np.pad(image, [(0, 0), self.margins(0), self.margins(1), (0, 0)])
        windows = sliding_window_view(padded, (self.span(0), self.span(1)), (1, 2))
        (sy, sx), (dy, dx) = self.stride, self.dilation
        filters = weights.reshape(*self.kernel, -1, self.multiplier)
        result = np.einsum("nyxcij,ijcm->nyxcm", windows[:, ::sy, ::sx, :, ::dy, ::dx], filters)
        result = result.reshape(*result.shape[:3], -1) + sum(bias)
        return activate_reference(self.activation, result)

    def multiply_adds(self, sizes: Mapping[str, int]) -> int:
        return prod(self.output().resolve(sizes)) * prod(self.kernel)
