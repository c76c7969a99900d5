"""LLVM's tools, in release 23: the first with figures for SME."""

import re

from benchmarks.peers.packages import cached
from tilewright.measure.simulator.debian import unpack_packages
from tilewright.measure.simulator.tools import output_of
from tilewright.targets import host_cpu


def tool(name: str, text: str, *options: str) -> str:
    """It comes with a C library of its own."""
    arch = host_cpu().arch
    debian = "arm64" if arch == "aarch64" else "amd64"
    root = cached("llvm-23", lambda folder: unpack_packages(["sid"], debian, ["llvm-23"], folder))
    libraries = root / f"usr/lib/{arch}-linux-gnu"
    loader = [next(libraries.glob("ld-linux*")), "--library-path", libraries]
    command = *loader, root / "usr/lib/llvm-23/bin" / name, *options
    return output_of([*map(str, command)], text, name)


def cycles(instructions: str, core: str, iterations: int = 1) -> int:
    options = "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={iterations}"
    summary = tool("llvm-mca", instructions, *options, "-all-views=0", "-summary-view")
    return int(re.findall(r"Total Cycles: +(\d+)", summary)[0])
