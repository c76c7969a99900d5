"""The kernels of recurrent layers, against their references."""

from zlib import crc32

import pytest
from support.cases import assert_all_right, case, draw_case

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


def test_two_steps_compile_on_pocl():
    target, config = resolve_target("opencl"), {"group": 32, "n0": 1, "unroll": 4}
    keys = {"dtype": "float16", "accumulate": "float16", "steps": 2, "batch": "batch", "hidden": 16}
    keys |= {"direction": "reverse", "lengths": True, "clip": 1.3, "reset_after": False}
    assert_all_right([case(target, "gru", config, {"batch": 1}, **keys)], target)
