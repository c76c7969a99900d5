"""Sizes of 1, primes, and one below, at and one above a work-item's tile and a group's."""

from itertools import product

import numpy as np
import pytest
from support.cases import quantized
from support.gpu_cases import (
    MOVEMENT,
    PRODUCTS,
    REDUCTION,
    STENCIL,
    TARGET,
    WINOGRAD,
    assert_all_right,
    case,
)

from tilewright.schedules import Space

EDGES = (1, 3, 4, 5, 7, 8, 9, 17)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in ("reshaped_rhs", "local")))
        for name in PRODUCTS
    ],
)
def test_products(name):
    """One kernel for each N and K serves every M, with other code up to 4 or 64 rows."""
    sizes = list(zip(EDGES, EDGES[3:] + EDGES[:3], strict=True))
    # Variants of one schedule share most of their code, so they take turns.
    sizes = sizes[list(PRODUCTS).index(name) % 2 :: 2]
    cases = [
        case("gemm", PRODUCTS[name], {"rows": m}, m="rows", n=n, k=k, bias=True)
        for n, k in sizes
        for m in (*EDGES, 64, 65, 71, 72, 73)
    ]
    assert_all_right(cases)


@pytest.mark.slow
def test_the_rule_has_a_kernel_for_each_range_of_rows():
    keys = {"m": "rows", "n": 512, "k": 256}
    cases = [case("gemm", {}, {"rows": m}, **keys) for m in (32, 33, 65, 500)]
    assert len(Space(cases[0].node, TARGET).build(cases[0].config).run) == 3
    assert_all_right(cases)


@pytest.mark.slow
def test_slices_share_the_finishing_of_a_tile():
    """Along the rows, along both axes, and in NCHW along the columns alone."""
    tile = PRODUCTS["local"] | {"n0": 8, "k0": 2}
    image = {"input": (1, 18, 4, 3), "layout": "NCHW", "filters": 17, "kernel": 1}
    assert_all_right(
        [
            case("gemm", tile | {"m0": 16, "slices": 2}, m=37, n=17, k=19, bias=True),
            case("gemm", tile | {"m0": 2, "slices": 8}, m=5, n=21, k=19, bias=True),
            case("conv2d", tile | {"slices": 4}, **image),
        ]
    )


def test_winograd():
    """Outputs one below, at and one above a whole number of squares."""
    sizes = [(2, 3, 4, 3), (4, 7, 8, 4), (4, 9, 2, 5)]
    window = {"kernel": 3, "padding": "same", "filters": 9, "activation": "tanh"}
    assert_all_right(
        [case("conv2d", WINOGRAD | {"side": s}, input=(1, *size), **window) for s, *size in sizes]
    )


def test_stencils():
    sizes = [(1, 1, 1), (2, 3, 5), (3, 4, 3), (4, 5, 4), (7, 13, 7)]
    config, window = STENCIL | {"interior": True}, {"kernel": 3, "padding": "same"}
    cases = [case("depthwise_conv2d", config, input=(2, *size), **window) for size in sizes]
    cases += [case("pool2d", config, input=(1, *size), layout="NCHW", **window) for size in sizes]
    assert_all_right(cases)


@pytest.mark.slow
def test_dot_products_of_taps():
    """Windows below, at and above four taps, whose tiles start on odd and even inputs."""
    windows = [
        {"kernel": 3, "padding": "same"},
        {"kernel": 3, "padding": "valid"},
        {"kernel": (2, 4), "padding": "same"},
        {"kernel": 5, "stride": 2, "padding": "same"},
        {"kernel": 3, "dilation": 2, "padding": "same"},
        {"kernel": (3, 1), "stride": 3, "padding": "valid"},
    ]
    cases = []
    for i, (window, dtype) in enumerate(product(windows, ("int8", "uint8"))):
        config, channels = STENCIL | {"dot": True, "unroll": 2 - (i % 3 == 2)}, (8, 7, 5)[i % 3]
        keys = {"input": (1, 7, 11, channels), "bias": True, **quantized(dtype, channels)}
        cases.append(case("depthwise_conv2d", config, is_strided=i % 4 == 3, **window, **keys))
    # With two filters, a word has two pixels, of which one may be in the padding.
    for filters in 2, 8:
        keys = {"input": (1, 5, 2, 3), "filters": filters, **quantized("int8", filters)}
        cases.append(case("conv2d", STENCIL | {"dot": True}, **windows[0], **keys))
    assert_all_right(cases)


def test_ties_and_the_ends_of_int32_are_rescaled_exactly():
    """Factors that are powers of two make ties of the biases, which are all that is summed."""
    sums = [*range(-40, 41), -(2**31) + 2**16, 2**31 - 2**16, -(2**30), 2**30, 3 << 27, -3 << 27]
    inputs = [np.zeros((1, 1), np.int8), np.zeros((1, len(sums)), np.int8), np.int32(sums)]
    cases = []
    for rule, shift in product(("double", "single"), (0, 1, 2, 4, 28)):
        quant = {"input": {"scale": 1}, "weights": {"scale": 2**-shift}, "output": {"scale": 1}}
        keys = {"dtype": "int8", "quant": quant, "requantize": rule, "bias": True}
        cases.append(case("gemm", {}, inputs=inputs, m=1, n=len(sums), k=1, **keys))
    assert_all_right(cases)


def test_gathers_that_share_lines_within_a_warp():
    """The 144 columns are whole half-warps, and the 13 pixels of a row are a tile and a tail."""
    keys = {"input": (2, 16, 5, 13), "layout": "NCHW", "kernel": 3, "padding": "same"}
    assert_all_right([case("im2col", {}, **keys)])


def test_reductions():
    shapes = [(1, 1, taps, channels) for taps, channels in [(3, 9), (4, 8), (5, 7), (17, 1)]]
    assert_all_right([case("pool2d", REDUCTION, input=s, kernel="global") for s in shapes])


def test_movements():
    lengths = (1, 3, 4, 5, 31, 32, 33)
    cases = [case("stack", MOVEMENT, {"n": n}, input=("n",), count=2) for n in lengths]
    cases += [case("stack", MOVEMENT, input=(3, n), count=2, axis=1) for n in (3, 4, 5)]
    assert_all_right(cases)
