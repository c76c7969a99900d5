"""Makes one fixed-point rounding give what a float64 product does, with ties away from zero.

A result steps up at 255 thresholds of its sum's magnitude. A multiplier of 31 bits can usually be
nudged to meet them all, and one of 62 can for any small factor. That leaves factors such as 1/98,
whose float64 products fall on some ties and short of others. Comparisons move those thresholds.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from tvm import ir, te, tirx

_HALVES = np.arange(1, 256) - 0.5
_NEVER = 2**31 + 1  # a magnitude that no int32 has


@lru_cache(maxsize=16)
def fitted(channels: tuple[tuple[int, int, float], ...]) -> dict[str, np.ndarray]:
    """From each channel's q, n and factor: its multiplier, any 31 further bits, and any limits."""
    q, n, factors = map(np.array, zip(*channels, strict=True))
    wanted = _thresholds(factors[:, None])
    # The products at which results step up. The last of these is beyond every sum.
    marks = np.minimum(np.ldexp(_HALVES, 31 + n[:, None]), 2.0**62 + 2.0**40).astype(np.int64)
    q, found = _nudged(q, marks, wanted, 31)
    hard, remainders = (found != wanted).any(1), np.zeros_like(q)
    if not hard.any():
        return {"multipliers": q}
    longer = q[hard].astype(object) << 31, marks[hard].astype(object) << 31
    long, found[hard] = _nudged(*longer, wanted[hard].astype(object), 62)
    q[hard], remainders[hard] = long >> 31, long % 2**31
    is_right = found == wanted
    missed = np.argsort(is_right, axis=1, kind="stable")[:, : (~is_right).sum(1).max()]
    pairs = np.stack([np.take_along_axis(x, missed, 1).T for x in (wanted, found)], 1)
    return {"multipliers": q, "remainders": remainders, "limits": 1 - pairs.reshape(-1, len(q))}


def _thresholds(factors: np.ndarray) -> np.ndarray:
    """The least sum that gives each result."""
    sums = np.ceil(_HALVES / factors)
    sums += 1.0 * (sums * factors < _HALVES) - ((sums - 1) * factors >= _HALVES)
    return np.minimum(sums, _NEVER).astype(np.int64)


def _nudged(
    q: np.ndarray, marks: np.ndarray, wanted: np.ndarray, bits: int
) -> tuple[np.ndarray, np.ndarray]:
    """The multipliers that come nearest, and the thresholds that those have."""
    least = np.where(wanted < _NEVER, marks // wanted + 1, 0).max(1)
    most = np.where(wanted > 1, (marks - 1) // np.maximum(wanted - 1, 1), 2**bits).min(1)
    most = np.minimum(most, 2**bits - 1)
    # An odd multiplier makes no ties either, so both signs have the same thresholds.
    q = np.where(least <= most, np.minimum(np.maximum(q, least), most), most | 1)
    return q, np.minimum(marks // q[:, None] + 1, _NEVER)


def correction(total: ir.Expr, limits: Sequence[ir.Expr]) -> ir.Expr:
    """What to add to the rounded product. Minus the magnitude is used, as every int32 has that."""
    below = te.min(total, 0) - te.max(total, 0)
    passed = [(below < limit).astype("int32") for limit in limits]
    terms = [wanted - found for wanted, found in zip(passed[::2], passed[1::2], strict=True)]
    while len(terms) > 1:  # in pairs, which keeps the formula shallow
        terms = [sum(terms[i : i + 2]) for i in range(0, len(terms), 2)]
    return tirx.Select(total < 0, 0 - terms[0], terms[0])
