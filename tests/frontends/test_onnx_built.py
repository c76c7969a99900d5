"""ONNX models built for the host, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from support.onnx_models import Builder, assert_same, by_runtime, encoder, quantized_cnn

import tilewright
from benchmarks.models import zoo


@pytest.mark.parametrize("make", [encoder, quantized_cnn])
def test_a_built_model_agrees_with_onnx_runtime(make, tmp_path):
    b = Builder()
    onnx.save(model := b.model(*make(b)), path := tmp_path / "model.onnx")
    run = tilewright.build(path, out=tmp_path / "built")["run"]
    assert_same([run(b.feeds)], by_runtime(model, b.feeds))


@pytest.mark.slow
@pytest.mark.parametrize("entry", zoo.FULL_SIZE, ids=lambda entry: entry.name)
def test_a_pretrained_model_agrees_with_onnx_runtime(entry, tmp_path):
    """The first run needs the `zoo` extra, to fetch the models."""
    path, rng = entry.path, np.random.default_rng(0)
    run, model = tilewright.build(path, out=tmp_path)["run"], onnx.load(path)
    for _ in range(4):
        feeds = {"image": rng.standard_normal((1, 3, 224, 224), np.float32)}
        assert_same([run(feeds)], by_runtime(model, feeds))
