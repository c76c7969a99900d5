"""ONNX's recurrent layers, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from support.chance import between, flip, pick
from support.onnx_models import Builder, assert_same, by_runtime, check, read, recurrent

import tilewright
from tilewright import Error

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = {
    "RNN": ["Relu"],
    "GRU": ["HardSigmoid", "Relu"],
    "LSTM": ["HardSigmoid", "Relu", "Tanh"],
}


def random_layer(b, op):
    rng = b.rng
    steps, batch, features, hidden = between(rng, 1, 6, 4)
    keys = {"hidden_size": hidden, "direction": pick(rng, "forward", "reverse", "bidirectional")}
    directions, width = 1 + (keys["direction"] == "bidirectional"), GATES[op] * hidden

    def maybe(array):
        return pick(rng, None, array, b.input(array))

    inputs = [b.input(b.floats(steps, batch, features))]
    inputs += [b.floats(directions, width, size) for size in (features, hidden)]
    inputs += [maybe(b.floats(directions, 2 * width))]
    inputs += [maybe(rng.integers(0, steps + 1, batch, np.int32))]
    inputs += [maybe(b.floats(directions, batch, hidden)) for _ in range(1 + (op == "LSTM"))]
    if op == "LSTM":
        inputs += [maybe(b.floats(directions, 3 * hidden))]
        keys["input_forget"] = flip(rng, 0.3)
    if op == "GRU":
        keys["linear_before_reset"] = flip(rng)
    if flip(rng, 0.3):
        keys["clip"] = 0.75
    if flip(rng, 0.3) and not keys.get("input_forget"):
        keys["activations"] = ACTIVATIONS[op] * directions
    return b.node(op, *inputs, outputs=2 + (op == "LSTM"), **keys)


@pytest.mark.parametrize("op", GATES)
def test_a_layer_is_read_as_onnx_runtime_runs_it(op, tmp_path):
    for seed in range(30):
        b = Builder(seed=seed)
        check(b, random_layer(b, op), tmp_path)


@pytest.mark.parametrize("target", ["host", pytest.param("opencl", marks=pytest.mark.slow)])
def test_a_built_model_agrees_and_refuses_a_bad_length(target, tmp_path):
    b = Builder()
    onnx.save(model := b.model(*recurrent(b)), path := tmp_path / "model.onnx")
    run = tilewright.build(path, target=target, out=tmp_path / "built")["run"]
    assert_same(run(b.feeds), by_runtime(model, b.feeds))
    with pytest.raises(Error, match="a length is out of range; accepted: 0 to 7"):
        run(b.feeds | {"x1": np.int32([7, 8, 5])})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"activations": ["Softsign"]}, "activations = Softsign; accepted"),
        ({"hidden_size": 3}, r"W has shape \[1, 2, 4\]; accepted: \[1, 3, 4\]"),
        ({"direction": "bidirectional"}, r"accepted: \[2, 2, 4\]"),
    ],
)
def test_a_refusal_says_why(keys, message, tmp_path):
    b = Builder()
    y = b.RNN(b.input(b.floats(3, 1, 4)), b.floats(1, 2, 4), b.floats(1, 2, 2), **keys)
    with pytest.raises(Error, match=message):
        read(b.model(y), tmp_path)
