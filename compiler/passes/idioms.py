"""Recognises operators that exporters write out in primitives."""

from dataclasses import replace
from math import isclose, sqrt
from typing import NamedTuple

import numpy as np

from tilewright.artifact.sizes import ranges_of
from tilewright.ir import Graph, Value, apply, constant
from tilewright.ir.fields import FLOATS
from tilewright.ops import Binary, LayerNorm, Reduce, Unary
from tilewright.passes.decisions import Exactness, Rewrite, RoundingPass

Found = dict[str, Value]


class Op(NamedTuple):
    """Matches an operator's result by its `function`. Among the arguments, a word names any value,
    and a number matches a constant that holds only that."""

    function: str
    arguments: tuple["Op | str | float", ...]


def _op(function: str, *arguments: Op | str | float) -> Op:
    return Op(function, arguments)


def _over(dividend: Op | str, divisor: float) -> list[Op]:
    return [_op("divide", dividend, divisor), _op("multiply", dividend, 1 / divisor)]


def _gated(gate: Op, divisor: float) -> list[Op]:
    """x × gate ÷ divisor, in each order."""
    return [
        *_over(_op("multiply", "x", gate), divisor),
        *(_op("multiply", scaled, gate) for scaled in _over("x", divisor)),
        *(_op("multiply", "x", scaled) for scaled in _over(gate, divisor)),
    ]


_ERF_GATES = [_op("add", _op("erf", scaled), 1.0) for scaled in _over("x", sqrt(2))]
_ACTIVATIONS = [
    *(("gelu", pattern) for gate in _ERF_GATES for pattern in _gated(gate, 2.0)),
    *(("hard_swish", pattern) for pattern in _gated(_op("relu6", _op("add", "x", 3.0)), 6.0)),
    ("hard_swish", _op("multiply", "x", _op("sixth_slope", "x"))),
    ("silu", _op("multiply", "x", _op("sigmoid", "x"))),
]

_CENTRED = _op("subtract", "x", _op("mean", "x"))
_NORMS = [
    _op("divide", _CENTRED, _op("sqrt", _op("add", _op("mean", square), "epsilon")))
    for square in (_op("power", _CENTRED, 2.0), _op("multiply", _CENTRED, _CENTRED))
]


def _rule(value: Value, original: Value, _: Graph, exactness: Exactness) -> Rewrite | None:
    if value.dtype not in FLOATS or not value.shape or not isinstance(value.operator, Binary):
        return None
    found = _activation(value) or _layer_norm(value) or _scaled_norm(value)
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
        if (found := _match(pattern, value, {})) and found["x"].shape == value.shape:
            return apply(Unary, found["x"], function=function)
    return None


def _layer_norm(value: Value) -> Value | None:
    found = next(filter(None, (_match(pattern, value, {}) for pattern in _NORMS)), None)
    if not found or found["x"].shape != value.shape or found["epsilon"].size != 1:
        return None
    mean, epsilon, rank = found["mean"].operator, found["epsilon"].data, len(value.shape)
    assert isinstance(mean, Reduce)
    axes = sorted(axis % rank for axis in mean.axes)
    if epsilon is None or not 0 <= epsilon.item() <= 1 or axes != [*range(axes[0], rank)]:
        return None
    if ranges_of(value.shape[axes[0] :]):
        return None
    scale, bias = (constant(np.full(value.shape[axes[0] :], v, value.dtype)) for v in (1, 0))
    return apply(LayerNorm, found["x"], scale, bias, axis=axes[0], epsilon=epsilon.item())


@np.errstate(all="ignore")
def _scaled_norm(value: Value) -> Value | None:
    """A layer norm takes over a constant factor or term that follows it."""
    for function in "multiply", "add":
        for swap in 1, -1:
            norm, operand = value.inputs[::swap]
            if not _is(function, value) or not isinstance(norm.operator, LayerNorm):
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


def _is(function: str, value: Value) -> bool:
    """`sixth_slope` is the hard sigmoid that hard-swish is made of."""
    operator = value.operator
    if isinstance(operator, Unary) and function == "relu6":
        return operator.curve.bounds() == (0, 6)
    if isinstance(operator, Unary) and function == "sixth_slope":
        slope, middle = operator.alpha or 0, operator.beta
        is_ramp = operator.function == "hard_sigmoid" and middle in (None, 0.5)
        return is_ramp and isclose(slope, 1 / 6, rel_tol=1e-6)
    is_plain = getattr(operator, "activation", "none") == "none"
    return is_plain and getattr(operator, "function", None) == function


def _match(pattern: Op | str | float, value: Value, found: Found) -> Found | None:
    """`found` with the values that the pattern names. All its means are over the same axes."""
    if isinstance(pattern, str):
        return found | {pattern: value} if found.get(pattern, value) is value else None
    if isinstance(pattern, float):
        if value.data is None or value.size > 1:
            return None
        return found if isclose(value.data.item(), pattern, rel_tol=1e-6) else None
    binary = value.operator
    if pattern.function == "relu6" and isinstance(binary, Binary) and binary.activation == "relu6":
        bare = replace(value, operator=binary.changed(activation="none"))  # TFLite fuses it
        return _match(pattern.arguments[0], bare, found)
    if not _is(pattern.function, value):
        return None
    if pattern.function == "mean":
        found = {"mean": value} | found
        if found["mean"].operator != value.operator:
            return None
    for swap in (1, -1) if pattern.function in ("add", "multiply") else (1,):
        result: Found | None = found
        for argument, source in zip(pattern.arguments, value.inputs[::swap], strict=True):
            result = None if result is None else _match(argument, source, result)
        if result is not None:
            return result
    return None
