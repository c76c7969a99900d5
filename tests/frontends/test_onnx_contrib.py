"""The operators of ONNX Runtime's QOperator format, against its own kernels."""

import numpy as np
import pytest
from support.onnx_models import Builder, by_runtime, evaluated, read

import tilewright
from tilewright.errors import Error
from tilewright.frontends.onnx.contrib import DOMAIN, OPERATORS
from tilewright.passes import optimise


class Maker(Builder):
    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.middle = dtype, 128 * (dtype == np.uint8)

    def coding(self, scale, zero_point):
        return scale, self.dtype(self.middle + zero_point)

    def operand(self, *shape, scale=0.031):
        steps = self.rng.integers(-128, 128, shape or (1, 3, 6, 7)) + self.middle
        return self.input(steps.astype(self.dtype)), *self.coding(scale, -9)

    def weights(self, *shape):
        """Of 7 bits, since ONNX Runtime's sums saturate on some x86 processors."""
        steps, scales = self.rng.integers(-63, 64, shape), self.rng.uniform(0.002, 0.004, 5)
        return np.int8(steps), np.float32(scales), np.zeros(5, np.int8)

    def contrib(self, op, *inputs, **attributes):
        return self.model(self.node(op, *inputs, domain=DOMAIN, **attributes))


BIAS = np.int32([900, -7000, 0, 31, 4000])
CASES = {
    "QGemm": lambda b: (
        [*b.operand(9, 8), *b.weights(5, 8), BIAS, *b.coding(0.02, 3)],
        {"transB": 1},
    ),
    "QGemm floats": lambda b: ([*b.operand(9, 8), *b.weights(8, 5), BIAS], {"alpha": 0.5}),
    "QLinearAdd": lambda b: ([*b.operand(), *b.operand(7, scale=0.017), *b.coding(0.043, 5)], {}),
    "QLinearAveragePool": lambda b: (
        [*b.operand(), *b.coding(0.023, 2)],
        {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 1]},
    ),
    "QLinearConcat": lambda b: (
        [*b.coding(0.043, 5), *b.operand(), *b.operand(scale=0.02)],
        {"axis": 1},
    ),
    "QLinearGlobalAveragePool": lambda b: (
        [*b.operand(2, 9, 3, 3), *b.coding(0.013, 0)],
        {"channels_last": 0},
    ),
    "QLinearLeakyRelu": lambda b: ([*b.operand(), *b.coding(0.023, -80)], {"alpha": 0.1}),
    "QLinearMul": lambda b: ([*b.operand(), *b.operand(3, 1, 1), *b.coding(0.11, 5)], {}),
    "QLinearSigmoid": lambda b: ([*b.operand(), *b.coding(1 / 256, -128)], {}),
    "QLinearSigmoid without zero points": lambda b: ([*b.operand()[:2], None, 0.009, None], {}),
    "QLinearSoftmax": lambda b: (
        [*b.operand(), *b.coding(1 / 254.5, -128)],
        {"opset": 13, "axis": 2},
    ),
    "QLinearSoftmax 11": lambda b: (
        [*b.operand(), *b.coding(1 / 256, -128)],
        {"opset": 11, "axis": 2},
    ),
    "QLinearSoftmax 11 last": lambda b: ([*b.operand(), *b.coding(1 / 256, -128)], {"opset": 11}),
    "QLinearWhere": lambda b: (
        [
            b.input(b.floats(1, 3, 6, 7) > 0),
            *b.operand(),
            *b.operand(scale=0.02),
            *b.coding(0.043, 5),
        ],
        {},
    ),
}


def test_every_operator_has_a_case():
    assert {name.split()[0] for name in CASES} == set(OPERATORS)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("name", CASES)
def test_results_are_the_runtimes(name, dtype, tmp_path):
    inputs, attributes = CASES[name](b := Maker(dtype))
    model = b.contrib(name.split()[0], *inputs, **attributes)
    graph = optimise(read(model, tmp_path))
    (result,), (expected,) = evaluated(graph, b.feeds), by_runtime(model, b.feeds)
    assert result.dtype == expected.dtype
    assert len(np.unique(expected)) > 9
    np.testing.assert_allclose(result, expected, 1e-6, 1e-6)


def test_verify_excuses_the_ties_of_a_sum(tmp_path):
    """Its kernel folds the scales and zero points, and so rounds otherwise than its parts."""
    b = Maker(np.uint8)
    operands = *b.operand(256, 1, scale=0.03), *b.operand(256, scale=0.01)
    model = b.contrib("QLinearAdd", *operands, *b.coding(0.02, 5))
    (path := tmp_path / "sum.onnx").write_bytes(model.SerializeToString())
    run = tilewright.build(path, out=tmp_path / "out")["run"]
    assert (run(*b.feeds.values()) != by_runtime(model, b.feeds)[0]).any()
    assert tilewright.verify(tmp_path / "out", model=path).ok


@pytest.mark.parametrize(
    ("count", "attributes", "message"),
    [
        (5, {"channels_last": 1}, "channels_last = 1; accepted: 0"),
        (5, {"colour": 1}, 'attribute "colour"'),
        (6, {}, "6 inputs"),
        (3, {}, "an input is missing"),
    ],
)
def test_refusals(count, attributes, message, tmp_path):
    b = Maker(np.int8)
    inputs = [*b.operand(), *b.coding(0.1, 0), 1.0][:count]
    with pytest.raises(Error, match=message):
        read(b.contrib("QLinearGlobalAveragePool", *inputs, **attributes), tmp_path)
