"""8-bit arithmetic whose kernels take a shortcut, on every input at which that could differ."""

import numpy as np
import pytest
from support.cases import assert_all_right

from tilewright.ir import Node
from tilewright.measure.candidates import Case
from tilewright.ops import Binary, Quantize
from tilewright.ops.binary import _in_fixed_point
from tilewright.targets import resolve_target

TARGETS = ["host", "aarch64", pytest.param("opencl", marks=pytest.mark.slow)]


def drawn(function, dtype, seed):
    rng, middle = np.random.default_rng(seed), 128 * (dtype == "uint8")
    quant = {
        name: {"scale": rng.uniform(0.02, 0.1), "zero_point": middle + rng.integers(-128, 128)}
        for name in ("input", "other", "output")
    }
    keys = {"function": function, "dtype": dtype, "quant": quant, "requantize": "float"}
    return Binary(a=(256, 1), b=(256,), **keys)


@pytest.mark.parametrize("name", TARGETS)
def test_every_pair_of_bytes_with_and_without_exceptions(name):
    cases = []
    for function, dtype, seed in (
        ("add", "int8", 66),
        ("subtract", "uint8", 26),
        ("multiply", "int8", 298),
    ):
        operators = drawn(function, dtype, 0), drawn(function, dtype, seed)
        assert [bool(_in_fixed_point(each).exceptions) for each in operators] == [False, True]
        values = np.arange(256).astype(dtype)
        cases += [Case(Node("k", each), inputs=[values[:, None], values]) for each in operators]
    assert_all_right(cases, resolve_target(name))


@pytest.mark.parametrize("name", TARGETS)
def test_quantizing_next_to_every_tie(name):
    cases, scales = [], np.float32([0.0123, 1 / 255, 2**-5, 7e-30, 0.01])
    for scale, zero_point, rounding in zip(
        scales, [-128, 127, 3, 0, -5], ["even"] * 3 + ["away"] * 2, strict=True
    ):
        ties = ((np.arange(-260, 260) + 0.5) * scale).astype(np.float32)
        near = (ties.view(np.int32)[:, None] + np.arange(-8, 9, dtype=np.int32)).view(np.float32)
        x = np.append(near, np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 0, 1e-45]))
        quant = {"output": {"scale": scale, "zero_point": zero_point}}
        operator = Quantize(input=x.shape, to="int8", quant=quant, rounding=rounding)
        cases.append(Case(Node("kernel", operator), inputs=[x]))
    assert_all_right(cases, resolve_target(name))
