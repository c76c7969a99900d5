"""What `verify` lets pass in a model and what not: ties, cancellation, and faults like them."""

import re
import subprocess
from hashlib import sha256
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from support import onnx_models

from tilewright import pipeline
from tilewright.artifact.manifest import FileRecord, read_manifest
from tilewright.frontends import read_source
from tilewright.ir import Module
from tilewright.measure.verify.models import ModelOracle
from tilewright.targets import resolve_target


def build_as(model, built, target="host"):
    """A library that claims to be of `model`, as if a fault in the compiler had made it `built`."""
    Path("net.onnx").write_bytes(model.SerializeToString())
    module = Module.of_graph("net", onnx_models.read(built, Path()), Path("net.onnx"))
    return pipeline.build_module(module, [resolve_target(target)], "net")


def masked(noise):
    """Box filters, each with an input of its own, and a bias for the noise of a fast transform."""
    b = onnx_models.Builder()

    def box(sign):
        x = b.input(np.full((1, 32, 8, 8), 0.3001, np.float32))
        bias = np.full(2, sign * noise, np.float32)
        return b.Conv(x, np.ones((2, 32, 3, 3), np.float32), bias, pads=[1] * 4)

    total = box(1)
    outputs = [
        b.Mul(b.Div(288.0, b.Add(total, 1e-8)), b.Clip(total, 0.0, 1.0)),
        b.Greater(box(1), 0.0),
        b.Cast(box(-1), to=TensorProto.INT32),
        b.Sqrt(box(-1)),
        b.Floor(box(-1)),
    ]
    return b.model(*outputs), b.feeds, outputs


def test_a_flip_fails_where_the_sums_are_exact(cli):
    model, feeds, outputs = masked(0)
    mask = np.ones((1, 32, 8, 8), np.float32)
    mask[..., 2:7, 2:7] = 0
    runs = {name: np.stack([x] * 6) for name, x in feeds.items()}
    for run, name in enumerate(runs):
        runs[name][run] = mask
    np.savez("masks.npz", **runs)
    printed = cli("verify", build_as(model, masked(1e-4)[0]), "--data", "masks.npz", status=1)

    faults = [r"28\d\S*, not 0", "1, not 0", r"\d+, not \d+", "-?nan, not 0", r"\S+, not \d+"]
    for run, (name, fault) in enumerate(zip(outputs, faults, strict=True)):
        assert re.search(rf'run {run}: wrong: layer \d+, "{name}" .* is {fault}', printed)
    assert re.search(r'"Greater.* 18 of 128 elements .* magnifies an earlier layer', printed)
    assert re.search(r"^5 +ok ", printed, re.M) and "flipped" not in printed


def tied(error):
    """Two scores that are equal but for rounding, after a hidden layer, and three decisions."""
    b = onnx_models.Builder()
    hidden = b.Relu(b.MatMul(b.input(b.floats(64, 16)), np.tile(b.floats(16, 12), 2)))
    column = b.floats(24)
    weights = np.stack([column, np.roll(column, 12) * np.float32(1 + error)], axis=1)
    scores = b.MatMul(hidden, weights)
    gap = b.Sub(*b.Split(scores, axis=1, outputs=2))
    coded = b.QuantizeLinear(b.Add(gap, 0.25), 0.5, np.uint8(3))
    return b.model(b.ArgMax(scores, axis=1), b.Greater(gap, 0.0), coded)


def test_a_tie_passes_and_is_explained_through_a_bundle(cli, monkeypatch):
    monkeypatch.setattr("tilewright.measure.verify.explanations._FIRST_SHOWN", 3)
    command = "verify", build_as(tied(0), tied(2**-22)), "--runs", 1, "--device", "bundle:trip"
    cli(*command, status=3)
    subprocess.run(["sh", "trip/run"], check=True)
    printed = cli(*command)

    assert float(re.search(r"^0 +ok .* (\S+)$", printed, re.M)[1]) > 0.1
    for operator in "arg_max", "greater", "quantize":
        sentence = rf"in layer \d.* {operator} flipped \d+ of 64 .* is (\S+) from .* it by (\S+)\."
        distance, allowed = map(float, re.search(sentence, printed).groups())
        assert distance <= allowed < 1e-2


def test_a_tie_in_float16_passes_though_the_runtime_decides_in_float32(cli):
    b = onnx_models.Builder()
    x = b.MatMul(b.input(b.floats(400, 16).astype("f2")), b.floats(16, 32).astype("f2"))
    model = b.model(b.Greater(x, np.float16(1)), b.Floor(b.Mul(x, np.float16(3.3))))
    assert "1 of 1 runs agree" in cli("verify", build_as(model, model), "--runs", 1)


