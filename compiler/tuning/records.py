"""Tuning records: JSON Lines, one trial a line, only ever appended to."""

import fcntl
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tilewright.errors import Error
from tilewright.frontends.spec import node_key, table_key
from tilewright.graph import Config, Node
from tilewright.measure.result import Status
from tilewright.targets import Target

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_LINE_START = '{"format":'


class Trial(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)

    format: Literal[1]
    kernel: dict[str, Any]
    """The kernel's table in a spec, without its name and config."""
    target: str
    device: str
    schedule_version: int
    pinned: Config
    stage: Literal["search", "final", "winner"]
    """Finalists are timed again beside the default. Builds use only the winner of such a round."""
    config: Config
    sizes: dict[str, int]
    """The run-time sizes that it was timed at."""
    status: Status
    seconds: Seconds | None = None
    default_seconds: Seconds | None = None
    """For a winner: the default's time in the same round."""
    message: str = ""

    @property
    def is_unsafe(self) -> bool:
        """Whether this rules the config out on every device. Other failures can be the device's."""
        return self.status in ("wrong", "crashed")


@dataclass(frozen=True)
class Records:
    by_kernel: Mapping[tuple[str, str], list[Trial]]
    unreadable: tuple[int, ...]
    """The numbers of lines that are torn, damaged or in another format."""

    def trials(self, node: Node, target: Target) -> list[Trial]:
        """Every trial of this kernel and target, oldest first."""
        return self.by_kernel.get((node_key(node), target_key(target)), [])

    def targets(self, node: Node) -> list[str]:
        """The targets that this kernel has trials for."""
        key = node_key(node)
        return [target for kernel, target in self.by_kernel if kernel == key]


def target_key(target: Target) -> str:
    """The target's name. `host` means another processor on each machine, so it is spelt out."""
    if target.name != "host":
        return target.name
    return f"host:{'+'.join([target.cpu.arch, *sorted(target.cpu.features)])}"


def default_records_path(source: str | PathLike[str]) -> Path:
    """Where `tune` writes and `build` looks when no file is named: beside the source."""
    return Path(source).parent / f"{Path(source).stem}.tuning.jsonl"


def read_records(path: Path) -> Records:
    try:
        state = path.stat()
        return _read(path.resolve(), state.st_mtime_ns, state.st_size)
    except OSError as error:
        raise Error(f"{path}: cannot read the tuning records: {error.strerror}") from None


@lru_cache(maxsize=1)  # a build asks once for each kernel
def _read(path: Path, _modified: int, _size: int) -> Records:
    by_kernel = defaultdict(list)
    unreadable = []
    is_foreign = False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                trial = Trial.model_validate_json(line)
            except ValidationError:
                unreadable.append(number)
                is_foreign |= not _LINE_START.startswith(line.strip()[: len(_LINE_START)])
            else:
                by_kernel[table_key(trial.kernel), trial.target].append(trial)
    if is_foreign and not by_kernel:  # appending to it would damage someone's file
        raise Error(f"{path} is not a file of tuning records")
    return Records(dict(by_kernel), tuple(unreadable))


def append_trials(path: Path, trials: Iterable[Trial]) -> None:
    """Adds whole lines, also after a torn one and beside another tuner."""
    text = "".join(trial.model_dump_json(exclude_defaults=True) + "\n" for trial in trials)
    try:
        with path.open("ab+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" * torn + text.encode())
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise Error(f"{path}: cannot write the tuning records: {error.strerror}") from None
