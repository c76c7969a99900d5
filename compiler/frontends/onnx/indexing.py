"""Converters of the operators that read at indices which a tensor holds."""

from math import prod
from typing import Literal

from tilewright.artifact.sizes import surely
from tilewright.errors import Error
from tilewright.frontends import algebra
from tilewright.frontends.algebra import binary, counting, position
from tilewright.frontends.checks import with_index_check
from tilewright.frontends.onnx.converter import Converters
from tilewright.ir import Value, apply
from tilewright.ir.conditions import needed, require
from tilewright.ops import Gather
from tilewright.ops.reshape import reshaped


def _gather_elements(data: Value, indices: Value, *, axis: int) -> Value:
    """A gather from each row, or else from the flattened data."""
    axis = position(axis, len(data.shape))
    size, offsets = data.shape[axis], algebra.cast(indices, "int64")
    is_known = data.data is not None and indices.data is not None
    if axis == len(data.shape) - 1 and data.shape[:-1] == indices.shape[:-1] and not is_known:
        return with_index_check(
            apply(Gather, data, indices, axis=axis, batch_axes=axis), indices, [size]
        )
    is_negative = binary("less", offsets, 0)
    offsets = algebra.select(is_negative, binary("add", offsets, size), offsets)
    offsets = binary("multiply", offsets, prod(data.shape[axis + 1 :]))
    for other, (whole, taken) in enumerate(zip(data.shape, indices.shape, strict=True)):
        if other != axis and surely(taken, ">", whole):
            raise Error(f"indices {list(indices.shape)} exceeds the data, {list(data.shape)}")
        if other != axis and taken != 1:
            require(needed(taken, "<=", whole))
            stride = prod(data.shape[other + 1 :])
            starts = binary("multiply", counting(indices.shape, other), stride)
            offsets = binary("add", offsets, starts)
    result = algebra.gathered_unchecked(reshaped(data, [data.size]), offsets, 0)
    return with_index_check(result, indices, [size])


def _gather_nd(data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return algebra.gathered_nd(data, indices, batch_dims)


def _reverse_sequence(
    x: Value, lengths: Value, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]
) -> Value:
    if batch_axis == time_axis or lengths.shape != (x.shape[batch_axis],):
        raise Error(f"its axes and lengths do not fit {list(x.shape)}")
    times, ends = counting(x.shape[:2], time_axis), algebra.along(lengths, batch_axis, 2)
    back = binary("subtract", binary("subtract", ends, 1), times)
    times = algebra.select(binary("less", times, ends), back, times)
    pair = [times, counting(x.shape[:2], batch_axis)][:: -1 if time_axis else 1]
    rows = binary("add", binary("multiply", pair[0], x.shape[1]), pair[1])
    result = algebra.gathered_unchecked(reshaped(x, (prod(x.shape[:2]), *x.shape[2:])), rows, 0)
    return with_index_check(result, lengths, [x.shape[time_axis] + 1], allows_negative=False)


CONVERTERS: Converters = {
    "ReverseSequence": _reverse_sequence,
    "Gather": algebra.gathered,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
}
