"""What runs a kernel or a model somewhere, once its arguments have been checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.manifest import KernelRecord, ModelRecord, port_of
from tilewright.artifact.tensors import Result
from tilewright.runtime.state import HostMemory, Memory, State

Sizes = tuple[int, ...]
"""The run-time sizes, in the order of the record's names."""


class Probe(NamedTuple):
    """Some bytes of a port, the arena or the state, once `end` layers have run."""

    end: int
    port: int
    start: int
    size: int


def probe_of(end: int, result: Result) -> Probe:
    """For a result at given sizes."""
    element = DTYPES[result.dtype].bytes
    axes = zip(result.shape, result.strides, strict=True)
    reaches: list[Any] = [(size - 1) * stride * element for size, stride in axes]
    start: Any = result.place.offset + sum(min(reach, 0) for reach in reaches)
    size = sum(map(abs, reaches)) + element
    return Probe(end, port_of(result.place), *((0, 0) if 0 in result.shape else (start, size)))


def probed(result: Result, copy: np.ndarray) -> np.ndarray:
    """Its elements, within its probe's bytes."""
    shape: Any = result.shape
    strides: Any = [stride * DTYPES[result.dtype].bytes for stride in result.strides]
    offset: Any = result.place.offset - probe_of(0, result).start if copy.size else 0
    return np.ndarray(shape, result.dtype, copy, offset, strides if copy.size else None)


@dataclass(frozen=True)
class Callee:
    subject: str
    """How messages name it."""
    record: KernelRecord | ModelRecord
    index: int = 0
    """Among the library's kernels, or its models."""


@dataclass(slots=True)
class ModelCall:
    sizes: Sizes
    """A run sets those that it finds."""
    inputs: Sequence[np.ndarray]
    outputs: Sequence[np.ndarray]
    """One whose shape a run finds is flat, with room for the most."""
    state: State | None

    def named_sizes(self, record: ModelRecord) -> dict[str, int]:
        return dict(zip(record.sizes, self.sizes, strict=True))

    def results(self, record: ModelRecord) -> Sequence[np.ndarray]:
        """The outputs, or the parts of them that the run has filled."""
        if not record.found_sizes:
            return self.outputs
        sizes = self.named_sizes(record)
        pairs = zip(self.outputs, (tensor.resolve(sizes) for tensor in record.outputs), strict=True)
        return [out.reshape(-1)[: prod(shape)].reshape(shape) for out, shape in pairs]


class Runner:
    def run(self, sizes: Sizes, inputs: Sequence[Any], outputs: Sequence[np.ndarray]) -> None:
        """For a kernel. Each input is an array, or `Packed`."""
        raise NotImplementedError

    def pack(self, sizes: Sizes, weights: np.ndarray) -> object:
        """For a kernel: the `data` of its packed weights."""
        raise NotImplementedError

    def run_model(self, call: ModelCall) -> None:
        self.probe(call, ())

    def probe(self, call: ModelCall, probes: Sequence[Probe]) -> list[np.ndarray]:
        """For a model: runs its layers, stopping to copy each probe's bytes."""
        raise NotImplementedError

    def allocate(self, size: int) -> Memory:
        """For a model: zeros that can hold its state."""
        return HostMemory(size)


@dataclass(frozen=True, eq=False)
class Packed:
    """Weights that `kernel.pack` has copied and rearranged. Pass it in their place."""

    runner: Runner = field(repr=False)
    data: Any = field(repr=False)
    shape: tuple[int, ...]
    dtype: np.dtype
