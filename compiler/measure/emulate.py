"""Runs a foreign CPU's library on given arrays, under QEMU."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tilewright.errors import Error
from tilewright.measure.device import resolve_device
from tilewright.measure.job import Batch
from tilewright.measure.plan import Action, Settings, Task, TensorData, Workload
from tilewright.measure.program import MeasuringProgram
from tilewright.measure.running import run_batch
from tilewright.runtime.manifest import read_manifest

_NO_TIMEOUT = 0.0


class Emulator:
    def __init__(self, folder: Path) -> None:
        self._manifest = read_manifest(folder)
        self._device = resolve_device("qemu", self._manifest.target)
        self._program = MeasuringProgram(self._manifest.name, self._manifest.target).link(folder)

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
