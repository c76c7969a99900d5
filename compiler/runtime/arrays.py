"""Checks the arrays that a kernel or a model is called with."""

from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import ml_dtypes  # noqa: F401 (gives NumPy the name bfloat16)
import numpy as np

from tilewright.artifact.dtypes import is_float
from tilewright.artifact.sizes import Dim, ranges_of, replaced, resolved, solved
from tilewright.artifact.tensors import TensorType
from tilewright.errors import Error

ArrayType = tuple[tuple[int, ...], np.dtype]

_LINE = 64


def as_array(subject: str, tensor: TensorType, value: object) -> np.ndarray:
    """`value` as an array of the tensor's dtype."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise Error(f"{subject}: {tensor.name} is not an array: {error}") from None
    # Python's numbers have no dtype of their own, so they take the tensor's, if that holds them.
    is_plain = isinstance(value, list | tuple) or type(value) in (int, float)
    if is_plain and array.dtype.kind in "iuf" and is_float(tensor.dtype):
        array = array.astype(tensor.dtype)
    elif (is_plain or tensor.on_host) and array.dtype.kind in "iu":
        narrowed = array.astype(tensor.dtype)
        array = narrowed if np.array_equal(narrowed, array) else array
    if array.dtype != tensor.dtype:
        raise Error(f"{subject}: {tensor.name} has dtype {array.dtype}; accepted: {tensor.dtype}")
    return array


def aligned_bytes(size: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    memory = np.zeros(size + _LINE - 1, np.uint8)
    return memory[-memory.ctypes.data % _LINE :][:size]


def infer_sizes(
    subject: str,
    tensors: Sequence[TensorType],
    shapes: Sequence[tuple[int, ...]],
    given: Mapping[str, int] = {},
) -> dict[str, int]:
    """The run-time sizes that the shapes agree on, with those that are `given`."""
    pairs = list(zip(tensors, shapes, strict=True))
    extents = (pair for t, shape in pairs for pair in zip(t.shape, shape, strict=False))
    named = sizes_giving(extents, given)
    for tensor, shape in pairs:
        used = ranges_of(tensor.shape).keys()
        if not used <= named.keys() or shape != tensor.resolve(named):
            raise Error(
                f"{subject}: {tensor.name} has shape {list(shape)}; accepted: {tensor.shape_text}"
                + "".join(f", with {name} = {named[name]}" for name in sorted(used & named.keys()))
            )
    return named


def sizes_giving(extents: Iterable[tuple[Dim, int]], given: Mapping[str, int]) -> dict[str, int]:
    """Sizes for which formulas may have these values. Of several that round alike, the greatest."""
    distinct = [pair for pair in dict.fromkeys(extents) if not isinstance(pair[0], int)]
    named = {**given, **solved((replaced(dim, given), extent) for dim, extent in distinct)}
    for dim, extent in distinct:
        if len(unknown := ranges_of([dim]).keys() - named.keys()) == 1:
            (name,) = unknown
            named[name] = _greatest(dim, extent, named, name)
    return named


def _greatest(dim: Dim, extent: int, named: Mapping[str, int], name: str) -> int:
    sizes = range(2**31)
    return max(bisect(sizes, extent, key=lambda n: resolved(dim, {**named, name: n})) - 1, 0)


def output_arrays(subject: str, out: Any, types: Sequence[ArrayType]) -> Sequence[np.ndarray]:  # noqa: ANN401
    """The caller's `out`, which is an array for each output, or else new arrays."""
    if len(types) == 1 and type(out) not in (tuple, list):  # the usual case, without a loop's cost
        shape, dtype = types[0]
        return (np.empty(shape, dtype) if out is None else _checked(subject, out, shape, dtype),)
    if out is None:
        return [np.empty(shape, dtype) for shape, dtype in types]
    arrays = out if isinstance(out, tuple | list) else (out,)
    if len(arrays) != len(types):
        raise Error(f"{subject}: out holds {len(arrays)}; accepted: {len(types)} arrays")
    return [_checked(subject, array, *kind) for array, kind in zip(arrays, types, strict=True)]


def _checked(subject: str, out: object, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if not isinstance(out, np.ndarray):
        raise Error(f"{subject}: out is a {type(out).__name__}; accepted: a NumPy array")
    if out.shape != shape or out.dtype != dtype:
        raise Error(
            f"{subject}: out is {out.dtype} {list(out.shape)}; accepted: {dtype} {list(shape)}"
        )
    if not out.flags.writeable:
        raise Error(f"{subject}: out is read-only")
    return out
