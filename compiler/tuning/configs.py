"""Questions about configs that the search, the records and the report share."""

from collections.abc import Mapping

from tilewright.errors import Error
from tilewright.ir import Config
from tilewright.schedules import Space
from tilewright.schedules.opencl import images

Identity = frozenset[tuple[str, object]]
Pinned = Mapping[str, int | bool | str]


def identity(space: Space, config: Config) -> Identity:
    """Equal for configs that give the same program."""
    return frozenset(space.canonical(config).items())


def objection(space: Space, config: Config) -> str | None:
    """Why a config that came from a file cannot be used as it stands."""
    try:
        completed = space.complete(config)
    except Error as error:
        return str(error)
    # Without the keys for images, a config reads buffers.
    is_whole = dict.fromkeys(completed.keys() & images.KEYS, False) | config == completed
    return None if is_whole else "it lacks some keys"


def adapted(space: Space, pinned: Pinned, config: Config) -> Config | None:
    """A valid config in canonical form with the pinned values, if that is worth timing."""
    if not pinned.keys() <= config.keys():
        return None
    if pinned.get("schedule", config["schedule"]) != config["schedule"]:
        return None
    # The canonical form may reset a pinned key that has no effect.
    config = {**space.canonical({**config, **pinned}), **pinned}
    return None if space.refusal(config) else config


def tile_keys(space: Space, schedule: str) -> list[str]:
    """A schedule's first two numbers, such as m0 and n0, are the sides of its tile."""
    return [key for key, values in space.knobs(schedule).items() if type(values[0]) is int][:2]
