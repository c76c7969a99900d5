"""Builds and runs C programs as a library's users do."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from tilewright.codegen.toolchain import Toolchain
from tilewright.targets import resolve_target

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests/library/programs"
STRICT = ["-O2", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
CLANG = [sys.executable, "-m", "ziglang", "cc"]


def run(*command, env=None, **options):
    """The command's standard output. It must succeed."""
    done = subprocess.run(
        [str(word) for word in command],
        env=os.environ | (env or {}),
        capture_output=True,
        timeout=600,
        **options,
    )
    assert done.returncode == 0, (done.stdout[-2000:] + done.stderr).decode(errors="replace")
    return done.stdout


def emulator(arch, cpu="max"):
    sysroot = [] if arch == platform.machine() else ["-L", f"/usr/{arch}-linux-gnu"]
    return [f"qemu-{arch}", "-cpu", cpu, *sysroot]


def link(arch, source, libraries, program):
    includes = [f"-I{library / 'include'}" for library in libraries]
    archives = [archive for library in libraries for archive in library.glob("lib/*.a")]
    if arch == "aarch64" or arch == platform.machine():
        run(
            f"{arch}-linux-gnu-gcc",
            "-std=c99",
            *STRICT,
            *includes,
            source,
            *archives,
            "-o",
            program,
        )
    else:
        folders = [library / "include" for library in libraries]
        Toolchain(resolve_target(arch).cpu).link_program(
            [source, *archives], program, folders, True
        )
    return program
