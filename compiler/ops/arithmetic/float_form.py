"""A requantization as two float operations, where that provably gives the rule's results.

```text
x = the float32 whose bits are sum + start      # 2^23 + sum + a constant, with no conversion
y = fma(x, slope, intercept)
r = y + ROUNDER, or fma(y, factor, ROUNDER)     # its low bits are the nearest integer
```

Both this and the rule rise with the sum, and the rule steps up at most 255 times. So they agree on
every sum if they do on both sides of each step. Each channel's constants are drawn until they do.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewright.ops.arithmetic.requantize import Requantizer

ROUNDER = 1.5 * 2**23
"""Adding it rounds a float32 within ±2^22, ties to even, and leaves that in the low bits."""

_FIRST = 2**23
_FIRST_BITS = 0x4B000000
"""From the float 2^23 up to twice that, adding 1 to the bits adds 1 to the value."""
_LAST_BITS = 0x7F000000  # 2^127

# A float32 intercept misses by up to a sum's worth. The best of 256 misses by about 1/500 of that,
# which moves none of the 255 steps about half of the time.
_CANDIDATES = 256
# The channels that are left then get more: more candidates if the intercept is their only error,
# and otherwise more draws, as y's rounding is as likely to help as to harm.
_MOST_CANDIDATES, _DRAWS, _ROUNDS = 2**20, 128, 12
# y has 24 bits and is within ±256, so no float form can stray further than this from a line.
_NOISE = 2.0**-15


@dataclass(frozen=True)
class Requantization:
    """What a kernel does to each channel's sums, which lie between `lows` and `highs`."""

    requantizer: Requantizer
    zero_point: int
    bounds: tuple[int, int]
    """Of the results, with their zero point."""
    lows: np.ndarray
    highs: np.ndarray

    def results(self, sums: np.ndarray) -> np.ndarray:
        return np.clip(self.requantizer.results(sums) + self.zero_point, *self.bounds)

    @cached_property
    @np.errstate(all="ignore")
    def probes(self) -> np.ndarray:
        """For each channel, the sums on both sides of each step, or the nearest that can occur."""
        levels = np.arange(self.bounds[0], self.bounds[1] + 1)[1:]
        lows, highs = self.lows[:, None], self.highs[:, None]
        factors, offsets = self.requantizer.line()
        guesses = (levels - self.zero_point - 0.5 - offsets[:, None]) / factors[:, None]
        # No rule is further from its line than a few sums, and float32's rounding.
        error = 4 + (256 + abs(offsets[:, None])) * 2.0**-21 / factors[:, None]
        below, above = (
            np.clip(np.nan_to_num(guesses + side * error), lows - 1, highs + 1).astype(np.int64)
            for side in (-1, 1)
        )

        def reaches(sums: np.ndarray) -> np.ndarray:
            return (sums > highs) | ((sums >= lows) & (self.results(sums) >= levels))

        below = np.where(reaches(below), lows - 1, below)
        above = np.where(reaches(above), above, highs + 1)
        while (above - below > 1).any():
            middle = (below + above) // 2
            is_above = reaches(middle)
            below, above = np.where(is_above, below, middle), np.where(is_above, middle, above)
        return np.clip(np.hstack([below, above]), lows, highs)


@dataclass(frozen=True)
class FloatForm:
    """Its arrays have a row for each channel. A result is the nearest integer plus `offset`."""

    starts: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray
    factors: np.ndarray
    offset: int

    def results(self, sums: np.ndarray) -> np.ndarray:
        """Before they are clamped."""
        x = (sums + self.starts).astype(np.int32).view(np.float32)
        y = _fma(x, self.slopes, self.intercepts)
        return np.rint(y.astype(np.float64) * self.factors) + self.offset

    def arrays(self) -> list[np.ndarray]:
        return [self.starts, self.slopes, self.intercepts, self.factors]


