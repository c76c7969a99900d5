"""Sigmoid and tanh in 16-bit fixed point, with the bits of gemmlowp's, which LiteRT's LSTM uses.

Qn has n integer bits, and 15 - n fractional ones. Results are Q0, and a product has the sum of its
factors' integer bits.
"""

from math import exp

from tvm import ir, tirx

from tilewright.ops.arithmetic.requantize import short_product

ONE = 2**15 - 1
"""The nearest to 1 that Q0 has."""


def short(number: float, integer_bits: int = 15) -> ir.Expr:
    return tirx.const(round(number * 2 ** (15 - integer_bits)), "int16")


def sigmoid(x: ir.Expr) -> ir.Expr:
    """Of a Q3."""
    let = _Bindings()
    x = let(x)
    upper = _doubled(let, _reciprocal(let, _exp_of_minus_size(let, x, 3)), 1)
    return let.around(_by_sign(x, short(ONE) - upper, short(0.5, 0), upper))


def tanh(x: ir.Expr, integer_bits: int) -> ir.Expr:
    """The same bits with one more integer bit are 2x, and tanh is 2 / (1 + e^-2x) - 1."""
    let = _Bindings()
    x = let(x)
    quotient = _reciprocal(let, _exp_of_minus_size(let, x, integer_bits + 1))
    size = _doubled(let, let(quotient - short(1, 2)), 2)
    return let.around(_by_sign(x, short(0) - size, short(0), size))


class _Bindings:
    """Names the values that are used twice. TE walks a formula as a tree, which would double."""

    def __init__(self) -> None:
        self._bound: list[tuple[ir.Var, ir.Expr]] = []

    def __call__(self, value: ir.Expr) -> ir.Expr:
        self._bound.append((ir.Var("shared", value.ty), value))
        return self._bound[-1][0]

    def around(self, body: ir.Expr) -> ir.Expr:
        for variable, value in reversed(self._bound):
            body = tirx.Let(variable, value, body)
        return body


def _by_sign(x: ir.Expr, below: ir.Expr, at_zero: ir.Expr, above: ir.Expr) -> ir.Expr:
    return tirx.Select(x > short(0), above, tirx.Select(x < short(0), below, at_zero))


def _doubled(let: _Bindings, x: ir.Expr, times: int) -> ir.Expr:
    """Saturates. `x` is not far below 0."""
    most = short(ONE >> times)
    return let(tirx.Select(x > most, short(ONE), tirx.min(x, most) * short(1 << times)))


def _exp_of_minus_size(let: _Bindings, x: ir.Expr, integer_bits: int) -> ir.Expr:
    """A series for the part of -|x| that is above -1/4, and a factor for each higher bit. For 0 it
    gives some valid number."""
    x = let(tirx.min(x, short(0) - tirx.max(x, short(1))))
    quarter = 1 << 13 - integer_bits
    part = let((x & short(quarter - 1)) - short(quarter))
    result, rest = _exp_of_part(let, part * short(1 << integer_bits)), let(part - x)
    for power in range(-2, min(integer_bits, 5)):
        has_bit = (rest & short(quarter << power + 2)) > short(0)
        scaled = short_product(result, short(exp(-(2**power)), 0))
        result = let(tirx.Select(has_bit, scaled, result))
    if integer_bits > 5:
        return tirx.Select(x < short(-32, integer_bits), short(0), result)
    return result


def _exp_of_part(let: _Bindings, part: ir.Expr) -> ir.Expr:
    """Taylor's series about -1/8. What it halves is never negative, so products can round it."""
    x, centre = let(part + short(1 / 8, 0)), short(exp(-1 / 8), 0)
    square = let(short_product(x, x))
    fourth = short_product(short_product(square, square), short(1 / 4, 0))
    higher = short_product(fourth + short_product(square, x), short(1 / 3, 0))
    series = x + short_product(higher + square, short(1 / 2, 0))
    return let(centre + tirx.min(short_product(centre, series), short(ONE) - centre))


def _reciprocal(let: _Bindings, x: ir.Expr) -> ir.Expr:
    """2 / (1 + x) in Q2, by three of Newton's steps."""
    divisor = let((x >> short(1)) + short(0.5, 0))
    result = let(short(48 / 17, 2) + short_product(divisor, short(-32 / 17, 2)))
    for _ in range(3):
        error = short(1, 2) - short_product(divisor, result)
        result = let(result + short_product(result, error) * short(4))
    return result
