"""Where a program runs: on a CPU, an emulator or an OpenCL device, here or on another machine."""

import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from tilewright.errors import Error
from tilewright.measure.devices.transport import Transport, pack_folder, split_address
from tilewright.measure.harness.job import Job
from tilewright.measure.harness.program import PROGRAM_FILE, link_device_lister, write_program
from tilewright.measure.result import Result
from tilewright.measure.simulator import qemu
from tilewright.targets import CPUS, Cpu, Target, host_cpu, resolve_target
from tilewright.targets.platform import MACOS, Platform, host_platform
from tilewright.targets.simulated import CORES, nearest_core
from tilewright.targets.simulated_gpus import SIMULATED_GPUS, nearest_gpu

# QEMU's CPUs, oldest first, so that an instruction that the target lacks is a fault there too.
_QEMU_ARM = ("cortex-a53", "neoverse-n1")
_PACKAGES = {"qemu-aarch64": "qemu-user", "qemu-x86_64": "qemu-user", "ssh": "openssh-client"}


@dataclass(frozen=True)
class Device:
    prefix: tuple[str, ...] = ()
    """The command that the program runs behind, such as an emulator or `oclgrind --data-races`."""
    opencl: str = ""
    """A type of OpenCL device, or a part of its name. If empty: the GPU, else the only device."""
    core: int | None = None
    """The CPU core to time on. By default, the fastest."""
    transport: Transport | None = None
    """The way to its machine, unless that is this one."""
    arch: str | None = None
    """What that other machine's architecture must be."""
    simulated_core: str | None = None
    """The simulator's core that gives the times, while the emulator only checks outputs."""

    @property
    def is_modelled(self) -> bool:
        return self.simulated_core is not None

    @property
    def is_emulated(self) -> bool:
        """Whether timings here say nothing about hardware."""
        return bool(self.prefix)

    @property
    def choice(self) -> str:
        """What the measuring program takes as its `--device`."""
        return self.opencl if self.core is None else f"cpu:{self.core}"

    def run(self, job: Job) -> Iterator[tuple[int, Result]]:
        return job.stream(self.lines(job.folder, [".", "--device", self.choice]))

    def lines(self, folder: Path, arguments: Sequence[str]) -> Iterator[str]:
        """Runs the program in `folder`, or in a copy of it, and gives its output as it comes."""
        command = [*self.prefix, f"./{PROGRAM_FILE}", *arguments]
        if self.transport:
            command = self.transport.wrap(command, self.arch)
        if self.transport or self.prefix:
            command[0] = _find(command[0])
        with TemporaryFile() as given, TemporaryFile("w+", errors="replace") as errors:
            if self.transport:
                pack_folder(folder, given)
            with subprocess.Popen(
                command,
                cwd=None if self.transport else folder,
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=errors,
                errors="replace",
            ) as process:
                assert process.stdout
                try:
                    yield from process.stdout
                    process.wait()
                finally:
                    process.kill()
            if process.returncode:
                errors.seek(0)
                ended = "the connection" if self.transport else "the measuring program"
                raise Error(
                    errors.read().strip() or f"{ended} ended with status {process.returncode}"
                )


def _find(tool: str) -> str:
    if path := shutil.which(tool):
        return str(Path(path).absolute())
    raise Error(f"this needs {tool}, which is not on PATH: install {_PACKAGES.get(tool, tool)}")


def resolve_device(name: str | None, target: Target, is_elsewhere: bool = False) -> Device:
    """The device that `--device` names, or the usual one for the target.

    With `is_elsewhere`, the caller takes it to a machine that suits the target.
    """
    transport, name = split_address(name or "")
    is_here = not (transport or is_elsewhere)
    _require_system(target.platform, is_here)
    device = _opencl(name, target, is_here) if target.gpu else _cpu(name, target, is_here)
    if target.platform.family != "linux" and (device.is_emulated or device.is_modelled):
        raise Error(
            "emulators and simulators run only on Linux; accepted: this machine's own device"
        )
    if transport and device.is_modelled:
        raise Error(f"the simulator runs on this machine, not on {transport.name}; accepted: model")
    if transport:
        return replace(device, transport=transport, arch=None if device.prefix else target.cpu.arch)
    return device


