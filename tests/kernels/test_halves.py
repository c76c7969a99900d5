"""float16 arithmetic: its stated errors, and the same bits where it was not asked for."""

import re

import numpy as np
import pytest
from support.cases import assert_all_right, case
from support.llvmpipe import llvmpipe

from tilewright.codegen.lower import listing
from tilewright.measure.candidates import measure
from tilewright.measure.harness.tasks import Settings
from tilewright.targets import resolve_target

NATIVE = "aarch64:cortex-a76"
GPUS = (
    pytest.param(name, marks=pytest.mark.slow) for name in ("opencl", "opencl:mali-g57", "llvmpipe")
)
TARGETS = NATIVE, "host", *GPUS
HALF = {"dtype": "float16", "compute": "float16"}
SUMS = HALF | {"accumulate": "float16"}
EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)
ULPS = {
    "leaky_relu": 1.5,
    "hard_swish": 2.5,
    "sigmoid": 3,
    "tanh": 3,
    "gelu": 5,
    "gelu_tanh": 5,
    "silu": 7,
    "hard_sigmoid": 2,
}


def target_and_device(name):
    return llvmpipe() if name == "llvmpipe" else (resolve_target(name), None)


def outputs(cases, target, device=None):
    return [r.output for r in measure(cases, target, device, Settings(keep_outputs=True))]


def error(kernel, got):
    want = kernel.node.operator.reference(*kernel.inputs)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.parametrize("name", TARGETS)
@np.errstate(all="ignore")
def test_activations_of_every_half(name):
    (target, device), x = target_and_device(name), EVERY_HALF
    cases = [case(target, "unary", {}, inputs=[x], input=x.shape, function=f, **HALF) for f in ULPS]
    for kernel, got in zip(cases, outputs(cases, target, device), strict=True):
        function, want = kernel.node.operator.function, kernel.node.operator.reference(x)
        size = np.minimum(abs(want), 2**15)
        if function in ("gelu", "gelu_tanh", "silu"):
            size = np.where(x < -1, 0.25, size)
        size = np.full_like(size, 0.5) if function == "hard_sigmoid" else size
        ulps = (abs(got - want) / np.spacing(size.astype(np.float16)))[np.isfinite(want)]
        assert ulps.max() <= ULPS[function], function
        is_limit = ~np.isfinite(x) | ((abs(x) > 21) & (function != "leaky_relu"))
        np.testing.assert_array_equal(got[is_limit], want[is_limit].astype(np.float16), function)


@pytest.mark.parametrize("name", TARGETS)
def test_softmax_of_masks_extremes_and_many_small_shares(name):
    (target, device), x = target_and_device(name), np.random.default_rng(0).normal(0, 3, (5, 1003))
    x[0, 7:], x[1], x[2, 1:], x[3, 500] = -np.inf, -65504, -11, np.nan
    x[1, :3], x[2, 0] = 65504, 0
    inputs = [x.astype(np.float16)]
    cases = [
        case(target, "softmax", {}, inputs=inputs, input=x.shape, beta=beta, **HALF)
        for beta in (1.0, 0.3)
    ]
    for kernel, got in zip(cases, outputs(cases, target, device), strict=True):
        want = kernel.node.operator.reference(*inputs)
        np.testing.assert_allclose(got, want, rtol=1e-2, atol=2**-23)
        np.testing.assert_allclose(got.sum(1, dtype=float), want.sum(1), rtol=2e-3)
        assert not got[0, 7:].any()


@pytest.mark.slow
@np.errstate(all="ignore")
def test_one_operation_needs_no_conversion_and_keeps_its_bits():
    target, rng = resolve_target(NATIVE), np.random.default_rng(0)
    pair = [rng.permutation(EVERY_HALF)[:8191] for _ in range(2)]
    keys = {"dtype": "float16", "a": (8191,), "b": (8191,)}
    functions = "add", "subtract", "multiply", "divide", "minimum", "prelu", "less"
    cases = [case(target, "binary", {}, inputs=pair, function=f, **keys) for f in functions]
    clamped = {"function": "add", "activation": "clamp", "clamp": (-0.1, 1e5)}
    cases.append(case(target, "binary", {}, inputs=pair, **keys, **clamped))
    step = {"op": "binary", **keys}
    steps = [step | {"function": "multiply"}, step | {"function": "add", "reads": [0, "a"]}]
    cases.append(case(target, "fused", {}, inputs=pair, steps=steps))
    for kernel, got in zip(cases, outputs(cases, target), strict=True):
        np.testing.assert_array_equal(got, kernel.node.operator.reference(*pair).astype(got.dtype))
        assert "fcvt" not in listing(kernel.node, target, kernel.config).code


