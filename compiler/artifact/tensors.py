"""Tensors as the C interface describes them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.size_text import parsed
from tilewright.artifact.sizes import Dim, highest, ranges_of, resolved


def _read_size(size: object) -> Dim:
    return size if type(size) is int else parsed(str(size), leeway=100)


StoredDim = Annotated[
    Dim,
    PlainValidator(lru_cache(4096)(_read_size)),
    PlainSerializer(lambda size: size if isinstance(size, int) else size.text),
]
"""In a manifest, a run-time size is its text. It is read back without its names' bounds."""


def room_for(count: Dim, found_sizes: Collection[str]) -> Dim:
    """Of an output's elements or bytes: the most, if a run has to find how many there are."""
    return count if ranges_of([count]).keys().isdisjoint(found_sizes) else highest(count)


@dataclass(frozen=True)
class TensorType:
    """A row-major tensor that a kernel or a model reads or writes."""

    name: str
    shape: tuple[StoredDim, ...]
    dtype: str
    on_host: bool = False
    """A few int32 settings that the wrapper reads itself, so never in device memory."""

    def resolve(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(max(resolved(size, sizes), 0) for size in self.shape)

    def nbytes(self, sizes: Mapping[str, int]) -> int:
        return DTYPES[self.dtype].nbytes(prod(self.resolve(sizes)))

    @property
    def shape_text(self) -> str:
        return f"[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Place:
    """An address, in bytes from the start of a region.

    As a launch's argument on OpenCL, it is the region's `cl_mem`, and `offset` is 0: the launch's
    integers say where within it. On a CPU, an offset into `scratch` may be negative or beyond it.
    """

    region: Literal[
        "port", "arena", "constants", "texels", "scratch", "state", "side", "side_texels"
    ]
    offset: StoredDim = 0
    port: int = 0
    """Which of the model's inputs, then outputs. Or which side buffer. Or where its block of the
    constants starts, which an offset at run-time sizes does not show."""


@dataclass(frozen=True)
class Result:
    """Where one of the model's tensors lies just after its layer has run."""

    name: str
    dtype: str
    """An ONNX model's uint8 tensor may be held as int8, less 128."""
    shape: tuple[StoredDim, ...]
    """Its elements are in the model's order, but the model's shape may group them differently."""
    strides: tuple[StoredDim, ...]
    """In elements."""
    place: Place

    def at(self, sizes: Mapping[str, int]) -> "Result":
        shape, strides = (tuple(resolved(n, sizes) for n in x) for x in (self.shape, self.strides))
        place = replace(self.place, offset=resolved(self.place.offset, sizes))
        return Result(self.name, self.dtype, shape, strides, place)


@dataclass(frozen=True)
class StateTensor:
    """It has the strides of its largest shape, so its elements stay where they are as it grows."""

    name: str
    dtype: str
    least: tuple[int, ...]
    most: tuple[int, ...]
    start: int
    """In the state, in bytes."""
    initial: str = ""
    """In hexadecimal, bytes that are repeated to fill it on a reset. Without them it has zeros."""

    @property
    def nbytes(self) -> int:
        return DTYPES[self.dtype].nbytes(prod(self.most))

    def part(self, elements: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """A view of those that it has at this shape."""
        index: Any = (*map(slice, shape), ...)
        return elements.reshape(self.most)[index]

    def at_start(self, shape: Sequence[int]) -> np.ndarray:
        """Its elements after a reset."""
        pattern = np.frombuffer(bytes.fromhex(self.initial), self.dtype)
        if pattern.size <= 1:
            return np.full(shape, pattern[0] if pattern.size else 0, self.dtype)
        return self.part(pattern, shape).copy()
