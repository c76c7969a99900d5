"""C's fmodf, which is exact however large the quotient is, without a loop."""

import math

from tvm import ir, tirx

from tilewright.ir.rounding import quick_quotient, seldom
from tilewright.ops.arithmetic import wrapping
from tilewright.ops.arithmetic.approximations import bits_of, number, scaled, significand, with_sign

# Exponents differ by under 2^8. A shift takes the upper four bits of that, and squaring the rest.
_SQUARINGS = 4
# A quotient with so many bits is estimated within a quarter.
_SHORT_BITS = 20
# Between this and its reciprocal, a divisor's ulp and its reciprocal are normal floats.
_ORDINARY = 2.0**100


def fmod(x: ir.Expr, y: ir.Expr) -> ir.Expr:
    """With |x| = a·2^i and |y| = m·2^j for whole a and m, it is (a·2^(i - j) mod m)·2^j."""
    size, limit = tirx.abs(x), tirx.abs(y)
    is_ordinary = tirx.And(limit > 1 / _ORDINARY, limit < _ORDINARY)
    is_short = tirx.And(is_ordinary, size < limit * 2.0**_SHORT_BITS)
    general, short = (
        with_sign(tirx.Select(size < limit, size, rest(size, limit)), x)
        for rest in (_any_remainder, _short_remainder)
    )
    general = tirx.Select(tirx.And(size < math.inf, limit > 0.0), general, number(math.nan))
    return seldom(tirx.Not(is_short), general, short)


def _short_remainder(size: ir.Expr, limit: ir.Expr) -> ir.Expr:
    """One estimate of a short quotient leaves less than ±m, which the low 32 bits hold."""
    i, j = bits_of(size) >> 23, bits_of(limit) >> 23
    a, m = (bits_of(x) & (2**23 - 1) | 2**23 for x in (size, limit))
    shifted = a << tirx.min(tirx.max(i - j, 0), _SHORT_BITS)
    # Its low bits are the nearest integer.
    quotient = bits_of(quick_quotient(size, limit) + 2.0**23) & (2**23 - 1)
    rest = wrapping.subtract(shifted, wrapping.multiply(quotient, m))
    ulp = tirx.reinterpret("float32", (j - 23) << 23)
    return wrapping.add(rest, (rest >> 31) & m).astype("float32") * ulp


def _any_remainder(size: ir.Expr, limit: ir.Expr) -> ir.Expr:
    (a, i), (m, j) = significand(size), significand(limit)
    m, distance = tirx.max(m, 1), tirx.max(i - j, 0)
    inverse = 1.0 / m.astype("float32")

    def less_multiple(n: ir.Expr, estimate: ir.Expr) -> ir.Expr:
        quotient = tirx.nearbyint(estimate * inverse).astype("int32")
        return wrapping.subtract(n, wrapping.multiply(quotient, m))

    def residue(n: ir.Expr) -> ir.Expr:
        """Within about ±m/2."""
        return less_multiple(n, n.astype("float32"))

    def product(p: ir.Expr, q: ir.Expr) -> ir.Expr:
        """The estimate is off by a few times m at most, so the low 32 bits hold what is left."""
        estimate = p.astype("float32") * q.astype("float32")
        return residue(less_multiple(wrapping.multiply(p, q), estimate))

    power = residue(1 << (distance >> _SQUARINGS))
    for bit in reversed(range(_SQUARINGS)):
        power = product(power, power << ((distance >> bit) & 1))
    rest = product(residue(a), power)
    return scaled(tirx.Select(rest < 0, rest + m, rest).astype("float32"), j)


def with_divisors_sign(rest: ir.Expr, y: ir.Expr) -> ir.Expr:
    """What a quotient that is rounded down leaves, from what `fmod` leaves."""
    is_opposed = tirx.And(tirx.abs(rest) > 0.0, (bits_of(rest) ^ bits_of(y)) < 0)
    return tirx.Select(is_opposed, rest + y, with_sign(tirx.abs(rest), y))
