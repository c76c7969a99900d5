"""Makes a concat that only adds an input to an earlier one extend that one.

PyTorch writes each layer of a DenseNet so. An input can be computed straight into only one concat,
and all the others would copy it.
"""

from tilewright.ir import Graph, Value
from tilewright.ops import Concat
from tilewright.ops.concat import concatenated


def nest_concats(graph: Graph) -> Graph:
    joined: dict[tuple[int, tuple[Value, ...]], Value] = {}
    states = {graph.outputs.get(name) for name in graph.state.values()}  # a cache grows in place

    def rule(value: Value, original: Value) -> Value | None:
        if not isinstance(value.operator, Concat) or original in states:
            return None
        axis, parts = value.operator.position, value.inputs
        if earlier := joined.get((axis, parts[:-1])):
            value = concatenated([earlier, parts[-1]], axis)
        joined[axis, parts] = value
        return value

    return graph.rewritten(rule)
