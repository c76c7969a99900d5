"""Which pixels a filter reads along one axis, and with what weights."""

from math import ceil

import numpy as np


def keys_cubic(distance: np.ndarray, a: float) -> np.ndarray:
    """Keys's cubic convolution filter, factored so that it is exactly 0 at 1 and at 2."""
    near = (distance - 1) * ((a + 2) * distance**2 - distance - 1)
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.select([distance <= 1, distance < 2], [near, far])


def radius(mode: str, stretch: float) -> int:
    """Of a filter that is made `stretch` times as wide."""
    return ceil({"linear": stretch, "cubic": 2 * stretch, "area": (stretch + 1) / 2}[mode])


def weighted_pixels(
    x: np.ndarray, old: int, mode: str, stretch: float, cubic_a: float, excludes_outside: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each position, a row of pixels and a row of their weights, which sum to 1.

    A place that has no weight holds the heaviest pixel, since 0 times a NaN is NaN.
    """
    reach = radius(mode, stretch)
    pixels = np.floor(x).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = abs(pixels - x[:, None])
    if mode == "cubic":
        weights = keys_cubic(distance / stretch, cubic_a)
    elif mode == "linear":
        weights = np.maximum(1 - distance / stretch, 0)
    else:
        weights = np.clip((stretch + 1) / 2 - distance, 0, min(stretch, 1))
    inside = pixels.clip(0, old - 1)
    if excludes_outside:  # but for a position that has no pixel inside, which takes the edge
        kept = weights * (pixels == inside)
        weights = np.where(kept.any(1, keepdims=True), kept, weights)
    heaviest = np.take_along_axis(inside, abs(weights).argmax(1, keepdims=True), 1)
    is_used = weights.any(0)
    weights = weights / weights.sum(1, keepdims=True)
    return np.where(weights == 0, heaviest, inside)[:, is_used], weights[:, is_used]
