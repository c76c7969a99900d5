"""Makes an activation a key of the operator before it, as a spec would write that kernel."""

from typing import get_args

from tilewright.ir import Graph, Value, apply
from tilewright.ir.fields import HALVES
from tilewright.ops import Unary
from tilewright.ops.base.activation import Activation
from tilewright.ops.base.weighted import WeightedOperator

_NAMES = get_args(get_args(Activation)[0])


def merge_activations(graph: Graph) -> Graph:
    def rule(value: Value, original: Value) -> Value | None:
        unary = value.operator
        if not isinstance(unary, Unary) or unary.function not in _NAMES or unary.quantized:
            return None
        (source,), producer = value.inputs, value.inputs[0].operator
        if not isinstance(producer, WeightedOperator) or producer.activation != "none":
            return None
        if len(graph.users[original.inputs[0]]) > 1:
            return None
        if producer.is_exact and producer.dtype in HALVES:
            return None  # the sum would not be rounded before it
        keys = unary.model_dump(include={"clamp", "negative_slope"}, exclude_defaults=True)
        return apply(producer.changed(activation=unary.function, **keys), *source.inputs)

    return graph.rewritten(rule)
