"""The kernels of recurrent layers, against their references."""

from zlib import crc32

import pytest
from support.cases import assert_all_right, draw_case

from tilewright.ops import OPERATORS
from tilewright.targets import resolve_target

OPS = "rnn", "gru", "lstm", "quantized_lstm"
KINDS = [(op, dtype) for op in OPS for dtype in OPERATORS[op].dtypes]
QUICK = {
    "host": [("lstm", "float32"), ("rnn", "float16")],
    "aarch64:cortex-a76": [("quantized_lstm", "int8")],
    "opencl": [("gru", "float32")],
}


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", QUICK)
def test_random(name, is_whole):
    target = resolve_target(name)
    cases = [
        draw_case(crc32(f"{name} {number}".encode()), target, op, dtype)
        for number, (op, dtype) in enumerate(KINDS * 6 if is_whole else QUICK[name])
    ]
    assert_all_right(cases, target)
