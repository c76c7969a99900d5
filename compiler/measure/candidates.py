"""Compiles many configs into one program, and measures them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tilewright.emit.entry import Entry
from tilewright.emit.library import write_archive
from tilewright.emit.names import symbol_prefix
from tilewright.emit.toolchain import Toolchain
from tilewright.frontends.spec import node_key
from tilewright.graph import Config, Node
from tilewright.lowering.lower import lower
from tilewright.measure.device import Device, resolve_device
from tilewright.measure.isolated import run_isolated
from tilewright.measure.job import Job
from tilewright.measure.plan import Action, Settings, Task, Workload
from tilewright.measure.program import PROGRAM_FILE, link_measuring_program
from tilewright.measure.result import Result
from tilewright.measure.workload import LOCAL_VALUES, PORTABLE_VALUES, make_workload
from tilewright.schedules import Space
from tilewright.targets import Target

_LIBRARY = "candidates"
_COMPILE_SECONDS = 120  # hundreds of times what a kernel takes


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

    def __init__(self, target: Target, cc: str | None = None) -> None:
        self._target, self._cc = target, cc
        self._entries: dict[tuple[str, str], Entry | str] = {}
        self._workloads: dict[tuple[object, ...], Workload] = {}

    def measure(self, cases: Sequence[Case], device: Device, settings: Settings) -> list[Result]:
        with TemporaryDirectory(prefix="tilewright-") as folder:
            return self._write(Path(folder), cases, settings, LOCAL_VALUES).run(device)

    def export(self, folder: Path, cases: Sequence[Case], settings: Settings) -> Job:
        """Writes a job that is small enough to carry to another machine."""
        folder.mkdir(parents=True, exist_ok=True)
        return self._write(folder, cases, settings, PORTABLE_VALUES)

    def _write(self, folder: Path, cases: Sequence[Case], settings: Settings, values: int) -> Job:
        compiled = self._compile(cases)
        entries = {entry.node.name: entry for entry in compiled if isinstance(entry, Entry)}
        with TemporaryDirectory(prefix="tilewright-") as scratch:
            toolchain = Toolchain(self._target.cpu, self._cc)
            library = Path(scratch)
            write_archive(_LIBRARY, self._target, list(entries.values()), library, toolchain)
            link_measuring_program(library, _LIBRARY, self._target, folder / PROGRAM_FILE, self._cc)
        places = {name: place for place, name in enumerate(entries)}
        tasks = [
            entry
            if isinstance(entry, str)
            else Task(
                places[entry.node.name],
                self._workload(case, settings.seed, values),
                Action.TIME if settings.timing and case.is_timed else Action.CHECK,
            )
            for case, entry in zip(cases, compiled, strict=True)
        ]
        return Job.write(folder, tasks, settings)

    def _compile(self, cases: Sequence[Case]) -> list[Entry | str]:
        keys = [
            (node_key(case.node), json.dumps(case.config or dict(case.node.pinned), sort_keys=True))
            for case in cases
        ]
        new = {key: case for key, case in zip(keys, cases, strict=True) if key not in self._entries}
        calls = [
            partial(_compile, case, self._target, index)
            for index, case in enumerate(new.values(), len(self._entries))
        ]
        self._entries.update(zip(new, run_isolated(calls, _COMPILE_SECONDS), strict=True))
        return [self._entries[key] for key in keys]

    def _workload(self, case: Case, seed: int, values: int) -> Workload:
        if case.inputs is not None:
            return make_workload(case.node, case.sizes, seed, values, case.inputs)
        key = node_key(case.node), *sorted(case.sizes.items()), seed, values
        if key not in self._workloads:
            self._workloads[key] = make_workload(case.node, case.sizes, seed, values)
        return self._workloads[key]


def _compile(case: Case, target: Target, index: int) -> Entry:
    node = replace(case.node, name=f"k{index}")
    config = case.config or Space(node, target).complete(node.pinned)
    compiled = lower(node, target, config, symbol_prefix(_LIBRARY, index))
    return Entry(node, config, "candidate", compiled)
