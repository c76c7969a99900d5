"""`bench --beside model`: a simulator's times for the cases that a device has timed."""

from dataclasses import replace

from tilewright.errors import Error
from tilewright.measure.devices.device import resolve_device
from tilewright.measure.devices.running import modelled_cycles, simulated_hertz, simulator_name
from tilewright.measure.harness.job import Batch
from tilewright.measure.listener import Listener
from tilewright.measure.report import Report
from tilewright.targets import Target, host_cpu


class Beside:
    def __init__(self, name: str, target: Target) -> None:
        """Refuses any mistake before the device is used."""
        if name.lower().partition(":")[0] != "model":
            raise Error(f"--beside is {name!r}; accepted: model, model:NAME")
        core = resolve_device(name, target, target.cpu.arch == "aarch64").simulated_core
        assert core is not None
        self._core, self._name = core, simulator_name(core)
        self._is_foreign = target.cpu.arch != host_cpu().arch

    def add_to(self, report: Report, batch: Batch, listener: Listener) -> None:
        """The device has checked the outputs, so they are not checked again."""
        report.beside, hertz = self._name, simulated_hertz(self._core)
        for index, case in enumerate(report.cases):
            listener.progress("Modelling", index, len(report.cases))
            if case.seconds is None:
                continue
            cycles = modelled_cycles(self._core, batch.only([index]), self._is_foreign)
            if isinstance(cycles, str):
                listener.warn(f"{case.name} has no modelled time: {cycles}")
                continue
            if case.layers and len(report.manifest.variants) == 1:  # or each may pick another
                pairs = zip(case.layers, cycles, strict=True)
                layers = [replace(layer, modelled_seconds=n / hertz) for layer, n in pairs]
                case = replace(case, layers=layers)
            report.cases[index] = replace(case, modelled_seconds=sum(cycles) / hertz)
