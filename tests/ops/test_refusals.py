"""Keys that make no sense together are refused with the key, its value and what is accepted."""

import numpy as np
import pytest
from support.definitions import run_definition
from support.draw import assert_matches

from tilewright import Error
from tilewright.frontends import read_source

UNIT = {"scale": 1}
INT8 = {"dtype": "int8", "quant": {"input": UNIT, "weights": UNIT, "output": UNIT}}
BYTES = {"dtype": "int8", "quant": {"input": UNIT}}
IMAGE = {"input": [4, 8, 8, 6]}
GEMM = {"op": "gemm", "m": 2, "n": 3, "k": 4}
CONV = {"op": "conv2d", **IMAGE, "kernel": 3, "filters": 4}
IM2COL = {"op": "im2col", **IMAGE, "kernel": 3}
POOL = {"op": "pool2d", **IMAGE, "kernel": 2}
TO_BATCH = {"op": "space_to_batch", **IMAGE, "block": 2}
RUNTIME = TO_BATCH | {"block": "runtime"}
TO_SPACE = {"op": "batch_to_space", **IMAGE, "block": 2}
STACK = {"op": "stack", "input": [2, 3], "count": 2}


def quant(**all_qparams):
    return {"dtype": "int8", "quant": INT8["quant"] | all_qparams}


REDUCE = {"op": "reduce", "input": [4, 5], "axes": [1]}
SOFTMAX = {"op": "softmax", "input": [4, 5]}
SPREAD = {"op": "transposed_conv2d", "input": [1, 4, 4, 3], "filters": 2, "kernel": 3}

REFUSED = [
    (GEMM | {"quant": INT8["quant"]}, 'dtype = "float32"', '"int8" or "uint8"'),
    (GEMM | {"dtype": "int8"}, "quant.input is missing", "scale"),
    (GEMM | BYTES, "quant.weights is missing", "scale"),
    (GEMM | quant(input={"scale": 0}), "quant.input.scale = 0", "number"),
    (GEMM | quant(input={"scale": float("nan")}), "quant.input.scale = NaN", "number"),
    (GEMM | quant(input={"scale": [1, 2]}), "quant.input.scale = [1.0, 2.0]", "one number"),
    (GEMM | quant(weights={"scale": [1, 2]}), "quant.weights.scale = 2", "one for each"),
    (GEMM | quant(output=UNIT | {"zero_point": 128}), "zero_point = 128", "-128 to 127"),
    (GEMM | quant(output={"scale": 1e-6}), "quant.output.scale = 1e-06", "at most 65536"),
    (GEMM | INT8 | {"k": 131072}, "sum = 131072", "at most 131071"),
    (GEMM | INT8 | {"alpha": 2}, "alpha = 2.0", "no alpha"),
    (GEMM | INT8 | {"activation": "gelu"}, 'activation = "gelu"', '"relu6"'),
    (GEMM | INT8 | {"accumulate": "float16"}, 'accumulate = "float16"', "no accumulate"),
    (GEMM | {"requantize": "single"}, 'requantize = "single"', "no requantize"),
    (GEMM | INT8 | {"beta": 2, "bias": True}, "beta = 2.0", "no beta"),
    (GEMM | {"alpha": True}, "alpha = true", "finite"),
    (GEMM | quant(weights=UNIT | {"zero_point": [0, 1, 0]}), "zero_point = [0, 1, 0]", "integer"),
    (GEMM | {"alpha": 1e39}, "alpha = 1e+39", "finite"),
    (GEMM | {"activation": "clamp"}, "clamp is missing", "[low, high]"),
    (GEMM | {"activation": "clamp", "clamp": [1, 0]}, "clamp = [1.0, 0.0]", "low <= high"),
    (
        GEMM | {"activation": "clamp", "clamp": [float("nan"), 0]},
        "clamp = [NaN, 0.0]",
        "low <= high",
    ),
    (
        GEMM | {"activation": "clamp", "clamp": [0, float("nan")]},
        "clamp = [0.0, NaN]",
        "low <= high",
    ),
    (GEMM | {"activation": "relu", "clamp": [0, 1]}, "clamp = [0.0, 1.0]", "no clamp"),
    (GEMM | {"negative_slope": 0.2}, "negative_slope = 0.2", "no negative_slope"),
    (CONV | {"groups": 4}, "groups = 4", "a divisor of 6"),
    (CONV | {"groups": 3}, "groups = 3", "a divisor of 4"),
    (CONV | {"dilation": 4}, "kernel = [3, 3]", "[8, 8]"),
    (CONV | {"kernel": 257, "padding": "same"}, "kernel = [257, 257]", "at most 65536"),
    (CONV | {"stride": 0}, "stride = 0", "from 1"),
    (CONV | {"filters": 2**27}, "weights has shape", "at most 2147483647"),
    (IM2COL | BYTES | {"has_bias": True}, "has_bias = true", "no has_bias"),
    (POOL | {"kernel": "global", "padding": 1}, "padding = 1", "no padding"),
    (POOL | {"kind": "l2", "dtype": "float16", "accumulate": "float16"}, "accumulate = ", "no"),
    (POOL | BYTES | {"kind": "l2"}, 'kind = "l2"', '"average"'),
    (
        POOL | BYTES | {"kind": "average", "kernel": "global", "input": [1, 2048, 2048, 1]},
        'kernel = "global"',
        "at most 2097152",
    ),
    (POOL | {"input": [1, 1, 2**31 - 1, 1], "padding": 1}, "input = ", "at most 2147483647"),
    (TO_BATCH | {"block": 3}, "block = [3, 3]", "divides"),
    (TO_BATCH | {"output": [16, 4, 5, 6]}, "output = [16, 4, 5, 6]", "divided by the block"),
    (TO_BATCH | {"padding": "runtime", "output": [16, 3, 4, 6]}, "output = ", "the block"),
    (RUNTIME, "output is missing", "shape"),
    (RUNTIME | {"output": [18, 4, 4, 6]}, "output = [18, 4, 4, 6]", "a multiple of 4"),
    (RUNTIME | {"output": [16, 4, 4, 5]}, "output = [16, 4, 4, 5]", "as many"),
    (RUNTIME | {"output": [16, 4, 4, 6], "input": ["n", 8, 8, 6]}, "output = ", '"n*AREA"'),
    (RUNTIME | {"output": ["n", 4, 4, 6], "input": ["n", 8, 8, 6]}, "output = ", '"n*AREA"'),
    (TO_SPACE | {"block": 3}, "block = [3, 3]", "divides the batch"),
    (TO_SPACE | {"crop": 8}, "crop = 8", "[16, 16]"),
    (STACK | {"axis": -4}, "axis = -4", "-3 to 2"),
    (STACK | {"count": 65}, "count = 65", "up to 64"),
    (STACK | {"input": [1] * 6}, "input = ", "1 to 5"),
    (
        STACK | BYTES | {"quant": {"input": UNIT, "output": {"scale": 2}}},
        "quant.output = ",
        "input's",
    ),
    (REDUCE | {"axes": [2]}, "axes = 2", "-2 to 1"),
    (REDUCE | BYTES | {"function": "l2"}, 'function = "l2"', '"mean"'),
    (REDUCE | {"dtype": "int32", "function": "mean"}, 'function = "mean"', '"sum"'),
    (REDUCE | BYTES | {"input": [1, 2**24]}, "axes = [1]", "at most 4210751"),
    (
        REDUCE | BYTES | {"function": "max", "quant": {"input": UNIT, "output": {"scale": 2}}},
        "quant.output = ",
        "input's",
    ),
    (SOFTMAX | BYTES, "quant.output is missing", "scale = 0.00390625"),
    (SOFTMAX | BYTES | {"log": True}, "log = true", "no log"),
    (SOFTMAX | {"op": "layer_norm", "dtype": "int32"}, 'dtype = "int32"', '"float16"'),
    (SOFTMAX | {"op": "arg_max", "axis": -3}, "axis = -3", "-2 to 1"),
    (SPREAD | {"padding": 3}, "padding = 3", "[6, 6]"),
    (SPREAD | {"groups": 2}, "groups = 2", "a divisor of 3"),
]


