"""Index arithmetic is cheap on a phone's GPU, and still right at the ends of its range."""

import re

import numpy as np
import pytest
from support import cases
from support.gpu_cases import PRODUCTS

from tilewright.codegen.lower import listing, lower
from tilewright.ir import Node
from tilewright.ops import Conv2d, Gemm, Unary
from tilewright.schedules import Space
from tilewright.targets import resolve_target

MALI = resolve_target("opencl:mali-g57")


def source(node, **pinned):
    return lower(node, MALI, Space(node, MALI).complete(pinned), "p").code.decode()


def test_a_layer_divides_nothing_and_shares_its_pointers():
    conv = Conv2d(input=(1, 28, 28, 16), filters=16, kernel=3, padding="same")
    text = source(Node("conv", conv, is_layer=True), **PRODUCTS["native"])
    assert not re.search(r" [/%] ", text)
    assert len(re.findall(r"\(__global uchar \*\)(weights|packed)_ \+", text)) == 1


@pytest.mark.parametrize(
    ("node", "unit"),
    [
        (Node("small", Unary(input=(2**29 - 1,), function="abs")), "uchar"),
        (Node("large", Unary(input=(2**29,), function="abs")), "uint"),
        (Node("any_size", Gemm(m="rows", n=8, k=8)), "uint"),
        (Node("strided", Gemm(m=8, n=8, k=8), frozenset({"a"})), "uint"),
        (
            Node("part", Unary(input=(8,), function="abs"), is_layer=True, has_large_port=True),
            "uint",
        ),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_offsets_count_bytes_only_where_those_fit_31_bits(node, unit):
    assert set(re.findall(r"\(__global (\w+) \*\)output_ \+", source(node))) == {unit}


def test_quotients_through_floats_are_exact_even_if_rounded_towards_zero():
    """Both sides of each multiple. float64 holds the product exactly."""
    for divisor in 3, 7, 41, 56, 255, 1023, 50177, 2**21 - 1:
        multiples = np.arange(divisor, 2**21, divisor)
        x = np.r_[0, multiples, multiples - 1]
        exact = (x + 0.5) * np.float64(np.float32(1 / divisor))
        for product in exact, exact.astype(np.float32):
            assert (product.astype(int) == x // divisor).all()


def test_offsets_that_start_before_their_tensor():
    keys = {"input": (1, 5, 7, 4), "kernel": 3, "padding": (2, 2, 2, 2), "dilation": 2}
    cases.assert_all_right(
        [
            cases.case(MALI, "conv2d", PRODUCTS["native"], filters=4, **keys),
            cases.case(MALI, "depthwise_conv2d", {"unroll": 1}, None, True, **keys),
        ],
        MALI,
    )


def test_offsets_that_step_backwards_are_right_and_can_be_listed():
    keys = {"input": (1, 4, 3, 6), "layout": "NCHW", "filters": 2, "kernel": 3, "stride": 2}
    case = cases.case(MALI, "transposed_conv2d", {"schedule": "stencil", "unroll": 0}, **keys)
    assert "T.prim_func" in listing(case.node, MALI, case.config).tir
    cases.assert_all_right([case], MALI)
