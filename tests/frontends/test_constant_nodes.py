"""Nodes that no kernel takes are evaluated at build time, if their inputs are constants."""

import numpy as np
import pytest
from support.onnx_models import Builder, check, read

from tilewright.errors import Error

TABLE = np.random.default_rng(0).uniform(-1, 1, (3, 3))
WHOLE = (TABLE * 50).astype(np.int64)
CONSTANTS = {
    "a product of doubles": lambda b: b.MatMul(TABLE, TABLE),
    "a product of integers": lambda b: b.MatMul(WHOLE, WHOLE),
    "a softmax of doubles": lambda b: b.Softmax(TABLE),
    "running sums of doubles": lambda b: b.CumSum(TABLE, 1),
    "a diagonal": lambda b: b.Einsum(TABLE, equation="ii->i"),
    "distinct values": lambda b: b.Unique(np.float32([4, 1, 4, 2, 1])),
}


@pytest.mark.parametrize("name", CONSTANTS)
def test_it_agrees_with_onnx_runtime(name, tmp_path):
    b = Builder()
    graph = check(b, b.Add(b.input(b.floats(3, 3)), b.Cast(CONSTANTS[name](b), to=1)), tmp_path)
    assert [value.operator.op for value in graph.values if value.operator] == ["binary"]


@pytest.mark.parametrize(
    "make",
    [
        lambda b: b.MatMul(np.ones((2000, 1)), np.ones((1, 2000))),
        lambda b: b.MatMul(TABLE, np.ones((4, 3))),
        lambda b: b.Div(WHOLE, WHOLE * 0),
        lambda b: b.Multinomial(np.float32(TABLE)),
    ],
    ids=["too large", "not valid", "bad data", "random"],
)
def test_what_is_still_refused(make, tmp_path):
    b = Builder()
    model = b.model(b.Add(b.input(b.floats(1)), b.Cast(make(b), to=1)))
    with pytest.raises(Error, match="not supported"):
        read(model, tmp_path)