@pytest.mark.parametrize(("table", "given", "accepted"), REFUSED)
def test_a_refusal_names_the_key_the_value_and_what_is_accepted(table, given, accepted):
    with pytest.raises(Error) as caught:
        read_source({"kernels": {"k": table}})
    problem, _, remedy = str(caught.value).partition("; accepted: ")
    assert given in problem
    assert accepted in remedy


@pytest.mark.parametrize(
    ("table", "extra"),
    [
        (GEMM, {"beta": 2}),
        (GEMM | INT8, {"beta": 0}),
        (GEMM | INT8, quant(weights=UNIT | {"zero_point": [0, 0, 0]})),
        (POOL | {"padding": 1}, {"count_padding": True}),
        (POOL | {"dtype": "float16"}, {"accumulate": "float16"}),
        (POOL | {"kernel": "global", "rounding": "ceil"}, {"stride": 3}),
        (POOL | {"dtype": "int8", "kind": "average", "padding": 2}, INT8),
        (IM2COL | {"dtype": "int8", "padding": 1}, INT8),
        (TO_BATCH | {"dtype": "int8", "padding": 1}, BYTES),
        (STACK, {"layout": "NCHW"}),
    ],
)
def test_a_harmless_key_is_accepted_and_changes_nothing(table, extra):
    bare, full = (
        n.operator for n in read_source({"kernels": {"a": table, "b": table | extra}}).nodes
    )
    arrays = bare.sample_inputs(np.random.default_rng(0), {})
    assert_matches(bare, run_definition(full, *arrays), bare.reference(*arrays))
    assert np.array_equal(full.reference(*arrays), bare.reference(*arrays))
    assert full.tolerance == bare.tolerance


def test_letter_case_does_not_matter():
    typed = POOL | {"layout": "nchw", "kernel": "Global", "kind": "L2", "dtype": "FLOAT16"}
    clean = POOL | {"layout": "NCHW", "kernel": "global", "kind": "l2", "dtype": "float16"}
    assert read_source({"kernels": {"k": typed}}) == read_source({"kernels": {"k": clean}})
