"""Every schedule is free of stray accesses, races and divergent barriers."""

from functools import partial

import numpy as np
import pytest
from support import cases as support
from support.cases import quantized
from support.gpu_cases import (
    MOVEMENT,
    PRODUCTS,
    REDUCTION,
    STENCIL,
    WINOGRAD,
    assert_all_right,
    case,
)

from tilewright.measure.devices.device import Device
from tilewright.targets import resolve_target

# Unoptimised, every access in the source is made. Oclgrind also misreads the 4-bit integers that
# its optimiser makes of a switch.
OCLGRIND = Device(
    ("oclgrind", "--data-races", "--uniform-writes", "--build-options", "-cl-opt-disable")
)
WINDOW = {"kernel": 3, "padding": "same"}
NCHW = {"layout": "NCHW"}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name):
    config, int8 = PRODUCTS[name], quantized("int8", 5)
    cases = [
        case("gemm", config, m=12, n=12, k=20, bias="matrix", activation="gelu"),
        *(
            case("gemm", config, {"rows": m}, True, m="rows", n=11, k=13, batch=2, transpose_b=True)
            for m in (3, 65)
        ),
        case("gemm", config, m=12, n=6, k=9, transpose_a=True, dtype="float16"),
        case("conv2d", config, input=(1, 3, 4, 4), filters=5, bias=True, **WINDOW, **int8),
        case("conv2d", config, input=(1, 4, 3, 4), filters=10, groups=2, **WINDOW, **NCHW),
        case("gemm", config | {"k0": 4}, m=5, n=12, k=20, **quantized("uint8", 12)),
    ]
    assert_all_right(cases, device=OCLGRIND)


def test_compressed_weights():
    keys = {"m": "m", "n": 18, "k": 72, "b_scale": "float16", "block": 32, "b_dtype": "uint4"}
    config, forms = {"m0": 2, "slices": 2, "group": 8}, ({}, {"quantize_a": True})
    cases = [case("compressed_gemm", config, {"m": 3}, **keys, **form) for form in forms]
    assert_all_right(cases, device=OCLGRIND)


@pytest.mark.parametrize("is_parked", [False, True])
def test_attention(is_parked):
    """With one query the slots share a tile, and with five they have their own."""
    shapes = {"q": (1, 2, "m", 4), "k": (1, 1, 19, 4), "v": (1, 1, 19, 8), "mask": (1, 1, "m", 19)}
    config = {"keys": 2, "slots": 2, "parked": is_parked}
    cases = [case("attention", config, {"m": m}, causal=True, **shapes) for m in (1, 5)]
    assert_all_right(cases, device=OCLGRIND)


def test_recurrence():
    """Each stage reads what other work-items wrote in the one before."""
    keys = {"steps": 3, "batch": 2, "hidden": 12, "direction": "bidirectional", "lengths": True}
    cases = [
        case("lstm", {"group": 8, "n0": 2}, peepholes=True, **keys),
        case("gru", {"group": 16}, reset_after=False, **keys),
    ]
    assert_all_right(cases, device=OCLGRIND)


@pytest.mark.parametrize("name", ["opencl:mali-g57", "opencl:adreno-740"])
def test_defaults_for_phones(name):
    """Shared pointers, tiles that are moved back to fit, unrolled windows and packed sums."""
    target, int8 = resolve_target(name), quantized("int8", 12)
    own, tile = partial(support.case, target), {"schedule": "registers", "m0": 4, "n0": 8}
    products = [
        own("gemm", tile, m=7, n=10, k=12, bias=True, activation="gelu"),
        own("conv2d", tile, input=(1, 3, 8, 3), filters=12, stride=2, **WINDOW, **int8),
        own("conv2d", {}, input=(1, 2, 7, 8), filters=8, **WINDOW),
        own("depthwise_conv2d", {"tile_x": 4}, input=(1, 2, 7, 12), **WINDOW, **int8),
    ]
    support.assert_all_right(products, target, OCLGRIND)


def test_winograd():
    """Squares overhang the output, and with it a residual that the epilogue reads."""
    conv = {"op": "conv2d", "input": (2, 5, 3, 4), "filters": 6, "bias": True, **WINDOW}
    add = {"op": "binary", "a": (2, 5, 3, 6), "b": (2, 5, 3, 6), "function": "add"}
    cases = [
        case(
            "fused",
            WINOGRAD | {"side": 4, "lanes": 2},
            steps=[conv, add | {"reads": [0, "extra0"]}],
        ),
        case(
            "conv2d",
            WINOGRAD | {"side": 2, "lanes": 4},
            None,
            True,
            input=(1, 4, 7, 4),
            filters=5,
            kernel=3,
        ),
        case(
            "conv2d",
            WINOGRAD | {"side": 4},
            input=(1, 4, 3, 5),
            filters=4,
            groups=2,
            **WINDOW,
            **NCHW,
        ),
    ]
    assert_all_right(cases, device=OCLGRIND)


