"""The kernels of recurrent layers, against their references."""

from zlib import crc32

import pytest
from support.cases import assert_all_right, draw_case

from tilewright.ops import OPERATORS
from tilewright.targets import resolve_target

OPS = "rnn", "gru", "lstm", "quantized_lstm"


@pytest.mark.parametrize("count", [1, pytest.param(8, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["host", "aarch64:cortex-a76", "opencl"])
def test_random(name, count):
    target = resolve_target(name)
    cases = [
        draw_case(crc32(f"{name} {op} {dtype} {i}".encode()), target, op, dtype)
        for op in OPS
        for dtype in OPERATORS[op].dtypes
        for i in range(count)
    ]
    assert_all_right(cases, target)
