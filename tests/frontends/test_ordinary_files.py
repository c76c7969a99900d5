"""Files that their own runtimes take, however they are named, stored and built."""

import os
import re
import subprocess
import sys
import warnings
from contextlib import suppress

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper, numpy_helper
from support import tflite_models
from support.cprograms import STRICT, run
from support.onnx_models import Builder, assert_same, by_runtime, evaluated, read
from support.tflite_models import litert_outputs, make, read_tflite
from support.tflite_sparse import sparse_constant

import tilewright
from tilewright import Error
from tilewright.cli import main
from tilewright.emit.names import library_identifier
from tilewright.frontends import read_source

X = np.float32([[-1, 2, -3], [4, -5, 6]])
TARGETS = ["host", "aarch64", "opencl"]


def onnx_relu():
    b = Builder()
    b.feeds["输入"] = X
    b.nodes.append(helper.make_node("Relu", ["输入"], ["输出"], "层"))
    return b.model("输出").SerializeToString()


def tflite_relu():
    b = tflite_models.Builder()
    b.node("RELU", b.input(X, name="输入"))
    return b


def spec_relu():
    table = 'op = "unary"\nfunction = "relu"\ninput = [2, 3]\n'
    return "".join(f'[kernels."{name}"]\n{table}' for name in ("激活", "激活1", "函数1")).encode()


def test_files_of_any_name_build_and_link_together(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contents = {
        "模型.onnx": onnx_relu(),
        "网络.tflite": tflite_relu().content(),
        "int.onnx": onnx_relu(),
        os.fsdecode(b"\xff\xfe.onnx"): onnx_relu(),
        "-+-.toml": spec_relu(),
        "7" * 250 + ".toml": spec_relu(),
    }
    program, inputs = "", []
    for name, content in contents.items():
        (path := tmp_path / name).write_bytes(content)
        for kernel in tilewright.build(path).values():
            np.testing.assert_array_equal(kernel(X), np.maximum(X, 0))
        folder = tmp_path / "generated" / library_identifier(path.stem)
        program += f'#include "{folder}/include/{folder.name}.h"\n'
        inputs.append(folder / f"lib/lib{folder.name}.a")
    (source := tmp_path / "all.c").write_text(program + "int main(void) { return 0; }\n")
    whole = "-Wl,--whole-archive", *inputs, "-Wl,--no-whole-archive"
    run("gcc", "-std=c99", *STRICT, source, *whole, "-pthread", "-lm", "-o", tmp_path / "all")


@pytest.fixture
def homeless(tmp_path):
    """An environment whose home folder cannot exist, even for root."""
    (tmp_path / "file").touch()
    (tmp_path / "temporary").mkdir()
    others = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "ZIG_", "POCL_"))}
    return others | {"HOME": str(tmp_path / "file/home"), "TMPDIR": str(tmp_path / "temporary")}


def test_a_build_needs_no_home_folder(homeless, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(onnx_relu())
    script = "import sys, tilewright; tilewright.build(sys.argv[1], out=sys.argv[2])"
    command = [sys.executable, "-c", script, path, out := tmp_path / ("库" * 85)]
    subprocess.run(command, env=homeless, check=True)
    np.testing.assert_array_equal(tilewright.load(out)["run"](X), np.maximum(X, 0))
    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.slow
def test_opencl_needs_no_home_folder(homeless):
    command = [sys.executable, "-c", "from tilewright.cli import main; main()", "doctor"]
    assert re.search(rb"OpenCL +ok", subprocess.check_output(command, env=homeless))


@pytest.mark.parametrize(
    ("line", "shown"),
    [("n =\xa01", r"n =\xa01"), ("```toml", "```toml"), ("n = 1\rk = 2", r"n = 1\rk = 2")],
)
def test_a_line_that_is_not_toml_is_shown(line, shown, tmp_path):
    (path := tmp_path / "pasted.toml").write_bytes(f"# A spec\r\n{line}\r\n".encode())
    with pytest.raises(Error, match=re.escape(f"the line reads '{shown}'")):
        tilewright.build(path)


@pytest.mark.parametrize("target", TARGETS)
def test_onnx_outputs_may_repeat_and_be_inputs_or_initializers(target, tmp_path):
    b = Builder()
    y = b.Add(x := b.input(X), b.floats(3))
    b.nodes.append(helper.make_node("Neg", [y], [f"{y}_1"]))
    onnx.save(model := b.model(y, y, f"{y}_1", x, "c0", x, "c0"), path := tmp_path / "m.onnx")
    names = [y, f"{y}_1_1", f"{y}_1", x, "c0", f"{x}_5", "c0_6"]
    assert list(read(model, tmp_path).outputs) == names
    for info in model.graph.output:
        info.type.tensor_type.elem_type = TensorProto.FLOAT
    results = tilewright.build(path, target, out=tmp_path / "built")["run"](X)
    assert_same(results, by_runtime(model, b.feeds))


@pytest.mark.parametrize("target", TARGETS)
def test_tflite_outputs_may_repeat_and_be_inputs_or_constants(target, tmp_path):
    b = tflite_models.Builder()
    x, c = b.input(X), b.constant(X[0])
    b.graph.outputs = [x.index, c.index, x.index, c.index]  # so no operator is needed
    b.node("ADD", x, c)
    results = tilewright.build(b.save(tmp_path), target, out=tmp_path / "built")["run"](X)
    assert_same(results, litert_outputs(b.content(), b.arrays))


def sparse(name, values, indices, shape):
    parts = numpy_helper.from_array(values, name), numpy_helper.from_array(np.int64(indices))
    return helper.make_sparse_tensor(*parts, shape)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], []], ids=str)
