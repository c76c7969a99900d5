"""Converters of arithmetic, activations and changes of type."""

from functools import partial, reduce

import numpy as np

from tilewright.frontends import algebra
from tilewright.frontends.algebra import along, broadcast, cast
from tilewright.frontends.checks import with_divisor_check, with_root_check
from tilewright.frontends.formulas import fixed_power, reinterpreted
from tilewright.frontends.tflite.call import (
    Call,
    Converters,
    activation,
    qparams,
)
from tilewright.frontends.tflite.dynamic_range import dequantized
from tilewright.frontends.widening import widened
from tilewright.ir import Value, apply, constant
from tilewright.ir.fields import ALL_TYPES, BYTES, FLOATS
from tilewright.ops import Binary, Dequantize, Quantize, Select, Unary
from tilewright.ops.cast import converted

_PLAIN = tuple(dtype for dtype in ALL_TYPES if dtype not in BYTES)


def _unary(function: str, call: Call, **keys: object) -> Value:
    return apply(Unary, call[0], function=function, **call.quant(input=0), **keys)


def _plain_unary(function: str, call: Call) -> Value:
    """One that has no 8-bit kernel to agree with."""
    call.require_type(*_PLAIN)
    return apply(Unary, call[0], function=function)


def _arithmetic(function: str, table: str, call: Call) -> Value:
    return _binary(function, call, **activation(call.options(table)))


def _binary(function: str, call: Call, **keys: object) -> Value:
    return apply(
        Binary, call[0], call[1], function=function, **call.quant(input=0, other=1), **keys
    )


def _plain_binary(function: str, call: Call) -> Value:
    """8-bit tensors are taken as they are stored, whatever their encodings."""
    return apply(Binary, call[0], call[1], function=function)


def _divide(call: Call) -> Value:
    call.require_type(*_PLAIN)
    result = _arithmetic("divide", "Div", call)
    return result if result.dtype in FLOATS else with_divisor_check(result, call[1])


def _floor_division(function: str, call: Call) -> Value:
    """Unlike DIV, LiteRT's FLOOR_DIV stops on a float 0 too."""
    return with_divisor_check(_plain_binary(function, call), call[1])


def _inverse_root(call: Call) -> Value:
    result = _unary("rsqrt", call)
    if result.dtype not in BYTES:
        return result
    return with_root_check(result, call[0], call.tensor(0).zero_points.item(0))


def _compare(function: str, call: Call) -> Value:
    return (_binary if len(call.tensor(0).scales) else _plain_binary)(function, call)


def _right_shift(call: Call) -> Value:
    """LiteRT clamps the count to the type's bits."""
    count = algebra.binary("maximum", call[1], 0)
    count = algebra.binary("minimum", count, 8 * np.dtype(count.dtype).itemsize - 1)
    return algebra.binary("shift_right", call[0], count)


def _square(call: Call) -> Value:
    call.require_type(*_PLAIN)
    return apply(Binary, call[0], call[0], function="multiply")


def _power(call: Call) -> Value:
    call.require_type(*FLOATS)
    result = fixed_power(widened(call[0]), call[1])
    return cast(result, call[0].dtype) if result else _plain_binary("power", call)


def _add_all(call: Call) -> Value:
    call.require_type(*_PLAIN)
    terms = map(widened, call.all_values())
    return cast(reduce(partial(apply, Binary, function="add"), terms), call[0].dtype)


def _select(call: Call) -> Value:
    """Its condition may be a vector that chooses along the first axis."""
    condition, shape = call[0], call[1].shape
    if len(condition.shape) == 1 < len(shape):
        condition = along(condition, 0, len(shape))
    return apply(Select, condition, call[1], call[2])


def _quantize(call: Call) -> Value:
    x = call[0]
    if "int16" in (x.dtype, call.result.dtype):
        return _quantize_shorts(call)
    quant = {"output": qparams(call.result)}
    quant |= {"input": qparams(call.tensor(0))} if x.dtype in BYTES else {}
    return apply(Quantize, x, to=call.result.dtype, quant=quant)


