"""Converters of the operators that only move elements."""

from functools import partial
from math import prod
from typing import Literal

import numpy as np

from tilewright.artifact.sizes import Dim, greater, surely
from tilewright.errors import Error
from tilewright.frontends import algebra
from tilewright.frontends.algebra import binary, counting, position, positions, sliced
from tilewright.frontends.onnx.converter import Converters, Dims, Ints
from tilewright.frontends.onnx.tensors import MAX_CONSTANT_RANK
from tilewright.ir import Value, apply, constant
from tilewright.ir.conditions import broadcast_conditions, broadcast_shapes, require
from tilewright.ops import DepthToSpace, Operator, Pad, SpaceToDepth, Triangle
from tilewright.ops.reshape import reshaped

_OPEN_ENDS = 2**31 - 1, 2**63 - 1
"""ONNX Runtime slices to the last element that it reaches, even when it steps back."""


def _identity(x: Value) -> Value:
    return x


def _dropout(
    data: Value,
    ratio: Value | float | None = None,
    training_mode: int = 0,
    *,
    seed: int = 0,
    opset: int,
) -> list[Value]:
    """Before opset 12, runtimes disagree on the mask."""
    if training_mode:
        raise Error("training_mode is true")
    return [data, *[algebra.broadcast(constant(np.array(True)), data.shape)] * (opset >= 12)]


def _reshape(data: Value, shape: Dims, *, allowzero: int = 0) -> Value:
    if len(shape) > MAX_CONSTANT_RANK:
        raise Error(f"the shape has {len(shape)} axes")
    sizes = [size if size or allowzero else data.shape[axis] for axis, size in enumerate(shape)]
    return reshaped(data, algebra.completed(sizes, data.size))


def _flatten(x: Value, *, axis: int) -> Value:
    axis = axis if axis == len(x.shape) else position(axis, len(x.shape))
    return reshaped(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


def _squeeze(data: Value, axes: Ints | None = None) -> Value:
    return algebra.squeezed(data, positions(axes or [], len(data.shape)))


def _transpose(data: Value, *, perm: Ints | None = None) -> Value:
    return algebra.transposed(data, range(len(data.shape))[::-1] if perm is None else perm)


def _concat(*inputs: Value, axis: int) -> Value:
    return algebra.concatenated(inputs, axis)


def _split(
    x: Value, split: Dims | None = None, *, axis: int, num_outputs: int | None = None, outputs: int
) -> list[Value]:
    axis = position(axis, len(x.shape))
    size = x.shape[axis]
    if not split:
        each = -(-size // outputs)
        split = [each] * (outputs - 1) + [size - each * (outputs - 1) if num_outputs else each]
    if not len(split) == (num_outputs or outputs) == outputs:
        raise Error(f"an axis of size {size} does not split into its {outputs} outputs")
    return algebra.divided(x, axis, split)


def _slice(
    data: Value, starts: Dims, ends: Dims, axes: Ints | None = None, steps: Ints | None = None
) -> Value:
    axes = positions(range(len(starts)) if axes is None else axes, len(data.shape))
    parts = {}
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        stop = None if end in _OPEN_ENDS else end
        # Unlike Python, ONNX steps back from the first element if the start lies before it.
        parts[axis] = slice(greater(start, -data.shape[axis]) if step < 0 else start, stop, step)
    return sliced(data, parts)


def _expand(x: Value, shape: Dims) -> Value:
    whole = broadcast_shapes(x.shape, shape)
    require(broadcast_conditions(shape, whole))
    return algebra.broadcast(x, whole)


def _pad(
    data: Value,
    pads: Dims,
    value: float = 0,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Value:
    """Negative pads crop, which comes first."""
    rank = len(data.shape)
    axes = positions(range(rank) if axes is None else axes, rank)
    padding: list[tuple[Dim, Dim]] = [(0, 0)] * rank
    kept = {}
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        # A crop that is longer than the axis goes on into the other side's padding.
        first, last = (greater(-pad - data.shape[axis], 0) for pad in (before, after))
        padding[axis] = greater(before - last, 0), greater(after - first, 0)
        kept[axis] = slice(greater(-before, 0), greater(data.shape[axis] - greater(-after, 0), 0))
    shape, data = [*data.shape], sliced(data, kept)
    if data.size == 0 and mode == "constant":
        for place, axis in enumerate(axes):
            shape[axis] += sum(pads[place :: len(axes)])
        return algebra.broadcast(algebra.scalar(value, data.dtype), shape)
    if all(surely(pad, "<=", 0) for pad in pads):
        return data
    return apply(Pad, data, padding=padding, mode=mode, value=value if mode == "constant" else None)


def _triangle(x: Value, k: Dim = 0, *, upper: int) -> Value:
    if (
        x.data is not None and len(x.shape) > 1 and isinstance(k, int)
    ):  # which may be empty, or of any type
        return constant((np.triu if upper else np.tril)(x.data, k))
    return apply(Triangle, x, upper=bool(upper), diagonal=k)


def _one_hot(indices: Value, depth: float, values: np.ndarray, *, axis: int, opset: int) -> Value:
    count, (off, on) = int(depth), (constant(np.asarray(value)) for value in values)
    indices = algebra.cast(algebra.with_axes(indices, [axis]), "int64")
    classes = algebra.along(counting((count,), 0), axis, len(indices.shape))
    is_on = binary("equal", indices, classes)
    if opset >= 11:
        is_on = binary("or", is_on, binary("equal", indices, binary("subtract", classes, count)))
    return algebra.select(is_on, on, off)


def _blocks(
    kind: type[Operator], x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    return apply(kind, x, layout="NCHW", block=blocksize, order=mode)


CONVERTERS: Converters = {
    "Concat": _concat,
    "DepthToSpace": partial(_blocks, DepthToSpace),
    "Dropout": _dropout,
    "Expand": _expand,
    "Flatten": _flatten,
    "Identity": _identity,
    "OneHot": _one_hot,
    "OptionalGetElement": _identity,
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "SpaceToDepth": partial(_blocks, SpaceToDepth),
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": algebra.tiled,
    "Transpose": _transpose,
    "Trilu": _triangle,
    "Unsqueeze": algebra.with_axes,
}
