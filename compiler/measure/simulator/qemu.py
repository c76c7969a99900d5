"""Finds a QEMU that runs SME2, which came after the releases in Debian 12 and 13."""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from tilewright.caches import qemu_file
from tilewright.errors import Error
from tilewright.measure.simulator.debian import unpack_packages
from tilewright.measure.simulator.tools import QEMU, output_of
from tilewright.targets import host_cpu

FETCH_COMMAND = "tilewright fetch-qemu"

VECTOR_BITS = ("128", "256", "512", "1024", "2048")

_FIRST_RELEASE = 11  # SME2 came in 10.1, and doing without SVE later


def release(program: str | Path) -> int:
    return int(re.findall(r"version (\d+)", output_of([str(program), "--version"]))[0])


def fetch() -> Path:
    """Debian's newer build is one static program, so it runs on any release."""
    with FileLock((path := qemu_file()).with_suffix(".lock")):
        if not is_found():
            architecture = "arm64" if host_cpu().arch == "aarch64" else "amd64"
            with TemporaryDirectory(dir=path.parent) as root:
                unpack_packages(["trixie-backports"], architecture, ["qemu-user"], Path(root), True)
                Path(root, "usr/bin", QEMU).rename(path)
    return Path(find())


def is_found() -> bool:
    return qemu_file().exists() or (bool(shutil.which(QEMU)) and release(QEMU) >= _FIRST_RELEASE)


def find() -> str:
    if not is_found():
        raise Error(f"emulating SME needs QEMU {_FIRST_RELEASE} or later; run: {FETCH_COMMAND}")
    return str(qemu_file()) if qemu_file().exists() else QEMU


def sme_cpu(bits: str) -> str:
    """For `-cpu`. As on Apple's cores, SVE is a fault outside streaming mode, and NEON inside."""
    return f"max,sve=off,sme_fa64=off,pauth=off,sme-default-vector-length={int(bits) // 8}"
