"""Merges and prunes files of records."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic_core import from_json

from tilewright.ir.node import table_key
from tilewright.tuning.records import Records, Trial, add_trials, changing, read_records


def merge(sources: Sequence[Path], destination: Path) -> tuple[int, int]:
    """Adds to `destination` the trials that it lacks. Counts them, and the unreadable lines."""
    read = [read_records(source) for source in sources]
    trials = sorted((trial for records in read for trial in records.all), key=lambda t: t.time)
    return add_trials(destination, trials), sum(len(records.unreadable) for records in read)


def prune(path: Path) -> tuple[int, int]:
    """Rewrites the file so that every build from it stays the same. Counts lines before and after.

    Torn lines go. Whole lines that this version cannot read stay, for the version that wrote them.
    """
    read_records(path)  # refuses a missing file, which locking would make
    real = path.resolve()
    with changing(real), TemporaryDirectory(dir=real.parent) as folder:
        records, staged = read_records(real), Path(folder, real.name)
        lines = list(dict.fromkeys(trial.line() for trial in _needed(records)))
        lines += filter(_is_whole, records.unreadable.values())
        with staged.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(line + "\n" for line in lines)
            file.flush()
            os.fsync(file.fileno())
        shutil.copymode(real, staged)
        staged.replace(real)
    return len(records.all) + len(records.unreadable), len(lines)


def _needed(records: Records) -> list[Trial]:
    """Winners, the configs that must never win, and searches that have no winner yet.

    The probes of a device's roofs are among the last.
    """

    def search(trial: Trial) -> object:
        keys = table_key(trial.kernel), table_key(trial.pinned)
        return *keys, trial.target, trial.device, trial.schedule_version

    won = {search(winner): winner.time for winner in records.winners}
    return [
        trial
        for trial in records.all
        if trial.is_unsafe
        or trial.time > won.get(search(trial), -1)
        or (trial.is_winner and trial.time == won[search(trial)])
    ]


def _is_whole(line: str) -> bool:
    with suppress(ValueError):
        return isinstance(from_json(line), dict)
    return False
