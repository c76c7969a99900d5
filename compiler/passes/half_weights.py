"""Rounds a layer's weights to 16 bits so that each filter keeps its sum.

A layer's inputs mostly share a large mean, as after a ReLU. The sum of a filter's rounding errors
times that mean shifts the whole channel, which no later average removes. So a few weights that lie
near a tie go to their other neighbour. In four trained networks that halved the error that rounding
the weights causes.
"""

import numpy as np

_BLOCK = 2**18  # weights at a time, which bounds the memory


def balanced_halves(weights: np.ndarray, channel_axis: int, dtype: str = "float16") -> np.ndarray:
    """Each is one of the two nearest of that type. One that it holds already stays as it is."""
    filters = np.moveaxis(weights, channel_axis, 0)
    result = np.empty(weights.shape, dtype)
    rounded, count = np.moveaxis(result, channel_axis, 0), max(_BLOCK // filters[0].size, 1)
    for start in range(0, len(filters), count):
        block = filters[start : start + count]
        rounded[start : start + count] = _balanced(block.reshape(len(block), -1), dtype).reshape(
            block.shape
        )
    return result


@np.errstate(all="ignore")
def _balanced(rows: np.ndarray, dtype: str) -> np.ndarray:
    nearest = rows.astype(dtype)
    errors = rows - nearest
    missing = errors.sum(1, keepdims=True)
    others = np.nextafter(nearest, np.copysign(np.inf, missing).astype(dtype))
    steps = abs(others.astype(np.float32) - nearest)
    helps = (errors * missing > 0) & (steps < 2 * abs(missing))
    # Those first that add the least squared error for what they bring.
    order = np.where(helps, steps - 2 * abs(errors), np.inf).argsort(1, kind="stable")
    helps, steps = (np.take_along_axis(array, order, 1) for array in (helps, steps))
    brought = np.where(helps, steps, 0).cumsum(1)
    moves = np.empty_like(helps)
    np.put_along_axis(moves, order, helps & (brought - steps / 2 < abs(missing)), 1)
    return np.where(moves, others, nearest)
