"""A job is a folder that holds all that one measurement needs. Running one needs no Python:

FOLDER/measure FOLDER [--device NAME] [--seconds LIMIT] > results.jsonl
"""

import json
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tilewright.errors import Error
from tilewright.measure.device import Device
from tilewright.measure.plan import OUTPUT_FILE, Settings, Task, write_plan
from tilewright.measure.program import PROGRAM_FILE
from tilewright.measure.result import Result

_INDEX_FILE = "job.json"
_OCLGRIND_REPORT = re.compile(r"^\s+Kernel: ", re.M)  # its findings leave the exit status at 0


@dataclass(frozen=True)
class Job:
    folder: Path

    @classmethod
    def write(cls, folder: Path, cases: Sequence[Task | str], settings: Settings) -> "Job":
        """Adds the plan to a folder that has the program. A text is why a case failed to build."""
        job = secrets.randbits(62)
        write_plan(folder, job, [case for case in cases if isinstance(case, Task)], settings)
        entries = [
            {"failure": case}
            if isinstance(case, str)
            else {
                "shape": case.workload.tensors[-1].shape,
                "dtype": case.workload.tensors[-1].dtype,
            }
            for case in cases
        ]
        (folder / _INDEX_FILE).write_text(json.dumps({"job": job, "cases": entries}))
        return cls(folder)

    @property
    def trace_command(self) -> list[str]:
        """Marks one warm run of each timed case for the cycle model, and checks nothing."""
        return [str(self.folder / PROGRAM_FILE), str(self.folder), "--trace"]

    def run(self, device: Device) -> list[Result]:
        arguments = [str(self.folder.absolute()), "--device", device.opencl]
        results = self.read(device.lines(self.folder / PROGRAM_FILE, arguments))
        if any(result is None for result in results):
            raise Error("the measuring program ended before its last case")
        return [result for result in results if result]

    def read(self, lines: Iterable[str]) -> list[Result | None]:
        """The results in what the program printed, with None for a case that it did not reach."""
        index = json.loads((self.folder / _INDEX_FILE).read_text())
        reported = _parse(lines, index["job"])
        results: list[Result | None] = []
        task = 0
        for case in index["cases"]:
            if "failure" in case:
                results.append(Result("failed_to_build", case["failure"]))
                continue
            result, output = reported.get(task), self.folder / OUTPUT_FILE.format(task)
            if result and output.exists():
                result.output = np.fromfile(output, case["dtype"]).reshape(case["shape"])
            results.append(result)
            task += 1
        return results


def _parse(lines: Iterable[str], job: int) -> Mapping[int, Result]:
    results: dict[int, Result] = {}
    errors: dict[int, float] = {}
    device = None
    for line in lines:
        try:
            report = json.loads(line)
        except ValueError:
            continue  # torn, or printed by a driver
        match report:
            case {"job": reported_job, "device": name}:
                if reported_job != job:
                    raise Error("these results are from another job")
                device = name.strip()
            case {"case": case, "error": error}:
                errors[case] = max(error, errors.get(case, 0))
            case {"case": case, "status": status, "message": message, "log": log} if device:
                if status == "ok" and _OCLGRIND_REPORT.search(log):
                    status = "wrong"
                message = "" if status == "ok" else f"{message}\n{log}".strip()
                results[case] = Result(status, message, errors.get(case), device=device)
            case {"case": case, "seconds": seconds} if case in results:
                results[case].samples.append(seconds)
    return {c: r if r.status == "ok" else replace(r, samples=[]) for c, r in results.items()}