@pytest.mark.parametrize("place", ["initializer", "input", "constant", "branch"])
def test_sparse_onnx_tensors(place, indices, tmp_path):
    b, tensor = Builder(), sparse("s", np.float32([7, 9])[: len(indices)], indices, [2, 3])
    weights = b.Constant(sparse_value=tensor) if place == "constant" else "s"
    if place == "branch":
        result = helper.make_tensor_value_info("t", TensorProto.FLOAT, [2, 3])
        nodes = [helper.make_node("Identity", ["s"], ["t"])]
        branch = helper.make_graph(nodes, "branch", [], [result], sparse_initializer=[tensor])
        weights = b.If(True, then_branch=branch, else_branch=branch)
    model = b.model(b.Add(b.input(X), weights))
    if place in ("initializer", "input"):
        model.graph.sparse_initializer.append(tensor)
    if place == "input":
        model.graph.input.append(helper.make_tensor_value_info("s", TensorProto.FLOAT, [2, 3]))
    (result,) = evaluated(read(model, tmp_path), b.feeds)
    np.testing.assert_array_equal(result, X + np.array([[0, 7, 0], [0, 0, 9]]) * bool(indices))
    if indices:
        assert_same([result], by_runtime(model, b.feeds))


@pytest.mark.parametrize(
    ("indices", "shape", "message"),
    [
        ([1, 6], [2, 3], "index outside its shape"),
        ([[0, 1], [0, 3]], [2, 3], "index outside its shape"),
        ([1, -1], [2, 3], "index outside its shape"),
        ([1], [2, 3], r"2 values, and indices that are int64 \[1\]"),
        ([1, 2], [-2, 3], "shape is not valid"),
        ([1, 2], [2**20, 2**20], "constants takes too much"),
    ],
)
def test_a_bad_sparse_onnx_tensor_is_refused(indices, shape, message, tmp_path):
    b = Builder()
    model = b.model(b.Add(b.input(X), "s"))
    model.graph.sparse_initializer.append(sparse("s", np.float32([7, 9]), indices, shape))
    with pytest.raises(Error, match=message):
        read(model, tmp_path)


def test_a_fully_connected_layer_takes_sparse_weights(tmp_path):
    b = tflite_models.Builder()
    weights = sparse_constant(b, np.maximum(X, 0), [0, 1], [False, True])
    b.node("FULLY_CONNECTED", b.input(X), weights, X[:, 0].copy(), options="FullyConnected")
    tflite_models.assert_agrees(b, tmp_path)


@pytest.mark.parametrize(
    ("place", "field", "value", "message"),
    [
        (lambda t: t, "shape", [2**15, 2**15], "far larger than its file"),
        (lambda t: t, "shape", [3, 3], "do not fit"),
        (lambda t: t.sparsity, "traversalOrder", [0, 0], "do not fit"),
        (lambda t: t.sparsity, "traversalOrder", [], "do not fit"),
        (lambda t: t.sparsity, "blockMap", [1], "do not fit"),
        (lambda t: t.sparsity.dimMetadata[1].arrayIndices, "values", [1, 0, 3], "do not fit"),
        (lambda t: t.sparsity.dimMetadata[1].arraySegments, "values", [0, 4, 3], "do not fit"),
    ],
)
def test_a_bad_sparse_tflite_tensor_is_refused(place, field, value, message, tmp_path):
    b = tflite_models.Builder()
    weights = sparse_constant(b, np.maximum(X, 0), [0, 1], [False, True])
    b.node("ADD", b.input(X), b.node("DENSIFY", weights))
    setattr(place(b.graph.tensors[weights.index]), field, value)
    with pytest.raises(Error, match=message):
        read_tflite(b.save(tmp_path), {})


