"""Models that are unsupported, damaged or hostile, and their open shapes and external data."""

import subprocess
import sys
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from support import onnx_control
from support.onnx_models import (
    Builder,
    assert_same,
    by_runtime,
    detector,
    encoder,
    evaluated,
    quantized_cnn,
    read,
    recurrent,
)
from support.onnx_sampling import MAKERS

from tilewright import Error
from tilewright.frontends.onnx import budget, read_onnx
from tilewright.passes import optimise
from tilewright.passes.integers import to_integers
from tilewright.planning.storage import arrange


def refusal(model, folder, shapes=None):
    with pytest.raises(Error) as caught:
        read(model, folder, shapes)
    return str(caught.value)


def test_one_message_lists_all_that_is_missing(tmp_path):
    b = Builder()
    x = b.input(b.floats(1, 2, 4, 4))
    _, indices = b.MaxPool(b.input(b.floats(1, 1, 2, 2, 2)), kernel_shape=[2, 2, 2], outputs=2)
    padded = b.MaxPool(x, kernel_shape=[2, 2], pads=[2] * 4)
    reshaped = b.Reshape(x, b.input([2, 16]))
    y = b.Resize(b.ImageDecoder(b.ImageDecoder(x)), None, np.float32([1, 1, 2, 2]), mode="area")
    y = b.Gelu(b.FusedConv(b.Relu(y, leak=0.5), domain="com.microsoft"))
    text = b.input(np.float64([1]))
    message = refusal(b.model(y, indices, padded, reshaped, text), tmp_path)
    listed, _, advice = message.rpartition("\n")
    assert "--plugin" in advice
    assert set(listed.split("\n  ")) == {
        "the model needs what is not supported:",
        'an input of type float64 (at "x3")',
        'MaxPool: a window holds only padding (at "MaxPool1_0")',
        "Reshape: a size comes from data; give its bounds, as in --range length=0..1024 "
        '(at "Reshape2_0")',
        'ImageDecoder (at "ImageDecoder3_0" and 1 more)',
        'Resize: mode = "area"; accepted: "nearest", "linear", "cubic" (at "Resize5_0")',
        'Relu: attribute "leak" (at "Relu6_0")',
        'com.microsoft.FusedConv (at "FusedConv7_0")',
        'Gelu: it is not in opset 17 (at "Gelu8_0")',
        'MaxPool: output 2 (at "MaxPool0_1")',
    }


def test_an_attribute_of_another_opset_is_refused(tmp_path):
    b = Builder(18)
    model = b.model(b.ReduceMean(b.input(b.floats(2, 3)), axes=[1]))
    assert 'ReduceMean: attribute "axes"' in refusal(model, tmp_path)


def test_names_stay_text(tmp_path):
    b, name = Builder(), 'a"\n*/\x1b[2J../é'
    b.feeds[name] = b.floats(2)
    assert list(read(b.model(b.Relu(name)), tmp_path).inputs) == [name]
    message = refusal(b.model(b.node(name, name)), tmp_path)
    assert len(message.splitlines()) == 2
    assert "\x1b" not in message


def test_open_shapes_are_given(tmp_path):
    b = Builder()
    model = b.model(*encoder(b))
    for size, name in zip(model.graph.input[0].type.tensor_type.shape.dim, "nt", strict=True):
        size.dim_param = name
    assert (
        '"x0" has shape [n, t]; give each open size its bounds, as in --range t=1..256'
        in refusal(model, tmp_path)
    )
    assert "accepted: [n, t]" in refusal(model, tmp_path, {"x0": (3,)})
    assert "Gather: an index is out of range" in refusal(model, tmp_path, {"x0": (1, 17)})
    feeds = {"x0": b.rng.integers(1, 20, (3, 7))}
    assert_same(evaluated(read(model, tmp_path, {"x0": (3, 7)}), feeds), by_runtime(model, feeds))


def test_without_the_package_the_message_says_what_to_install():
    script = (
        "import sys; sys.modules['onnx'] = None; from tilewright.cli import main; "
        "sys.argv[1:] = ['explain', 'model.onnx']; main()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 2
    assert "pip install 'tilewright[onnx]'" in result.stderr


def external(folder, location, **keys):
    """A model in folder/model that adds four floats from `location` to its input."""
    b = Builder()
    model = b.model(b.Add(b.input(b.floats(4)), b.floats(4)))
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **keys}.items():
        tensor.external_data.add(key=key, value=str(value))
    return read(model, folder / "model")


