"""Converters of the operators that give only constants, or what follows from the run-time sizes."""

from math import ceil

import numpy as np

from tilewright.artifact.sizes import Symbolic, greater
from tilewright.errors import Error
from tilewright.frontends.algebra import along, binary, broadcast, cast, check_growth, numbers
from tilewright.frontends.onnx.converter import Converters, Dims, Ints
from tilewright.frontends.onnx.tensors import dtype_name
from tilewright.frontends.shape_tensors import of_dims
from tilewright.ir import Value, constant


def _constant(
    *,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    floats, ints = (value_float, value_floats), (value_int, value_ints)
    choices: list[tuple[object, type | None]] = [(value, None), (sparse_value, None)]
    choices += [*((v, np.float32) for v in floats), *((v, np.int64) for v in ints)]
    given = [np.asarray(data, dtype) for data, dtype in choices if data is not None]
    if len(given) != 1:
        raise Error(f"it has {len(given)} values")
    return constant(given[0])


def _constant_of_shape(shape: Dims, *, value: np.ndarray | None = None) -> Value:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return broadcast(constant(fill), shape)


def _shape(data: Value, *, start: int = 0, end: int | None = None) -> Value:
    return of_dims(data.shape[start:end])


def _size(data: Value) -> Value:
    return of_dims(data.size)


def _range(
    start: float | Symbolic, limit: float | Symbolic, delta: np.ndarray, *, stash_type: int = 1
) -> Value:
    step = delta.item()
    if not isinstance(start, Symbolic) and not isinstance(limit, Symbolic):
        check_growth(count := max(ceil((limit - start) / step), 0))
        return constant((start + step * np.arange(count)).astype(delta.dtype))
    if any(x % 1 for x in (start, limit, step) if isinstance(x, float)):
        raise Error("it counts to a run-time size in fractions; accepted: whole numbers")
    first, last = (x if isinstance(x, Symbolic) else int(x) for x in (start, limit))
    return numbers(greater(-((first - last) // int(step)), 0), first, int(step), delta.dtype.name)


def _eye(x: Value, *, k: int, dtype: int | None = None) -> Value:
    rows, columns = x.shape
    is_on = binary("equal", along(numbers(rows, k), 0, 2), numbers(columns))
    return cast(is_on, x.dtype if dtype is None else dtype_name(dtype))


def _has_element(x: Value | None = None) -> Value:
    """No tensor is of ONNX's optional type, so only an input that is left out has none."""
    return constant(np.array(x is not None))


CONVERTERS: Converters = {
    "EyeLike": _eye,
    "OptionalHasElement": _has_element,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": _shape,
    "Size": _size,
}
