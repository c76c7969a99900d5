"""MobileNetV2's kernels, from the spec to a C program that CMake and gcc build."""

import platform
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support.cprograms import PROGRAMS, ROOT, emulator, run

import tilewright
from tilewright.frontends import read_source

SPEC = ROOT / "examples/mobilenet_v2.toml"
TARGETS = ["host", "aarch64", "opencl"]
# PoCL takes seconds to compile a kernel, so the quick suite runs one of each kind on it.
ON_POCL = ["depthwise1", "project2", "depthwise14", "classifier"]


def check_through_cmake(library, target, names, work):
    """Both the static and the shared library give the references' results."""
    options = [f"-DCMAKE_PREFIX_PATH={library}", "-DCMAKE_C_COMPILER=gcc"]
    launcher = []
    if target == "aarch64":
        launcher = emulator("aarch64", "cortex-a53")
        if platform.machine() != "aarch64":
            options += ["-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc", "-DCMAKE_SYSTEM_NAME=Linux"]
    if target == "opencl":
        options.append("-DCMAKE_C_FLAGS=-DOPENCL")
    run("cmake", "-S", PROGRAMS, "-B", work, *options)
    run("cmake", "--build", work)

    operators = {node.name: node.operator for node in read_source(SPEC).nodes}
    for program, chosen in ("with_mobilenet_v2", names or operators), ("with_shared", ON_POCL[-1:]):
        rng = np.random.default_rng(0)
        inputs = {name: operators[name].sample_inputs(rng, {}) for name in chosen}
        data = b"".join(array.tobytes() for arrays in inputs.values() for array in arrays)
        outputs = np.frombuffer(run(*launcher, work / program, *chosen, input=data), np.float32)
        for name, arrays in inputs.items():
            expected = operators[name].reference(*arrays).ravel()
            actual, outputs = np.split(outputs, [expected.size])
            assert np.linalg.norm(actual - expected) <= 2e-5 * np.linalg.norm(expected), name
        assert outputs.size == 0


@pytest.mark.parametrize("target", TARGETS)
def test_through_cmake(tmp_path, target):
    built = tilewright.build(SPEC, target, out=tmp_path / "built").folder
    moved = built.rename(tmp_path / "moved library")
    check_through_cmake(moved, target, ON_POCL if target == "opencl" else None, tmp_path / "work")


@pytest.mark.parametrize("fixture", ["cpu_library", "opencl_library"])
def test_through_pkg_config(tmp_path, request, fixture):
    library = request.getfixturevalue(fixture)
    search = {"PKG_CONFIG_PATH": str(library / "lib/pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "hand", env=search).decode())
    run("gcc", library / "main.c", *flags, "-o", tmp_path / "example")
    assert run(tmp_path / "example", env={"LD_LIBRARY_PATH": str(library / "lib")}) == b"mm: ok\n"


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout(tmp_path, origin):
    requirement = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        ignored = shutil.ignore_patterns(".*", "build", "dist", "generated", "*.egg-info")
        copy = shutil.copytree(ROOT, tmp_path / "copy", ignore=ignored)
        run(sys.executable, "-m", "build", "--outdir", tmp_path, copy)
        (requirement,) = tmp_path.glob("*.whl")
        shutil.rmtree(copy)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "--no-compile", requirement)
    for target in TARGETS:
        command = tmp_path / "venv/bin/tilewright", "build", SPEC, "--target", target
        run(*command, cwd=tmp_path)
        library = Path(tmp_path, "generated/mobilenet_v2")
        check_through_cmake(library, target, None, tmp_path / target)
