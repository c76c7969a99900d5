"""Whole TFLite files: their shapes, names and buffers, and those that must be refused."""

import sys
from contextlib import suppress

import numpy as np
import pytest
from support import tflite_streaming
from support.chance import pick
from support.tflite_cases import CASES, Case
from support.tflite_models import (
    Builder,
    assert_agrees,
    assert_same,
    litert_outputs,
    make,
    quantization,
)

import tilewright
from tilewright import Error
from tilewright.frontends import models, read_source
from tilewright.frontends.tflite import read_tflite
from tilewright.passes import optimise
from tilewright.planning.storage import arrange

X = np.arange(-12, 12, dtype=np.float32).reshape(1, 2, 4, 3)
STRIDES = {"options": "Conv2D", "strideH": 1, "strideW": 1}


def refusal(builder, folder, shapes=None):
    with pytest.raises(Error) as caught:
        read_tflite(builder.save(folder), shapes or {})
    return str(caught.value)


def relu(**fields):
    builder = Builder()
    builder.node("RELU", builder.input(X, **fields))
    return builder


def classifier():
    """From floats to floats through 8 bits, with a residual sum."""
    case = Case("CONV_2D", "int8", 0)
    Builder.__init__(case)
    x = case.input(case.array((1, 9, 9, 16), "float32"))
    x = case.node("QUANTIZE", x, to="int8", qparams=quantization(0.03, 5))
    weights, bias, target = case.weights(x, (16, 1, 1, 16), 0)
    y = case.node("CONV_2D", x, weights, bias, qparams=target, **STRIDES)
    y = case.node("ADD", x, y, qparams=quantization(0.09, -7))
    y = case.node("HARD_SWISH", y, qparams=quantization(0.04, -110))
    y = case.node("MEAN", y, [1, 2], options="Reducer", qparams=quantization(0.01, -120))
    weights, bias, target = case.weights(y, (10, 16), 0)
    y = case.node("FULLY_CONNECTED", y, weights, bias, options="FullyConnected", qparams=target)
    y = case.node("SOFTMAX", y, options="Softmax", beta=1, qparams=quantization(1 / 256, -128))
    case.node("DEQUANTIZE", y, to="float32")
    return case


def test_a_model_compiles_to_litert_s_bits(tmp_path):
    builder = classifier()
    run = tilewright.build(builder.save(tmp_path), out=tmp_path / "library")["run"]
    (want,) = litert_outputs(builder.content(), builder.arrays)
    assert len(np.unique(want)) > 3
    assert np.array_equal(run(*builder.arrays), want)


def test_open_sizes_come_from_the_caller_and_a_batch_defaults_to_1(tmp_path):
    builder = relu(shapeSignature=[-1, -1, 4, 3], name="image")
    assert '"image" has shape [?, ?, 4, 3]; give' in refusal(builder, tmp_path)
    assert 'no input "img"; accepted: "image"' in refusal(builder, tmp_path, {"img": X.shape})
    for wrong in (1, 2, 5, 3), (1, 2, 4):
        assert "accepted: [?, ?, 4, 3]" in refusal(builder, tmp_path, {"image": wrong})
    for wrong in (0, 2, 4, 3), (2**16, 2**16, 4, 3):
        assert "sizes of at least 1" in refusal(builder, tmp_path, {"image": wrong})
    builder.graph.tensors[1].shape = X.shape
    network = read_tflite(builder.save(tmp_path), {"image": (3, 5, 4, 3)})
    assert network.outputs["t1"].shape == (3, 5, 4, 3)
    assert_agrees(relu(shapeSignature=[-1, 2, 4, 3]), tmp_path)


def test_buffers_may_lie_after_the_graph(tmp_path):
    builder, data = Builder(), np.float32([1, 2, 3])
    builder.node("MUL", builder.input(X), data)
    builder.model.buffers[1] = make("Buffer", offset=1024, size=data.nbytes)
    content = builder.content().ljust(1024, b"\0") + data.tobytes()
    (path := tmp_path / "large.tflite").write_bytes(content)
    network = read_tflite(path, {})
    assert_same(network.evaluate(X)[network.outputs["t2"]], *litert_outputs(content, [X]))
    path.write_bytes(content[:-1])
    with pytest.raises(Error, match="lies past its end"):
        read_tflite(path, {})


