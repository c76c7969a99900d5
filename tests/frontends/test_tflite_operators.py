"""Each TFLite operator, as the reader converts it, against LiteRT's reference kernel."""

import pytest
from support.tflite_cases import CASES, Case
from support.tflite_models import assert_agrees

from tilewright.frontends.tflite import supported_operators

STATEFUL = (
    *("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM"),
    *("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN"),
    *("IF", "WHILE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE"),
)
"""Their cases are in test_tflite_streaming.py."""


def test_every_supported_operator_has_cases():
    assert sorted([*CASES, *STATEFUL]) == supported_operators()


@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_litert(name, count, tmp_path):
    for dtype in CASES[name][1]:
        for seed in range(count):
            assert_agrees(Case(name, dtype, seed), tmp_path)
