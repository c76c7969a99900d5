"""Pointwise operators, element by element, on the values that random samples miss."""

import re
from functools import cache
from itertools import product
from typing import get_args

import numpy as np
import pytest
from support.cases import case
from support.definitions import run_definition
from support.pointwise import (
    ACTIVATION_ERROR,
    FLUSHED,
    hard_sums,
    requantizing_arguments,
    requantizing_gemm,
    whole_float_range,
)

import tilewright
from tilewright import Error
from tilewright.codegen.lower import listing
from tilewright.ir.fields import ALL_TYPES
from tilewright.ops import OPERATORS, Binary, Cast, Quantize, Select, Unary, binary, unary
from tilewright.ops.arithmetic.steps import every_byte
from tilewright.targets import resolve_target

SPECIAL = [
    0,
    1,
    0.5,
    1.5,
    2,
    2.5,
    3,
    0.49999997,
    127.5,
    255.5,
    2**31,
    2**63,
    1e-40,
    1e30,
    np.inf,
    np.nan,
]
FLOATS = np.float32([*SPECIAL, *np.negative(SPECIAL, dtype=np.float32)])
SCALES = [(0.0231, 0.0417, 0.0529), (0.07, 0.05, 0.1), (2**-4, 2**-4, 2**-3), (0.1, 1e-4, 0.003)]


def edges(dtype):
    if dtype == "bool":
        return np.arange(32) % 3 == 0
    if "float" in dtype:
        with np.errstate(over="ignore"):
            return FLOATS.astype(dtype)
    limits, small = np.iinfo(dtype), np.arange(-14, 14).astype(dtype)
    return np.array([limits.min, limits.min + 1, limits.max - 1, limits.max, *small], dtype)


def all_qparams(dtype, scales, names=("input", "other", "output")):
    middle = 128 * (dtype == "uint8")
    triples = zip(names, scales, (-9, 20, 3), strict=False)
    return {name: {"scale": scale, "zero_point": middle + z} for name, scale, z in triples}


def pairs(values, function, **keys):
    count = len(values)
    operator = Binary(a=(count, 1), b=(count,), dtype=values.dtype.name, function=function, **keys)
    return operator, [values[:, None], values]


def each(kind, values, **keys):
    return kind(input=values.shape, dtype=values.dtype.name, **keys), [values]


def float_cases():
    x = np.concatenate([whole_float_range(8160), FLOATS])
    for function in get_args(unary.FloatFunction):
        yield each(Unary, x, function=function, clamp=(-2, 0.5) if function == "clamp" else None)
    for function in get_args(binary.FloatFunction):
        yield pairs(FLOATS, function)
    for function in "add", "less", "maximum":
        yield pairs(edges("float16"), function)


def integer_cases():
    for function, dtype in product(get_args(binary.IntegerFunction), ("int32", "int64", "uint8")):
        yield pairs(edges(dtype), function)
    for function, dtype in product(
        ("negative", "abs", "sign", "relu6"), ("int8", "uint8", "int64")
    ):
        yield each(Unary, edges(dtype), function=function)
    for function in get_args(binary.Logic):
        yield pairs(edges("bool"), function)
    for dtype, to in product(ALL_TYPES, repeat=2):
        yield each(Cast, edges(dtype), to=to)
    for dtype in ALL_TYPES:
        operator = Select(condition=(32,), a=(32, 1), b=(32,), dtype=dtype)
        yield operator, [edges("bool"), edges(dtype)[:, None], edges(dtype)]


def quantized_cases():
    for number, (scales, rule) in enumerate(product(SCALES, ("double", "float"))):
        dtype = "uint8" if number % 3 else "int8"
        values, keys = every_byte(dtype), {"requantize": rule, "quant": all_qparams(dtype, scales)}
        for function in "add", "subtract", "multiply", "squared_difference", "prelu", "less":
            yield pairs(values, function, **keys)
        keys["quant"] = all_qparams(dtype, scales, ("input", "output"))
        for function in "relu6", "sigmoid":
            yield each(Unary, values, function=function, **keys)
        keys = {"to": dtype, "rounding": "away" if rule == "double" else "even"}
        yield each(Quantize, values, quant=all_qparams(dtype, scales, ("input", "output")), **keys)
        ties = np.arange(-1008, 1008, dtype=np.float32) / 4 * np.float32(scales[0])
        quant = all_qparams(dtype, scales, ["output"])
        yield each(Quantize, np.concatenate([ties, FLOATS]), quant=quant, **keys)


@cache
def all_cases():
    return [*float_cases(), *integer_cases(), *quantized_cases()]


@np.errstate(all="ignore")
def assert_each_is_right(operator, arrays, got):
    want = operator.reference(*arrays).astype(operator.output().dtype)
    assert got.dtype == want.dtype
    if want.dtype == "bfloat16":
        got, want = got.astype(np.float32), want.astype(np.float32)
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, err_msg=repr(operator))
        return
    # These are exponentials of a rounded number, whose error grows with its size.
    is_steep = getattr(operator, "function", None) in ("gelu", "gelu_tanh", "power")
    steepness = np.nan_to_num(abs(np.log(abs(want))), posinf=0) * 2.0**-22 * is_steep
    # A line's zero is only as near as its terms' rounding.
    floor = 6e-8 if getattr(operator, "function", None) == "hard_sigmoid" else FLUSHED
    close = np.isclose(got, want, rtol=ACTIVATION_ERROR + steepness, atol=floor, equal_nan=True)
    wrong = [np.broadcast_to(x, want.shape)[~close][:4] for x in (*arrays, got, want)]
    assert close.all(), (operator, wrong)


