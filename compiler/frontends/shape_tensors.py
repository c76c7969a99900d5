"""Small tensors that follow from the run-time sizes alone, as a model's `Shape` does.

Readers compute with them as object arrays of `Dim`s, so that a reshape or a slice gets formulas
for its sizes. One that a layer reads as data is a `Sizes` operator.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tilewright.artifact.sizes import (
    ON_DIMS,
    Dim,
    Symbolic,
    both,
    compared,
    either,
    greater,
    highest,
    lesser,
    lowest,
)
from tilewright.frontends.models import MAX_FORMULA
from tilewright.ir import Value, apply, constant
from tilewright.ir.conditions import needed, require
from tilewright.ir.dim import known_shape
from tilewright.ops import Binary, Cast, Reduce, Reshape, Select, Unary
from tilewright.ops.range import MAX_VALUES, Sizes
from tilewright.ops.reshape import reshaped

_RANGES = {
    "bool": (0, 1),
    "int32": (-(2**31), 2**31 - 1),
    "int64": (-(2**63), 2**63 - 1),
    "float32": (-(2**24), 2**24),
}
"""The whole numbers that each type holds exactly."""


def as_dims(value: Value) -> np.ndarray | None:
    """Its elements, if it is a shape tensor or a small constant of whole numbers."""
    if not isinstance(value.size, int) or value.size > MAX_VALUES or value.dtype not in _RANGES:
        return None
    match value.operator:
        case Sizes(values=values):
            return np.array(values, object).reshape(known_shape(value.shape))
        case Reshape() | Cast(dtype="int32", to="bool") if value.inputs[0].data is None:
            if (dims := as_dims(value.inputs[0])) is None:
                return None
            dims = dims.reshape(known_shape(value.shape))
            return _each(partial(ON_DIMS["!="], 0), dims) if value.dtype == "bool" else dims
    if value.data is None or not all(float(number).is_integer() for number in value.data.flat):
        return None
    return _each(int, value.data)


def of_dims(dims: np.ndarray | Sequence[Dim] | Dim, dtype: str = "int64") -> Value:
    """A constant, unless one of them is a run-time size."""
    array = np.array(dims, object)
    if not any(isinstance(dim, Symbolic) for dim in array.flat):
        return constant(array.astype(dtype))
    if dtype not in Sizes.dtypes:
        return apply(Cast, of_dims(array, "int32"), to=dtype)
    return reshaped(apply(Sizes(values=[*array.flat], dtype=dtype)), array.shape)


def computed(
    function: Callable[..., np.ndarray | Dim | None], values: Sequence[Value], dtype: str
) -> Value | None:
    """`function` of the values' `Dim`s, if they are shape tensors and so is its result."""
    if dtype not in _RANGES or all(value.data is not None for value in values):
        return None
    arrays = [as_dims(value) for value in values]
    if any(array is None for array in arrays):
        return None
    result, (low, high) = np.array(function(*arrays), object), _RANGES[dtype]

    def fits(dim: Dim | None) -> bool:
        is_short = dim is not None and len(str(dim)) <= MAX_FORMULA
        return is_short and dim is not None and low <= lowest(dim) and highest(dim) <= high

    is_small = result.size <= MAX_VALUES and all(map(fits, result.flat))
    return of_dims(result, dtype) if is_small else None


def simplified(value: Value) -> Value:
    """A shape tensor, if the value is arithmetic on such, or else the value itself."""
    operator, found = value.operator, None
    if operator is None or operator.quant or getattr(operator, "activation", "none") != "none":
        return value
    name = getattr(operator, "function", operator.op)
    if isinstance(operator, Cast) and not operator.keep_bits:
        convert = partial(ON_DIMS["!="], 0) if value.dtype == "bool" else lambda dim: dim
        found = computed(partial(_each, convert), value.inputs, value.dtype)
    elif value.is_float or (name in _LOGIC and value.dtype != "bool"):
        return value
    elif isinstance(operator, Binary | Select | Unary) and name in _FUNCTIONS:
        found = computed(partial(_each, _FUNCTIONS[name]), value.inputs, value.dtype)
    elif isinstance(operator, Reduce) and name in _REDUCTIONS and value.inputs[0].shape:
        found = computed(partial(_reduced, name, operator.axes), value.inputs, value.dtype)
    return found or value


def _reduced(function: str, axes: Sequence[int], dims: np.ndarray) -> np.ndarray:
    step = np.frompyfunc(_FUNCTIONS[_REDUCTIONS[function]], 2, 1)
    for axis in axes:
        dims = step.reduce(dims, axis, keepdims=True)
    return dims


def _each(function: Callable[..., Dim | None], *arrays: np.ndarray) -> np.ndarray:
    return np.array(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _by_positive(function: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim | None]:
    def divided(a: Dim, b: Dim) -> Dim | None:
        if lowest(b) < 0 or b == 0:
            return None
        require(needed(b, ">=", 1))
        return function(a, b)

    return divided


_LOGIC = "and", "or", "xor", "not"
"""On integers these work bit by bit, which no formula of sizes does."""
_REDUCTIONS = {"sum": "add", "product": "multiply", "max": "maximum", "min": "minimum"}
_FUNCTIONS: dict[str, Callable[..., Dim | None]] = {
    "abs": lambda a: greater(a, -a),
    "negative": operator.neg,
    "not": lambda a: 1 - a,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _by_positive(lambda a, b: greater(a, 0) // b - greater(-a, 0) // b),
    "floor_divide": _by_positive(operator.floordiv),
    "floor_modulo": _by_positive(operator.mod),
    "minimum": lesser,
    "maximum": greater,
    "equal": ON_DIMS["=="],
    "not_equal": ON_DIMS["!="],
    "less": ON_DIMS["<"],
    "less_equal": ON_DIMS["<="],
    "greater": ON_DIMS[">"],
    "greater_equal": ON_DIMS[">="],
    "and": both,
    "or": either,
    "xor": lambda a, b: compared(a, "!=", b),
    "select": lambda condition, a, b: b + condition * (a - b),
}
