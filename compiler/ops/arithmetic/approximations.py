"""Functions of a float32, from arithmetic that every vector unit has.

Most rest on e^x for x <= 0, which cannot overflow. No float is converted to an integer, so NaN
runs through as NaN. The coefficients written out are minimax fits of the relative error, found by
Lawson's reweighted least squares on 2000 Chebyshev points. All go from the constant term up.
"""

import math
from collections.abc import Sequence
from functools import reduce

from tvm import ir, te, tirx

from tilewright.ir import Dim, Symbolic
from tilewright.ir.dim import expression
from tilewright.ir.rounding import exactly, quick_quotient

# (e^r - 1 - r) / r² for |r| <= ln(2)/2. It gives e^r - 1 within 4.6e-7.
EXP_TAIL = (0.499994, 0.16666831, 0.041872717, 0.008338075)

# e^(t²/2) times the normal distribution's tail beyond t, for 0 <= t <= GELU_END. Within 3.6e-7.
TAIL_NUMERATOR = (0.49999982, 0.36055425, 0.118719235, 0.016855469)
TAIL_DENOMINATOR = (1.0, 1.5189756, 0.94954544, 0.29736957, 0.04225586)

# -88 / ln(2) rounds to -127, the exponent that float32 gives to zero: e^-88 comes out as exactly 0.
EXP_END = 88.0
GATE_END = 20.0  # e^20 + 1 rounds to e^20, so a sigmoid is 1 from here on
GELU_END = 13.27  # its square is twice EXP_END

# Adding 1.5·2^23 rounds to an integer and leaves it in the low bits; 127 is the exponent's bias.
ROUNDER = 1.5 * 2**23 + 127
# ln(2) in two parts. The first has 9 bits, so its product with an exponent is exact.
LN2_HIGH = 355 / 512
LN2_LOW = math.log(2) - LN2_HIGH

# atanh(s)/s in powers of s². The first term left out is under 2e-8 for |s| <= 1/3.
ATANH_SERIES = tuple(1 / (2 * k + 1) for k in range(7))
# tanh(x)/x and erf(x)/x as ratios in x², within 3e-8 up to where each rounds to 1. The numerators'
# last terms are raised, so that the ends pass 1 by 5e-7 and so reach it however they round.
TANH_END, ERF_END = 9.0, 4.0
TANH_RATIO = (
    (1.0, 0.13381027, 0.003495589, 2.0609094e-05, 1.3355210e-08),
    (1.0, 0.46714342, 0.025876984, 0.0003285636, 7.776564e-07),
)
ERF_RATIO = (
    (1.1283791, 0.19354567, 0.05310183, 0.0038833716, 0.00028456684, 1.9868079e-06),
    (1.0, 0.50485796, 0.115350254, 0.015207306, 0.0011855784, 3.7420214e-05),
)

INFINITY_BITS = 0x7F800000
ROOT_HALF_BITS = 0x3F3504F3  # the float32 nearest to the root of a half
LEAST_NORMAL = 2.0**-126


def number(value: float | Dim) -> ir.Expr:
    if isinstance(value, Symbolic):
        return expression(value).astype("float32")
    return tirx.const(value, "float32")


def bits_of(x: ir.Expr) -> ir.Expr:
    return tirx.reinterpret("int32", x)


def _from_bits(bits: ir.Expr) -> ir.Expr:
    return tirx.reinterpret("float32", bits)


def with_sign(magnitude: ir.Expr, of: ir.Expr) -> ir.Expr:
    """A float that is not negative, with another's sign bit."""
    return _from_bits(bits_of(magnitude) | (bits_of(of) ^ bits_of(tirx.abs(of))))


