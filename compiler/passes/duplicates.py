"""Computes equal values once. Each layer of a transformer makes its own copy of a mask, say."""

from collections.abc import Hashable

from tilewright.ir import Graph, Node, Value
from tilewright.ir.node import node_key

_MAX_COMPARED = 64
"""Elements of a constant that is known by its content. A larger one equals only itself."""


def merge_duplicates(graph: Graph) -> Graph:
    made: dict[Hashable, list[Value]] = {}

    def rule(value: Value, _: Value) -> Value | None:
        assert value.operator is not None
        alike = made.setdefault((value.operator.op, value.type, *map(_identity, value.inputs)), [])
        for other in alike:
            if other.operator == value.operator and _key(other) == _key(value):
                return other
        alike.append(value)
        return None

    return graph.rewritten(rule)


def _identity(value: Value) -> Hashable:
    if value.data is None or value.data.size > _MAX_COMPARED:
        return value
    return value.type, value.data.tobytes()


def _key(value: Value) -> str:
    """Unlike `==`, it tells 0 from -0."""
    assert value.operator is not None
    return node_key(Node("", value.operator))
