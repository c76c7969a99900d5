"""Makes the inputs for a model's library, and what each layer must give."""

import glob
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.artifact.dtypes import DTYPES, is_float
from tilewright.artifact.manifest import FileRecord, Manifest, file_hash
from tilewright.artifact.sizes import resolved
from tilewright.artifact.tensors import TensorType
from tilewright.errors import Error
from tilewright.frontends.data import Inputs, read_runs
from tilewright.frontends.model_files import read_model
from tilewright.frontends.models import quoted
from tilewright.ir import Graph
from tilewright.measure.harness.tasks import ModelWorkload
from tilewright.measure.verify import own_references
from tilewright.measure.verify.expectations import Run, expect, named_values
from tilewright.measure.verify.inputs import divisors, draw_inputs, index_limits
from tilewright.measure.verify.runtimes import NAMES, Runtime, Stopped, open_runtime
from tilewright.options import Data, ModelOptions
from tilewright.runtime.arrays import infer_sizes

MOST_EXPECTED_BYTES = 2 << 30
_DRAWS = 8  # for each seeded run, until the runtime accepts one


Sizes = Mapping[str, int]


class ModelOracle:
    """For one of a library's entries."""

    def __init__(self, folder: Path, manifest: Manifest, entry: int = 0) -> None:
        self._folder = folder
        self.records = [variant.models[entry] for variant in manifest.variants]
        self.record = self.records[0]

    def runtime_name(self, path: Path) -> str:
        is_custom = own_references.are_needed(self.record, path)
        return own_references.NAME if is_custom else NAMES[path.suffix.lower()]

    def find_file(self, given: Path | None) -> Path:
        """The very file that the entry was built from. It or its folder may be `given`."""
        if (noted := self.record.file) is None:
            raise Error(f"{self._folder} was not built from a file, so it has no runtime")
        name, folder = glob.escape(noted.name), self._folder.resolve()
        nearby = (*Path().glob(name), *Path().glob(f"*/{name}"))
        above = (parent / noted.name for parent in (folder, *folder.parents[:2]))
        places = [given / noted.name if given.is_dir() else given] if given else []
        found = [path for path in (places or [*nearby, *above]) if path.is_file()]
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
        raise Error(f"cannot find the model {[*places, noted.name][0]}; name it with --model FILE")

    def given_runs(self, data: Data) -> list[tuple[dict[str, int], Inputs]]:
        """Each one's sizes and `every_input`. State that `data` lacks is as after a reset."""
        record, state = self.record, {t.name: t for t in self.record.state_tensors}
        tensors, runs = record.every_input, []
        for run in read_runs(data, tensors, optional=state):
            held = [tensor for tensor in tensors if tensor.name in run]
            found = infer_sizes(str(data), held, [run[tensor.name].shape for tensor in held])
            sizes = {name: found.get(name, low) for name, (low, _) in record.given_ranges.items()}
            if refusal := record.refusal(sizes):
                raise Error(f"--data: {refusal}")
            absent = (tensor for tensor in tensors if tensor not in held)
            run |= {t.name: state[t.name].at_start(t.resolve(sizes)) for t in absent}
            runs.append((sizes, [run[tensor.name] for tensor in tensors]))
        return runs

    def workloads(
        self, path: Path, runs: Sequence[tuple[Sizes, Inputs | None]]
    ) -> list[ModelWorkload]:
        """Each run with what the runtime makes of it. One that has no inputs gets seeded ones."""
        self._check_bytes([sizes for sizes, _ in runs])
        graph, entry = self._read(path)
        self._check_data(path, graph)
        runtime = self._runtime(path, graph, entry)
        names = [tensor.name for tensor in self.record.every_input]
        alike: dict[tuple[int, ...], dict[int, Run]] = defaultdict(dict)
        for index, (sizes, inputs) in enumerate(runs):
            try:
                if inputs is None:
                    run = self._seeded(graph, sizes, runtime, index)
                else:
                    ordered = [inputs[names.index(name)] for name in graph.inputs]
                    run = _run(graph, runtime, ordered)
            except Stopped as error:
                raise _stopped(path, error, None if inputs is None else index) from None
            alike[tuple(self.record.padded({**sizes, **run.found}).values())][index] = run
        workloads = {}
        for values, done in alike.items():
            sizes = dict(zip(self.record.sizes, values, strict=True))
            sized, same = graph.at(sizes), [*done.values()]
            expected = [expect(i, r.at(sizes), sized, same) for i, r in enumerate(self.records)]
            for place, (index, run) in enumerate(done.items()):
                named = dict(zip(graph.inputs, run.inputs, strict=True))
                own = [each for variant in expected for each in variant[place]]
                workloads[index] = ModelWorkload([named[n] for n in names], own, sizes=values)
        return [workload for _, workload in sorted(workloads.items())]

    def _check_bytes(self, runs: Sequence[Sizes]) -> None:
        results = {x.result.name: x.result for r in self.records for x in r.layers if x.result}
        total = sum(prod(r.shape) * DTYPES[r.dtype].bytes for r in results.values())
        size = sum(resolved(total, self.record.padded(sizes)) for sizes in runs) // len(runs)
        if len(runs) > (most := max(MOST_EXPECTED_BYTES // max(size, 1), 1)):
            raise Error(f"each run has {size} bytes to compare; accepted: at most {most} runs")

    def _read(self, path: Path) -> tuple[Graph, str]:
        """As the library has it, and its name in the file."""
        assert self.record.file is not None
        shapes = {tensor.name: tensor.shape for tensor in self.record.inputs}
        keys = self.record.file.options
        options: dict[str, Any] = {"inputs": shapes} if keys is None else dict(keys)
        signature = options.pop("signature", None)
        entry = signature or self.record.name
        return read_model(path, ModelOptions(**options), signature).graphs[entry], entry

    def _runtime(self, path: Path, graph: Graph, entry: str) -> Runtime:
        """It takes the graph's inputs."""
        values = named_values(graph)
        names = (x.result.name for record in self.records for x in record.layers if x.result)
        wanted = {name: values[name].dtype for name in names}
        if own_references.are_needed(self.record, path):
            return own_references.by_references(graph, wanted)
        runtime = open_runtime(path, list(graph.file_inputs), wanted, entry)
        feeding = Graph(graph.inputs, graph.file_inputs)

        def run(arrays: Sequence[np.ndarray]) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
            known = feeding.evaluate(*arrays)
            return runtime([known[value] for value in feeding.outputs.values()])

        return run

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

    def _seeded(self, graph: Graph, sizes: Sizes, runtime: Runtime, seed: int) -> Run:
        """An index or a divisor that the model computes may be bad by chance, so it draws again."""
        fed = Graph({}, graph.file_inputs).values
        unfed = {name for name, value in graph.inputs.items() if value not in fed}
        variables = {t.name: t for t in self.record.state_tensors if t.name in unfed}
        tensors = [
            TensorType(name, tuple(resolved(n, sizes) for n in value.shape), value.dtype)
            for name, value in graph.inputs.items()
        ]
        sized = graph.at(self.record.padded(sizes))

        def attempt(draw: int) -> Run:
            number = 2 * draw + 1 if graph.state else draw  # only a mask of ones suits a cache
            valid = index_limits(sized), seed, divisors(sized), number
            drawn = zip(graph.inputs, draw_inputs(tensors, *valid), strict=True)
            inputs = [variables[n].at_start(x.shape) if n in variables else x for n, x in drawn]
            run = _run(graph, runtime, inputs)
            results = *run.tensors.values(), *run.outputs
            if any(np.isnan(x).any() for x in results if is_float(x.dtype)):
                # It takes roots or logarithms, and runtimes differ in what passes a NaN on.
                inputs = [np.asarray(abs(x)) if is_float(x.dtype) else x for x in inputs]
                return _run(graph, runtime, inputs)
            return run

        for draw in range(_DRAWS - 1):
            with suppress(Stopped):
                return attempt(draw)
        return attempt(_DRAWS - 1)


def _run(graph: Graph, runtime: Runtime, inputs: Inputs) -> Run:
    """A size from data is the runtime's, if it has a tensor that holds it."""
    if not graph.measured:
        return Run(inputs, *runtime(inputs))
    try:
        known = replace(graph, outputs={}, checks={}).evaluate(*inputs)
    except Error as error:
        raise Stopped(
            f"the library was not built for the size that it would find: {error}"
        ) from None
    tensors, outputs = runtime(inputs)
    found = {
        str(size): tensors.get(holder.label.name if holder.label else "", known[holder]).item()
        for size, holder in graph.measured.items()
    }
    return Run(inputs, tensors, outputs, found)


def _stopped(path: Path, error: Stopped, given_run: int | None) -> Error:
    stops = f"{NAMES[path.suffix.lower()]} stops on"
    if given_run is None:
        advice = "Give inputs that are valid for the model with --data"
        return Error(f"{stops} seeded inputs to {path}: {error}\n{advice}")
    advice = "So there is nothing to compare with. Give inputs that are valid for the model"
    return Error(f"{stops} run {given_run} of --data: {error}\n{advice}")
