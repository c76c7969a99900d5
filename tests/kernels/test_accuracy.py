"""Inputs on which rounding errors add up rather than cancel."""

import numpy as np
import pytest
from support.cases import assert_all_right, case
from support.pointwise import beside_every_tie

from tilewright.targets import resolve_target


@pytest.mark.parametrize(
    "name", ["aarch64", "host", pytest.param("opencl", marks=pytest.mark.slow)]
)
def test_the_average_of_a_large_flat_image(name):
    target, keys = resolve_target(name), {"kind": "average", "kernel": "global"}
    cases = [
        case(
            target,
            "pool2d",
            {},
            None,
            is_strided,
            [np.full(shape, 0.1, "float32")],
            input=shape,
            layout=layout,
            **keys,
        )
        for layout, shape in [("NHWC", (1, 513, 513, 5)), ("NCHW", (1, 3, 1000, 1000))]
        for is_strided in (False, True)
    ]
    assert_all_right(cases, target)


@pytest.mark.parametrize("side", [2, 4])
def test_winograd_on_positive_inputs_and_many_channels(side):
    target, rng = resolve_target("host"), np.random.default_rng(0)
    inputs = [rng.uniform(0, 6, (1, 8, 8, 1024)), rng.normal(0, 1, (16, 3, 3, 1024))]
    inputs = [array.astype("float32") for array in inputs]
    config, keys = (
        {"schedule": "winograd", "side": side},
        {"filters": 16, "kernel": 3, "padding": 1},
    )
    assert_all_right(
        [case(target, "conv2d", config, inputs=inputs, input=(1, 8, 8, 1024), **keys)], target
    )


@pytest.mark.parametrize(
    "name", [pytest.param("host", marks=pytest.mark.slow), "aarch64:cortex-a76", "opencl"]
)
def test_nearest_rounding_of_small_factors_is_exact(name):
    """No multiplier of 31 bits is right for all of these, nor any at all for the last, 1/98."""
    target, scales = resolve_target(name), np.float32([2.1e-6, 3.3e-5, 1.7e-4, 0.3, 1])
    quant = {"input": {"scale": 1}, "weights": {"scale": scales.tolist()}}
    quant["output"] = {"scale": 98, "zero_point": 9}
    sums = beside_every_tie(scales.astype(float) / 98)
    keys = {"dtype": "int8", "quant": quant, "requantize": "nearest", "bias": "matrix"}
    inputs = [np.zeros((len(sums), 1), np.int8), np.zeros((1, 5), np.int8), sums]
    kernel = case(target, "gemm", {}, inputs=inputs, m=len(sums), n=5, k=1, **keys)
    assert kernel.node.operator.tables().keys() >= {"remainders", "limits"}
    assert_all_right([kernel], target)