def test_the_definitions():
    for operator, arrays in all_cases():
        assert_each_is_right(operator, arrays, run_definition(operator, *arrays))


def assert_kernels_are_right(cases, target, folder):
    tables = {
        f"k{i}": {"op": op.op, **op.model_dump(mode="json", exclude_defaults=True)}
        for i, (op, _) in enumerate(cases)
    }
    library = tilewright.build({"kernels": tables}, target, out=folder / "library")
    for i, (operator, arrays) in enumerate(cases):
        assert_each_is_right(operator, arrays, library[f"k{i}"](*arrays))


@pytest.mark.parametrize(("start", "target"), [*enumerate(["host", "aarch64", "opencl"])])
def test_some_kernels(start, target, tmp_path):
    assert_kernels_are_right(all_cases()[start::11], target, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["host", "x86-64", "aarch64", "aarch64:cortex-a76", "opencl"])
def test_all_kernels(target, tmp_path):
    assert_kernels_are_right(all_cases(), target, tmp_path)


def test_what_c_leaves_undefined():
    a, b = np.int32([7, -7, -(2**31), 5]), np.int32([-2, 2, -1, 0])
    for function, want in [
        ("divide", [-3, -3, -(2**31), 0]),
        ("floor_divide", [-4, -4, -(2**31), 0]),
        ("floor_modulo", [-1, 1, 0, 0]),
    ]:
        operator = Binary(a=(4,), b=(4,), dtype="int32", function=function)
        assert operator.reference(a, b).tolist() == want
    floats = np.float32([np.nan, -np.inf, 3e9, -1.9])
    assert Cast(input=(4,), to="int32").reference(floats).tolist() == [0, -(2**31), 2**31 - 1, -1]


@pytest.mark.parametrize(
    ("name", "widening", "others"),
    [
        ("aarch64", r"\bsm(ull|lal)", r"\b(mul|mla|\w*dmulh)\s+v"),
        ("x86-64:haswell", "vpm(addwd|ullw)", "vpmul[dl][dq]"),
    ],
)
def test_a_quantized_sum_takes_only_short_multiplications(name, widening, others):
    target = resolve_target(name)
    keys = {"a": (1024,), "b": (1024,), "dtype": "int8", "quant": all_qparams("int8", SCALES[0])}
    kernel = case(target, "binary", {"vectors": 1}, function="add", **keys)
    text = listing(kernel.node, target, kernel.config).code
    # For each input, a vector of bytes makes four of int32 and two of int16.
    assert (len(re.findall(widening, text)), re.findall(others, text)) == (2 * (4 + 2), [])


def test_the_nearest_rule_is_a_float64_product():
    rng = np.random.default_rng(0)
    scales = [*np.exp(rng.uniform(-9, 3, 500)).tolist(), 0.25, 2**-9, 0.1, 1, 1e-12]
    operator = requantizing_gemm(scales, "nearest")
    arrays = requantizing_arguments(operator, hard_sums(rng, scales, 1000))
    assert np.array_equal(run_definition(operator, *arrays), operator.reference(*arrays))


ONE = {"input": {"scale": 1}}
PAIR = {"op": "binary", "a": [2, 3], "b": [3], "function": "add"}
BYTES = PAIR | {"dtype": "int8", "quant": ONE}
ALONE = {"op": "unary", "input": [3], "function": "exp"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (PAIR | {"b": [2]}, "does not broadcast"),
        (PAIR | {"function": "xor"}, "not defined for float32"),
        (PAIR | {"function": "less", "activation": "relu"}, "the result is bool"),
        (PAIR | {"dtype": "int32", "activation": "tanh"}, "no exact form"),
        (BYTES | {"function": "divide"}, "not defined for quantized int8"),
        (BYTES | {"function": "minimum", "quant": ONE | {"other": {"scale": 2}}}, "not rescale"),
        (BYTES | {"quant": ONE | {"weights": {"scale": 2}}}, "has no weights"),
        (BYTES | {"quant": ONE | {"output": {"scale": 1e-30}}}, "would be scaled by"),
        (ALONE | {"dtype": "int8"}, "not defined for int8"),
        (ALONE | {"alpha": 2}, "exp has none"),
        (ALONE | {"function": "clamp"}, "clamp is missing"),
        ({"op": "quantize", "input": [3], "to": "int8", "quant": ONE}, "quant.output"),
        ({"op": "cast", "input": [3], "to": "int32", "dtype": "int8", "quant": ONE}, "as they are"),
        ({"op": "batch_norm", "input": [3], "axis": 1}, "there are 1 axes"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(Error, match=message):
        OPERATORS[keys["op"]](**{key: value for key, value in keys.items() if key != "op"})