@pytest.fixture
def folder(tmp_path):
    for name in "model/inner", "outside":
        (tmp_path / name).mkdir(parents=True)
        np.arange(8, dtype=np.float32).tofile(tmp_path / name / "data")
    (tmp_path / "model/file_link").symlink_to(tmp_path / "outside/data")
    (tmp_path / "model/folder_link").symlink_to(tmp_path / "outside")
    return tmp_path


def test_external_data_is_read(folder, monkeypatch):
    network = external(folder, "inner/data", offset=8)
    assert evaluated(network, {"x0": np.zeros(4, np.float32)})[0].tolist() == [2, 3, 4, 5]
    b = Builder()
    model = b.model(*detector(b))
    expected = by_runtime(model, b.feeds)
    monkeypatch.chdir(folder)
    onnx.save(model, "saved.onnx", save_as_external_data=True, size_threshold=0)
    network = read_onnx((folder / "saved.onnx").relative_to(folder), {})
    assert_same(evaluated(network, b.feeds), expected)


@pytest.mark.parametrize(
    ("location", "keys"),
    [
        ("../outside/data", {}),
        ("inner/../../outside/data", {}),
        ("{}/outside/data", {}),
        ("file_link", {}),
        ("folder_link/data", {}),
        ("data", {"basepath": "../outside"}),
        ("inner", {}),
        ("", {}),
        ("inner/data", {"offset": 20}),
        ("inner/data", {"offset": -4}),
        ("inner/data", {"offset": "x"}),
        ("inner/data", {"length": 32}),
        ("inner/data", {"length": 12}),
        ("inner/data", {"compression": "zip"}),
    ],
)
def test_external_data_stays_within_the_folder_and_the_file(location, keys, folder):
    with pytest.raises(Error, match='cannot read tensor "c0"'):
        external(folder, location.format(folder), **keys)


def test_a_small_model_cannot_ask_for_huge_constants(tmp_path, monkeypatch):
    b = Builder()
    assert "it needs a table of" in refusal(b.model(b.Range(0, 2**40, 1)), tmp_path)
    b = Builder()
    assert "too much" in refusal(b.model(b.ConstantOfShape([2**30])), tmp_path)
    b, x = Builder(), np.float32([1, 2])
    for _ in range(60):
        x = b.Concat(x, x, axis=0)
    assert "it needs a table of" in refusal(b.model(x), tmp_path)
    monkeypatch.setattr(budget, "ALLOWANCE", 1 << 24)
    b = Builder()
    x = b.ConstantOfShape([2**18])
    assert "too much" in refusal(b.model(*(b.ReduceSum(x) for _ in range(99))), tmp_path)


@pytest.mark.parametrize("is_recursive", [False, True])
def test_functions_cannot_multiply_without_end(is_recursive, tmp_path):
    b = Builder()
    model = b.model(b.F0(b.input(b.floats(2)), domain="own"))
    for level in range(30):
        op = "F0" if is_recursive else f"F{level + 1}"
        calls = [helper.make_node(op, [x], [y], domain="own") for x, y in ("ab", "bc")]
        model.functions.append(helper.make_function("own", f"F{level}", "a", "c", calls, []))
    assert "functions and branches are too large" in refusal(model, tmp_path)


def test_cycles_and_unknown_or_repeated_names_are_refused(tmp_path):
    for links, words in (["ab", "ba"], "cycle"), (["ab"], "never defined"), (["0b", "0b"], "twice"):
        b = Builder()
        b.feeds["0"], b.nodes = b.floats(2), [helper.make_node("Relu", x, y) for x, y in links]
        assert words in refusal(b.model("b"), tmp_path)


EXTREMES = [-(2**63), -(2**31), -7, -2, -1, 0, 1, 2, 3, 5, 64, 2**16, 2**31 - 1, 2**40, 2**63 - 1]


