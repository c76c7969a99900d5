"""Random keys for the pointwise operators."""

from typing import get_args

import numpy as np
from support.chance import ACTIVATIONS, CLAMPS, between, flip, length, pick, qparams

from tilewright.ir.fields import ALL_TYPES, BYTES, FLOATS
from tilewright.ops import binary, unary


def _shape(rng):
    return [*between(rng, 1, 4, between(rng, 0, 3)), length(rng) * pick(rng, 1, 1, 3)]


def _broadcasting(rng, *names):
    """One input has the whole shape. The others may lack axes, or have axes of 1."""
    shape = _shape(rng)
    parts = [
        [size if flip(rng) else 1 for size in shape[rng.integers(len(shape)) :]] for _ in names
    ]
    whole = pick(rng, *names)
    return {
        n: shape if n == whole or flip(rng, 0.3) else p for n, p in zip(names, parts, strict=True)
    }


def _qparams(rng, dtype, spread=128):
    """A power of two makes ties."""
    return qparams(rng, dtype, pick(rng, 2**-4, 2**-5, *rng.uniform(0.01, 0.1, 4).tolist()), spread)


def _curve(rng, name):
    if name == "clamp":
        return {"clamp": [pick(rng, -rng.uniform(0.2, 3), -np.inf), rng.uniform(0.2, 3)]}
    return {"negative_slope": rng.uniform(-0.5, 1.5)} if name == "leaky_relu" else {}


def _unary(rng, dtype):
    is_quantized = dtype in BYTES and flip(rng, 0.8)
    if is_quantized or dtype in FLOATS:
        shaped = "clamp", "leaky_relu", "selu"
        function = pick(rng, *(shaped if flip(rng, 0.2) else get_args(unary.FloatFunction)))
    else:
        function = "not" if dtype == "bool" else pick(rng, "not", *get_args(unary.IntegerFunction))
    keys = {"input": _shape(rng), "function": function, **_curve(rng, function)}
    if function in ("hard_sigmoid", "selu") and flip(rng, 0.7):
        keys |= {"alpha": rng.uniform(0.1, 2), "beta": rng.uniform(0.1, 1)}
    if is_quantized:
        keys["quant"] = {"input": _qparams(rng, dtype), "output": _qparams(rng, dtype, 40)}
        keys["requantize"] = pick(rng, "double", "float")
    return keys


def _binary(rng, dtype):
    keys, functions = _broadcasting(rng, "a", "b"), get_args(binary.IntegerFunction)
    if dtype in BYTES and flip(rng, 0.8):
        keys["quant"] = {name: _qparams(rng, dtype, 60) for name in ("input", "other", "output")}
        keys["requantize"] = pick(rng, "double", "float")
        functions = [*get_args(binary.FixedPoint), *["add", "subtract"] * 3]
        functions += ["divide"] * (keys["requantize"] == "float")
    elif dtype in (*FLOATS, "bool"):
        functions = get_args(binary.Logic if dtype == "bool" else binary.FloatFunction)
    function = keys["function"] = pick(rng, *functions)
    if function in ("minimum", "maximum") and keys.get("requantize") == "double":
        keys["quant"] = {"input": keys["quant"]["input"]}
    if dtype != "bool" and function not in get_args(binary.Comparison) and flip(rng):
        choices = (*ACTIVATIONS, *["leaky_relu"] * 3) if dtype in FLOATS else CLAMPS
        keys["activation"] = pick(rng, *choices)
        keys |= _curve(rng, keys["activation"])
    return keys


def _cast(rng, dtype):
    alike = {"float32": "int32", "int32": "float32", "int8": "uint8"}.get(dtype)
    keys = {"input": _shape(rng), "to": pick(rng, *ALL_TYPES)}
    return keys | ({"to": alike, "keep_bits": True} if alike and flip(rng, 0.2) else {})


def _random(rng, dtype):
    keys = {"distribution": pick(rng, "uniform", "normal"), "stream": between(rng, 0, 2**32 - 1)}
    return {"shape": _shape(rng), **keys}


def _quantize(rng, dtype):
    to = pick(rng, *BYTES)
    quant = {"output": _qparams(rng, to)}
    quant |= {"input": _qparams(rng, dtype)} if dtype in BYTES else {}
    return {"input": _shape(rng), "to": to, "quant": quant, "rounding": pick(rng, "away", "even")}


def _dequantize(rng, dtype):
    return {
        "input": _shape(rng),
        "to": pick(rng, *FLOATS),
        "quant": {"input": _qparams(rng, dtype)},
    }


def _lookup(rng, dtype):
    """From noise to the smooth tables that kernels compress, and to mere clamps."""
    to, x = pick(rng, *BYTES), np.arange(256)
    line = (x - rng.uniform(0, 256)) * rng.uniform(-3, 3)
    curve = pick(rng, line, line, line * np.tanh(line / 40), x - 128.0, rng.uniform(-128, 128, 256))
    noise = rng.uniform(0, pick(rng, 0, 0, 1, 3), 256)
    table = np.floor(curve + noise).clip(pick(rng, -128, -90), 127) + 128 + np.iinfo(to).min
    return {"input": _shape(rng), "to": to, "table": table.astype(int).tolist()}


def _batch_norm(rng, dtype):
    shape = _shape(rng)
    axis = between(rng, -len(shape), len(shape) - 1)
    return {"input": shape, "axis": axis, "epsilon": pick(rng, 1e-5, 0.25)}


KEYS = {
    "unary": _unary,
    "binary": _binary,
    "select": lambda rng, dtype: _broadcasting(rng, "condition", "a", "b"),
    "cast": _cast,
    "random": _random,
    "quantize": _quantize,
    "dequantize": _dequantize,
    "lookup": _lookup,
    "batch_norm": _batch_norm,
}