def test_tflite_operators_that_no_output_uses_are_ignored(tmp_path):
    b = tflite_models.Builder()
    x = b.input(X)
    b.node("CAST", b.node("SIN", x), to="int16")
    y = b.node("RELU", x)
    b.node("ADD", b.node("CUSTOM", y), b.tensor("float32", isVariable=True))
    b.graph.outputs = [y.index]
    network = read_tflite(b.save(tmp_path), {})
    (output,) = network.outputs.values()
    np.testing.assert_array_equal(network.evaluate(X)[output], np.maximum(X, 0))


def signed(*keys):
    """`keys` go with subgraphs 1 and 0, so that the first signature is not the first subgraph's."""
    b, other = tflite_relu(), tflite_models.Builder()
    other.model.operatorCodes = b.model.operatorCodes
    other.node("NEG", other.input(X))
    other.graph.outputs = [1]
    b.model.subgraphs.append(other.graph)
    ports = {
        role: [make("TensorMap", name=role, tensorIndex=index)]
        for index, role in enumerate(["inputs", "outputs"])
    }
    b.model.signatureDefs = [
        make("SignatureDef", signatureKey=key, subgraphIndex=subgraph, **ports)
        for key, subgraph in zip(keys, [1, 0], strict=True)
        if key
    ]
    return b


def test_each_signature_is_an_entry(tmp_path):
    path = signed("decode", "encode").save(tmp_path)
    entries = read_source(path).entries
    assert list(entries) == ["run", "decode", "encode"]
    assert (list(entries["run"].inputs), list(entries["decode"].inputs)) == (["输入"], ["inputs"])
    for name in "decode", "encode":
        expected = Interpreter(str(path)).get_signature_runner(name)(inputs=X)["outputs"]
        graph = entries[name]
        np.testing.assert_array_equal(graph.evaluate(X)[graph.outputs["outputs"]], expected)
    spec = {"models": {"negate": {"file": path, "signature": "decode"}}}
    assert read_source(spec).entries["negate"].outputs["outputs"].operator.function == "negative"


def test_a_signature_that_cannot_be_built_is_left_out(tmp_path, capsys):
    b = signed("decode", "encode")
    b.model.subgraphs[1].tensors[0].shapeSignature = [-1] * X.ndim
    path = b.save(tmp_path)
    message = f'{path}: signature "decode" is left out: "t0" has shape'
    with pytest.warns(UserWarning, match=message):
        assert list(read_source(path).entries) == ["run", "encode"]
    with pytest.raises(SystemExit, match="0"):
        main(["build", str(path), "-o", str(tmp_path / "built")])
    assert f"tilewright: warning: {message}" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*is left out")
def test_damaged_signatures_are_read_or_refused(tmp_path):
    rng, built = np.random.default_rng(0), 0
    for _ in range(60):
        b = signed("decode", "encode")
        signature = b.model.signatureDefs[0]
        signature.subgraphIndex = int(rng.choice([0, 1, 1, 1, 2**31]))
        for role in "inputs", "outputs":
            ports = rng.choice([1, 1, 1, 0, 2])
            indices = rng.choice([role == "outputs"] * 4 + [0, 1, 9], ports).tolist()
            names = rng.choice(["a", "a", "b", ""], ports).tolist()
            pairs = zip(names, indices, strict=True)
            setattr(signature, role, [make("TensorMap", name=n, tensorIndex=i) for n, i in pairs])
        with suppress(tilewright.Error):
            if graph := read_source(b.save(tmp_path)).graphs.get("decode"):
                built += 1
                assert set(graph.outputs.values()) <= graph.evaluate(X).keys()
    assert 0 < built < 40


def test_a_subgraph_that_is_no_signature_brings_no_warning(tmp_path):
    with warnings.catch_warnings(action="error"):
        assert list(read_tflite(signed(None, "encode").save(tmp_path), {}).outputs) == ["t1"]
