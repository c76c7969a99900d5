"""The GPUs that `--device model` simulates. None of these figures has met hardware.

Each has the cores of the target of its name. Clocks and bandwidths are estimates, for a typical
chip.
"""

from dataclasses import dataclass
from typing import Literal

from tilewright.targets.gpu_costs import GpuPipes
from tilewright.targets.gpus import GPUS, Gpu

Family = Literal["bifrost", "valhall", "adreno"]

_ADRENO_SFU = 16  # only transcendental functions use it, where on Mali shifts and logic do too


@dataclass(frozen=True, kw_only=True)
class SimulatedGpu:
    name: str
    """As `--device model:NAME` takes it."""
    title: str
    """As its vendor's driver names it."""
    family: Family
    mesa_id: str
    cores: int
    hertz: float
    memory_bytes_per_second: float
    lanes: int
    """Work-items in a warp."""
    pipes: GpuPipes
    """Of one core. Mali's CVT pipe, which also adds integers, is as wide as its multiply-adds."""
    sfu_per_cycle: int
    launch_seconds: float = 10e-6


def _simulated(name: str, family: Family, mesa_id: str, ghz: float, gbs: float) -> SimulatedGpu:
    gpu, model = GPUS[f"opencl:{name}"], name.partition("-")[2].upper()
    assert gpu.pipes is not None
    return SimulatedGpu(
        name=name,
        title=f"Adreno (TM) {model}" if family == "adreno" else f"Mali-{model}",
        family=family,
        mesa_id=mesa_id,
        cores=gpu.units,
        hertz=ghz * 1e9,
        memory_bytes_per_second=gbs * 1e9,
        lanes=gpu.warp_size,
        pipes=gpu.pipes,
        sfu_per_cycle=_ADRENO_SFU if family == "adreno" else gpu.pipes.slow_operations,
    )


SIMULATED_GPUS = {
    gpu.name: gpu
    for gpu in (
        _simulated("mali-g52", "bifrost", "7212", ghz=0.85, gbs=7),
        _simulated("mali-g57", "valhall", "9091", ghz=0.85, gbs=12),
        _simulated("mali-g610", "valhall", "a867", ghz=1.0, gbs=24),
        _simulated("mali-g720", "valhall", "c800:4", ghz=1.1, gbs=45),
        _simulated("adreno-660", "adreno", "660", ghz=0.84, gbs=35),
        _simulated("adreno-740", "adreno", "740", ghz=0.68, gbs=50),
    )
}

# Targets that Mesa does not know, and the GPU of the same generation that stands in for each.
_STAND_INS = {"mali-g76": "mali-g52", "mali-g710": "mali-g610", "adreno": "adreno-660"}


def nearest_gpu(gpu: Gpu) -> SimulatedGpu:
    """By default a G57, which is like a G77 or a G78 but for the number of cores."""
    name = gpu.name.removeprefix("opencl:")
    return SIMULATED_GPUS.get(_STAND_INS.get(name, name), SIMULATED_GPUS["mali-g57"])
