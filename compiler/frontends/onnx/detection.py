"""Converters of the operators that rank and choose."""

from typing import Literal

import numpy as np

from tilewright.artifact.sizes import highest
from tilewright.errors import Error
from tilewright.frontends.algebra import (
    check_growth,
    gathered_unchecked,
    position,
    sliced,
    transposed,
    without_axes,
)
from tilewright.frontends.onnx.converter import Converters
from tilewright.frontends.ranking import best_boxes, distinct_rows, listed_boxes, top_k
from tilewright.frontends.scattering import kept_rows, places
from tilewright.ir import Value, constant
from tilewright.ops.reshape import reshaped


def _top_k(x: Value, k: int, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Value]:
    """The result is sorted either way."""
    return top_k(x, k, axis, "int64", minimum=not largest)


def _non_zero(x: Value) -> Value:
    if x.data is not None:
        check_growth(int(np.count_nonzero(x.data)) * x.data.ndim)
        return constant(np.argwhere(x.data).T.astype(np.int64, order="C"))
    rows = reshaped(places(x.shape, "int64"), (x.size, len(x.shape)))
    return transposed(kept_rows(rows, x), [1, 0])


def _compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    """What either has past the other's end is left out."""
    x, axis = (reshaped(x, [x.size]), 0) if axis is None else (x, position(axis, len(x.shape)))
    if len(condition.shape) != 1:
        raise Error(f"its condition has shape {list(condition.shape)}; accepted: one axis")
    condition = sliced(condition, {0: slice(x.shape[axis])})
    return gathered_unchecked(x, without_axes(_non_zero(condition), [0]), axis)


def _unique(x: Value, *, axis: int | None = None, sorted: int) -> list[Value]:
    x, axis = (reshaped(x, [x.size]), 0) if axis is None else (x, position(axis, len(x.shape)))
    slices = transposed(x, [axis, *range(axis), *range(axis + 1, len(x.shape))])
    results = distinct_rows(
        reshaped(slices, (x.shape[axis], x.size // x.shape[axis])), bool(sorted)
    )
    return [gathered_unchecked(x, results[0], axis), *results]


def _non_max_suppression(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: int = 0,
    iou_threshold: float = 0,
    score_threshold: float | None = None,
    *,
    center_point_box: Literal[0, 1],
) -> Value:
    if not 0 <= iou_threshold <= 1:
        raise Error(f"iou_threshold = {iou_threshold}; accepted: 0 to 1")
    if (
        limit := min(max_output_boxes_per_class, highest(scores.shape[-1]))
    ) <= 0 or not scores.size:
        return constant(np.empty((0, 3), np.int64))
    centres = bool(center_point_box)
    return listed_boxes(
        best_boxes(boxes, scores, limit, iou_threshold, score_threshold, centres=centres)
    )


CONVERTERS: Converters = {
    "Compress": _compress,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "TopK": _top_k,
    "Unique": _unique,
}
