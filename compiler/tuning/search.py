"""Draws many configs cheaply, and leaves it to a model which of them are worth a trial."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from tilewright.errors import Error
from tilewright.graph import Config
from tilewright.schedules import Space
from tilewright.tuning.configs import Pinned, adapted, identity, objection
from tilewright.tuning.surrogate import Tried, most_promising

_NEAR_STARTS = 4
_PARENTS = 6
_DRAWS = 600  # about 0.1 s, or the cost of half a trial
_DRAWS_PER_CONFIG = 20
_UNIFORM_SHARE = 0.1


def next_configs(
    space: Space,
    pinned: Pinned,
    near: Iterable[Config],
    tried: Sequence[Tried],
    count: int,
    rng: random.Random,
) -> list[Config]:
    """Up to `count` new configs that have the pinned values; none if there are no more.

    `near` has the winners of other shapes and devices, nearest first.
    """
    seen = {identity(space, config) for config, _ in tried}

    def new(configs: Iterable[Config | None]) -> Iterator[Config]:
        for config in filter(None, configs):
            if (key := identity(space, config)) not in seen:
                seen.add(key)
                yield config

    default = space.complete(pinned)
    usable = (adapted(space, pinned, config) for config in near if not objection(space, config))
    starts = [default, *islice(filter(None, usable), _NEAR_STARTS), *_defaults(space, pinned)]
    chosen = list(islice(new(starts), count))
    if len(chosen) == count:
        return chosen
    timed = sorted((pair for pair in tried if pair[1]), key=lambda pair: pair[1] or 0)
    parents = [config for config, _ in timed[:_PARENTS]] or starts
    draws = max(_DRAWS, count * _DRAWS_PER_CONFIG)
    drawn = list(new(_draw(space, pinned, parents, rng) for _ in range(draws)))
    return chosen + most_promising(drawn, default, tried, count - len(chosen), rng)


def _defaults(space: Space, pinned: Pinned) -> Iterator[Config]:
    """The rule's config for each schedule that can have the pinned values."""
    for schedule in space.schedules:
        with suppress(Error):
            yield space.complete({"schedule": schedule, **pinned})


def _draw(
    space: Space, pinned: Pinned, parents: Sequence[Config], rng: random.Random
) -> Config | None:
    kind = rng.random()
    if kind < _UNIFORM_SHARE:
        return adapted(space, pinned, space.sample(rng))
    parent = rng.choices(parents, [1 / rank for rank in range(1, len(parents) + 1)])[0]
    return adapted(space, pinned, neighbour(space, parent, rng))


def neighbour(space: Space, parent: Config, rng: random.Random) -> Config:
    """Moves one key, or less often several, mostly to a value next to its own."""
    knobs = space.knobs(str(parent["schedule"]))
    movable = [key for key, values in knobs.items() if len(values) > 1]
    config = dict(parent)
    for key in rng.sample(movable, min(len(movable), rng.choice((1, 2, 2, 3, 4)))):
        values = knobs[key]
        place = values.index(parent[key])
        nearness = [0 if i == place else 1 / abs(i - place) for i in range(len(values))]
        config[key] = rng.choices(values, nearness)[0]
    return config
