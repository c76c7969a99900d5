"""Turns the names that users type into targets."""

from itertools import combinations

from tilewright.errors import Error
from tilewright.targets.cpus import CPUS, Cpu
from tilewright.targets.gpus import GPUS, Gpu
from tilewright.targets.host import host_cpu
from tilewright.targets.platform import LINUX, PLATFORMS, host_platform
from tilewright.targets.target import Target


def resolve_target(target: str = "host", host: str | None = None, os: str | None = None) -> Target:
    """The target named by `--target` and `--os`, and by `--host` for the CPU that drives OpenCL."""
    if "," in target:
        raise Error(f"target {target!r} names several, which only `build` takes; accepted: one")
    if gpu := GPUS.get(target.lower()):
        return _on_platform(_cpu("host", host or "host", list(CPUS)), gpu, os)
    cpu = _cpu("target", target, [*CPUS, *GPUS])
    if host is not None:
        raise Error(f"host {host!r} applies to OpenCL targets only, and the target is {target!r}")
    return _on_platform(cpu, None, os)


def resolve_targets(
    targets: str = "host", host: str | None = None, os: str | None = None
) -> list[Target]:
    """One target, or several CPUs between commas, as ISA variants. The baseline is first."""
    found = [resolve_target(name.strip(), host, os) for name in targets.split(",")]
    if len({target.platform for target in found}) > 1:  # one is this machine's
        return resolve_targets(targets, host, host_platform().name)
    for a, b in combinations(found, 2):
        if a.gpu or b.gpu or a.cpu.arch != b.cpu.arch:
            raise Error(
                f"one library cannot be for both {a.name} and {b.name}; "
                "accepted: several CPUs of one architecture"
            )
        if a.cpu.features == b.cpu.features:
            raise Error(
                f"a library chooses by a CPU's features, and {a.name} and {b.name} have the same; "
                "accepted: one of the two"
            )
    return sorted(found, key=lambda target: len(target.cpu.features))


def _on_platform(cpu: Cpu, gpu: Gpu | None, os: str | None) -> Target:
    """By default that is Linux, but this machine's own CPU comes with its own system."""
    default = host_platform() if cpu.name == "host" else LINUX
    if (platform := default if os is None else PLATFORMS.get(str(os).lower())) is None:
        raise Error(f"unknown os {os!r}; accepted: {', '.join(PLATFORMS)}")
    if cpu.arch not in platform.arches:
        others = (p.name for p in PLATFORMS.values() if cpu.arch in p.arches)
        raise Error(
            f"{platform.name} does not run on {cpu.arch}; accepted: a target for "
            f"{' or '.join(platform.arches)}, or the os {', '.join(others)}"
        )
    if gpu and not platform.opencl_libraries:
        raise Error(f"{platform.name} has no OpenCL; accepted: a CPU as the target")
    return Target(cpu, gpu, platform)


def _cpu(role: str, name: str, accepted: list[str]) -> Cpu:
    known = name.lower().replace("x86_64", "x86-64").replace("arm64", "aarch64")  # as uname says
    if known == "host":
        return host_cpu()
    if known not in CPUS:
        raise Error(f"unknown {role} {name!r}; accepted: host, {', '.join(accepted)}")
    return CPUS[known]
