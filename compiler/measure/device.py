"""Where a program runs: on this machine, under an emulator, or on an OpenCL device."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from tilewright.errors import Error
from tilewright.measure.program import link_device_lister
from tilewright.targets import CPUS, Cpu, Target, host_cpu, resolve_target

# QEMU's models, poorest first, so that an instruction that the target lacks is a fault there too.
_QEMU_ARM = ("cortex-a53", "neoverse-n1")


@dataclass(frozen=True)
class Device:
    prefix: tuple[str, ...] = ()
    """The command that the program runs behind, such as an emulator or `oclgrind --data-races`."""
    opencl: str = ""
    """A type of OpenCL device, or a part of its name. If empty: the GPU, else the only device."""

    @property
    def is_emulated(self) -> bool:
        """Whether timings here say nothing about hardware."""
        return bool(self.prefix)

    def lines(self, program: Path, arguments: Sequence[str]) -> Iterator[str]:
        """Runs a program, and gives its output as it comes."""
        if self.prefix and not shutil.which(self.prefix[0]):
            hint = ": install qemu-user" if self.prefix[0].startswith("qemu-") else ""
            raise Error(f"running this needs {self.prefix[0]}, which is not on PATH{hint}")
        command = [*self.prefix, str(program.absolute()), *arguments]
        with (
            TemporaryFile("w+", errors="replace") as errors,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
        ):
            assert process.stdout
            try:
                yield from process.stdout
                process.wait()
            finally:
                process.kill()
            if process.returncode:
                errors.seek(0)
                fallback = f"the measuring program ended with status {process.returncode}"
                raise Error(errors.read().strip() or fallback)


def resolve_device(name: str | None, target: Target) -> Device:
    """The device that `--device` names, or the usual one for the target."""
    if target.gpu:
        if target.cpu.arch != host_cpu().arch:
            raise Error(
                f"an OpenCL library for {target.cpu.name} cannot run on this machine; "
                "check its kernels with a build for --host host"
            )
        return Device(opencl=name or "")
    is_foreign = target.cpu.arch != host_cpu().arch
    # QEMU has every Arm feature that a target can need, and no x86 feature past AVX2.
    lacks_features = target.cpu.arch == "aarch64" and not target.cpu.features <= host_cpu().features
    kind, _, model = (name or ("qemu" if is_foreign or lacks_features else "cpu")).partition(":")
    if kind.lower() == "qemu":
        return Device((f"qemu-{target.cpu.arch}", "-cpu", model.lower() or _qemu_model(target.cpu)))
    if kind.lower() == "cpu" and not model and not is_foreign:
        return Device()
    accepted = "qemu, qemu:MODEL" if is_foreign else "cpu, qemu, qemu:MODEL"
    raise Error(f"device {name!r} cannot run the target {target.name}; accepted: {accepted}")


def _qemu_model(cpu: Cpu) -> str:
    models = _QEMU_ARM if cpu.arch == "aarch64" else ()
    return next((m for m in models if cpu.features <= CPUS[f"aarch64:{m}"].features), "max")


def identify(device: Device, target: Target, cc: str | None = None) -> str:
    """The device's name, as results and tuning records give it."""
    (name,) = _ask(device, target, [device.opencl], cc)
    return name


def opencl_devices() -> list[tuple[str, str]]:
    """The type and name of each OpenCL device on this machine."""
    lines = _ask(Device(), resolve_target("opencl"), ["--list"], None)
    return [(kind, name) for kind, name in (line.split(" ", 1) for line in lines)]


def _ask(device: Device, target: Target, arguments: list[str], cc: str | None) -> list[str]:
    with TemporaryDirectory(prefix="tilewright-") as scratch:
        program = Path(scratch, "devices")
        link_device_lister(target, program, cc)
        return [line.strip() for line in device.lines(program, arguments)]
