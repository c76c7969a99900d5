"""Functions that each add a random use of a warping, detection or signal operator to a model."""

import numpy as np
from support.chance import between, flip, pick


def grid_sample(b):
    rank = pick(b.rng, 2, 2, 3)
    x = b.input(b.floats(2, 3, *between(b.rng, 2, 7, rank)))
    grid = b.input(b.floats(2, *between(b.rng, 1, 5, rank), rank) * pick(b.rng, 1, 4))
    keys = {"mode": pick(b.rng, "linear", "nearest", *["cubic"] * (rank == 2))}
    keys["padding_mode"] = pick(b.rng, "zeros", "border", "reflection")
    return b.GridSample(x, grid, align_corners=between(b.rng, 0, 1), **keys)


def affine_grid(b):
    rank = pick(b.rng, 2, 3)
    size = [2, 1, *between(b.rng, 2, 6, rank)]
    return b.AffineGrid(b.input(b.floats(2, rank, rank + 1)), size, align_corners=flip(b.rng))


def roi_align(b):
    b.opset = 21  # ONNX Runtime lacks its later form
    corners = b.floats(6, 2) * 20 + 10
    boxes = b.input(np.c_[corners, corners + abs(b.floats(6, 2)) * pick(b.rng, 3, 30, 200)])
    keys = {"output_height": 3, "output_width": 2, "sampling_ratio": between(b.rng, 0, 2)}
    keys["coordinate_transformation_mode"] = pick(b.rng, "half_pixel", "output_half_pixel")
    keys |= {"mode": pick(b.rng, "avg", "max"), "spatial_scale": 0.4}
    return b.RoiAlign(b.input(b.floats(2, 5, 9, 12)), boxes, b.input([0, 1, 1, 0, 1, 0]), **keys)


def deformable_convolution(b):
    group, offset_group = between(b.rng, 1, 2, 2)
    keys = {"group": group, "offset_group": offset_group, "strides": [2, 1], "pads": [1, 0, 1, 1]}
    x, offsets = b.input(b.floats(2, 4, 5, 6)), b.input(3 * b.floats(2, 12 * offset_group, 3, 5))
    mask = b.input(b.floats(2, 6 * offset_group, 3, 5)) if flip(b.rng) else None
    weights = b.floats(6, 4 // group, 3, 2)
    return b.DeformConv(x, weights, offsets, b.floats(6), mask, dilations=[1, 2], **keys)


def unpooling(b):
    keys = {"kernel_shape": [2, 3], "strides": [2, pick(b.rng, 2, 3)]}
    pooled, places = b.MaxPool(b.input(b.floats(2, 3, 6, 9)), outputs=2, **keys)
    return b.MaxUnpool(b.Relu(pooled), places, **keys)


def lp_pool(b):
    keys = {"p": between(b.rng, 1, 3), "ceil_mode": between(b.rng, 0, 1), "strides": [2, 3]}
    return b.LpPool(b.input(b.floats(1, 2, 8, 9)), kernel_shape=[3, 4], pads=[1, 0, 0, 2], **keys)


def volume(b):
    """With a scale for each channel, which is folded into the weights."""
    x = b.Conv(b.input(b.floats(1, 3, 5, 6, 7)), b.floats(3, 3, 3, 3, 3), pads=[1] * 6)
    x = b.Relu(b.BatchNormalization(x, *b.floats(3, 3), b.floats(3) + 2))
    x = b.MaxPool(x, kernel_shape=[2, 2, 2], strides=[2, 2, 2])
    return b.ConvTranspose(x, b.floats(3, 2, 3, 2, 2), b.floats(2), strides=[2, 2, 2])


def resize(b):
    keys = pick(b.rng, {"mode": "cubic"}, {"mode": "linear", "antialias": 1})
    return b.Resize(b.input(b.floats(1, 3, 40, 9)), None, None, [1, 3, 4, 17], **keys)


def spectrogram(b):
    length = pick(b.rng, 16, 20, 22)
    return b.STFT(b.input(b.floats(2, 70, 1)), np.int64(9), b.HannWindow(np.int64(length)), None)


def others(b):
    x = b.input(b.floats(3, 4, 4))
    lengths = b.input(b.rng.integers(1, 4, 4))
    folded = b.Col2Im(b.Reshape(x, [1, 8, 6]), [3, 5], [2, 2], strides=[2, 2], pads=[0, 0, 1, 1])
    return [b.Det(x), b.Hardmax(x, axis=1), b.ReverseSequence(x, lengths), folded]


MAKERS = [grid_sample, affine_grid, roi_align, deformable_convolution, unpooling, lp_pool]
MAKERS += [volume, resize, spectrogram, others]
