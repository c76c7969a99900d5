"""Sizes of 1, primes, and one below, at and one above a work-item's tile and a group's."""

import pytest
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


@pytest.mark.parametrize("name", PRODUCTS)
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


def test_the_rule_has_a_kernel_for_each_range_of_rows():
    keys = {"m": "rows", "n": 512, "k": 256}
    cases = [case("gemm", {}, {"rows": m}, **keys) for m in (32, 33, 65, 500)]
    assert len(Space(cases[0].node, TARGET).build(cases[0].config).run) == 3
    assert_all_right(cases)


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


def test_reductions():
    shapes = [(1, 1, taps, channels) for taps, channels in [(3, 9), (4, 8), (5, 7), (17, 1)]]
    assert_all_right([case("pool2d", REDUCTION, input=s, kernel="global") for s in shapes])


def test_movements():
    lengths = (1, 3, 4, 5, 31, 32, 33)
    cases = [case("stack", MOVEMENT, {"n": n}, input=("n",), count=2) for n in lengths]
    cases += [case("stack", MOVEMENT, input=(3, n), count=2, axis=1) for n in (3, 4, 5)]
    assert_all_right(cases)
