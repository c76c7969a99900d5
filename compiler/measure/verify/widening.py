"""Turns an ONNX model's bfloat16 into float32, since ONNX Runtime has few kernels for it."""

from collections.abc import Iterable

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "stash_type", "softmax_precision")


def widen_bfloat16(model: ModelProto) -> list[str]:
    """In place. Returns the names of the outputs that were bfloat16."""
    outputs = model.graph.output
    narrow = [x.name for x in outputs if x.type.tensor_type.elem_type == TensorProto.BFLOAT16]
    _widen_graph(model.graph)
    for function in model.functions:
        _widen_nodes(function.node)
    return narrow


def _widen_graph(graph: GraphProto) -> None:
    for info in *graph.input, *graph.output, *graph.value_info:
        if info.type.tensor_type.elem_type == TensorProto.BFLOAT16:
            info.type.tensor_type.elem_type = TensorProto.FLOAT
    for tensor in graph.initializer:
        _widen_tensor(tensor)
    _widen_nodes(graph.node)


def _widen_nodes(nodes: Iterable[NodeProto]) -> None:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i == TensorProto.BFLOAT16:
            attribute.i = TensorProto.FLOAT
        elif attribute.HasField("t"):
            _widen_tensor(attribute.t)
        elif attribute.HasField("g"):
            _widen_graph(attribute.g)


def _widen_tensor(tensor: TensorProto) -> None:
    if tensor.data_type == TensorProto.BFLOAT16:
        values = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
