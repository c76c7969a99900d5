"""What a library's models keep from one call to the next."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from threading import RLock
from typing import Any, Protocol

import numpy as np

from tilewright.artifact.manifest import ModelRecord
from tilewright.artifact.tensors import TensorType
from tilewright.errors import Error
from tilewright.runtime.arrays import aligned_bytes, as_array


class Memory(Protocol):
    """Bytes where a model runs."""

    data: Any

    def read(self, start: int, size: int) -> np.ndarray: ...
    def write(self, start: int, contents: np.ndarray) -> None: ...


class HostMemory:
    def __init__(self, size: int) -> None:
        self.data = aligned_bytes(size)

    def read(self, start: int, size: int) -> np.ndarray:
        return self.data[start : start + size]

    def write(self, start: int, contents: np.ndarray) -> None:
        self.data[start : start + contents.size] = contents


class State(Mapping[str, np.ndarray]):
    """One stream's state, by the names of the inputs that it stands for. Items are copied in and
    out, and a model that is called with it copies nothing."""

    def __init__(self, layout: ModelRecord, allocate: Callable[[int], Memory]) -> None:
        """`layout` is any one of the library's models."""
        self.layout, self._allocate = layout, allocate
        self.tensors = {tensor.name: tensor for tensor in layout.state_tensors}
        self.shapes: dict[str, tuple[int, ...]] = {}
        """Of those that have been written."""
        self.lock = RLock()

    @cached_property
    def memory(self) -> Memory:
        memory = self._allocate(self.layout.state_bytes)
        for tensor in self.tensors.values():
            if tensor.initial:
                memory.write(tensor.start, tensor.at_start(tensor.most).reshape(-1).view(np.uint8))
        return memory

    def reset(self) -> None:
        """Starts a new stream."""
        with self.lock:
            self.shapes = {}
            vars(self).pop("memory", None)

    def copy(self) -> "State":
        """One that goes on from the same place."""
        other = State(self.layout, self._allocate)
        with self.lock:
            for name in self.shapes:
                other[name] = self[name]
        return other

    def read(self, name: str, shape: Sequence[int]) -> np.ndarray:
        return np.array(self._viewed(name, shape)[1], order="C")

    def __getitem__(self, name: str) -> np.ndarray:
        with self.lock:
            return self.read(name, self.shapes.get(name, self.tensors[name].least))

    def __setitem__(self, name: str, value: object) -> None:
        if (tensor := self.tensors.get(name)) is None:
            raise Error(f"the state has no {name!r}; accepted: {', '.join(map(repr, self))}")
        array = as_array("the state", TensorType(name, tensor.most, tensor.dtype), value)
        axes = zip(tensor.least, array.shape, tensor.most, strict=False)
        if array.ndim != len(tensor.most) or not all(a <= size <= b for a, size, b in axes):
            accepted = f"{list(tensor.least)} to {list(tensor.most)}"
            raise Error(f"the state: {name} has shape {list(array.shape)}; accepted: {accepted}")
        with self.lock:
            whole, part = self._viewed(name, array.shape)
            part[...] = array
            self.memory.write(tensor.start, whole)
            self.shapes[name] = array.shape

    def _viewed(self, name: str, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """A tensor's bytes, and the elements that it has there at this shape."""
        tensor = self.tensors[name]
        whole = self.memory.read(tensor.start, tensor.nbytes)
        return whole, tensor.part(whole.view(tensor.dtype), shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)
