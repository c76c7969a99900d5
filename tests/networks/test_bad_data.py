"""A run fails just where the model's own runtime stops, and names the layer."""

import numpy as np
import pytest
from support import bad_data, onnx_models, tflite_models
from support.cprograms import STRICT, run
from support.sanitized import run_sanitized

import tilewright
from tilewright.errors import Error
from tilewright.frontends.tflite import read_tflite
from tilewright.passes import optimise

SEVERAL_CPUS = "x86-64,x86-64:x86-64-v2"


def check(probed, model):
    """Good and bad runs take turns, so a failure that outlasts its run shows."""
    outcomes = set()
    for arrays, layer, expected in probed.cases():
        outcomes.add(expected is None)
        if expected is None:
            with pytest.raises(Error) as raised:
                model(*arrays)
            # The program that QEMU runs reports in ASCII.
            message = str(raised.value).replace(" ??\\n", " é\\n")
            assert message.startswith(f"model 'net': layer {layer!r}: ")
        else:
            onnx_models.assert_same(model(*arrays), expected, layer)
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    ("make", "target"),
    [
        (bad_data.onnx_model, "host"),
        (bad_data.onnx_model, "opencl"),
        pytest.param(bad_data.onnx_model, "aarch64:cortex-a76", marks=pytest.mark.slow),
        (bad_data.tflite_model, "host"),
        pytest.param(bad_data.tflite_model, "opencl", marks=pytest.mark.slow),
        (bad_data.tflite_model, "aarch64:cortex-a76"),
    ],
)
def test_a_run_stops_where_the_runtime_does(make, target, tmp_path):
    probed = make(tmp_path)
    model = tilewright.build(probed.path, target, out=tmp_path / "net")["run"]
    check(probed, model)
    arrays, _, _ = next(probed.cases())
    with pytest.raises(Error, match=r"an index is out of range; accepted: (-10 to 9|0 to 3)"):
        model.layer_results(*arrays)
    assert model.layer_results(*probed.good)


def looked_up(folder, count):
    """Rows of a table of 10, divided by a number."""
    b = onnx_models.Builder()
    ids, divisor = b.input(np.zeros(count, np.int64)), b.input(np.int32([1]))
    rows = b.Gather(np.arange(20, dtype=np.int32).reshape(10, 2), ids)
    (path := folder / "net.onnx").write_bytes(b.model(b.Div(rows, divisor)).SerializeToString())
    return path


def test_threads_and_several_cpus(tmp_path):
    count = 300_009  # enough for the check to be shared too
    tilewright.build(looked_up(tmp_path, count), SEVERAL_CPUS, out=tmp_path / "net")
    library, ids = tilewright.load(tmp_path / "net", threads=3), np.arange(count) % 10
    assert library.variant is not library.manifest
    for place in 0, count // 2, count - 1:
        with pytest.raises(Error, match="layer 'Gather0_0': an index"):  # the first of two faults
            library["run"](np.where(np.arange(count) == place, 10, ids), [0])
        np.testing.assert_array_equal(library["run"](ids, [2])[:, 0], ids)
    with pytest.raises(Error, match="layer 'Div1_0': a divisor is 0"):
        library["run"](ids, [0])


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_from_c(target, tmp_path):
    folder = tilewright.build(looked_up(tmp_path, 3), target, out=tmp_path / "net").folder
    leaks_are_the_drivers = {"ASAN_OPTIONS": "detect_leaks=0"}
    program = "bad_data_opencl.c" if target == "opencl" else "bad_data.c"
    run_sanitized([folder], program, "address,undefined", tmp_path, env=leaks_are_the_drivers)
    example = folder / "main.c", folder / "lib/libnet.a"
    run("gcc", "-std=c99", *STRICT, *example, "-o", tmp_path / "example")
    assert run(tmp_path / "example") == b"on zeros, layer 'Div1_0': a divisor is 0\nnet: ok\n"


def messages(folder, make):
    b = onnx_models.Builder(opset=23)
    outputs = make(b, b.input(b.floats(4, 5)), b.input(np.int64([1, 2])))
    network = onnx_models.read(b.model(*np.atleast_1d(outputs)), folder)
    return list(optimise(network).checks.values())


def best(b, x, axis):
    return b.ArgMax(x, axis=axis, keepdims=0)


