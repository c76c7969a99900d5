"""How far one kernel's tuning has come on one device, as its records tell."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, prod

from tilewright.ir import Config, Node
from tilewright.ir.node import viewed_key
from tilewright.measure.verify.kernels import flanking_sizes, timed_sizes
from tilewright.schedules import Space
from tilewright.targets import Target
from tilewright.tuning.configs import Identity, identity, objection
from tilewright.tuning.records import Records, Trial

_RIVALS = 6  # of the default, in a final
_LAYER_RIVALS = 2  # a model has many kernels, and is itself timed at the end
_MODELLED_RIVALS = 1  # the simulator has no noise, so its final is only a second check


class TunableKernel:
    """Nodes that are identical, and so are tuned as one."""

    def __init__(self, nodes: Sequence[Node], target: Target, sizes: Mapping[str, int]) -> None:
        self.nodes, self.node, self.target = tuple(nodes), nodes[0], target
        self.sizes = timed_sizes(self.node.operator, sizes)
        self.flanks = flanking_sizes(self.node.operator, sizes)
        self._identities: dict[str, Identity | None] = {}

    @cached_property
    def space(self) -> Space:
        return Space(self.node, self.target)

    @cached_property
    def default(self) -> Config:
        return self.space.complete(self.node.pinned)

    @property
    def name(self) -> str:
        """A model's layers of one name can differ in their views."""
        names = ", ".join(dict.fromkeys(node.name for node in self.nodes))
        return f"{names} (view of {', '.join(self.node.views)})" if self.node.views else names

    @property
    def tensor_bytes(self) -> int:
        return self.node.operator.tensor_bytes(self.sizes)

    @property
    def operations(self) -> int:
        """Two for each multiply-add, or one for each output if there are none."""
        operator = self.node.operator
        return 2 * operator.multiply_adds(self.sizes) or prod(operator.output().resolve(self.sizes))

    def identity(self, config: Config) -> Identity | None:
        """None for a recorded config that this kernel cannot have."""
        if (key := repr(config)) not in self._identities:
            is_pinned = self.node.pinned.items() <= config.items()
            is_valid = is_pinned and not objection(self.space, config)
            self._identities[key] = identity(self.space, config) if is_valid else None
        return self._identities[key]

    def is_default(self, config: Config) -> bool:
        return self.identity(config) == self.identity(self.default)

    def standing(self, records: Records, device: str) -> "Standing":
        latest: dict[Identity, Trial] = {}
        finals: dict[float, set[Identity]] = {}
        winner = last = None
        for trial in records.trials(self.node, self.target):
            if trial.schedule_version != self.space.version:
                continue
            key = self.identity(trial.config)
            is_here = trial.device == device and (trial.sizes == self.sizes or trial.status != "ok")
            if trial.is_winner:
                if trial.pinned == self.node.pinned:
                    winner, last = trial if key and is_here else winner, trial
            elif not key or not (is_here or trial.is_unsafe):
                continue
            elif trial.stage == "final" and trial.status == "ok":
                finals.setdefault(trial.time, set()).add(key)
            elif key not in latest or latest[key].status == "ok":  # a failure is for good
                latest[key] = trial
        failed = {key for key, trial in latest.items() if trial.status != "ok"}
        if winner and self.identity(winner.config) in failed:
            winner = None
        # Builds take the last winner, so after another device or size, this must win again.
        judged = finals.get(winner.time, set()) if winner and winner is last else set()
        return Standing(self, list(latest.values()), winner, frozenset(judged))


@dataclass(frozen=True)
class Standing:
    kernel: TunableKernel
    trials: Sequence[Trial]
    """The latest search trial or failure of each config, in order, earlier runs included."""
    winner: Trial | None = None
    judged: frozenset[Identity] = frozenset()
    """The configs in the winner's final."""

    @property
    def failures(self) -> Counter[str]:
        return Counter(trial.status for trial in self.trials if trial.status != "ok")

    @cached_property
    def ranked(self) -> list[Trial]:
        """Those that passed, fastest first."""
        passed = (trial for trial in self.trials if trial.status == "ok" and trial.seconds)
        return sorted(passed, key=lambda trial: trial.seconds or 0)

    @property
    def best_seconds(self) -> float | None:
        return self.ranked[0].seconds if self.ranked else None

    @property
    def default_seconds(self) -> float | None:
        return next((t.seconds for t in self.ranked if self.kernel.is_default(t.config)), None)

    @property
    def result(self) -> tuple[float | None, float | None]:
        """The seconds of the default and of the best: from the final, else from the search."""
        if self.winner:
            return self.winner.default_seconds, self.winner.seconds
        return self.default_seconds, self.best_seconds

    def finalists(self) -> list[Config]:
        """The default, the fastest few and the last winner; or none, if those have met before."""
        if not self.ranked:
            return []
        kernel, is_modelled = self.kernel, self.ranked[0].is_modelled
        most = (
            _MODELLED_RIVALS if is_modelled else _LAYER_RIVALS if kernel.node.is_layer else _RIVALS
        )
        has_default = not any(t.status != "ok" and kernel.is_default(t.config) for t in self.trials)
        # Where noise alone cannot have hidden a gain, or a final is dear, a rival must have led.
        limit = (self.default_seconds or inf) if most < _RIVALS else inf
        others = (t for t in self.ranked if not kernel.is_default(t.config))
        rivals = [t.config for t in others if (t.seconds or 0) < limit][:most]
        configs = [kernel.default] * has_default + rivals
        if {kernel.identity(config) for config in configs} <= self.judged:
            return []
        configs += [self.winner.config] if self.winner else []
        return list({kernel.identity(config): config for config in configs}.values())


def distinct_kernels(
    nodes: Sequence[Node], target: Target, sizes: Mapping[str, int]
) -> list[TunableKernel]:
    groups: dict[object, list[Node]] = {}
    for node in nodes:
        groups.setdefault((viewed_key(node), *sorted(node.pinned.items())), []).append(node)
    return [TunableKernel(group, target, sizes) for group in groups.values()]
