"""`tilewright doctor`: what this machine lacks, and how to get it."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tilewright.cli.display import print_table
from tilewright.codegen.toolchain import Toolchain
from tilewright.errors import Error
from tilewright.measure.devices.device import opencl_devices
from tilewright.measure.simulator import qemu
from tilewright.measure.simulator.gpu import mesa
from tilewright.measure.simulator.tools import DISASSEMBLER, QEMU, SIMULATOR
from tilewright.targets import host_cpu
from tilewright.targets.platform import host_platform

_APT = "sudo apt-get install"


class _Part(NamedTuple):
    name: str
    purpose: str
    remedy: str
    find: Callable[[], object]
    """Gives something true, or raises `Error` with the reason why the part is missing."""
    is_required: bool = False


def run() -> int:
    """The exit status: 1 if nothing can be built."""
    rows, reasons, status = [], [], 0
    for part in _parts():
        try:
            if part.find():
                rows.append((part.name, "ok", part.purpose, ""))
                continue
        except (Error, OSError) as error:
            reasons.append(f"{part.name}: {error}")
        rows.append((part.name, "missing", part.purpose, part.remedy))
        status |= part.is_required
    print_table(["part", "state", "needed for", "to get it"], rows)
    print(*reasons, "Nothing can be built." if status else "Ready to build.", sep="\n")
    return status


def _parts() -> Iterator[_Part]:
    reinstall = "install Tilewright again, with pip's --force-reinstall"
    yield _Part("TVM", "every build", reinstall, partial(_import, "tvm"), is_required=True)
    yield _Part("C compiler", "every build", reinstall, _compile, is_required=True)
    for extra, module, purpose in (
        ("onnx", "onnx", ".onnx models"),
        ("tflite", "tflite", ".tflite models"),
        ("dask", "distributed", "--scheduler"),
    ):
        yield _Part(extra, purpose, f"pip install 'tilewright[{extra}]'", partial(_import, module))
    remedy = f"your GPU's driver, or for the CPU: {_APT} pocl-opencl-icd"
    yield _Part("OpenCL", "running OpenCL here", remedy, opencl_devices)
    yield _Part("Mesa", "--device model on OpenCL", mesa.FETCH_COMMAND, mesa.is_fetched)
    yield _Part("QEMU 11", "running SME code", qemu.FETCH_COMMAND, qemu.is_found)
    foreign = QEMU if host_cpu().arch == "x86_64" else "qemu-x86_64"
    for name, purpose, package, programs in (
        ("QEMU", "running another CPU's code", "qemu-user", [foreign]),
        ("llvm-mca", "--device model", "llvm-19", [SIMULATOR, DISASSEMBLER]),
        ("ssh", "--device ssh://", "openssh-client", ["ssh"]),
        ("adb", "--device adb://", "adb", ["adb"]),
    ):
        yield _Part(name, purpose, f"{_APT} {package}", partial(_find_programs, programs))


def _import(module: str) -> bool:
    """In another process, because a mismatched native package can crash."""
    command = [sys.executable, "-P", "-c", f"import {module}"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    reason = done.stderr.strip().rpartition("\n")[2]
    if done.returncode and reason and f"No module named '{module}'" not in reason:
        raise Error(reason)
    return not done.returncode


def _compile() -> bool:
    toolchain = Toolchain(host_cpu(), platform=host_platform())
    with TemporaryDirectory(prefix="tilewright-") as folder:
        source, compiled = Path(folder, "probe.c"), Path(folder, "probe.o")
        source.write_text("#include <stdlib.h>\nvoid *probe(void) { return malloc(1); }\n")
        toolchain.compile(source, compiled)
        toolchain.archive([compiled], Path(folder, "probe.a"))
        toolchain.link_shared([compiled], Path(folder, host_platform().shared_library("probe")))
    return True


def _find_programs(programs: list[str]) -> bool:
    return all(map(shutil.which, programs))
