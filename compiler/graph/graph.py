"""The graph of operators that becomes one library."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilewright.ops import Operator

Config = dict[str, int | bool | str]
"""A schedule's settings: flat, so that it can be stored, shown, pinned and replayed."""


@dataclass(frozen=True)
class Node:
    """One operator, which becomes one kernel."""

    name: str
    operator: Operator
    strided: frozenset[str] = frozenset()
    """Tensors whose strides are given at run time. Their last axis still has stride 1."""
    pinned: Mapping[str, int | bool | str] = field(default_factory=dict)
    """Config keys that the user fixed."""


@dataclass(frozen=True)
class Graph:
    """The nodes of a library. A spec's nodes are unconnected, and each is an entry point."""

    name: str
    nodes: tuple[Node, ...]
