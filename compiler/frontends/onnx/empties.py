"""Nodes whose results have no elements, which no operator takes or gives."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import AttributeProto, NodeProto

from tilewright.frontends.onnx.catalog import Schema
from tilewright.frontends.onnx.inference import inferred, plain_node
from tilewright.ir import Value, constant


def empty_results(
    schema: Schema,
    node: NodeProto,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, AttributeProto],
) -> list[Value] | None:
    """If an input is empty, and ONNX's shape inference says that so is every output."""
    if not any(0 in value.shape for value in inputs if value):
        return None
    types = inferred(schema, plain_node(node, inputs, attributes), inputs)
    if not types or any(min(each.shape, default=1) != 0 for each in types):
        return None
    return [constant(np.empty(*each)) for each in types]