def test_an_activation_fills_its_lanes():
    target = resolve_target(NATIVE)
    kernel = case(target, "gemm", {}, m=24, n=32, k=200, bias=True, activation="silu", **SUMS)
    assert not re.search(r"fcvt|fdiv|\.4[sh]", listing(kernel.node, target, kernel.config).code)


def test_the_error_of_a_sum_does_not_grow_with_its_length():
    """A running sum of these positive terms would be off by 1% at 1,000 and by 80% at 20,000."""
    target, rng, cases = resolve_target(NATIVE), np.random.default_rng(0), []

    def add(op, config, shapes, **keys):
        inputs = [rng.uniform(0, 1, shape).astype(np.float16) for shape in shapes]
        cases.append(case(target, op, config, None, True, inputs, **keys, **SUMS))

    for k, config in (
        (1001, {}),
        (20_000, {}),
        (300, {"m0": 8, "n0": 16}),
        (1001, {"kc": 256}),
        (9001, {"transpose_rhs": True}),
    ):
        add("gemm", config, [(9, k), (k, 11), (11,)], m=9, n=11, k=k, bias=True)
    for channels, kernel in (17, 7), (50, 3), (300, 3):
        shapes = [(1, 5, 5, channels), (9, kernel, kernel, channels)]
        keys = {"input": shapes[0], "filters": 9, "kernel": kernel, "padding": "same"}
        add("conv2d", {"schedule": "contraction"}, shapes, **keys)
    for filters, stride in (9, 16), (8, 1):  # patches, and a stencil
        shapes = [(1, 3, 32, 32), (filters, 3, 16, 16)]
        keys = {"input": shapes[0], "layout": "NCHW", "filters": filters, "kernel": 16}
        config = {"schedule": "stencil" if stride == 1 else "contraction"}
        add("conv2d", config, shapes, stride=stride, **keys)
    results = assert_all_right(cases, target, keep_outputs=True)
    assert max(error(kernel, r.output) for kernel, r in zip(cases, results, strict=True)) < 2e-3


@pytest.mark.parametrize("name", [NATIVE, pytest.param("host", marks=pytest.mark.slow)])
def test_winograd_has_the_errors_that_are_stated(name):
    target, rng, cases, bounds = resolve_target(name), np.random.default_rng(0), [], []
    for side, kernel, stride, bound in (
        (4, 3, 1, 6e-3),
        (2, 3, 1, 2.2e-3),
        (2, 5, 1, 6e-3),
        (2, 3, 2, 2.2e-3),
    ):
        image = np.maximum(rng.normal(size=(1, 7, 9, 131)), 0)
        inputs = [image, rng.normal(0, 0.05, (11, kernel, kernel, 131))]
        keys = {"input": image.shape, "filters": 11, "kernel": kernel, "stride": stride}
        config, inputs = {"schedule": "winograd", "side": side}, [*map(np.float16, inputs)]
        cases.append(case(target, "conv2d", config, None, True, inputs, padding=1, **keys, **SUMS))
        bounds.append(bound)
    results = assert_all_right(cases, target, keep_outputs=True)
    errors = [error(kernel, r.output) for kernel, r in zip(cases, results, strict=True)]
    assert np.less(errors, bounds).all(), errors


def test_a_mean_neither_overflows_nor_drifts():
    target, rng, cases = resolve_target(NATIVE), np.random.default_rng(0), []
    for shape, scale in ((1, 24, 36, 19), 65504), ((2, 7, 13, 8), 1), ((1, 60, 60, 3), 1e-3):
        inputs = [(scale * rng.uniform(0.9, 1, shape)).astype(np.float16)]
        keys = {"input": shape, "axes": (1, 2), "function": "mean", **HALF}
        cases.append(case(target, "reduce", {}, None, True, inputs, **keys))
    results = assert_all_right(cases, target, keep_outputs=True)
    assert max(error(kernel, r.output) for kernel, r in zip(cases, results, strict=True)) < 5e-4


def test_winograd_sums_directly_in_views_and_before_an_epilogue():
    """Most tiles of a sparse image fail the outlier test, here against guard pages."""
    target, rng, shape = resolve_target(NATIVE), np.random.default_rng(0), (2, 9, 7, 11)
    image = rng.normal(size=shape) * (rng.random((*shape[:3], 1)) < 0.1)
    inputs = [*map(np.float16, [image, rng.normal(size=(11, 3, 3, 11))])]
    conv = {"op": "conv2d", "input": shape, "filters": 11, "kernel": 3, "padding": 1, **SUMS}
    cast = {"op": "cast", "input": shape, "dtype": "float16", "to": "float32", "reads": [0]}
    config, steps = (
        {"schedule": "winograd", "side": 4, "m0": 2},
        [conv | {"activation": "silu"}, cast],
    )
    assert_all_right([case(target, "fused", config, None, True, inputs, steps=steps)], target)
