"""Seeded random operators: small, valid, and between them using every key."""

from math import prod, sqrt

import numpy as np

from tilewright.ops import OPERATORS

DTYPES = ("float32", "float16", "int8", "uint8")
CLAMPS = ("none", "relu", "relu6", "clamp")
ACTIVATIONS = (*CLAMPS, "leaky_relu", "sigmoid", "tanh", "hard_swish", "silu", "gelu")


def draw_operator(rng, op=None, dtype=None):
    """A random operator. Pass `sample_sizes(n)` to `sample_inputs` for its arguments."""
    op, dtype = op or _pick(rng, *OPERATORS), dtype or _pick(rng, *DTYPES)
    return OPERATORS[op].model_validate({"dtype": dtype, **_KEYS[op](rng, dtype)})


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _flip(rng, chance=0.5):
    return bool(rng.random() < chance)


def _between(rng, low, high, count=None):
    """Inclusive. A list if `count` is given."""
    return rng.integers(low, high + 1, count).tolist()


def _length(rng):
    """Under, at and over the width of a vector or a tile."""
    return _pick(rng, _between(rng, 1, 5), _between(rng, 6, 40), 8, 16, 32)


def _batch(rng):
    return _pick(rng, 1, 1, 2, 3, "images")


def _image(rng, batch, height, width, channels):
    if _flip(rng):
        return {"input": [batch, height, width, channels]}
    return {"input": [batch, channels, height, width], "layout": "NCHW"}


def _encoding(rng, dtype, scale, spread=128):
    middle = 128 * (dtype == "uint8")
    return {"scale": scale, "zero_point": middle + _between(rng, -spread, spread - 1)}


def _input_quant(rng, dtype):
    if "int" not in dtype:
        return {}
    return {"quant": {"input": _encoding(rng, dtype, rng.uniform(0.01, 0.1))}}


def _accumulate(rng, dtype):
    return {"accumulate": "float16"} if dtype == "float16" and _flip(rng, 0.25) else {}


def _weighted(rng, dtype, channels, terms):
    activation = _pick(rng, *(CLAMPS if "int" in dtype else ACTIVATIONS))
    keys = {"activation": activation, "bias": _flip(rng, 0.7), **_accumulate(rng, dtype)}
    if activation == "clamp":
        keys["clamp"] = [_pick(rng, -rng.uniform(0.2, 3), -np.inf), rng.uniform(0.2, 3)]
    if activation == "leaky_relu" and _flip(rng):
        keys["negative_slope"] = rng.uniform(-0.5, 1.5)
    if "int" not in dtype:
        return keys
    source, target = (_encoding(rng, dtype, rng.uniform(0.03, 0.1), s) for s in (128, 40))
    weights = _encoding(rng, dtype, None, 10)
    if dtype == "int8" and _flip(rng, 0.7):
        weights["zero_point"] = 0
    # Random bytes deviate by 74, and by about 100 around a random zero point. Aim for 40 steps.
    factor = 40 / (74 * 100 * sqrt(terms))
    if _flip(rng, 0.2):  # a power of two makes ties
        source["scale"] = target["scale"] = 2**-4
        weights["scale"] = 2.0 ** round(np.log2(factor))
    else:
        scales = factor * target["scale"] / source["scale"] * rng.uniform(0.3, 1.5, channels)
        weights["scale"] = scales.tolist() if _flip(rng) else scales.item(0)
    quant = {"input": source, "weights": weights, "output": target}
    return {**keys, "quant": quant, "requantize": _pick(rng, "double", "single", "float")}


def _window(rng, channels, dilated=True):
    kernel = _pick(rng, [1, 1], [3, 3], _between(rng, 1, 5, 2), _between(rng, 1, 3, 2))
    keys = {"kernel": kernel, "stride": _pick(rng, 1, 1, 2, _between(rng, 1, 3, 2))}
    if dilated and _flip(rng, 0.3):
        keys["dilation"] = _between(rng, 1, 3, 2)
    padding = _pick(rng, "valid", "same", _between(rng, 0, 2), _between(rng, 0, 3, 4))
    least = (np.array(kernel) - 1) * keys.get("dilation", 1) + 1
    if padding == "same":
        least[:] = 1
    elif padding != "valid":
        least = np.maximum(least - np.broadcast_to(padding, 4).reshape(2, 2).sum(axis=1), 1)
    plane = np.add(least, (_between(rng, 0, 9), _length(rng) - 1)).tolist()
    return {**keys, "padding": padding, **_image(rng, _batch(rng), *plane, channels)}


def _gemm(rng, dtype):
    n, k = _length(rng), _length(rng)
    keys = {"m": _pick(rng, 1, "rows", _length(rng), _length(rng)), "n": n, "k": k}
    keys |= {"batch": _pick(rng, None, None, None, 2, "matrices")}
    keys |= {"transpose_a": _flip(rng, 0.3), "transpose_b": _flip(rng, 0.3)}
    keys |= _weighted(rng, dtype, n, k)
    if keys["bias"] and _flip(rng, 0.3):
        keys["bias"] = "matrix"
    if "int" not in dtype and _flip(rng):
        keys["alpha"] = rng.uniform(0.3, 2) * _pick(rng, -1, 1)
        keys["beta"] = _pick(rng, 0, rng.uniform(-2, 2), rng.uniform(-2, 2)) * bool(keys["bias"])
    return keys


def _reshape(rng, **own):
    keys = {"k": _length(rng), "k0": _pick(rng, 1, 2, 3, 4, 8, 16)}
    keys |= {"interleave": _flip(rng), "transpose": _flip(rng)}
    return {**keys, **own, "batch": _pick(rng, None, None, 2, "matrices")}


