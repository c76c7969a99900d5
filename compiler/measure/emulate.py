"""Runs a foreign CPU's library on given arrays, under QEMU."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.artifact.manifest import KernelRecord, read_manifest
from tilewright.errors import Error
from tilewright.measure.devices.device import resolve_device
from tilewright.measure.devices.running import run_batch
from tilewright.measure.harness.job import Batch
from tilewright.measure.harness.program import link_built
from tilewright.measure.harness.tasks import (
    Action,
    ModelWorkload,
    Settings,
    Task,
    TensorData,
    Workload,
)
from tilewright.measure.result import Result
from tilewright.runtime.runner import Callee, Packed, Probe, Sizes

_NO_TIMEOUT = 0.0


class Emulator:
    def __init__(self, folder: Path) -> None:
        """`folder` is the emulator's own copy of the library. Its last variant runs."""
        manifest = read_manifest(folder)
        self._device = resolve_device("qemu", manifest.variants[-1].target)
        self._program = link_built(folder, manifest)

    def run(
        self, callee: Callee, sizes: Sizes, inputs: Sequence[Any], probes: Sequence[Probe]
    ) -> list[np.ndarray]:
        """A kernel's outputs, or the bytes of a model's probes and then its sizes."""
        record = callee.record
        if isinstance(record, KernelRecord):
            arrays = [x.data if type(x) is Packed else np.ascontiguousarray(x) for x in inputs]
            action = Action.RUN_PACKED if Packed in map(type, inputs) else Action.RUN
            task = Task(callee.index, run_workload(record, sizes, arrays), action)
            return self._run(task, callee.subject).outputs
        task = Task(callee.index, ModelWorkload(inputs, probes=probes, sizes=sizes), Action.RUN)
        result = self._run(task, callee.subject)
        (copies,) = result.outputs
        ends = np.cumsum([probe.size for probe in probes], dtype=int)
        found = np.array([*result.details.sizes.values()], np.int64)
        return [*(copy.copy() for copy in np.split(copies, ends)[:-1]), found]  # each aligned

    def _run(self, task: Task, subject: str) -> Result:
        batch = Batch(self._program, [task], Settings(timeout=_NO_TIMEOUT))
        ((_, result),) = run_batch(self._device, batch)
        if result.status != "ok" or not result.outputs:
            raise Error(f"{subject}: {result.message}")
        return result


def run_workload(kernel: KernelRecord, sizes: Sizes, inputs: Sequence[np.ndarray]) -> Workload:
    """For a run on given inputs, of whose outputs nothing is expected."""
    named = dict(zip(kernel.sizes, sizes, strict=True))
    unwritten = [()] * kernel.output_count
    tensors = tuple(
        TensorData(tensor.resolve(named), tensor.dtype, np.asarray(values, tensor.dtype))
        for tensor, values in zip(kernel.tensors, [*inputs, *unwritten], strict=True)
    )
    return Workload(sizes, tensors, kernel.output_count)
