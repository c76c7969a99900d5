"""Flattens a library's plans into the tables that its wrapper walks."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from tilewright.artifact.abi import FIRST_FAULT
from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.manifest import port_of
from tilewright.artifact.size_text import c_text
from tilewright.artifact.sizes import Dim, highest
from tilewright.artifact.tensors import Place, Result, room_for
from tilewright.emit.constants import Moves
from tilewright.ir import dense
from tilewright.planning.depth_first import MOST_LINKS
from tilewright.planning.plan import (
    BandImage,
    Bound,
    Flag,
    Given,
    Launch,
    Layer,
    Link,
    Plan,
    Range,
    Span,
)
from tilewright.planning.side_buffers import MOST_SIDE_BUFFERS

BASES = {
    "Zero": 0,
    "Constants": 1,
    "Texels": 2,
    "Arena": 3,
    "State": 4,
    "Scratch": 5,
    "Images": 6,
    "Bounds": 6 + MOST_LINKS,
    "Side": 6,  # on OpenCL, which has no bands
    "SideTexels": 6 + MOST_SIDE_BUFFERS,
    "Ports": 6 + max(3 * MOST_LINKS, 2 * MOST_SIDE_BUFFERS),
}
"""The places in the wrapper's array of what arguments are counted from."""

Size = int | str
"""The C type of that name: a number, or which formula gives one."""


class Argument(NamedTuple):
    base: int
    offset: int
    formula: int = 0


@dataclass(frozen=True)
class LaunchRow:
    layer: str
    symbol: str
    groups: Size
    group_size: int
    first_argument: int
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class TensorRow:
    name: str
    dtype: str
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    elements: Size
    port: int
    """Or `ARENA_PORT`, or `STATE_PORT`."""
    offset: Size

    @property
    def element_bytes(self) -> int:
        return DTYPES[self.dtype].bytes


@dataclass(frozen=True)
class LayerRow:
    name: str
    summary: str
    multiply_adds: Size
    bytes_moved: Size
    runs_if: Size
    first_launch: int
    first_link: int
    window: int
    band_rows: int
    repeated_work: Size
    result: TensorRow | None
    flag: Flag | None
    """Its fault is numbered among those of all the entries."""


class FoundRow(NamedTuple):
    """The members of the C struct `Found`."""

    layer: int
    size: int
    nbytes: int
    status: int
    offset: int
    condition: Size


class SpanRow(NamedTuple):
    """The members of the C struct `Span`."""

    first: int
    end: int
    next: int
    is_else: int
    counter: int
    flag: int
    trips: Size


@dataclass(frozen=True)
class EntryRow:
    tensors: list[TensorRow]
    """Its ports, and then its inputs and outputs that lie in the state."""
    rooms: list[Size]
    """The bytes that each port needs."""
    most_bytes: list[int]
    conditions: list[Size]