@np.errstate(all="ignore")
def fit_floats(wanted: Requantization, may_scale: bool) -> FloatForm | None:
    """A fixed-point rule needs `may_scale`: factors other than 1 give a slope over 24 bits."""
    if wanted.bounds[0] == wanted.bounds[1]:
        return None
    factors, offsets = wanted.requantizer.line()
    if wanted.requantizer.rule == "float":
        # With no factor, y is the rule's own float, ties and all.
        return _search(wanted, factors, offsets, wanted.zero_point, is_scaled=False)
    if not may_scale:
        return None
    probes, (low, high) = wanted.probes, wanted.bounds
    results = wanted.results(probes)
    gaps = results - wanted.zero_point - probes * factors[:, None]
    least = np.maximum(np.where(results > low, gaps - 0.5, -np.inf).max(1), offsets - 0.5)
    most = np.minimum(np.where(results < high, gaps + 0.5, np.inf).min(1), offsets + 0.5)
    if (least - most > _NOISE).any():  # as where two roundings treat the signs differently
        return None
    # y is the most precise around 0, so that stands for the middle result.
    middle = (low + high + 2) // 4 * 2
    intercepts = (least + most) / 2 + wanted.zero_point - middle
    return _search(wanted, factors, intercepts, middle, is_scaled=True)


def _search(
    wanted: Requantization, slopes: np.ndarray, intercepts: np.ndarray, offset: int, is_scaled: bool
) -> FloatForm | None:
    """Draws forms that are near each channel's line, until one has its results."""
    probes, rng = wanted.probes, np.random.default_rng(0)
    results, first, last = wanted.results(probes), probes.min(1), probes.max(1)
    # x is exact from the first step to the last. Beyond them, it need only keep rising.
    room = np.minimum(_FIRST - (last - first), 2**20)
    if (room < 1).any():
        return None
    zeros = np.zeros((len(probes), 1), np.float32)
    found = FloatForm(zeros.astype(np.int64), zeros.copy(), zeros.copy(), zeros, offset)
    left = np.arange(len(probes))
    for attempt in range(_ROUNDS):
        rows, count, factors = left, _CANDIDATES, np.ones((1, 1), np.float32)
        if is_scaled:
            rows = left.repeat(max(min(2**attempt, _DRAWS // len(left)), 1))
            factors = rng.uniform(1, 2, (len(rows), count)).astype(np.float32)
        else:
            count = max(min(count << 2 * attempt, _MOST_CANDIDATES // len(left)), count)
        slope, centre = slopes[rows, None], (first + last)[rows, None] / 2
        factor = _most_exact(factors, slope / factors)
        rounded = (slope / factor).astype(np.float32)
        places = rng.random((len(rows) if is_scaled else 1, count)) * room[rows, None]
        shifts = places.astype(np.int64) - first[rows, None]
        at_centre = (intercepts[rows, None] + centre * slope) / factor
        exact = at_centre - (centre + shifts + _FIRST) * rounded
        start, intercept = _most_exact(shifts, exact) + _FIRST_BITS, _most_exact(exact, exact)
        form = FloatForm(start, rounded, intercept.astype(np.float32), factor, offset)
        is_right = (np.clip(form.results(probes[rows]), *wanted.bounds) == results[rows]).all(1)
        done, places = np.unique(rows[is_right], return_index=True)
        for array, values in zip(found.arrays(), form.arrays(), strict=True):
            array[done] = values[is_right][places]
        if not (left := np.setdiff1d(left, done)).size:
            bits = np.stack([wanted.lows, wanted.highs], 1) + found.starts
            return found if bits.min() > _FIRST and bits.max() < _LAST_BITS else None
    return None


def _most_exact(choices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row of `values`, the choice whose value loses the least as a float32."""
    best = abs(values.astype(np.float32) / values - 1).argmin(1)  # 0 gives NaN, which wins
    return np.take_along_axis(np.broadcast_to(choices, values.shape), best[:, None], 1)


def _fma(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """a·b + c in float32, rounded once: an inexact float64 sum is first given an odd last bit."""
    product = a.astype(np.float64) * b
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    if error.any():
        is_moved = (error != 0) & (total.view(np.int64) & 1 == 0)
        total = np.where(is_moved, np.nextafter(total, np.copysign(np.inf, error)), total)
    return total.astype(np.float32)
