"""Generators of the operators that only move elements, and of resize."""

import numpy as np
from support.chance import batch_size, between, flip, image_keys, input_quant, length, pick, qparams


def _shape(rng, least=1, most=4):
    """At most two axes are long, and they may be any."""
    rank = between(rng, least, most)
    sizes = [length(rng), pick(rng, 1, 3, length(rng)), *between(rng, 1, 3, 4)][:rank]
    return sizes[::-1] if flip(rng, 0.6) else rng.permutation(sizes).tolist()


def _axis(rng, shape):
    return between(rng, -len(shape), len(shape) - 1)


def _reshape(rng, dtype):
    factors = _shape(rng, 2, 5)

    def grouped(sizes):
        cuts = np.flatnonzero(rng.random(len(sizes)) < 0.5)
        return [int(np.prod(part)) for part in np.split(np.array(sizes), cuts)]

    other = factors if flip(rng, 0.7) else rng.permutation(factors)
    return {"input": grouped(factors), "shape": grouped(other)}


def _transpose(rng, dtype):
    shape = _shape(rng, 2, 5)
    return {"input": shape, "axes": rng.permutation(len(shape)).tolist()}


def _slice(rng, dtype):
    shape, ranges = _shape(rng), []
    for size in shape:
        low, high = sorted(between(rng, 0, size - 1, 2)) if flip(rng) else (0, size - 1)
        step = pick(rng, 1, 1, 1, 2, 3, 5, -1, -2)
        ranges.append((low, high + 1, step) if step > 0 else (high, low - size - 1, step))
    start, stop, step = zip(*ranges, strict=True)
    return {"input": shape, "start": start, "stop": stop, "step": step}


def _concat(rng, dtype):
    shape = _shape(rng)
    axis, shapes, is_narrow = _axis(rng, shape), [], flip(rng, 0.3)
    for _ in range(pick(rng, 1, 2, 2, 3, 5)):
        shape[axis] = between(rng, 1, 2) if is_narrow else length(rng)
        shapes.append([*shape])
    return {"shapes": shapes, "axis": axis}


def _split(rng, dtype):
    shape, sizes = _shape(rng), [length(rng) for _ in range(between(rng, 1, 3))]
    axis = _axis(rng, shape)
    shape[axis] = sum(sizes)
    return {"input": shape, "axis": axis, "sizes": sizes, "part": between(rng, 0, len(sizes) - 1)}


def _unstack(rng, dtype):
    shape = _shape(rng)
    axis = _axis(rng, shape)
    return {"input": shape, "axis": axis, "part": between(rng, 0, shape[axis] - 1)}


def _broadcast(rng, dtype):
    shape = _shape(rng)
    kept = shape[between(rng, 0, len(shape) - 1) :]
    return {"input": [pick(rng, 1, size) for size in kept], "shape": shape}


def _pad(rng, dtype):
    shape = _shape(rng)
    padding = [between(rng, 0, pick(rng, 0, 1, 2, 5), 2) for _ in shape]
    keys = {"input": shape, "padding": padding, **input_quant(rng, dtype)}
    if flip(rng, 0.6):
        return keys | {"mode": pick(rng, "reflect", "symmetric", "edge", "wrap")}
    values = {"bool": True, "uint8": 200, "int64": -(2**40), "float32": 0.1, "float16": -1.5}
    return keys | {"value": pick(rng, None, values.get(dtype, -7))}


def _indices(rng, shape, batch_axes, *own):
    keys = {"input": shape, "indices": [*shape[:batch_axes], *own], "batch_axes": batch_axes}
    return keys | {"index_dtype": pick(rng, "int32", "int64")}


def _gather(rng, dtype):
    shape = _shape(rng)
    axis = _axis(rng, shape)
    batch_axes = between(rng, 0, axis % len(shape)) * flip(rng, 0.4)
    return _indices(rng, shape, batch_axes, *_shape(rng, 1, 2)) | {"axis": axis}


def _gather_nd(rng, dtype):
    shape = _shape(rng)
    batch_axes = between(rng, 0, len(shape) - 1) * flip(rng, 0.4)
    depth = between(rng, 1, len(shape) - batch_axes)
    return _indices(rng, shape, batch_axes, *_shape(rng, 0, 2), depth)


def _resize(rng, dtype):
    plane = [between(rng, 1, 7), pick(rng, between(rng, 1, 7), length(rng))]
    mode = pick(
        rng, "nearest", *["bilinear"] * 2 * (dtype not in ("int16", "int32", "int64", "bool"))
    )
    keys = image_keys(rng, batch_size(rng), *plane, pick(rng, 1, 3, length(rng)))
    keys |= {"mode": mode, "arithmetic": pick(rng, "onnx", "tflite")}
    kinds = ["half_pixel", "half_pixel", "align_corners", "asymmetric"]
    is_onnx = keys["arithmetic"] == "onnx" and (mode == "nearest" or "int" not in dtype)
    if keys["arithmetic"] == "onnx" and not is_onnx and (is_onnx := flip(rng, 0.7)):
        keys |= {"ties": "even", "quant": {"input": qparams(rng, dtype, 0.1)}}
    if is_onnx:
        kinds += ["pytorch_half_pixel", "half_pixel_symmetric"]
    if mode == "nearest":
        kinds.append("tf_half_pixel_for_nn")
        keys["nearest"] = pick(rng, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    keys["coordinates"] = pick(rng, *kinds)
    corner = keys["coordinates"] == "align_corners"
    factor = pick(rng, 1, 2, 2, 3, 4, 0.5)
    whole = [max(int((side - corner) * factor) + corner, 1) for side in plane]
    keys["size"] = [pick(rng, side, side, between(rng, 1, 20)) for side in whole]
    if is_onnx and flip(rng, 0.3):
        sides = zip(keys["size"], plane, strict=True)
        keys["scales"] = [(new + rng.uniform(0.1, 0.9)) / old for new, old in sides]
    return keys


def _blocks(rng, plane_power, depth_power):
    block = pick(rng, 1, 2, 2, 2, 3, 4)
    plane = (side * block**plane_power for side in (between(rng, 1, 3), length(rng)))
    channels = pick(rng, 1, 3, length(rng)) * block**depth_power
    keys = image_keys(rng, batch_size(rng), *plane, channels)
    return keys | {"block": block, "order": pick(rng, "dcr", "crd")}


KEYS = {
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
    "split": _split,
    "unstack": _unstack,
    "broadcast": _broadcast,
    "pad": _pad,
    "gather": _gather,
    "gather_nd": _gather_nd,
    "resize": _resize,
    "depth_to_space": lambda rng, dtype: _blocks(rng, 0, 2),
    "space_to_depth": lambda rng, dtype: _blocks(rng, 1, 0),
}
