"""A graph of a flatbuffer as plain records. Only this file follows offsets."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from tilewright.errors import Error
from tilewright.frontends.models import check_node_count, quoted
from tilewright.frontends.tflite.sparse import Level, densified
from tilewright.ir.fields import ALL_TYPES

SCHEMA_VERSION = 3
MAX_SIGNATURES = 64

# Tables may share their parts, so a small file could describe a huge graph. One that a converter
# wrote decodes to less than its own size.
_MOST_EXPANSION = 4
_MOST_NUMBERS_OF_A_SHAPE = 64
_MOST_NEWER_FIELDS = 16

_BLOCKWISE = 2  # among QuantizationDetails
_EMPTY_TABLE = struct.pack("<IHHi", 8, 4, 4, 4)

_Sized = TypeVar("_Sized", bytes, np.ndarray)


def enum_names(kind: type) -> dict[int, str]:
    return {number: name for name, number in vars(kind).items() if not name.startswith("_")}


_TYPES = {number: name.lower() for number, name in enum_names(tflite.TensorType).items()}
_OPERATORS = enum_names(tflite.BuiltinOperator)
_OPTIONS = enum_names(tflite.BuiltinOptions)
_INDEX_VECTORS = enum_names(tflite.SparseIndexVector)


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    """No other tensor has it."""
    index: int
    dtype: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    """The shape, with -1 for each size that is left open."""
    scales: np.ndarray
    zero_points: np.ndarray
    quantized_axis: int
    data: np.ndarray | None
    lacks: str | None
    """What about it is not supported."""
    is_variable: bool = False
    """Whether it keeps what an operation leaves in it, from one run to the next."""
    block: int = 0
    """If not 0, scales and any zero points are for so many neighbours along the last axis."""


@dataclass(frozen=True)
class Operation:
    kind: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, SimpleNamespace]
    """The table that it has, if any, by its name in the schema."""
    custom_code: str | None = None
    custom_options: bytes = b""
    intermediates: Sequence[Tensor] = ()
    """They have the encodings of what it computes on the way."""

    def options_of(self, table: str) -> SimpleNamespace:
        """A missing table counts as one that holds the defaults."""
        name = f"{table}Options"
        return self.options.get(name) or _fields(getattr(tflite, name).GetRootAs(_EMPTY_TABLE, 0))


class Signature(NamedTuple):
    subgraph: int
    inputs: dict[str, int]
    """The index of each one's tensor, by the signature's own name for it."""
    outputs: dict[str, int]


@dataclass(frozen=True)
class Model:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operations: list[Operation]
    signatures: dict[str, Signature]


def constant_allowance(content: bytes) -> int:
    """The bytes of constants that may be computed from a file. Folding may widen each 8-bit weight
    to 4 bytes and move it a few times, and make small tables."""
    return 16 * len(content) + (256 << 20)


def decode(content: bytes, subgraph: int = 0) -> Model:
    if content[4:8] != b"TFL3":
        raise Error("not a TFLite model: bytes 4 to 7 are not TFL3")
    try:
        return _Decoder(content, subgraph).model()
    except (struct.error, TypeError, ValueError):  # how flatbuffers meets an offset out of range
        raise _damaged("an offset points outside it") from None


def _damaged(reason: str) -> Error:
    return Error(f"the file is truncated or damaged: {reason}")


def _checked(index: int, count: int, things: str) -> int:
    if not 0 <= index < count:
        raise _damaged(f"it refers to number {index} of {count} {things}")
    return index


def _vector(table: Any, field: str) -> np.ndarray:  # noqa: ANN401
    """A view of the file. The accessor gives 0 for a vector that is left out."""
    numbers = getattr(table, f"{field}AsNumpy")()
    return numbers if isinstance(numbers, np.ndarray) else np.empty(0, np.int32)


def _shape(table: Any, field: str) -> tuple[int, ...]:  # noqa: ANN401
    return tuple(_vector(table, field)[:_MOST_NUMBERS_OF_A_SHAPE].tolist())


def _unpacked(octets: np.ndarray, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """int4 as int8. The first of a byte's two is in its low half."""
    if len(octets) != (size := (prod(shape) + 1) // 2):
        raise _damaged(f"{quoted(name)} needs {size} bytes and has {len(octets)}")
    halves = np.stack([octets << 4, octets], -1).view(np.int8) >> 4
    return halves.ravel()[: prod(shape)].reshape(shape)


def _union(table: Any, field: str, kinds: dict[int, str]) -> Any:  # noqa: ANN401
    """The accessor of a field that may hold one of several kinds of table, or None."""
    place, name = getattr(table, field)(), kinds.get(getattr(table, f"{field}Type")(), "NONE")
    if place is None or name == "NONE":
        return None
    accessor = getattr(tflite, name)()
    accessor.Init(place.Bytes, place.Pos)
    return accessor


def _fields(table: Any) -> SimpleNamespace:  # noqa: ANN401
    """A table of options. Its accessors are the methods that take no argument."""
    fields = {}
    for name, method in vars(type(table)).items():
        if name.endswith("AsNumpy"):
            fields[name.removesuffix("AsNumpy")] = _shape(table, name.removesuffix("AsNumpy"))
        elif hasattr(method, "__code__") and method.__code__.co_argcount == 1:
            fields[name] = method(table)
    return SimpleNamespace(**fields)


def _has_newer_fields(place: Any, name: str) -> bool:  # noqa: ANN401
    """Whether a table sets a field that the `tflite` package's schema does not have."""
    counts: list[int] = []
    import_module(f"tflite.{name}").Start(SimpleNamespace(StartObject=counts.append))
    slots = range(counts[0], counts[0] + _MOST_NEWER_FIELDS)
    return any(place.Offset(4 + 2 * slot) for slot in slots)  # a vtable starts with two sizes


class _Decoder:
    def __init__(self, content: bytes, subgraph: int) -> None:
        self._content, self._allowance = content, _MOST_EXPANSION * len(content)
        self._dense_allowance = constant_allowance(content)
        self._model = tflite.Model.GetRootAs(content, 0)
        if (version := self._model.Version()) != SCHEMA_VERSION:
            raise Error(f"its schema is version {version}; accepted: {SCHEMA_VERSION}")
        count = self._model.SubgraphsLength()
        self._graph = self._model.Subgraphs(_checked(subgraph, count, "graphs"))
        self._tensors: dict[int, Tensor] = {}
        self._names: set[str] = set()

    def model(self) -> Model:
        check_node_count(count := self._graph.OperatorsLength())
        inputs, outputs = (
            [self._tensor(index) for index in self._indices(self._graph, field)]
            for field in ("Inputs", "Outputs")
        )
        operations = [self._operation(self._graph.Operators(i)) for i in range(count)]
        if (count := self._model.SignatureDefsLength()) > MAX_SIGNATURES:
            raise Error(f"the model has {count} signatures; accepted: at most {MAX_SIGNATURES}")
        signatures = {
            self._text(table.SignatureKey()): Signature(
                table.SubgraphIndex(), self._ports(table, "Inputs"), self._ports(table, "Outputs")
            )
            for table in map(self._model.SignatureDefs, range(count))
        }
        return Model(inputs, outputs, operations, signatures)

    def _ports(self, signature: tflite.SignatureDef, field: str) -> dict[str, int]:
        check_node_count(count := getattr(signature, f"{field}Length")())
        tables = map(getattr(signature, field), range(count))
        return {self._text(table.Name()): table.TensorIndex() for table in tables}

    def _counted(self, part: _Sized) -> _Sized:
        self._allowance -= len(part)
        if self._allowance < 0:
            raise _damaged("its parts overlap")
        return part

    def _text(self, octets: bytes | None) -> str:
        return self._counted(octets or b"").decode(errors="replace")

    def _indices(self, table: Any, field: str) -> list[int]:  # noqa: ANN401
        return self._counted(_vector(table, field)).tolist()

    def _operation(self, table: tflite.Operator) -> Operation:
        count = self._model.OperatorCodesLength()
        code = self._model.OperatorCodes(_checked(table.OpcodeIndex(), count, "operator codes"))
        kind = _OPERATORS.get(code.BuiltinCode(), f"operator {code.BuiltinCode()}")
        custom_code = self._text(code.CustomCode()) if kind == "CUSTOM" else None
        if custom_code is not None:
            kind = f"the custom operator {quoted(custom_code)}"
        options = {}
        if accessor := _union(table, "BuiltinOptions", _OPTIONS):
            name = type(accessor).__name__
            options[name] = _fields(accessor)
            for value in vars(options[name]).values():
                self._counted(value if isinstance(value, bytes) else b"")
            if _has_newer_fields(table.BuiltinOptions(), name):
                kind += " with options that are newer than the tflite package"
        inputs = [None if i == -1 else self._tensor(i) for i in self._indices(table, "Inputs")]
        outputs = [self._tensor(index) for index in self._indices(table, "Outputs")]
        custom_options = self._counted(_vector(table, "CustomOptions")).tobytes()
        intermediates = [self._tensor(index) for index in self._indices(table, "Intermediates")]
        return Operation(kind, inputs, outputs, options, custom_code, custom_options, intermediates)

    def _tensor(self, index: int) -> Tensor:
        if index not in self._tensors:
            table = self._graph.Tensors(_checked(index, self._graph.TensorsLength(), "tensors"))
            self._tensors[index] = self._decode_tensor(table, index)
        return self._tensors[index]

    def _decode_tensor(self, table: tflite.Tensor, index: int) -> Tensor:
        name = self._text(table.Name()) or f"tensor{index}"
        while name in self._names:
            name += f"_{index}"
        self._names.add(name)
        dtype, shape = _TYPES.get(table.Type(), f"type {table.Type()}"), _shape(table, "Shape")
        quantization = table.Quantization() or tflite.QuantizationParameters.GetRootAs(
            _EMPTY_TABLE, 0
        )
        is_constant, details = bool(table.Buffer()), quantization.DetailsType()
        is_nibbles = dtype == "int4" and is_constant and table.Sparsity() is None
        is_blockwise = details == _BLOCKWISE and is_constant and len(shape) > 1
        features = {
            f"{dtype} tensors": dtype not in ALL_TYPES and not is_nibbles,
            "custom quantization": details and not is_blockwise,
        }
        lacks = next((feature for feature, is_used in features.items() if is_used), None)
        tensor = Tensor(
            name,
            index,
            "int8" if is_nibbles else dtype,
            shape,
            _shape(table, "ShapeSignature") or shape,
            self._counted(_vector(quantization, "Scale")),
            self._counted(_vector(quantization, "ZeroPoint")),
            quantization.QuantizedDimension(),
            None if lacks else self._data(table, name, dtype, shape),
            lacks,
            bool(table.IsVariable()),
        )
        if is_nibbles and tensor.data is None:
            return replace(tensor, lacks="int4 tensors")
        return self._in_blocks(tensor, quantization.Details()) if is_blockwise else tensor

    def _in_blocks(self, tensor: Tensor, details: Any) -> Tensor:  # noqa: ANN401
        """The table is newer than the `tflite` package. It has the numbers of the tensors of scales
        and of zero points, or -1, and then the block's size."""
        if details is None:
            raise _damaged(f"{quoted(tensor.name)} has no table of its blocks")
        scales, zero_points, block = (details.GetSlot(at, 0, Int32Flags) for at in (4, 6, 8))
        if block < 1 or details.Offset(10) or tensor.data is None:
            return replace(tensor, lacks="blocks other than a constant's, along its last axis")
        shape = *tensor.shape[:-1], -(-tensor.shape[-1] // block)

        def numbers(index: int, *dtypes: str) -> np.ndarray:
            table = self._graph.Tensors(_checked(index, self._graph.TensorsLength(), "tensors"))
            dtype, own = _TYPES.get(table.Type()), _shape(table, "Shape")
            data = self._data(table, tensor.name, dtype, own) if dtype in dtypes else None
            if data is None or data.size != prod(shape):
                raise _damaged(f"the blocks' encodings do not fit {quoted(tensor.name)}")
            return data.reshape(shape)

        zeros = numbers(zero_points, "int8", "int32") if zero_points > 0 else np.empty(0, np.int8)
        scale = numbers(scales, "float16", "float32")
        return replace(tensor, scales=scale, zero_points=zeros, block=block)

    def _data(
        self, table: tflite.Tensor, name: str, dtype: str, shape: tuple[int, ...]
    ) -> np.ndarray | None:
        """Buffer 0 stands for none. Offsets up to 1 are marks, and others point past the graph."""
        if min(shape, default=0) < 0:
            raise _damaged(f"{quoted(name)} has shape {list(shape)}")
        if not (number := table.Buffer()):
            return None
        buffer = self._model.Buffers(_checked(number, self._model.BuffersLength(), "buffers"))
        octets = _vector(buffer, "Data")
        if not len(octets) and buffer.Offset() > 1:
            if buffer.Offset() + buffer.Size() > len(self._content):
                raise _damaged(f"the data of {quoted(name)} lies past its end")
            octets = np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        if dtype == "int4":
            return _unpacked(octets, name, shape) if len(octets) else None
        size, sparsity = prod(shape) * np.dtype(dtype).itemsize, table.Sparsity()
        if sparsity is None and not len(octets):
            return None
        if sparsity is None and len(octets) != size:
            raise _damaged(f"{quoted(name)} needs {size} bytes and has {len(octets)}")
        values = octets != 0 if dtype == "bool" else octets.view(dtype)
        if sparsity is None:
            return values.reshape(shape)
        self._dense_allowance -= size
        if self._dense_allowance < 0:
            raise Error("the model's sparse tensors are far larger than its file")
        levels, blocked_axes = self._levels(sparsity), _shape(sparsity, "BlockMap")
        if (dense := densified(values, shape, levels, blocked_axes)) is None:
            raise _damaged(f"the indices of the sparse tensor {quoted(name)} do not fit it")
        return dense

    def _levels(self, sparsity: tflite.SparsityParameters) -> list[Level]:
        levels = []
        for number, axis in enumerate(_shape(sparsity, "TraversalOrder")):
            table = sparsity.DimMetadata(_checked(number, sparsity.DimMetadataLength(), "levels"))
            is_dense = table.Format() == tflite.DimensionType.DENSE
            segments = None if is_dense else self._index_vector(table, "ArraySegments")
            indices = self._index_vector(table, "ArrayIndices")
            levels.append(Level(axis, table.DenseSize(), segments, indices))
        return levels

    def _index_vector(self, table: tflite.DimensionMetadata, field: str) -> np.ndarray:
        vector = _union(table, field, _INDEX_VECTORS)
        numbers = _vector(vector, "Values") if vector else np.empty(0)
        return self._counted(numbers).astype(np.int64)
