"""Makes a sparse tensor dense.

Its axes, and then the axes within its blocks, are visited in some order, as the levels of a tree.
A dense level gives each node every child, and a compressed one lists each node's children, as CSR
does. The leaves, in order, are the stored values.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np


class Level(NamedTuple):
    axis: int
    """One of the tensor's, or past those, one within a block."""
    dense_size: int
    segments: np.ndarray | None
    """Where each node's children start in `indices`. None if the level is dense."""
    indices: np.ndarray


def densified(
    values: np.ndarray, shape: tuple[int, ...], levels: Sequence[Level], blocked_axes: Sequence[int]
) -> np.ndarray | None:
    """None if the levels do not fit the shape and the values."""
    rank, dense_sizes = len(shape), {level.axis: level.dense_size for level in levels}
    if sorted(level.axis for level in levels) != list(range(rank + len(blocked_axes))):
        return None
    sizes, strides = list(shape), [prod(shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked_axes):
        block = dense_sizes[rank + number]
        if not 0 <= axis < rank or block < 1 or sizes[axis] % block:
            return None
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    # Every node is a stored value or has a segment, or is above one that is.
    most = max(values.size, *(len(x.segments) for x in levels if x.segments is not None), 1)
    offsets = np.zeros(1, np.int64)
    for axis, _, segments, indices in levels:
        if segments is None:
            if len(offsets) * sizes[axis] > most:
                return None
            offsets = np.add.outer(offsets, np.arange(sizes[axis]) * strides[axis]).ravel()
        else:
            counts = np.diff(segments)
            fits = len(counts) == len(offsets) and counts.sum() == len(indices)
            if not fits or (counts < 0).any() or ((indices < 0) | (indices >= sizes[axis])).any():
                return None
            offsets = offsets.repeat(counts) + indices * strides[axis]
    if len(offsets) != values.size:
        return None
    dense = np.zeros(shape, values.dtype)
    dense.put(offsets, values)
    return dense
