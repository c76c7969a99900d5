"""Measures a library as it was built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tilewright.frontends import read_source
from tilewright.graph import Node
from tilewright.measure.device import Device
from tilewright.measure.job import Job
from tilewright.measure.plan import Action, Settings, Task
from tilewright.measure.program import PROGRAM_FILE, link_measuring_program
from tilewright.measure.result import Result
from tilewright.measure.workload import LOCAL_VALUES, make_workload
from tilewright.runtime.manifest import read_manifest


@dataclass(frozen=True)
class Measured:
    node: Node
    sizes: Mapping[str, int]
    result: Result


class BuiltLibrary:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.manifest = read_manifest(folder)
        tables = {
            kernel.name: {"op": kernel.op, **kernel.keys, "strided": list(kernel.strided)}
            for kernel in self.manifest.kernels
        }
        self.nodes = read_source({"kernels": tables}).nodes

    def measure(
        self,
        cases: Sequence[tuple[Node, Mapping[str, int]]],
        device: Device,
        settings: Settings,
        cc: str | None = None,
    ) -> list[Measured]:
        """Checks some of `nodes` at the given run-time sizes, and times them if `settings` says."""
        places = {node.name: place for place, node in enumerate(self.nodes)}
        action = Action.TIME if settings.timing else Action.CHECK
        tasks = [
            Task(places[node.name], make_workload(node, sizes, settings.seed, LOCAL_VALUES), action)
            for node, sizes in cases
        ]
        with TemporaryDirectory(prefix="tilewright-") as folder:
            name, target = self.manifest.name, self.manifest.target
            link_measuring_program(self._folder, name, target, Path(folder, PROGRAM_FILE), cc)
            results = Job.write(Path(folder), tasks, settings).run(device)
        return [Measured(*case, result) for case, result in zip(cases, results, strict=True)]