def test_names_are_kept_and_made_unique(tmp_path):
    builder, awkward = Builder(), '*/ "é\n../int'
    a, b, c = (builder.input(X + i, name=name) for i, name in enumerate([awkward, awkward, ""]))
    total = builder.node("ADD_N", a, b, c)
    builder.graph.tensors[total.index].name = b"\xff"
    builder.graph.outputs = [total.index, total.index, a.index]
    network = read_tflite(builder.save(tmp_path), {})
    assert [*network.inputs] == [awkward, f"{awkward}_1", "tensor2"]
    assert [*network.outputs] == ["\ufffd", "\ufffd_1", awkward]
    assert_same(network.evaluate(*builder.arrays)[network.outputs["\ufffd_1"]], 3 * X + 3)


def test_one_message_lists_all_that_is_missing(tmp_path):
    builder = Builder()
    x, weights = builder.input(X), np.ones((2, 1, 1, 3), np.int8)
    builder.node("REAL", builder.node("REAL", x))
    builder.node("RESHAPE", x, builder.node("HASHTABLE_SIZE", x, to="int32"))
    builder.node("CUSTOM", x)
    builder.model.operatorCodes[-1].customCode = "Post\nProcess"
    builder.node("CONV_2D", x, builder.constant(weights, quantization(1, 3)), **STRIDES)
    builder.node("ADD", x, x, options="Add", fusedActivationFunction=4)
    builder.node("CAST", x, to="uint16")
    builder.node("FULLY_CONNECTED", x, X[0, 0], options="FullyConnected", quantSpec=[1])
    builder.node("TRANSPOSE", x, builder.input(np.int32([0, 1, 2, 3])))
    _, *lines = refusal(builder, tmp_path).split("\n  ")
    starts = [
        'REAL (at "t1" and 1 more)',
        "HASHTABLE_SIZE",
        'the custom operator "Post\\nProcess"',
        "CONV_2D with float32 inputs, and weights other than symmetric",
        "ADD with the fused activation TANH",
        "uint16 tensors",
        "FULLY_CONNECTED with options that are newer",
        "TRANSPOSE: input 1 depends on the model's inputs",
    ]
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts


@pytest.mark.parametrize(
    ("place", "field", "value", "message"),
    [
        (lambda b: b.model, "version", 2, "schema is version 2"),
        (lambda b: b.model, "subgraphs", [], "number 0 of 0 graphs"),
        (lambda b: b.graph, "outputs", [], "no input or no output"),
        (lambda b: b.graph.tensors[0], "shape", [1] * 7, "has 7 axes"),
        (lambda b: b.graph.tensors[1], "shape", [4], "needs 16 bytes and has 12"),
        (lambda b: b.graph.tensors[1], "buffer", 9, "number 9 of 2 buffers"),
        (lambda b: b.graph.tensors[2], "shape", [1, 2, 4, 4], r"file says float32 \[1, 2, 4, 4\]"),
        (lambda b: b.graph.tensors[2], "type", 2, "file says int32"),
        (lambda b: b.graph.operators[0], "inputs", [0, 2], "read before anything computes it"),
        (lambda b: b.graph.operators[0], "inputs", [0, -2], "number -2 of 3 tensors"),
        (lambda b: b.graph.operators[0], "inputs", [0], "input 1 is missing"),
        (lambda b: b.graph.operators[0], "outputs", [0], "given a value twice"),
    ],
)
def test_a_file_that_contradicts_itself(place, field, value, message, tmp_path):
    builder = Builder()
    builder.node("MUL", builder.input(X), np.float32([1, 2, 3]))
    builder.graph.outputs = [2]
    setattr(place(builder), field, value)
    with pytest.raises(Error, match=message):
        read_tflite(builder.save(tmp_path), {})


def test_files_that_are_not_models(tmp_path):
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    for content, message in (b"", "not a TFLite model"), (pointer, "git lfs pull"):
        (tmp_path / "model.tflite").write_bytes(content)
        with pytest.raises(Error, match=message):
            read_tflite(tmp_path / "model.tflite", {})
    for path, message in (tmp_path, "not a regular file"), (tmp_path / "none", "No such file"):
        with pytest.raises(Error, match=message):
            read_tflite(path, {})


def test_limits(tmp_path, monkeypatch):
    builder = Builder()
    large = builder.node("FILL", [1024, 1024], np.int64(1), to="int64")
    for _ in range(40):
        large = builder.node("NEG", large)
    builder.node("RELU", builder.input(X))
    assert "far larger than its file" in refusal(builder, tmp_path)
    monkeypatch.setattr(models, "MAX_NODES", 41)
    assert "has 42 operators" in refusal(builder, tmp_path)
    monkeypatch.setattr(models, "MAX_MODEL_BYTES", 1000)
    assert "too large" in refusal(builder, tmp_path)


