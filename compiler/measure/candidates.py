"""Compiles many configs into one program, and measures them."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tilewright.codegen.lower import lower
from tilewright.codegen.parallel import COMPILE_SECONDS, run_isolated
from tilewright.emit.library import write_sources
from tilewright.emit.linking import link
from tilewright.emit.names import symbol_prefix
from tilewright.emit.variant import Variant
from tilewright.ir import Config, Node
from tilewright.ir.kernel import Kernel
from tilewright.ir.node import viewed_key
from tilewright.measure.devices.device import Device, resolve_device
from tilewright.measure.devices.running import run_batch
from tilewright.measure.harness.job import Batch
from tilewright.measure.harness.program import MeasuringProgram, measuring_toolchain, program_source
from tilewright.measure.harness.tasks import Action, Settings, Task, Workload
from tilewright.measure.result import Result
from tilewright.measure.verify.kernels import make_workload
from tilewright.schedules import Space
from tilewright.targets import Target

_LIBRARY = "candidates"
_KEPT_WORKLOADS = 64  # of up to 16 MB each

Compiler = Callable[[Sequence[Callable[[], Kernel]], float], list[Kernel | str]]
"""`run_isolated`, or a cluster's."""


@dataclass(frozen=True)
class Case:
    node: Node
    config: Config | None = None
    """By default, the rule's."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    inputs: Sequence[np.ndarray] | None = None
    """By default, the operator's random samples."""
    is_timed: bool = True
    """False to only check this case in a job that times."""


def measure(
    cases: Sequence[Case],
    target: Target,
    device: Device | None = None,
    settings: Settings = Settings(),  # noqa: B008 (frozen)
) -> list[Result]:
    """Checks each case and, if `settings` has a timing, times those that pass."""
    return Workbench(target).measure(cases, device or resolve_device(None, target), settings)


class Workbench:
    """Keeps compiled kernels and reference outputs from one job to the next."""

    def __init__(
        self, target: Target, cc: str | None = None, compiler: Compiler = run_isolated
    ) -> None:
        self._target, self._cc, self._compiler = target, cc, compiler
        source = program_source(_LIBRARY, target)
        self._programs = {
            is_portable: MeasuringProgram(_LIBRARY, target, source, cc, is_portable)
            for is_portable in (False, True)
        }
        self._entries: dict[tuple[str, str], Kernel | str] = {}
        self._workloads: dict[tuple[object, ...], Workload] = {}

    def measure(self, cases: Sequence[Case], device: Device, settings: Settings) -> list[Result]:
        is_portable = device.is_modelled or device.transport is not None
        results = dict(run_batch(device, self.prepare(cases, settings, is_portable)))
        return [results[index] for index in range(len(cases))]

    def prepare(self, cases: Sequence[Case], settings: Settings, is_portable: bool) -> Batch:
        """A portable batch is small enough to send to another machine, and needs nothing there."""
        compiled = self._compile(cases)
        entries = {entry.node.name: entry for entry in compiled if isinstance(entry, Kernel)}
        with TemporaryDirectory(prefix="tilewright-") as scratch:
            library = Path(scratch)
            write_sources(_LIBRARY, [Variant(self._target, [*entries.values()])], library)
            link(library, measuring_toolchain(self._target, self._cc), is_shared=False)
            program = self._programs[is_portable].link(library)
        places = {name: place for place, name in enumerate(entries)}
        tasks = [
            entry
            if isinstance(entry, str)
            else Task(
                places[entry.node.name],
                self._workload(case, settings.seed, is_portable),
                Action.TIME if settings.timing and case.is_timed else Action.CHECK,
            )
            for case, entry in zip(cases, compiled, strict=True)
        ]
        self._workloads = dict([*self._workloads.items()][-_KEPT_WORKLOADS:])
        return Batch(program, tasks, settings)

    def _compile(self, cases: Sequence[Case]) -> list[Kernel | str]:
        keys = [
            (
                viewed_key(case.node),
                json.dumps(case.config or dict(case.node.pinned), sort_keys=True),
            )
            for case in cases
        ]
        new = {key: case for key, case in zip(keys, cases, strict=True) if key not in self._entries}
        calls = [
            partial(_compile, case, self._target, index)
            for index, case in enumerate(new.values(), len(self._entries))
        ]
        self._entries.update(zip(new, self._compiler(calls, COMPILE_SECONDS), strict=True))
        return [self._entries[key] for key in keys]

    def _workload(self, case: Case, seed: int, is_portable: bool) -> Workload:
        if case.inputs is not None:
            return make_workload(case.node, case.sizes, seed, is_portable, case.inputs)
        key = viewed_key(case.node), *sorted(case.sizes.items()), seed, is_portable
        key += (case.node.has_inner_input,)
        if key not in self._workloads:
            self._workloads[key] = make_workload(case.node, case.sizes, seed, is_portable)
        return self._workloads[key]


def _compile(case: Case, target: Target, index: int) -> Kernel:
    node = replace(case.node, name=f"k{index}")
    config = case.config or Space(node, target).complete(node.pinned)
    compiled = lower(node, target, config, symbol_prefix(_LIBRARY, index))
    return Kernel(node, config, "candidate", compiled)
