"""Binds an operator's tensors to TE placeholders, and to the wrapper's variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tvm import ir, te

from tilewright.graph import Node, Size
from tilewright.ops.stages import table
from tilewright.schedules.analysis.access import Axis, Index, Int, Memory


@dataclass(frozen=True)
class BoundTensor:
    placeholder: te.Tensor
    memory: Memory
    shape: tuple[Int, ...]
    strides: tuple[Int, ...]
    on_host: bool = False

    def offset(self, indices: Sequence[Index]) -> Index:
        return flatten(indices, self.strides)


def dense_strides(shape: Sequence[Int]) -> tuple[Int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flatten(indices: Sequence[Index], strides: Sequence[Int]) -> Index:
    return sum((index * stride for index, stride in zip(indices, strides, strict=True)), Index())


def ordinal(axes: Sequence[Axis]) -> Index:
    """A point's place in a dense array with these axes."""
    return flatten([Index({axis: 1}) for axis in axes], dense_strides([a.extent for a in axes]))


def bind_tensors(node: Node, index_dtype: str, has_offsets: bool) -> dict[str, BoundTensor]:
    """`has_offsets`: whether a strided tensor's first element is a variable, not its address."""
    operator = node.operator
    sizes = {name: ir.Var(f"size{i}", index_dtype) for i, name in enumerate(operator.size_names())}

    def extent(size: Size) -> Int:
        if isinstance(size, int):
            return size
        return (sizes[size.name] * size.times + (size.over - 1)) // size.over

    bound = {}
    for tensor in operator.tensors():
        name, shape = tensor.name, tuple(map(extent, tensor.shape))
        strides, offset = dense_strides(shape), 0
        if name in node.strided:
            outer = range(len(shape) - 1)
            strides = (*(ir.Var(f"{name}_stride{axis}", index_dtype) for axis in outer), 1)
            offset = ir.Var(f"{name}_offset", index_dtype) if has_offsets else 0
        placeholder = te.placeholder(shape, tensor.dtype, name)
        memory = Memory(name, tensor.dtype, offset)
        bound[name] = BoundTensor(placeholder, memory, shape, strides, tensor.on_host)
    for name, values in operator.tables().items():
        memory = Memory(name, values.dtype.name, table=values)
        bound[name] = BoundTensor(table(name, values), memory, values.shape, (1,))
    return bound
