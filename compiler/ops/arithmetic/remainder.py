"""C's fmodf, which is exact however large the quotient is, without a loop."""

import math

from tvm import ir, tirx

from tilewright.ops.arithmetic import wrapping
from tilewright.ops.arithmetic.approximations import bits_of, number, scaled, significand, with_sign

# Exponents differ by under 2^8. A shift takes the upper four bits of that, and squaring the rest.
_SQUARINGS = 4


def fmod(x: ir.Expr, y: ir.Expr) -> ir.Expr:
    """With |x| = a·2^i and |y| = m·2^j for whole a and m, it is (a·2^(i - j) mod m)·2^j."""
    size, limit = tirx.abs(x), tirx.abs(y)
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
    result = scaled(tirx.Select(rest < 0, rest + m, rest).astype("float32"), j)
    result = with_sign(tirx.Select(size < limit, size, result), x)
    return tirx.Select(tirx.And(size < math.inf, limit > 0.0), result, number(math.nan))


def with_divisors_sign(rest: ir.Expr, y: ir.Expr) -> ir.Expr:
    """What a quotient that is rounded down leaves, from what `fmod` leaves."""
    is_opposed = tirx.And(tirx.abs(rest) > 0.0, (bits_of(rest) ^ bits_of(y)) < 0)
    return tirx.Select(is_opposed, rest + y, with_sign(tirx.abs(rest), y))
