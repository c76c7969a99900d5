"""The average of quantized values, with the same result on every target."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np
from tvm import ir, te, tirx

from tilewright.ir.stages import Index
from tilewright.ops.arithmetic.approximations import number
from tilewright.ops.arithmetic.requantize import fixed_point, high_product
from tilewright.ops.arithmetic.steps import nearest_steps

# A quotient is cut off at 256, so its numerator n is at most 513·d. Multiplying by
# ceil(2^31 / 2d) gives n // 2d exactly while n·2d < 2^31, which holds up to this d.
MAX_RECIPROCAL = 1446
# Each possible divisor costs a comparison. This covers windows up to 7×7 with "same" padding;
# larger ones have enough additions to hide a true division.
MAX_CHOICES = 16


@dataclass(frozen=True)
class Averager:
    """Gives total·ratio/divisor as the nearest integer."""

    ratio: float
    """The input's scale over the output's."""
    ties: str = "away"
    """Ties go "away" from zero, in exact arithmetic, or to "even", after float32 arithmetic."""

    def _doubling(self) -> tuple[int, int]:
        """q and n, such that twice the ratio is q·2^(-31-n)."""
        q, n = fixed_point(np.array(2 * self.ratio))
        return int(q), int(n)

    def largest_total(self) -> int:
        """The largest magnitude that overflows nothing, with room to add the divisor."""
        return 2**30 >> max(-self._doubling()[1], 0)

    def apply(self, total: ir.Expr, divisor: Index, *sides: Sequence[int]) -> ir.Expr:
        """`divisor` is a product of one number from each of `sides`, which all rise."""
        is_few = (
            prod(s[-1] for s in sides) <= MAX_RECIPROCAL and prod(map(len, sides)) <= MAX_CHOICES
        )
        choices = sorted({*map(prod, product(*sides))}) if is_few else []
        if self.ratio == 1 and is_few:
            return self._mean(total, divisor, choices)
        if self.ties == "even":
            scaled = total.astype("float32") * number(self.ratio)
            return nearest_steps(scaled, tirx.convert(divisor).astype("float32"))
        magnitude = tirx.abs(total)
        if self.ratio == 1:
            twice = magnitude * 2
        else:
            q, n = self._doubling()
            twice = high_product(magnitude << max(-n, 0), q, rounded=False) >> min(max(n, 0), 31)
        if is_few:
            bounded = twice if self.ratio < 1 else te.min(twice, divisor * 512)
            halves = [-(-(2**30) // choice) for choice in choices]
            reciprocal = _by_divisor(divisor, choices, halves)
            rounded = high_product(bounded + divisor, reciprocal, rounded=False)
        else:
            rounded = tirx.truncdiv(twice + divisor, divisor * 2)
        return tirx.Select(total < 0, 0 - rounded, rounded)

    def _mean(self, total: ir.Expr, divisor: Index, choices: Sequence[int]) -> ir.Expr:
        """A factor that is a little too large moves ties away from zero. It moves no total of d
        bytes by 1/2d, the least distance of any other product from a tie."""

        def share(parts: Sequence[int]) -> ir.Expr:
            factors = [
                min(2**31 * n // d + 1, 2**31 - 1) for n, d in zip(parts, choices, strict=True)
            ]
            return high_product(total, _by_divisor(divisor, choices, factors), rounded=True)

        away = share([1] * len(choices))
        if self.ties == "away" or all(d % 2 for d in choices):  # an odd divisor makes no ties
            return away
        # What the other d - 1 parts leave has its ties towards zero. Half as many registers hold
        # the choice in int16.
        towards = (total - share([0 if d % 2 else d - 1 for d in choices])).astype("int16")
        away, can_tie = away.astype("int16"), (1 - (tirx.convert(divisor) & 1)).astype("int16")
        is_kept = tirx.EQ(away & can_tie, tirx.const(0, "int16"))
        return tirx.Select(is_kept, away, towards).astype("int32")


def _by_divisor(divisor: Index, choices: Sequence[int], reciprocals: Sequence[int]) -> ir.Expr:
    """The divisor's reciprocal, since vector units multiply integers but cannot divide them."""
    reciprocal, *others = (tirx.const(value, "int32") for value in reciprocals)
    for choice, other in zip(choices[1:], others, strict=True):
        reciprocal = tirx.Select(divisor >= choice, other, reciprocal)
    return reciprocal
