"""Fuses pointwise operators with each other, and into the operator that feeds them."""

from collections.abc import Mapping
from dataclasses import replace

from tilewright.ir import Graph, Value, apply
from tilewright.ir.conditions import agreeing
from tilewright.ir.fields import FLOATS
from tilewright.ops import Binary, Cast, Concat, Dequantize, Fused, Operator, Pad, Stack, Unary
from tilewright.ops.base.pointwise import Pointwise
from tilewright.ops.base.viewing import ViewOperator
from tilewright.ops.fused import MAX_STEPS, Step

# Views cost nothing as they are, and the others would repeat the steps for each of their parts.
_LEFT_ALONE = (ViewOperator, Concat, Pad, Stack, Fused)
_IEEE = ("add", "subtract", "multiply", "divide", "minimum", "maximum")


def fuse(graph: Graph) -> Graph:
    order = {value: i for i, value in enumerate(graph.values)}
    groups: dict[Value, list[Value]] = {}
    absorbed: set[Value] = set()
    for value in reversed(graph.values):
        if isinstance(value.operator, Pointwise) and value not in absorbed:
            groups[value] = _group(value, graph, order)
            absorbed.update(groups[value])

    new: dict[Value, Value] = {}

    def rule(value: Value, original: Value) -> Value:
        members = groups.get(original, [])
        new[original] = _fused(members, new) if len(members) > 1 else value
        return new[original]

    return graph.rewritten(rule)


def _group(last: Value, graph: Graph, order: Mapping[Value, int]) -> list[Value]:
    """`last` and what only it needs, in the order of their steps. Later values join first, so each
    is considered once all its users have been."""
    members: list[Value] = []
    head: Value | None = None
    waiting = {last}
    while waiting and len(members) < MAX_STEPS - 1:
        waiting.remove(value := max(waiting, key=order.__getitem__))
        is_private = all(user in members for user in graph.users[value])
        is_private &= graph.paths[value] == graph.paths[last]  # or a loop would repeat it
        if value is not last and not (is_private and _can_join(value, members)):
            continue
        if not isinstance(value.operator, Pointwise):
            head = head or value
            continue
        members.append(value)
        waiting.update(value.inputs)
    return [head, *members[::-1]] if head else members[::-1]


def _can_join(value: Value, members: list[Value]) -> bool:
    operator = value.operator
    if (
        operator is None
        or isinstance(operator, _LEFT_ALONE)
        or not agreeing(value.shape, members[0].shape)
    ):
        return False
    if not operator.takes_epilogue:
        return False
    # A kernel is checked against its reference, so only floats that are sure to have the
    # reference's bits may decide an integer in it.
    is_rounded = value.dtype in FLOATS and not _has_one_result(operator)
    return not is_rounded or all(member.dtype in FLOATS for member in members)


def _has_one_result(operator: Operator) -> bool:
    """Whether IEEE 754 leaves its rounding no choice."""
    if isinstance(operator, Binary | Unary) and operator.dtype == "float32":
        is_clamp = operator.curve.bounds() is not None
        return is_clamp and (isinstance(operator, Unary) or operator.function in _IEEE)
    return isinstance(operator, Cast | Dequantize)


def _fused(members: list[Value], new: Mapping[Value, Value]) -> Value:
    head = members[0]
    assert head.operator is not None
    names = [tensor.name for tensor in head.operator.inputs()]
    steps = [Step(head.operator, tuple(names))]
    extras: list[Value] = []
    known: dict[Value, int | str] = {head: 0}
    if isinstance(head.operator, Pointwise):
        known |= dict(zip(head.inputs, names, strict=True))
    for member in members[1:]:
        assert member.operator is not None
        for source in member.inputs:
            if source not in known:
                known[source] = f"extra{len(extras)}"
                extras.append(source)
        known[member] = len(steps)
        steps.append(Step(member.operator, tuple(known[source] for source in member.inputs)))
    operator = Fused(steps=steps)
    if operator.is_exact and not head.operator.is_exact:  # it cannot see that weights are trained
        steps[0] = Step(head.operator.changed(exact=False), steps[0].reads)
        operator = Fused(steps=steps)
    inputs = (new.get(source, source) for source in [*head.inputs, *extras])
    return replace(apply(operator, *inputs), shape=members[-1].shape)
