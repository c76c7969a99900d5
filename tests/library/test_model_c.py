"""A model's header's promises, from C and C++."""

from dataclasses import replace

import numpy as np
import pytest
from support import handmade_model
from support.cprograms import CLANG, PROGRAMS, STRICT, run
from support.handmade_model import FLAGS, LAYER_NAMES, SCALES, K, X, Y
from support.sanitized import run_sanitized

import tilewright
from tilewright.codegen.toolchain import Toolchain
from tilewright.emit.library import write_library
from tilewright.targets import resolve_target

NAMES = "|".join([X, K, Y, FLAGS, LAYER_NAMES[0], LAYER_NAMES[1][:512]]).encode()


@pytest.mark.parametrize("sanitizers", ["thread", "address,undefined"])
def test_cpu_contract(cpu_model, cpu_library, tmp_path, sanitizers):
    libraries = [cpu_model, cpu_library]
    assert run_sanitized(libraries, "model_contract.c", sanitizers, tmp_path) == NAMES


def test_opencl_contract(opencl_model, tmp_path):
    leaks_are_the_drivers = {"ASAN_OPTIONS": "detect_leaks=0"}
    run_sanitized(
        [opencl_model], "model_opencl.c", "address,undefined", tmp_path, env=leaks_are_the_drivers
    )


def test_cpp_and_clang(cpu_model, opencl_model, cpu_library, tmp_path):
    includes = [f"-I{library / 'include'}" for library in (cpu_model, cpu_library)]
    archives = [cpu_model / "lib/libnet.a", cpu_library / "lib/libhand.a"]
    cpp = ["-std=c++17", *STRICT, "-O0", *includes, "-x", "c++", PROGRAMS / "model_contract.c"]
    run("g++", *cpp, "-x", "none", *archives, "-o", tmp_path / "program")
    assert run(tmp_path / "program") == NAMES

    compile_only = ["-O0", "-c", "-o", tmp_path / "object.o"]
    run(*CLANG, *cpp, *compile_only)
    run(*CLANG, "-std=c++17", *STRICT, "-x", "c++", opencl_model / "include/net.h", *compile_only)
    for model in (cpu_model, opencl_model):
        run(*CLANG, "-std=c99", *STRICT, model / "src/net.c", *compile_only)


@pytest.mark.parametrize("library", ["cpu_model", "opencl_model"])
def test_the_example_runs(request, library, tmp_path):
    folder = request.getfixturevalue(library)
    inputs = [folder / "main.c", folder / "lib/libnet.a"]
    run("gcc", "-std=c99", *STRICT, *inputs, "-Wl,--fatal-warnings", "-o", tmp_path / "example")
    assert run(tmp_path / "example") == b"net: ok\n"


def test_constants_are_read_only_and_aligned(cpu_model):
    assert b" R net__constants\n" in run("nm", cpu_model / "lib/libnet.a")
    assert (cpu_model / "lib/libnet.so").read_bytes().index(SCALES.tobytes()) % 64 == 0


def test_a_rebuild_is_the_same_and_follows_the_constants(cpu_model, tmp_path, monkeypatch):
    def contents(folder):
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    assert contents(handmade_model.build(tmp_path / "net")) == contents(cpu_model)
    (odd := tmp_path / "a 'b' é").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(odd))
    monkeypatch.setattr(handmade_model, "SCALES", -SCALES)
    model = tilewright.load(handmade_model.build(tmp_path / "net", cc="gcc"))["run"]
    np.testing.assert_array_equal(model(np.ones((10, 16), "f"), 0)[0][3], -SCALES)


def test_code_does_not_grow_with_layers(cpu_model, tmp_path):
    def code_bytes(folder):
        sections = run("size", "-A", folder / "lib/libnet.so").decode().splitlines()
        return sum(int(line.split()[1]) for line in sections if line.startswith(".text"))

    target = resolve_target()
    variant = handmade_model.variant("net", target)
    layers = tuple(replace(layer, name="a") for layer in variant.plans[0].layers)
    long = handmade_model.with_plan(variant, layers=layers * 500)
    write_library("net", [long], Toolchain(target.cpu), tmp_path)
    assert code_bytes(tmp_path) < code_bytes(cpu_model) + 256
    x = np.ones((10, 16), "f")
    y, _ = tilewright.load(tmp_path)["run"](x, 1)
    np.testing.assert_array_equal(y, handmade_model.expected(x, 1)[0])
