"""gemmlowp's sigmoid and tanh of int16, in wide integers. Qn has 15 - n fractional bits."""

import numpy as np

from tilewright.ops.references.numeric import round_away

_MOST = 2**15 - 1


def _fixed(number: float, integer_bits: int = 0) -> int:
    return round(number * 2 ** (15 - integer_bits))


def product(a: np.ndarray, b: np.ndarray | int) -> np.ndarray:
    return (a * b + 2**14) >> 15


def halved(x: np.ndarray, times: int) -> np.ndarray:
    """x / 2^times, with ties away from zero."""
    return round_away(np.ldexp(x, -times)).astype(np.int64)


def saturated(x: np.ndarray) -> np.ndarray:
    return x.clip(-_MOST - 1, _MOST)


def _exp_of_minus(size: np.ndarray, integer_bits: int) -> np.ndarray:
    quarter = 2 ** (13 - integer_bits)
    quarters = (size - 1) // quarter
    x = (quarters * quarter - size) * 2**integer_bits + _fixed(1 / 8)
    x2 = product(x, x)
    tail = halved(product(halved(product(x2, x2), 2) + product(x2, x), _fixed(1 / 3)) + x2, 1)
    centre = _fixed(np.exp(-1 / 8))
    result = saturated(centre + product(x + tail, centre))
    for bit in range(7):
        scaled = product(result, _fixed(np.exp(-(2**bit) / 4)))
        result = np.where(quarters >> bit & 1, scaled, result)
    return np.where(size > 128 * quarter, 0, result)


def _twice_reciprocal(x: np.ndarray) -> np.ndarray:
    """2 / (1 + x), in Q2."""
    half = halved(x + _MOST, 1)
    guess = _fixed(48 / 17, 2) + product(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        guess = guess + saturated(4 * product(guess, _fixed(1, 2) - product(half, guess)))
    return guess


def sigmoid(x: np.ndarray) -> np.ndarray:
    """From Q3 to Q0."""
    upper = saturated(2 * _twice_reciprocal(_exp_of_minus(abs(x), 3)))
    return np.select([x > 0, x < 0], [upper, _MOST - upper], _fixed(0.5))


def tanh(x: np.ndarray, integer_bits: int) -> np.ndarray:
    quotient = _twice_reciprocal(_exp_of_minus(abs(x), integer_bits + 1))
    return np.sign(x) * saturated(4 * (quotient - _fixed(1, 2)))
