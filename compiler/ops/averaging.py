"""The exact average of quantized values, in int32 arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import ir, te, tirx

from tilewright.ops.requantize import fixed_point, high_product
from tilewright.ops.stages import Index

# A quotient is cut off at 256, so its numerator n is at most 513·d. Multiplying by
# ceil(2^31 / 2d) gives n // 2d exactly while n·2d < 2^31, which holds up to this d.
MAX_RECIPROCAL = 1446
# Each possible divisor costs a comparison. This covers windows up to 7×7 with "same" padding;
# larger ones have enough additions to hide a true division.
MAX_CHOICES = 16


@dataclass(frozen=True)
class Averager:
    """Gives total·ratio/divisor, rounded once, with ties away from zero."""

    ratio: float
    """The input's scale over the output's."""

    def _doubling(self) -> tuple[int, int]:
        """q and n, such that twice the ratio is q·2^(-31-n)."""
        q, n = fixed_point(np.array(2 * self.ratio))
        return int(q), int(n)

    def largest_total(self) -> int:
        """The largest magnitude that overflows nothing, with room to add the divisor."""
        return 2**30 >> max(-self._doubling()[1], 0)

    def apply(
        self, total: ir.Expr, divisor: Index, heights: Sequence[int], widths: Sequence[int]
    ) -> ir.Expr:
        """`divisor` is one of `heights` times one of `widths`, which both rise."""
        magnitude = tirx.abs(total)
        if self.ratio == 1:
            twice = magnitude * 2
        else:
            q, n = self._doubling()
            twice = high_product(magnitude << max(-n, 0), q, rounded=False) >> min(max(n, 0), 31)
        if heights[-1] * widths[-1] > MAX_RECIPROCAL or len(heights) * len(widths) > MAX_CHOICES:
            rounded = tirx.truncdiv(twice + divisor, divisor * 2)
        else:
            bounded = twice if self.ratio <= 1 else te.min(twice, divisor * 512)
            choices = sorted({height * width for height in heights for width in widths})
            rounded = high_product(bounded + divisor, _reciprocal(divisor, choices), rounded=False)
        return tirx.Select(total < 0, 0 - rounded, rounded)


def _reciprocal(divisor: Index, choices: Sequence[int]) -> ir.Expr:
    """ceil(2^31 / (2·divisor)), since vector units multiply integers but cannot divide them."""
    reciprocal, *others = (tirx.const(-(-(2**30) // choice), "int32") for choice in choices)
    for choice, other in zip(choices[1:], others, strict=True):
        reciprocal = tirx.Select(divisor >= choice, other, reciprocal)
    return reciprocal
