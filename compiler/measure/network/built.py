"""Prepares a model's library for measuring, as it was built."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tilewright.errors import Error
from tilewright.frontends import read_source
from tilewright.frontends.models import quoted
from tilewright.graph import Network, Shape
from tilewright.measure.job import Batch
from tilewright.measure.network.bounds import Bounds
from tilewright.measure.network.inputs import Inputs, draw_inputs, index_limits
from tilewright.measure.network.runtimes import open_runtime
from tilewright.measure.plan import Action, Expectation, ModelWorkload, Settings, Task
from tilewright.measure.program import link_built
from tilewright.runtime.manifest import FileRecord, ModelRecord, read_manifest

MOST_EXPECTED_BYTES = 2 << 30
_WHOLE_RUN = _RESULT = -1


class BuiltModel:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.manifest = read_manifest(folder)
        self.records = [variant.model for variant in self.manifest.variants if variant.model]
        self.record = self.records[0]

    def prepare(
        self,
        workloads: Sequence[ModelWorkload],
        settings: Settings,
        is_portable: bool,
        cc: str | None = None,
    ) -> Batch:
        """Checks each run, and times it if `settings` says."""
        action = Action.TIME if settings.timing else Action.CHECK
        tasks = [Task(0, workload, action) for workload in workloads]
        return Batch(link_built(self._folder, self.manifest, cc, is_portable), tasks, settings)

    def find_file(self, given: Path | None) -> Path:
        """The very file that the library was built from."""
        if (noted := self.record.file) is None:
            raise Error(f"{self._folder} was not built from a file, so it has no runtime")
        name, folder = glob.escape(noted.name), self._folder.resolve()
        nearby = (*Path().glob(name), *Path().glob(f"*/{name}"))
        above = (parent / noted.name for parent in (folder, *folder.parents[:2]))
        found = [path for path in ([given] if given else [*nearby, *above]) if path.is_file()]
        for path in found:
            if FileRecord.of(path).sha256 == noted.sha256:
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
        network = read_source(path, {tensor.name: tensor.resolve({}) for tensor in tensors})
        assert isinstance(network, Network)
        results = {x.result.name: x.result for r in self.records for x in r.layers if x.result}
        count = runs if isinstance(runs, int) else len(runs)
        size = sum(int(np.prod(r.shape)) * np.dtype(r.dtype).itemsize for r in results.values())
        if count > (most := max(MOST_EXPECTED_BYTES // max(size, 1), 1)):
            raise Error(f"each run has {size} bytes to compare; accepted: at most {most} runs")
        runtime = open_runtime(path, [tensor.name for tensor in tensors], results)

        def seeded(seed: int) -> tuple[Inputs, tuple[dict[str, np.ndarray], list[np.ndarray]]]:
            inputs = draw_inputs(tensors, index_limits(network), seed)
            found, outputs = runtime(inputs)
            if any(np.isnan(x).any() for x in (*found.values(), *outputs) if x.dtype.kind == "f"):
                # It takes roots or logarithms, and runtimes differ in what passes a NaN on.
                inputs = [np.asarray(abs(x)) if x.dtype.kind == "f" else x for x in inputs]
                return inputs, runtime(inputs)
            return inputs, (found, outputs)

        if isinstance(runs, int):
            done = [seeded(seed) for seed in range(runs)]
        else:
            done = [(inputs, runtime(inputs)) for inputs in runs]
        inner = {
            name: [_as_held(name, found[name], r.shape, r.dtype) for _, (found, _) in done]
            for name, r in results.items()
        }
        outer = [
            [_as_held(t.name, outputs[i], t.resolve({}), t.dtype) for _, (_, outputs) in done]
            for i, t in enumerate(self.record.outputs)
        ]
        is_onnx = path.suffix.lower() == ".onnx"
        expected = [
            each
            for variant, record in enumerate(self.records)
            for each in _expect(variant, record, network, is_onnx, inner, outer)
        ]
        return [ModelWorkload(x, [each[i] for each in expected]) for i, (x, _) in enumerate(done)]


def _expect(
    variant: int,
    record: ModelRecord,
    network: Network,
    is_onnx: bool,
    inner: dict[str, list[np.ndarray]],
    outer: list[list[np.ndarray]],
) -> Iterator[list[Expectation]]:
    """For each tensor that is compared, what is expected in each run."""
    names = {i: layer.result.name for i, layer in enumerate(record.layers) if layer.result}
    stepwise, whole = Bounds(network, is_onnx, {*names.values()}), Bounds(network, is_onnx, None)
    compared = [(layer, _RESULT, name, inner[name], stepwise) for layer, name in names.items()]
    for port, (tensor, runs) in enumerate(zip(record.outputs, outer, strict=True)):
        for layer, bounds in (len(record.layers) - 1, stepwise), (_WHOLE_RUN, whole):
            compared.append((layer, len(record.inputs) + port, tensor.name, runs, bounds))
    for layer, port, name, runs, bounds in compared:
        pairs = zip(runs, bounds.of(name, runs), strict=True)
        yield [Expectation(variant, layer, port, *pair) for pair in pairs]


def _as_held(name: str, values: np.ndarray, shape: Shape, dtype: str) -> np.ndarray:
    """The runtime's tensor, in the type that the library has it in."""
    if values.size != np.prod(shape):
        theirs = f"the runtime gives {quoted(name)} the shape {list(values.shape)}"
        raise Error(f"{theirs}, but the library gives it {list(shape)}")
    if (values.dtype, dtype) == (np.uint8, "int8"):
        return np.asarray(values ^ 128).view(dtype)
    return values.astype(dtype, copy=False)
