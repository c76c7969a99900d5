"""Batch to space: the inverse of space to batch."""

from collections.abc import Sequence
from math import prod

import numpy as np
from tvm import ir, tirx

from tilewright.artifact.sizes import at_bounds, highest
from tilewright.ir import Dim, TensorType
from tilewright.ir.conditions import Precondition, multiple_needed, needed
from tilewright.ir.dim import scaled
from tilewright.ir.fields import Margins, Pair, refuse, sides
from tilewright.ir.stages import At, Store, Tensors, by_name, stage, within
from tilewright.ops.base.image import ImageOperator
from tilewright.ops.references import numeric, windows


class BatchToSpace(ImageOperator):
    """Weaves images of the batch into larger ones and crops them: `space_to_batch` undone.

    Argument: `input`, whose batch is a multiple of the block's area.
    """

    op = "batch_to_space"

    block: Pair
    """The block's height and width."""
    crop: Margins = 0
    """What is cut off the result: one number for all sides, or `[top, bottom, left, right]`."""

    def check(self) -> None:
        super().check()
        if isinstance(self.batch, int) and self.batch % prod(self.block):
            reason = f"the batch is {self.batch}"
            refuse("block", self.block, reason, "a block whose area divides the batch")
        whole = [self.plane[axis] * self.block[axis] for axis in (0, 1)]
        self.check_reach(max(map(at_bounds, whole)))
        if min(highest(self._extent(axis)) for axis in (0, 1)) < 1:
            refuse("crop", self.crop, "nothing is left", f"less than the whole image, {whole}")

    def _extent(self, axis: int) -> Dim:
        return self.plane[axis] * self.block[axis] - sum(sides(self.crop, axis))

    def output(self) -> TensorType:
        batch = scaled(self.batch, over=prod(self.block))
        return self.image_type("output", batch, self._extent(0), self._extent(1), self.channels)

    def conditions(self) -> list[Precondition]:
        left = [need for axis in (0, 1) for need in needed(self._extent(axis), ">=", 0)]
        return multiple_needed(self.batch, prod(self.block)) + left

    def define(self, tensors: Tensors) -> Sequence[Store]:
        batch, (height, width), (by, bx) = tensors["output"].shape[0], self.plane, self.block
        (top, bottom), (left, right) = sides(self.crop, 0), sides(self.crop, 1)
        axes = self.arrange_axes(
            {"batch": batch},
            {"y": height, "sy": by},
            {"x": width, "sx": bx},
            {"channel": self.channels},
        )

        def pixel(at: At) -> ir.Expr:
            source = (at.sy * bx + at.sx) * batch + at.batch
            return tensors["input"](*self.arrange(source, at.y, at.x, at.channel))

        def position(at: At) -> tuple[ir.Expr, ir.Expr]:
            return at.y * by + at.sy - top, at.x * bx + at.sx - left

        def kept(at: At) -> ir.Expr:
            row, column = position(at)
            return tirx.all(
                *within(row, self._extent(0), top > 0, bottom > 0),
                *within(column, self._extent(1), left > 0, right > 0),
            )

        place = by_name(axes, lambda at: self.arrange(at.batch, *position(at), at.channel))
        where = by_name(axes, kept) if top or bottom or left or right else None
        return [Store(stage(axes, pixel), place, where)]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        pieces = windows.to_nhwc(self, arrays[0])
        woven = np.einsum("ijnyxc->nyixjc", pieces.reshape(*self.block, -1, *pieces.shape[1:]))
        height, width = np.multiply(pieces.shape[1:3], self.block)
        (top, bottom), (left, right) = windows.borders(self.crop)
        image = woven.reshape(len(woven), height, width, -1)
        cropped = image[:, top : height - bottom, left : width - right]
        return numeric.widened(windows.from_nhwc(self, cropped))
