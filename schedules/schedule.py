"""What every schedule provides: a search space, a default rule, and the program for a config."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, ClassVar, Generic, TypeVar, cast

from tilewright.schedules.analysis import Computation
from tilewright.schedules.program import Program
from tilewright.targets import Target

Settings = dict[str, Any]
"""A config without its `schedule` key."""

Pinned = Mapping[str, Any]
"""Some of a config's keys, such as those that the user has fixed."""

Knobs = dict[str, tuple[int | bool | str, ...]]

SWITCH = (False, True)
Problem = TypeVar("Problem")


def candidates(knobs: Knobs, pinned: Pinned) -> Iterator[Settings]:
    """Every combination of the knobs' values, in order. A pinned key has only its pinned value."""
    options = ((pinned[key],) if key in pinned else values for key, values in knobs.items())
    return (dict(zip(knobs, values, strict=True)) for values in product(*options))


class Schedule(ABC, Generic[Problem]):
    """It defines `match` or, if it needs no `problem`, `accepts`."""

    name: ClassVar[str]
    cpu_features: ClassVar[frozenset[str]] = frozenset()
    """What the CPU must have."""
    takes_any_weights: ClassVar[bool] = False
    """Whether it can pack weights that are not a factor of a plain sum of products."""

    def __init__(self, computation: Computation, target: Target) -> None:
        self.computation, self.target = computation, target
        self.problem = cast(Problem, self.match(computation))

    @staticmethod
    def match(computation: Computation) -> Problem | None:
        """The computation as a GEMM, say, or a stencil, if it has all that the nest assumes."""
        return None

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        """Whether the computation has the structure that this schedule is for."""
        return cls.match(computation) is not None

    def is_preferred(self) -> bool:
        """Whether the default rule should stop at this schedule, when later ones would do too."""
        return True

    def regroups_products(self) -> bool:
        """Whether it rounds floats that the definition lacks, which makes exact sums inexact."""
        return False

    @abstractmethod
    def knobs(self) -> Knobs:
        """The values that each key may take, in order."""

    @abstractmethod
    def default(self, pinned: Pinned) -> Settings:
        """A good config that has the pinned values."""

    def refusal(self, config: Settings) -> str | None:
        """Why this combination of values cannot be built, or cannot run."""
        return None

    def waste(self, config: Settings) -> str | None:
        """Why this config, though right, is not worth timing."""
        return None

    def canonical(self, config: Settings) -> Settings:
        """The config with fixed values for the keys that have no effect in it."""
        return config

    @abstractmethod
    def build(self, config: Settings) -> Program: ...
