"""Converters of the operators that give only constants."""

from math import ceil

import numpy as np

from tilewright.errors import Error
from tilewright.frontends.algebra import broadcast, check_growth
from tilewright.frontends.onnx.converter import Converters, Ints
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


def _constant_of_shape(shape: Ints, *, value: np.ndarray | None = None) -> Value:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return broadcast(constant(fill), shape)


def _shape(data: Value, *, start: int = 0, end: int | None = None) -> Value:
    return constant(np.array(data.shape[start:end], np.int64))


def _size(data: Value) -> Value:
    return constant(np.array(data.size, np.int64))


def _range(
    start: np.ndarray, limit: np.ndarray, delta: np.ndarray, *, stash_type: int = 1
) -> Value:
    first, last, step = start.item(), limit.item(), delta.item()
    check_growth(count := max(ceil((last - first) / step), 0))
    return constant((first + step * np.arange(count)).astype(start.dtype))


def _non_zero(x: np.ndarray) -> Value:
    check_growth(int(np.count_nonzero(x)) * x.ndim)
    return constant(np.argwhere(x).T.astype(np.int64, order="C"))


CONVERTERS: Converters = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "NonZero": _non_zero,
    "Range": _range,
    "Shape": _shape,
    "Size": _size,
}
