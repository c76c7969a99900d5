"""Recognises the rotary embedding that exporters write as `x·cos + concat(-second, first)·sin`.

Written with a view in place of the concatenation, it is one kernel and rounds alike.
"""

from tilewright.ir import Graph, Value
from tilewright.ir.fields import FLOATS, MAX_RANK
from tilewright.ops import Concat, Slice
from tilewright.ops.rotary import rotated
from tilewright.passes.patterns import is_function


def recognise_rotations(graph: Graph) -> Graph:
    return graph.rewritten(lambda value, _: _rotation(value))


def _rotation(value: Value) -> Value | None:
    if value.dtype not in FLOATS or not 0 < len(value.shape) < MAX_RANK:
        return None
    if not is_function("add", value) or not all(is_function("multiply", v) for v in value.inputs):
        return None
    for kept, turned in value.inputs, value.inputs[::-1]:
        for x, cos in kept.inputs, kept.inputs[::-1]:
            for halves, sin in turned.inputs, turned.inputs[::-1]:
                fits = x.shape == value.shape and cos.shape[-1:] == sin.shape[-1:] == x.shape[-1:]
                if fits and _swaps_halves(halves, x):
                    return rotated(x, cos, sin)
    return None


def _swaps_halves(value: Value, x: Value) -> bool:
    concat = value.operator
    if not isinstance(concat, Concat) or len(value.inputs) != 2 or value.shape != x.shape:
        return False
    negated, first = value.inputs
    if concat.position != len(x.shape) - 1 or not is_function("negative", negated):
        return False
    half = first.shape[-1]
    is_even = isinstance(half, int) and 2 * half == x.shape[-1]
    return is_even and _is_part(first, x, 0) and _is_part(negated.inputs[0], x, half)


def _is_part(value: Value, x: Value, start: object) -> bool:
    """Whether it is the rows of x from `start` on."""
    if not isinstance(value.operator, Slice) or value.inputs[0] is not x:
        return False
    taken = [(each.start, each.step) for each in value.operator.taken()]
    return taken == [(0, 1)] * (len(taken) - 1) + [(start, 1)]
