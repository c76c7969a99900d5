"""`--precision float16` halves a network, but for what needs float32, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from support.onnx_models import Builder, by_runtime, encoder, evaluated, read
from typer.testing import CliRunner

import tilewright
from tilewright.artifact.manifest import read_manifest
from tilewright.cli import app
from tilewright.ir.module import Precision
from tilewright.ops.fused import head_of
from tilewright.passes import calibration, optimise
from tilewright.passes.half_weights import balanced_halves

HALF = Precision("float16")
A76 = "aarch64:cortex-a76"


def conv(b, x, scale=1.0, size=1, dtype=np.float32):
    weights = b.rng.normal(0, scale / (4 * size), (16, 16, size, size))
    return b.Conv(x, weights.astype(dtype), pads=[size // 2] * 4)


def image(b, dtype=np.float32):
    return b.input(b.floats(1, 16, 10, 10).astype(dtype))


def network(b, dtype=np.float32):
    x = b.Relu(conv(b, image(b, dtype), size=3, dtype=dtype))
    moments = (b.rng.uniform(0.5, 1.5, 16).astype(dtype) for _ in range(4))
    y = b.BatchNormalization(conv(b, x, dtype=dtype), *moments)
    return conv(b, b.MaxPool(b.Add(x, b.HardSwish(y)), kernel_shape=[2, 2]), dtype=dtype)


def error(result, right):
    return np.linalg.norm(result - right) / np.linalg.norm(right)


def layer_types(graph):
    heads = (head_of(value.operator) for value in graph.values if value.operator)
    return [head.dtype for head in heads if head.weights]


def halved(b, output, folder, has_data=False):
    """The optimised graph, its result and the right one."""
    model = b.model(output)
    graph = optimise(read(model, folder), Precision("float16", [[*b.feeds.values()]] * has_data))
    return graph, evaluated(graph, b.feeds)[0], by_runtime(model, b.feeds)[0]


def test_all_between_the_ports_is_half(tmp_path):
    b = Builder()
    graph, result, right = halved(b, network(b), tmp_path)
    assert layer_types(graph) == ["float16"] * 3
    assert {v.dtype for v in graph.values if v.data is not None} == {"float16"}
    assert result.dtype == np.float32
    assert 1e-4 < error(result, right) < 2e-3


def test_a_float16_model_gets_the_same_layers(tmp_path):
    def layers(dtype):
        b = Builder()
        graph = optimise(read(b.model(network(b, dtype)), tmp_path), HALF)
        assert {v.dtype for v in graph.outputs.values()} == {np.dtype(dtype).name}
        heads = (head_of(value.operator) for value in graph.values if value.operator)
        return [head for head in heads if head.op not in ("cast", "transpose")]

    assert layers(np.float16) == layers(np.float32)


def test_coordinates_and_raw_inputs_stay_float32(tmp_path):
    b = Builder()
    raw = b.input(b.floats(1, 16, 10, 10) * 1e3 + 1e6)
    offsets = conv(b, b.Div(b.Sub(raw, 1e6), 1e3))
    grid = np.arange(10, dtype=np.float32) * 1000
    graph, result, right = halved(b, b.Add(offsets, grid), tmp_path)
    assert layer_types(graph) == ["float16"]
    np.testing.assert_allclose(result, right, 0, 5e-3)


def test_decisions_are_not_changed(tmp_path):
    b = Builder()
    counts = b.Conv(b.input(np.full((1, 16, 6, 6), 41, np.float32)), np.ones((16, 16, 3, 3), "f"))
    _, result, right = halved(b, b.Cast(b.Div(counts, 41.0), to=TensorProto.INT32), tmp_path)
    np.testing.assert_array_equal(result, right)


def test_a_mask_beyond_the_range_stays_finite(tmp_path):
    b = Builder()
    mask = b.Mul(b.input(np.ones((1, 1, 10, 10), np.float32)), -3e38)
    _, result, right = halved(b, conv(b, b.Softmax(b.Add(conv(b, image(b)), mask))), tmp_path)
    assert error(result, right) < 2e-3


def test_padding_beyond_the_range_stays_finite(tmp_path):
    b = Builder()
    padded = b.Pad(conv(b, image(b)), [0, 0, 1, 1] * 2, -1e9)
    _, result, right = halved(b, conv(b, b.Softmax(padded)), tmp_path)
    assert error(result, right) < 2e-3


def test_a_transformer(tmp_path):
    b = Builder()
    graph, result, right = halved(b, encoder(b)[0], tmp_path)
    assert set(layer_types(graph)) == {"float16"}
    assert error(result, right) < 5e-3


@pytest.mark.parametrize(("scale", "why"), [(3e4, "reach"), (3e-4, "stay under")])
def test_data_shows_the_layers_out_of_range(tmp_path, scale, why):
    b = Builder()
    extreme = conv(b, conv(b, conv(b, image(b)), scale), 4 if scale > 1 else 0.01)
    output = conv(b, conv(b, b.Relu(extreme), 1 / scale))
    graph, result, right = halved(b, output, tmp_path, has_data=True)
    assert layer_types(graph)[::4] == ["float16"] * 2
    assert any(why in reason for _, reason in graph.precision.kept)
    assert error(result, right) < 3e-3


@pytest.mark.parametrize("hidden_by", ["tanh", "slope", "alpha"])
def test_data_shows_sums_that_overflow_inside_a_layer(tmp_path, hidden_by):
    b = Builder()
    x, weights = b.input(abs(b.floats(4, 16)) * 3e3), b.floats(16, 16) * 100 - 95
    output = {
        "tanh": lambda: b.Tanh(b.Gemm(x, weights)),
        "slope": lambda: b.LeakyRelu(b.Gemm(x, weights), alpha=1e-3),
        "alpha": lambda: b.Gemm(x, weights, alpha=1e-3),
    }[hidden_by]()
    graph, *_ = halved(b, output, tmp_path, has_data=True)
    assert layer_types(graph) == ["float32"]


@pytest.mark.parametrize(("scale", "layer"), [(1, "float16"), (4e4, "float32")])
def test_data_shows_an_error_that_no_layer_causes(tmp_path, scale, layer):
    b = Builder()
    shifted = b.Add(b.Cast(image(b, np.float16), to=TensorProto.FLOAT), 500.0)
    graph, result, right = halved(b, conv(b, b.Sub(shifted, 500.0), scale), tmp_path, has_data=True)
    assert layer_types(graph) == [layer]
    assert error(result, right) < 2e-3


def test_the_estimate_is_for_the_weights_as_they_are_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "half_additions", lambda _: 0)  # references sum exactly
    b = Builder()
    output = b.Gemm(b.input(b.floats(4, 64) + 9), b.floats(64, 32))
    graph, result, right = halved(b, output, tmp_path, has_data=True)
    assert graph.precision.error == pytest.approx(error(result, right), 0.01)


def cancelling(b):
    """Its second layer adds a large mean, which the third takes away again."""
    weights = b.rng.normal(0, 0.25, (16, 16, 1, 1)).astype(np.float32)
    shifted = b.Add(conv(b, b.Relu(conv(b, image(b)))), 100.0)
    centred = b.Conv(shifted, weights - weights.mean(1, keepdims=True))
    return conv(b, b.Relu(centred))


def test_the_commands_keep_the_worst_layers_and_say_what_remains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = Builder()
    onnx.save(model := b.model(cancelling(b)), "net.onnx")
    np.savez("typical.npz", **b.feeds)
    options = "--precision", "Float16", "--data", "typical.npz"
    built = CliRunner().invoke(app, ["build", "net.onnx", "-t", f"aarch64,{A76}", *options])
    assert "aarch64 computes in float32" in built.output
    assert "alone it causes an error of" in built.output
    folder = tmp_path / "generated" / "net"
    baseline, half = (variant.model for variant in read_manifest(folder).variants)
    assert {t.dtype for kernel in baseline.kernels for t in kernel.tensors} == {"float32"}
    assert len(half.precision.kept) == 2
    assert f"about {half.precision.error:.1e}" in built.output

    run = tilewright.build("net.onnx", A76, precision="float16", data=b.feeds)["run"]
    found = error(run(**b.feeds), by_runtime(model, b.feeds)[0])
    assert half.precision.error / 2 < found < half.precision.error * 2 < 5e-3


@pytest.mark.parametrize("target", [A76, "opencl"])
def test_built_libraries_verify(tmp_path, target):
    b = Builder()
    onnx.save(b.model(network(b)), path := tmp_path / "net.onnx")
    assert tilewright.verify(path, target, precision="float16", runs=1).ok


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("net.onnx", {"precision": "half"}, "accepted: float32, float16, bfloat16"),
        ("net.onnx", {"data": {}}, "needs --precision float16"),
        ("net.onnx", {"precision": "float16", "data": {"x": np.zeros(3)}}, r"has shape \[3\]"),
        (
            {"kernels": {"k": {"op": "gemm", "m": 1, "n": 1, "k": 1}}},
            {"precision": "float16"},
            "spec",
        ),
    ],
)
def test_mistakes_are_refused(tmp_path, monkeypatch, source, options, message):
    monkeypatch.chdir(tmp_path)
    b = Builder()
    onnx.save(b.model(network(b)), "net.onnx")
    with pytest.raises(tilewright.Error, match=message):
        tilewright.build(source, **options)


@np.errstate(invalid="ignore")
def test_rounded_weights_keep_each_filters_sum():
    weights = np.random.default_rng(0).normal(size=(3, 40, 90)).astype(np.float32)
    weights[0, :, :9], weights[1, 0, 0] = 0, np.inf
    rounded, nearest = balanced_halves(weights, 1), weights.astype(np.float16)
    np.testing.assert_array_equal(rounded[:, 0], nearest[:, 0])
    assert not rounded[0, :, :9].any()
    ours, theirs = ((each - weights)[:, 1:] for each in (rounded, nearest))
    assert (abs(ours) < np.spacing(abs(nearest[:, 1:]))).all()
    assert np.linalg.norm(ours) < 1.02 * np.linalg.norm(theirs)
    assert np.linalg.norm(ours.sum((0, 2))) < 0.2 * np.linalg.norm(theirs.sum((0, 2)))
