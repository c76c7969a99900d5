"""Runs a foreign CPU's library on given arrays, under QEMU."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from platform import machine

import numpy as np

from tilewright.emit.render import render
from tilewright.emit.toolchain import Toolchain
from tilewright.errors import Error
from tilewright.measure.device import resolve_device
from tilewright.measure.job import Batch
from tilewright.measure.plan import Action, Settings, Task, TensorData, Workload
from tilewright.measure.program import PROGRAM_FILE, MeasuringProgram
from tilewright.measure.running import run_batch
from tilewright.runtime.manifest import read_manifest
from tilewright.runtime.model import Probe

_NO_TIMEOUT = 0.0


class Emulator:
    def __init__(self, folder: Path) -> None:
        """`folder` is the emulator's own copy of the library. Its richest variant runs."""
        self._folder, self._manifest = folder, read_manifest(folder)
        name, target = self._manifest.name, self._manifest.target
        self._device = resolve_device("qemu", self._manifest.variants[-1].target)
        if self._manifest.model:
            source = folder / "include/emulated-model.c"
            source.write_text(render("network/emulated.c.j2", p=name, P=name.upper()))
            inputs, static = [source, folder / f"lib/lib{name}.a"], target.cpu.arch != machine()
            Toolchain(target.cpu).link_program(inputs, folder / PROGRAM_FILE, static=static)
        else:
            self._program = MeasuringProgram(name, target).link(folder)

    def probe(self, inputs: Sequence[np.ndarray], probes: Sequence[Probe]) -> list[np.ndarray]:
        """Runs a model's layers, stopping to copy each probe's bytes."""
        with (self._folder / "given").open("wb") as given:
            given.writelines(array.tobytes() for array in (*inputs, np.array(probes, "<i8")))
        list(self._device.lines(self._folder, []))
        with (self._folder / "taken").open("rb") as taken:
            return [np.fromfile(taken, np.uint8, probe.size) for probe in probes]

    def run(
        self, kernel_name: str, sizes: Mapping[str, int], inputs: Sequence[np.ndarray], packed: bool
    ) -> np.ndarray:
        """The kernel's output. With `packed`, the weights among `inputs` are packed first."""
        index = [kernel.name for kernel in self._manifest.kernels].index(kernel_name)
        kernel = self._manifest.kernels[index]
        tensors = tuple(
            TensorData(tensor.resolve(sizes), tensor.dtype, np.asarray(values, tensor.dtype))
            for tensor, values in zip(kernel.tensors, [*inputs, ()], strict=True)
        )
        workload = Workload(tuple(sizes[name] for name in kernel.sizes), tensors)
        task = Task(index, workload, Action.RUN_PACKED if packed else Action.RUN)
        batch = Batch(self._program, [task], Settings(timeout=_NO_TIMEOUT))
        ((_, result),) = run_batch(self._device, batch)
        if result.status != "ok" or result.output is None:
            raise Error(f"kernel {kernel_name!r}: {result.message}")
        return result.output
