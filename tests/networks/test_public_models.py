"""Real models, layer by layer against their own runtimes.

TILEWRIGHT_MODELS names a folder of .onnx and .tflite files. The hub's models are fetched.
"""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from benchmarks.models import large, zoo
from benchmarks.models.ours import Builder
from benchmarks.models.subject import from_zoo, public, readable
from benchmarks.rounds import in_program
from tilewright import build, pipeline, verify
from tilewright.artifact.manifest import read_manifest

FOLDER = os.environ.get("TILEWRIGHT_MODELS")
NO_FOLDER = pytest.mark.skip(reason="set TILEWRIGHT_MODELS to a folder of public models")
PUBLIC = readable(public(Path(FOLDER))) if FOLDER else [pytest.param(None, marks=NO_FOLDER, id="")]
ZOO = from_zoo([*zoo.FULL_SIZE, *zoo.suite(Path(FOLDER) if FOLDER else None)])

# Each target's runs share this many multiply-adds. On the host, the runtime's reference kernels
# are the cost; QEMU takes a second over a hundred million.
WORK = {"host": 4e9, "aarch64": 2e8, "aarch64:cortex-a76": 2e8, "opencl": 1e9}
MOST_RUNS = 64


@pytest.mark.slow
@pytest.mark.parametrize("target", WORK)
@pytest.mark.parametrize("model", [*PUBLIC, *ZOO], ids=lambda model: model.name)
def test_a_model_agrees_with_its_runtime(model, target, tmp_path):
    folder = pipeline.build(model.path, target, out=tmp_path)
    layers = read_manifest(folder).model.layers
    runs = min(max(int(WORK[target] // sum(x.multiply_adds for x in layers)), 2), MOST_RUNS)
    report = verify(folder, model=model.path, runs=runs, threads=2 if target == "host" else None)

    assert [(r.status, r.message) for r in report.cases] == [("ok", "")] * runs
    for result in report.cases:
        errors = [layer.error for layer in result.layers if layer.error is not None]
        assert len(errors) == sum(bool(layer.result) for layer in layers)
        if model.is_tflite and not model.is_float:
            assert result.error == max(errors) == 0
        elif not model.is_float:  # `verify` judges such a model only layer by layer
            assert result.error < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("call", large.calls(FOLDER and Path(FOLDER)), ids=lambda call: call.name)
def test_a_large_model_agrees_with_onnx_runtime(call, tmp_path_factory):
    """The first run needs each model's exporter: see benchmarks/models/exports.py."""
    driver = Builder(tmp_path_factory.getbasetemp())(call, "host").driver()
    with in_program(driver.command(threads=2)):
        assert call.accepts(driver.outputs())


def streamed(name):
    """Skips the test unless that file is among the models."""
    if not FOLDER or not (path := Path(FOLDER, name)).exists():
        pytest.skip(f"set TILEWRIGHT_MODELS to a folder that has {name}")
    return path


@pytest.mark.slow
@pytest.mark.parametrize("target", WORK)
def test_dtln_has_litert_s_bits_over_100_frames(target, tmp_path):
    path, rng = streamed("dtln_int8.tflite"), np.random.default_rng(0)
    run = build(path, target=target, out=tmp_path)["run"]
    litert = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    (given,), (result,) = litert.get_input_details(), litert.get_output_details()
    for _ in range(100):
        spectrum = (rng.exponential(rng.uniform(2, 60), (1, 1, 257)) - 128).clip(max=127)
        litert.set_tensor(given["index"], frame := spectrum.astype(np.int8))
        litert.invoke()
        np.testing.assert_array_equal(run(frame), litert.get_tensor(result["index"]))


@pytest.mark.slow
@pytest.mark.parametrize("target", WORK)
def test_silero_agrees_over_100_frames_at_each_rate(target, tmp_path):
    """The sound is a vowel that comes and goes, in noise."""
    path, rng = streamed("silero_vad.onnx"), np.random.default_rng(0)
    options = {"inputs": {"input": (1, 576), "state": (2, 1, 128)}, "state": {"state": "stateN"}}
    library = build(path, target=target, out=tmp_path, **options)
    session, time = onnxruntime.InferenceSession(path), np.arange(100 * 576) / 16000
    phase = 2 * np.pi * (120 * time + 3 * np.sin(5 * time))
    vowel = sum(np.sin(n * phase) / (1 + abs(n - 5)) for n in range(1, 25))
    sound = 0.1 * vowel * np.sin(6 * time).clip(0) + rng.normal(0, 0.003, len(time))
    for rate in map(np.array, (16000, 8000)):
        state = np.zeros((2, 1, 128), np.float32)
        library.state.reset()
        for frame in sound.astype(np.float32).reshape(100, 1, 576):
            wanted, state = session.run(None, {"input": frame, "state": state, "sr": rate})
            np.testing.assert_allclose(library["run"](frame, rate), wanted, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", PUBLIC, ids=lambda model: model.name)
def test_a_model_agrees_at_each_length_of_smes_vectors(model, tmp_path):
    folder = pipeline.build(model.path, "aarch64:c1-ultra", out=tmp_path)
    for bits in 128, 256, 512:
        (result,) = verify(folder, model=model.path, runs=1, device=f"qemu:{bits}").cases
        assert (result.status, result.message) == ("ok", "")
        assert result.error == 0 or model.is_float or not model.is_tflite
