"""The circular and hyperbolic functions of a float32, and their inverses."""

import math

from tvm import ir, te, tirx

from tilewright.ir.rounding import seldom
from tilewright.ops.arithmetic.approximations import (
    bits_of,
    exp,
    exp_less_one,
    log,
    log_one_plus,
    number,
    polynomial,
    significand,
    with_sign,
)
from tilewright.ops.arithmetic.float_form import ROUNDER

# Taylor series in powers of r². For |r| <= π/4, the first terms left out are under 3e-8.
SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(5))
COSINE_SERIES = tuple((-1) ** k / math.factorial(2 * k) for k in range(5))
# For |r| <= π/2, within 3e-7. The last term is raised so that π/2 reaches 1 however it rounds.
WIDE_SINE = (*SINE_SERIES, -1 / math.factorial(11) + 2.5e-7 / (math.pi / 2) ** 11)
# Up to NEAR, a count of half turns has 13 bits. π's first three parts have 11, so those products
# are exact, and the four hold 57.
NEAR = 8192.0
PI_PARTS = (1608 / 2**9, 2029 / 2**21, 1297 / 2**33, 5.1266883e-12)
# atan(t)/t in powers of t². For |t| <= tan(π/8), the first term left out is under 5e-8.
ATAN_SERIES = tuple((-1) ** k / (2 * k + 1) for k in range(8))

# The fraction of 1/2π, 32 bits at a time, after a word of zeros.
TURNS_PER_RADIAN = (
    *(0, 0x28BE60DB, 0x9391054A, 0x7F09D5F4),
    *(0x7D4D3770, 0x36D8A566, 0x4F10E410, 0x7F9458EA),
)
# From here on, x² + 1 rounds to x².
LARGE = 2.0**13


