"""NumPy's operations, on values.

Shape arithmetic uses constants that no operator takes: empty ones, and those of any type. These
functions fold them and shape tensors, and apply an operator to anything else.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from tilewright.artifact.sizes import Dim, Symbolic, compared, highest, lowest
from tilewright.errors import Error
from tilewright.frontends import shape_tensors
from tilewright.frontends.checks import with_divisor_check, with_index_check
from tilewright.frontends.float_sizes import whole_sizes
from tilewright.frontends.shape_tensors import of_dims, simplified
from tilewright.ir import Shape, Value, ValueType, apply, constant
from tilewright.ir.conditions import (
    agreed,
    agreeing,
    broadcast_conditions,
    broadcast_shapes,
    differ,
    equal_sizes,
    needed,
    require,
)
from tilewright.ir.dim import known, known_shape
from tilewright.ir.fields import ALL_TYPES
from tilewright.ir.graph import MAX_FOLDED_GROWTH
from tilewright.ops import (
    Binary,
    Broadcast,
    Cast,
    Gather,
    GatherNd,
    Gemm,
    Operator,
    Reduce,
    Select,
    Slice,
    Unary,
)
from tilewright.ops import concat as joining
from tilewright.ops import transpose as permuting
from tilewright.ops.binary import DIVISIONS
from tilewright.ops.compressing import is_widened_matrix
from tilewright.ops.range import MAX_VALUES, Range
from tilewright.ops.references.litert import COMPARISONS
from tilewright.ops.reshape import reshaped
from tilewright.ops.slice import Taken

Operand = Value | float | Symbolic
"""A number takes the other operand's type."""


def position(axis: int, rank: int) -> int:
    """An axis, counted from the front."""
    if not -rank <= axis < rank:
        raise Error(f"there is no axis {axis} among {rank}")
    return axis % rank


