"""Convolution along three axes."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from pydantic import StrictBool
from tvm import ir, te

from tilewright.ir import Shape, TensorType
from tilewright.ir.fields import Count, check_groups, fixed
from tilewright.ir.stages import At, Store, Tensors, by_name, guarded, load, stage
from tilewright.ops.base.sliding import DilatedOperator, Side, tap_place
from tilewright.ops.base.volume import VolumeOperator
from tilewright.ops.base.weighted import WeightedOperator
from tilewright.ops.conv2d import Conv2d
from tilewright.ops.references import numeric, windows


class Conv3d(WeightedOperator, VolumeOperator):
    """Convolves a volume with `filters` filters.

    Arguments: `input`, `weights` (`[filters, KD, KH, KW, C/groups]`) and, if asked for, `bias`.
    """

    op = "conv3d"
    weights = "weights"

    filters: Count
    """The number of output channels."""
    groups: Count = 1
    """Splits the channels and the filters into groups that do not mix."""
    bias: StrictBool = False
    """Whether a bias is added to each output channel."""

    @classmethod
    def shape_keys(cls, shapes: Sequence[Shape], keys: Mapping[str, Any]) -> dict[str, object]:
        volume, weights, *bias = shapes
        return {"input": volume, "filters": weights[0], "kernel": weights[1:4], "bias": bool(bias)}

    @property
    def channels(self) -> int:
        return fixed("input", self.input, self.input[4], "the channels of conv3d")

    def check(self) -> None:
        check_groups(self.groups, self.channels, "input channels")
        check_groups(self.groups, self.filters, "filters")
        super().check()

    def sides(self) -> Sequence[Side[DilatedOperator]]:
        return self.sides_as(Conv2d, filters=1)

    def output_channels(self) -> int:
        return self.filters

    def terms(self) -> int:
        return prod(self.kernel) * self.channels // self.groups

    def inputs(self) -> tuple[TensorType, ...]:
        shape = self.filters, *self.kernel, self.channels // self.groups
        weights = TensorType("weights", shape, self.dtype)
        return *super().inputs(), weights, *[self.bias_type(self.filters)] * self.bias

    def output(self) -> TensorType:
        return self.volume_type(self.filters)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        depth, filters = self.channels // self.groups, self.filters // self.groups
        taps = [
            te.reduce_axis((0, n), f"k{axis}") for n, axis in zip(self.kernel, "zyx", strict=True)
        ]
        channel = te.reduce_axis((0, depth), "channel")
        axes = dict(zip(("batch", *"zyx"), tensors["output"].shape, strict=False))
        axes |= {"group": self.groups, "filter": filters}

        def output_channel(at: At) -> ir.Expr:
            return at.group * filters + at.filter

        def window_sum(at: At) -> ir.Expr:
            place, inside = tap_place(self.sides(), at, taps)
            voxel = tensors["input"](at.batch, *place, at.group * depth + channel)
            voxel = guarded(inside, voxel, self.qparams("input").zero_point)
            weight = tensors["weights"](output_channel(at), *taps, channel)
            return te.sum(self.product(voxel, weight), [*taps, channel])

        def result(at: At) -> ir.Expr:
            return self.finish_channel(load(total, at), tensors, output_channel(at), self.bias)

        total = stage(axes, window_sum)
        place = by_name(axes, lambda at: (at.batch, at.z, at.y, at.x, output_channel(at)))
        return [Store(stage(axes, result), place)]

    @np.errstate(invalid="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        x, weights = numeric.operands(self, *arrays[:2])
        spans = (np.array(self.kernel) - 1) * self.dilation + 1
        sides = zip(self.sides(), x.shape[1:4], spans.tolist(), strict=True)
        x = np.pad(x, [(0, 0), *(windows.padding(*s[:2], n, span) for s, n, span in sides), (0, 0)])
        total, lasts = np.zeros(()), x.shape[1:4] - spans
        for tap in product(*map(range, self.kernel)):
            starts = np.multiply(tap, self.dilation)
            voxels = x[:, *map(slice, starts, starts + lasts + 1, self.stride)]
            rows = voxels.reshape(-1, self.groups, weights.shape[4]).swapaxes(0, 1)
            filters = (
                weights[:, tap[0], tap[1], tap[2]].reshape(self.groups, -1, weights.shape[4]).copy()
            )
            total = total + (rows @ filters.mT).swapaxes(0, 1).reshape(*voxels.shape[:4], -1)
        return numeric.finish(self, total + sum(arrays[2:]))
