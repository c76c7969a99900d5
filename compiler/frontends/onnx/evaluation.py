"""Evaluates a node of constants that no kernel takes, by the onnx package's reference."""

import warnings
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
from onnx import AttributeProto, NodeProto

from tilewright.frontends.onnx import catalog, noise
from tilewright.frontends.onnx.budget import Budget
from tilewright.frontends.onnx.inference import inferred, plain_node
from tilewright.ir import Value, constant

MAX_ELEMENTS = 1 << 20
"""Of all its inputs and outputs together."""
_COST = 256  # bytes of the budget for each element, since some references loop in Python
_MAX_EINSUM_STEPS = 1 << 28
_LEFT_OUT = {*catalog.MOVES, *noise.CONVERTERS, "Div", "Mod", "Multinomial", "Resize", "Upsample"}
"""Random operators, and those whose converters take any constants, and so refuse only bad ones."""
_UNBOUNDED = (AttributeProto.GRAPH, AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR)


def evaluated(
    node: NodeProto,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, AttributeProto],
    opset: int,
    budget: Budget,
) -> list[Value] | None:
    """None if the node is not valid, or its time or memory cannot be told beforehand."""
    given = [value for value in inputs if value]
    if node.domain not in catalog.DOMAINS or node.op_type in _LEFT_OUT:
        return None
    if any(value.data is None for value in given) or not catalog.has(node.op_type, opset):
        return None
    schema = catalog.schema(node.op_type, opset)
    if "pads" in schema.attribute_types or any(a.type in _UNBOUNDED for a in attributes.values()):
        return None
    if any(schema.faults(node, attributes)):
        return None
    call = plain_node(node, inputs, attributes)
    if not (types := inferred(schema, call, inputs)):
        return None
    sizes = [value.data.size for value in given if value.data is not None]
    if node.op_type == "Unique":
        types = [t._replace(shape=(sizes[0],)) for t in types]
    if any(t.dtype == "string" or min(t.shape, default=0) < 0 for t in types):
        return None
    count = sum(sizes) + sum(prod(t.shape) for t in types)
    if count > MAX_ELEMENTS or (node.op_type == "Einsum" and prod(sizes) > _MAX_EINSUM_STEPS):
        return None
    budget.spend(_COST * count)
    feeds = {name: value.data for name, value in zip(call.input, inputs, strict=True) if value}
    results = _by_reference(call, feeds, opset)
    if results is None:
        return None
    return [constant(a.astype(t.dtype)) for a, t in zip(results, types, strict=True)]


def _by_reference(
    call: NodeProto, feeds: Mapping[str, object], opset: int
) -> list[np.ndarray] | None:
    from onnx.reference import ReferenceEvaluator  # which takes a second to load

    try:
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(call, opsets={"": opset}).run(None, {**feeds})
    except Exception:
        return None
    return [*map(np.asarray, results)]
