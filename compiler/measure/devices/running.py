"""Runs a batch on one device. On a simulator, that is a check and then a trace."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import loky

from tilewright.caches import mesa_folder
from tilewright.measure.devices.device import Device
from tilewright.measure.harness.job import Batch, Job
from tilewright.measure.harness.tasks import Action, ModelWorkload, Task
from tilewright.measure.result import Result
from tilewright.measure.simulator import gpu, plugin, simulate_regions
from tilewright.measure.simulator.gpu import mesa
from tilewright.measure.simulator.tools import require_tools
from tilewright.targets.simulated_gpus import SIMULATED_GPUS

_CPU_HERTZ = 2.5e9  # nominal: it only turns cycles into seconds
_EMULATOR_SLOWDOWN = 10  # against the slowest board that a timeout allows for


def run_batch(device: Device, batch: Batch) -> Iterator[tuple[int, Result]]:
    """Each case's index and result, as soon as that is final."""
    core = device.simulated_core
    return _simulate(device, core, batch) if core else _run(device, batch)


def simulator_name(core: str) -> str:
    """Figures with and without caches do not compare, so they are of different devices."""
    if core in SIMULATED_GPUS:
        return f"{core} by Mesa {mesa.version()} (modelled)"
    require_tools()
    caches = " with cold caches" if plugin.available() else " without caches"
    return f"{core}{caches} at {_CPU_HERTZ / 1e9:g} GHz (modelled)"


def simulated_hertz(core: str) -> float:
    return SIMULATED_GPUS[core].hertz if core in SIMULATED_GPUS else _CPU_HERTZ


def _run(device: Device, batch: Batch) -> Iterator[tuple[int, Result]]:
    with TemporaryDirectory(prefix="tilewright-") as folder:
        yield from device.run(Job.write(Path(folder), batch))


def _simulate(device: Device, core: str, batch: Batch) -> Iterator[tuple[int, Result]]:
    name, hertz = simulator_name(core), simulated_hertz(core)
    checks = Batch(
        batch.program,
        [replace(c, action=Action.CHECK) if isinstance(c, Task) else c for c in batch.cases],
        replace(batch.settings, timeout=batch.settings.timeout * _EMULATOR_SLOWDOWN),
    )
    passed = {}
    for index, checked in _run(device, checks):
        result, case = replace(checked, device=name, is_modelled=True), batch.cases[index]
        if result.status == "ok" and isinstance(case, Task) and case.action is Action.TIME:
            passed[index] = result
        else:
            yield index, result
    with ThreadPoolExecutor(loky.cpu_count()) as threads:
        cycles = threads.map(lambda index: modelled_cycles(core, batch.only([index])), passed)
        try:
            for (index, result), counts in zip(passed.items(), cycles, strict=True):
                if isinstance(counts, str):
                    yield index, replace(result, status="unsupported", message=counts)
                    continue
                case, seconds = batch.cases[index], [n / hertz for n in counts]
                if isinstance(case, Task) and isinstance(case.workload, ModelWorkload):
                    result.details.layer_seconds = dict(enumerate(seconds))
                yield index, replace(result, samples=[sum(counts) / hertz])
        finally:
            threads.shutdown(cancel_futures=True)


def modelled_cycles(core: str, batch: Batch, is_foreign: bool = False) -> Sequence[float] | str:
    """Of a kernel, or of each layer in one run of a model. A text says why it cannot run.

    `is_foreign` is for an OpenCL program for aarch64, which then runs on Mesa's C library.
    """
    with TemporaryDirectory(prefix="tilewright-") as folder:
        command = Job.write(Path(folder), batch).trace_command
        if not (simulated := SIMULATED_GPUS.get(core)):
            return [region.cycles for region in simulate_regions(command, core=core)]
        regions = gpu.record(command, simulated, mesa_folder() if is_foreign else None)
    try:
        return [sum(t.cycles for t in region) for region in gpu.time_regions(regions, simulated)]
    except gpu.GroupTooLarge as refusal:
        return str(refusal)
