"""Functions whose polynomials must meet exact values, over the whole range of float32."""

import numpy as np
import pytest
from support.pointwise import ACTIVATION_ERROR, FLUSHED, whole_float_range

import tilewright
from tilewright.ops import Unary

FUNCTIONS = "sin", "cos", "tanh", "erf"
OTHER_TARGETS = [pytest.param(t, marks=pytest.mark.slow) for t in ("x86-64", "aarch64", "opencl")]


@pytest.mark.parametrize("target", ["host", *OTHER_TARGETS])
def test_they_are_accurate_and_stay_within_one(target, tmp_path):
    """The floats beside multiples of π/2 are where a sine is nearest to 0 and to 1."""
    peaks = (np.arange(-6000, 6000) * (np.pi / 2)).astype(np.float32)
    beside = [np.nextafter(peaks, np.float32(end)) for end in (-np.inf, np.inf)]
    x = np.concatenate([whole_float_range(200_000), peaks, *beside])
    kernels = {name: Unary(input=x.shape, function=name) for name in FUNCTIONS}
    library = tilewright.build({"kernels": kernels}, target, out=tmp_path)
    results = {name: library[name](x) for name in FUNCTIONS}
    for name, got in results.items():
        np.testing.assert_allclose(got, kernels[name].reference(x), ACTIVATION_ERROR, FLUSHED)
        assert np.nanmax(abs(got)) == 1, name
    assert (results["cos"][abs(x) < 1e-4] == 1).all()
    assert all((results[name][x >= 9] == 1).all() for name in ("tanh", "erf"))