def _quarter_turns(size: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """n, of which two bits count, and r within ±π/4, where size = n·π/2 + r.

    This is Payne and Hanek's reduction. size is m·2^e for a whole m, so the first e bits of 1/2π
    only make whole turns, and the next 96 give the fraction of a turn however large size is.
    """
    m, e = significand(te.max(size, 0.5))
    word, shift = (e + 32) >> 5, (e & 31).astype("uint32")

    def word_at(place: int) -> ir.Expr:
        first, *later = (tirx.const(w, "uint32") for w in TURNS_PER_RADIAN[place:][:5])
        for i, candidate in enumerate(later):
            first = tirx.Select(word > i, candidate, first)
        return first

    words, one, most = [word_at(i) for i in range(4)], *(tirx.const(n, "uint32") for n in (1, 31))
    high, middle, low = (
        (words[i] << shift | words[i + 1] >> one >> (most - shift)).astype("int64")
        * m.astype("int64")
        for i in range(3)
    )
    middle += low >> 32
    turns = (high + (middle >> 32)).astype("int32")  # in units of 2^-32
    rest = (turns << 2) >> 2
    finer = ((middle >> 1).astype("int32") & (2**31 - 1)).astype("float32") * 2.0**-31
    r = (rest.astype("float32") + finer) * (2 * math.pi / 2**32)
    is_small = size < math.pi / 4
    n = (turns >> 30) + ((turns >> 29) & 1)
    return tirx.Select(is_small, 0, n), tirx.Select(is_small, size, r)


def sine_and_cosine(r: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """Of an angle within ±π/4."""
    square = r * r
    return r * polynomial(SINE_SERIES, square), polynomial(COSINE_SERIES, square)


def _sine(size: ir.Expr, n: ir.Expr, r: ir.Expr) -> ir.Expr:
    """sin(n·π/2 + r), or NaN if `size` is not finite."""
    even, odd = sine_and_cosine(r)
    value = tirx.Select((n & 1) > 0, odd, even)
    return tirx.Select(size < math.inf, _flipped(value, n << 30), number(math.nan))


def _flipped(x: ir.Expr, bits: ir.Expr) -> ir.Expr:
    """-x where the top bit of an int32 is set."""
    return tirx.reinterpret("float32", bits_of(x) ^ (bits & -(2**31)))


def _near_sine(x: ir.Expr, shift: float) -> ir.Expr:
    """sin(x + shift·π) for |x| up to NEAR, by Cody and Waite's reduction to within ±π/2."""
    turns = x * (1 / math.pi)
    rounded = (turns + shift if shift else turns) + ROUNDER
    n, r = rounded - ROUNDER, x
    n = n - shift if shift else n
    for part in PI_PARTS:
        r = n * -part + r
    value = r * polynomial(WIDE_SINE, r * r)
    return _flipped(te.max(te.min(value, 1.0), -1.0), bits_of(rounded) << 31)


def sin(x: ir.Expr) -> ir.Expr:
    size = tirx.abs(x)
    far = _flipped(_sine(size, *_quarter_turns(size)), bits_of(x))
    return seldom(size > NEAR, far, _near_sine(x, 0))


def cos(x: ir.Expr) -> ir.Expr:
    size = tirx.abs(x)
    n, r = _quarter_turns(size)
    return seldom(size > NEAR, _sine(size, n + 1, r), _near_sine(x, 0.5))


def tan(x: ir.Expr) -> ir.Expr:
    size = tirx.abs(x)
    n, r = _quarter_turns(size)
    return _flipped(_sine(size, n, r) / _sine(size, n + 1, r), bits_of(x))


def atan2(y: ir.Expr, x: ir.Expr) -> ir.Expr:
    """Mirrors the point into the first eighth of a turn, and turns its upper half back by π/4."""
    rise, run = tirx.abs(y), tirx.abs(x)
    diagonal = tirx.Select(run > 0.0, number(1), number(0))  # for 0/0 and inf/inf
    slope = tirx.Select(tirx.EQ(rise, run), diagonal, te.min(rise, run) / te.max(rise, run))
    is_upper = slope > math.tan(math.pi / 8)
    t = tirx.Select(is_upper, (slope - 1.0) / (slope + 1.0), slope)
    start = tirx.Select(is_upper, number(math.pi / 4), number(0))
    angle = t * polynomial(ATAN_SERIES, t * t) + start
    angle = tirx.Select(rise > run, math.pi / 2 - angle, angle)
    return with_sign(tirx.abs(tirx.Select(bits_of(x) < 0, math.pi - angle, angle)), y)


def atan(x: ir.Expr) -> ir.Expr:
    """Turns the slope back by 0, π/4 or π/2. That takes one division, where `atan2` has two."""
    size = tirx.abs(x)
    is_middle, is_steep = (size > math.tan(eighths * math.pi / 8) for eighths in (1, 3))

    def chosen(flat: ir.Expr, middle: ir.Expr, steep: ir.Expr) -> ir.Expr:
        return tirx.Select(is_steep, steep, tirx.Select(is_middle, middle, flat))

    t = chosen(size, size - 1.0, number(-1)) / chosen(number(1), size + 1.0, size)
    start = chosen(number(0), number(math.pi / 4), number(math.pi / 2))
    return with_sign(t * polynomial(ATAN_SERIES, t * t) + start, x)


def asin(x: ir.Expr) -> ir.Expr:
    return atan2(x, tirx.sqrt((1.0 - x) * (1.0 + x)))


def acos(x: ir.Expr) -> ir.Expr:
    return atan2(tirx.abs(tirx.sqrt((1.0 - x) * (1.0 + x))), x)


def _half_exp(size: ir.Expr) -> ir.Expr:
    """e^size / 2, which is finite for a little longer than e^size is."""
    root = exp(size * 0.5)
    return root * 0.5 * root


def sinh(x: ir.Expr) -> ir.Expr:
    """From e^|x| - 1, so that nothing cancels near 0. From 10 on, e^-|x| is lost in rounding."""
    size = tirx.abs(x)
    excess = exp_less_one(te.min(size, 10.0))
    near = (excess + excess / (excess + 1.0)) * 0.5
    return with_sign(tirx.abs(tirx.Select(size < 10.0, near, _half_exp(size))), x)


def cosh(x: ir.Expr) -> ir.Expr:
    half = _half_exp(tirx.abs(x))
    return half + 0.25 / half


def asinh(x: ir.Expr) -> ir.Expr:
    size = tirx.abs(x)
    near = log_one_plus(size + size * size / (tirx.sqrt(size * size + 1.0) + 1.0))
    return with_sign(tirx.abs(tirx.Select(size < LARGE, near, log(size) + math.log(2))), x)


def acosh(x: ir.Expr) -> ir.Expr:
    excess = x - 1.0
    near = log_one_plus(excess + tirx.sqrt(excess) * tirx.sqrt(x + 1.0))
    return tirx.Select(x < LARGE, near, log(x) + math.log(2))


def atanh(x: ir.Expr) -> ir.Expr:
    size = tirx.abs(x)
    return with_sign(tirx.abs(log_one_plus((size + size) / (1.0 - size)) * 0.5), x)
