"""A job is a folder that holds all that one measurement needs. Running one needs no Python:

FOLDER/measure FOLDER [--device NAME] [--seconds LIMIT] > results.jsonl
"""

import json
import re
import secrets
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.errors import Error
from tilewright.measure.harness.program import PROGRAM_FILE, write_program
from tilewright.measure.harness.tasks import OUTPUT_FILE, Action, Settings, Task, write_tasks
from tilewright.measure.result import Arbitration, Flip, ModelDetails, Result

INDEX_FILE = "job.json"
_OCLGRIND_REPORT = re.compile(r"^\s+Kernel: ", re.M)  # its findings leave the exit status at 0
_REPORT = re.compile(r'(\{"job": [ -~]*), "crc": ([0-9]{1,10})\}')

Report = dict[str, Any]
"""One line that the program printed."""


@dataclass(frozen=True)
class Batch:
    """A job that is still in memory."""

    program: bytes
    cases: Sequence[Task | str]
    """A text is why a case failed to build."""
    settings: Settings

    def only(self, indices: Iterable[int]) -> "Batch":
        return replace(self, cases=[self.cases[index] for index in indices])


@dataclass(frozen=True)
class Job:
    folder: Path

    @classmethod
    def write(cls, folder: Path, batch: Batch) -> "Job":
        job = secrets.randbits(62)
        folder.mkdir(parents=True, exist_ok=True)
        write_program(folder, batch.program)
        tasks = [case for case in batch.cases if isinstance(case, Task)]
        write_tasks(folder, job, zlib.crc32(batch.program), tasks, batch.settings)
        entries = [
            {"failure": case}
            if isinstance(case, str)
            else {"outputs": case.workload.outputs, "is_timed": case.action is Action.TIME}
            for case in batch.cases
        ]
        (folder / INDEX_FILE).write_text(json.dumps({"job": job, "cases": entries}))
        return cls(folder)

    @property
    def number(self) -> int:
        """Random, and on every line that the program prints."""
        return self._index()["job"]

    @property
    def trace_command(self) -> list[str]:
        """Marks one run of each timed case for the simulator, and checks nothing."""
        return [str(self.folder / PROGRAM_FILE), str(self.folder), "--trace"]

    def stream(self, lines: Iterable[str]) -> Iterator[tuple[int, Result]]:
        """Each case's index and result, as soon as what the program prints makes that final."""
        waiting = len(self._index()["cases"])
        for pair in self._results(lines):
            waiting -= 1
            yield pair
        if waiting > 0:
            raise Error("the results ended before the last case")

    def read(self, lines: Iterable[str]) -> list[Result | None]:
        """The results in what the program printed, with None for a case that it did not finish.

        Of several runs the last counts, unless an earlier one failed.
        """
        results: list[Result | None] = [None] * len(self._index()["cases"])
        for index, result in self._results(lines):
            if not (earlier := results[index]) or earlier.status == "ok":
                results[index] = result
        return results

    def _index(self) -> dict[str, Any]:
        return json.loads((self.folder / INDEX_FILE).read_text())

    def _results(self, lines: Iterable[str]) -> Iterator[tuple[int, Result]]:
        index = self._index()
        places = []
        for place, case in enumerate(index["cases"]):
            if "failure" in case:
                yield place, Result("failed_to_build", case["failure"])
            else:
                places.append(place)
        timed = {task for task, place in enumerate(places) if index["cases"][place]["is_timed"]}
        for task, result in _final_results(lines, index["job"], timed):
            for place, (shape, dtype) in enumerate(index["cases"][places[task]]["outputs"]):
                if (output := self.folder / OUTPUT_FILE.format(task, place)).exists():
                    result.outputs.append(np.fromfile(output, dtype).reshape(shape))
            yield places[task], result


def parse_report(line: str) -> Report | None:
    """None for a line that is torn or damaged, or that a login or a driver printed."""
    parts = _REPORT.fullmatch(line.strip())
    if parts and zlib.crc32(parts[1].encode()) == int(parts[2]):
        return json.loads(parts[0])
    return None


def _final_results(lines: Iterable[str], job: int, timed: set[int]) -> Iterator[tuple[int, Result]]:
    """A case is final at its failure, at the end of its timing, or if untimed, at its check."""
    passed: dict[int, Result] = {}
    errors: dict[int, float] = {}
    samples: dict[int, list[float]] = defaultdict(list)
    details: dict[int, ModelDetails] = defaultdict(ModelDetails)
    device = None
    for report in filter(None, map(parse_report, lines)):
        if report["job"] != job:
            raise Error("these results are from another job")
        match report:
            case {"device": name}:
                device = name.strip()
            case {"case": case, "variant": variant}:
                details[case].variant = variant
            case {"case": case, "which": which, "size": size}:
                details[case].sizes[which] = size
            case {"case": case, "flip": fields}:
                flip = Flip(**fields)
                details[case].excused[flip.layer, flip.port, flip.operator] = flip
            case {"case": case, "arbitration": fields}:
                verdict = Arbitration(**fields)
                details[case].excused[verdict.layer, verdict.port, ""] = verdict
            case {"case": case, "layer": layer, "error": error}:
                details[case].layer_errors[layer] = error
            case {"case": case, "layer": layer, "seconds": seconds}:
                details[case].layer_seconds[layer] = seconds
            case {"case": case, "error": error}:
                errors[case] = max(error, errors.get(case, 0))
            case {"case": case, "status": status, "message": message, "log": log} if device:
                if status == "ok" and _OCLGRIND_REPORT.search(log):
                    status = "wrong"
                message = "" if status == "ok" else f"{message}\n{log}".strip()
                result = Result(status, message, errors.get(case), device=device)
                result.details = details[case]
                if status == "ok" and case in timed:
                    passed[case] = result
                else:
                    yield case, result
            case {"case": case, "seconds": seconds}:
                samples[case].append(seconds)
            case {"case": case, "samples": count} if case in passed and len(samples[case]) >= count:
                # Earlier samples are from a round that a rival's crash cut short.
                yield case, replace(passed.pop(case), samples=samples.pop(case)[-count:])
