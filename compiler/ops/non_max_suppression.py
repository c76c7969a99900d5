"""Choosing the boxes with the best scores among those that overlap."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import StrictBool
from tvm import ir, te, tirx

from tilewright.artifact.sizes import at_bounds
from tilewright.ir import Shape, TensorType
from tilewright.ir.fields import FLOATS, Count, Extent, Real
from tilewright.ir.operator import Operator
from tilewright.ir.rounding import rounded
from tilewright.ir.stages import Index, Selection, Store, Tensors, stage_by_index
from tilewright.ops.arithmetic.approximations import number
from tilewright.ops.arithmetic.ordering import sort_key

_NO_KEY = -(2**31)


class NonMaxSuppression(Operator):
    """For each image and class, takes boxes by falling score, and leaves out each that overlaps
    one already taken. Of equal scores the first comes first, and a NaN is never taken.

    Arguments: `boxes` (`[N, boxes, 4]`) and `scores`. The output is `int32`, `[N, classes, limit]`:
    the boxes' numbers, and then -1 for each place that is left.
    """

    op = "non_max_suppression"
    dtypes = FLOATS
    computes = True
    takes_epilogue = False

    scores: tuple[Extent, Count, Extent]
    """`[N, classes, boxes]`."""
    limit: Count
    """The most boxes to take for a class."""
    overlap: Real
    """Two boxes overlap if their intersection over their union is above this."""
    threshold: Real | None = None
    """If given, only scores above it count."""
    centres: StrictBool = False
    """Whether a box is its centre and its size, rather than two opposite corners."""

    @classmethod
    def shape_keys(cls, shapes: Sequence[Shape], keys: Mapping[str, Any]) -> dict[str, object]:
        return {"scores": shapes[1]}

    def inputs(self) -> tuple[TensorType, ...]:
        boxes = TensorType("boxes", (self.scores[0], self.scores[2], 4), self.dtype)
        return boxes, TensorType("scores", self.scores, self.dtype)

    def output(self) -> TensorType:
        return TensorType("output", (*self.scores[:2], self.limit), "int32")

    def define(self, tensors: Tensors) -> Sequence[Store]:
        def key(*index: Index) -> ir.Expr:
            score = tensors["scores"](*index).astype("float32")
            counts = tirx.EQ(score, score) if self.threshold is None else score > self.threshold
            return tirx.Select(counts, sort_key(score), _NO_KEY)

        def extent(image: Index, _: Index, box: Index) -> Sequence[ir.Expr]:
            """Its least and greatest coordinate along each axis, and its area."""
            numbers = [tensors["boxes"](image, box, i).astype("float32") for i in range(4)]
            ends: list[ir.Expr] = []
            for a, b in zip(numbers[:2], numbers[2:], strict=True):
                half = rounded(b * 0.5)
                ends += (a - half, a + half) if self.centres else (te.min(a, b), te.max(a, b))
            return *ends, rounded((ends[1] - ends[0]) * (ends[3] - ends[2]))

        axes = dict(zip(("image", "label", "box"), self.scores, strict=True))
        selection = Selection(self.limit, key, _NO_KEY + 1, extent, self._overlaps)
        numbers = stage_by_index(axes, lambda *index: index[-1].astype("int32"))
        return [Store(numbers, selection=selection)]

    def _overlaps(self, a: Sequence[ir.Expr], b: Sequence[ir.Expr]) -> ir.Expr:
        sides = [te.min(a[i + 1], b[i + 1]) - te.max(a[i], b[i]) for i in (0, 2)]
        shared = rounded(sides[0] * sides[1])
        share = shared / (a[4] + b[4] - shared)
        share = tirx.Select(tirx.And(sides[0] > 0.0, sides[1] > 0.0), share, number(0))
        return share > self.overlap

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        boxes, scores = (array.astype(np.float32) for array in arrays)
        first, second = boxes[..., :2], boxes[..., 2:]
        lows = first - second / 2 if self.centres else np.minimum(first, second)
        highs = first + second / 2 if self.centres else np.maximum(first, second)
        result = np.full(self.output().resolve({}), -1, np.int32)
        for image, label in np.ndindex(scores.shape[:2]):
            low, high, row = lows[image], highs[image], scores[image, label]
            areas, left = (high - low).prod(1), np.argsort(-row, stable=True)
            is_low = self.threshold is not None and row[left] <= np.float32(self.threshold)
            left = left[~(np.isnan(row[left]) | is_low)]
            for place in range(self.limit):
                if not len(left):
                    break
                best, left = left[0], left[1:]
                result[image, label, place] = best
                sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
                share = sides.prod(1) / (areas[best] + areas[left] - sides.prod(1))
                left = left[~(np.where((sides > 0).all(1), share, 0) > np.float32(self.overlap))]
        return result

    def reference_steps(self) -> int:
        """Each turn of Python costs a few thousand elements."""
        images, classes, boxes = map(at_bounds, self.scores)
        return images * classes * min(self.limit, boxes) * (boxes + 4096)

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Some scores are equal."""
        boxes, scores = super().sample_inputs(rng, sizes)
        if self.centres:
            boxes[..., 2:] += 0.875
        return [boxes, np.rint(scores * 512) / 512]
