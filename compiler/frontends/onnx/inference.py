"""ONNX's own inference of one node's output types."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import AttributeProto, NodeProto, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError, infer_node_outputs

from tilewright.errors import Error
from tilewright.frontends.onnx.catalog import Schema
from tilewright.frontends.onnx.tensors import dtype_name, type_code
from tilewright.ir import Value
from tilewright.ir.dim import known
from tilewright.ops.range import MAX_VALUES


class Inferred(NamedTuple):
    shape: tuple[int, ...]
    """With -1 for a size that is not known. It is (-1,) if not even the rank is."""
    dtype: str


def plain_node(
    node: NodeProto, inputs: Sequence[Value | None], attributes: Mapping[str, AttributeProto]
) -> NodeProto:
    """With its attributes resolved, and its tensors named by their places."""
    call = NodeProto(op_type=node.op_type, attribute=attributes.values())
    for attribute, name in zip(call.attribute, attributes, strict=True):
        attribute.name = name
    call.input.extend(f"input{place}" if value else "" for place, value in enumerate(inputs))
    call.output.extend(f"output{place}" for place in range(len(node.output)))
    return call


def inferred(schema: Schema, call: NodeProto, inputs: Sequence[Value | None]) -> list[Inferred]:
    """Nothing, if a size is a run-time one, or the node is not valid or gives no plain tensors."""
    given = {name: value for name, value in zip(call.input, inputs, strict=True) if value}
    arrays = {name: value.data for name, value in given.items() if value.data is not None}
    data = {n: numpy_helper.from_array(a) for n, a in arrays.items() if a.size <= MAX_VALUES}
    try:
        types = {
            name: helper.make_tensor_type_proto(type_code(value.dtype), [*map(known, value.shape)])
            for name, value in given.items()
        }
        found = infer_node_outputs(schema.definition, call, types, data)
        return [
            Inferred(
                tuple(size.dim_value if size.HasField("dim_value") else -1 for size in t.shape.dim)
                if t.HasField("shape")
                else (-1,),
                dtype_name(t.elem_type),
            )
            for t in (found[name].tensor_type for name in call.output)
        ]
    except (Error, InferenceError, ValidationError, KeyError):
        return []
