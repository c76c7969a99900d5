"""Inputs on which rounding errors add up rather than cancel."""

import numpy as np
import pytest
from support.cases import assert_all_right, case

from tilewright.targets import resolve_target


@pytest.mark.parametrize("name", ["aarch64", "host", "opencl"])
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
