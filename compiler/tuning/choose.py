"""Chooses each kernel's config: a tuned one where the records have it, else the rule's."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tilewright.errors import Error
from tilewright.frontends import Source
from tilewright.graph import Config, Node
from tilewright.schedules import Space
from tilewright.targets import Target
from tilewright.tuning.records import Records, Trial, default_records_path, read_records


@dataclass(frozen=True)
class Choice:
    config: Config
    origin: Literal["tuned", "pinned", "default"]
    note: str = ""
    """Where it was tuned, or why records that exist were not used. Always show it."""


def find_records(source: Source, records: str | Path | None) -> Path | None:
    """The file that the user named, else the one beside the source if `tune` has written it."""
    if records is not None:
        return Path(records)
    if isinstance(source, Mapping) or not default_records_path(source).exists():
        return None
    return default_records_path(source)


def choose_config(node: Node, target: Target, records_path: Path | None = None) -> Choice:
    space = Space(node, target)
    untuned = space.complete(node.pinned)
    origin: Literal["pinned", "default"] = "pinned" if node.pinned else "default"
    if records_path is None:
        return Choice(untuned, origin)
    records = read_records(records_path)
    winner, note = _winner(records, node, target, space)
    current = [t for t in records.trials(node, target) if t.schedule_version == space.version]
    if not winner and (fault := _fault(current, untuned)):
        note += f"; beware that this config {fault}"
    if records.unreadable:
        count, first = len(records.unreadable), records.unreadable[0]
        note += f"; skipped {count} unreadable record(s), the first on line {first}"
    return Choice(winner.config, "tuned", note) if winner else Choice(untuned, origin, note)


def objection(space: Space, config: Config) -> str | None:
    """Why a config that came from a file cannot be used as it stands."""
    try:
        completed = space.complete(config)
    except Error as error:
        return str(error)
    return None if completed == config else "it lacks some keys"


def _winner(records: Records, node: Node, target: Target, space: Space) -> tuple[Trial | None, str]:
    """The latest winner, and where it was tuned; or why there is none."""
    trials = records.trials(node, target)
    if not trials:
        others = ", ".join(records.targets(node))
        return None, f"its records are for {others}" if others else "it has no records"
    current = [trial for trial in trials if trial.schedule_version == space.version]
    if not current:
        return None, "its records are stale, from another version of the schedules: tune again"
    alike = [trial for trial in current if trial.pinned == node.pinned]
    if not alike:
        return None, "it was tuned with other pinned keys: tune again"
    winners = [trial for trial in alike if trial.stage == "winner" and trial.status == "ok"]
    if not winners:
        return None, "its tuning did not finish: tune again to resume"
    winner = winners[-1]
    if reason := objection(space, winner.config):
        return None, f"its tuned config is invalid: {reason}"
    if not node.pinned.items() <= winner.config.items():
        return None, "its tuned config differs from the pinned keys: tune again"
    if fault := _fault(current, winner.config):
        return None, f"its tuned config {fault}: tune again"
    return winner, f"on {winner.device}"


def _fault(trials: list[Trial], config: Config) -> str | None:
    bad = (trial for trial in trials if trial.is_unsafe and trial.config == config)
    return next((f"is recorded as {trial.status} on {trial.device}" for trial in bad), None)
