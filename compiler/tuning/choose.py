"""Chooses each kernel's config: its own winner, else a near shape's, else the rule's."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tilewright.frontends import Source
from tilewright.ir import Config, Node
from tilewright.ir.node import table_key
from tilewright.ir.tensor import is_contiguous
from tilewright.schedules import Space
from tilewright.targets import Target
from tilewright.tuning.configs import objection
from tilewright.tuning.near import SHAPE_KEYS, is_lendable, near_winners
from tilewright.tuning.records import Records, Trial, default_records_path, read_records


@dataclass(frozen=True)
class Choice:
    config: Config
    origin: Literal["tuned", "borrowed", "pinned", "default"]
    note: str = ""
    """Where it was tuned, or why records that exist were not used. Always show it."""


def find_records(source: Source, records: str | Path | None) -> Path | None:
    """The file that the user named, else the one beside the source if `tune` has written it."""
    if records is not None:
        return Path(records)
    return beside if (beside := default_records_path(source)).exists() else None


def dense_twin(node: Node) -> Node | None:
    """The same kernel without its views, if its records say something of this one: if no axis is
    in another order."""
    viewed = [tensor for tensor in node.operator.tensors() if tensor.name in node.views]
    is_alike = all(is_contiguous(t.shape, node.views[t.name]) for t in viewed)
    return replace(node, views={}) if viewed and is_alike else None


def choose_config(node: Node, target: Target, records_path: Path | None = None) -> Choice:
    space = Space(node, target)
    untuned = space.complete(node.pinned)
    origin: Literal["pinned", "default"] = "pinned" if node.pinned else "default"
    if records_path is None or node.nonzero_weights:  # records are of dense weights
        return Choice(untuned, origin)
    records = read_records(records_path)
    evidence = _Evidence(records, node, target, space, untuned)
    skipped = ""
    if records.unreadable:
        count, first = len(records.unreadable), min(records.unreadable)
        skipped = f"; skipped {count} unreadable record(s), the first on line {first}"
    own = evidence.winner()
    if isinstance(own, Trial):
        return Choice(own.config, "tuned", own.place + skipped)
    if twin := dense_twin(node):
        dense = _Evidence(records, twin, target, space, untuned)
        if isinstance(theirs := dense.winner(), Trial) and not evidence.fault(theirs.config):
            return Choice(theirs.config, "tuned", f"{theirs.place}, on dense tensors{skipped}")
    if lender := evidence.lender():
        shape = " ".join(f"{k}={lender.kernel[k]}" for k in SHAPE_KEYS if k in lender.kernel)
        note = f"from {shape}, {lender.speedup:.2f}x its default {lender.place}; {own}"
        return Choice(lender.config, "borrowed", note + skipped)
    if fault := evidence.fault(untuned):
        own += f"; beware that this config {fault}"
    return Choice(untuned, origin, own + skipped)


class _Evidence:
    """What the records say about one kernel."""

    def __init__(
        self, records: Records, node: Node, target: Target, space: Space, untuned: Config
    ) -> None:
        self._records, self._node, self._target = records, node, target
        self._space, self._untuned = space, untuned
        self._trials = records.trials(node, target)
        self._current = [t for t in self._trials if t.schedule_version == space.version]

    def winner(self) -> Trial | str:
        """The latest measured winner, else the latest modelled one; or why there is none."""
        if not self._trials:
            others = ", ".join(self._records.targets(self._node))
            return f"its records are for {others}" if others else "it has no records"
        if not self._current:
            return "its records are stale, from another version of the schedules: tune again"
        alike = [trial for trial in self._current if trial.pinned == self._node.pinned]
        if not alike:
            return "it was tuned with other pinned keys: tune again"
        winners = [trial for trial in alike if trial.is_winner]
        if not winners:
            return "its tuning did not finish: tune again to resume"
        winner = max(reversed(winners), key=lambda trial: not trial.is_modelled)
        if reason := objection(self._space, winner.config):
            return f"its tuned config is invalid: {reason}"
        if not self._node.pinned.items() <= winner.config.items():
            return "its tuned config differs from the pinned keys: tune again"
        if fault := self.fault(winner.config):
            return f"its tuned config {fault}: tune again"
        if winner.is_modelled and (doubt := self._doubt(winner.config)):
            return f"its modelled winner {doubt}"
        return winner

    def lender(self) -> Trial | None:
        """The winner of the nearest shape, if it is likely no worse than the rule's config."""
        if self._node.pinned:
            return None
        near = [
            (distance, trial)
            for distance, trial in near_winners(self._records, self._node, self._target)
            if trial.schedule_version == self._space.version
            and not trial.pinned
            and trial not in self._current
        ]
        if not near:
            return None
        distance, winner = min(near, key=lambda pair: pair[1].is_modelled)
        config = winner.config
        if not is_lendable(distance, winner.speedup or 0, winner.default_config, self._untuned):
            return None
        if objection(self._space, config):
            return None
        theirs = self._records.by_kernel[table_key(winner.kernel), winner.target]
        is_unsafe = self.fault(config) or any(t.is_unsafe and t.config == config for t in theirs)
        return None if is_unsafe or self._space.refusal(config) or self._doubt(config) else winner

    def fault(self, config: Config) -> str | None:
        bad = (trial for trial in self._of(config) if trial.is_unsafe)
        return next((f"is recorded as {trial.status} on {trial.device}" for trial in bad), None)

    def _doubt(self, config: Config) -> str | None:
        """What measurements of this very kernel hold against a config."""
        defaults = {
            (t.device, repr(t.sizes)): t.seconds for t in self._of(self._untuned) if t.seconds
        }
        for trial in self._of(config):
            default = defaults.get((trial.device, repr(trial.sizes)))
            if trial.is_modelled:
                continue
            if trial.status != "ok":
                return f"is recorded as {trial.status} {trial.place}"
            if trial.seconds and default and trial.seconds > default:
                return f"was slower than the default {trial.place}"
        return None

    def _of(self, config: Config) -> list[Trial]:
        """The trials that ran the same program."""
        forms = config, self._space.canonical(config)
        return [trial for trial in self._current if trial.config in forms]
