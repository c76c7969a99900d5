"""Tuning records: JSON Lines, one trial a line. Tuning only ever appends to them."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tilewright.emit.names import library_identifier
from tilewright.errors import Error
from tilewright.file_names import fitted_name
from tilewright.host_system import locked
from tilewright.ir import Config, Node
from tilewright.ir.node import table_key, viewed_key
from tilewright.measure.result import Status
from tilewright.targets import Target

Seconds = Annotated[float, Field(ge=1e-12, le=1e9)]

MAX_RECORDS_BYTES = 256 << 20  # half a million trials

_LINE_START = '{"format":'


class Trial(BaseModel):
    # A pad's value may be infinite, which would otherwise be written as null.
    model_config = ConfigDict(frozen=True, strict=True, ser_json_inf_nan="constants")

    format: Literal[1]
    time: float = Field(ge=0, le=1e11)
    """When its round was proposed, in Unix seconds. It orders trials, however files are merged."""
    kernel: dict[str, Any]
    """The kernel's table in a spec, without its name and config, and with a layer's views: each
    an offset, then strides. Keys at their defaults are left out."""
    target: str
    """Its name. "host" is followed by that CPU's features."""
    device: str
    """The CPU's or the OpenCL device's name."""
    is_modelled: bool = False
    schedule_version: int
    """It rises when a config's meaning changes."""
    pinned: Config
    """The kernel's `config` in the spec."""
    stage: Literal["search", "final", "winner"]
    """Finalists are timed again beside the default. Builds use only the winner of such a round."""
    config: Config
    sizes: dict[str, int]
    """The run-time sizes that it was timed at."""
    status: Status
    seconds: Seconds | None = None
    """The best sample, if it passed."""
    default_config: Config | None = None
    """For a winner: the default that it was timed beside."""
    default_seconds: Seconds | None = None
    message: str = ""

    @property
    def is_unsafe(self) -> bool:
        """Whether this rules the config out on every device. Other failures can be the device's."""
        return self.status in ("wrong", "crashed")

    @property
    def is_winner(self) -> bool:
        return self.stage == "winner" and self.status == "ok" and self.seconds is not None

    @property
    def speedup(self) -> float | None:
        return (
            self.default_seconds / self.seconds if self.default_seconds and self.seconds else None
        )

    @property
    def place(self) -> str:
        """Where its figure comes from, for a message."""
        return f"{'modelled for' if self.is_modelled else 'on'} {self.device}"

    def line(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


@dataclass(frozen=True)
class Records:
    by_kernel: Mapping[tuple[str, str], list[Trial]]
    """By kernel and target, oldest first."""
    unreadable: Mapping[int, str]
    """The lines that are torn, damaged or in another format, by number."""

    def trials(self, node: Node, target: Target) -> list[Trial]:
        return self.by_kernel.get((viewed_key(node), target_key(target)), [])

    def targets(self, node: Node) -> list[str]:
        """The targets that this kernel has trials for."""
        key = viewed_key(node)
        return [target for kernel, target in self.by_kernel if kernel == key]

    @cached_property
    def all(self) -> list[Trial]:
        trials = (trial for trials in self.by_kernel.values() for trial in trials)
        return sorted(trials, key=lambda trial: trial.time)

    @cached_property
    def winners(self) -> list[Trial]:
        """The latest of each kernel, target, device, schedule version and set of pinned keys."""
        latest = {
            (key, trial.device, trial.schedule_version, table_key(trial.pinned)): trial
            for key, trials in self.by_kernel.items()
            for trial in trials
            if trial.is_winner
        }
        return list(latest.values())


def target_key(target: Target) -> str:
    """The target's name. `host` means another processor on each machine, so it is spelt out."""
    if target.name != "host":
        return target.name
    return f"host:{'+'.join([target.cpu.arch, *sorted(target.cpu.features)])}"


def default_records_path(source: str | PathLike[str] | Mapping[str, object]) -> Path:
    """Where `tune` writes and `build` looks when no file is named: beside the source.

    A spec of Python objects counts as a file of its name in the working folder.
    """
    if isinstance(source, Mapping):
        source = library_identifier(str(source.get("name", "kernels")))
    return Path(source).parent / fitted_name(Path(source).stem, ".tuning.jsonl")


def read_records(path: Path) -> Records:
    try:
        state = path.stat()
        if not path.is_file() or state.st_size > MAX_RECORDS_BYTES:  # a device may never end
            raise Error(
                f"{path}: cannot read the tuning records; accepted: a regular file of at most "
                f"{MAX_RECORDS_BYTES >> 20} MiB"
            )
        return _read(path.absolute(), (state.st_ino, state.st_mtime_ns, state.st_size))
    except OSError as error:
        raise Error(f"{path}: cannot read the tuning records: {error.strerror}") from None


@lru_cache(maxsize=1)  # a build asks once for each kernel
def _read(path: Path, _state: object) -> Records:
    by_kernel = defaultdict(list)
    unreadable = {}
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(file, 1):
            line = text.lstrip("\ufeff").strip()  # `cat` leaves a second file's BOM in the middle
            if parsed := _parse(line):
                by_kernel[parsed[0], parsed[1].target].append(parsed[1])
            elif line:
                unreadable[number] = line
    starts = (line[: len(_LINE_START)] for line in unreadable.values())
    if not by_kernel and not all(map(_LINE_START.startswith, starts)):
        raise Error(f"{path} is not a file of tuning records")  # appending would damage it
    for trials in by_kernel.values():
        trials.sort(key=lambda trial: trial.time)
    return Records(dict(by_kernel), unreadable)


@lru_cache(maxsize=1 << 17)  # a tuner reads its file again after each round
def _parse(line: str) -> tuple[str, Trial] | None:
    try:
        trial = Trial.model_validate_json(line)
    except ValidationError:
        return None
    return table_key(trial.kernel), trial


def add_trials(path: Path, trials: Sequence[Trial]) -> int:
    """Appends those that the file lacks, also after a torn line, and returns their number."""
    lines, times = dict.fromkeys(trial.line() for trial in trials), {trial.time for trial in trials}
    with changing(path), path.open("ab+") as file:
        known = {trial.line() for trial in read_records(path).all if trial.time in times}
        new = [line for line in lines if line not in known]
        if new:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            is_torn = file.read(1) not in (b"", b"\n")
            added = b"\n" * is_torn + "".join(line + "\n" for line in new).encode()
            if size + len(added) > MAX_RECORDS_BYTES:
                raise Error(f"{path} is full; make room with: tilewright records prune")
            file.write(added)
            file.flush()
            os.fsync(file.fileno())
    return len(new)


@contextmanager
def changing(path: Path) -> Iterator[None]:
    """Makes the file if it is missing, and keeps other processes from changing it."""
    try:
        path.open("ab").close()
        with locked(path):
            yield
    except OSError as error:
        raise Error(f"{path}: cannot write the tuning records: {error.strerror}") from None
