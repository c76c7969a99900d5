"""Products with compressed weights, on each multiply-accumulate instruction."""

from zlib import crc32

import numpy as np
import pytest
from support.cases import assert_all_right, case, draw_case

import tilewright
from tilewright.ops import CompressedGemm
from tilewright.targets import resolve_target

BLOCKS = {"b_dtype": "uint4", "b_scale": "float32", "block": 32}
TARGETS = "host", "aarch64", "aarch64:cortex-a76", "aarch64:cortex-a710"


def extreme(keys, a, byte):
    """Every element of `a`, and every byte of the weights, at one value."""
    gemm = CompressedGemm(**keys)
    _, b, *others = gemm.sample_inputs(np.random.default_rng(0), {})
    b.view(np.int8)[...] = byte
    return [np.full((gemm.m, gemm.k), a, gemm.dtype), b, *others]


@pytest.mark.parametrize(
    "name", [*TARGETS[:2], *(pytest.param(name, marks=pytest.mark.slow) for name in TARGETS[2:])]
)
def test_narrow_sums_do_not_overflow(name):
    target, shape = resolve_target(name), {"dtype": "int8", "m": 2, "n": 16, "k": 64}
    forms = [({"b_dtype": "uint4"}, -1), ({}, -128), ({"reduce_range": True}, 64)]
    cases = [
        case(target, "compressed_gemm", {"few": 0}, inputs=extreme(keys, a, byte), **keys)
        for form, byte in forms
        for keys in [shape | form]
        for a in (-128, 127)
    ]
    assert_all_right(cases, target)


def test_digits_keep_a_float_s_precision_at_any_size():
    keys = {"m": 6, "n": 16, "k": 32, **BLOCKS}
    table = {"op": "compressed_gemm", "config": {"split": True, "few": 0}, **keys}
    kernel, gemm = tilewright.build({"kernels": {"k": table}})["k"], CompressedGemm(**keys)
    a, *weights = gemm.sample_inputs(np.random.default_rng(0), {})
    a *= np.float32([1e-25, 1, 1e30, 0, 1, 1])[:, None]
    a[4, 7], a[5, 0] = np.nan, np.nextafter(np.float32(2), 0)
    got, wanted = kernel(a, *weights), gemm.reference(a, *weights)
    assert np.isnan(got[4]).all()
    for row in 0, 1, 2, 3, 5:
        assert np.linalg.norm(got[row] - wanted[row]) <= 3e-7 * np.linalg.norm(wanted[row])


@pytest.mark.parametrize(
    ("form", "config"),
    [({"k": 64, **BLOCKS}, {}), ({"k": 37, "b_scale": "float32"}, {"split": True, "few": 0})],
)
def test_floats_that_digits_cannot_hold(form, config):
    keys = {"m": 4, "n": 21, **form}
    table = {"op": "compressed_gemm", "config": config, **keys}
    kernel, gemm = tilewright.build({"kernels": {"k": table}})["k"], CompressedGemm(**keys)
    a, *weights = gemm.sample_inputs(np.random.default_rng(0), {})
    a[0, 3], a[1, -1], a[2, 34] = np.inf, -np.inf, 1e35
    with np.errstate(invalid="ignore"):
        wanted = gemm.reference(a, *weights)
    assert np.isinf(wanted[:2]).any() and np.isfinite(wanted[2:]).all()
    np.testing.assert_allclose(kernel(a, *weights), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("form", "config"),
    [
        ({"k": 96, **BLOCKS}, {}),
        ({"k": 77, "b_scale": "float32"}, {"split": True, "few": 0}),
        ({"k": 77, "b_scale": "float32", "b_zero_point": True}, {"split": False, "few": 0}),
    ],
)
def test_huge_elements_leave_their_neighbours_precise(form, config):
    keys = {"m": 4, "n": 21, **form}
    table = {"op": "compressed_gemm", "config": config, **keys}
    kernel, gemm = tilewright.build({"kernels": {"k": table}})["k"], CompressedGemm(**keys)
    a, b, *others = gemm.sample_inputs(np.random.default_rng(0), {})
    b.view(np.uint8)[:, :4] = 0x88 * (gemm.b_dtype == "uint4")  # the first weights stand for 0
    if gemm.b_zero_point:
        b.view(np.uint8)[:, :4], others[1][...] = 37, 37
    a[0, 3], a[1, :3], a[2, -1], a[3, :16] = 1e4, (-1e12, 1e8, 1e4), 1e4, 1e6
    for got, wanted in zip(kernel(a, b, *others), gemm.reference(a, b, *others), strict=True):
        assert np.linalg.norm(got - wanted) <= 1e-6 * np.linalg.norm(wanted)


def test_a_quantized_row_may_be_of_any_size():
    keys = {"m": 4, "n": 16, "k": 32, "quantize_a": True, **BLOCKS}
    kernel = tilewright.build({"kernels": {"k": {"op": "compressed_gemm", **keys}}})["k"]
    a, *weights = (gemm := CompressedGemm(**keys)).sample_inputs(np.random.default_rng(0), {})
    a *= np.float32([1e-28, 1, 1e35, 0])[:, None]
    for got, wanted in zip(kernel(a, *weights), gemm.reference(a, *weights), strict=True):
        assert abs(got - wanted).max() <= 1e-6 * abs(wanted).max()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TARGETS, "x86-64", "aarch64:cortex-a55", "opencl:adreno-740"])
def test_random(name):
    target = resolve_target(name)
    cases = [
        draw_case(crc32(f"{name} {dtype} {i}".encode()), target, "compressed_gemm", dtype)
        for dtype in CompressedGemm.dtypes
        for i in range(20)
    ]
    assert_all_right(cases, target)
