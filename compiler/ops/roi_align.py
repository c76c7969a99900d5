"""Pooling regions of images to one size, from samples between the pixels."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from math import inf, prod
from operator import mul
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, StrictBool, StrictInt
from tvm import ir, te, tirx

from tilewright.artifact.sizes import highest
from tilewright.ir import Shape, TensorType
from tilewright.ir.conditions import Precondition, needed
from tilewright.ir.dim import expression
from tilewright.ir.fields import FLOATS, AnyCase, Extent, Pair, Real
from tilewright.ir.rounding import rounded
from tilewright.ir.stages import At, Index, Store, Tensors, load, stage
from tilewright.ops.arithmetic.approximations import ceil, floor, number
from tilewright.ops.arithmetic.sampling import Weighted, limited
from tilewright.ops.base.image import ImageOperator
from tilewright.ops.base.reducing import reducer
from tilewright.ops.base.resampling import MAX_SIDE
from tilewright.ops.references import windows

_MAX_COUNT = 2.0**22
"""Of a bin's samples along one axis. float32 holds their numbers, and the halves between."""


class _Samples(NamedTuple):
    """Those of one bin along one axis."""

    start: ir.Expr
    size: ir.Expr
    number: ir.Expr


class RoiAlign(ImageOperator):
    """Divides each box into bins, and pools bilinear samples in each, as ONNX's RoiAlign does.

    Arguments: `input`, `boxes` (`[regions, 4]`: left, top, right, bottom) and `images`, which has
    each box's `int32` place in the batch and is clamped. The output is an image for each box.
    """

    op = "roi_align"
    computes = True
    dtypes = FLOATS

    regions: Extent
    """How many boxes there are."""
    size: Pair
    """The output's height and width."""
    scale: Real = 1.0
    """Takes a box's coordinates to pixels."""
    samples: Annotated[StrictInt, Field(ge=0, le=64)] = 0
    """Along each side of a bin. 0 takes one for each of its pixels."""
    kind: Annotated[Literal["average", "max"], AnyCase] = "average"
    """`max` takes the greatest of the samples' weighted pixels, as ONNX Runtime does."""
    aligned: StrictBool = True
    """Whether boxes are moved back by half a pixel. If not, they are at least one pixel wide."""

    @classmethod
    def shape_keys(cls, shapes: Sequence[Shape], keys: Mapping[str, Any]) -> dict[str, object]:
        return {"input": shapes[0], "regions": shapes[1][0]}

    def conditions(self) -> list[Precondition]:
        filled = [need for n in (self.batch, *self.plane) for need in needed(n, ">=", 1)]
        return filled + [need for side in self.plane for need in needed(side, "<=", MAX_SIDE)]

    def inputs(self) -> tuple[TensorType, ...]:
        boxes = TensorType("boxes", (self.regions, 4), self.dtype)
        return *super().inputs(), boxes, TensorType("images", (self.regions,), "int32")

    def output(self) -> TensorType:
        return self.image_type("output", self.regions, *self.size, self.depth)

    def _samples(self, boxes: te.Tensor, at: At, axis: int) -> _Samples:
        low, high = (
            rounded(boxes(at.region, i - axis).astype("float32") * self.scale) - 0.5 * self.aligned
            for i in (1, 3)
        )
        size = (high - low if self.aligned else te.max(high - low, 1.0)) / self.size[axis]
        start = low + rounded((at.y, at.x)[axis].astype("float32") * size)
        count = number(self.samples) if self.samples else limited(ceil(size), 0, _MAX_COUNT)
        return _Samples(start, size, count)

    def _positions(self, boxes: te.Tensor, at: At, axis: int) -> tuple[Index, ir.Expr]:
        """A loop over samples, and where each lies. With `samples = 0` they are over half a pixel
        apart, so a bounded loop covers the image and a sample to each side."""

        def skipped(start: ir.Expr, size: ir.Expr, count: ir.Expr) -> ir.Expr:
            before = limited(
                floor((-2.0 - start) * count / size - 0.5), 0, te.max(count - 1.0, 0.0)
            )
            return tirx.Select(size > 0.0, before, number(0))

        def left(at: At) -> ir.Expr:
            samples = self._samples(boxes, at, axis)
            return (samples.number - skipped(*samples)).astype("int32")

        start, size, count = self._samples(boxes, at, axis)
        first, most = skipped(start, size, count), 2 * min(highest(self.plane[axis]), MAX_SIDE) + 8
        # As a stage, TVM does not try to simplify the extent.
        bins = stage({"region": boxes.shape[0], "y": self.size[0], "x": self.size[1]}, left)
        extent = te.max(te.min(bins(at.region, at.y, at.x), self.samples or most), 0)
        loop = te.reduce_axis((0, extent), f"sample_{'yx'[axis]}")
        return loop, start + tirx.Div(
            rounded((first + loop.var.astype("float32") + 0.5) * size), count
        )

    def _pixels(self, x: ir.Expr, axis: int) -> list[Weighted]:
        side, last = number(self.plane[axis]), expression(self.plane[axis] - 1).astype("int32")
        share = tirx.Select(tirx.And(x >= -1.0, x <= side), number(1), number(0))
        x = limited(x, 0, side - 1.0)
        lower = te.max(te.min(x.astype("int32"), last), 0)
        weight = (x - lower.astype("float32")) * share
        return [Weighted(lower, share - weight), Weighted(te.min(lower + 1, last), weight)]

    def define(self, tensors: Tensors) -> Sequence[Store]:
        names = self.arrange("region", "y", "x", "channel")
        axes = dict(zip(names, tensors["output"].shape, strict=True))
        op, combine = ("max", tirx.Max) if self.kind == "max" else ("add", tirx.Add)

        def pooled(at: At) -> ir.Expr:
            last = expression(self.batch - 1).astype("int32")
            image = te.min(te.max(tensors["images"](at.region), 0), last)
            pairs = [self._positions(tensors["boxes"], at, a) for a in (0, 1)]
            terms = (
                tensors["input"](*self.arrange(image, y.index, x.index, at.channel)).astype(
                    "float32"
                )
                * mul(y.weight, x.weight)
                for y, x in product(*(self._pixels(pairs[a][1], a) for a in (0, 1)))
            )
            return reducer(op)(reduce(combine, terms), [loop for loop, _ in pairs])

        def result(at: At) -> ir.Expr:
            rows, columns = (self._samples(tensors["boxes"], at, axis).number for axis in (0, 1))
            value, count = load(totals, at), rows * columns
            if self.kind == "max":
                return tirx.Select(count > 0.0, value, number(0)).astype(self.dtype)
            return (value * (1.0 / te.max(count, 1.0))).astype(self.dtype)

        totals = stage(axes, pooled)
        return [Store(stage(axes, result))]

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        images, boxes = windows.to_nhwc(self, arrays[0]), arrays[1].astype(np.float32)
        boxes = boxes * np.float32(self.scale) - np.float32(0.5 * self.aligned)
        result = np.zeros((len(boxes), *self.size, images.shape[3]))
        for region, (box, place) in enumerate(zip(boxes, arrays[2], strict=True)):
            image = images[np.clip(place, 0, len(images) - 1)]
            rows, columns = (self._bins(box[1 - a :: 2], a, image.shape[a]) for a in (0, 1))
            for (y, (ys, heights, m)), (x, (xs, widths, n)) in product(
                *map(enumerate, (rows, columns))
            ):
                terms = image[np.ix_(ys, xs)] * np.outer(heights, widths)[..., None]
                if m * n:
                    is_max = self.kind == "max"
                    result[region, y, x] = (
                        terms.max((0, 1)) if is_max else terms.sum((0, 1)) / (m * n)
                    )
        return windows.from_nhwc(self, result)

    def _bins(
        self, ends: np.ndarray, axis: int, side: int
    ) -> list[tuple[np.ndarray, np.ndarray, int]]:
        """For the reference: each bin's pixels, their weights, and how many samples it has."""
        size = np.maximum(ends[1] - ends[0], -inf if self.aligned else 1) / self.size[axis]
        count, bins = self.samples or int(min(np.fmax(np.ceil(size), 0), _MAX_COUNT)), []
        offsets = (np.arange(count, dtype=np.float32) + 0.5) * size / count
        for place in range(self.size[axis]):
            x = ends[0] + place * size + offsets
            x = x[(x >= -1) & (x <= side)].clip(0, side - 1).astype(np.float64)
            outside = [0] * (len(x) < count)
            pixels = np.r_[x, np.minimum(x + 1, side - 1), outside].astype(int)
            bins.append((pixels, np.r_[1 - x % 1, x % 1, outside], count))
        return bins

    def reference_steps(self) -> int:
        """Each turn of Python costs a few thousand elements, and a bin takes several."""
        return 16384 * highest(self.regions) * prod(self.size)

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Some boxes leave the image, and a few are huge, inside out or NaN."""
        images, boxes, numbers = super().sample_inputs(rng, sizes)
        corners = rng.uniform(-0.1, 0.8, (len(boxes), 2))
        shares = np.c_[corners, corners + rng.uniform(-0.02, 0.5, corners.shape)]
        odd = rng.choice([np.nan, -20, 20], shares.shape)
        shares = np.where(rng.random(shares.shape) < 0.01, odd, shares)
        batch, height, width, _ = self.unarrange(images.shape)
        boxes = (shares * [width, height, width, height] / (self.scale or 1)).astype(self.dtype)
        return [images, boxes, numbers % (batch + 2) - 1]
