"""`verify` and `bench` for models, against ONNX Runtime and LiteRT."""

import json
import re
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from support import handmade_model, onnx_models, tflite_models

import tilewright
from tilewright.artifact.manifest import read_manifest
from tilewright.codegen.toolchain import Toolchain
from tilewright.emit.library import write_library
from tilewright.frontends import read_source
from tilewright.measure.verify.inputs import draw_inputs, index_limits
from tilewright.targets import resolve_target

MARK = np.float32(0.7654321)  # a weight that can be found in the library


def floats():
    """Token ids, then two products, of which the first is stored transposed."""
    b = onnx_models.Builder()
    x = b.Gather(b.floats(11, 3), b.input(np.zeros((1, 4, 5), np.int64)))
    x = b.Relu(b.Conv(b.Transpose(x, perm=[0, 3, 1, 2]), b.floats(8, 3, 1, 1)))
    weights = b.floats(6, 8, 1, 1)
    weights[2, 3] = MARK
    inner = b.Conv(x, weights, b.floats(6))
    return b.model(b.Sigmoid(b.Sub(b.MaxPool(inner, kernel_shape=[2, 2]), 16.0))), inner


def integers():
    b, rng, coded = tflite_models.Builder(), np.random.default_rng(0), tflite_models.quantization
    x = b.input(np.zeros((4, 16), np.int8), coded(0.02, 3))
    for scale, weights in (0.09, rng.integers(-99, 99, (16, 16))), (0.3, np.full((8, 16), 101)):
        stored = b.constant(weights.astype(np.int8), coded(0.01))
        x = b.node("FULLY_CONNECTED", x, stored, None, qparams=coded(scale, -5))
    return b


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Gives the folder of a model's library, beside which the model lies."""
    folder = tmp_path_factory.mktemp("models")
    (folder / "floats.onnx").write_bytes(floats()[0].SerializeToString())
    (folder / "integers.tflite").write_bytes(integers().content())

    def build(file, target="host"):
        if not (out := folder / f"{file}-{target}").exists():
            tilewright.build(folder / file, target, out=out)
        return out

    return build


def damaged(folder, old, new):
    """A copy as a fault in the compiler would have made it, with the hash to match."""
    copy = Path(shutil.copytree(folder, "damaged"))
    archive = next(copy.glob("lib/*.a"))
    content, manifest = archive.read_bytes(), copy / "manifest.json"
    assert old in content
    archive.write_bytes(content.replace(old, new, 1))
    hashes = (sha256(each).hexdigest() for each in (content, archive.read_bytes()))
    manifest.write_text(manifest.read_text().replace(*hashes))
    shutil.copy(folder.parent / read_manifest(folder).model.file.name, ".")
    return copy


def test_floats_agree_on_two_threads_despite_the_runtimes_sigmoid(cli, library):
    printed = cli("verify", library("floats.onnx"), "--threads", 2)
    assert "3 of 3 runs agree with ONNX Runtime" in printed
    assert re.search(r"run 0: in layer \d, .*sigmoid.* ONNX Runtime is itself", printed)
    ((compared, layers),) = set(re.findall(r"^\d +ok +(\d+) of (\d+) ", printed, re.M))
    assert int(layers) - int(compared) == 2  # those that check the token ids
    assert f"{compared} of {layers} layers can be compared" in printed
    assert (
        str(library("floats.onnx").parent)
        not in (library("floats.onnx") / "manifest.json").read_text()
    )


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_a_weight_that_is_one_percent_off_names_its_layer(cli, library, target):
    folder = damaged(library("floats.onnx", target), MARK.tobytes(), (MARK * 1.01).tobytes())
    printed = cli("verify", folder, "--runs", 1, status=1)
    assert re.search(rf'run 0: wrong: layer \d, "{floats()[1]}" .*element \[0, 2, ', printed)


def test_a_damaged_integer_weight_names_its_layer_under_qemu(cli, library):
    folder = library("integers.tflite", "aarch64:cortex-a76")
    printed = cli(
        "verify",
        damaged(folder, bytes([101] * 8), bytes([100] + [101] * 7)),
        "--device",
        "qemu",
        status=1,
    )
    assert re.search(r'wrong: layer 1, "t4" ', printed)
    assert "layer 0" not in printed


def test_a_bundle_brings_back_exact_integers_without_the_runtime(cli, library, monkeypatch):
    command = "verify", library("integers.tflite"), "--device", "bundle:trip"
    cli(*command, status=3)
    subprocess.run(["sh", "trip/run"], check=True)
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    assert len(re.findall(r"^\d +ok +2 of 2 +0 +0$", cli(*command), re.M)) == 3
    assert "another choice of inputs" in cli(*command, "--runs", 2, status=2)
    assert "pip install 'tilewright[verify]'" in cli(*command[:2], status=2)


