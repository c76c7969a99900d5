"""`--weights file`: constants that are mapped in place, and change while the library does not."""

import struct
from functools import partial

import numpy as np
import onnx
import pytest
from support import decoder, trained
from support.cprograms import STRICT, run
from support.sanitized import run_sanitized

import tilewright
from tilewright import Error
from tilewright.cli import main
from tilewright.emit import model as emit_model
from tilewright.ir import Graph, Module, Value, apply, constant
from tilewright.ops import OPERATORS
from tilewright.pipeline import build_module
from tilewright.targets import resolve_target

slow = partial(pytest.param, marks=pytest.mark.slow)


def build(folder, target="host", **keys):
    path = trained.save(folder, **keys)
    return path, tilewright.build(path, target, out=folder / "net", weights="file")


def assert_example_runs(folder):
    run(
        "gcc", *STRICT, "main.c", "src/net.c", "lib/libnet.a", "-lm", "-o", "../example", cwd=folder
    )
    assert run("../example", cwd=folder).endswith(b"net: ok\n")


@pytest.mark.parametrize(
    "target",
    ["host", slow("opencl"), slow("opencl:adreno-740"), slow("aarch64,aarch64:cortex-a76")],
)
def test_retrained_weights_suit_the_same_library(tmp_path, target):
    fresh, library = build(tmp_path / "fresh", target)
    retrained, later = build(tmp_path / "later", target, seed=1)
    swapped = tilewright.load(library.folder, weights=later.folder / "net.weights")
    for each, path in (library, fresh), (swapped, retrained):
        result = each["run"](*trained.ONES.values())
        np.testing.assert_allclose(result, trained.wanted(path), rtol=1e-3, atol=1e-4)
    assert tilewright.verify(later, model=retrained)


@pytest.mark.parametrize("target", [slow("host"), slow("opencl")])
def test_a_model_with_sizes_and_state_is_verified_and_its_example_runs(tmp_path, target):
    decoder.save_decoder(path := tmp_path / "net.onnx")
    library = tilewright.build(
        path, target, out=tmp_path / "net", weights="file", **decoder.OPTIONS
    )
    assert tilewright.verify(library, model=path)
    ids = np.array([[3, 1, 4]])
    (wanted,) = decoder.continued(onnx.load(path), ids[0], 1)
    assert library["run"](ids, np.ones_like(ids))[0, -1].argmax() == wanted
    assert_example_runs(library.folder)


def test_each_bad_file_gets_its_status(tmp_path):
    first, library = build(tmp_path / "first", seed=1)
    second, _ = build(tmp_path / "second", seed=2)
    _, wider = build(tmp_path / "wider", seed=1, width=64)
    good = library.folder / "net.weights"
    bad = trained.bad_files(good, wider.folder / "net.weights", tmp_path)
    paths = [good, "second/net/net.weights", *bad]
    printed = run_sanitized(
        [library.folder], "weights_file.c", "address,undefined", tmp_path, arguments=paths
    )
    trained.assert_opened(printed, [first, second], bad)

    for name, message in ("bad0", "cut short"), ("bad4", "damaged"), ("pipe", "not a regular file"):
        with pytest.raises(Error, match=f"{name}.*{message}"):
            tilewright.load(library.folder, weights=tmp_path / name)

    content = good.read_bytes()
    code = library.manifest.code_hash.encode()
    assert struct.unpack_from("<8sQ16sQ", content) == (b"TWWEIGHT", 1, code, len(content) - 64)
    assert content[1024:1088] not in (library.folder / "lib/libnet.a").read_bytes()
    assert_example_runs(library.folder)

    with pytest.warns(UserWarning, match="the library that was there refuses the new weights"):
        build(tmp_path / "first", seed=1, width=64)


def test_mistakes_are_named(tmp_path, monkeypatch, capsys):
    path, out = trained.save(tmp_path, seed=1), tmp_path / "net"
    with pytest.raises(SystemExit, match=r"^2$"):
        main(["build", str(path), "--weights", "disk"])
    assert "accepted: linked, file" in capsys.readouterr().err
    with pytest.raises(Error, match="is for models"):
        tilewright.build(
            {"kernels": {"k": {"op": "stack", "input": [4], "count": 1}}}, weights="file"
        )
    with pytest.raises(Error, match="holds its weights"):
        tilewright.load(tilewright.build(path, out=out).folder, weights=path)
    monkeypatch.setattr(emit_model, "_MOST_LINKED", 1000)
    with pytest.raises(Error, match="a linker reaches 1,000; accepted: --weights file"):
        tilewright.build(path, out=out)


@pytest.mark.slow
def test_weights_may_pass_2_gib(tmp_path):
    rows, index = 1 << 18, Value((2,), "int32")
    outputs = {}
    for number in 1, 2, 3:  # 768 MiB each
        table = np.zeros((rows, 768), "f")
        table[-1] = number
        gather = OPERATORS["gather"](input=table.shape, indices=index.shape, index_dtype="int32")
        outputs[f"y{number}"] = apply(gather, constant(table), index)
    module = Module("net", {"run": Graph({"index": index}, outputs)}, has_weights_file=True)
    folder = build_module(module, [resolve_target()], tmp_path / "net")
    assert (folder / "net.weights").stat().st_size > 9 << 28
    results = tilewright.load(folder)["run"](np.int32([0, rows - 1]))
    assert [result[:, -1].tolist() for result in results] == [[0, 1], [0, 2], [0, 3]]
    (folder / "net.weights").unlink()