def positions(axes: Sequence[int], rank: int) -> list[int]:
    found = [position(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise Error("an axis is given twice")
    return found


def scalar(number: float | Symbolic, dtype: str) -> Value:
    if isinstance(number, Symbolic):
        return of_dims(number, dtype)
    return constant(np.array(number).astype(dtype))


def check_growth(count: int) -> None:
    """Refuses a constant that has to be made from nothing, if it is large."""
    if count > MAX_FOLDED_GROWTH:
        raise Error(f"it needs a table of {count} numbers; accepted: at most {MAX_FOLDED_GROWTH}")


def counting(shape: Shape, axis: int) -> Value:
    """The int64 indices along an axis, shaped to broadcast with `shape`."""
    return along(numbers(shape[axis]), axis, len(shape))


def numbers(count: Dim, start: Dim = 0, step: int = 1, dtype: str = "int64") -> Value:
    """`start`, `start + step` and so on."""
    if isinstance(count, int) and isinstance(start, int):
        check_growth(count)
        return constant((start + step * np.arange(count)).astype(dtype))
    if count == 0:
        return constant(np.empty(0, dtype))
    own = dtype if dtype in Range.dtypes else "int32"
    return cast(apply(Range(count=count, start=start, step=step, dtype=own)), dtype)


def along(vector: Value, axis: int, rank: int) -> Value:
    """Shaped to broadcast along one of `rank` axes."""
    return reshaped(vector, (vector.size, *[1] * (rank - 1 - position(axis, rank))))


def with_axes(x: Value, axes: Sequence[int]) -> Value:
    """With axes of size 1 at these places of the result."""
    shape = list(x.shape)
    for axis in sorted(positions(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return reshaped(x, shape)


def without_axes(x: Value, axes: Sequence[int]) -> Value:
    """They are counted from the front."""
    if any(differ(x.shape[axis], 1) for axis in axes):
        raise Error(f"axes {list(axes)} of {list(x.shape)} do not all have size 1")
    require(need for axis in axes for need in needed(x.shape[axis], "==", 1))
    return reshaped(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def squeezed(x: Value, axes: Sequence[int]) -> Value:
    """Without those axes or, if none is given, without all that have size 1. A run-time size
    stays, and must then not be 1, since the rank would depend on it."""
    if not axes:
        require(n for size in x.shape if size != 1 for n in needed(size, "!=", 1))
    return without_axes(x, axes or [axis for axis, size in enumerate(x.shape) if size == 1])


def completed(shape: Sequence[Dim], size: Dim) -> Shape:
    """The shape with `size` elements, where one of its sizes may be given as -1."""
    require_sizes(shape)
    if shape.count(-1) == 1 and highest(others := -prod(shape)) > 0:
        return tuple(size // others if each == -1 else each for each in shape)
    return tuple(shape)


def conformed(name: str, x: Value, *shape: Dim) -> Value:
    """With a shape that must equal its own at every run, though its formulas may differ."""
    if len(x.shape) != len(shape) or any(map(differ, x.shape, shape)):
        raise Error(f"{name} has shape {list(x.shape)}; accepted: {list(shape)}")
    require(equal_sizes(x.shape, shape))
    return reshaped(x, shape)


def require_sizes(shape: Sequence[Dim]) -> None:
    """For a shape that the model computes: its formulas must not be negative."""
    require(n for size in shape if isinstance(size, Symbolic) for n in needed(size, ">=", 0))


def _made(
    shape: Shape,
    dtype: str,
    values: Sequence[Value],
    fold: Callable[..., np.ndarray],
    build: Callable[[], Value],
) -> Value:
    """`fold(*arrays)` where the values are constants that grow little, or else `build()`."""
    if 0 in shape:
        return Value(shape, dtype, data=np.empty([max(lowest(size), 0) for size in shape], dtype))
    arrays = [value.data for value in values if value.data is not None]
    if len(arrays) < len(values) or not _is_fixed(shape):
        return build()
    if prod(shape) <= max(MAX_FOLDED_GROWTH, sum(value.size for value in set(values))):
        return constant(
            np.asarray(fold(*arrays)).astype(dtype, copy=False).reshape(known_shape(shape))
        )
    return build()


def _moved(
    shape: Shape,
    values: Sequence[Value],
    fold: Callable[..., np.ndarray],
    build: Callable[[], Value],
) -> Value:
    """`_made`, for a `fold` that only moves elements, and so takes shape tensors too."""
    dtype = values[0].dtype
    is_small = _is_fixed(shape) and 0 < prod(shape) <= MAX_VALUES
    moved = is_small and shape_tensors.computed(fold, values, dtype)
    return reshaped(moved, shape) if moved else _made(shape, dtype, values, fold, build)


def _is_fixed(sizes: Iterable[Dim]) -> bool:
    return not any(isinstance(size, Symbolic) for size in sizes)


def _pointwise(kind: type[Operator], dtype: str, *values: Value, **keys: object) -> Value:
    """`dtype` is the result's."""
    shape = broadcast_shapes(*(value.shape for value in values))

    def fold(*arrays: np.ndarray) -> np.ndarray:
        flat = [np.broadcast_to(array, known_shape(shape)).ravel() for array in arrays]
        types = [ValueType(array.shape, _nearest_type(array.dtype.name)) for array in flat]
        return kind.infer(types, **keys).reference(*flat)

    made = _made(shape, dtype, values, fold, lambda: apply(kind, *values, folds=False, **keys))
    return simplified(made)


def _nearest_type(dtype: str) -> str:
    """The references work in float64 or exact integers, whatever type they are told."""
    return dtype if dtype in ALL_TYPES else "float32" if "float" in dtype else "int64"


def unary(function: str, x: Value, **keys: object) -> Value:
    return _pointwise(Unary, x.dtype, x, function=function, **keys)


def binary(function: str, a: Value, b: Operand) -> Value:
    b = b if isinstance(b, Value) else scalar(b, a.dtype)
    dtype = "bool" if function in COMPARISONS else a.dtype
    value = _pointwise(Binary, dtype, a, b, function=function)
    is_integer_division = function in DIVISIONS and not a.is_float
    return with_divisor_check(value, b) if is_integer_division else value


def select(condition: Value, a: Value, b: Operand) -> Value:
    b = b if isinstance(b, Value) else scalar(b, a.dtype)
    return _pointwise(Select, a.dtype, condition, a, b)


def cast(x: Value, dtype: str, folds: bool = True) -> Value:
    if x.dtype == dtype:
        return x
    if x.data is not None and folds and not is_widened_matrix(x, dtype):
        return constant(x.data.astype(dtype))
    if dtype not in ALL_TYPES:
        raise Error(f"only constants may be {dtype}")
    return whole_sizes(simplified(apply(Cast, x, to=dtype, folds=False)))


def reduced(function: str, x: Value, axes: Sequence[int], **keys: object) -> Value:
    """The axes stay, with size 1. A kernel needs a term, so a sum that may have none gets a 0."""
    for axis in axes if function == "sum" and not keys.get("quant") else ():
        if isinstance(x.shape[axis], Symbolic) and lowest(x.shape[axis]) == 0:
            shape = (*x.shape[:axis], 1, *x.shape[axis:][1:])
            x = concatenated([x, broadcast(scalar(0, x.dtype), shape)], axis)
    return simplified(apply(Reduce, x, axes=axes or [0], function=function, **keys))


def broadcast(x: Value, shape: Sequence[Dim]) -> Value:
    if (shape := tuple(shape)) == x.shape:
        return x
    if not agreeing(broadcast_shapes(x.shape, shape), shape):
        raise Error(f"cannot broadcast {list(x.shape)} to {list(shape)}")
    require_sizes(shape)
    require(broadcast_conditions(x.shape, shape))

    def build() -> Value:
        return apply(Broadcast, x, shape=shape, is_scalar=False, folds=False)

    return _moved(
        shape, [x], lambda array: np.broadcast_to(array, known_shape(shape)).copy(), build
    )


def tiled(x: Value, repeats: Sequence[Dim]) -> Value:
    for axis, times in zip(range(len(x.shape)), repeats, strict=True):
        before, (size, *after) = x.shape[:axis], x.shape[axis:]
        if times != 1:
            rows, columns = prod(before), size * prod(after)
            copies = broadcast(reshaped(x, (rows, 1, columns)), (rows, times, columns))
            x = reshaped(copies, (*before, times * size, *after))
    return x


def transposed(x: Value, axes: Sequence[int]) -> Value:
    if sorted(axes) != list(range(len(x.shape))):
        raise Error(f"the order of axes must name each of {len(x.shape)} once")
    shape = tuple(x.shape[axis] for axis in axes)
    return _moved(
        shape, [x], lambda a: a.transpose(axes).copy(), lambda: permuting.transposed(x, axes)
    )


def sliced(x: Value, parts: dict[int, slice]) -> Value:
    """`parts` are by axis."""
    slices = tuple(parts.get(axis, slice(None)) for axis in range(len(x.shape)))
    if any(part.step == 0 for part in slices):
        raise Error("a step is 0")
    taken = list(map(Taken.of, x.shape, slices))
    if taken == [Taken(0, size, 1) for size in x.shape]:
        return x
    shape = tuple(each.length for each in taken)

    def build() -> Value:
        start, stop, steps = zip(*map(_slice_keys, x.shape, slices, taken), strict=True)
        return apply(Slice, x, start=start, stop=stop, step=steps)

    if 0 not in shape and not _is_fixed(end for p in slices for end in (p.start, p.stop)):
        return build()
    return _moved(shape, [x], lambda array: array[slices].copy(), build)


def _slice_keys(size: Dim, part: slice, taken: Taken) -> tuple[Dim, Dim, int]:
    """The start, stop and step with which `Slice` takes those elements."""
    if not _is_fixed([size, *taken]):
        ends = [0, size] if (part.step or 1) > 0 else [-1, -size - 1]
        given = (part.start, part.stop)
        start, stop = (own if end is None else end for own, end in zip(ends, given, strict=True))
        return start, stop, part.step or 1
    stop = taken.start + taken.length * taken.step
    return taken.start, stop if stop >= 0 else -size - 1, taken.step


def divided(x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    """Consecutive parts, with these sizes along an axis."""
    if differ(sum(sizes), x.shape[axis]) or min(map(highest, sizes), default=-1) < 0:
        raise Error(f"its {len(sizes)} parts do not make up an axis of {x.shape[axis]}")
    require(needed(sum(sizes), "==", x.shape[axis]))
    require_sizes(sizes)
    return [sliced(x, {axis: slice(*ends)}) for ends in pairwise(accumulate(sizes, initial=0))]


def concatenated(values: Sequence[Value], axis: int) -> Value:
    shapes = [value.shape for value in values]
    axis = position(axis, len(shapes[0]))
    if not joining.can_join(shapes, axis):
        raise Error(f"the inputs' shapes differ other than along axis {axis}")
    shape = joining.joined_shape(shapes, axis)

    def build() -> Value:
        parts = [value for value in values if value.size]
        if all(part.data is not None for part in parts) and _is_fixed(shape):
            check_growth(prod(map(known, shape)))
        return joining.concatenated(parts, axis)

    return _moved(shape, values, lambda *a: np.concatenate(a, axis), build)


def gathered(x: Value, indices: Value, axis: int, allows_negative: bool = True) -> Value:
    """An index out of range is bad data."""
    size = x.shape[position(axis, len(x.shape))]
    return with_index_check(gathered_unchecked(x, indices, axis), indices, [size], allows_negative)


def gathered_unchecked(x: Value, indices: Value, axis: int) -> Value:
    """An index out of range reads some element of the axis."""
    axis = position(axis, len(x.shape))
    shape = *x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]
    if indices.size and not x.shape[axis]:
        raise Error("an index is out of range: the axis is empty")
    if indices.size == 1 and (dims := shape_tensors.as_dims(indices)) is not None:
        index, size = dims.item(), x.shape[axis]
        index = index % size if isinstance(size, int) else index + size * compared(index, "<", 0)
        return reshaped(sliced(x, {axis: slice(index, index + 1)}), shape)

    def fold(array: np.ndarray, at: np.ndarray) -> np.ndarray:
        return np.asarray(array.take(at.astype(np.int64) % known(x.shape[axis]), axis))

    def build() -> Value:
        return reshaped(apply(Gather, x, indices, axis=axis, folds=False), shape)

    if indices.data is None:
        return _made(shape, x.dtype, [x, indices], fold, build)
    return _moved(shape, [x], lambda array: fold(array, np.asarray(indices.data)), build)


def gathered_nd(
    x: Value, indices: Value, batch_axes: int = 0, allows_negative: bool = True
) -> Value:
    operator = GatherNd.infer([x.type, indices.type], batch_axes=batch_axes)
    result = apply(operator, x, indices, is_scalar=not operator.output_shape())
    return with_index_check(result, indices, operator.indexed_sizes(), allows_negative)


def matmul(a: Value, b: Value, **keys: object) -> Value:
    """As `numpy.matmul`. `keys` are for the GEMM."""
    if not a.shape or not b.shape or differ(a.shape[-1], b.shape[-2:][0]):
        raise Error(f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    depths = a.shape[-1], b.shape[-2:][0]
    rows, k, columns = a.shape[-2:-1], agreed(depths), b.shape[1:][-1:]
    batch, m, n = broadcast_shapes(a.shape[:-2], b.shape[:-2]), prod(rows), prod(columns)
    require(needed(depths[0], "==", depths[1]))
    if prod(b.shape[:-2]) == 1:
        a, b = reshaped(a, (prod(batch) * m, k)), reshaped(b, (k, n))
    else:
        a = reshaped(broadcast(a, (*batch, m, k)), (prod(batch), m, k))
        b = reshaped(broadcast(b, (*batch, k, n)), (prod(batch), k, n))
    return reshaped(apply(Gemm, a, b, **keys), (*batch, *rows, *columns))
