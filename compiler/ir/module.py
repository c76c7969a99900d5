"""What a front end gives: the entry points of one library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tilewright.artifact.abi import MAIN_ENTRY
from tilewright.errors import Error
from tilewright.ir.graph import Graph, Origin
from tilewright.ir.node import Node


@dataclass(frozen=True)
class Precision:
    """The type that the user asks a model's floats to be computed in."""

    dtype: str
    runs: Sequence[Sequence[np.ndarray]] = ()
    """Typical inputs, which show where that type is not enough."""


@dataclass(frozen=True)
class Module:
    name: str
    entries: dict[str, Graph | Node]
    """A graph is optimised and planned, and runs in an arena. A node is a graph of one operator,
    whose sizes, strides, window and packing are left to the caller."""
    precisions: Mapping[str, Precision] = field(default_factory=dict)
    """For the entries that ask for one."""
    has_weights_file: bool = False
    """If so, the code is to suit any weights of these shapes."""

    def __post_init__(self) -> None:
        if self.graphs and self.nodes:
            raise Error("a library holds kernels or models, not both; give each kind its own spec")

    @classmethod
    def of_graph(cls, name: str, graph: Graph, file: Path | None = None) -> "Module":
        origin = Origin(file, graph.data_files, {}) if file else graph.origin
        return cls(name, {MAIN_ENTRY: replace(graph, origin=origin)})

    @property
    def graphs(self) -> dict[str, Graph]:
        return {name: entry for name, entry in self.entries.items() if isinstance(entry, Graph)}

    @property
    def graph(self) -> Graph | None:
        """The first."""
        return next(iter(self.graphs.values()), None)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """A spec's."""
        return tuple(entry for entry in self.entries.values() if isinstance(entry, Node))

    @property
    def data_files(self) -> frozenset[Path]:
        return frozenset(file for graph in self.graphs.values() for file in graph.data_files)
