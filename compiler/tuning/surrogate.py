"""Chooses among configs."""

import random
from collections.abc import Sequence

from tilewright.graph import Config

Tried = tuple[Config, float | None]
"""A config and its seconds, or None if it failed."""


def most_promising(
    candidates: Sequence[Config],
    default: Config,
    tried: Sequence[Tried],
    count: int,
    rng: random.Random,
) -> list[Config]:
    return rng.sample(candidates, min(count, len(candidates)))
