"""The greatest elements and the best boxes, on values."""

import numpy as np

from tilewright.errors import Error
from tilewright.frontends.algebra import (
    binary,
    broadcast,
    cast,
    concatenated,
    conformed,
    gathered_unchecked,
    numbers,
    position,
    reduced,
    scalar,
    sliced,
    transposed,
)
from tilewright.frontends.scattering import compacted, kept_rows, places
from tilewright.ir import Dim, Value, apply
from tilewright.ir.dim import known
from tilewright.ops import Gather, NonMaxSuppression, ScatterNd, TopK
from tilewright.ops.cumulative_sum import cumulative_sum
from tilewright.ops.reshape import reshaped

MAX_SORTED_WIDTH = 64
"""Each column takes a sort."""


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


def distinct_rows(rows: Value, in_order: bool) -> list[Value]:
    """Of a matrix: where each distinct row first is, which of those each row is, and how many there
    are of each. They are sorted, or else in the order that they come."""
    count, width = map(known, rows.shape)
    if width > MAX_SORTED_WIDTH:
        raise Error(f"a slice has {width} elements; accepted: at most {MAX_SORTED_WIDTH}")
    rows = rows if rows.dtype in TopK.dtypes else cast(rows, "int32")
    order = everything = numbers(count)
    for column in reversed(range(width)):  # each sort keeps the order of equal keys
        keys = gathered_unchecked(
            reshaped(sliced(rows, {1: slice(column, column + 1)}), [count]), order, 0
        )
        order = gathered_unchecked(order, apply(TopK, keys, k=count, minimum=True), 0)

    def put(indices: Value, updates: Value, size: Dim = count) -> Value:
        zeros = broadcast(scalar(0, "int64"), [size])
        return apply(ScatterNd, zeros, reshaped(indices, (count, 1)), updates, reduction="add")

    earlier = gathered_unchecked(order, binary("maximum", binary("subtract", everything, 1), 0), 0)
    differs = binary("not_equal", *(gathered_unchecked(rows, at, 0) for at in (order, earlier)))
    is_new = binary(
        "or", reshaped(reduced("max", differs, [1]), [count]), binary("equal", everything, 0)
    )
    groups = binary("subtract", cumulative_sum(cast(is_new, "int64"), 0, False, False), 1)
    if in_order:
        firsts, inverse = kept_rows(order, is_new), put(order, groups)
    else:
        leaders = put(order, gathered_unchecked(compacted(order, is_new)[0], groups, 0))
        is_first = cast(binary("equal", leaders, everything), "int64")
        firsts = kept_rows(everything, is_first)
        inverse = gathered_unchecked(cumulative_sum(is_first, 0, True, False), leaders, 0)
    return [firsts, inverse, put(inverse, broadcast(scalar(1, "int64"), [count]), firsts.size)]


def just_under(threshold: float) -> float:
    """The float32 that `>` needs, to do as `>=` does with this one."""
    return float(np.nextafter(np.float32(threshold), np.finfo(np.float32).min))


def best_boxes(
    boxes: Value, scores: Value, limit: int, overlap: float, threshold: float | None, **keys: bool
) -> Value:
    """`non_max_suppression`, with thresholds that may be infinite."""
    highest = float(np.finfo(np.float32).max)
    threshold = None if threshold is None else min(max(threshold, -highest), highest)
    boxes = conformed("boxes", boxes, *scores.shape[:1], *scores.shape[2:], 4)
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
