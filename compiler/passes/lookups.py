"""Turns any pointwise operators on one 8-bit tensor, and on constant scalars, into one lookup.

The table is the operators' own references on all 256 values, so it has the bits of the chain.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tilewright.artifact.sizes import surely
from tilewright.ir import Graph, Value, apply, reapply
from tilewright.ir.fields import BYTES
from tilewright.ir.graph import compute
from tilewright.ops import Lookup, Quantize, Resize, Unary
from tilewright.ops.arithmetic.steps import every_byte
from tilewright.ops.base.pointwise import Pointwise

# Operators, of which an activation in QDQ form has up to 30. It keeps build time linear.
_MAX_CHAIN = 128


def hoist_lookups(graph: Graph) -> Graph:
    """Looks up before a nearest resize that enlarges, and so perhaps in the image's producer."""

    def rule(value: Value, original: Value) -> Value | None:
        table = value.operator
        if not isinstance(table, Lookup | Quantize | Unary) or not table.quantized:
            return None
        (image,), resize = value.inputs, value.inputs[0].operator
        if not isinstance(resize, Resize) or resize.mode != "nearest":
            return None
        if len(graph.users[original.inputs[0]]) > 1 or not surely(
            image.inputs[0].size, "<=", image.size
        ):
            return None
        small = reapply(table, *image.inputs)
        return apply(resize.changed(dtype=value.dtype, quant=None), small)

    return graph.rewritten(rule)


def tabulate(graph: Graph) -> Graph:
    order = {value: i for i, value in enumerate(graph.values)}
    roots = _roots(graph)
    stored = _stored(graph, roots)
    new: dict[Value, Value] = {}

    def rule(value: Value, original: Value) -> Value:
        if original in roots and original in stored:
            source, chain = _chain(original, stored, order)
            is_table = len(chain) == 1 and isinstance(value.operator, Unary | Quantize | Lookup)
            if chain and not is_table:
                value = _tabulated(new.get(source, source), _results(source, chain))
        new[original] = value
        return value

    return graph.rewritten(rule)


def _tabulated(source: Value, results: np.ndarray) -> Value:
    is_same = results.dtype == source.dtype and (results == every_byte(source.dtype)).all()
    return source if is_same else apply(Lookup, source, table=results, to=results.dtype.name)


def _variables(value: Value) -> set[Value]:
    """Its inputs, but for the constants that hold only one number."""
    return {v for v in value.inputs if v.data is None or np.ptp(v.data.view(f"u{v.data.itemsize}"))}


def _spread(scalar: Value) -> np.ndarray:
    assert scalar.data is not None
    return np.full(256, scalar.data.flat[0])


def _roots(graph: Graph) -> dict[Value, Value]:
    """The values that are pointwise functions of one 8-bit value, each with the earliest such."""
    roots: dict[Value, Value] = {}
    for value in graph.values:
        if not isinstance(value.operator, Pointwise):
            continue
        found = [*{roots.get(source, source) for source in _variables(value)}]
        if len(found) == 1 and found[0].dtype in BYTES and found[0].shape == value.shape:
            roots[value] = found[0]
    return roots


def _stored(graph: Graph, roots: Mapping[Value, Value]) -> set[Value]:
    """The 8-bit values that are needed whatever tables are made. Each is a table of another."""
    needed: set[Value] = set()
    for value in reversed([*roots]):
        users = graph.users[value]
        if any(u not in roots or (u in needed and u.dtype not in BYTES) for u in users):
            needed.add(value)
    return {value for value in needed if value.dtype in BYTES} | {*roots.values()}


def _chain(
    last: Value, stored: set[Value], order: Mapping[Value, int]
) -> tuple[Value, list[Value]]:
    """The nearest stored value that alone decides `last`, and those that follow it, if few."""
    chain: list[Value] = []
    waiting = {last}
    while len(chain) <= _MAX_CHAIN:
        waiting.remove(value := max(waiting, key=order.__getitem__))
        if chain and not waiting and value in stored:
            return value, chain[::-1]
        chain.append(value)
        waiting |= _variables(value)
    return last, []


def _results(source: Value, chain: list[Value]) -> np.ndarray:
    known = {source: every_byte(source.dtype)}
    for value in chain:
        assert isinstance(value.operator, Pointwise)
        arrays = [known[v] if v in known else _spread(v) for v in value.inputs]
        operator = value.operator.with_shapes([array.shape for array in arrays])
        known[value] = compute(replace(value, shape=(256,), operator=operator), arrays)
    return known[chain[-1]]