@pytest.mark.slow
def test_winograd_beside_a_hole():
    """Work-items share a test of all the channels, and then some of them sum directly."""
    rng, cases = np.random.default_rng(0), []
    image, weights = (rng.normal(size=s).astype("f") for s in [(1, 5, 9, 19), (2, 3, 3, 19)])
    image[:, :3, :3] = 0
    for layout, order in ("NHWC", (0, 1, 2, 3)), ("NCHW", (0, 3, 1, 2)):
        arrays = [image.transpose(order).copy(), weights.transpose(order).copy()]
        keys = {"input": arrays[0].shape, "filters": 2, "layout": layout, **WINDOW}
        cases.append(case("conv2d", WINOGRAD | {"side": 4}, inputs=arrays, **keys))
    assert_all_right(cases, device=OCLGRIND)


def test_stencils():
    cases = []
    for config in STENCIL | {"interior": True}, STENCIL | {"interior": False, "unroll": 1}:
        cases += [
            case("depthwise_conv2d", config, input=(1, 7, 13, 6), **WINDOW),
            case("depthwise_conv2d", config, None, True, input=(2, 2, 5, 13), **WINDOW, **NCHW),
            case("conv2d", config, input=(1, 3, 5, 2), filters=6, activation="tanh", **WINDOW),
            case("conv2d", config, input=(1, 2, 3, 5), filters=9, **WINDOW, **NCHW),
            case("pool2d", config, input=(1, 5, 9, 4), stride=2, dtype="float16", **WINDOW),
        ]
    bytes_ = {"input": (1, 4, 7, 6), "kernel": 3, "bias": True, **quantized("uint8", 6)}
    cases.append(case("depthwise_conv2d", STENCIL | {"dot": True}, **bytes_))
    assert_all_right(cases, device=OCLGRIND)


def test_reductions():
    cases = [
        case("pool2d", REDUCTION, input=(1, 3, 3, 12), kernel="global", kind="l2"),
        case("pool2d", REDUCTION, input=(1, 3, 4, 5), kernel="global", dtype="uint8", **NCHW),
        case("pool2d", REDUCTION, None, True, input=(1, 3, 3, 3), kind="average", **WINDOW),
        case("pool2d", REDUCTION | {"split_k": 4}, input=(2, 5, 7, 6), kernel="global", kind="l2"),
        case(
            "pool2d",
            REDUCTION | {"split_k": 2},
            input=(1, 3, 4, 5),
            kernel="global",
            dtype="int8",
            **NCHW,
        ),
    ]
    assert_all_right(cases, device=OCLGRIND)


def test_movements():
    packing = {"k": 7, "k0": 4, "interleave": True, "transpose": True}
    cases = [
        case("im2col", MOVEMENT, input=(1, 3, 4, 5), has_bias=True, **WINDOW),
        case("im2col", MOVEMENT, input=(1, 2, 3, 5), **WINDOW, **NCHW, **quantized("int8")),
        case("space_to_batch", MOVEMENT, input=(1, 2, 3, 9), block=2, padding=(0, 1, 1, 0), **NCHW),
        case("batch_to_space", MOVEMENT, None, True, input=(4, 2, 3, 5), block=2, crop=1),
        case("stack", MOVEMENT, {"n": 7}, input=("n", 3), count=3, axis=-1, dtype="float16"),
        case("gemm_reshape_lhs", MOVEMENT, {"rows": 7}, m="rows", m0=3, v0=2, **packing),
        case("gemm_reshape_rhs", MOVEMENT, n=9, n0=4, h0=2, **packing),
    ]
    assert_all_right(cases, device=OCLGRIND)


def test_rows():
    few, many = ({"schedule": "rows", "rows": 2, "slices": slices} for slices in (4, 32))
    cases = [
        case("softmax", many, input=(3, 140)),
        case("layer_norm", few, None, True, input=(3, 2, 11), axis=1, dtype="float16"),
        case("arg_max", many, input=(37, 12), axis=0, dtype="int8"),
    ]
    assert_all_right(cases, device=OCLGRIND)
