"""The generators for compressed weights."""

from support.chance import between, flip, length, pick


def _weights(rng, b_dtypes):
    keys = {"n": pick(rng, length(rng), between(rng, 41, 70)), "b_dtype": pick(rng, *b_dtypes)}
    keys["k"] = pick(rng, length(rng), between(rng, 41, 300), 64, 192, between(rng, 1000, 1200))
    if "int" in keys["b_dtype"]:
        keys |= {"b_scale": pick(rng, None, "float32", "float32", "float16")}
        keys |= {"b_zero_point": flip(rng, 0.3)}
        keys["block"] = pick(rng, None, 16, 32, 32, 48, 128) if keys["b_scale"] else None
    return keys


def _gemm(rng, dtype):
    is_byte = "int" in dtype
    quantizes = not is_byte and flip(rng)
    floats = () if is_byte or quantizes else ("float16", "float32")
    keys = _weights(rng, ("uint4", "uint4", "int8", "int8", *floats))
    keys |= {"m": pick(rng, 1, length(rng), between(rng, 41, 150), "m"), "quantize_a": quantizes}
    keys |= {"batch": pick(rng, None, None, None, 2, "batch"), "bias": flip(rng)}
    keys["reduce_range"] = keys["b_dtype"] == "int8" and flip(rng)
    if is_byte:
        keys["a_scale"] = pick(rng, None, None, "tensor", "row")
        keys["a_zero_point"] = pick(rng, "tensor", "row", *[None] * (dtype == "int8"))
    is_small = keys.get("a_scale") or not is_byte
    return keys | {"to": pick(rng, None, None, "float32", *["float16"] * bool(is_small))}


def _gather(rng, dtype):
    keys = _weights(rng, ("uint4", "uint4", "int8", "float16", "float32"))
    return keys | {"m": pick(rng, 1, length(rng), "m"), "index_dtype": pick(rng, "int32", "int64")}


def _quantize_by(rng, dtype):
    shape = [length(rng), length(rng)]
    each = ([1], [1], [shape[0], 1], shape[1:])
    keys = {"scale": pick(rng, *each), "zero_point": pick(rng, *each)}
    return keys | {"input": shape, "to": pick(rng, "int8", "uint8")}


KEYS = {"quantize_by": _quantize_by, "compressed_gemm": _gemm, "compressed_gather": _gather}