def test_the_package_is_named_if_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite", None)
    with pytest.raises(Error, match=r"pip install 'tilewright\[tflite\]'"):
        read_source("model.tflite")


ODD_NUMBERS = 0, 1, 2, 3, 9, -1, -2, 2**15, 2**31 - 1, -(2**31)


def confused(rng, case):
    """A well-formed file, in which a shape, type, setting, scale or connection is wrong."""
    node, tensor = pick(rng, *case.graph.operators), pick(rng, *case.graph.tensors)
    numbers = [pick(rng, *ODD_NUMBERS, 1, 2, 3) for _ in range(rng.integers(6))]
    match rng.integers(7):
        case 0:
            tensor.shape, tensor.buffer = numbers, tensor.buffer and len(case.model.buffers)
            case.constant(rng.integers(-2, 4, np.clip(numbers, 0, 3)).astype(np.int32))
        case 1:
            tensor.type = pick(rng, 0, 1, 2, 3, 4, 6, 9)
        case 2:
            scales = pick(rng, [], [0], [-1], [np.nan], [np.inf], [1e-38], [1e18], [1, 2], [1] * 3)
            tensor.quantization = quantization(
                scales, pick(rng, 0, 300, -(2**63)), sum(numbers[:1])
            )
        case 3:
            node.inputs = rng.integers(-1, len(case.graph.tensors), rng.integers(5))
        case 4 if node.builtinOptions:
            name = pick(rng, *vars(node.builtinOptions))
            is_list = name in ("newShape", "squeezeDims", "quantSpec")
            is_flag = isinstance(getattr(node.builtinOptions, name), bool)
            number = pick(rng, 0, 1) if is_flag else pick(rng, 0, 1, 5, 127)
            setattr(node.builtinOptions, name, [number] * len(numbers) if is_list else number)
        case _:
            other = case.constant(np.array(pick(rng, numbers, sum(numbers[:1])), np.int32))
            node.inputs[rng.integers(len(node.inputs))] = other.index
    return case.content()


def damaged(rng, content):
    """Cut short, or with a few bytes or aligned words changed."""
    if rng.random() < 0.05:
        return content[: rng.integers(len(content))]
    octets = np.frombuffer(content[: len(content) // 4 * 4], np.uint8).copy()
    for _ in range(pick(rng, 1, 1, 2, 4)):
        units = pick(rng, octets, octets.view(np.int32))
        value = pick(rng, *ODD_NUMBERS, rng.integers(2**31))
        units[rng.integers(len(units))] = np.int64(value).astype(units.dtype)
    return octets.tobytes()


def assert_is_sound(network):
    """Every kernel is given the shapes and types that it was made for."""
    for value in network.values:
        if value.operator:
            given = [(x.shape or (1,), x.dtype) for x in value.inputs]
            assert given == [(t.shape, t.dtype) for t in value.operator.inputs()]
            assert (value.shape or (1,)) == value.operator.output().shape
        elif value.data is None:
            assert value in network.inputs.values()
        else:
            assert (value.data.shape, value.data.dtype) == (value.shape, value.dtype)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [16, pytest.param(400, marks=pytest.mark.slow)])
def test_a_damaged_file_is_refused_or_sound(count, tmp_path):
    rng, path, refused = np.random.default_rng(count), tmp_path / "damaged.tflite", 0
    for name, (_, dtypes) in CASES.items():
        for seed in range(count):
            case = Case(name, pick(rng, *dtypes), seed)
            path.write_bytes(confused(rng, case) if seed % 2 else damaged(rng, case.content()))
            try:
                assert_is_sound(read_tflite(path, {}))
            except Error:
                refused += 1
    assert 0.3 < refused / (count * len(CASES)) < 0.9


@pytest.mark.parametrize("count", [10, pytest.param(400, marks=pytest.mark.slow)])
def test_a_damaged_streaming_file_is_refused_or_planned(count, tmp_path):
    rng, path, planned = np.random.default_rng(count), tmp_path / "damaged.tflite", 0
    builders = [make(seed, kind) for seed, (make, kind) in enumerate(tflite_streaming.LAYERS)]
    builders += [tflite_streaming.ring_buffer(), tflite_streaming.control_flow()] * 3
    for content in [builder.content() for builder in builders] * count:
        path.write_bytes(damaged(rng, content))
        with suppress(Error):
            planned += bool(arrange(optimise(read_tflite(path, {}))))
    assert 0 < planned < count * len(builders)