def significand(size: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """The integers m and e, where a float that is not negative is m·2^e and m is under 2^24."""
    biased = te.max(bits_of(size) >> 23, 1)
    return bits_of(size) - ((biased - 1) << 23), biased - (127 + 23)


def scaled(x: ir.Expr, n: ir.Expr) -> ir.Expr:
    """x·2^n for an int32 within ±378, as three factors that are normal floats."""
    third = tirx.truncdiv(n, 3)
    for exponent in third, third, n - 2 * third:
        x = exactly("product", x, _from_bits((exponent + 127) << 23))
    return x


def polynomial(coefficients: Sequence[float], x: ir.Expr) -> ir.Expr:
    return reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def _remainder(x: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """n + ROUNDER and r, where x = n·ln(2) + r."""
    rounded = x * (1 / math.log(2)) + ROUNDER
    n = rounded - ROUNDER
    return rounded, n * -LN2_LOW + (n * -LN2_HIGH + x)


def _reduced(x: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """n + ROUNDER and e^r - 1."""
    rounded, r = _remainder(x)
    return rounded, polynomial(EXP_TAIL, r) * (r * r) + r


def _exp_parts(x: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """2^n and e^r - 1, for x between about -EXP_END and EXP_END."""
    rounded, excess = _reduced(x)
    return _from_bits(bits_of(rounded) << 23), excess


def exp_of_negative(x: ir.Expr) -> ir.Expr:
    """For x between -EXP_END and 0."""
    scale, excess = _exp_parts(x)
    return scale * excess + scale


def exp_less_one(x: ir.Expr) -> ir.Expr:
    """For x up to EXP_END. It keeps its relative accuracy near 0."""
    scale, excess = _exp_parts(te.max(x, -EXP_END))
    return scale * excess + (scale - 1.0)


def exp(x: ir.Expr) -> ir.Expr:
    """Just below the largest float32, 2^n is 2^128, so its last doubling is made apart."""
    rounded, excess = _reduced(te.min(te.max(x, -EXP_END), EXP_END + 1))
    held = te.min(rounded, ROUNDER + 127)
    scale = _from_bits(bits_of(held) << 23)
    return (scale * excess + scale) * (rounded - held + 1.0)


def _log_series(t: ir.Expr, terms: int) -> ir.Expr:
    half = quick_quotient(t, t + 2.0)
    return polynomial(ATANH_SERIES[:terms], half * half) * (half + half)


def _log_parts(x: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """n and ln(m), where x = m·2^n with m within a factor of √2 of 1. Five terms are enough."""
    is_tiny = x < LEAST_NORMAL
    # A denormal's bits count its multiples of 2^-149. A GPU might take it for 0 in a product.
    bits = bits_of(tirx.Select(is_tiny, (bits_of(x) & (2**23 - 1)).astype("float32"), x))
    exponent = (bits - ROOT_HALF_BITS) >> 23
    fraction = _from_bits(((bits - ROOT_HALF_BITS) & (2**23 - 1)) + ROOT_HALF_BITS)
    n = exponent.astype("float32") - tirx.Select(is_tiny, number(149), number(0))
    return n, _log_series(fraction - 1.0, 5)


def _logarithm(x: ir.Expr, result: ir.Expr) -> ir.Expr:
    """`result` where x is positive and finite, and what every logarithm gives elsewhere."""
    below = tirx.Select(x < 0.0, number(math.nan), number(-math.inf))
    return tirx.Select(x < math.inf, tirx.Select(x > 0.0, result, below), x)


def log(x: ir.Expr) -> ir.Expr:
    n, rest = _log_parts(x)
    return _logarithm(x, n * LN2_HIGH + (n * LN2_LOW + rest))


def log2(x: ir.Expr) -> ir.Expr:
    """It is exact for powers of two."""
    n, rest = _log_parts(x)
    return _logarithm(x, rest * (1 / math.log(2)) + n)


def log_one_plus(x: ir.Expr) -> ir.Expr:
    """It keeps its relative accuracy near 0, where 1 + x would lose x's low bits."""
    return tirx.Select(tirx.abs(x) < 0.5, _log_series(x, len(ATANH_SERIES)), log(x + 1.0))


def power(x: ir.Expr, y: ir.Expr) -> ir.Expr:
    """C's powf, with a relative error of about 1e-7·|y·ln x|."""
    size, half, one = tirx.abs(x), y * 0.5, number(1)
    result = tirx.Select(
        tirx.Or(tirx.EQ(y, number(0)), tirx.EQ(size, one)), one, exp(y * log(size))
    )
    signed = tirx.Select(tirx.EQ(round(half), half), result, with_sign(result, x))
    of_fraction = tirx.Select(tirx.And(x < 0.0, size < math.inf), number(math.nan), result)
    return tirx.Select(tirx.EQ(round(y), y), signed, of_fraction)


def sigmoid(x: ir.Expr) -> ir.Expr:
    small = exp_of_negative(-te.min(tirx.abs(x), EXP_END))
    return quick_quotient(tirx.Select(x < 0.0, small, number(1)), small + 1.0)


def _gate(x: ir.Expr) -> ir.Expr:
    """The sigmoid of x >= -EXP_END, as a factor: it has no branch, but may be an ulp off near 1."""
    rounded, r = _remainder(te.min(x, GATE_END))
    scale, rest = _from_bits(bits_of(rounded) << 23), polynomial((1.0, 1.0, *EXP_TAIL), r)
    power = scale * rest
    return quick_quotient(power, power + 1.0)


def silu(x: ir.Expr) -> ir.Expr:
    bounded = te.max(x, -EXP_END)  # which also keeps -inf from meeting 0
    return bounded * _gate(bounded)


def _saturating(x: ir.Expr, ratio: Sequence[Sequence[float]], end: float) -> ir.Expr:
    """An odd function that goes from -1 to 1."""
    x = te.min(te.max(x, -end), end)
    square = x * x
    numerator, denominator = (polynomial(coefficients, square) for coefficients in ratio)
    return te.min(te.max(quick_quotient(x * numerator, denominator), -1.0), 1.0)


def tanh(x: ir.Expr) -> ir.Expr:
    return _saturating(x, TANH_RATIO, TANH_END)


def softplus(x: ir.Expr) -> ir.Expr:
    small = exp_of_negative(-te.min(tirx.abs(x), EXP_END))
    return te.max(x, 0.0) + _log_series(small, len(ATANH_SERIES))


def mish(x: ir.Expr) -> ir.Expr:
    """tanh(ln(1 + u)) is n/(n + 2) with n = u·(u + 2), which rounds to 1 from x = 10 on."""
    bounded = te.max(x, -EXP_END)
    scale, excess = _exp_parts(te.min(bounded, 10.0))
    u = scale * excess + scale
    n = u * (u + 2.0)
    return bounded * quick_quotient(n, n + 2.0)


def _tail_parts(t: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """Two factors of the normal distribution's tail beyond t, for 0 <= t <= GELU_END."""
    ratio = quick_quotient(polynomial(TAIL_NUMERATOR, t), polynomial(TAIL_DENOMINATOR, t))
    return exp_of_negative(t * t * -0.5), ratio


def gelu(x: ir.Expr) -> ir.Expr:
    """x·Φ(x), as max(x, 0) - |x|·Φ(-|x|), in which nothing cancels."""
    t = te.min(tirx.abs(x), GELU_END)
    bell, ratio = _tail_parts(t)
    return te.max(x, 0.0) - bell * (t * ratio)


def gelu_tanh(x: ir.Expr) -> ir.Expr:
    """(1 + tanh u)/2 is the sigmoid of 2u."""
    bounded, slope = te.max(x, -GELU_END), math.sqrt(8 / math.pi)
    return bounded * sigmoid(bounded * (bounded * bounded * (0.044715 * slope) + slope))


def erf(x: ir.Expr) -> ir.Expr:
    return _saturating(x, ERF_RATIO, ERF_END)


def sqrt(x: ir.Expr) -> ir.Expr:
    return tirx.sqrt(x)


def reciprocal(x: ir.Expr) -> ir.Expr:
    return 1.0 / x


def rsqrt(x: ir.Expr) -> ir.Expr:
    return 1.0 / tirx.sqrt(x)


def round(x: ir.Expr) -> ir.Expr:
    """Ties go to the even integer."""
    return tirx.nearbyint(x)


def floor(x: ir.Expr) -> ir.Expr:
    nearest = round(x)
    return tirx.Select(nearest > x, nearest - 1.0, nearest)


def ceil(x: ir.Expr) -> ir.Expr:
    nearest = round(x)
    return tirx.Select(nearest < x, nearest + 1.0, nearest)
