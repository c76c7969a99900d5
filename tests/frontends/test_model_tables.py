"""Specs that list models, and the state that those share."""

import random

import pytest
from support.damage import damaged_value
from support.onnx_models import Builder

from tilewright.errors import Error
from tilewright.frontends import read_module, read_source
from tilewright.options import ModelOptions

SPEC = """
[models.start]
file = "start.onnx"
fixed = { x1 = 2 }
state = { "past.*" = "present.*" }

[models.step]
File = "step.onnx"
ranges = { past = [0, 9], new = 1 }
state = { "past.*" = "present.*" }
precision = "float16"
"""


@pytest.fixture
def folder(tmp_path):
    b = Builder()
    b.Mul(b.input(b.floats(2, 3)), b.input(b.floats(1)))
    b.nodes[0].output[0] = "present.0"
    (tmp_path / "start.onnx").write_bytes(b.model("present.0").SerializeToString())
    b = Builder()
    b.feeds["past.0"] = b.floats(2, 3)
    b.Concat("past.0", b.input(b.floats(2, 1)), axis=1)
    b.nodes[0].output[0] = "present.0"
    model = b.model("present.0", b.Relu("present.0"))
    for info, name in zip(model.graph.input, ["past", "new"], strict=True):
        info.type.tensor_type.shape.dim[1].dim_param = name
    (tmp_path / "step.onnx").write_bytes(model.SerializeToString())
    return tmp_path


def step(folder, **keys):
    return {"file": str(folder / "step.onnx"), "ranges": {"past": [0, 9], "new": [1, 2]}} | keys


def test_each_model_is_an_entry_with_its_own_options(folder):
    (path := folder / "speech.toml").write_text(SPEC)
    module = read_source(path)
    assert (module.name, list(module.entries)) == ("speech", ["start", "step"])
    assert [graph.state for graph in module.graphs.values()] == [{"past.0": "present.0"}] * 2
    assert list(module.graphs["start"].inputs) == ["x0"]
    assert list(module.graphs["step"].sizes) == ["past"]
    assert module.data_files == {folder / "start.onnx", folder / "step.onnx"}
    for given, start in (None, {}), ("float32", {"start": "float32"}):
        precisions = read_module(path, ModelOptions(precision=given)).precisions
        assert {name: p.dtype for name, p in precisions.items()} == start | {"step": "float16"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"file": "step.toml"}, "the path of an .onnx or .tflite file"),
        ({"file": "absent.onnx"}, "cannot read the model"),
        ({"range": {}}, "ranges"),
        ({"signature": "decode"}, "only a .tflite file has signatures"),
        ({"state": {"past": {"0": "present.0"}}}, "in quotes if they have dots"),
        ({"state": {"cache": "next"}}, 'matches nothing; the inputs are "past.0", "x1"'),
        ({"state": {"past.0": "next"}}, 'there is no output "next"'),
        ({"state": {"cache": "present.0"}}, 'there is no input "cache"'),
        ({"state": {"past.*": "present.0"}}, r"as many \* in both names"),
        ({"state": {"past.0": "Relu1_0"}}, "or the input with rows appended"),
        ({"state": {"past.0": "present.0", "x1": "present.0"}}, "the state of two inputs"),
    ],
)
def test_mistakes(keys, message, folder):
    with pytest.raises(Error, match=message):
        read_source({"models": {"step": step(folder, **keys)}})


def test_limits_and_mixtures_are_refused(folder):
    with pytest.raises(Error, match="65 models; accepted: at most 64"):
        read_source({"models": {f"m{i}": step(folder) for i in range(65)}})
    with pytest.raises(Error, match="kernels or models, not both"):
        read_source({"models": {"step": step(folder)}, "kernels": {}})
    with pytest.raises(Error, match="a spec's table has the key ranges"):
        read_module({"models": {"step": step(folder)}}, ModelOptions(ranges={"past": (0, 3)}))


@pytest.mark.parametrize("count", [200, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_table_with_any_odd_value_is_read_or_refused(count, folder):
    table = step(folder, inputs={"x1": [2, "new"]}, state={"past.*": "present.*"})
    tables = [table | {"precision": "float32", "signature": "run"}]
    tables += [table | {"ranges": {"past": [0, 9], "new": "past + 1"}, "fixed": {"x1": 1}}]
    rng, refused = random.Random(0), 0
    for number in range(count):
        try:
            read_source({"models": {"step": damaged_value(rng, tables[number % 2])}})
        except Error:
            refused += 1
    assert 0.5 < refused / count < 1