def _reshape_lhs(rng, dtype):
    m = _pick(rng, "rows", _length(rng), _length(rng))
    return _reshape(rng, m=m, m0=_between(rng, 1, 8), v0=_between(rng, 1, 4))


def _reshape_rhs(rng, dtype):
    return _reshape(rng, n=_length(rng), n0=_pick(rng, 2, 3, 4, 8, 16), h0=_between(rng, 1, 4))


def _conv2d(rng, dtype):
    groups = _pick(rng, 1, 1, 1, 2, 3)
    depth, filters = -(-_length(rng) // groups), groups * -(-_length(rng) // groups)
    keys = {**_window(rng, depth * groups), "groups": groups, "filters": filters}
    return keys | _weighted(rng, dtype, filters, depth * prod(keys["kernel"]))


def _depthwise(rng, dtype):
    channels, multiplier = _length(rng), _pick(rng, 1, 1, 1, 2, 3)
    keys = {**_window(rng, channels), "multiplier": multiplier}
    return keys | _weighted(rng, dtype, channels * multiplier, prod(keys["kernel"]))


def _im2col(rng, dtype):
    groups = _pick(rng, 1, 1, 2, 3)
    keys = {**_window(rng, groups * -(-_length(rng) // groups)), "groups": groups}
    return {**keys, "has_bias": "int" not in dtype and _flip(rng), **_input_quant(rng, dtype)}


def _pool2d(rng, dtype):
    keys = {**_window(rng, _length(rng), dilated=False), **_input_quant(rng, dtype)}
    keys["kind"] = _pick(rng, "max", "average", *["l2"] * ("int" not in dtype))
    keys["rounding"] = _pick(rng, "floor", "ceil")
    if _flip(rng, 0.15):
        keys |= {"kernel": "global", "stride": 1, "padding": "valid"}
    if keys["kind"] != "max":
        keys["count_padding"] = _flip(rng)
    if keys["kind"] == "average":
        keys |= _accumulate(rng, dtype)
    if "quant" in keys and _flip(rng, 0.4):
        scale = keys["quant"]["input"]["scale"] * _pick(rng, 0.5, 1, 2, rng.uniform(0.4, 5))
        keys["quant"]["output"] = _encoding(rng, dtype, scale, 40)
    return keys


def _space_to_batch(rng, dtype):
    block, batch, channels = _between(rng, 1, 3, 2), _batch(rng), _length(rng)
    tiles = np.array([_between(rng, 1, 5), _length(rng)])
    padding = np.minimum(rng.integers(0, 4, (2, 2)), (tiles * block - 1)[:, None] // 2)
    padding *= _flip(rng, 0.7)
    keys = _image(rng, batch, *(tiles * block - padding.sum(axis=1)).tolist(), channels)
    keys["block"] = "runtime" if _flip(rng, 0.3) else block
    keys["padding"] = "runtime" if _flip(rng, 0.3) else padding.ravel().tolist()
    if "runtime" in (keys["block"], keys["padding"]):
        images = f"{batch}*{prod(block)}" if isinstance(batch, str) else batch * prod(block)
        rest = [channels, *tiles.tolist()] if "layout" in keys else [*tiles.tolist(), channels]
        keys["output"] = [images, *rest]
    return keys | _input_quant(rng, dtype)


def _batch_to_space(rng, dtype):
    block, batch = _between(rng, 1, 3, 2), _batch(rng)
    plane = np.array([_between(rng, 1, 5), _length(rng)])
    crop = np.minimum(rng.integers(0, 4, (2, 2)), (plane * block - 1)[:, None] // 2)
    images = batch if isinstance(batch, str) else batch * prod(block)
    keys = _image(rng, images, *plane.tolist(), _length(rng))
    return {**keys, "block": block, "crop": crop.ravel().tolist() if _flip(rng, 0.7) else 0}


def _stack(rng, dtype):
    shape = [*_between(rng, 1, 4, _between(rng, 0, 4)), _length(rng)]
    if _flip(rng, 0.25):
        shape[0] = "items"
    axis = _between(rng, -len(shape) - 1, len(shape))
    return {"input": shape, "count": _pick(rng, 1, 2, 3, 4, 5, 8), "axis": axis}


_KEYS = {
    "gemm": _gemm,
    "gemm_reshape_lhs": _reshape_lhs,
    "gemm_reshape_rhs": _reshape_rhs,
    "conv2d": _conv2d,
    "depthwise_conv2d": _depthwise,
    "im2col": _im2col,
    "pool2d": _pool2d,
    "space_to_batch": _space_to_batch,
    "batch_to_space": _batch_to_space,
    "stack": _stack,
}


def draw_cases(op, dtype, count, revise=lambda operator: {}):
    """Yields `count` seeded operators, each with arguments. `revise` gives keys to change."""
    for seed in range(count):
        rng = np.random.default_rng([seed, *f"{op} {dtype}".encode()])
        operator = draw_operator(rng, op, dtype)
        operator = type(operator).model_validate(operator.model_dump() | revise(operator))
        yield operator, operator.sample_inputs(rng, operator.sample_sizes(3))


def assert_matches(operator, got, want):
    """Within the operator's tolerance of the output's norm, and exact for integers."""
    assert got.shape == want.shape, operator
    error = np.linalg.norm(got.astype(np.float64) - want)
    assert error <= operator.tolerance * np.linalg.norm(want.astype(np.float64)), operator
