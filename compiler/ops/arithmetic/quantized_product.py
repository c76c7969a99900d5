"""A quantized product as one fixed-point multiplication, where that gives the same result."""

from dataclasses import dataclass

import numpy as np
from tvm import ir

from tilewright.ops.arithmetic.pairs import Fit, PairFormula, best_fit, narrowed
from tilewright.ops.arithmetic.requantize import high_product, short

_MAX_FACTOR = 0.49  # 255² times this, and a zero point, fit int16
# What is added to the factor, as shares of it, likeliest first: floats miss it by a few roundings.
_NUDGES = [n * 2.0**-26 for n in sorted(range(-10, 11), key=abs)]


@dataclass(frozen=True)
class FixedPointProduct(PairFormula):
    """`(a - za)·(b - zb)·multiplier / 2^31`, rounded, plus the output's zero point."""

    zero_points: tuple[int, int, int]
    multiplier: int

    def steps(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        first, second, output = self.zero_points
        return ((a - first) * (b - second) * self.multiplier + 2**30 >> 31) + output

    def element(self, a: ir.Expr, b: ir.Expr, bounds: tuple[int, int]) -> ir.Expr:
        x, y = (
            (byte.astype("int16") - short(zero_point)).astype("int32")
            for byte, zero_point in zip((a, b), self.zero_points, strict=False)
        )
        steps = high_product(x * y, self.multiplier, rounded=True).astype("int16")
        return narrowed(steps + short(self.zero_points[2]), bounds, str(a.ty.dtype))


def fit_product(
    results: np.ndarray, zero_points: tuple[int, int, int], factor: float
) -> Fit | None:
    """`results` holds the output for each pair of bytes: about `factor` times their product."""
    multipliers = dict.fromkeys(round(factor * (1 + nudge) * 2**31) for nudge in _NUDGES)
    formulas = (FixedPointProduct(zero_points, multiplier) for multiplier in multipliers)
    return best_fit(results, formulas) if factor < _MAX_FACTOR else None
