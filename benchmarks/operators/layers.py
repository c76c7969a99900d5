"""The cases as files, with their inputs and what counts as a right result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import helper

from benchmarks.operators import onnx_cases, tflite_cases
from benchmarks.peers import litert, ort
from benchmarks.peers.emulated import Job
from tests.support import onnx_models, tflite_models
from tilewright.frontends import read_source
from tilewright.frontends.onnx.noise import SEED
from tilewright.frontends.source import read_module
from tilewright.ir import Graph, Value
from tilewright.ir.dim import known
from tilewright.options import ModelOptions

_TABLES = {"onnx": onnx_cases.CASES, "tflite": tflite_cases.CASES}
_OPSET = 21  # ONNX Runtime lacks some operators of opset 22
_ERROR = 1e-4
_PEER_ERROR = 1e-2  # they approximate, and round bytes their own way


@dataclass(frozen=True)
class Layer:
    family: str
    suffix: str
    make: Callable[..., object]
    sizes: tuple[int, ...]
    folder: Path

    @property
    def name(self) -> str:
        return f"{self.family} {'x'.join(map(str, self.sizes))} {self.suffix}"

    @property
    def peer(self) -> str:
        return ort.NAME if self.suffix == "onnx" else litert.NAME

    @property
    def path(self) -> Path:
        return self.folder / self.name.replace(" ", "_") / f"layer.{self.suffix}"

    @property
    def idle(self) -> "Layer":
        """A copy of one element. A peer's time for it is the call, and is taken off its others."""
        family = "reshape" if self.suffix == "onnx" else "transpose"
        return Layer(family, self.suffix, _TABLES[self.suffix][family][0], (1, 1), self.folder)

    @cached_property
    def job(self) -> Job:
        """The file for its runtime. This also writes it to `path`."""
        self.path.parent.mkdir(exist_ok=True)
        job = self._onnx() if self.suffix == "onnx" else self._tflite()
        self.path.write_bytes(job.model)
        return job

    def _onnx(self) -> Job:
        b = onnx_models.Builder(_OPSET)
        outputs = np.atleast_1d(self.make(b, *self.sizes)).tolist()
        model = b.model(*outputs)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return Job(ort.SESSION, model.SerializeToString(), b.feeds, outputs)

    def _tflite(self) -> Job:
        """XNNPACK takes only operators whose results' shapes the file states."""
        self.make(b := tflite_models.Builder(), *self.sizes)
        results = _results(read_source(b.save(self.path.parent)).graph)
        for index, result in zip(b.graph.outputs, results, strict=True):
            b.graph.tensors[index].shape = [*map(known, result.shape)]
        return Job(litert.SESSION, b.content(), {f"t{i}": x for i, x in enumerate(b.arrays)})

    @property
    def options(self) -> ModelOptions:
        return ModelOptions(ranges=onnx_cases.RANGES.get(self.family))

    @cached_property
    def graph(self) -> Graph:
        return self.job and read_module(self.path, self.options).graph

    @cached_property
    def inputs(self) -> list[np.ndarray]:
        """A peer's second run is the one that is checked, so the state is what a first leaves."""
        graph = self.graph
        given = [*self.job.inputs.values(), *[np.zeros(1, np.int32)] * (SEED in graph.inputs)]
        if not graph.state:
            return given
        variables = (graph.inputs[name] for name in graph.state)
        found = graph.evaluate(*given, *(np.zeros(x.shape, x.dtype) for x in variables))
        return [*given, *(found[graph.outputs[name]] for name in graph.state.values())]

    @cached_property
    def expected(self) -> np.ndarray:
        found = self.graph.evaluate(*self.inputs)
        return joined([found[value] for value in _results(self.graph)])

    def accepts(self, output: np.ndarray, from_peer: bool = False) -> bool:
        """Both sides are held to the operators' references. A peer has other random numbers."""
        got, wanted = output[: self.expected.size], self.expected
        if from_peer and SEED in self.graph.inputs:
            got, wanted = np.sort(got), np.sort(wanted)
        limit = (_PEER_ERROR * (10 if SEED in self.graph.inputs else 1)) if from_peer else _ERROR
        return got.size == wanted.size and np.linalg.norm(got - wanted) <= limit * np.linalg.norm(
            wanted
        )


def _results(graph: Graph) -> list[Value]:
    return [value for name, value in graph.outputs.items() if name not in graph.state.values()]


def joined(outputs: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([x.ravel() for x in outputs], dtype=float)


def layers(folder: Path) -> Iterator[Layer]:
    for family in sorted({*onnx_cases.CASES, *tflite_cases.CASES}):
        for suffix, table in _TABLES.items():
            make, *sizes = table.get(family, [None])
            yield from (Layer(family, suffix, make, each, folder) for each in sizes)
