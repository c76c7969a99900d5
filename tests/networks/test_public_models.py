"""Real models, layer by layer against their own runtimes.

TILEWRIGHT_MODELS names a folder of .onnx and .tflite files. The hub's models are fetched.
"""

import os
from pathlib import Path

import pytest

from benchmarks.models import large, zoo
from benchmarks.models.ours import Builder
from benchmarks.models.subject import from_zoo, public, readable
from benchmarks.rounds import in_program
from tilewright import pipeline, verify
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
