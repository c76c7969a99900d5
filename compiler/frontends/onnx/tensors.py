"""ONNX's tensors and their types, as NumPy's."""

import warnings
from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np
from onnx import AttributeProto, SparseTensorProto, TensorProto, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from tilewright.errors import Error
from tilewright.frontends.models import MAX_MODEL_BYTES, quoted
from tilewright.frontends.onnx.budget import Budget

MAX_CONSTANT_RANK = 32
"""The most that NumPy broadcasts."""


def dtype_name(code: int) -> str:
    if code not in helper.get_all_tensor_dtypes():
        raise Error(f"{code} is not one of ONNX's types")
    return "string" if code == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(code).name


def type_code(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _checked_shape(dims: Sequence[int]) -> tuple[int, ...]:
    if len(dims) > MAX_CONSTANT_RANK or min(dims, default=0) < 0:
        raise Error("its shape is not valid")
    return tuple(dims)


class Storage:
    """Reads a model's tensors. The onnx package keeps external data within `folder`."""

    def __init__(self, folder: Path, budget: Budget) -> None:
        self._folder, self._budget = folder, budget
        self._external_bytes = 0
        self.files: set[Path] = set()
        """The external data that has been read."""

    def attribute(self, attribute: AttributeProto) -> object:
        if attribute.type == AttributeProto.TENSOR:
            return self.read(attribute.t)
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            return self._dense(attribute.sparse_tensor)
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def read(self, tensor: TensorProto) -> np.ndarray:
        try:
            with warnings.catch_warnings(action="error"):  # of keys that onnx would ignore
                return self._read(tensor)
        except (Error, ValueError, TypeError, OSError, ValidationError, UserWarning) as error:
            reason = error if str(error).isprintable() else ascii(str(error))
            raise Error(f"cannot read tensor {quoted(str(tensor.name))}: {reason}") from None

    def _dense(self, sparse: SparseTensorProto) -> np.ndarray:
        """Each value has one index into the flattened tensor, or a row of one for each axis."""
        shape, values = _checked_shape(sparse.dims), self.read(sparse.values)
        self._budget.require(prod(shape) * values.itemsize)
        dense = np.zeros(shape, values.dtype)
        if not values.size:  # it may then leave out its indices
            return dense
        indices, count = self.read(sparse.indices), values.size
        if indices.dtype.kind != "i" or indices.shape not in ((count,), (count, len(shape))):
            given = f"{indices.dtype} {list(indices.shape)}"
            raise Error(f"a sparse tensor has {count} values, and indices that are {given}")
        target = dense.reshape(-1) if indices.ndim == 1 else dense
        rows = indices.reshape(count, -1)
        if ((rows < 0) | (rows >= target.shape)).any():
            raise Error(f"a sparse tensor has an index outside its shape, {list(shape)}")
        target[tuple(rows.T)] = values.ravel()
        return dense

    def _read(self, tensor: TensorProto) -> np.ndarray:
        if (name := dtype_name(tensor.data_type)) == "string":
            raise Error("it holds strings")
        dtype = np.dtype(name)
        if (size := prod(_checked_shape(tensor.dims)) * dtype.itemsize) > MAX_MODEL_BYTES:
            raise Error(f"it has {size} bytes; accepted: at most {MAX_MODEL_BYTES}")
        if uses_external_data(tensor):
            self._limit(tensor, size)
            self.files.add(self._folder / ExternalDataInfo(tensor).location)
        array = numpy_helper.to_array(tensor, str(self._folder))
        return array.view(np.uint8).astype(bool) if name == "bool" else array

    def _limit(self, tensor: TensorProto, size: int) -> None:
        """Without a length, onnx would read to the end of the file, however far that is."""
        length = ExternalDataInfo(tensor).length
        if length is None:
            tensor.external_data.add(key="length", value=str(size))
        elif length > size:
            raise Error(f"its external data has {length} bytes, and its shape {size}")
        self._external_bytes += size
        self._budget.store(size)
        if self._external_bytes > MAX_MODEL_BYTES:
            raise Error(f"there is too much external data; accepted: {MAX_MODEL_BYTES} bytes")
