"""Finds the tuned kernels that are most like a given one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from math import log2
from typing import Any

from tilewright.frontends.spec import node_table
from tilewright.graph import Node
from tilewright.targets import Target
from tilewright.tuning.records import Records, Trial, target_key

SHAPE_KEYS = ("batch", "m", "n", "k", "input", "filters")
_UNLIKE = 2.0  # another key counts as much as a size four times as large


@dataclass(frozen=True)
class Near:
    winner: Trial
    distances: tuple[float, ...]
    """Doublings between each two sizes, and a penalty for each other key that differs."""


def near_winners(records: Records, node: Node, target: Target) -> list[Near]:
    """Winners of the same operator and target: nearest first, then measured, then latest."""
    table, key = node_table(node), target_key(target)
    found = [
        Near(winner, tuple(_distances(table, winner.kernel)))
        for winner in records.winners
        if winner.target == key and winner.kernel.get("op") == table["op"]
    ]
    return sorted(found, key=lambda n: (sum(n.distances), n.winner.is_modelled, -n.winner.time))


def _distances(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Iterator[float]:
    for key in sorted((ours.keys() | theirs.keys()) - {"quant"}):  # scales change no loop
        a, b = ours.get(key), theirs.get(key)
        if key not in SHAPE_KEYS:
            yield _UNLIKE * (a != b)
        elif isinstance(a, list) and isinstance(b, list):
            yield from (_doublings(*pair) for pair in zip_longest(a, b))
        else:
            yield _doublings(a, b)


def _doublings(a: object, b: object) -> float:
    if isinstance(a, int) and isinstance(b, int) and min(a, b) > 0:
        return abs(log2(a) - log2(b))
    return 0 if isinstance(a, str) and isinstance(b, str) else _UNLIKE  # a name is a run-time size
