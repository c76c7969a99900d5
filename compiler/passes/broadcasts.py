"""Lets a pointwise operator read the input of a broadcast, since it broadcasts by itself.

A constant that is stretched along a run-time size is then a constant again, which can be folded.
"""

from tilewright.ir import Graph, Value, reapply
from tilewright.ir.conditions import broadcast_shapes
from tilewright.ops import Binary, Broadcast, Select


def drop_broadcasts(graph: Graph) -> Graph:
    return graph.rewritten(lambda value, _: _without_broadcasts(value))


def _without_broadcasts(value: Value) -> Value | None:
    if not isinstance(value.operator, Binary | Select):
        return None
    inputs = list(value.inputs)
    for place, source in enumerate(value.inputs):
        if isinstance(source.operator, Broadcast):
            tried = [*inputs[:place], *source.inputs, *inputs[place + 1 :]]
            inputs = tried if broadcast_shapes(*(v.shape for v in tried)) == value.shape else inputs
    return None if inputs == list(value.inputs) else reapply(value.operator, *inputs)
