"""What users made with the release e149e0f keeps working. make.py says how the files were made."""

import json
import platform
import re
import tarfile
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.cprograms import STRICT, run
from support.onnx_models import by_runtime

import tilewright
from tilewright import pipeline
from tilewright.artifact.manifest import read_manifest
from tilewright.cli import main
from tilewright.frontends import read_source
from tilewright.targets import resolve_target
from tilewright.tuning.choose import choose_config

ARCH = platform.machine()
NATIVE, FOREIGN = ("aarch64", "x86-64") if ARCH == "aarch64" else ("x86-64", "aarch64")
SEVERAL, OPENCL = f"several-{ARCH}", f"opencl-{ARCH}"
PINNED = ["x86-64:x86-64-v3", "aarch64:cortex-a76", "opencl", "opencl:nvidia"]
SOURCES = {"ops": "ops.toml", "net": "net.onnx"}


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("e149e0f.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


def verify(folder):
    with pytest.raises(SystemExit) as caught:
        main(["verify", str(folder)])
    assert caught.value.code == 0


def pinned_spec(released, target):
    return released / f"pinned/{target.replace(':', '+')}.toml"


@pytest.mark.parametrize("target", PINNED)
def test_every_schedule_takes_its_pinned_config(released, target):
    path = pinned_spec(released, target)
    tables = tomllib.loads(path.read_text())["kernels"]
    for node in read_source(path).nodes:
        choice = choose_config(node, resolve_target(target))
        assert choice.origin == "pinned"
        assert choice.config.items() >= tables[node.name]["config"].items()


@pytest.mark.parametrize(
    "target", [PINNED[ARCH == "aarch64"], *slow(PINNED[ARCH != "aarch64"], *PINNED[2:])]
)
def test_pinned_configs_build_and_verify(released, tmp_path, target):
    verify(pipeline.build(pinned_spec(released, target), target, out=tmp_path))


def declarations(header):
    """Types, statuses, macros and functions, less the arena's size, which may change."""
    code = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S)
    code = re.sub(r"(#define \w+_ARENA_BYTES\S*).*", r"\1", code)
    # The enumeration of types may grow at its end.
    code = re.sub(r"(_BOOL)\s*,[\w\s,]*(\} \w+_type;)", r"\1 \2", code)
    kinds = r"^typedef \w+ \{[^}]*\} \w+;|\w+ = \d+|^#define .*|^\w[^;{}#]*;"
    return {" ".join(found.split()) for found in re.findall(kinds, code, flags=re.M)}


def configs(folder):
    manifest = read_manifest(folder)
    return [(k.op, k.origin, k.config) for k in (manifest.model or manifest).kernels]


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("target", [NATIVE, *slow(FOREIGN), "opencl"])
def test_records_are_used_and_every_declaration_is_kept(released, tmp_path, name, target):
    old = released / (OPENCL if target == "opencl" else target) / name
    new = pipeline.build(released / SOURCES[name], target, out=tmp_path)
    assert "tuned" in [origin for _, origin, _ in configs(old)]
    for (*before, config), (*after, chosen) in zip(configs(old), configs(new), strict=True):
        assert before == after
        assert "tuned" not in before or chosen.items() >= config.items()
    promised = declarations(old / f"include/{name}.h")
    assert len(promised) > 30
    assert promised - declarations(new / f"include/{name}.h") == set()


@pytest.mark.parametrize("folder", [NATIVE, FOREIGN, SEVERAL, OPENCL])
def test_kernels_load_and_run(released, folder):
    library, rng = tilewright.load(released / folder / "ops"), np.random.default_rng(0)
    a, b, bias = (rng.integers(-9, 9, shape).astype("f") for shape in ((5, 32), (32, 24), 24))
    fc = library["fc"]
    np.testing.assert_array_equal(fc(a, fc.pack(b), bias), a @ b + bias, strict=True)
    image, weights = (rng.integers(-9, 9, t.shape).astype("f") for t in library["dw"].record.inputs)
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    expected = np.einsum("nhwcyx,yxc->nhwc", windows, weights.reshape(3, 3, -1))
    np.testing.assert_array_equal(library["dw"](image, weights), expected)