def _quantize_shorts(call: Call) -> Value:
    """Ties go away from zero."""
    call.require_type("float32")
    output = qparams(call.result)
    steps = algebra.binary("divide", call[0], constant(np.array(output["scale"], np.float32)))
    whole = algebra.unary("floor", size := algebra.unary("abs", steps))
    rises = algebra.binary("greater_equal", algebra.binary("subtract", size, whole), 0.5)
    size = algebra.binary("add", whole, cast(rises, "float32"))
    steps = algebra.binary("multiply", size, algebra.unary("sign", steps))
    return cast(algebra.binary("add", steps, call.result.zero_points.item(0)), "int16")


@np.errstate(all="ignore")
def _cast(call: Call) -> Value:
    """LiteRT makes the highest integer of NaN."""
    x, dtype = call[0], call.result.dtype
    if x.dtype in FLOATS and dtype not in (*FLOATS, "bool"):
        x = algebra.select(algebra.binary("equal", x, x), x, np.inf)
    return converted(x, dtype)


def _dequantize(call: Call) -> Value:
    x, tensor = call[0], call.tensor(0)
    if x.dtype == "float16":
        return cast(x, "float32")
    call.require_type(*BYTES, "int16")
    if tensor.data is not None:  # weights, which may have an encoding for each channel
        return dequantized(tensor)
    if x.dtype == "int16":
        scale = constant(np.array(qparams(tensor)["scale"], np.float32))
        steps = algebra.binary("subtract", cast(x, "float32"), tensor.zero_points.item(0))
        return algebra.binary("multiply", steps, scale)
    return apply(Dequantize, x, **call.quant(input=0))


def _zeros_like(call: Call) -> Value:
    return broadcast(constant(np.zeros((), call[0].dtype)), call[0].shape)


_ACTIVATIONS = {
    "ABS": "abs",
    "ELU": "elu",
    "EXP": "exp",
    "HARD_SWISH": "hard_swish",
    "LOG": "log",
    "LOGISTIC": "sigmoid",
    "RELU": "relu",
    "RELU6": "relu6",
    "TANH": "tanh",
}
_PLAIN_UNARY = {
    "CEIL": "ceil",
    "COS": "cos",
    "FLOOR": "floor",
    "LOGICAL_NOT": "not",
    "NEG": "negative",
    "ROUND": "round",
    "SIGN": "sign",
    "SIN": "sin",
    "SQRT": "sqrt",
}
_PLAIN_BINARY = {
    "ATAN2": "atan2",
    "BITWISE_XOR": "xor",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
}
_COMPARISONS = "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"

CONVERTERS: Converters = {
    **{name: partial(_unary, function) for name, function in _ACTIVATIONS.items()},
    **{name: partial(_plain_unary, function) for name, function in _PLAIN_UNARY.items()},
    **{name: partial(_plain_binary, function) for name, function in _PLAIN_BINARY.items()},
    **{name: partial(_compare, name.lower()) for name in _COMPARISONS},
    "ADD": partial(_arithmetic, "add", "Add"),
    "ADD_N": _add_all,
    "BITCAST": lambda call: reinterpreted(call[0], call.result.dtype),
    "CAST": _cast,
    "DEQUANTIZE": _dequantize,
    "DIV": _divide,
    "FLOOR_DIV": partial(_floor_division, "floor_divide"),
    "FLOOR_MOD": partial(_floor_division, "floor_modulo"),
    "GELU": lambda call: _unary("gelu_tanh" if call.options("Gelu").Approximate else "gelu", call),
    "LEAKY_RELU": lambda call: _unary(
        "leaky_relu", call, negative_slope=call.options("LeakyRelu").Alpha
    ),
    "MUL": partial(_arithmetic, "multiply", "Mul"),
    "POW": _power,
    "PRELU": partial(_binary, "prelu"),
    "QUANTIZE": _quantize,
    "RELU_0_TO_1": partial(_unary, "clamp", clamp=(0.0, 1.0)),
    "RELU_N1_TO_1": partial(_unary, "clamp", clamp=(-1.0, 1.0)),
    "RIGHT_SHIFT": _right_shift,
    "RSQRT": _inverse_root,
    "SELECT": _select,
    "SELECT_V2": lambda call: apply(Select, call[0], call[1], call[2]),
    "SQUARE": _square,
    "SQUARED_DIFFERENCE": partial(_binary, "squared_difference"),
    "SUB": partial(_arithmetic, "subtract", "Sub"),
    "ZEROS_LIKE": _zeros_like,
}
