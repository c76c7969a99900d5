"""Convolution along three axes."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from tvm import ir, te

from tilewright.ir import Shape, TensorType
from tilewright.ir.fields import fixed
from tilewright.ir.stages import At, Store, Tensors, by_name, guarded
from tilewright.ops.base.convolution import GroupedOperator
from tilewright.ops.base.sliding import DilatedOperator, Side, tap_place
from tilewright.ops.base.volume import VolumeOperator
from tilewright.ops.conv2d import Conv2d
from tilewright.ops.references import numeric, windows


class Conv3d(GroupedOperator, VolumeOperator):
    """Convolves a volume with `filters` filters.

    Arguments: `input`, `weights` (`[filters, KD, KH, KW, C/groups]`) and, if asked for, `bias`.
    """

    op = "conv3d"

    @classmethod
    def shape_keys(cls, shapes: Sequence[Shape], keys: Mapping[str, Any]) -> dict[str, object]:
        return super().shape_keys(shapes, keys) | {"filters": shapes[1][0]}

    @property
    def channels(self) -> int:
        return fixed("input", self.input, self.input[4], "the channels of conv3d")

    def check(self) -> None:
        self.check_groups(self.channels)
        super().check()

    def sides(self) -> Sequence[Side[DilatedOperator]]:
        return self.sides_as(Conv2d, filters=1)

    def terms(self) -> int:
        return prod(self.kernel) * self.channels // self.groups

    def weights_shape(self) -> tuple[int, ...]:
        return self.filters, *self.kernel, self.channels // self.groups

    def output(self) -> TensorType:
        return self.volume_type(self.filters)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        depth = self.channels // self.groups
        taps = [
            te.reduce_axis((0, n), f"k{axis}") for n, axis in zip(self.kernel, "zyx", strict=True)
        ]
        channel = te.reduce_axis((0, depth), "channel")
        axes = dict(zip(("batch", *"zyx"), tensors["output"].shape, strict=False))
        axes |= self.channel_axes()

        def window_sum(at: At) -> ir.Expr:
            place, inside = tap_place(self.sides(), at, taps)
            voxel = tensors["input"](at.batch, *place, at.group * depth + channel)
            voxel = guarded(inside, voxel, self.qparams("input").zero_point)
            weight = tensors["weights"](self.output_channel(at), *taps, channel)
            return te.sum(self.product(voxel, weight), [*taps, channel])

        place = by_name(axes, lambda at: (at.batch, at.z, at.y, at.x, self.output_channel(at)))
        return [Store(self.results(tensors, axes, window_sum), place)]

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
