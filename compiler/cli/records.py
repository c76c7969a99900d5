"""`tilewright records`."""

from collections.abc import Sequence
from pathlib import Path

from tilewright.tuning import upkeep


def merge(sources: Sequence[Path], destination: Path) -> None:
    added, unreadable = upkeep.merge(sources, destination)
    skipped = f", and skipped {unreadable} unreadable line(s)" if unreadable else ""
    print(f"Added {added} trial(s) to {destination}{skipped}")


def prune(path: Path) -> None:
    before, after = upkeep.prune(path)
    print(f"Kept {after} of {before} line(s) in {path}")
