"""The references' geometry, in NumPy: layouts, padding and sliding windows.

It reads an operator's keys, and nothing that the TE definitions work out from them.
"""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import product

import numpy as np

from tilewright.ops.base.image import ImageOperator
from tilewright.ops.base.pooling import PoolingOperator
from tilewright.ops.base.sliding import DilatedOperator, SlidingOperator


def to_nhwc(op: ImageOperator, image: np.ndarray) -> np.ndarray:
    return np.einsum(f"{op.layout}->NHWC", image)


def from_nhwc(op: ImageOperator, image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.einsum(f"NHWC->{op.layout}", image))


def borders(margins: int | tuple[int, ...]) -> list[list[int]]:
    """One number or four, as [[top, bottom], [left, right]]."""
    return np.broadcast_to(margins, 4).reshape(2, 2).tolist()


def padding(op: SlidingOperator, axis: int, extent: int, span: int) -> list[int]:
    """The padding before and after `extent` rows (axis 0) or columns (axis 1)."""
    if not isinstance(op.padding, str):
        return borders(op.padding)[axis]
    if op.padding == "valid":
        return [0, 0]
    # TensorFlow's rule: the least that gives ceil(extent / stride) windows, any odd one at the end.
    needed = max(span - (extent % op.stride[axis] or op.stride[axis]), 0)
    return [math.floor(needed / 2), math.ceil(needed / 2)]


def _reads(starts: range, offset: int, extent: int) -> tuple[slice, slice]:
    """Which windows have their element at `offset` inside the image, and where those lie."""
    first = len(range(starts.start + offset, 0, starts.step))
    inside = starts[first : len(range(starts.start + offset, extent, starts.step))]
    begin = inside.start + offset
    return (
        slice(first, first + len(inside)),
        slice(begin, begin + len(inside) * inside.step, inside.step),
    )


def window_starts(op: DilatedOperator, image: np.ndarray) -> list[range]:
    """The rows and the columns of an NHWC image at which windows begin."""
    starts = []
    for axis, extent in enumerate(image.shape[1:3]):
        last = (op.kernel[axis] - 1) * op.dilation[axis]
        before, after = padding(op, axis, extent, last + 1)
        starts.append(range(-before, extent + after - last, op.stride[axis]))
    return starts


def taps(
    op: DilatedOperator, image: np.ndarray
) -> Iterator[tuple[int, int, tuple[slice, ...], np.ndarray]]:
    """Each tap (ky, kx) that meets an NHWC image: the outputs where it does, and the pixels."""
    rows, columns = window_starts(op, image)
    for ky, kx in product(*map(range, op.kernel)):
        y, source_y = _reads(rows, ky * op.dilation[0], image.shape[1])
        x, source_x = _reads(columns, kx * op.dilation[1], image.shape[2])
        if (pixels := image[:, source_y, source_x]).size:
            yield ky, kx, (slice(None), y, x), pixels


@np.errstate(invalid="ignore")
def sum_over_taps(
    op: DilatedOperator,
    image: np.ndarray,
    channels: int,
    contribution: Callable[[np.ndarray, int, int], np.ndarray],
) -> np.ndarray:
    """Adds up `contribution(pixels, ky, kx)`, in which padding has no part."""
    total = np.zeros((len(image), *map(len, window_starts(op, image)), channels))
    for ky, kx, outputs, pixels in taps(op, image):
        total[outputs] += contribution(pixels, ky, kx)
    return total


def _pool_taps(op: PoolingOperator, axis: int, extent: int) -> tuple[np.ndarray, int]:
    """A row of positions for each window, and the padding after the image."""
    kernel, stride = extent if op.kernel == "global" else op.kernel[axis], op.stride[axis]
    span = (kernel - 1) * op.dilation[axis] + 1
    before, after = padding(op, axis, extent, span)
    overhang = stride - 1 if op.rounding == "ceil" else 0
    starts = np.arange(-before, extent + after + overhang - span + 1, stride)
    starts = starts[: len(starts) - (starts[-1] >= extent)]
    return starts[:, None] + np.arange(0, span, op.dilation[axis]), after


def pooled_places(op: PoolingOperator, axis: int, extent: int) -> np.ndarray:
    """For each window, the rows (axis 0) or columns that it reads. Padding is -1."""
    places, _ = _pool_taps(op, axis, extent)
    return np.where((places >= 0) & (places < extent), places, -1)


def pool_axis(
    op: PoolingOperator, axis: int, lines: np.ndarray, combine: np.ufunc, identity: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pools `lines` along their first axis, which is the image's rows (axis 0) or columns.

    Also gives how many real elements each window holds, and how many with the padding.
    """
    places, (taps, after) = pooled_places(op, axis, len(lines)), _pool_taps(op, axis, len(lines))
    padded = np.concatenate([lines, np.full_like(lines[:1], identity)])
    pooled = reduce(combine, (padded[column] for column in places.T))
    return pooled, (places >= 0).sum(1), (taps < len(lines) + after).sum(1)
