"""`tilewright targets` and `tilewright devices`."""

import shutil

from tilewright.cli.display import print_table
from tilewright.measure.devices.device import Device, identify, opencl_devices
from tilewright.measure.simulator import CORES
from tilewright.targets import CPUS, GPUS, host_cpu, resolve_target
from tilewright.targets.simulated_gpus import SIMULATED_GPUS


def targets() -> None:
    print_table(
        ["CPU target", ">vector", ">L1", ">L2", "features"],
        (
            (
                cpu.name,
                f"{8 * cpu.vector_bytes} bits",
                _kilobytes(cpu.l1_bytes),
                _kilobytes(cpu.l2_bytes),
                " ".join(sorted(cpu.features)),
            )
            for cpu in (host_cpu(), *CPUS.values())
        ),
    )
    print()
    print_table(
        ["OpenCL target", ">work-group", ">local memory"],
        ((gpu.name, gpu.max_group_size, _kilobytes(gpu.local_bytes)) for gpu in GPUS.values()),
    )


def devices() -> None:
    host, rows, found = resolve_target(), [], []
    if is_measured := host.platform.family != "windows":
        targets = f"host, {host.cpu.arch}".replace("_", "-")
        rows, found = [("cpu, cpu:CORE", targets, identify(Device(), host))], opencl_devices()
    rows += [
        ("qemu, qemu:MODEL", arch.replace("_", "-"), f"qemu-{arch}, which verifies but cannot time")
        for arch in ("aarch64", "x86_64")
        if shutil.which(f"qemu-{arch}")
    ]
    rows += [(f"{kind}, or a part of its name", "opencl", name) for kind, name in found]
    rows += [
        ("model, model:CORE", "aarch64", f"a modelled {', '.join(CORES)}"),
        ("model, model:GPU", "opencl", f"a modelled {', '.join(SIMULATED_GPUS)}"),
        ("ssh://[USER@]HOST[:PORT][/D]", "any", "another machine's CPU, or its device D"),
        ("adb://[SERIAL][/D]", "any", "an Android device's CPU, or its device D"),
        ("bundle:DIR", "any", "a folder to carry to a device, and run there"),
    ]
    print_table(["--device", "targets", "name"], rows)
    if is_measured and not found:
        print("No OpenCL device: install your GPU's driver, or PoCL for the CPU.")


def _kilobytes(size: int) -> str:
    return f"{size // 1024} KB"