def test_a_quantized_onnx_model_is_judged_layer_by_layer(cli):
    b = onnx_models.Builder()
    x = onnx_models.quantized(b, b.input(b.floats(1, 4, 16, 16)), 0.0079, np.uint8(127))
    x = b.Conv(x, onnx_models.stored(b, [8, 4, 1, 1], 0.0061))
    x = b.AveragePool(onnx_models.quantized(b, x, 0.013, np.uint8(120)), kernel_shape=[2, 2])
    model = b.model(onnx_models.quantized(b, x, 0.013, np.uint8(120)))  # a quarter are ties
    Path("coded.onnx").write_bytes(model.SerializeToString())
    tilewright.build("coded.onnx")
    printed = cli("verify", "generated/coded")
    assert re.search(r"^0 +ok +(\d) of \1 ", printed, re.M)
    assert re.search(r"run 0: in layer \d, .*pool2d.* quantize flipped \d+ of 1800 ", printed)


def test_bench_times_each_layer_over_ssh(cli, library, boards):
    folder = library("floats.onnx")
    report = json.loads(cli("bench", folder, "--json", "--threads", 2, "--device", "ssh://one"))
    layers = read_manifest(folder).model.layers
    assert (report["status"], report["threads"], report["is_modelled"]) == ("ok", 2, False)
    assert [x["name"] for x in report["layers"]] == [layer.name for layer in layers]
    assert min(report["seconds"], *(x["seconds"] for x in report["layers"])) > 0
    assert sum(x["operations"] for x in report["layers"]) == 2 * 20 * (3 * 8 + 8 * 6)


def test_the_cycle_model_costs_each_layer(cli, library):
    printed = cli("bench", library("integers.tflite", "aarch64:cortex-a76"), "--device", "model")
    first, second, both, whole = map(int, re.findall(r" [nu]s +(\d+) ", printed))
    assert "modelled cycles" in printed
    assert first > 4 * 16 * 16 / 32 and second > 4 * 16 * 8 / 32  # the core's peak
    assert first + second == both == whole


@pytest.mark.parametrize(
    ("target", "fault", "message"),
    [
        ("host", "short", "layer 0, .*wrote past the end of the arena"),
        ("opencl", "short", "layer 0, .*wrote past the end of the arena"),
        ("host", "unwritten", "changes with the addresses, the poison or the threads"),
    ],
)
def test_a_fault_of_memory_gets_no_time(cli, target, fault, message):
    resolved = resolve_target(target)
    variant = handmade_model.variant("net", resolved)
    faults = {"short": {"arena_bytes": 64}, "unwritten": {"layers": variant.plans[0].layers[1:]}}
    write_library(
        "net",
        [handmade_model.with_plan(variant, **faults[fault])],
        Toolchain(resolved.cpu),
        Path("net"),
    )
    printed = cli("bench", "net", status=1)
    assert re.search(message, printed) and "share" not in printed


def test_the_models_file_must_be_the_one_that_was_built(cli, library):
    folder = shutil.copytree(library("floats.onnx"), "moved")
    assert "cannot find the model floats.onnx" in cli("verify", folder, status=2)
    Path("floats.onnx").write_bytes(floats()[0].SerializeToString() + b"\x32\x00")
    assert "SHA-256 differs" in cli("verify", folder, status=2)
    assert "SHA-256 differs" in cli("verify", folder, "--model", "floats.onnx", status=2)


def test_users_inputs_are_run(cli, library):
    np.savez("ids.npz", np.arange(40, dtype=np.int32).reshape(2, 1, 4, 5) % 11)
    assert "2 of 2 runs agree" in cli("verify", library("floats.onnx"), "--data", "ids.npz")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x0": np.full((1, 4, 5), 11)}, "ONNX Runtime stops on run 0 of --data: .*idx=11"),
        ({"x0": np.zeros((4, 5), int)}, r"has shape \[4, 5\]; accepted: \[1, 4, 5\]"),
        ({"x0": np.zeros((1, 4, 5))}, "is float64; accepted: int64"),
        ({"a": 1, "b": 2}, 'holds "a", "b"; accepted: "x0"'),
        ({"x0": np.array([{}])}, "not a file of arrays"),
    ],
)
def test_bad_inputs_are_refused(cli, library, arrays, message):
    np.savez("bad.npz", **arrays)
    assert re.search(message, cli("verify", library("floats.onnx"), "--data", "bad.npz", status=2))


def test_options_of_the_other_kind_are_refused(cli, library, built):
    assert "--kernel is for a spec's" in cli("bench", library("floats.onnx"), "-k", "a", status=2)
    assert "--threads is for a model" in cli("bench", built("host"), "--threads", 2, status=2)


@pytest.mark.parametrize("device", ["model", "model:cortex-a55"])
def test_the_simulator_times_no_threads(cli, library, device):
    options = "--threads", 2, "--device", device
    assert "follows one thread" in cli("bench", library("floats.onnx"), *options, status=2)


def test_seeded_token_ids_cover_the_table_and_stay_inside(library):
    folder = library("floats.onnx")
    limits = index_limits(read_source(folder.parent / "floats.onnx").graph)
    draws = [draw_inputs(read_manifest(folder).model.inputs, limits, seed) for seed in range(9)]
    assert np.unique(draws).tolist() == list(range(11))
