"""Pooling on CPUs, on the values that its shortcuts could get wrong."""

import numpy as np
import pytest
from support.cases import assert_all_right, case, quantized

from tilewright.targets import resolve_target

TARGETS = ("host", "aarch64:cortex-a76")


@pytest.mark.parametrize("name", TARGETS)
def test_a_nan_at_any_tap_wins_the_maximum(name):
    """Each channel has its NaN, of either sign, at another place among infinities."""
    rng, target = np.random.default_rng(0), resolve_target(name)
    image = rng.choice([-np.inf, -np.inf, -2, -1, 2, np.inf], (1, 3, 17, 51))
    image.reshape(51, 51)[np.diag_indices(51)] = rng.choice([np.nan, -np.nan], 51)
    images = [
        ("NHWC", image.astype(np.float16)),
        ("NCHW", image.transpose(0, 3, 1, 2).astype(np.float32, order="C")),
    ]
    cases = []
    for layout, x in images:
        keys = {"input": x.shape, "dtype": x.dtype.name, "layout": layout, "padding": "same"}
        cases.append(case(target, "pool2d", {"vectors": 1}, inputs=[x], kernel=3, stride=2, **keys))
    assert_all_right(cases, target)


@pytest.mark.parametrize("name", TARGETS)
def test_averages_of_every_total(name):
    """Up to 128 bytes are summed in 16 bits, and some of those sums are divided in 16 bits too."""
    target, cases = resolve_target(name), []
    for dtype, count, zero_point in ("uint8", 6, 255), ("int8", 128, -128), ("uint8", 130, 128):
        totals = np.arange(255 * count + 1)
        image = (totals + np.arange(count)[:, None]) // count + np.iinfo(dtype).min
        keys = quantized(dtype) | {"kind": "average", "kernel": "global"}
        keys["quant"]["input"]["zero_point"] = zero_point
        x = image.astype(dtype)[None, None]
        cases.append(case(target, "pool2d", {}, inputs=[x], input=x.shape, **keys))
    assert_all_right(cases, target)
