"""Where the maxima of pooling lie."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Annotated, Literal

import numpy as np
from tvm import ir, te, tirx

from tilewright.ir import TensorType
from tilewright.ir.dim import expression
from tilewright.ir.fields import AnyCase, Pair, refuse
from tilewright.ir.stages import At, Store, Tensors, stage
from tilewright.ops.base.pooling import PoolingOperator
from tilewright.ops.base.reducing import neutral
from tilewright.ops.references import windows

MAX_TAPS = 169
"""The window is unrolled. This is 13×13, the largest of YOLO's pyramid."""


class ArgMaxPool2d(PoolingOperator):
    """Gives the `int32` position of the greatest element in each of `pool2d`'s windows.

    Argument: `input`. Of equal elements the first wins, and a NaN counts as the lowest. A window
    that holds only padding gives -1. To unpool, `scatter` along the image's flattened plane.
    """

    op = "arg_max_pool2d"
    computes = True

    kernel: Pair
    """The window's height and width."""
    within: Annotated[Literal["image", "window"], AnyCase] = "image"
    """Whether a position is `y·W + x`, or `ky·KW + kx`."""

    def check(self) -> None:
        super().check()
        if (count := prod(self.kernel)) > MAX_TAPS:
            refuse("kernel", self.kernel, f"that is {count} elements", f"at most {MAX_TAPS}")

    def output(self) -> TensorType:
        return TensorType(
            "output", self.arrange(self.batch, *self.output_plane(), self.depth), "int32"
        )

    def define(self, tensors: Tensors) -> Sequence[Store]:
        lowest, wide = neutral("max", self.dtype), "int32" if self.quantized else "float32"
        width = expression(self.plane[1]).astype("int32")

        def position(at: At) -> ir.Expr:
            """Counted from the window's corner. It starts at the first tap inside the image."""
            starts = [
                tirx.convert(self.start(axis, i)).astype("int32")
                for axis, i in enumerate((at.y, at.x))
            ]
            gaps, is_whole = self.dilation, self.within == "image"
            steps = (width * gaps[0], gaps[1]) if is_whole else (self.kernel[1], 1)
            firsts = [(te.max(0 - s, 0) + (g - 1)) // g for s, g in zip(starts, gaps, strict=True)]
            cut = [axis for axis in (0, 1) if self.overhangs(axis)[0]]
            found = tirx.convert(sum(firsts[axis] * steps[axis] for axis in cut))
            best = tirx.const(lowest, wide)
            for tap in product(range(self.kernel[0]), range(self.kernel[1])):
                pixel = self.tap(tensors["input"], at, tap, at.channel, lowest).astype(wide)
                here = tirx.convert(tap[0] * steps[0] + tap[1] * steps[1])
                found, best = (
                    tirx.Select(pixel > best, *pair) for pair in ((here, found), (pixel, best))
                )
            found += starts[0] * width + starts[1] if is_whole else 0
            real = [
                self.covered(axis, i, False) > 0
                for axis, i in enumerate((at.y, at.x))
                if self.coverage(axis, False).start < 1
            ]
            return tirx.Select(tirx.all(*real), found, -1) if real else found

        names = self.arrange("batch", "y", "x", "channel")
        return [Store(stage(dict(zip(names, tensors["output"].shape, strict=True)), position))]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        x = np.fmax(windows.to_nhwc(self, arrays[0]).astype(np.float64), -np.inf)
        y, column = (windows.pooled_places(self, a, x.shape[1 + a]) for a in (0, 1))
        y, column = np.broadcast_arrays(y[:, None, :, None], column[None, :, None, :])
        y, column = (places.reshape(*places.shape[:2], -1, 1) for places in (y, column))
        is_inside = (y >= 0) & (column >= 0)
        taken = np.where(is_inside, x[:, y[..., 0], column[..., 0]], -np.inf)
        wins = is_inside & (taken == taken.max(3, keepdims=True))
        found = wins.argmax(3)
        if self.within == "image":
            found = np.take_along_axis((y * x.shape[2] + column)[None], found[:, :, :, None], 3)[
                :, :, :, 0
            ]
        return windows.from_nhwc(self, np.where(wins.any(3), found, -1).astype(np.int32))

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Many elements are equal, and some the lowest."""
        (x,) = super().sample_inputs(rng, sizes)
        coarse = x // 16 if self.quantized else np.rint(4 * x)
        return [
            np.where(rng.random(x.shape) < 0.3, neutral("max", self.dtype), coarse).astype(x.dtype)
        ]
