"""Builds the projects under examples/."""

import os
import runpy
import shlex
import sys
from contextlib import chdir
from importlib.resources import files
from pathlib import Path

from support.cprograms import CLANG, ROOT, STRICT, run

EXAMPLES = ROOT / "examples"
ACTIVATED = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
"""The environment of a user who has activated the one that these tests run in."""


def configure(project, build, *options):
    package = files("tilewright.templates") / "cmake"
    options = f"-DTilewright_DIR={package}", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}", *options
    run("cmake", "-S", project, "-B", build, *options, env=ACTIVATED)


def cross_options(folder, system, processor, triple):
    """CMake's, with Zig as the compiler."""
    (script := folder / "cc").write_text(
        f'#!/bin/sh\nexec {shlex.join(CLANG)} -target {triple} "$@"'
    )
    script.chmod(0o755)
    settings = {"SYSTEM_NAME": system, "SYSTEM_PROCESSOR": processor, "C_COMPILER": script}
    settings |= {"C_COMPILER_WORKS": 1, "AR": "/usr/bin/llvm-ar-19", "RANLIB": "/usr/bin/true"}
    settings |= {"INSTALL_NAME_TOOL": "/usr/bin/true", "LINK_DEPENDS_USE_LINKER": 0}
    return [f"-DCMAKE_{key}={value}" for key, value in settings.items()]


def make(build):
    return run("cmake", "--build", build).decode()


def make_net(folder):
    with chdir(folder):
        runpy.run_path(str(EXAMPLES / "model/make_net.py"))
    return folder / "net.onnx"
