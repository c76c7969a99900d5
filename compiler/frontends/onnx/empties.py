"""Nodes whose results have no elements, which no operator takes or gives."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from onnx import AttributeProto, NodeProto, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError, infer_node_outputs

from tilewright.frontends.onnx.catalog import Schema
from tilewright.frontends.onnx.tensors import dtype_name, type_code
from tilewright.ir import Value, constant
from tilewright.ops.range import MAX_VALUES


def empty_results(
    schema: Schema,
    node: NodeProto,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, AttributeProto],
) -> list[Value] | None:
    """If an input is empty, and ONNX's shape inference says that so is every output."""
    given = {f"input{place}": value for place, value in enumerate(inputs) if value}
    shapes = [value.shape for value in given.values()]
    if not any(0 in s for s in shapes) or not all(isinstance(n, int) for s in shapes for n in s):
        return None
    call = NodeProto(op_type=node.op_type, attribute=attributes.values())
    for attribute, name in zip(call.attribute, attributes, strict=True):
        attribute.name = name
    call.input.extend(f"input{place}" if value else "" for place, value in enumerate(inputs))
    call.output.extend(f"output{place}" for place in range(len(node.output)))
    types = {
        n: helper.make_tensor_type_proto(type_code(v.dtype), v.shape) for n, v in given.items()
    }
    small = {n: v.data for n, v in given.items() if v.data is not None and v.size <= MAX_VALUES}
    data = {name: numpy_helper.from_array(array) for name, array in small.items()}
    with suppress(InferenceError, ValidationError, KeyError):
        found = infer_node_outputs(schema.definition, call, types, data)
        tensors = [found[name].tensor_type for name in call.output]
        sizes = [
            [d.dim_value if d.HasField("dim_value") else -1 for d in t.shape.dim] for t in tensors
        ]
        if all(min(shape, default=1) == 0 for shape in sizes):
            pairs = zip(sizes, tensors, strict=True)
            return [constant(np.empty(shape, dtype_name(t.elem_type))) for shape, t in pairs]
    return None
