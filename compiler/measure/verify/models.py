"""Makes the inputs for a model's library, and what each layer must give."""

import glob
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tilewright.artifact.dtypes import DTYPES, is_float
from tilewright.artifact.manifest import FileRecord, file_hash, read_manifest
from tilewright.errors import Error
from tilewright.frontends import read_source
from tilewright.frontends.data import Inputs
from tilewright.frontends.models import quoted
from tilewright.ir import Graph
from tilewright.measure.harness.tasks import ModelWorkload
from tilewright.measure.verify import own_references
from tilewright.measure.verify.expectations import Run, expect, named_values
from tilewright.measure.verify.inputs import divisors, draw_inputs, index_limits
from tilewright.measure.verify.runtimes import NAMES, Runtime, Stopped, open_runtime

MOST_EXPECTED_BYTES = 2 << 30
_DRAWS = 8  # for each seeded run, until the runtime accepts one


class ModelOracle:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.manifest = read_manifest(folder)
        self.records = [variant.model for variant in self.manifest.variants if variant.model]
        self.record = self.records[0]

    def runtime_name(self, path: Path) -> str:
        is_custom = own_references.are_needed(self.record)
        return own_references.NAME if is_custom else NAMES[path.suffix.lower()]

    def find_file(self, given: Path | None) -> Path:
        """The very file that the library was built from."""
        if (noted := self.record.file) is None:
            raise Error(f"{self._folder} was not built from a file, so it has no runtime")
        name, folder = glob.escape(noted.name), self._folder.resolve()
        nearby = (*Path().glob(name), *Path().glob(f"*/{name}"))
        above = (parent / noted.name for parent in (folder, *folder.parents[:2]))
        found = [path for path in ([given] if given else [*nearby, *above]) if path.is_file()]
        for path in found:
            if file_hash(path) == noted.own_sha256:
                if path.suffix.lower() != Path(noted.name).suffix.lower():
                    raise Error(f"{path} must have the suffix of {noted.name}")
                return path
        if found:
            raise Error(
                f"{found[0]} is not the file that {self._folder} was built from: its SHA-256 "
                "differs. Build again, or name that file with --model"
            )
        raise Error(f"cannot find the model {given or noted.name}; name it with --model FILE")

    def workloads(self, path: Path, runs: int | Sequence[Inputs]) -> list[ModelWorkload]:
        """Given runs, or so many seeded ones, each with what the runtime makes of it."""
        tensors = self.record.inputs
        graph = read_source(path, {tensor.name: tensor.resolve({}) for tensor in tensors}).graph
        assert isinstance(graph, Graph)
        self._check_data(path, graph)
        results = {x.result.name: x.result for r in self.records for x in r.layers if x.result}
        count = runs if isinstance(runs, int) else len(runs)
        size = sum(int(np.prod(r.shape)) * DTYPES[r.dtype].bytes for r in results.values())
        if count > (most := max(MOST_EXPECTED_BYTES // max(size, 1), 1)):
            raise Error(f"each run has {size} bytes to compare; accepted: at most {most} runs")
        values = named_values(graph)
        wanted = {name: values[name].dtype for name in results}
        if own_references.are_needed(self.record):
            runtime = own_references.by_references(graph, wanted)
        else:
            runtime = open_runtime(path, [tensor.name for tensor in tensors], wanted)
        done: list[Run] = []
        try:
            if isinstance(runs, int):
                done += (self._seeded(graph, runtime, seed) for seed in range(runs))
            else:
                done += (Run(inputs, *runtime(inputs)) for inputs in runs)
        except Stopped as error:
            stops = f"{NAMES[path.suffix.lower()]} stops on"
            if isinstance(runs, int):
                advice = "Give inputs that are valid for the model with --data"
                raise Error(f"{stops} seeded inputs to {path}: {error}\n{advice}") from None
            advice = "So there is nothing to compare with. Give inputs that are valid for the model"
            raise Error(f"{stops} run {len(done)} of --data: {error}\n{advice}") from None
        expected = [expect(*pair, graph, done) for pair in enumerate(self.records)]
        return [
            ModelWorkload(run.inputs, [each for variant in expected for each in variant[i]])
            for i, run in enumerate(done)
        ]

    def _check_data(self, path: Path, graph: Graph) -> None:
        """Earlier releases noted no hash of external data."""
        noted = self.record.file
        if not noted or noted.sha256 == noted.own_sha256:
            return
        if noted.sha256 != FileRecord.of(path, graph.data_files).sha256:
            names = ", ".join(sorted(quoted(file.name) for file in graph.data_files))
            raise Error(
                f"the external data of {path} ({names}) is not what {self._folder} was built "
                "from: its SHA-256 differs. Build again, or name the right model with --model"
            )

    def _seeded(self, graph: Graph, runtime: Runtime, seed: int) -> Run:
        """An index or a divisor that the model computes may be bad by chance, so it draws again."""

        def attempt(draw: int) -> Run:
            valid = index_limits(graph), seed, divisors(graph), draw
            inputs = draw_inputs(self.record.inputs, *valid)
            found, outputs = runtime(inputs)
            if any(np.isnan(x).any() for x in (*found.values(), *outputs) if is_float(x.dtype)):
                # It takes roots or logarithms, and runtimes differ in what passes a NaN on.
                inputs = [np.asarray(abs(x)) if is_float(x.dtype) else x for x in inputs]
                return Run(inputs, *runtime(inputs))
            return Run(inputs, found, outputs)

        for draw in range(_DRAWS - 1):
            with suppress(Stopped):
                return attempt(draw)
        return attempt(_DRAWS - 1)
