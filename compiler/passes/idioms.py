"""Recognises operators that exporters write out in primitives."""

from math import pi, sqrt

import numpy as np

from tilewright.artifact.sizes import ranges_of
from tilewright.ir import Graph, Value, apply, constant
from tilewright.ir.dim import known_shape
from tilewright.ir.fields import FLOATS
from tilewright.ops import Binary, LayerNorm, Reduce, Unary
from tilewright.passes.decisions import Exactness, Rewrite, RoundingPass
from tilewright.passes.patterns import Op, is_function, match, op


def _over(dividend: Op | str, divisor: float) -> list[Op]:
    return [op("divide", dividend, divisor), op("multiply", dividend, 1 / divisor)]


def _gated(gate: Op, divisor: float) -> list[Op]:
    """x × gate ÷ divisor, in each order."""
    return [
        *_over(op("multiply", "x", gate), divisor),
        *(op("multiply", scaled, gate) for scaled in _over("x", divisor)),
        *(op("multiply", "x", scaled) for scaled in _over(gate, divisor)),
    ]


_ERF_GATES = [op("add", op("erf", scaled), 1.0) for scaled in _over("x", sqrt(2))]
_CUBES = [
    op("multiply", cube, 0.044715)
    for cube in (op("power", "x", 3.0), op("multiply", "x", op("multiply", "x", "x")))
]
_TANH_GATES = [
    op("add", op("tanh", op("multiply", op("add", "x", cube), sqrt(2 / pi))), 1.0)
    for cube in _CUBES
]
_ACTIVATIONS = [
    *(("gelu_tanh", pattern) for gate in _TANH_GATES for pattern in _gated(gate, 2.0)),
    *(("gelu", pattern) for gate in _ERF_GATES for pattern in _gated(gate, 2.0)),
    *(("hard_swish", pattern) for pattern in _gated(op("relu6", op("add", "x", 3.0)), 6.0)),
    ("hard_swish", op("multiply", "x", op("sixth_slope", "x"))),
    ("silu", op("multiply", "x", op("sigmoid", "x"))),
]

_CENTRED = op("subtract", "x", op("mean", "x"))
_NORMS = [
    op("divide", _CENTRED, op("sqrt", op("add", op("mean", square), "epsilon")))
    for square in (op("power", _CENTRED, 2.0), op("multiply", _CENTRED, _CENTRED))
]


_MEAN_SQUARES = [
    op("add", op("mean", square), "epsilon")
    for square in (op("power", "x", 2.0), op("multiply", "x", "x"))
]
_RMS_NORMS = [
    pattern
    for squares in _MEAN_SQUARES
    for pattern in (
        op("divide", "x", op("sqrt", squares)),
        op("multiply", "x", op("divide", 1.0, op("sqrt", squares))),
        op("multiply", "x", op("reciprocal", op("sqrt", squares))),
        op("multiply", "x", op("rsqrt", squares)),
    )
]


def _rule(value: Value, original: Value, _: Graph, exactness: Exactness) -> Rewrite | None:
    if value.dtype not in FLOATS or not value.shape or not isinstance(value.operator, Binary):
        return None
    found = _activation(value) or _layer_norm(value, True) or _layer_norm(value, False)
    found = found or _scaled_norm(value)
    if found is None or found.operator is None:
        return None
    # Each idiom is nearer to the true value than its primitives, and a transformer's layer norms
    # all feed the next one's divisor.
    rounds = None if original in exactness.learned else original
    name = getattr(found.operator, "function", found.operator.op)
    return Rewrite(found, f"merging into one {name}", rounds)


recognise_idioms = RoundingPass(_rule)


def _activation(value: Value) -> Value | None:
    for function, pattern in _ACTIVATIONS:
        if (found := match(pattern, value, {})) and found["x"].shape == value.shape:
            return apply(Unary, found["x"], function=function)
    return None


def _layer_norm(value: Value, centred: bool) -> Value | None:
    patterns = _NORMS if centred else _RMS_NORMS
    found = next(filter(None, (match(pattern, value, {}) for pattern in patterns)), None)
    if not found or found["x"].shape != value.shape or found["epsilon"].size != 1:
        return None
    mean, epsilon, rank = found["mean"].operator, found["epsilon"].data, len(value.shape)
    assert isinstance(mean, Reduce)
    axes = sorted(axis % rank for axis in mean.axes)
    if epsilon is None or not 0 <= epsilon.item() <= 1 or axes != [*range(axes[0], rank)]:
        return None
    if ranges_of(value.shape[axes[0] :]):
        return None
    scale, bias = (
        constant(np.full(known_shape(value.shape[axes[0] :]), v, value.dtype)) for v in (1, 0)
    )
    keys = {"axis": axes[0], "epsilon": epsilon.item(), "centred": centred}
    return apply(LayerNorm, found["x"], scale, bias, **keys)


@np.errstate(all="ignore")
def _scaled_norm(value: Value) -> Value | None:
    """A layer norm takes over a constant factor or term that follows it."""
    for function in "multiply", "add":
        for swap in 1, -1:
            norm, operand = value.inputs[::swap]
            if not is_function(function, value) or not isinstance(norm.operator, LayerNorm):
                continue
            x, scale, bias = norm.inputs
            if operand.data is None or scale.data is None or bias.data is None:
                continue
            if operand.shape != scale.shape:
                continue
            if function == "add":
                arrays = scale.data, bias.data + operand.data
            else:
                arrays = scale.data * operand.data, bias.data * operand.data
            if np.isfinite(arrays).all():
                return apply(norm.operator, x, *map(constant, arrays))
    return None
