"""Describes this machine's CPU."""

import platform
import re
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

from tilewright.errors import Error
from tilewright.targets.core_ids import core_id, has_dot_product
from tilewright.targets.cpus import ARMV8_2, CPUS, KB, Cpu
from tilewright.targets.platform import host_platform

# Linux's and NumPy's names for features, where they are not LLVM's.
_LLVM_NAMES = {
    "asimddp": "dotprod",
    "asimdfhm": "fp16fml",
    "asimdhp": "fullfp16",
    "pni": "sse3",
    "sse4_1": "sse4.1",
    "sse4_2": "sse4.2",
    "sse41": "sse4.1",
    "sse42": "sse4.2",
    "fma3": "fma",
    "avx512_vnni": "avx512vnni",
    "avx_vnni": "avxvnni",
}
_ARCHES = {"arm64": "aarch64", "amd64": "x86_64"}
_MIDR_FIELDS = {"CPU implementer": 24, "CPU variant": 20, "CPU part": 4}


def host_arch() -> str:
    machine = platform.machine().lower()
    return _ARCHES.get(machine, machine)


@cache
def host_cpu() -> Cpu:
    arch, system = host_arch(), host_platform()
    if platform.system() != system.system or arch not in system.arches:
        raise Error(
            "the host must be Linux, macOS or Windows on aarch64 or x86_64, not "
            f"{platform.system()} on {arch}: name a target, such as aarch64"
        )
    return read_cpu(arch, Path("/")) if system.family == "linux" else cpu_by_numpy(arch)


def cpu_by_numpy(arch: str) -> Cpu:
    """NumPy has asked the system already. It knows of no cache, nor of i8mm, SME or AVX-VNNI."""
    reported = import_module("numpy._core._multiarray_umath").__cpu_features__
    present = {_LLVM_NAMES.get(name.lower(), name.lower()) for name, has in reported.items() if has}
    best = _largest_within(arch, present)
    like = CPUS["aarch64:apple-m1"] if (platform.system(), arch) == ("Darwin", "aarch64") else best
    return replace(like, name="host", features=best.features)


def _largest_within(arch: str, present: set[str]) -> Cpu:
    fitting = [cpu for cpu in CPUS.values() if cpu.arch == arch and cpu.features <= present]
    return max(fitting, key=lambda cpu: len(cpu.features))


def read_cpu(arch: str, root: Path) -> Cpu:
    """The largest feature set in the catalog that every core has, and the rest of its biggest."""
    info, system = (root / "proc/cpuinfo").read_text(), root / "sys/devices/system/cpu"
    midrs = _midrs(info)
    features = _largest_within(arch, _features(info, midrs, system))

    def rank(core: int) -> tuple[bool, int]:
        return not core_id(midrs[core]).is_little, _last_number(system / f"cpu{core}/cpu_capacity")

    biggest = max(midrs, key=rank, default=0)
    name = core_id(midrs.get(biggest, 0)).cpu
    like = features if arch == "x86_64" else CPUS[f"aarch64:{name}" if name else "aarch64"]
    caches = {
        (entry / "level").read_text().strip(): _last_number(size) * KB
        for size in system.glob(f"cpu{biggest}/cache/index*/size")
        if ((entry := size.parent) / "type").read_text().strip() != "Instruction"
    }
    return replace(
        like,
        name="host",
        features=features.features,
        l1_bytes=caches.get("1") or like.l1_bytes,
        l2_bytes=caches.get("2") or like.l2_bytes,
    )


def _midrs(info: str) -> dict[int, int]:
    """By the number of each Arm core that is online."""
    midrs = {}
    for block in info.split("\n\n"):
        fields = dict(re.findall(r"^(.*?)\s*: *(.*)", block, re.M))
        if fields.keys() >= {"processor", *_MIDR_FIELDS}:
            bits = (int(fields[name], 16) << shift for name, shift in _MIDR_FIELDS.items())
            midrs[int(fields["processor"])] = sum(bits)
    return midrs


def _features(info: str, midrs: dict[int, int], system: Path) -> set[str]:
    """What a library's own test will find: see `cpu_features.c`."""
    listed = re.findall(r"^(?:flags|Features)\s*:(.*)", info, re.M)
    present = set.intersection(*({_LLVM_NAMES.get(f, f) for f in line.split()} for line in listed))
    if any(core_id(midr).lacks_half for midr in midrs.values()):
        return present - {"fullfp16"}
    are_all_online = len(midrs) == _last_number(system / "present") + 1
    return (
        present | ARMV8_2
        if are_all_online and all(map(has_dot_product, midrs.values()))
        else present
    )


def _last_number(path: Path) -> int:
    """In a file such as `0-7` or `512K`, which not every kernel has."""
    numbers = re.findall(r"\d+", path.read_text()) if path.exists() else []
    return int(numbers[-1]) if numbers else 0
