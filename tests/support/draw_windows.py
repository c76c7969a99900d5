"""Generators for GEMM, the sliding windows, and the reshapes around them."""

from math import prod

import numpy as np
from support.chance import (
    accumulate_keys,
    batch_size,
    between,
    flip,
    image_keys,
    input_quant,
    length,
    pick,
    qparams,
    weighted_keys,
)


def _window(rng, channels):
    kernel = pick(rng, [1, 1], [3, 3], between(rng, 1, 5, 2), between(rng, 1, 3, 2))
    keys = {"kernel": kernel, "stride": pick(rng, 1, 1, 2, between(rng, 1, 3, 2))}
    if flip(rng, 0.3):
        keys["dilation"] = between(rng, 1, 3, 2)
    padding = pick(rng, "valid", "same", between(rng, 0, 2), between(rng, 0, 3, 4))
    least = (np.array(kernel) - 1) * keys.get("dilation", 1) + 1
    if padding == "same":
        least[:] = 1
    elif padding != "valid":
        least = np.maximum(least - np.broadcast_to(padding, 4).reshape(2, 2).sum(axis=1), 1)
    plane = np.add(least, (between(rng, 0, 9), length(rng) - 1)).tolist()
    return {**keys, "padding": padding, **image_keys(rng, batch_size(rng), *plane, channels)}


def _gemm(rng, dtype):
    n, k = length(rng), length(rng)
    keys = {"m": pick(rng, 1, "rows", length(rng), length(rng)), "n": n, "k": k}
    keys |= {"batch": pick(rng, None, None, None, 2, "matrices")}
    keys |= {"transpose_a": flip(rng, 0.3), "transpose_b": flip(rng, 0.3)}
    keys |= weighted_keys(rng, dtype, n, k)
    if keys["bias"] and flip(rng, 0.3):
        keys["bias"] = "matrix"
    if "int" not in dtype and flip(rng):
        keys["alpha"] = rng.uniform(0.3, 2) * pick(rng, -1, 1)
        keys["beta"] = pick(rng, 0, rng.uniform(-2, 2), rng.uniform(-2, 2)) * bool(keys["bias"])
    return keys


def _reshape(rng, **own):
    keys = {"k": length(rng), "k0": pick(rng, 1, 2, 3, 4, 8, 16)}
    keys |= {"interleave": flip(rng), "transpose": flip(rng)}
    return {**keys, **own, "batch": pick(rng, None, None, 2, "matrices")}


def _reshape_lhs(rng, dtype):
    m = pick(rng, "rows", length(rng), length(rng))
    return _reshape(rng, m=m, m0=between(rng, 1, 8), v0=between(rng, 1, 4))


def _reshape_rhs(rng, dtype):
    return _reshape(rng, n=length(rng), n0=pick(rng, 2, 3, 4, 8, 16), h0=between(rng, 1, 4))