def with_a_field_changed(model, rng):
    """Damage that leaves a valid protocol buffer, and so reaches the converters."""

    def pick(items):
        return items[rng.integers(len(items))] if len(items) else None

    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph, node = model.graph, pick(model.graph.node)
    tensor, attribute = pick(graph.initializer), pick(node.attribute)
    match rng.integers(6):
        case 0 if tensor and (array := numpy_helper.to_array(tensor).copy()).size:
            array.flat[rng.integers(array.size)] = np.array(pick(EXTREMES)).astype(array.dtype)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        case 1 if tensor:
            array = np.resize(numpy_helper.to_array(tensor), rng.integers(0, 4, rng.integers(5)))
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        case 2 if attribute and attribute.type == AttributeProto.INTS:
            attribute.ints[:] = [*attribute.ints[: pick([-1, -1, 0, 9])], pick(EXTREMES)]
        case 2 if attribute:
            attribute.i, attribute.f = pick(EXTREMES), pick([np.nan, np.inf, -1, 0])
        case 3 if node.input:
            names = ["", *(item.name for item in (*graph.initializer, *graph.input))]
            node.input[rng.integers(len(node.input))] = pick(names)
        case 4:
            node.op_type = pick(graph.node).op_type
        case _ if graph.input:
            sizes = pick(graph.input).type.tensor_type.shape.dim
            (pick([*sizes, None]) or sizes.add()).dim_value = pick(EXTREMES)
            del sizes[: pick([0, 0, 1, 2, 9])]
    return model.SerializeToString()


def damaged(model, rng):
    content = np.frombuffer(model.SerializeToString(), np.uint8).copy()
    if (kind := rng.integers(8)) > 3:
        return with_a_field_changed(model, rng)
    content[rng.integers(len(content), size=kind)] = rng.integers(256, size=kind)
    return content[: None if kind else rng.integers(len(content))].tobytes()


def is_read_soundly(content, path, ranges=None):
    """False if it is refused. Otherwise each operator gets the tensors that its kernel expects."""
    path.write_bytes(content)
    with suppress(Error):
        for value in (optimise if ranges else to_integers)(read_onnx(path, {}, ranges)).values:
            if operator := value.operator:
                tensors = [(v.shape or (1,), v.dtype) for v in (*value.inputs, value)]
                assert tensors == [(t.shape, t.dtype) for t in operator.tensors()]
            if value.data is not None and value.size:
                assert (value.data.shape, value.data.dtype) == (value.shape, value.dtype)
        return True
    return False


@pytest.mark.parametrize("count", [300, pytest.param(5000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("make", [detector, encoder, quantized_cnn])
def test_a_damaged_model_is_refused_or_sound(make, count, tmp_path):
    b = Builder()
    model = b.model(*make(b))
    results = [is_read_soundly(damaged(model, b.rng), tmp_path / "m.onnx") for _ in range(count)]
    assert count / 20 < sum(results) < count * 0.8


@pytest.mark.parametrize("count", [30, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("make", MAKERS)
def test_a_damaged_node_is_refused_or_sound(make, count, tmp_path):
    b = Builder(22)
    model = b.model(*np.atleast_1d(make(b)).tolist())
    contents = (with_a_field_changed(model, b.rng) for _ in range(count))
    assert 0 < sum(is_read_soundly(content, tmp_path / "m.onnx") for content in contents) < count


@pytest.mark.parametrize("count", [2, pytest.param(50, marks=pytest.mark.slow)])
def test_a_damaged_model_with_run_time_sizes_is_refused_or_sound(count, tmp_path):
    read_soundly, ranges = 0, {"n": (0, 40), "length": (0, 9), "length2": (1, 3)}
    for make in *MAKERS, *[detector, encoder] * 4:
        b = Builder(22, count)
        model = b.model(*np.atleast_1d(make(b)).tolist())
        sizes = [size for x in model.graph.input for size in x.type.tensor_type.shape.dim]
        largest = max((size.dim_value for size in sizes), default=0)
        for size in (size for size in sizes if size.dim_value == largest):
            size.dim_param = "n"
        contents = (with_a_field_changed(model, b.rng) for _ in range(count))
        read_soundly += sum(is_read_soundly(c, tmp_path / "m.onnx", ranges) for c in contents)
    assert read_soundly > count * len(MAKERS) / 10


@pytest.mark.parametrize("count", [20, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("make", [*onnx_control.MODELS, recurrent])
def test_a_damaged_branch_or_loop_is_refused_or_planned(make, count, tmp_path):
    b, planned = Builder(), 0
    model = b.model(*make(b))
    for _ in range(count):
        (path := tmp_path / "m.onnx").write_bytes(damaged(model, b.rng))
        with suppress(Error):
            planned += bool(arrange(optimise(read_onnx(path, {}))))
    assert planned < count


def test_a_formula_cannot_grow_without_end(tmp_path):
    b = Builder()
    x = b.input(b.floats(9))
    for margin in range(200):
        x = b.Pad(b.Slice(x, [3], [-2], [0], [2]), [1, margin])
    model = b.model(x)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(Error, match="formulas of at most 1000 characters"):
        read_onnx(path, {}, {"n": (1, 10**6)})
