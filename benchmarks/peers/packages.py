"""Fetches peers from Debian's and Python's packages into a cache, without installing anything."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path

from filelock import FileLock

from tilewright import Error

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilewright-benchmarks"

# LiteRT's version is the one in the `bench` extra, so that the NEON and host tables have one peer.
ARM_WHEELS = ("ai-edge-litert==2.4.1", "numpy==2.4.6")
# Debian 13 has ACL 24.11. Debian 12's Python runs on Debian 13's C library.
ARM_DEBS = {
    "trixie": "libarm-compute-dev libarm-compute43 libc6 libstdc++6 libgcc-s1 libgomp1",
    "bookworm": "python3.11-minimal libpython3.11-minimal libpython3.11-stdlib zlib1g libexpat1 "
    "libffi8 libssl3 libbz2-1.0 liblzma5",
}

# Peers choose kernels by reading these files, which would otherwise describe the real machine.
_CPU = "sys/devices/system/cpu"
_ONE_NEOVERSE_N1 = {
    **{f"{_CPU}/{name}": "0" for name in ("possible", "present", "online", "kernel_max")},
    **{
        f"{_CPU}/cpu0/topology/{name}": "0"
        for name in ("core_id", "physical_package_id", "core_siblings_list")
    },
    f"{_CPU}/cpu0/regs/identification/midr_el1": "0x00000000411fd0c0",
    "proc/cpuinfo": "processor\t: 0\n"
    "Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc "
    "dcpop asimddp\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x1\n"
    "CPU part\t: 0xd0c\nCPU revision\t: 0\n",
}


def output_of(*command: str | Path, cwd: Path | None = None) -> str:
    if not shutil.which(command[0]):
        raise Error(f"the benchmarks need {command[0]} on PATH")
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise Error(f"{command[0]} ended with status {done.returncode}: {done.stderr[-3000:]}")
    return done.stdout


def digest(*causes: bytes) -> str:
    """Names what is made from `causes`, so that a change in them is never met by a stale copy."""
    return sha256(b"".join(sha256(cause).digest() for cause in causes)).hexdigest()[:24]


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The cache's folder of that name, which `make` fills the first time."""
    folder, partial = CACHE / name, CACHE / f"{name}.partial"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            make(partial)
            partial.rename(folder)
    return folder


def unpack_debs(suite: str, architecture: str, names: Sequence[str], root: Path) -> None:
    """Unpacks packages of any Debian release under `root`, from the mirror that apt uses."""
    mirrors = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    if not mirrors:
        raise Error("the peers come from Debian's packages: on Debian, run apt-get update first")
    state = root / "apt"
    (state / "lists/partial").mkdir(parents=True)
    (state / "sources.list").write_text(f"deb {mirrors.split()[0]} {suite} main\n")
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "Dir::State::Lists": state / "lists",
        "Dir::Cache": state,
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": "-",
    }
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    output_of(*apt, "update")
    output_of(*apt, "download", *names, cwd=state)
    for package in sorted(state.glob("*.deb")):
        output_of("dpkg-deb", "--extract", package, root)
    shutil.rmtree(state)


def arm_machine() -> Path:
    """The root of an aarch64 system for QEMU's `-L`, with ACL, Python and LiteRT."""

    def make(root: Path) -> None:
        for suite, names in ARM_DEBS.items():
            unpack_debs(suite, "arm64", names.split(), root)
        # Debian 12 still puts some libraries in /lib, which Debian 13 expects to be /usr/lib.
        shutil.copytree(root / "lib", root / "usr/lib", symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(root / "lib")
        (root / "lib").symlink_to("usr/lib")
        platforms = (f"--platform=manylinux_2_{glibc}_aarch64" for glibc in (27, 28))
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:"]
        output_of(*pip, "--python-version=3.11", *platforms, "-t", root / "wheels", *ARM_WHEELS)
        for name, text in _ONE_NEOVERSE_N1.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")

    return cached(f"aarch64-{digest(repr((ARM_DEBS, ARM_WHEELS)).encode())}", make)