def _conv2d(rng, dtype):
    groups = pick(rng, 1, 1, 1, 2, 3)
    depth, filters = -(-length(rng) // groups), groups * -(-length(rng) // groups)
    keys = {**_window(rng, depth * groups), "groups": groups, "filters": filters}
    return keys | weighted_keys(rng, dtype, filters, depth * prod(keys["kernel"]))


def _depthwise(rng, dtype):
    channels, multiplier = length(rng), pick(rng, 1, 1, 1, 2, 3)
    keys = {**_window(rng, channels), "multiplier": multiplier}
    return keys | weighted_keys(rng, dtype, channels * multiplier, prod(keys["kernel"]))


def _im2col(rng, dtype):
    groups = pick(rng, 1, 1, 2, 3)
    keys = {**_window(rng, groups * -(-length(rng) // groups)), "groups": groups}
    return {**keys, "has_bias": "int" not in dtype and flip(rng), **input_quant(rng, dtype)}


def _pool2d(rng, dtype):
    keys = {**_window(rng, length(rng)), "rounding": pick(rng, "floor", "ceil")}
    if flip(rng, 0.15):
        keys |= {"kernel": "global", "stride": 1, "padding": "valid", "dilation": 1}
    return keys | _pooling(rng, dtype)


def _arg_max_pool2d(rng, dtype):
    keys = {**_window(rng, length(rng)), "rounding": pick(rng, "floor", "ceil")}
    return keys | {"within": pick(rng, "image", "window")} | input_quant(rng, dtype)


def _volume(rng, channels):
    kernel = pick(rng, [3, 3, 3], between(rng, 1, 3, 3))
    dilation = pick(rng, 1, 1, between(rng, 1, 2, 3))
    sides = (np.array(kernel) - 1) * dilation + [*between(rng, 1, 4, 2), length(rng)]
    keys = {"input": [batch_size(rng), *sides.tolist(), channels], "kernel": kernel}
    keys |= {"stride": pick(rng, 1, 2, between(rng, 1, 3, 3)), "dilation": dilation}
    return keys | {"padding": pick(rng, "valid", "same", 1, between(rng, 0, 2, 6))}


def _conv3d(rng, dtype):
    groups = pick(rng, 1, 1, 1, 2, 8)
    depth, filters = -(-length(rng) // groups), groups * -(-length(rng) // groups)
    keys = {**_volume(rng, depth * groups), "groups": groups, "filters": filters}
    return keys | weighted_keys(rng, dtype, filters, depth * prod(keys["kernel"]))


def _pool3d(rng, dtype):
    keys = {**_volume(rng, length(rng)), "rounding": pick(rng, "floor", "ceil")}
    return keys | _pooling(rng, dtype)


def _pooling(rng, dtype):
    keys = input_quant(rng, dtype)
    keys["kind"] = pick(rng, "max", "average", *["l2"] * ("int" not in dtype))
    if keys["kind"] != "max":
        keys["count_padding"] = flip(rng)
    if keys["kind"] == "average":
        keys |= accumulate_keys(rng, dtype)
    if "quant" in keys and flip(rng, 0.4):
        scale = keys["quant"]["input"]["scale"] * pick(rng, 0.5, 1, 2, rng.uniform(0.4, 5))
        scale *= 1 + (keys["kind"] == "max")  # maxima lie near the top of the range
        keys["quant"]["output"] = qparams(rng, dtype, scale, 40)
    if "int" in dtype:
        keys["ties"] = pick(rng, "away", "even")
    return keys


def _space_to_batch(rng, dtype):
    block, batch, channels = between(rng, 1, 3, 2), batch_size(rng), length(rng)
    tiles = np.array([between(rng, 1, 5), length(rng)])
    padding = np.minimum(rng.integers(0, 4, (2, 2)), (tiles * block - 1)[:, None] // 2)
    padding *= flip(rng, 0.7)
    keys = image_keys(rng, batch, *(tiles * block - padding.sum(axis=1)).tolist(), channels)
    keys["block"] = "runtime" if flip(rng, 0.3) else block
    keys["padding"] = "runtime" if flip(rng, 0.3) else padding.ravel().tolist()
    if "runtime" in (keys["block"], keys["padding"]):
        images = f"{batch}*{prod(block)}" if isinstance(batch, str) else batch * prod(block)
        rest = [channels, *tiles.tolist()] if "layout" in keys else [*tiles.tolist(), channels]
        keys["output"] = [images, *rest]
    return keys | input_quant(rng, dtype)


def _batch_to_space(rng, dtype):
    block, batch = between(rng, 1, 3, 2), batch_size(rng)
    plane = np.array([between(rng, 1, 5), length(rng)])
    crop = np.minimum(rng.integers(0, 4, (2, 2)), (plane * block - 1)[:, None] // 2)
    images = batch if isinstance(batch, str) else batch * prod(block)
    keys = image_keys(rng, images, *plane.tolist(), length(rng))
    return {**keys, "block": block, "crop": crop.ravel().tolist() if flip(rng, 0.7) else 0}


def _stack(rng, dtype):
    shape = [*between(rng, 1, 4, between(rng, 0, 4)), length(rng)]
    if flip(rng, 0.25):
        shape[0] = "items"
    axis = between(rng, -len(shape) - 1, len(shape))
    return {"input": shape, "count": pick(rng, 1, 2, 3, 4, 5, 8), "axis": axis}


KEYS = {
    "gemm": _gemm,
    "gemm_reshape_lhs": _reshape_lhs,
    "gemm_reshape_rhs": _reshape_rhs,
    "conv2d": _conv2d,
    "depthwise_conv2d": _depthwise,
    "im2col": _im2col,
    "pool2d": _pool2d,
    "arg_max_pool2d": _arg_max_pool2d,
    "conv3d": _conv3d,
    "pool3d": _pool3d,
    "space_to_batch": _space_to_batch,
    "batch_to_space": _batch_to_space,
    "stack": _stack,
}
