"""GEMM and convolution on a CPU: Winograd's forms, the ways to hold weights, and views."""

import random
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
from support.cases import assert_all_right, case, quantized
from support.draw import draw_operator
from support.viewed import Viewed, draw_views

from tilewright import Error
from tilewright.ir import Node
from tilewright.measure.candidates import Case
from tilewright.schedules import Space
from tilewright.targets import resolve_target

WINOGRAD = {"schedule": "winograd", "m0": 3, "n0": 8, "mc": 8, "nc": 32}


@pytest.fixture(params=["aarch64", "x86-64:x86-64-v3"])
def target(request):
    return resolve_target(request.param)


def test_winograd_with_strides_dilations_and_integers(target):
    forms = [
        (2, {"input": (1, 9, 12, 5), "stride": 2, "padding": "same", "activation": "tanh"}),
        (2, {"input": (2, 8, 7, 17), "stride": 2, **quantized("uint8", 11)}),
        (4, {"input": (1, 13, 10, 3), "dilation": (3, 2), "padding": "same", "activation": "silu"}),
        (2, {"input": (1, 3, 9, 9), "dilation": 2, "layout": "NCHW", **quantized("uint8", 11)}),
        (2, {"input": (1, 7, 10, 9), "kernel": 5, "padding": (2, 1, 0, 2)}),
        (4, {"input": (1, 7, 13, 19), "padding": (0, 3, 2, 1), **quantized("int8", 11)}),
    ]
    common = {"filters": 11, "kernel": 3, "bias": True}
    cases = [
        case(target, "conv2d", WINOGRAD | {"side": side}, None, is_strided, **common | keys)
        for (side, keys), is_strided in zip(forms, cycle([False, True]))
    ]
    assert_all_right([*cases, with_residual(target)], target)


def with_residual(target):
    """Its squares overhang the residual on two sides."""
    shape = (1, 5, 7, 8)
    conv = {"op": "conv2d", "input": shape, "filters": 8, "kernel": 3, "padding": "same"}
    add = {"op": "binary", "function": "add", "a": shape, "b": shape, "reads": [0, "extra0"]}
    return case(target, "fused", WINOGRAD | {"side": 4}, steps=[conv, add])


def farthest_from_zero(target, side, channels, inputs=None):
    """Each product can be 255·255, and the largest sum becomes 100."""
    scale = 9 * channels * 255**2 / 100
    quant = {
        "input": {"scale": 1.0, "zero_point": -128},
        "weights": {"scale": 1.0, "zero_point": 127},
        "output": {"scale": scale},
    }
    keys = {"input": (1, 6, 18, channels), "filters": 8, "kernel": 3, "quant": quant}
    return case(target, "conv2d", WINOGRAD | {"side": side}, inputs=inputs, dtype="int8", **keys)


def test_integer_winograd_is_exact_up_to_its_limit(target):
    rng, cases = np.random.default_rng(0), []
    image, weights = (rng.choice([-128, 127], (*s, 1)) for s in [(1, 6, 18), (8, 3, 3)])
    image[:, :, :6], weights[0] = 127, -128
    for side, channels in (4, 57), (2, 917):
        inputs = [np.repeat(array, channels, axis=-1).astype(np.int8) for array in (image, weights)]
        cases.append(farthest_from_zero(target, side, channels, inputs))
        with pytest.raises(Error, match=r"config\.(side|schedule) = "):
            farthest_from_zero(target, side, channels + 1)
    assert_all_right(cases, target)


def test_a_batch_is_not_taken_for_an_images_rows(target):
    keys = {"input": (8, 1, 12, 16), "filters": 16, "kernel": 3, "padding": "same"}
    assert "winograd" not in Space(case(target, "conv2d", {}, **keys).node, target).schedules


@pytest.mark.parametrize("name", ["aarch64", "aarch64:cortex-a710", "x86-64:x86-64-v3"])
def test_narrow_weights_in_prefetched_blocks(name):
    target, sizes = resolve_target(name), {"m": 9, "n": 67, "k": 75, "bias": True}
    config = {"narrow_rhs": True, "m0": 4, "n0": 16}
    forms = [
        ({"mc": 32}, quantized("int8", 67)),
        ({"nc": 32}, quantized("uint8", 67)),
        ({"nc": 32, "kc": 32}, {"dtype": "float16", "accumulate": "float16"}),
        ({"mc": 32}, {"dtype": "float16", "activation": "clamp", "clamp": (-0.3, 1e6)}),
    ]
    cases = [case(target, "gemm", config | blocks, **sizes, **keys) for blocks, keys in forms]
    assert_all_right(cases, target)