class Tables:
    """One plan's rows follow another's. It must hold no weights, as Jinja keeps it in a cycle."""

    def __init__(self, variants: Sequence[Sequence[Plan]], moves: Sequence[Moves]) -> None:
        self.formulas = {"0": 0}
        """Each one's C, over an entry's `sizes`, and its number."""
        self.launches: list[LaunchRow] = []
        self.layers: list[LayerRow] = []
        self.windows: dict[tuple[tuple[Size, int], ...], int] = {}
        self.links: list[Link] = []
        self.entries: list[EntryRow] = []
        self.spans: list[SpanRow] = []
        self.found: list[FoundRow] = []
        self.most_sizes = 1
        """Of any entry, with its loops' counters."""
        self.plan_starts = [0]
        self._argument_count = 0
        for plans, own in zip(variants, moves, strict=True):
            self._moves, self._first_fault = own, 0
            for plan in plans:
                counters = dict.fromkeys(span.counter for span in plan.spans if span.counter)
                self._size_names = [*plan.ranges, *counters]
                self.most_sizes = max(self.most_sizes, len(self._size_names))
                self._add_spans(plan.spans)
                for layer in plan.layers:
                    self._add_layer(layer)
                self.plan_starts.append(len(self.layers))
                self._first_fault += len(plan.faults)
                if plans is variants[0]:
                    self.entries.append(self._entry(plan))

        self.functions = {launch.symbol: len(launch.arguments) for launch in self.launches}
        self.group_size = max(launch.group_size for launch in self.launches)
        offsets = (argument.offset for launch in self.launches for argument in launch.arguments)
        self.offset_type = "int32_t" if max(map(abs, offsets)) < 2**31 else "int64_t"

    def first_user(self, base: str) -> int | None:
        """The number of the first launch that is given it."""
        wanted = Argument(BASES[base], 0)
        return next((i for i, x in enumerate(self.launches) if wanted in x.arguments), None)

    def _formula(self, dim: Dim) -> int:
        text = c_text(dim, lambda name: f"sizes[{self._size_names.index(name)}]")
        return self.formulas.setdefault(text, len(self.formulas))

    def _size(self, dim: Dim) -> Size:
        return dim if isinstance(dim, int) else f"FORMULA({self._formula(dim)})"

    def _entry(self, plan: Plan) -> EntryRow:
        ports = [
            Result(t.name, t.dtype, t.shape, dense(t.shape).strides, Place("port", 0, i))
            for i, t in enumerate((*plan.inputs, *plan.outputs))
        ]
        rooms = [prod(port.shape) * DTYPES[port.dtype].bytes for port in ports]
        return EntryRow(
            [*map(self._tensor, (*ports, *plan.state_inputs, *plan.state_outputs))],
            [self._size(room_for(room, plan.found_sizes)) for room in rooms],
            [*map(highest, rooms)],
            [self._size(need.condition) for need in plan.conditions],
        )

    def _tensor(self, result: Result) -> TensorRow:
        return TensorRow(
            result.name,
            result.dtype,
            tuple(map(self._size, result.shape)),
            tuple(map(self._size, result.strides[: len(result.shape)])),
            self._size(prod(result.shape)),
            port_of(result.place),
            self._size(result.place.offset),
        )

    def _add_spans(self, spans: Sequence[Span]) -> None:
        """Before their plan's layers."""
        start, firsts = len(self.layers), [span.first for span in spans]
        self.spans += [
            SpanRow(
                start + span.first,
                start + span.end,
                len(self.spans) + bisect(firsts, span.end - 1),
                int(span.is_else),
                self._size_names.index(span.counter) if span.counter else -1,
                -1 if span.flag is None else span.flag,
                self._size(span.trips),
            )
            for span in spans
        ]

    def _add_layer(self, layer: Layer) -> None:
        if found := layer.found:
            where = len(self.layers), self._size_names.index(found.name), found.nbytes
            status = FIRST_FAULT + self._first_fault + found.fault
            self.found.append(FoundRow(*where, status, found.offset, self._size(found.condition)))
        axes = (*layer.window, Range(1, 1), Range(1, 1))[:2]
        window = tuple((self._size(axis.extent), axis.step) for axis in axes)
        self.layers.append(
            LayerRow(
                layer.name,
                layer.summary,
                self._size(layer.multiply_adds),
                self._size(layer.bytes_moved),
                self._size(layer.runs_if),
                first_launch=len(self.launches),
                first_link=len(self.links),
                window=self.windows.setdefault(window, len(self.windows)),
                band_rows=layer.band_rows,
                repeated_work=self._size(layer.repeated_work),
                result=self._tensor(layer.result) if layer.result else None,
                flag=layer.flag and Flag(self._first_fault + layer.flag.fault, layer.flag.offset),
            )
        )
        extents = [axis.extent for axis in layer.links or layer.window]
        self.launches += (self._launch(layer, launch, extents) for launch in layer.launches)
        self.links += layer.links

    def _launch(self, layer: Layer, launch: Launch, extents: Sequence[Dim]) -> LaunchRow:
        first = self._argument_count
        self._argument_count += len(launch.arguments)
        arguments = tuple(self._argument(*self._sum(value, extents)) for value in launch.arguments)
        groups = self._size(launch.groups * layer.runs_if)
        return LaunchRow(layer.name, launch.symbol, groups, launch.group_size, first, arguments)

    def _argument(self, base: int, offset: Dim) -> Argument:
        """Equal layers differ only in the fixed part, so they share a formula."""
        fixed = offset if isinstance(offset, int) else offset.terms.get((), 0)
        return Argument(base, fixed, self._formula(offset - fixed))

    def _sum(self, value: Given, extents: Sequence[Dim]) -> tuple[int, Dim]:
        """A base, and what is added to it."""
        if isinstance(value, Bound):
            whole = extents[value.axis] if value.is_end else 0
            return BASES["Bounds"] + 2 * value.axis + value.is_end, whole
        if isinstance(value, BandImage):
            return BASES["Images"] + value.link, value.offset
        if not isinstance(value, Place):
            return BASES["Zero"], value
        if value.region == "port":
            return BASES["Ports"] + value.port, value.offset
        if value.region == "constants":
            return BASES["Constants"], value.offset + self._moves.get(value.port, 0)
        return BASES[value.region.title().replace("_", "")] + value.port, value.offset
