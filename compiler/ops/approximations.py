"""Sigmoid, tanh, SiLU and GELU in float32, from arithmetic that every vector unit has.

All four rest on e^x for x <= 0, which cannot overflow. No float is converted to an integer, so NaN
runs through as NaN. The coefficients are minimax fits of the relative error, found by Lawson's
reweighted least squares on 2000 Chebyshev points. They are listed from the constant term up.
"""

from collections.abc import Sequence
from functools import reduce
from math import log

from tvm import ir, te, tirx

# (e^r - 1 - r) / r² for |r| <= ln(2)/2. It gives e^r - 1 within 4.6e-7.
EXP_TAIL = (0.499994, 0.16666831, 0.041872717, 0.008338075)

# e^(t²/2) times the normal distribution's tail beyond t, for 0 <= t <= GELU_END. Within 3.6e-7.
TAIL_NUMERATOR = (0.49999982, 0.36055425, 0.118719235, 0.016855469)
TAIL_DENOMINATOR = (1.0, 1.5189756, 0.94954544, 0.29736957, 0.04225586)

# -88 / ln(2) rounds to -127, the exponent that float32 gives to zero: e^-88 comes out as exactly 0.
EXP_END = 88.0
GELU_END = 13.27  # its square is twice EXP_END

# Adding 1.5·2^23 rounds to an integer and leaves it in the low bits; 127 is the exponent's bias.
ROUNDER = 1.5 * 2**23 + 127
# ln(2) in two parts. The first has 9 bits, so its product with an exponent is exact.
LN2_HIGH = 355 / 512
LN2_LOW = log(2) - LN2_HIGH


def _polynomial(coefficients: Sequence[float], x: ir.Expr) -> ir.Expr:
    return reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def _exp_parts(x: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """2^n and e^r - 1, where x = n·ln(2) + r lies between about -EXP_END and 0."""
    rounded = x * (1 / log(2)) + ROUNDER
    n = rounded - ROUNDER
    r = n * -LN2_LOW + (n * -LN2_HIGH + x)
    power = tirx.reinterpret("float32", tirx.reinterpret("int32", rounded) << 23)
    return power, _polynomial(EXP_TAIL, r) * (r * r) + r


def _exp(x: ir.Expr) -> ir.Expr:
    power, excess = _exp_parts(x)
    return power * excess + power


def sigmoid(x: ir.Expr) -> ir.Expr:
    small = _exp(-te.min(tirx.abs(x), EXP_END))
    return tirx.Select(x < 0.0, small, tirx.const(1.0, "float32")) / (small + 1.0)


def silu(x: ir.Expr) -> ir.Expr:
    return te.max(x, -EXP_END) * sigmoid(x)  # the bound keeps -inf from meeting 0


def tanh(x: ir.Expr) -> ir.Expr:
    """Through e^-2|x| - 1, which keeps its relative accuracy near 0."""
    power, excess = _exp_parts(te.max(tirx.abs(x) * -2.0, -EXP_END))
    less_one = power * excess + (power - 1.0)
    negative = less_one / (less_one + 2.0)
    return tirx.Select(x < 0.0, negative, tirx.abs(negative))


def gelu(x: ir.Expr) -> ir.Expr:
    """x·Φ(x), as max(x, 0) - |x|·Φ(-|x|), in which nothing cancels."""
    t = te.min(tirx.abs(x), GELU_END)
    ratio = _polynomial(TAIL_NUMERATOR, t) / _polynomial(TAIL_DENOMINATOR, t)
    return te.max(x, 0.0) - _exp(t * t * -0.5) * (t * ratio)
