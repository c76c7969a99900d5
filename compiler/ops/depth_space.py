"""Moving square blocks of pixels into the channels, and back."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from tilewright.ir import TensorType
from tilewright.ir.conditions import Precondition, differ, multiple_needed
from tilewright.ir.fields import ALL_TYPES, AnyCase, Step, refuse
from tilewright.ir.stages import At, Axes, Index, Store, Tensors, by_name, flattened, stage
from tilewright.ops.base.image import ImageOperator
from tilewright.ops.references import numeric


class DepthSpaceOperator(ImageOperator):
    """The deep image has a pixel for each block of the wide one."""

    dtypes = ALL_TYPES

    block: Step
    """The side B of a block."""
    order: Annotated[Literal["dcr", "crd"], AnyCase] = "dcr"
    """Row i, column j and channel c of a block are channel `(i·B + j)·C + c` of the deep image, as
    in TensorFlow, or `(c·B + i)·B + j`, as in PyTorch's pixel shuffle."""

    def depth_axes(self, channels: int) -> Axes:
        square, channel = {"row": self.block, "column": self.block}, {"channel": channels}
        return square | channel if self.order == "dcr" else channel | square

    def deep(self, at: At, channels: int) -> Sequence[Index]:
        return self.arrange(at.batch, at.y, at.x, flattened(self.depth_axes(channels), at))

    def wide(self, at: At) -> Sequence[Index]:
        y, x = at.y * self.block + at.row, at.x * self.block + at.column
        return self.arrange(at.batch, y, x, at.channel)

    def moved(self, array: np.ndarray, channels: int, to_space: bool) -> np.ndarray:
        """The reference. `channels` are the wide image's."""
        depth = "ijc" if self.order == "dcr" else "cij"
        deep, wide = (
            (f"nyx{depth}", "nyixjc") if self.layout == "NHWC" else (f"n{depth}yx", "ncyixj")
        )
        plane = array.shape[1:3] if self.layout == "NHWC" else array.shape[2:]
        source, result = (deep, wide) if to_space else (wide, deep)
        height, width = (side // (1 if to_space else self.block) for side in plane)
        sizes = {"n": -1, "y": height, "x": width, "i": self.block, "j": self.block, "c": channels}
        cut = array.reshape([sizes[letter] for letter in source])
        moved = cut.transpose([source.index(letter) for letter in result])
        side, count = (self.block, channels) if to_space else (1, channels * self.block**2)
        return numeric.widened(moved.reshape(self.arrange(-1, height * side, width * side, count)))


class DepthToSpace(DepthSpaceOperator):
    """Spreads each pixel's channels over a block of pixels.

    Arguments: `input`.
    """

    op = "depth_to_space"

    def check(self) -> None:
        super().check()
        if self.channels % self.block**2:
            reason = f"the input has {self.channels} channels"
            refuse("block", self.block, reason, "a block whose square divides that")

    def output(self) -> TensorType:
        y, x = (side * self.block for side in self.plane)
        return self.image_type("output", self.batch, y, x, self.channels // self.block**2)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        (height, width), channels = self.plane, self.channels // self.block**2
        axes = self.arrange_axes(
            {"batch": tensors["output"].shape[0]},
            {"y": height, "row": self.block},
            {"x": width, "column": self.block},
            {"channel": channels},
        )
        values = stage(axes, lambda at: tensors["input"](*self.deep(at, channels)))
        return [Store(values, by_name(axes, self.wide))]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return self.moved(arrays[0], self.channels // self.block**2, to_space=True)


class SpaceToDepth(DepthSpaceOperator):
    """Collects each block of pixels into the channels of one.

    Arguments: `input`.
    """

    op = "space_to_depth"

    def check(self) -> None:
        super().check()
        if any(differ(side % self.block, 0) for side in self.plane):
            reason = f"the input is {list(self.plane)}"
            refuse("block", self.block, reason, "a block that divides both sides")

    def conditions(self) -> list[Precondition]:
        return [need for side in self.plane for need in multiple_needed(side, self.block)]

    def output(self) -> TensorType:
        y, x = (side // self.block for side in self.plane)
        return self.image_type("output", self.batch, y, x, self.channels * self.block**2)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        height, width = (side // self.block for side in self.plane)
        batch, depth = {"batch": tensors["output"].shape[0]}, self.depth_axes(self.channels)
        axes = self.arrange_axes(batch, {"y": height}, {"x": width}, depth)
        values = stage(axes, lambda at: tensors["input"](*self.wide(at)))
        return [Store(values, by_name(axes, lambda at: self.deep(at, self.channels)))]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return self.moved(arrays[0], self.channels, to_space=False)
