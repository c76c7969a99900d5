"""Finds the tuned kernels that are most like a given one."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from math import log2
from typing import Any

from tilewright.ir import Config, Node
from tilewright.ir.node import viewed_table
from tilewright.targets import Target
from tilewright.tuning.records import Records, Trial, target_key

SHAPE_KEYS = ("batch", "m", "n", "k", "input", "filters")
_UNLIKE = 2.0  # another key counts as much as a size four times as large

# Most winners gain by fitting their own shape, and lose on others. `python -m benchmarks tuning
# replay` shows how those within these limits fare.
_LENDING_DISTANCE = 1.0
_LENDING_SPEEDUP = 1.03


def near_winners(
    records: Records, node: Node, target: Target, others: Sequence[Trial] = ()
) -> list[tuple[float, Trial]]:
    """Winners of the same operator and target, each with its `distance`, nearest first.

    `others` count as winners too.
    """
    table, key = viewed_table(node), target_key(target)
    found = [
        (distance(table, winner.kernel), winner)
        for winner in (*records.winners, *others)
        if winner.target == key and winner.kernel.get("op") == table["op"]
    ]
    return sorted(found, key=lambda pair: (pair[0], pair[1].is_modelled, -pair[1].time))


def distance(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> float:
    """The doublings between two kernels' sizes, and a penalty for each other key that differs."""
    return sum(_distances(ours, theirs))


def is_lendable(distance: float, speedup: float, theirs: Config | None, ours: Config) -> bool:
    """Whether a winner is likely to beat our default too. `theirs` is the default that it beat."""
    return distance <= _LENDING_DISTANCE and speedup >= _LENDING_SPEEDUP and theirs == ours


def _distances(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Iterator[float]:
    for key in sorted(
        (ours.keys() | theirs.keys()) - {"quant", "output_offset", "view_ranges"}
    ):  # scales change no loop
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