def normalised(factor=1 / 500):
    """A variance as E[x²] - E[x]², as JAX writes it, of rows that hardly vary."""
    b = onnx_models.Builder()
    x = b.Add(b.Mul(b.input(b.floats(1, 500, 64)), 1e-4), b.floats(64))
    mean = b.Mul(b.ReduceSum(x, [1]), 1 / 500)
    variance = b.Sub(b.Mul(b.ReduceSum(b.Mul(x, x), [1]), factor), b.Mul(mean, mean))
    return b.model(b.Reciprocal(b.Sqrt(b.Add(b.Max(variance, 0.0), 1e-6))))


def test_float64_arbitrates_where_a_variance_cancels(cli):
    printed = cli("verify", build_as(normalised(), normalised()), "--runs", 1)
    assert float(re.search(r"^0 +ok .* (\S+)$", printed, re.M)[1]) > 1e-3
    assert re.search(r"differ by rounding.* ONNX Runtime is itself \S+ from a float64", printed)


def test_float64_does_not_excuse_what_is_far_worse_than_the_runtime(cli):
    folder = build_as(normalised(), normalised(1.00001 / 500))
    printed = cli("verify", folder, "--runs", 1, status=1)
    assert re.search(r"The library is \S+ from float64, and the runtime only", printed)


def test_a_misreading_that_float64_shares_is_not_excused(cli, monkeypatch):
    def scaled(factor):
        b = onnx_models.Builder()
        return b.model(b.Mul(b.ReduceSum(b.input(b.floats(40, 50)), [1]), factor))

    folder = build_as(scaled(1.0005), scaled(1.0015))
    misread = read_source("model.onnx")
    monkeypatch.setattr("tilewright.measure.verify.models.read_model", lambda *_: misread)
    assert "0 of 1 runs agree" in cli("verify", folder, "--runs", 1, status=1)


def test_the_hash_covers_external_data(cli, monkeypatch):
    b = onnx_models.Builder()
    model = b.model(b.MatMul(b.input(b.floats(2, 8)), b.floats(8, 4)))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    folder = pipeline.build("net.onnx")
    assert ModelOracle(folder, read_manifest(folder)).workloads(Path("net.onnx"), [({}, None)])

    def of_the_model_alone(path, data_files):
        return FileRecord(path.name, sha256(path.read_bytes()).hexdigest())

    with monkeypatch.context() as patch:
        patch.setattr(FileRecord, "of", of_the_model_alone)
        earlier = pipeline.build("net.onnx", out="earlier")
    assert "3 of 3 runs agree" in cli("verify", earlier)
    Path("w.bin").write_bytes(Path("w.bin").read_bytes()[::-1])
    assert 'external data of net.onnx ("w.bin")' in cli("verify", folder, status=2)


def test_seeded_inputs_never_divide_by_zero(cli):
    b = onnx_models.Builder()
    x, divisor, mask = (b.input(np.ones(n, np.int32)) for n in (300, 300, 1))
    small = b.Cast(b.input(np.ones(300, np.uint8)), to=TensorProto.INT32)
    model = b.model(b.Div(x, divisor), b.Mod(x, small), b.Div(x, b.ReduceSum(mask)))
    folder = build_as(model, model, "opencl")
    assert "8 of 8 runs agree" in cli("verify", folder, "--runs", 8)
    assert "a whole run" in cli("bench", folder)

    runs = {name: np.stack([x, 0 * x]) for name, x in b.feeds.items()}
    np.savez("zeros.npz", **runs)
    printed = cli("verify", folder, "--data", "zeros.npz", status=2)
    assert re.search("ONNX Runtime stops on run 1 of --data: .*by zero", printed)
    np.savez("zeros.npz", **{name: x[1] for name, x in runs.items()})
    assert re.search("wrong: layer .* is 0", cli("bench", folder, "--data", "zeros.npz", status=1))


@pytest.mark.parametrize("is_dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_flip_in_quantizing_activations_is_excused_but_a_wrong_scale_is_not(is_dynamic, cli):
    def products(factor=1.0, noise=0.0):
        b = onnx_models.Builder()
        first = b.floats(64, 128) / 4 + noise * b.floats(64, 128)
        x = b.Tanh(b.MatMul(b.input(b.floats(200, 64)), first))
        if is_dynamic:
            steps, scale, zero = b.DynamicQuantizeLinear(x, outputs=3)
            sums = b.MatMulInteger(steps, b.rng.integers(-60, 60, (128, 16), np.int8), zero)
            return b.model(b.Mul(b.Cast(sums, to=1), b.Mul(scale, factor)))
        weights, scales = b.rng.integers(0, 256, (16, 4, 16), np.uint8), b.floats(16, 4) * factor
        keys = {"K": 128, "N": 16, "bits": 4, "block_size": 32, "accuracy_level": 4}
        return b.model(b.MatMulNBits(x, weights, scales, domain=onnx_models.MICROSOFT, **keys))

    printed = cli("verify", build_as(products(), products(noise=1e-6)))
    assert "3 of 3 runs agree" in printed and "flipped" in printed
    assert "0 of 3 runs agree" in cli("verify", build_as(products(), products(1.002)), status=1)