@pytest.mark.parametrize("folder", [NATIVE, FOREIGN, SEVERAL, OPENCL])
def test_a_model_loads_and_runs(released, folder):
    model = tilewright.load(released / folder / "net")["run"]
    image = np.random.default_rng(0).uniform(-1, 1, (1, 4, 8, 8)).astype("f")
    expected = by_runtime(onnx.load(released / "net.onnx"), {"image": image})
    for output, wanted in zip(model(image), expected, strict=True):
        np.testing.assert_allclose(output, wanted, atol=1e-5)


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("folder", [SEVERAL, *slow(NATIVE, FOREIGN, OPENCL)])
def test_libraries_verify(released, folder, name):
    verify(released / folder / name)


def test_manifests_are_read_whole(released):
    paths = sorted(released.glob("*/*/manifest.json"))
    assert len(paths) == 12
    for path in paths:
        document, manifest = json.loads(path.read_text()), read_manifest(path.parent)
        assert (document["version"], document["fingerprint"]) == (1, manifest.fingerprint)
        for old, new in zip([document, *document["richer"]], manifest.variants, strict=True):
            cpu, gpu = old["target"]["cpu"], old["target"]["gpu"]
            assert new.target.name == (gpu or cpu)["name"]
            assert (new.target.cpu.arch, new.target.cpu.features) == (
                cpu["arch"],
                {*cpu["features"]},
            )
            for stored, kernel in zip(
                (old["model"] or old)["kernels"], (new.model or new).kernels, strict=True
            ):
                for key in stored.keys() & {
                    "name",
                    "op",
                    "keys",
                    "table",
                    "config",
                    "origin",
                    "note",
                }:
                    assert getattr(kernel, key) == stored[key]


def test_a_changed_manifest_is_refused(released, tmp_path):
    """Even in a fact of the target that is no longer kept."""
    document = json.loads((released / "aarch64/ops/manifest.json").read_text())
    document["target"]["cpu"]["l1_bytes"] += 1
    (tmp_path / "manifest.json").write_text(json.dumps(document))
    with pytest.raises(tilewright.Error, match="has changed since it was written"):
        read_manifest(tmp_path)


def link(source, library, program, *flags):
    archive = library / f"lib/lib{read_manifest(library).name}.a"
    run(
        "gcc",
        *STRICT,
        "-I",
        library / "include",
        source,
        archive,
        "-pthread",
        "-lm",
        *flags,
        "-o",
        program,
    )
    return program


def test_the_examples_in_c_work_with_a_new_build(released, tmp_path):
    examples = released / "examples"
    library = pipeline.build(examples / "vision.toml", out=tmp_path / "vision")
    for source, printed in {
        "prebuilt/app.c": b"1280\n",
        "kernels/in_place.c": b"region: ok\npadded: ok\n",
        "kernels/threads.c": b"pool: ok\nown threads: ok\nwindows: ok\n",
    }.items():
        assert run(link(examples / source, library, tmp_path / "program")) == printed


@pytest.mark.parametrize(("name", "printed"), [("ops", b"fc: ok\ndw: ok\n"), ("net", b"net: ok\n")])
@pytest.mark.parametrize("target", [NATIVE, *slow("opencl")])
def test_the_generated_example_works_with_a_new_build(released, tmp_path, target, name, printed):
    old = released / (OPENCL if target == "opencl" else target) / name
    new = pipeline.build(released / SOURCES[name], target, out=tmp_path / name)
    (source := new / "released.c").write_bytes((old / "main.c").read_bytes())
    assert run(link(source, new, tmp_path / "program", "-ldl")) == printed
