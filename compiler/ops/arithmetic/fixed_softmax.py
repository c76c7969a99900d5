"""The integer arithmetic of LiteRT's reference softmax. Qm.n is an int32 with n fraction bits."""

from math import exp

import numpy as np
from tvm import ir, te, tirx

from tilewright.ops.arithmetic.requantize import fixed_point, high_product

SUM_BITS = 19
"""Exponentials are added up in Q12.19."""
MAX_SUM = 512 << SUM_BITS
"""From this sum on, no result is more than half a step."""


def _product(a: np.ndarray, b: np.ndarray | int) -> np.ndarray:
    return (a * b + 2**30) >> 31


def _q31(x: float) -> int:
    return round(x * 2**31)


def exponentials(factor: float) -> np.ndarray:
    """e^(-factor·d) in Q0.31, for each distance d from 0 to 255 below a row's maximum."""
    q, n = map(int, fixed_point(np.array(min(factor * 2**26, 2**31 - 1))))
    distances = np.arange(256, dtype=np.int64) << -n
    is_counted = distances <= 31 << 26
    power = _product(-distances * is_counted, q)  # Q5.26
    # power = x - 1/8 - quarters/4 with |x| <= 1/8, where e^x is a series of five terms.
    quarters, rest = -1 - (power >> 24), power % 2**24
    x = (rest << 5) - 2**28
    square = _product(x, x)
    cubic = ((_product(square, square) + 2) >> 2) + _product(square, x)
    series = x + ((_product(cubic, _q31(1 / 3)) + square + 1) >> 1)
    result = _q31(exp(-1 / 8)) + _product(series, _q31(exp(-1 / 8)))
    for bit in range(7):
        result = np.where(quarters >> bit & 1, _product(result, _q31(exp(-(2**bit) / 4))), result)
    return (np.where(power == 0, 2**31 - 1, result) * is_counted).astype(np.int32)


def reciprocal(total: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """r in Q0.31 and n, with 1/total = r·2^-n, for a Q12.19 of at least 1. r is 0 from MAX_SUM."""
    bounded = te.min(total, tirx.const(MAX_SUM, total.ty.dtype)).astype("int32")
    # A float32 holds these top bits exactly, so its exponent is their logarithm.
    n = (tirx.reinterpret("int32", (bounded >> SUM_BITS).astype("float32")) >> 23) - 127
    half = bounded << (30 - SUM_BITS - n)
    # Newton's method for 1/half in Q2.29, from the best straight line.
    x = high_product(tirx.const(_q31(-8 / 17), "int32"), half, rounded=True) + _q31(12 / 17)
    for _ in range(3):
        error = 2**29 - high_product(half, x, rounded=True)
        x += high_product(error, x, rounded=True) * 4
    doubled = tirx.Select(x < 2**30, te.min(x, 2**30 - 1) * 2, tirx.const(2**31 - 1, "int32"))
    return tirx.Select(bounded < MAX_SUM, doubled, tirx.const(0, "int32")), te.min(n, 8)
