"""Rotary position embedding, as views and pointwise operators that fuse into one kernel."""

from functools import partial

import numpy as np

from tilewright.ir import Value, apply, constant
from tilewright.ir.dim import known
from tilewright.ops.binary import Binary
from tilewright.ops.reshape import reshaped
from tilewright.ops.slice import Slice

_times = partial(apply, Binary, function="multiply")


def rotated(x: Value, cos: Value, sin: Value, interleaved: bool = False) -> Value:
    """Turns each pair (a, b) along the last axis into (a·cos - b·sin, b·cos + a·sin).

    A pair is two neighbours if `interleaved`, and otherwise one element from each half. The tables
    broadcast to x, and have a column for each pair or for each element.
    """
    half, order = known(x.shape[-1]) // 2, -1 if interleaved else 1

    def paired(value: Value) -> Value:
        return reshaped(value, (*value.shape[:-1], *(value.shape[-1] // half, half)[::order]))

    pairs, signs = paired(x), constant(np.array([-1, 1], x.dtype).reshape((2, 1)[::order]))
    rank, axis = len(pairs.shape), -1 if interleaved else -2
    start, stop, step = [0] * rank, list(pairs.shape), [1] * rank
    start[axis], stop[axis], step[axis] = 1, -3, -1
    swapped = apply(Slice, pairs, start=start, stop=stop, step=step)
    terms = _times(pairs, paired(cos)), _times(_times(swapped, signs), paired(sin))
    return reshaped(apply(Binary, *terms, function="add"), x.shape)
