"""Converters of arithmetic, comparisons, activations and casts."""

from functools import partial, reduce
from math import inf
from typing import Literal, get_args

import numpy as np

from tilewright.errors import Error
from tilewright.frontends import algebra
from tilewright.frontends.algebra import binary, cast, select, unary
from tilewright.frontends.formulas import fixed_power, integer_power, reinterpreted
from tilewright.frontends.onnx.converter import Converters
from tilewright.frontends.onnx.tensors import dtype_name
from tilewright.ir import Value, constant
from tilewright.ir.conditions import agreeing, broadcast_shapes
from tilewright.ir.fields import ALL_TYPES
from tilewright.ops.reshape import reshaped
from tilewright.ops.unary import Trigonometric

_CAST_TYPES = (*ALL_TYPES, "float64", "uint16", "uint32", "uint64")


def _combined(function: str, *inputs: Value) -> Value:
    return reduce(partial(binary, function), inputs)


def _mean(*inputs: Value) -> Value:
    return binary("divide", _combined("add", *inputs), len(inputs))


def _clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    """Where the ends cross, the upper one wins."""
    low, high = _number(min, -inf), _number(max, inf)
    if x.is_float and isinstance(low, float) and isinstance(high, float) and low <= high:
        return unary("clamp", x, clamp=(low, high))
    for function, end in ("maximum", min), ("minimum", max):
        if end is not None:
            x = binary(function, x, reshaped(end, ()) if isinstance(end, Value) else end)
    return x


def _number(end: Value | float | None, default: float) -> Value | float:
    if isinstance(end, Value) and end.data is not None:
        return float(end.data.item())
    return default if end is None else end


def _leaky_relu(x: Value, *, alpha: float) -> Value:
    return unary("leaky_relu", x, negative_slope=alpha)


def _prelu(x: Value, slope: Value) -> Value:
    if not agreeing(broadcast_shapes(x.shape, slope.shape), x.shape):
        raise Error(f"slope {list(slope.shape)} does not broadcast to the input, {list(x.shape)}")
    return binary("prelu", x, slope)


def _elu(x: Value, *, alpha: float) -> Value:
    return unary("elu", x, alpha=alpha)


def _celu(x: Value, *, alpha: float) -> Value:
    if alpha <= 0:
        raise Error(f"alpha = {alpha}; accepted: a positive number")
    if alpha == 1:
        return unary("elu", x)
    below = unary("elu", binary("divide", x, alpha), alpha=alpha)
    return select(binary("less", x, 0), below, x)


def _selu(x: Value, *, alpha: float, gamma: float) -> Value:
    return unary("selu", x, alpha=alpha, beta=gamma)


def _hard_sigmoid(x: Value, *, alpha: float, beta: float) -> Value:
    return unary("hard_sigmoid", x, alpha=alpha, beta=beta)


def _gelu(x: Value, *, approximate: Literal["none", "tanh"]) -> Value:
    return unary("gelu" if approximate == "none" else "gelu_tanh", x)


def _power(x: Value, y: Value) -> Value:
    if result := fixed_power(x, y):
        return result
    if x.is_float:
        return binary("power", x, cast(y, x.dtype))
    if x.data is None or y.data is None:
        return integer_power(x, y)
    algebra.check_growth(np.broadcast(x.data, y.data).size)
    return constant(np.asarray(x.data**y.data).astype(x.dtype))


def _modulo(a: Value, b: Value, *, fmod: Literal[0, 1]) -> Value:
    if a.is_float or not fmod:
        return binary("modulo" if fmod else "floor_modulo", a, b)
    return binary("subtract", a, binary("multiply", binary("divide", a, b), b))


def _shift(x: Value, count: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return binary(f"shift_{direction.lower()}", x, count)


def _bit_cast(x: Value, *, to: int) -> Value:
    return reinterpreted(x, dtype_name(to))


def _is_nan(x: Value) -> Value:
    return binary("not_equal", x, x)


def _is_infinite(x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    found = algebra.broadcast(algebra.scalar(False, "bool"), x.shape)
    for end, is_sought in (-inf, detect_negative), (inf, detect_positive):
        found = binary("or", binary("equal", x, end), found) if is_sought else found
    return found


def _cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The last two are for 8-bit floats, which are refused."""
    return _converted(x, dtype_name(to))


def _cast_like(x: Value, target: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(x, target.dtype)


def _converted(x: Value, dtype: str) -> Value:
    if dtype not in _CAST_TYPES:
        raise Error(f"cannot convert to {dtype}")
    return cast(x, dtype)


_UNARY = {
    **{name.capitalize(): name for name in (*get_args(Trigonometric), "expm1", "log1p")},
    "BitwiseNot": "not",
    "Abs": "abs",
    "Ceil": "ceil",
    "Erf": "erf",
    "Exp": "exp",
    "Floor": "floor",
    "HardSwish": "hard_swish",
    "Log": "log",
    "Mish": "mish",
    "Neg": "negative",
    "Not": "not",
    "Reciprocal": "reciprocal",
    "Relu": "relu",
    "Round": "round",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Softplus": "softplus",
    "Sqrt": "sqrt",
    "Tanh": "tanh",
}
_BINARY = {
    **{f"Bitwise{name}": name.lower() for name in ("And", "Or", "Xor")},
    "Add": "add",
    "And": "and",
    "Div": "divide",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Or": "or",
    "Sub": "subtract",
    "Xor": "xor",
}
CONVERTERS: Converters = {
    **{name: partial(unary, function) for name, function in _UNARY.items()},
    **{name: partial(binary, function) for name, function in _BINARY.items()},
    "BitCast": _bit_cast,
    "BitShift": _shift,
    "Cast": _cast,
    "CastLike": _cast_like,
    "Celu": _celu,
    "Clip": _clip,
    "Elu": _elu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "IsInf": _is_infinite,
    "IsNaN": _is_nan,
    "LeakyRelu": _leaky_relu,
    "Max": partial(_combined, "maximum"),
    "Mean": _mean,
    "Min": partial(_combined, "minimum"),
    "Mod": _modulo,
    "Pow": _power,
    "PRelu": _prelu,
    "Selu": _selu,
    "Sum": partial(_combined, "add"),
    "Where": select,
}
