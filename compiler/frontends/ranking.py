"""The greatest elements and the best boxes, on values."""

import numpy as np

from tilewright.frontends.algebra import (
    binary,
    broadcast,
    cast,
    concatenated,
    position,
    sliced,
    transposed,
)
from tilewright.frontends.scattering import kept_rows, places
from tilewright.ir import Value, apply
from tilewright.ops import Gather, NonMaxSuppression, TopK
from tilewright.ops.reshape import reshaped


def top_k(x: Value, k: int, axis: int, to: str, minimum: bool = False) -> list[Value]:
    """The elements, and their positions."""
    rank, axis = len(x.shape), position(axis, len(x.shape))
    if k == 0:
        return [nothing := sliced(x, {axis: slice(0)}), cast(nothing, to)]
    order = [*range(axis), *range(axis + 1, rank), axis]
    rows = transposed(x, order)
    found = apply(TopK, rows, k=k, to=to, minimum=minimum)
    elements = apply(Gather, rows, found, axis=rank - 1, batch_axes=rank - 1)
    return [transposed(value, np.argsort(order).tolist()) for value in (elements, found)]


def just_under(threshold: float) -> float:
    """The float32 that `>` needs, to do as `>=` does with this one."""
    return float(np.nextafter(np.float32(threshold), np.finfo(np.float32).min))


def best_boxes(
    boxes: Value, scores: Value, limit: int, overlap: float, threshold: float | None, **keys: bool
) -> Value:
    """`non_max_suppression`, with thresholds that may be infinite."""
    highest = float(np.finfo(np.float32).max)
    threshold = None if threshold is None else min(max(threshold, -highest), highest)
    overlap = min(max(overlap, -1.0), 2.0)
    return apply(
        NonMaxSuppression, boxes, scores, limit=limit, overlap=overlap, threshold=threshold, **keys
    )


def listed_boxes(numbers: Value) -> Value:
    """From `best_boxes`: for each box, an int64 row of its image, its class and its number."""
    images, classes, limit = numbers.shape
    owners = reshaped(places((images, classes), "int32"), (images, classes, 1, 2))
    columns = broadcast(owners, (images, classes, limit, 2)), reshaped(numbers, (*numbers.shape, 1))
    rows = cast(reshaped(concatenated(columns, 3), (numbers.size, 3)), "int64")
    return kept_rows(rows, binary("greater_equal", numbers, 0))
