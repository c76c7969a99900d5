"""Sizes of 1, primes, and one below, at and one above a work-item's tile and a group's."""

import pytest
from support.gpu_cases import MOVEMENT, PRODUCTS, REDUCTION, STENCIL, assert_all_right, case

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
