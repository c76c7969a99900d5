"""MobileNetV2's kernels, from the spec to a C program that CMake and gcc build."""

import platform
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support.cprograms import PROGRAMS, ROOT, emulator, run
from support.examples import EXAMPLES, make, make_net

import tilewright
from tilewright.frontends import read_source

SPEC = ROOT / "examples/mobilenet_v2.toml"
TARGETS = ["host", "aarch64", "opencl"]
# PoCL takes seconds to compile a kernel, so the quick suite runs one of each kind on it.
ON_POCL = ["depthwise1", "project2", "depthwise14", "classifier"]
CALL = """
import numpy, tilewright
assert tilewright.build("net.onnx", weights="file")["run"](numpy.ones((1, 3, 224, 224), "f")).all()
"""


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


def test_the_package_lists_every_folder_and_template():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([package, *path.parent.relative_to(ROOT / folder).parts])
        for package, folder in settings["package-dir"].items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert found == set(settings["packages"])
    templates, patterns = ROOT / "templates", settings["package-data"]["tilewright.templates"]
    listed = {path for pattern in patterns for path in templates.glob(pattern)}
    assert {p for p in templates.rglob("*.*") if p.suffix not in (".py", ".pyc")} <= listed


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
        names = ON_POCL if target == "opencl" else None
        check_through_cmake(library, target, names, tmp_path / target)

    installed = next(tmp_path.glob("venv/lib/*/site-packages/tilewright"))
    for command in ("build", make_net(tmp_path)), ("build", "net.tflite"):
        done = subprocess.run([tmp_path / "venv/bin/tilewright", *command], capture_output=True)
        assert done.returncode == 2
        assert b"run: pip install 'tilewright[" in done.stderr
    assert list(installed.parent.glob("tilewright-*/licenses/LICENSE"))

    # Each system's templates, and what a file of weights needs, came with it.
    run(tmp_path / "venv/bin/pip", "install", "--no-compile", "onnx")
    for os in "linux", "android", "macos", "ios":
        options = "--os", os, "--target", "aarch64:cortex-a76", "--weights", "file", "-o", os
        run(tmp_path / "venv/bin/tilewright", "build", "net.onnx", *options, cwd=tmp_path)
    run(tmp_path / "venv/bin/python", "-c", CALL, cwd=tmp_path)

    # CMake finds the command beside its package, though that is not on PATH.
    package = run(tmp_path / "venv/bin/tilewright", "cmake-dir").decode().strip()
    build = tmp_path / "kernels"
    run("cmake", "-S", EXAMPLES / "kernels", "-B", build, f"-DTilewright_DIR={package}")
    assert f"={tmp_path}/venv/bin/tilewright" in (build / "CMakeCache.txt").read_text()
    make(build)
    assert run(build / "in_place") == b"region: ok\npadded: ok\n"


def test_the_wheel_would_hold_every_file():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    for package, folder in settings["package-dir"].items():
        root = ROOT / folder
        patterns = settings["package-data"].get(package, [])
        data = {path for pattern in patterns for path in root.glob(pattern)}
        for path in root.rglob("*"):
            if path.suffix == ".py":
                parts = package, *path.parent.relative_to(root).parts
                assert ".".join(parts) in settings["packages"]
            elif path.is_file() and path.suffix != ".pyc":
                assert path in data
