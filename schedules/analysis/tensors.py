"""Binds an operator's tensors to TE placeholders, and to the wrapper's variables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from tvm import ir, te

from tilewright.artifact.dtypes import DTYPES
from tilewright.ir import ALIGNMENT, Node
from tilewright.ir.dim import as_expr, size_variable
from tilewright.ir.stages import table
from tilewright.ops import Operator
from tilewright.schedules.analysis.access import Axis, Index, Int, Memory
from tilewright.schedules.analysis.extents import most


@dataclass(frozen=True)
class BoundTensor:
    placeholder: te.Tensor
    memory: Memory
    shape: tuple[Int, ...]
    strides: tuple[Int, ...]
    on_host: bool = False
    of_bytes: bytes | None = None
    """As for a `Table`."""

    def offset(self, indices: Sequence[Index]) -> Index:
        """An axis of size 1 needs no product with a run-time stride."""
        pairs = zip(self.shape, self.strides, strict=True)
        return flatten(indices, [s if isinstance(s, int) or most(n) > 1 else 0 for n, s in pairs])


def dense_strides(shape: Sequence[Int]) -> tuple[Int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flatten(indices: Sequence[Index], strides: Sequence[Int]) -> Index:
    return sum((index * stride for index, stride in zip(indices, strides, strict=True)), Index())


def ordinal(axes: Sequence[Axis]) -> Index:
    """A point's place in a dense array with these axes."""
    return flatten([Index({axis: 1}) for axis in axes], dense_strides([a.extent for a in axes]))


def block_start(name: str, dtype: str, index_dtype: str) -> ir.Expr:
    """Where a layer's memory starts in a buffer that it shares: `{name}_block` counts blocks."""
    return ir.Var(f"{name}_block", index_dtype) * (ALIGNMENT // DTYPES[dtype].bytes)


def size_variables(node: Node, index_dtype: str) -> dict[str, ir.Var]:
    """The wrapper's variable for each of the node's sizes."""
    numbered = enumerate(node.ranges.items())
    return {name: size_variable(f"size{i}", bounds, index_dtype) for i, (name, bounds) in numbered}


def bind_tensors(node: Node, index_dtype: str, has_offsets: bool) -> dict[str, BoundTensor]:
    """`has_offsets`: whether memory is in buffers, as on OpenCL, and so found by offsets."""
    operator = node.operator
    sizes = size_variables(node, index_dtype)

    def start(name: str, dtype: str) -> Int:
        is_shared = has_offsets and node.is_layer
        return block_start(name, dtype, index_dtype) if is_shared else 0

    bound = {}
    for tensor in operator.tensors():
        name, shape = tensor.name, tuple(as_expr(size, sizes) for size in tensor.shape)
        strides, offset = dense_strides(shape), start(name, tensor.dtype)
        if name in node.views:
            strides = tuple(as_expr(stride, sizes) for stride in node.views[name].strides)
            offset += as_expr(node.views[name].offset, sizes)
        if name in node.strided:
            outer = range(len(shape) - 1)
            strides = (*(ir.Var(f"{name}_stride{axis}", index_dtype) for axis in outer), 1)
            offset = ir.Var(f"{name}_offset", index_dtype) if has_offsets else 0
        placeholder = te.placeholder(shape, tensor.dtype, name)
        memory = Memory(name, tensor.dtype, offset)
        bound[name] = BoundTensor(placeholder, memory, shape, strides, tensor.on_host)
    places = joined_tables(operator)[1] if has_offsets and not node.is_layer else {}
    for name, values in operator.tables().items():
        dtype = values.dtype.name
        if node.is_layer:
            memory = Memory(name, dtype, start(name, dtype))
        elif places:
            memory = Memory("tables", dtype, places[name] // values.itemsize)
        else:
            memory = Memory(name, dtype, table=values)
        memory = replace(memory, is_table=True)
        data = values.tobytes() if values.size == values.nbytes == 256 else None
        bound[name] = BoundTensor(table(name, values), memory, values.shape, (1,), of_bytes=data)
    return bound


def joined_tables(operator: Operator) -> tuple[bytes, dict[str, int]]:
    """The buffer of an OpenCL kernel's tables, and where each starts in it.

    Constant memory may be only 64 KB, and NVIDIA reads it one address of a warp at a time.
    """
    data, places = b"", {}
    for name, values in operator.tables().items():
        places[name] = len(data)
        data += values.tobytes() + bytes(-values.nbytes % ALIGNMENT)
    return data, places