def test_pairs_of_products_do_not_overflow_int16():
    """Armv8.0 adds two products of bytes in int16, which those of -128 would not fit."""
    target, rng, cases = resolve_target("aarch64"), np.random.default_rng(0), []
    keys = quantized("int8", 9) | {"bias": True}
    keys["quant"]["output"]["scale"] = 0.1
    for op, config, shape in (
        *(("gemm", {}, {"m": 7, "n": 9, "k": k}) for k in (4, 21, 22, 23)),
        ("gemm", {"k0": 3}, {"m": 7, "n": 9, "k": 8}),
        ("conv2d", {"variant": "reshaped"}, {"input": (1, 4, 4, 6), "kernel": 2, "filters": 9}),
        ("transposed_conv2d", {}, {"input": (1, 3, 3, 7), "kernel": 3, "stride": 2, "filters": 9}),
    ):
        made = case(target, op, config, **shape, **keys)
        *factors, bias = made.node.operator.sample_inputs(rng, {})
        ends = [rng.choice(np.int8([-128, -128, 127]), array.shape) for array in factors]
        cases.append(replace(made, inputs=[*ends, bias]))
    assert_all_right(cases, target)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("aarch64", marks=pytest.mark.slow),
        "aarch64:cortex-a710",
        pytest.param("host", marks=pytest.mark.slow),
    ],
)
def test_rows_of_padding_are_skipped(name):
    target, cases = resolve_target(name), []
    for dtype, config, keys in (
        ("int8", {"m0": 4}, {"input": (2, 4, 4, 18), "padding": 1}),
        ("int8", {"m0": 4}, {"input": (1, 4, 6, 70), "padding": 1}),
        ("uint8", {"m0": 5}, {"input": (1, 5, 5, 64), "padding": 2, "stride": 2}),
        ("uint8", {"m0": 3}, {"input": (1, 7, 5, 34), "padding": 3, "dilation": 2, "groups": 2}),
        ("int8", {"variant": "reshaped"}, {"input": (1, 5, 19, 17), "padding": 2, "stride": 2}),
    ):
        keys |= {"kernel": 3, "filters": 10, "bias": True} | quantized(dtype, 10)
        cases.append(case(target, "conv2d", {"schedule": "contraction"} | config, **keys))
    assert_all_right(cases, target)


def test_one_row_keeps_its_weights_in_bytes(target):
    kernel = case(target, "gemm", {}, m=1, n=192, k=256, **quantized("int8", 192))
    assert Space(kernel.node, target).build(kernel.config).packed_bytes <= 192 * (256 + 4)


def test_operands_that_are_packed_in_passing(target):
    batch = {"batch": 3, "m": 29, "n": 37, "k": 19}
    planes = {"input": (2, 6, 7, 11), "filters": 10, "kernel": 1, "layout": "NCHW", "bias": True}
    planar = {"schedule": "planar", "m0": 3, "n0": 16, "nc": 32}
    cases = [
        case(target, "gemm", {}, transpose_b=True, **batch),
        case(
            target, "gemm", {"variant": "reshaped", "h0": 2}, None, True, dtype="float16", **batch
        ),
        case(target, "conv2d", planar, **planes),
        case(target, "conv2d", planar, groups=2, activation="gelu", **planes),
    ]
    assert all(Space(c.node, target).build(c.config).run_unpacked for c in cases)
    assert_all_right(cases, target)


@pytest.mark.parametrize("name", ["aarch64", "aarch64:cortex-a710", "x86-64:icelake-server"])
def test_packing_builds_for_any_machine(name):
    target = resolve_target(name)
    keys = {"input": (1, 8, 8, 8), "filters": 8, "kernel": 3, **quantized("uint8", 8)}
    for schedule in "contraction", "winograd":
        kernel = case(target, "conv2d", {"schedule": schedule}, **keys)
        (pack,) = Space(kernel.node, target).build(kernel.config).pack
        assert "call_llvm" not in pack.tir.script()


class ViewedProduct(Viewed):
    @property
    def weights(self):
        return self.inner.weights


def viewed_case(target, seed):
    """A GEMM or a convolution, or one with pointwise steps after it."""
    rng, op = np.random.default_rng(seed), ("gemm", "conv2d", "fused")[seed % 3]
    while True:
        operator = draw_operator(rng, op)
        if (
            getattr(operator, "head", operator).op in ("gemm", "conv2d")
            and not operator.size_names()
        ):
            break
    if op != "fused":
        operator = ViewedProduct(inner=operator, strides=draw_views(rng, operator).strides)
    node = Node("kernel", operator)
    return Case(node, Space(node, target).sample(random.Random(seed)) if seed % 2 else None)


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 60), marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["host", "aarch64:cortex-a76"])
def test_views_and_longer_epilogues(name, seeds):
    target = resolve_target(name)
    assert_all_right([viewed_case(target, seed + 99 * len(name)) for seed in seeds], target)
