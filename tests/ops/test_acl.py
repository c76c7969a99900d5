"""Our NEON kernels against the Arm Compute Library 24.11, both under QEMU.

Each random operator is narrowed to the keys that ACL has, with the meaning that we share.
"""

import re

import numpy as np
import pytest
from support import acl_kernels
from support.cprograms import ROOT
from support.draw import assert_matches, draw_cases
from support.outputs import kernel_outputs

from benchmarks.peers import Declined, acl
from benchmarks.peers.machine import arm_machine
from tilewright.ops import OPERATORS

pytestmark = pytest.mark.slow

DRAWS = 16


def fixed_sizes(op):
    if "input" in type(op).model_fields:
        return {"input": op.inputs()[0].resolve(op.sample_sizes(3))}
    return {key: 3 for key in ("m", "batch") if isinstance(getattr(op, key, None), str)}


def weighted(op):
    keys = {"requantize": "double", "output_offset": None}
    if op.clamp:  # ACL overflows when it quantizes an open end
        keys["clamp"] = max(op.clamp[0], -3), op.clamp[1]
    if (
        op.quantized and len(op.quant.weights.scales) > 1
    ):  # its only per-channel type is symmetric int8
        weights = {
            "scale": op.quant.weights.scale if op.dtype == "int8" else op.quant.weights.scale[0]
        }
        weights["zero_point"] = 128 * (op.dtype == "uint8")
        keys["quant"] = op.quant.model_dump() | {"weights": weights}
    return keys


def gemm(op):
    scaled = op.alpha != 1
    keys = {"batch": None, "transpose_a": False, "transpose_b": op.transpose_b and not scaled}
    return weighted(op) | keys | {"bias": op.bias if scaled else bool(op.bias)}


def packing(op):
    rows = (
        {"m0": 4 if op.m0 == 1 or (op.transpose and op.m0 in (5, 6, 7)) else op.m0}
        if op.op.endswith("lhs")
        else {}
    )
    return {"batch": 2, "k0": max(op.k0, 2), **rows}


def pooling(op):
    """ACL has no zero for a window of padding, keeps one past the image, and rescales roughly."""
    keys = {"quant": {"input": op.quant.input}} if op.quant else {}
    if op.kernel == "global":
        return keys
    stride = np.array(op.stride)
    if op.quantized and op.layout == "NCHW":  # there its small kernels are wrong past a stride of 2
        stride = np.minimum(stride, 2)
    padding = np.minimum(op.margins(0) + op.margins(1), np.repeat(op.kernel, 2) - 1)
    plane = np.maximum(op.plane, op.kernel)
    last = -(-(plane + padding[::2] + padding[1::2] - op.kernel) // stride) * stride
    if np.any(last - padding[::2] >= plane):
        keys["rounding"] = "floor"
    if op.quantized:  # it counts padding as the integer 0
        keys["count_padding"] = False
    shape = op.arrange(fixed_sizes(op)["input"][0], *plane.tolist(), op.channels)
    return keys | {"input": shape, "padding": padding.tolist(), "stride": stride.tolist()}


def space_to_batch(op):
    """Its run-time form misreads the padding."""
    arrays = op.sample_inputs(np.random.default_rng(0), op.sample_sizes(1))
    block = arrays[1][::-1].tolist() if op.block == "runtime" else op.block
    padding = arrays[-1][::-1].ravel().tolist() if op.padding == "runtime" else op.padding
    return {"block": block, "padding": padding, "output": None}


SHARED = {
    "gemm": gemm,
    "gemm_reshape_lhs": packing,
    "gemm_reshape_rhs": packing,
    "conv2d": lambda op: weighted(op) | {"groups": 1},
    "depthwise_conv2d": weighted,
    "im2col": lambda op: {"groups": 1},
    "pool2d": pooling,
    "space_to_batch": space_to_batch,
    "batch_to_space": lambda op: {},
    "stack": lambda op: {},
}


@pytest.fixture(scope="module")
def run_acl(tmp_path_factory):
    im2col = acl_kernels.build_im2col(tmp_path_factory.mktemp("acl"))

    def run(op, arrays):
        if op.op.startswith("gemm_reshape"):  # ACL has these for OpenCL only
            return acl_kernels.pack(op, *arrays)
        return im2col(op, *arrays) if op.op == "im2col" else acl.run(op, arrays)

    return run


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])  # Debian's ACL has no float16
@pytest.mark.parametrize("name", OPERATORS)
def test_our_neon_output_is_acls(name, dtype, run_acl):
    calls = list(draw_cases(name, dtype, DRAWS, lambda op: fixed_sizes(op) | SHARED[name](op)))
    compared = 0
    for (op, arrays), ours in zip(calls, kernel_outputs("aarch64:neoverse-n1", calls), strict=True):
        try:
            theirs = run_acl(op, arrays)
        except Declined:
            continue
        compared += 1
        if op.quantized and name == "pool2d" and op.kind == "average":
            # ACL divides approximately, and sends ties away from the integer 0.
            assert np.abs(ours.astype(int) - theirs).max() <= 1, op
        else:
            assert_matches(op, ours, theirs)
    assert compared >= DRAWS // 2


def test_the_manual_has_every_function():
    """Less the forms of one function whose operation or weights are fixed in other ways."""
    headers = arm_machine().glob("usr/include/*/arm_compute/runtime/*/functions/*.h")
    pattern = r"^class (?:NE|CL|CPP)(\w+?)(?:Generic)?(?: final)? *:"
    names = {name for path in headers for name in re.findall(pattern, path.read_text(), re.M)}
    page = (ROOT / "docs/acl-operators.md").read_text(encoding="utf-8")
    missing = names - set(re.findall(r"\w+", page))
    assert len(names) > 100 and all(name.endswith(("Static", "Managed")) for name in missing)
