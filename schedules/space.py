"""The configs of one kernel on one target, over every schedule that suits it."""

import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tilewright.errors import Error
from tilewright.ir import Config, Node
from tilewright.ops.half import allows_half
from tilewright.schedules import cpu, opencl
from tilewright.schedules.analysis import analyse
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.halves import with_half_operations
from tilewright.schedules.cpu.backend import backend_of
from tilewright.schedules.opencl.base import GpuSchedule
from tilewright.schedules.opencl.images import WithImages
from tilewright.schedules.opencl.rescaling import with_gpu_rescaling
from tilewright.schedules.program import Program
from tilewright.schedules.schedule import Knobs, Schedule, Settings
from tilewright.schedules.sequence import InSequence, combinations, part_nodes
from tilewright.targets import Target

_DRAWS = 2000


class Space:
    version = 1
    """Rises whenever a config's meaning changes, which makes older tuning records stale."""

    def __init__(self, node: Node, target: Target) -> None:
        self._node, self._target = node, target
        suited = [_with_images(schedule, node) for schedule in _suited(node, target)]
        self.computation = suited[0].computation
        self._schedules = {schedule.name: schedule for schedule in suited}
        self.held_back: str | None = None
        """The schedule that the rule would pick, were the operator not exact."""
        if node.operator.is_exact:
            self._decline_regrouping()

    def _decline_regrouping(self) -> None:
        """A pinned config is obeyed, if it can mean no other schedule."""
        kept = {n: s for n, s in self._schedules.items() if not s.regroups_products()}
        pinned = self._node.pinned
        fits_kept = any(pinned.keys() <= {"schedule", *s.knobs()} for s in kept.values())
        if fits_kept and pinned.get("schedule") not in self._schedules.keys() - kept.keys():
            self.held_back = None if self.schedules[0] in kept else self.schedules[0]
            self._schedules = kept

    @property
    def schedules(self) -> tuple[str, ...]:
        """The values of the key `schedule`, the default first."""
        return tuple(self._schedules)

    def knobs(self, schedule: str) -> Knobs:
        return self._schedules[schedule].knobs()

    def default(self) -> Config:
        return self.complete({})

    def complete(self, partial: Mapping[str, Any]) -> Config:
        """Fills in the keys that are not pinned, by the default rule."""
        pinned = {k: v.lower() if isinstance(v, str) else v for k, v in partial.items()}
        fitting = [name for name in self.schedules if pinned.keys() <= self.knobs(name).keys()]
        name = pinned.pop("schedule", (fitting or self.schedules)[0])
        problem = self._unknown(name, pinned)
        if not problem:
            settings = self._schedules[name].default(pinned) | pinned
            problem = self._schedules[name].refusal(settings)
        if problem:
            raise Error(f"kernel {self._node.name!r}, on {self._target.name}: {problem}")
        return {"schedule": name, **settings}

    def refusal(self, config: Mapping[str, Any]) -> str | None:
        """Why a whole config is invalid or not worth timing."""
        name, settings = config.get("schedule"), _settings(config)
        if problem := self._unknown(name, settings):
            return problem
        schedule = self._schedules[config["schedule"]]
        if missing := sorted(schedule.knobs().keys() - settings.keys()):
            return f"config lacks {', '.join(missing)}"
        return schedule.refusal(settings) or schedule.waste(settings)

    def canonical(self, config: Mapping[str, Any]) -> Config:
        """Equal for configs that differ only in keys without effect."""
        return {"schedule": config["schedule"], **self._of(config).canonical(_settings(config))}

    def sample(self, rng: random.Random) -> Config:
        """A random config that is canonical and worth timing."""
        for _ in range(_DRAWS):
            name = rng.choice(self.schedules)
            drawn = {key: rng.choice(values) for key, values in self.knobs(name).items()}
            config = self.canonical({"schedule": name, **drawn})
            if not self.refusal(config):
                return config
        return self.default()

    def build(self, config: Mapping[str, Any]) -> Program:
        return self._of(config).build(_settings(config))

    def _of(self, config: Mapping[str, Any]) -> Schedule:
        return self._schedules[config["schedule"]]

    def _unknown(self, name: object, settings: Mapping[str, Any]) -> str | None:
        if not isinstance(name, str) or name not in self._schedules:
            return f"config.schedule = {name!r}; accepted: {', '.join(self.schedules)}"
        knobs = self.knobs(name)
        for key, value in settings.items():
            if key not in knobs:
                keys = ", ".join(["schedule", *knobs])
                return f"config.{key} = {value!r} is not a key of {name}; accepted keys: {keys}"
            if not any(type(value) is type(known) and value == known for known in knobs[key]):
                accepted = ", ".join(str(known).lower() for known in knobs[key])
                return f"config.{key} = {value!r}; accepted: {accepted}"
        return None


def _suited(node: Node, target: Target) -> list[Schedule]:
    """The default first."""
    if choices := [_suited(part, target) for part in part_nodes(node, target)]:
        return [InSequence(node, schedules, target) for schedules in combinations(choices)]
    computation = analyse(node, target)
    if target.gpu:
        computation = with_gpu_rescaling(computation, target.gpu)
        # A float16 sum is cut into parts by its length.
        problem = Contraction.of(computation, any_size=True)
        has_open_sum = not (problem is None or problem.k_axis.is_fixed)
        if target.gpu.has_half and allows_half(node.operator) and not has_open_sum:
            computation = replace(with_half_operations(computation), in_half=True)
    elif backend_of(target.cpu).has_float16:
        computation = with_half_operations(computation)
    kinds = opencl.SCHEDULES if target.gpu else cpu.SCHEDULES
    usable = (kind for kind in kinds if kind.cpu_features <= target.cpu.features)
    suited = [kind(computation, target) for kind in usable if kind.accepts(computation)]
    if computation.weights and computation.stages[0].accumulation is None:
        suited = [schedule for schedule in suited if schedule.takes_any_weights]
    return sorted(suited, key=lambda schedule: not schedule.is_preferred())


def _with_images(schedule: Schedule, node: Node) -> Schedule:
    if isinstance(schedule, GpuSchedule) and schedule.gpu.has_textures:
        return WithImages(schedule, node)
    return schedule


def _settings(config: Mapping[str, Any]) -> Settings:
    return {key: value for key, value in config.items() if key != "schedule"}
