"""An ONNX file, and its inputs and outputs."""

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    TensorProto,
    TensorShapeProto,
    ValueInfoProto,
    helper,
)

from tilewright.errors import Error
from tilewright.frontends.algebra import broadcast, scalar
from tilewright.frontends.control import LoopLimits
from tilewright.frontends.data_sizes import noting_data_sizes
from tilewright.frontends.implied_sizes import note_declared, with_sizes_read
from tilewright.frontends.inputs import (
    Declared,
    DeclaredShape,
    check_ranges_used,
    input_values,
)
from tilewright.frontends.models import (
    Missing,
    check_node_count,
    check_shape,
    output_names,
    quoted,
    read_model_bytes,
)
from tilewright.frontends.onnx.budget import Budget
from tilewright.frontends.onnx.catalog import opset_of
from tilewright.frontends.onnx.noise import declare_seed
from tilewright.frontends.onnx.tensors import Storage, dtype_name
from tilewright.frontends.onnx.walk import Lost, Scope, Walk, needed_nodes
from tilewright.ir import Graph, Value
from tilewright.ir.fields import ALL_TYPES
from tilewright.options import Ranges, Shapes

_FIXED_TYPES = (*ALL_TYPES, "float64", "uint16", "uint32", "uint64")


@np.errstate(all="ignore")
def read_onnx(
    path: Path,
    shapes: Shapes,
    ranges: Ranges | None = None,
    fixed: Mapping[str, object] | None = None,
) -> Graph:
    """`shapes` and `ranges` are for the sizes that the model leaves open."""
    return with_sizes_read(partial(_graph, path, shapes, fixed=fixed or {}), ranges or {})


def _graph(path: Path, shapes: Shapes, ranges: Ranges, fixed: Mapping[str, object]) -> Graph:
    model, size = _parsed(path)
    graph, missing = model.graph, Missing()
    check_node_count(len(graph.node))
    declare_seed(model, needed_nodes(graph))
    stored = {tensor.name for tensor in graph.initializer}
    stored |= {sparse.values.name for sparse in graph.sparse_initializer}
    for body in (graph, *model.functions):
        _sparse_to_nodes(body)
    declared = _by_name([info for info in graph.input if info.name not in stored])
    # An input of another type is no argument, and a fault only if an output needs it.
    lost = {
        name: Lost([f"an input of type {dtype}"], name)
        for name, info in declared.items()
        if (dtype := _dtype(info)) not in (_FIXED_TYPES if name in fixed else ALL_TYPES)
    }
    taken = {
        n: Declared(_shape(info), _dtype(info)) for n, info in declared.items() if n not in lost
    }
    given = {name: shape for name, shape in shapes.items() if name not in lost}
    check_ranges_used(ranges, given, [each.shape for each in taken.values()])
    inputs = input_values(taken, given, ranges, fixed)
    empty = {n: broadcast(scalar(0, v.dtype), v.shape) for n, v in inputs.items() if 0 in v.shape}
    budget = Budget(size)
    storage = Storage(path.parent, budget)
    walk = Walk(model.functions, storage, budget, missing, LoopLimits(ranges))
    scope = Scope(ChainMap({**inputs, **empty, **lost}), (opset_of(model.opset_import),))
    with noting_data_sizes(ranges, inputs) as data_sizes:
        walk.graph(graph, scope)
    listed = [_name(info) for info in graph.output]
    results = {name: walk.look_up(name, scope) for name in dict.fromkeys(listed)}
    outputs = {name: value for name, value in results.items() if isinstance(value, Value)}
    for name, value in outputs.items():
        if value.dtype not in ALL_TYPES:
            missing.add(f"an output of type {value.dtype}", name)
    missing.check()
    for info in graph.output:
        value = outputs[info.name]
        check_shape(info.name, value.shape, least=0)
        note_declared(_shape(info) or (), value.shape, ranges)
        if info.HasField("type") and (dtype := _dtype(info)) != value.dtype:
            raise Error(f"output {quoted(info.name)} is declared {dtype}, but is {value.dtype}")
    ports = {key: outputs[name] for key, name in zip(output_names(listed), listed, strict=True)}
    return Graph(
        {n: v for n, v in inputs.items() if n not in fixed},
        ports,
        frozenset(storage.files),
        measured=data_sizes.values,
        file_inputs=inputs,
    )


def _parsed(path: Path) -> tuple[ModelProto, int]:
    content = read_model_bytes(path)
    try:
        model = ModelProto.FromString(content)
    except DecodeError:
        raise Error("not an ONNX model, or a damaged or truncated one") from None
    if not model.graph.output:
        raise Error("not an ONNX model, or one that has no outputs")
    return model, len(content)


def _sparse_to_nodes(graph: GraphProto | FunctionProto) -> None:
    """Turns sparse initializers into Constant nodes, which are made dense only if they are used."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _sparse_to_nodes(attribute.g)
    if isinstance(graph, GraphProto):
        check_node_count(len(graph.sparse_initializer))
        for sparse in graph.sparse_initializer:
            node = helper.make_node("Constant", [], [_name(sparse.values)], sparse_value=sparse)
            graph.node.insert(0, node)
        graph.ClearField("sparse_initializer")


def _name(named: ValueInfoProto | TensorProto) -> str:
    if not isinstance(named.name, str) or not named.name:  # bytes, if it is not UTF-8
        raise Error("an input, output or initializer has no name, or one that is not UTF-8")
    return named.name


def _by_name(infos: Sequence[ValueInfoProto]) -> dict[str, ValueInfoProto]:
    named = {}
    for info in infos:
        if (name := _name(info)) in named:
            raise Error(f"input {quoted(name)} is listed twice")
        named[name] = info
    return named


def _dtype(info: ValueInfoProto) -> str:
    if (kind := info.type.WhichOneof("value")) != "tensor_type":
        return str(kind or "unknown").removesuffix("_type")
    return dtype_name(info.type.tensor_type.elem_type)


def _shape(info: ValueInfoProto) -> DeclaredShape | None:
    """Exporters write an open size as a name, as nothing, or as -1."""
    if not info.type.HasField("tensor_type"):
        return ()
    if not info.type.tensor_type.HasField("shape"):
        return None
    return [_size(size) for size in info.type.tensor_type.shape.dim]


def _size(size: TensorShapeProto.Dimension) -> int | str | None:
    if size.HasField("dim_value"):
        return size.dim_value if size.dim_value >= 0 else None
    name = size.dim_param
    is_name = isinstance(name, str) and name != "None" and re.search("[A-Za-z]", name)
    return name if is_name else None
