"""Converters that take parts of a tensor."""

from tilewright.artifact.sizes import compared
from tilewright.errors import Error
from tilewright.frontends.algebra import (
    divided,
    gathered,
    gathered_nd,
    position,
    positions,
    sliced,
    without_axes,
)
from tilewright.frontends.checks import with_index_check
from tilewright.frontends.tflite.call import Call, Converters, UnsupportedError
from tilewright.frontends.tflite.dynamic_range import dequantized
from tilewright.ir import Dim, Value, apply
from tilewright.ir.conditions import require_order
from tilewright.ops import Gather
from tilewright.ops.reshape import reshaped
from tilewright.ops.slice import Taken


def _slice(call: Call) -> Value:
    x, parts = call[0], {}
    starts, sizes = (call.sizes(number, len(x.shape)) for number in (1, 2))
    for axis, (start, size, whole) in enumerate(zip(starts, sizes, x.shape, strict=True)):
        parts[axis] = slice(start, whole if size == -1 else start + size)
        fault = f"it takes {size} from {start} on, along an axis of {whole}"
        require_order(fault, 0, start, parts[axis].stop, whole)
    return sliced(x, parts)


def _strided_slice(call: Call) -> Value:
    """As Python's indexing: bit i of each mask says what kind of index number i is."""
    x, options, starts = call[0], call.options("StridedSlice"), call.sizes(1)
    stops, steps = call.sizes(2, len(starts)), call.integers(3, len(starts))
    if options.Offset:
        raise UnsupportedError("the option offset")
    if 0 in steps:
        raise Error("a stride is 0")
    entries = range(len(starts))
    dots = [i for i in entries if options.EllipsisMask >> i & 1]
    news = [i for i in entries if options.NewAxisMask >> i & 1 and i not in dots]
    spare = len(x.shape) - (len(starts) - len(dots) - len(news))
    if len(dots) > 1 or spare < 0:
        raise Error(f"its indices do not fit an input of shape {list(x.shape)}")
    shape: list[Dim] = []
    parts, axis = {}, 0
    for i in entries:
        if i in dots:
            shape, axis = [*shape, *x.shape[axis : axis + spare]], axis + spare
            continue
        if i in news:
            shape.append(1)
            continue
        size, start = x.shape[axis], None if options.BeginMask >> i & 1 else starts[i]
        if options.ShrinkAxisMask >> i & 1:
            fault = f"it takes index {start}, by steps of {steps[i]}, of an axis of {size}"
            require_order(fault, 0, steps[i])
            require_order(fault, -size, index := start or 0, size - 1)
            index += size * compared(index, "<", 0)
            parts[axis] = slice(index, index + 1)
        else:
            parts[axis] = slice(start, None if options.EndMask >> i & 1 else stops[i], steps[i])
            shape.append(Taken.of(size, parts[axis]).length)
        axis += 1
    return reshaped(sliced(x, parts), [*shape, *x.shape[axis:]])


def _reverse(call: Call) -> Value:
    axes = positions(call.integers(1), len(call[0].shape))
    return sliced(call[0], dict.fromkeys(axes, slice(None, None, -1)))


def _split(call: Call) -> list[Value]:
    x, count = call[1], len(call.operation.outputs)
    axis = position(call.integer(0), len(x.shape))
    return divided(x, axis, [x.shape[axis] // count] * count)


def _split_by_sizes(call: Call) -> list[Value]:
    x, sizes = call[0], call.sizes(1)
    axis = position(call.integer(2), len(x.shape))
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - 1 - sum(sizes)
    return divided(x, axis, sizes)


def _unpack(call: Call) -> list[Value]:
    x = call[0]
    axis = position(call.options("Unpack").Axis, len(x.shape))
    parts = divided(x, axis, [1] * len(call.operation.outputs))
    return [without_axes(part, [axis]) for part in parts]


def _gather(call: Call) -> Value:
    call.require_type("int32", "int64", number=1)
    x, indices, options = call[0], call[1], call.options("Gather")
    if not options.BatchDims:
        return gathered(x, indices, options.Axis, allows_negative=False)
    shared = options.BatchDims + len(indices.shape) * (options.BatchDims < 0)
    axis = position(options.Axis, len(x.shape))
    result = apply(Gather, x, indices, axis=axis, batch_axes=shared)
    result = reshaped(result, (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :]))
    return with_index_check(result, indices, [x.shape[axis]], allows_negative=False)


def _look_up(call: Call) -> Value:
    call.require_type("int32")
    table = call[1]
    if (table.dtype, call.result.dtype) == ("int8", "float32") and call.tensor(1).data is not None:
        table = dequantized(call.tensor(1))
    if table.dtype != call.result.dtype:
        raise UnsupportedError(f"a table of {table.dtype} and an output of {call.result.dtype}")
    return gathered(table, call.of_rank(0, 1), 0, allows_negative=False)


CONVERTERS: Converters = {
    "EMBEDDING_LOOKUP": _look_up,
    "GATHER": _gather,
    "GATHER_ND": lambda call: gathered_nd(call[0], call[1], allows_negative=False),
    "REVERSE_V2": _reverse,
    "SLICE": _slice,
    "SPLIT": _split,
    "SPLIT_V": _split_by_sizes,
    "STRIDED_SLICE": _strided_slice,
    "UNPACK": _unpack,
}
