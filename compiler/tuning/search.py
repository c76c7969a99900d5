"""Decides which configs to try next: the rule's, then neighbours of the best and random ones."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from tilewright.errors import Error
from tilewright.graph import Config
from tilewright.schedules import Space

Tried = tuple[Config, float | None]
"""A config and its seconds, or None if it failed."""

Pinned = Mapping[str, int | bool | str]

_PARENTS = 4
_RANDOM_SHARE = 0.25
_DRAWS_PER_CONFIG = 40  # after so many repeats and refusals, the space counts as exhausted


def identity(space: Space, config: Config) -> frozenset[tuple[str, object]]:
    """Equal for configs that give the same program."""
    return frozenset(space.canonical(config).items())


def propose(
    space: Space, pinned: Pinned, tried: Sequence[Tried], count: int, rng: random.Random
) -> list[Config]:
    """Up to `count` new configs that have the pinned values; none if there are no more."""
    seen = {identity(space, config) for config, _ in tried}
    defaults = list(_defaults(space, pinned))
    timed = sorted((pair for pair in tried if pair[1]), key=lambda pair: pair[1] or 0)
    parents = [config for config, _ in timed[:_PARENTS]] or defaults
    drawn = (_draw(space, pinned, parents, rng) for _ in range(count * _DRAWS_PER_CONFIG))
    proposed = []
    for config in chain(defaults, filter(None, drawn)):
        if (key := identity(space, config)) not in seen:
            seen.add(key)
            proposed.append(config)
            if len(proposed) == count:
                break
    return proposed


def _defaults(space: Space, pinned: Pinned) -> Iterator[Config]:
    """The rule's config, then its config for each schedule that can have the pinned values."""
    yield space.complete(pinned)
    for schedule in space.schedules:
        with suppress(Error):
            yield space.complete({"schedule": schedule, **pinned})


def _draw(
    space: Space, pinned: Pinned, parents: Sequence[Config], rng: random.Random
) -> Config | None:
    if rng.random() < _RANDOM_SHARE:
        config = space.sample(rng)
    else:
        halving = [0.5**rank for rank in range(len(parents))]
        config = _neighbour(space, rng.choices(parents, halving)[0], rng)
    if not pinned.keys() <= config.keys():
        return None
    if pinned.get("schedule", config["schedule"]) != config["schedule"]:
        return None
    # The canonical form may reset a pinned key that has no effect.
    config = {**space.canonical({**config, **pinned}), **pinned}
    return None if space.refusal(config) else config


def _neighbour(space: Space, parent: Config, rng: random.Random) -> Config:
    """Moves one key, or less often several, mostly to a value next to its own."""
    knobs = space.knobs(str(parent["schedule"]))
    movable = [key for key, values in knobs.items() if len(values) > 1]
    config = dict(parent)
    for key in rng.sample(movable, min(len(movable), rng.choice((1, 1, 2, 3)))):
        values = knobs[key]
        place = values.index(parent[key])
        nearness = [0 if i == place else 1 / (i - place) ** 2 for i in range(len(values))]
        config[key] = rng.choices(values, nearness)[0]
    return config
