"""Updates of a tensor at indices, on values. An index out of range is bad data."""

from math import prod

import numpy as np

from tilewright.artifact.sizes import Dim, highest, ranges_of
from tilewright.errors import Error
from tilewright.frontends.algebra import (
    binary,
    broadcast,
    cast,
    check_growth,
    concatenated,
    conformed,
    counting,
    position,
    reduced,
    scalar,
    select,
    sliced,
    with_axes,
)
from tilewright.frontends.checks import with_index_check
from tilewright.frontends.data_sizes import counted
from tilewright.frontends.shape_tensors import of_dims
from tilewright.ir import Shape, Value, apply, constant
from tilewright.ir.conditions import require_order
from tilewright.ir.dim import known, known_shape
from tilewright.ops import Scatter, ScatterNd
from tilewright.ops.cumulative_sum import cumulative_sum
from tilewright.ops.reshape import reshaped


def scattered(
    x: Value, indices: Value, updates: Value, axis: int, reduction: str = "none"
) -> Value:
    """Each update goes to its own place, but for its index along one axis."""
    axis = position(axis, len(x.shape))
    updates = conformed("updates", updates, *indices.shape)
    if updates.size == 0:
        return x
    result = apply(Scatter, x, indices, updates, axis=axis, reduction=reduction)
    return with_index_check(result, indices, [x.shape[axis]])


def scattered_nd(
    x: Value, indices: Value, updates: Value, reduction: str = "none", allows_negative: bool = True
) -> Value:
    """The last axis of `indices` indexes the first axes of `x`."""
    depth = known(indices.shape[-1])
    updates = conformed("updates", updates, *indices.shape[:-1], *x.shape[depth:])
    if updates.size == 0:
        return x
    if reduction == "none" and (box := _as_box(x, indices, updates)):
        return box
    result = apply(ScatterNd, x, indices, updates, reduction=reduction)
    return with_index_check(result, indices, x.shape[:depth], allows_negative)


def _as_box(x: Value, indices: Value, updates: Value) -> Value | None:
    """Constant indices that list a box in order, as an assignment to a slice has, need no table."""
    if indices.data is None or not all(isinstance(size, int) for size in x.shape):
        return None
    depth, count = indices.data.shape[-1], prod(indices.data.shape[:-1])
    points, limits = indices.data.reshape(count, depth), np.array(x.shape[:depth], np.int64)
    if ((points < -limits) | (points >= limits)).any():
        return None
    points = points % limits
    corner, box = points.min(0), tuple((np.ptp(points, 0) + 1).tolist())
    if prod(box) == count and np.array_equal(points - corner, np.argwhere(np.ones(box))):
        return _with_box(x, corner.tolist(), reshaped(updates, box + x.shape[depth:]))
    return None


def _with_box(x: Value, corner: list[int], box: Value, axis: int = 0) -> Value:
    if axis == len(corner):
        return box
    start, stop = corner[axis], corner[axis] + box.shape[axis]
    before, middle, after = (
        sliced(x, {axis: slice(*ends)}) for ends in ((0, start), (start, stop), (stop, None))
    )
    middle = _with_box(middle, corner, box, axis + 1)
    return concatenated([before, middle, after], axis) if before.size or after.size else middle


def places(shape: Shape, dtype: str) -> Value:
    """Each element's indices, along a further axis."""
    if ranges_of(shape):
        columns = (
            cast(with_axes(counting(shape, axis), [-1]), dtype) for axis in range(len(shape))
        )
        return concatenated([broadcast(column, (*shape, 1)) for column in columns], -1)
    check_growth(known(prod(shape)) * len(shape))
    return constant(np.moveaxis(np.indices(known_shape(shape), dtype), 0, -1).copy())


def with_slice(x: Value, update: Value, starts: Value) -> Value:
    """`x` with `update` from `starts` on, which are moved as far as it needs to fit."""
    room = [whole - part for whole, part in zip(x.shape, update.shape, strict=False)]
    fault = f"{list(update.shape)} at {starts.size} indices does not fit {list(x.shape)}"
    if len(x.shape) != len(update.shape) or starts.shape != (len(room),):
        raise Error(fault)
    for spare in room:
        require_order(fault, 0, spare)
    if not any(room):
        return update
    depth = max(axis for axis, spare in enumerate(room) if spare) + 1
    starts = binary("minimum", binary("maximum", starts, 0), of_dims(room, starts.dtype))
    starts = cast(sliced(starts, {0: slice(depth)}), "int32")
    indices = binary("add", places(update.shape[:depth], "int32"), starts)
    return _as_box(x, indices, update) or apply(ScatterNd, x, indices, update)


def compacted(rows: Value, is_kept: Value) -> tuple[Value, Value]:
    """The rows that are kept, in order and followed by zeros, and their int32 count as a scalar.

    `is_kept` is a vector, with a bool for each index of the first axis.
    """
    digits = cast(is_kept, "int32")
    return _packed(rows, is_kept, digits, rows.shape[0]), reshaped(reduced("sum", digits, [0]), ())


def kept_rows(rows: Value, flags: Value) -> Value:
    """Those whose element of `flags` is not 0, in order. Their count is a size from data."""
    is_kept = cast(reshaped(flags, [flags.size]), "bool")
    digits = cast(is_kept, "int32")
    count = counted(reduced("sum", digits, [0]), highest(flags.size), key=("kept", flags))
    return _packed(rows, is_kept, digits, count)


def _packed(rows: Value, is_kept: Value, digits: Value, length: Dim) -> Value:
    ranks = select(is_kept, cumulative_sum(digits, 0, True, False), np.iinfo(np.int32).max)
    zeros = broadcast(scalar(0, rows.dtype), (length, *rows.shape[1:]))
    return apply(ScatterNd, zeros, reshaped(ranks, (ranks.size, 1)), rows) if zeros.size else zeros
