"""Attention's kernels, against its reference."""

from zlib import crc32

import pytest
from support.cases import assert_all_right, draw_case

from tilewright.targets import resolve_target


@pytest.mark.parametrize(
    "name", [pytest.param("host", marks=pytest.mark.slow), "aarch64:cortex-a76", "opencl"]
)
def test_random(name):
    target = resolve_target(name)
    cases = [
        draw_case(crc32(f"{name} {dtype} {i}".encode()), target, "attention", dtype)
        for dtype in ("float32", "float16")
        for i in range(3)
    ]
    assert_all_right(cases, target)
