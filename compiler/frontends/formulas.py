"""Operators of both formats that are composed of several, so that whole numbers come out exact."""

from collections.abc import Sequence
from math import ceil, exp, log, prod

import numpy as np

from tilewright.errors import Error
from tilewright.frontends.algebra import binary, broadcast, cast, reduced, scalar, select, unary
from tilewright.ir import Value, apply, constant
from tilewright.ops import Cast
from tilewright.ops.base.reducing import neutral
from tilewright.ops.reshape import reshaped

# 3^16 is past 2^24, so no higher power of an odd number is exact in float32.
_HIGHEST_MULTIPLIED_POWER = 16
# Just under the root of 2^63: a smaller norm's sum of squares fits int64.
_LARGEST_EXACT_NORM = 3.03e9


def fixed_power(x: Value, y: Value) -> Value | None:
    """x^y for the usual constant exponents: exact, and cheaper than a logarithm and exponential."""
    if y.data is None or y.size != 1 or len(y.shape) > len(x.shape):
        return None
    exponent = y.data.item()
    if x.is_float and exponent == 0.5:
        return unary("sqrt", x)
    if x.is_float and exponent == -0.5:  # adding 0 makes -0 give +∞, as pow does
        return unary("rsqrt", binary("add", x, 0))
    if abs(exponent) not in range(1, _HIGHEST_MULTIPLIED_POWER + 1):
        return None
    if exponent < 0:
        return unary("reciprocal", _multiplied(x, int(-exponent))) if x.is_float else None
    return _multiplied(x, int(exponent))


def integer_power(x: Value, y: Value) -> Value:
    """x^y rounded towards 0, by repeated squaring where y is whole. It wraps around."""
    count = cast(y, "int64")
    # Past 63, and below 0, only the powers of 0 and ±1 are right, and those need only the parity.
    capped = binary("add", binary("and", count, 1), 62)
    bits = select(binary("equal", binary("and", count, 63), count), count, capped)
    result, square = scalar(1, x.dtype), x
    for bit in range(6):
        is_set = binary("greater", binary("and", bits, 1 << bit), 0)
        result = binary("multiply", result, select(is_set, square, 1))
        square = binary("multiply", square, square)
    is_kept = binary("or", binary("greater_equal", count, 0), binary("equal", unary("abs", x), 1))
    result = select(is_kept, result, 0)
    if not y.is_float:
        return result
    real = cast(binary("power", cast(x, "float32"), cast(y, "float32")), x.dtype)
    return select(binary("equal", unary("floor", y), y), result, real)


def reinterpreted(x: Value, dtype: str) -> Value:
    """The same bits as another type of their size."""
    if np.dtype(dtype).itemsize != np.dtype(x.dtype).itemsize:
        raise Error(f"{x.dtype} and {dtype} differ in size")
    if x.data is not None and dtype != "bool":
        return constant(x.data.view(dtype))
    if dtype == x.dtype or "bool" in (dtype, x.dtype):
        return cast(x, dtype)
    return apply(Cast, x, to=dtype, keep_bits=True)


def _multiplied(x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    root = _multiplied(x, exponent // 2)
    square = binary("multiply", root, root)
    return binary("multiply", square, x) if exponent % 2 else square


def reduction(function: str, x: Value, axes: Sequence[int]) -> Value:
    """As `algebra.reduced`, and also the results of integers that must be rounded towards 0."""
    if any(x.shape[axis] == 0 for axis in axes):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return broadcast(scalar(_of_nothing(function, x.dtype), x.dtype), shape)
    if x.dtype in ("int32", "int64"):
        if function == "log_sum_exp":
            raise Error(f"runtimes disagree on its value for {x.dtype}")
        if compose := _OF_INTEGERS.get(function):
            return compose(x, axes)
    return reduced(function, x, axes)


def _of_nothing(function: str, dtype: str) -> float:
    if function == "mean":
        raise Error("ONNX does not define the mean of no elements")
    if dtype == "bool":
        return function == "min"
    kinds = {"product": "mul", "min": "min", "max": "max", "log_sum": "max", "log_sum_exp": "max"}
    return neutral(kinds.get(function, "add"), "float32" if "float" in dtype else dtype)


def _integer_mean(x: Value, axes: Sequence[int]) -> Value:
    count = prod(x.shape[axis] for axis in axes)
    if x.dtype == "int32":
        return cast(binary("divide", reduced("sum", cast(x, "int64"), axes), count), x.dtype)
    # No wider type holds the sum, so the quotients and the remainders are summed apart.
    quotients = binary("divide", x, count)
    remainders = binary("subtract", x, binary("multiply", quotients, count))
    whole, rest = (reduced("sum", terms, axes) for terms in (quotients, remainders))
    floor = binary("add", whole, binary("floor_divide", rest, count))
    has_fraction = binary("not_equal", binary("floor_modulo", rest, count), 0)
    is_below = binary("and", binary("less", floor, 0), has_fraction)
    return binary("add", floor, cast(is_below, x.dtype))


def _integer_l2(x: Value, axes: Sequence[int]) -> Value:
    """One step of Newton's method from float32's root gives the integer root, or 1 more."""
    squares = reduced("sum_square", cast(x, "int64"), axes)
    guess = binary("maximum", cast(unary("sqrt", cast(squares, "float32")), "int64"), 1)
    root = binary("divide", binary("add", guess, binary("divide", squares, guess)), 2)
    is_over = binary("greater", binary("multiply", root, root), squares)
    root = binary("subtract", root, cast(is_over, "int64"))
    root = cast(binary("minimum", root, np.iinfo(x.dtype).max), x.dtype)
    estimate = reduced("l2", cast(x, "float32"), axes)
    return select(binary("less", estimate, _LARGEST_EXACT_NORM), root, cast(estimate, x.dtype))


def _integer_log_sum(x: Value, axes: Sequence[int]) -> Value:
    """Counts the powers of e that the sum reaches. Below 1, it is the type's lowest value."""
    total = reduced("sum", cast(x, "int64"), axes)
    powers = constant(np.array([ceil(exp(n)) for n in range(1, ceil(log(2**63)))], np.int64))
    is_reached = binary("greater_equal", reshaped(total, (total.size, 1)), powers)
    count = reshaped(reduced("sum", cast(is_reached, x.dtype), [1]), total.shape)
    return select(binary("greater", total, 0), count, np.iinfo(x.dtype).min)


_OF_INTEGERS = {"mean": _integer_mean, "l2": _integer_l2, "log_sum": _integer_log_sum}
