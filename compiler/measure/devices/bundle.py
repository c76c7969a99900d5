"""Jobs for a device that cannot be reached: a folder to carry there, and one file to bring back."""

import gzip
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import BaseModel, ValidationError

from tilewright.emit.render import render
from tilewright.errors import Error
from tilewright.measure.devices.transport import require_arch
from tilewright.measure.harness.job import INDEX_FILE, Batch, Job, parse_report
from tilewright.measure.harness.program import PROGRAM_FILE
from tilewright.measure.harness.tasks import TASKS_FILE
from tilewright.measure.result import Result

RUN_FILE = "run"
RESULTS_FILE = "results.jsonl"

_SCHEME = "bundle:"
_BUNDLE_FILE = "bundle.json"
_PACKED_PROGRAM = f"{PROGRAM_FILE}.gz"  # OpenCL sources take 40 KB each, and pack to a seventh
_MOST_RESULT_BYTES = 1 << 27  # a hundred times what the largest round prints


class _Part(BaseModel):
    ticket: str
    """What its maker needs to use the results."""
    job: int


class _Index(BaseModel):
    format: Literal[1]
    purpose: dict[str, str]
    parts: list[_Part]
    digest: str = ""

    @property
    def jobs(self) -> list[int]:
        return [part.job for part in self.parts]


@dataclass(frozen=True)
class Findings:
    device: str
    parts: list[tuple[str, list[Result | None]]]
    """Each ticket, and the results of its batch, with None for a case that was not finished."""


def bundle_folder(devices: Sequence[str], scheduler: str | None) -> Path | None:
    """The folder that `--device bundle:DIR` names."""
    names = [name[len(_SCHEME) :] for name in devices if name.lower().startswith(_SCHEME)]
    if not names:
        return None
    if len(devices) > 1 or scheduler is not None:
        raise Error("a bundle cannot share work with another --device or a --scheduler")
    if not names[0]:
        raise Error("--device bundle: names no folder; accepted: bundle:DIR")
    return Path(names[0]).expanduser()


class Bundle:
    def __init__(self, folder: Path, purpose: Mapping[str, str]) -> None:
        """Refuses a folder that holds anything but a bundle with this `purpose`."""
        self.folder, self._purpose = folder, dict(purpose)
        self._index = self._read_index()

    @property
    def is_exported(self) -> bool:
        return self._index is not None

    def export(
        self, parts: Iterable[tuple[str, Batch]], arch: str, seconds: float | None = None
    ) -> None:
        """Replaces the last round and its results. Each part is a ticket and a batch."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".tilewright-", dir=self.folder) as temporary:
            staged = Path(temporary)
            written = [_Part(ticket=t, job=_write_job(staged, batch)) for t, batch in parts]
            index = _Index(format=1, purpose=self._purpose, parts=written)
            index.digest = _digest(index, staged)
            script = render(
                "harness/run.sh.j2",
                folders={job: _job_folder(Path(), job) for job in index.jobs},
                require_arch=require_arch(arch),
                seconds=ceil(seconds or 0),
                program_file=PROGRAM_FILE,
                packed_program=_PACKED_PROGRAM,
                results_file=RESULTS_FILE,
            )
            (staged / RUN_FILE).write_bytes(script.encode())
            (staged / RUN_FILE).chmod(0o755)
            (staged / _BUNDLE_FILE).write_text(index.model_dump_json())
            (self.folder / RESULTS_FILE).unlink(missing_ok=True)
            for name in (
                *(_job_folder(staged, j).name for j in index.jobs),
                RUN_FILE,
                _BUNDLE_FILE,
            ):
                (staged / name).replace(self.folder / name)
        for job in self._index.jobs if self._index else ():
            for name in (_PACKED_PROGRAM, PROGRAM_FILE, TASKS_FILE, INDEX_FILE):
                (_job_folder(self.folder, job) / name).unlink(missing_ok=True)
            with suppress(OSError):  # it holds someone else's file
                _job_folder(self.folder, job).rmdir()
        self._index = index

    def read(self, warn: Callable[[str], None] = lambda text: None) -> Findings | None:
        """What was brought back, if anything."""
        path = self.folder / RESULTS_FILE
        if not self._index or not path.exists():
            return None
        lines: dict[int, list[str]] = defaultdict(list)
        devices, damaged = set(), []
        jobs = self._index.jobs
        for number, line in enumerate(_read_lines(path), 1):
            if report := parse_report(line):
                lines[report["job"]].append(line)
                if "device" in report and report["job"] in jobs:
                    devices.add(report["device"].strip())
            elif line.strip():
                damaged.append(number)
        if not lines and not damaged:
            return None
        if lines and lines.keys().isdisjoint(jobs):
            raise Error(
                f"{path} is from another bundle or an earlier round; "
                f"copy {self.folder} to the device again, and run it there"
            )
        if not devices:
            raise Error(f"{path} is damaged: copy it from the device again")
        if len(devices) > 1:
            raise Error(f"{path} mixes results from {' and '.join(sorted(devices))}")
        if damaged:
            warn(
                f"{path}: left out {len(damaged)} torn or damaged line(s), "
                f"the first being line {damaged[0]}"
            )
        found = {job: Job(_job_folder(self.folder, job)).read(lines[job]) for job in jobs}
        parts = [(p.ticket, found[p.job]) for p in self._index.parts]
        return Findings(devices.pop(), parts)

    def _read_index(self) -> _Index | None:
        path = self.folder / _BUNDLE_FILE
        if not path.exists():
            if self.folder.is_file() or any(self.folder.glob("[!.]*")):
                raise Error(f"{self.folder} is not a bundle; accepted: a new or empty folder")
            return None
        index = None
        with suppress(ValidationError, FileNotFoundError):
            read = _Index.model_validate_json(path.read_bytes())
            index = read if read.digest == _digest(read, self.folder) else None
        if index is None:
            raise Error(f"the bundle {self.folder} is damaged: copy it back from the device")
        for key, wanted in self._purpose.items():
            if index.purpose.get(key) != wanted:
                raise Error(
                    f"the bundle {self.folder} was made for another {key} "
                    f"({index.purpose.get(key)}, not {wanted}); delete it, or name another folder"
                )
        return index


def _job_folder(bundle: Path, job: int) -> Path:
    return bundle / f"job-{job:016x}"


def _write_job(bundle: Path, batch: Batch) -> int:
    job = Job.write(bundle / "new", batch)
    number = job.number
    (job.folder / _PACKED_PROGRAM).write_bytes(gzip.compress(batch.program, compresslevel=6))
    (job.folder / PROGRAM_FILE).unlink()
    job.folder.rename(_job_folder(bundle, number))
    return number


def _digest(index: _Index, bundle: Path) -> str:
    """Covers all that says which result is whose."""
    digest = sha256(index.model_dump_json(exclude={"digest"}).encode())
    for job in index.jobs:
        digest.update((_job_folder(bundle, job) / INDEX_FILE).read_bytes())
    return digest.hexdigest()


def _read_lines(path: Path) -> list[str]:
    if path.stat().st_size > _MOST_RESULT_BYTES:
        raise Error(f"{path} is over {_MOST_RESULT_BYTES >> 20} MB, so it is no bundle's results")
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data), "replace").split("\n")