def _require_system(platform: Platform, is_here: bool) -> None:
    """The measuring program runs on any Linux or Android, and on this machine if it is a Mac."""
    host = host_platform()
    if platform.family != "linux" and not (is_here and platform == host == MACOS):
        raise Error(
            f"code for {platform.name} cannot be run or measured from here; accepted: the same "
            "target with --os linux or android, whose tuning records hold for every system"
        )
    if is_here and platform.family != host.family:
        own = ", or this machine with --os macos" * (host == MACOS)
        raise Error(
            f"code for {platform.name} does not run on {host.name}; "
            f"accepted devices: ssh://HOST, adb://SERIAL, bundle:DIR{own}"
        )


def _opencl(name: str, target: Target, is_here: bool) -> Device:
    assert target.gpu is not None
    if is_here and target.cpu.arch != host_cpu().arch:
        raise Error(
            f"an OpenCL library for {target.cpu.name} cannot run on this machine; "
            "accepted devices: ssh://HOST, adb://SERIAL, bundle:DIR"
        )
    kind, _, detail = name.lower().partition(":")
    if kind != "model":
        return Device(opencl=name)
    if detail not in ("", *SIMULATED_GPUS):
        accepted = ", ".join(f"model:{gpu}" for gpu in SIMULATED_GPUS)
        raise Error(
            f"device {name!r} cannot run the target {target.name}; accepted: model, {accepted}"
        )
    return Device(simulated_core=detail or nearest_gpu(target.gpu).name)


def _cpu(name: str, target: Target, is_here: bool) -> Device:
    cpu = target.cpu
    is_arm = cpu.arch == "aarch64"
    is_foreign = is_here and cpu.arch != host_cpu().arch
    # QEMU has every Arm feature that a target can need, and no x86 feature past AVX2.
    lacks_features = is_here and is_arm and not cpu.features <= host_cpu().features
    usual = "qemu" if is_foreign or lacks_features else "cpu"
    kind, _, detail = (name.lower() or usual).partition(":")
    if kind == "qemu" and "sme" in cpu.features and detail in ("", *qemu.VECTOR_BITS):
        program = qemu.find() if is_here else "qemu-aarch64"
        return Device((program, "-cpu", qemu.sme_cpu(detail or "512")))
    if kind == "qemu":
        return Device((f"qemu-{cpu.arch}", "-cpu", detail or _qemu_cpu(cpu)))
    if kind == "cpu" and re.fullmatch("[0-9]{0,4}", detail) and not is_foreign:
        return Device(core=int(detail) if detail else None)
    if kind == "model" and detail in ("", *CORES) and is_arm:
        core = CORES[detail] if detail else nearest_core(cpu)
        if lacking := sorted(cpu.features - core.cpu.features):
            raise Error(
                f"the simulator's {core.name} lacks {', '.join(lacking)}; "
                f"accepted: a target that it can run, such as {core.cpu.name}"
            )
        return Device(("qemu-aarch64", "-cpu", core.qemu), simulated_core=core.name)
    accepted = ["cpu", "cpu:CORE"] * (not is_foreign) + ["qemu", "qemu:MODEL"]
    accepted += ["qemu:BITS"] * ("sme" in cpu.features)
    accepted += ["model", *(f"model:{core}" for core in CORES)] * is_arm
    raise Error(
        f"device {name!r} cannot run the target {target.name}; "
        f"accepted: {', '.join(accepted)}, ssh://HOST, adb://SERIAL, bundle:DIR"
    )


def _qemu_cpu(cpu: Cpu) -> str:
    names = _QEMU_ARM if cpu.arch == "aarch64" else ()
    return next((n for n in names if cpu.features <= CPUS[f"aarch64:{n}"].features), "max")


def identify(device: Device, target: Target) -> str:
    """The device's name, as results and tuning records give it."""
    return ask_name(device, link_device_lister(target, is_portable=device.transport is not None))


def ask_name(device: Device, lister: bytes) -> str:
    lines = _ask(device, lister, device.choice)
    if not lines or not lines[-1]:
        raise Error("the device gave no answer")
    return lines[-1]  # a login or a driver may print before it


def opencl_devices() -> list[tuple[str, str]]:
    """The type and name of each OpenCL device on this machine."""
    target = resolve_target("opencl")
    lines = _ask(resolve_device(None, target), link_device_lister(target), "--list")
    return [(kind, name) for kind, name in (line.split(" ", 1) for line in lines)]


def _ask(device: Device, lister: bytes, question: str) -> list[str]:
    with TemporaryDirectory(prefix="tilewright-") as folder:
        write_program(Path(folder), lister)
        return [line.strip() for line in device.lines(Path(folder), [question])]
