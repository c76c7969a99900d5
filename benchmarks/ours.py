"""Builds a case as a user would, and links it with a C program that calls it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.case import Case
from tilewright.artifact.manifest import linkables, read_manifest
from tilewright.codegen.toolchain import Toolchain
from tilewright.measure.emulate import run_workload
from tilewright.measure.harness.program import built_source
from tilewright.measure.harness.tasks import (
    OUTPUT_FILE,
    TASKS_FILE,
    Action,
    ModelWorkload,
    Settings,
    Task,
    write_tasks,
)
from tilewright.measure.simulator import BEGIN, END
from tilewright.pipeline import build
from tilewright.runtime.arrays import infer_sizes

HERE = Path(__file__).parent
LIBRARY, KERNEL = "bench", "kernel"


def build_library(case: Case, target: str, folder: Path, records: Path | None) -> Path:
    source = {"name": LIBRARY, "kernels": {KERNEL: case.operator}}
    return build(source, target, out=folder, records=None if case.is_fresh else records)


def describe_origins(origins: Iterable[str]) -> str:
    counts = Counter(origins)
    if not counts["tuned"]:
        return "Tilewright is untuned."
    return f"Tilewright is tuned in {counts['tuned']} of {counts.total()} cases."


def link_with_harness(source: str, library: Path, program: Path, entry: int = 0) -> None:
    """The source's "harness.h" is the library's measuring program, but for its `main`.

    Unlike that program it is never static, so that it has the C library that the peers have.
    """
    manifest = read_manifest(library)
    name, record = manifest.name, (manifest.models or manifest.kernels)[entry]
    macros = {"LIB(x)": f"{name}_##x", "BEGIN": BEGIN, "END": END, "main": "measuringMain"}
    macros |= {"IS_MODEL": int(bool(manifest.model)), "OUTPUT_COUNT": len(record.outputs)}
    macros |= {"PORT_COUNT": len(record.tensors)}
    head = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
    with TemporaryDirectory() as scratch:
        Path(scratch, "harness.h").write_text(f"{head}{built_source(manifest)}#undef main\n")
        inputs = [HERE / source, library / linkables(library, manifest.name)[-1]]
        toolchain = Toolchain(manifest.target.cpu)
        toolchain.link_program(inputs, program, [Path(scratch), library / "include"])


def program_causes(library: Path) -> list[bytes]:
    """All that a `Driver`'s program is made from."""
    manifest = read_manifest(library)
    files = HERE / "driver.c", HERE / "serve.h", library / linkables(library, manifest.name)[-1]
    return [built_source(manifest).encode(), *(file.read_bytes() for file in files)]


class Driver:
    """Runs a library's model, or its one kernel, on given inputs. See driver.c."""

    def __init__(
        self, library: Path, inputs: Sequence[np.ndarray], folder: Path, entry: int = 0
    ) -> None:
        """A model's `inputs` end with those that lie in its state, and show its run-time sizes."""
        self._entry = entry
        self.library, self._inputs, self._folder = library, inputs, folder
        self.manifest = read_manifest(library)
        self._record = (self.manifest.models or self.manifest.kernels)[entry]
        link_with_harness("driver.c", library, folder / "driver", entry)

    @classmethod
    def of_case(cls, case: Case, target: str, folder: Path, records: Path | None) -> "Driver":
        return cls(build_library(case, target, folder / "library", records), case.inputs, folder)

    @property
    def origin(self) -> str:
        return self.manifest.kernels[0].origin

    def command(
        self, packs: bool = False, threads: int = 1, by_layer: bool = False
    ) -> list[str | Path]:
        """Good until the next is asked for. Programs that are running keep their own."""
        inputs, record = self._inputs, self._record
        if self.manifest.models:
            sizes = infer_sizes(record.name, record.every_input, [x.shape for x in inputs])
            workload = ModelWorkload(inputs, sizes=[*record.padded(sizes).values()])
        else:
            workload = run_workload(record, (), inputs)
        task = Task(self._entry, workload, Action.RUN_PACKED if packs else Action.RUN)
        (self._folder / TASKS_FILE).unlink(missing_ok=True)
        write_tasks(self._folder, 0, 0, [task], Settings(threads=threads))
        return [self._folder / "driver", self._folder, "layers" if by_layer else "whole"]

    def outputs(self) -> list[np.ndarray]:
        """Of the program that was started last."""
        tensors = enumerate(self._record.outputs)
        return [np.fromfile(self._folder / OUTPUT_FILE.format(0, i), t.dtype) for i, t in tensors]
