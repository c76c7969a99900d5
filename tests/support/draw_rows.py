"""Generators for the operators that reduce whole axes, and for transposed convolution."""

from math import prod

import numpy as np
from support.chance import (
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


def _shape(rng):
    """Short axes, with one that is long enough for loops and one that fills vectors."""
    shape = between(rng, 1, 4, pick(rng, 1, 2, 2, 3, 3, 4, between(rng, 2, 6)))
    shape[pick(rng, -1, rng.integers(len(shape)))] = length(rng)
    shape[pick(rng, -1, rng.integers(len(shape)))] = pick(rng, length(rng), between(rng, 41, 300))
    return shape


def _axis(rng, shape):
    return pick(rng, -1, between(rng, -len(shape), len(shape) - 1))


def _input_dtype(rng, dtype):
    return {"input_dtype": "float16"} if dtype == "float32" and flip(rng, 0.25) else {}


def _reduce(rng, dtype):
    shape, functions = _shape(rng), ["max", "min"]
    axes = [_axis(rng, shape) for _ in range(pick(rng, 1, 1, 2, 3, 5))]
    if "int8" in dtype:
        functions += ["sum", "mean", "mean"]
    elif dtype != "bool":
        functions += ["sum", "product", "sum_square", "l1"]
    if "float" in dtype:
        functions += ["mean", "mean", "l2", "log_sum", "log_sum_exp"]
    keys = {"input": shape, "axes": axes, "function": pick(rng, *functions)}
    keys |= _input_dtype(rng, dtype)
    keys |= input_quant(rng, dtype)
    if "quant" in keys and keys["function"] in ("sum", "mean") and flip(rng, 0.8):
        count = prod(shape[axis] for axis in {axis % len(shape) for axis in axes})
        scale = keys["quant"]["input"]["scale"] * pick(rng, 0.5, 1, 2, rng.uniform(0.4, 5))
        scale *= count if keys["function"] == "sum" else 1
        keys["quant"]["output"] = qparams(rng, dtype, scale, 40)
    if "int8" in dtype:
        keys["ties"] = pick(rng, "away", "even")
    return keys


def _arg_max(rng, dtype):
    shape = _shape(rng)
    keys = {"input": shape, "axis": _axis(rng, shape), "to": pick(rng, "int32", "int64")}
    return keys | {"minimum": flip(rng), "last": flip(rng)} | input_quant(rng, dtype)


def _softmax(rng, dtype):
    shape = _shape(rng)
    keys = {"input": shape, "axis": _axis(rng, shape), "beta": pick(rng, 1, rng.uniform(0.1, 3))}
    if "float" in dtype:
        return keys | {"log": flip(rng, 0.3)} | _input_dtype(rng, dtype)
    source = qparams(rng, dtype, pick(rng, 2**-4, 10 ** rng.uniform(-3, 0)))
    target = {"scale": 1 / 256, "zero_point": np.iinfo(dtype).min}
    return keys | {"quant": {"input": source, "output": target}}


def _layer_norm(rng, dtype):
    shape = _shape(rng)
    keys = {"input": shape, "axis": _axis(rng, shape), "epsilon": pick(rng, 1e-5, 1e-12, 0.1)}
    if "int8" in dtype:
        if np.prod(shape[keys["axis"] :]) > 2**15:  # its sums of squares must fit int32
            keys["axis"] = -1
        scales = {"input": rng.uniform(0.01, 0.1), "output": pick(rng, 2**-6, 0.013)}
        keys["quant"] = {name: qparams(rng, dtype, scale, 40) for name, scale in scales.items()}
    else:
        keys["centred"] = flip(rng, 0.7)
    return keys | _input_dtype(rng, dtype)


def _transposed_conv2d(rng, dtype):
    groups = pick(rng, 1, 1, 1, 2, 3)
    depth, filters = -(-length(rng) // groups), groups * -(-length(rng) // groups)
    if flip(rng, 0.25):  # one filter in each group, as in a mask's head or in upsampling
        depth, groups = pick(rng, (length(rng), 1), (1, length(rng)))
        filters = groups
    kernel = np.array(pick(rng, [2, 2], [3, 3], [4, 4], between(rng, 1, 5, 2)))
    stride = np.array(pick(rng, [2, 2], [2, 2], between(rng, 1, 3, 2)))
    dilation = np.array(between(rng, 1, 3, 2) if flip(rng, 0.3) else [1, 1])
    plane = np.array([between(rng, 1, 5), between(rng, 1, 12)])
    whole = (plane - 1) * stride + (kernel - 1) * dilation + 1
    padding = np.minimum(rng.integers(0, 3, (2, 2)), (whole[:, None] - 1) // 2) * flip(rng, 0.7)
    keys = {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding.ravel()}
    keys |= {"output_padding": rng.integers(0, 3, 2) * flip(rng, 0.4)}
    keys |= {"groups": groups, "filters": filters}
    keys |= image_keys(rng, batch_size(rng), *plane.tolist(), depth * groups)
    return keys | weighted_keys(rng, dtype, filters, depth * prod(-(-kernel // stride)))


KEYS = {
    "reduce": _reduce,
    "arg_max": _arg_max,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "transposed_conv2d": _transposed_conv2d,
}
