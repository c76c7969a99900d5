"""Builds a model as a user would, and links it with a C program that calls it."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tilewright
from benchmarks.footprint import build_costs, section_bytes
from benchmarks.models.large import Call
from benchmarks.models.subject import Subject
from benchmarks.ours import Driver, describe_origins
from benchmarks.peers.packages import digest
from benchmarks.table import Failed, figure
from tilewright.artifact.manifest import FileRecord, read_manifest
from tilewright.artifact.sizes import resolved
from tilewright.runtime.arrays import infer_sizes


@dataclass(frozen=True)
class Builder:
    root: Path
    records: Path | None = None
    calibrates: bool = False
    """Whether a float16 build is given the model's calibration pictures."""

    def __call__(self, subject: Subject, target: str, is_half: bool = False) -> "Built":
        options = [*subject.build_options]
        if self.records and not subject.is_fresh:
            options += ["--records", self.records]
        if is_half:
            options += ["--precision", "float16"]
        if is_half and self.calibrates and subject.calibration:
            options += ["--data", subject.calibration]
        name = subject.title("float16" if is_half else subject.precision)
        variety = digest(*(str(option).encode() for option in options))
        folder = self.root / target.replace(":", "-") / f"{subject.path.name}-{variety}"
        return Built(name, subject, target, folder, options)


class Built:
    def __init__(
        self, name: str, subject: Subject, target: str, folder: Path, options: Sequence[str | Path]
    ) -> None:
        """Uses an earlier build in `folder`, if that was of the same files and options."""
        self.name, self.subject, self._folder = name, subject, folder
        self.library, notes = folder / "library", folder / "build.json"
        words = subject.path, *options
        causes = [FileRecord.of(x).sha256 if isinstance(x, Path) else x for x in words]
        if not notes.exists() or json.loads(notes.read_text())["causes"] != causes:
            notes.unlink(missing_ok=True)
            costs = build_costs(subject.path, target, self.library, *options)
            notes.write_text(json.dumps({"causes": causes, **costs}))
        self._costs = json.loads(notes.read_text())
        self.manifest = read_manifest(self.library)
        self.record = self.manifest.model
        self.arrays = {x.name: subject.given(x.name) for x in self.record.every_input}
        shapes = [x.shape for x in self.arrays.values()]
        self.sizes = infer_sizes(name, self.record.every_input, shapes)
        counted = () if self.record.found_sizes else self.record.layers
        self.multiply_adds = sum(resolved(layer.multiply_adds, self.sizes) for layer in counted)
        """0 if that depends on the data."""

    def footprint(self) -> dict[str, str]:
        loaded, record = section_bytes(self.library), self.record
        return {
            "Model": self.name,
            "Layers": str(len(record.layers)),
            "Build, s": f"{self._costs['seconds']:.1f}",
            "Build, MB": f"{self._costs['bytes'] / 2**20:.0f}",
            "All but constants, KB": figure((loaded - record.constant_bytes) / 1024),
            "Constants, KB": figure(record.constant_bytes / 1024),
            "Arena, KB": figure(record.arena_bytes / 1024),
            "Live, KB": figure(record.live_bytes / 1024),
            "Scratch, KB": figure(record.scratch_bytes / 1024),
        }

    def verify(self, threads: int = 1) -> Failed | None:
        """Layer by layer. Outputs alone can say little: noise is all background to a segmenter.

        That would take too long for a large model.
        """
        if isinstance(self.subject, Call):
            return None
        report = tilewright.verify(
            self.library, model=self.subject.path, data=self.subject.inputs, threads=threads
        )
        (result,) = report.cases
        return None if result.status == "ok" else Failed(f"{result.status}: {result.message}")

    def driver(self) -> Driver:
        folder = self._folder / digest(self.name.encode())
        folder.mkdir(exist_ok=True)
        return Driver(self.library, [*self.arrays.values()], folder)

    def in_python(self, threads: int) -> Callable[[], object]:
        library = tilewright.load(self.library, threads)
        model, given = library["run"], [self.arrays[x.name] for x in self.record.inputs]
        return partial(model, *given, out=None if self.record.found_sizes else model(*given))


def describe_tuning(libraries: Iterable[Built]) -> str:
    origins = (kernel.origin for built in libraries for kernel in built.record.kernels)
    return describe_origins(origins).replace("cases", "kernels")
