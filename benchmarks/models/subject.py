"""A model to measure: its file, its input, and what counts as a right result."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.models import zoo
from benchmarks.peers.files import ModelFile
from tilewright import Error
from tilewright.artifact.tensors import TensorType
from tilewright.frontends import read_source
from tilewright.measure.verify.inputs import draw_inputs, index_limits
from tilewright.measure.verify.runtimes import NAMES, open_runtime

FLOAT_ERROR = 1e-3  # what `verify` allows a whole run
PEER_FLOAT_ERROR = 1e-2  # they approximate GELU and the like
HALF_ERROR = 0.1
QDQ_ERROR = 0.05  # one step's difference early on spreads; a few steps of 256 remain
QUANTIZED_SPREAD = 1.5
"""Two right int8 runs differ by about what quantizing cost, so an error may be this times that."""
PEER_QUANTIZED_ERROR = 0.5  # a peer's own quantizer may want more pictures, which cost it no time


@dataclass(frozen=True)
class _Facts:
    """All that is kept of a model's graph, whose weights take much memory."""

    is_float: bool
    noise: dict[str, np.ndarray]
    outputs: list[str]
    state: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    file: Path | None = None
    model: zoo.Model | None = None
    """Of the zoo, which makes the file when it is needed."""
    is_fresh: bool = False
    fixed: "Subject | None" = None
    """The same, built without run-time sizes."""

    def title(self, precision: str) -> str:
        """Its first word is the row's family."""
        return f"{precision} {self.name}"

    @property
    def build_options(self) -> list[str]:
        return []

    @property
    def path(self) -> Path:
        try:
            return self.file or self.model.path
        except ImportError as error:
            raise Error(f"making {self.name} needs the extra `zoo`: {error}") from None

    @property
    def is_tflite(self) -> bool:
        return self.file is not None and self.file.suffix.lower() == ".tflite"

    @property
    def original(self) -> zoo.Model | None:
        return self.model and self.model.original

    @property
    def calibration(self) -> Path | None:
        return self.model.calibration if self.model and self.model.side else None

    @cached_property
    def _facts(self) -> _Facts:
        graph = read_source(self.path).graph
        is_float = not any(value.operator and value.operator.quant for value in graph.values)
        inputs, outputs = graph.ports
        tensors = [TensorType(name, v.shape, v.dtype) for name, v in inputs.items()]
        arrays = draw_inputs(tensors, index_limits(graph), seed=0)
        state = {
            name: np.full(value.shape, graph.initial_state.get(name, 0), value.dtype)
            for name, value in graph.inputs.items()
            if name in graph.state
        }
        return _Facts(is_float, dict(zip(inputs, arrays, strict=True)), [*outputs], state)

    @property
    def is_float(self) -> bool:
        return self._facts.is_float

    @property
    def precision(self) -> str:
        """The file's own."""
        return "float32" if self.is_float else "int8"

    @cached_property
    def inputs(self) -> dict[str, np.ndarray]:
        return self.model.inputs if self.calibration else self._facts.noise

    def given(self, name: str) -> np.ndarray:
        """One of `inputs`, or one of the file's own variables as it starts."""
        return self.inputs[name] if name in self.inputs else self._facts.state[name]

    @property
    def for_peers(self) -> ModelFile:
        original = self.original and self.original.path
        return ModelFile(self.path, self.inputs, self._facts.outputs, original, self.calibration)

    @cached_property
    def expected(self) -> list[np.ndarray]:
        """From the file's own runtime, unoptimised."""
        return self._run(self.path)

    @cached_property
    def _reference(self) -> np.ndarray:
        return _joined(self._run(self.original.path) if self.original else self.expected)

    def _run(self, path: Path) -> list[np.ndarray]:
        return open_runtime(path, list(self.inputs), {})(list(self.inputs.values()))[1]

    def error(self, outputs: Sequence[np.ndarray]) -> float:
        """Of all outputs together, relative to their norm: the float model's, if there is one."""
        got, wanted = _joined(outputs), self._reference
        if got.size != wanted.size:
            return np.inf
        return float(np.linalg.norm(got - wanted) / (np.linalg.norm(wanted) or 1))

    def accepts(
        self, outputs: Sequence[np.ndarray], from_peer: bool = False, is_half: bool = False
    ) -> bool:
        if self.is_float:
            limit = HALF_ERROR if is_half else PEER_FLOAT_ERROR if from_peer else FLOAT_ERROR
        elif self.is_tflite:  # XNNPACK rounds its own way, and an arg-max can make anything of that
            limit = np.inf if from_peer else 0
        else:
            limit = QDQ_ERROR + QUANTIZED_SPREAD * self.error(self.expected)
            limit = max(limit, PEER_QUANTIZED_ERROR * from_peer)
        return self.error(outputs) <= limit


def _joined(outputs: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([x.ravel() for x in outputs], dtype=float)


def public(folder: Path | None) -> list[Subject]:
    """The folder's models, less those that the zoo adopts."""
    files = sorted(folder.iterdir()) if folder else []
    return [
        Subject(file.stem, file)
        for file in files
        if file.suffix.lower() in NAMES and file.name not in zoo.ADOPTED
    ]


def from_zoo(models: Iterable[zoo.Model], is_fresh: bool = False) -> list[Subject]:
    return [Subject(model.name, None, model, is_fresh) for model in models]


def readable(subjects: Iterable[Subject], by_runtime: bool = False) -> list[Subject]:
    """Less the files that Tilewright refuses, or their own runtime too. Each of those is named."""

    def is_read(subject: Subject) -> bool:
        try:
            return bool(subject.model or (subject.expected if by_runtime else subject.inputs))
        except Error as error:
            print(f"{subject.name} is left out: {error}", file=sys.stderr)
            return False

    return [subject for subject in subjects if is_read(subject)]
