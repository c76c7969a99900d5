"""Patterns of pointwise operators and reductions, and what passes ask of a constant."""

from collections.abc import Callable
from dataclasses import replace
from math import isclose
from typing import NamedTuple

from tilewright.ir import Value
from tilewright.ir.fields import FLOATS
from tilewright.ops import Binary, Broadcast, Reshape, Unary

Found = dict[str, Value]


class Op(NamedTuple):
    """Matches an operator's result by its `function`. Among the arguments, a word names any value,
    and a number matches a constant that holds only that."""

    function: str
    arguments: tuple["Op | str | float", ...]


def op(function: str, *arguments: Op | str | float) -> Op:
    return Op(function, arguments)


def is_function(function: str, value: Value) -> bool:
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


def match(
    pattern: Op | str | float,
    value: Value,
    found: Found,
    through: Callable[[Value], Value] = lambda value: value,
) -> Found | None:
    """`found` with the values that the pattern names. All its means are over the same axes.

    `through` skips what may stand between the pattern's operators.
    """
    if isinstance(pattern, str):
        return found | {pattern: value} if found.get(pattern, value) is value else None
    if isinstance(pattern, float):
        if value.data is None or value.size > 1:
            return None
        return found if isclose(value.data.item(), pattern, rel_tol=1e-6) else None
    binary = (value := through(value)).operator
    if pattern.function == "relu6" and isinstance(binary, Binary) and binary.activation == "relu6":
        bare = replace(value, operator=binary.changed(activation="none"))  # TFLite fuses it
        return match(pattern.arguments[0], bare, found)
    if not is_function(pattern.function, value):
        return None
    if pattern.function == "mean":
        found = {"mean": value} | found
        if found["mean"].operator != value.operator:
            return None
    for swap in (1, -1) if pattern.function in ("add", "multiply") else (1,):
        result: Found | None = found
        for argument, source in zip(pattern.arguments, value.inputs[::swap], strict=True):
            result = None if result is None else match(argument, source, result, through)
        if result is not None:
            return result
    return None


def unviewed(value: Value) -> Value:
    """Before any reshapes and broadcasts."""
    while isinstance(value.operator, Reshape | Broadcast):
        (value,) = value.inputs
    return value


def number_of(value: Value) -> float | None:
    """What all its elements are, if it is such a constant."""
    data = unviewed(value).data
    if data is None or not data.size or data.flat[0] != data.flat[-1]:
        return None
    return float(data.flat[0]) if (data == data.flat[0]).all() else None


def factor_of(value: Value) -> tuple[Value, float] | None:
    """The floats that it is a constant multiple of, and that factor."""
    if value.dtype not in FLOATS:
        return None
    if is_function("multiply", value):
        for source, other in value.inputs, value.inputs[::-1]:
            if source.size == value.size and (factor := number_of(other)) is not None:
                return source, factor
    if is_function("divide", value) and (divisor := number_of(value.inputs[1])):
        return (value.inputs[0], 1 / divisor) if value.inputs[0].size == value.size else None
    return None
