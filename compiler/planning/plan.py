"""A compiled model as plain data: with its kernels, all that its wrapper needs."""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.artifact.manifest import ModelFacts
from tilewright.artifact.sizes import Dim
from tilewright.artifact.tensors import Place, Result
from tilewright.ir.conditions import Precondition, nearest_sizes


@dataclass(frozen=True)
class Bound:
    """The start or the end of the piece that a thread runs."""

    axis: int
    """Of the layer's window. In a chain, it counts the links."""
    is_end: bool


@dataclass(frozen=True)
class BandImage:
    """The address that a link's whole output would have, were all of it in the thread's scratch."""

    link: int
    offset: int
    """In the scratch, of the first row that the band has."""


Given = Place | Bound | BandImage | Dim


@dataclass(frozen=True)
class Launch:
    """One call of a `void` function, or one launch of a one-dimensional NDRange."""

    symbol: str
    arguments: tuple[Given, ...]
    """A size is an `int64_t` on a CPU, and a `cl_int` on OpenCL, which has no `Bound`."""
    groups: Dim = 1
    group_size: int = 1


@dataclass(frozen=True)
class Range:
    """Runs from 0 to `extent`, and can be cut at multiples of `step`."""

    extent: Dim
    step: int


class Link(NamedTuple):
    """How the rows of one kernel of a chain follow from those of the next: see `depth_first`."""

    extent: int
    step: int
    per_row: int
    """These three are of the axis of its window that runs over its output's rows, or pixels."""
    row_bytes: int
    stride: int
    margin: int
    span: int
    input_rows: int
    """Row `y` reads `span` of these, from `y * stride - margin`."""


@dataclass(frozen=True)
class Flag:
    """A byte that a layer sets to 1 if it finds bad data, and otherwise to 0."""

    fault: int
    """Which of the plan's `faults` it stands for."""
    offset: int
    """In the arena. On OpenCL, no later layer writes there."""


@dataclass(frozen=True)
class Found:
    """An integer that a layer leaves in the arena, which is one of the run-time sizes."""

    name: str
    offset: int
    nbytes: int
    fault: int = 0
    """Which of the plan's `faults` stands for a size that is out of its range, or fails this:"""
    condition: Dim = 1


@dataclass(frozen=True)
class Layer:
    """Work that must finish before the next layer starts."""

    name: str
    """Text from the model."""
    summary: str
    multiply_adds: Dim
    bytes_moved: Dim
    """With run-time sizes, these two may be estimates."""
    launches: tuple[Launch, ...]
    """They run in order, for each piece."""
    window: tuple[Range, ...] = ()
    """On a CPU: up to two axes along which threads may share it. A chain's is its output's rows."""
    result: Result | None = None
    memory: str = ""
    """For people: what it reads and writes, besides constants."""
    flag: Flag | None = None
    repeated_work: Dim = 0
    """What each further piece reads or computes again, in multiply-adds."""
    links: tuple[Link, ...] = ()
    band_rows: int = 0
    """For a chain: the most rows of its output that the scratch allows at a time."""
    step_count: int = 0
    """How many of the graph's steps it computes: none if it only packs."""
    runs_if: Dim = 1
    """Where this is 0 it is skipped, since it has nothing to write."""
    found: Found | None = None


class Span(NamedTuple):
    """The layers from `first` up to `end`, which are a branch or a loop's body."""

    first: int
    end: int
    flag: int | None
    """The byte of the arena that says whether to run them, or to run them again."""
    is_else: bool
    """Whether they run if that is 0."""
    counter: str | None
    """A loop's: the size that counts its iterations."""
    trips: Dim


@dataclass(frozen=True, kw_only=True)
class Plan(ModelFacts):
    layers: tuple[Layer, ...]
    constants: bytes
    """Packed weights, other constants and tables, in the target's byte order. A library's
    entries all have the same."""
    constant_starts: tuple[int, ...]
    """Where each block of those starts. A `Place` reads only the block that it points into."""
    faults: tuple[str, ...] = ()
    """The message of each check for bad data. They are the same for every target."""
    conditions: tuple[Precondition, ...] = ()
    """What else the sizes that the caller gives must meet."""
    spans: tuple[Span, ...] = ()
    """Each is before those that it holds."""
    side_bytes: tuple[int, ...] = ()
    """On OpenCL: the size of each side buffer, which the wrapper makes itself."""

    @property
    def step_count(self) -> int:
        return sum(layer.step_count for layer in self.layers)

    @property
    def example_sizes(self) -> dict[str, int]:
        """Small ones, which it can take if any nearby will do."""
        small = {name: min(max(low, 1), high) for name, (low, high) in self.ranges.items()}
        return nearest_sizes(self.ranges, self.conditions, small) or small