@pytest.mark.parametrize(
    ("count", "make"),
    [
        (0, lambda b, x, ids: b.Gather(x, [3, -4])),
        (0, lambda b, x, ids: b.Gather(x, b.Cast(b.Unsqueeze(best(b, x, 0), [0]), to=6))),
        (1, lambda b, x, ids: b.Gather(x, best(b, x, 1))),
        (0, lambda b, x, ids: b.Gather(x, b.Clip(ids, 0, 3))),
        (1, lambda b, x, ids: b.Gather(x, b.Clip(ids, 0, 4))),
        (1, lambda b, x, ids: b.Gather(x, b.Cast(b.Cast(b.Clip(ids, -4, 3), to=2), to=7))),
        (0, lambda b, x, ids: b.Gather(b.floats(256), b.Cast(b.Cast(ids, to=2), to=7))),
        (1, lambda b, x, ids: b.Gather(x, b.Gather([0, 3, 1], ids))),
        (0, lambda b, x, ids: b.Div(ids, [2, -2])),
        (0, lambda b, x, ids: b.Div(ids, b.Max(ids, 1))),
        (1, lambda b, x, ids: b.Div(ids, b.Max(ids, 0))),
        (0, lambda b, x, ids: b.Div(x, x)),
        (0, lambda b, x, ids: [b.Gather(x, ids), b.Relu(x)][1]),
        (1, lambda b, x, ids: [b.Gather(x, ids), b.Gather(b.floats(4), b.Unsqueeze(ids, [0]))]),
        (2, lambda b, x, ids: [b.Gather(x, ids), b.Gather(x, ids, axis=1)]),
    ],
)
def test_only_what_can_be_bad_is_checked(count, make, tmp_path):
    assert len(messages(tmp_path, make)) == count


def test_a_check_within_an_operator_of_several_steps_names_it(tmp_path):
    def rotated(b, x, ids):
        tables = b.floats(2, 6, 2)
        return b.RotaryEmbedding(b.input(b.floats(1, 1, 2, 4)), *tables, b.Unsqueeze(ids, [0]))

    (message,) = messages(tmp_path, rotated)
    assert message == "layer 'RotaryEmbedding1_0': an index is out of range; accepted: 0 to 5"


@pytest.mark.parametrize(
    ("fault", "make"),
    [
        ("-4 to 3", lambda b, x, ids: b.Gather(x, 4)),
        ("-4 to 3", lambda b, x, ids: b.Gather(b.floats(4), [0, -5])),
        ("-5 to 4", lambda b, x, ids: b.GatherElements(x, [[5]], axis=1)),
        ("-4 to 3, -5 to 4", lambda b, x, ids: b.GatherND(x, [[4, 0]])),
        ("a divisor is 0", lambda b, x, ids: b.Div(ids, [1, 0])),
        ("a divisor is 0", lambda b, x, ids: b.Div([1], [0])),
        ("a divisor is 0", lambda b, x, ids: b.Mod([1], [0])),
        ("a divisor is 0", lambda b, x, ids: b.Mod([1], [0], fmod=1)),
        ("a divisor is 0", lambda b, x, ids: b.Mod(ids, b.Expand([-1, 0], [1 << 20, 2]))),
    ],
)
def test_bad_constants_are_refused(fault, make, tmp_path):
    with pytest.raises(Error, match=fault):
        messages(tmp_path, make)


def test_a_constant_that_only_a_pass_computes_is_refused(tmp_path):
    def divided(b, x, ids):
        return b.Div(ids, b.Cast(b.DequantizeLinear(np.int8([4, 1]), 0.5), to=7))

    with pytest.raises(Error, match="layer 'Div2_0': a divisor is 0"):
        messages(tmp_path, divided)


@pytest.mark.parametrize(
    ("operator", "options", "fault"),
    [
        ("GATHER", "Gather", "an index is out of range; accepted: 0 to 1"),
        ("DIV", "Div", "a divisor is 0"),
        ("FLOOR_DIV", None, "a divisor is 0"),
        ("FLOOR_MOD", None, "a divisor is 0"),
    ],
)
def test_bad_constants_are_refused_in_tflite(operator, options, fault, tmp_path):
    b = tflite_models.Builder()
    b.node(operator, b.input(np.int32([1, 2])), [-1, 0], options=options)
    with pytest.raises(Error, match=fault):
        read_tflite(b.save(tmp_path), {})
