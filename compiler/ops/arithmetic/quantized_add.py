"""A quantized sum as multiplications and a shift, where that gives the same result."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import hypot

import numpy as np
from tvm import ir, tirx

from tilewright.ops.arithmetic.pairs import Fit, PairFormula, best_fit, narrowed
from tilewright.ops.arithmetic.requantize import short
from tilewright.ops.arithmetic.steps import every_byte

# What is added to each rounded slope, likeliest first.
_NUDGES = sorted(product(range(-2, 3), repeat=2), key=lambda pair: hypot(*pair))


@dataclass(frozen=True)
class FixedPointAdd(PairFormula):
    """`(a·slopes[0] + b·slopes[1] + constant) >> shift`."""

    slopes: tuple[int, int]
    constant: int
    shift: int

    def steps(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a * self.slopes[0] + b * self.slopes[1] + self.constant >> self.shift

    def element(self, a: ir.Expr, b: ir.Expr, bounds: tuple[int, int]) -> ir.Expr:
        """Each slope is cut at bit 16: the widening products of its parts cost less than one of 32
        bits, and the upper parts' sum takes half as many registers."""
        constant, lower, upper = self.constant, [], []
        for x, slope in zip((a.astype("int16"), b.astype("int16")), self.slopes, strict=True):
            high = (slope + 2**15) >> 16
            low = slope - (high << 16)
            # NEON widens with a sum on either pipe, and LLVM then leaves the 16 bits as they are.
            lower.append(tirx.Mul((x + short(1)).astype("int32"), tirx.const(low, "int32")))
            upper.append(tirx.Mul(x, short(high)))
            constant -= low
        carried = ((lower[0] + lower[1] + constant) >> 16).astype("int16")
        steps = (carried + upper[0] + upper[1]) >> short(self.shift - 16)
        return narrowed(steps, bounds, str(a.ty.dtype))


def fit_add(results: np.ndarray, slopes: tuple[float, float]) -> Fit | None:
    """`results` holds the output for each pair of bytes, and rises by about `slopes`."""
    return best_fit(results, _candidates(results, slopes))


def _candidates(results: np.ndarray, slopes: tuple[float, float]) -> Iterator[FixedPointAdd]:
    values = every_byte(results.dtype.name).astype(np.int64)
    # No partial sum is beyond `reach` outputs, so with this shift none overflows.
    reach = 256 * (abs(slopes[0]) + abs(slopes[1]) + 1) + 1
    shift = 31 - int(np.ceil(np.log2(reach)))
    if shift < 16 or not np.ptp(results.astype(np.int16)):
        return
    floors = results.astype(np.int64) << shift
    has_floor, has_ceiling = results > results.min(), results < results.max()
    for nudge in _NUDGES:
        p, q = (round(slope * 2**shift) + n for slope, n in zip(slopes, nudge, strict=True))
        sums = np.add.outer(values * p, values * q)
        gaps = floors - sums
        # The least constant that leaves no result too low, and the greatest with none too high.
        for constant in int(gaps[has_floor].max()), int(gaps[has_ceiling].min()) + 2**shift - 1:
            if abs(sums + constant).max() < 2**31 and abs(constant) < 2**31 - 2**25:
                yield FixedPointAdd((p, q), constant, shift)
