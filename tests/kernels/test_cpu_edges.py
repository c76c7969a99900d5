"""Sizes of 1, primes, and one below, at and one above each tile and cache block of a CPU."""

from itertools import cycle

import pytest
from support.cases import assert_all_right, case, quantized

from tilewright.targets import resolve_target

TILE = {"m0": 4, "n0": 8, "k0": 4}
PRODUCTS = {
    "native": {"variant": "native", **TILE},
    "reshaped_rhs": {"variant": "reshaped_rhs", "h0": 2, "interleave_rhs": True, **TILE},
    "reshaped": {
        **{"variant": "reshaped", "v0": 2, "interleave_lhs": True, "transpose_lhs": True},
        **{"mc": 32, "nc": 32, "kc": 32, **TILE},
    },
    "transposed_rhs": {"variant": "reshaped", "transpose_rhs": True, "h0": 2, **TILE},
}


def around(*sizes):
    return sorted({1, 13, *(size + step for size in sizes for step in (-1, 0, 1))})


@pytest.fixture(params=["aarch64", "x86-64:x86-64-v3"])
def target(request):
    return resolve_target(request.param)


@pytest.mark.parametrize("name", PRODUCTS)
def test_products(target, name):
    config = PRODUCTS[name]
    blocks = [32] if "kc" in config else []
    ms, ns, ks = around(4, 8, *blocks), around(8, 16, *blocks), around(4, 8, *blocks)
    sizes = zip(ms[2:] + ms[:2], ns, ks[::-1], strict=True)
    cases = [case(target, "gemm", config, m=m, n=n, k=k, bias=True) for m, n, k in sizes]
    cases += [case(target, "gemm", config, {"rows": m}, m="rows", n=37, k=35) for m in ms]
    assert_all_right(cases, target)


@pytest.mark.parametrize("name", ["aarch64", "aarch64:cortex-a76", "aarch64:cortex-a710", "host"])
def test_8_bit_products(name):
    target, config = resolve_target(name), {"m0": 4, "n0": 16, "k0": 16}
    sizes = zip(cycle(around(4)), cycle(around(16)), around(4, 8, 16), cycle(["int8", "uint8"]))
    cases = [
        case(target, "gemm", config, m=m, n=n, k=k, bias=True, **quantized(dtype, n))
        for m, n, k, dtype in sizes
    ]
    assert_all_right(cases, target)


@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise(target, stride):
    config, lanes = {"tile_y": 2, "tile_x": 4, "vectors": 1}, target.cpu.vector_bytes // 4
    outputs = zip([1, 2, 3, 5, 7], [13, 5, 4, 3, 1], around(lanes), strict=True)
    keys = {"kernel": 3, "stride": stride, "padding": "same", "bias": True, "activation": "relu6"}
    cases = [
        case(
            target,
            "depthwise_conv2d",
            config,
            None,
            s,
            input=(2, y * stride, x * stride, c),
            **keys,
        )
        for (y, x, c), s in zip(outputs, cycle([False, True]))
    ]
    assert_all_right(cases, target)


def test_convolution_rows_that_wrap(target):
    """A tile's rows run on from one row of the image to the next."""
    config, keys = {"schedule": "contraction", **TILE}, {"filters": 9, "kernel": 3, "padding": 1}
    cases = [case(target, "conv2d", config, input=(2, 3, w, 5), **keys) for w in around(4)]
    assert_all_right(cases, target)


def test_reductions(target):
    config, keys = {"schedule": "reduction", "outputs": 4}, {"layout": "NCHW", "kernel": "global"}
    sizes = zip(around(4), [7, 8, 9, 17, 5], cycle(["max", "average", "l2"]))
    cases = [
        case(target, "pool2d", config, input=(1, c, 1, w), kind=k, **keys) for c, w, k in sizes
    ]
    assert_all_right(cases, target)


def test_movement(target):
    config, lanes = {"vectors": 2}, target.cpu.vector_bytes // 4
    lengths = around(lanes, 2 * lanes)
    cases = [case(target, "stack", config, {"n": n}, input=("n",), count=2) for n in lengths]
    cases += [case(target, "stack", config, input=(n,), count=3, axis=-1) for n in lengths]
    assert_all_right(cases, target)


@pytest.mark.parametrize("side", [2, 4])
def test_winograd(target, side):
    config = {"schedule": "winograd", "side": side, "m0": 4, "n0": 8, "mc": 8, "nc": 32}
    cases = [
        case(target, "conv2d", config, {"n": 2}, is_strided, kernel=3, bias=True, **keys)
        for is_strided, keys in [
            (False, {"input": (1, 4, 5, 2), "filters": 7}),
            (True, {"input": ("n", 13, 7, 9), "filters": 33, "padding": "same"}),
            (False, {"input": (1, 6, 8, 9), "filters": 18, "layout": "NCHW", "groups": 2}),
            (False, {"input": (1, 9, 17, 8), "filters": 8, "padding": (0, 3, 2, 1)}),
            (
                False,
                {"input": (2, 6, 6, 7), "filters": 3, "dtype": "float16", "activation": "tanh"},
            ),
        ]
    ]
    assert_all_right(cases, target)


@pytest.mark.parametrize("core", [pytest.param("cortex-a53", marks=pytest.mark.slow), "cortex-a55"])
def test_the_rules_for_cores_that_loads_stall(core):
    target, cases = resolve_target(f"aarch64:{core}"), []
    window = {"kernel": 3, "padding": "same", "bias": True}
    for kind in {}, quantized("int8", 19):
        cases += [
            case(target, "gemm", {}, m=23, n=19, k=37, bias=True, **kind),
            case(target, "depthwise_conv2d", {}, input=(1, 9, 19, 19), **window, **kind),
            case(target, "conv2d", {}, input=(1, 13, 13, 21), filters=19, **window, **kind),
            case(target, "conv2d", {}, input=(1, 5, 9, 3), filters=19, **window, **kind),
        ]
    half = {"dtype": "float16", "accumulate": "float16"}
    cases.append(case(target, "gemm", {}, m=11, n=43, k=37, **half))
    cases.append(case(target, "gemm", {}, m=1, n=9, k=37, transpose_b=True))
    assert_all_right(cases, target)


@pytest.mark.parametrize("name", ["host", "aarch64"])
def test_few_columns_are_dot_products_if_they_are_deep(name):
    target = resolve_target(name)
    cases = [case(target, "gemm", {}, m=23, n=3, k=k, bias=True) for k in (5, 131)]
    cases.append(case(target, "conv2d", {}, input=(1, 6, 7, 35), filters=2, kernel=3, padding=1))
    assert [kernel.config["transpose_rhs"] for kernel in cases] == [False, True, True]
    assert_all_right(cases, target)
