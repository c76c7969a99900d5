"""Moves reshapes past pointwise operators, which then follow their input's producer directly."""

from tilewright.ir import Graph, Shape, Value, View, dense, reapply
from tilewright.ops import Reshape
from tilewright.ops.base.pointwise import Pointwise
from tilewright.ops.base.viewing import ViewOperator
from tilewright.ops.reshape import reshaped


def sink_reshapes(graph: Graph) -> Graph:
    return graph.rewritten(lambda value, original: _sunk(value, original, graph))


def _sunk(value: Value, original: Value, graph: Graph) -> Value | None:
    if isinstance(value.operator, Reshape):
        return reshaped(value.inputs[0], value.shape)
    if not isinstance(value.operator, Pointwise) or not value.shape:
        return None
    # Only an input that has no other user can be fused with it.
    users = [len(graph.users[source]) for source in original.inputs]
    for _, source in sorted(zip(users, value.inputs, strict=True), key=lambda pair: pair[0]):
        if not isinstance(source.operator, Reshape) or source.shape != value.shape:
            continue
        (origin,) = source.inputs
        if isinstance(origin.operator, ViewOperator | None) or not origin.shape:
            continue
        shapes = [_regrouped(v.shape, value.shape, origin.shape) for v in value.inputs]
        if all(shapes):
            inputs = map(reshaped, value.inputs, shapes)
            return reshaped(reapply(value.operator, *inputs), value.shape)
    return None


def _regrouped(shape: Shape, old: Shape, new: Shape) -> Shape:
    """The shape that broadcasts to `new` as `shape` does to `old`, or () if there is none."""
    shape = (1,) * (len(old) - len(shape)) + shape
    strides = (s * (size != 1) for size, s in zip(shape, dense(shape).strides, strict=True))
    view = Reshape(input=old, shape=new).view(View(tuple(strides)))
    if view is None:
        return ()
    return tuple(size if stride else 1 for size, stride in zip(new, view.strides, strict=True))
