"""Builds the projects under examples/."""

import os
import runpy
import sys
from contextlib import chdir
from importlib.resources import files
from pathlib import Path

from support.cprograms import ROOT, STRICT, run

EXAMPLES = ROOT / "examples"
ACTIVATED = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
"""The environment of a user who has activated the one that these tests run in."""


def configure(project, build, *options):
    package = files("tilewright.templates") / "cmake"
    options = f"-DTilewright_DIR={package}", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}", *options
    run("cmake", "-S", project, "-B", build, *options, env=ACTIVATED)


def make(build):
    return run("cmake", "--build", build).decode()


def make_net(folder):
    with chdir(folder):
        runpy.run_path(str(EXAMPLES / "model/make_net.py"))
    return folder / "net.onnx"
