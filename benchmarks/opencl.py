"""The OpenCL table. It is compiled here into a folder, which runs wherever the device is."""

import json
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.case import Case
from benchmarks.opencl_suite import is_large
from benchmarks.ours import HERE, describe_origins
from benchmarks.peers import Declined
from benchmarks.peers.packages import cached, output_of
from benchmarks.table import (
    WRONG,
    Failed,
    Outcome,
    Report,
    Row,
    Table,
    Timed,
    best,
    compare,
    microseconds,
)
from tilewright import Error
from tilewright.codegen.toolchain import Toolchain
from tilewright.ir import Node
from tilewright.measure import candidates
from tilewright.measure.harness import tasks as task_format
from tilewright.measure.harness.job import Job
from tilewright.measure.harness.tasks import Settings, Task, Timing
from tilewright.measure.result import Result
from tilewright.measure.simulator.debian import unpack_packages
from tilewright.ops.base.sliding import SlidingOperator
from tilewright.targets import resolve_target
from tilewright.tuning.choose import choose_config

_INDEX = "cases.json"
_TUNINGS = HERE / "carried" / "clblast_tunings.json"
_DEBIAN_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# Debian 14 has the newest CLBlast. Debian 12's ships faster parameters for some devices.
_PACKAGES = {
    "forky": ("libclblast1", "clblast-utils"),
    "bookworm": ("libclblast1", "ocl-icd-libopencl1"),
}


def export(cases: Sequence[Case], target_name: str, folder: Path, records: Path | None) -> None:
    target = resolve_target(target_name)
    if target.gpu is None:
        raise Error(f"the target {target_name} is not an OpenCL one")
    if folder.exists() and any(folder.iterdir()) and not (folder / "ours").exists():
        raise Error(f"{folder} holds other files: name an empty folder")
    nodes = [Node(case.name, case.operator) for case in cases]
    choices = [
        choose_config(node, target, None if case.is_fresh else records)
        for case, node in zip(cases, nodes, strict=True)
    ]
    ours = [candidates.Case(n, choice.config) for n, choice in zip(nodes, choices, strict=True)]
    timing = Timing(samples=10, sample_seconds=0.003, case_seconds=1)  # as in carried/cl.py
    batch = candidates.Workbench(target).prepare(ours, Settings(timing), is_portable=True)
    Job.write(folder / "ours", batch)

    for file in *(HERE / "carried").glob("*.py"), _TUNINGS, task_format.__file__:
        shutil.copy(file, folder)
    Toolchain(target.cpu).link_shared([HERE / "carried" / "repeat.c"], folder / "repeat.so")
    listing = {
        "target": target.name,
        "origins": [choice.origin for choice in choices],
        "clblast": _copy_libraries(target.cpu.arch, folder),
        "cases": [
            _describe(case, task, folder / f"case{index}.npz")
            for index, (case, task) in enumerate(zip(cases, batch.cases, strict=True))
        ],
    }
    (folder / _INDEX).write_text(json.dumps(listing))


def run(folder: Path, device: str) -> str:
    return output_of(sys.executable, folder / "run.py", device)


def report(folder: Path, text: str, keeps_tuning: bool) -> Report:
    """Reads what the folder's run.py printed. CLBlast is not tuned again once that is kept."""
    try:
        listing, found = json.loads((folder / _INDEX).read_text()), json.loads(text)
        results = Job(folder / "ours").read(found["ours"])
    except (OSError, ValueError, KeyError) as error:
        raise Error(f"these are not the results of an export in {folder}: {error}") from None
    if keeps_tuning and found["tuning"]:
        tunings = json.loads(_TUNINGS.read_text()) | {found["device"]: found["tuning"]}
        _TUNINGS.write_text(f"{json.dumps(tunings, indent=2)}\n")
    rows, sizes = [], {"small": [], "large": []}
    for i, (case, result) in enumerate(zip(listing["cases"], results, strict=True)):
        outcomes = {name: _best(methods[i]) for name, methods in found["peers"].items()}
        roofline, is_fresh = found["rooflines"][i], case["is_fresh"]
        rows.append(Row(case["name"], outcome_of(result), outcomes, roofline, is_fresh=is_fresh))
        sizes["large" if case["is_large"] else "small"].append(rows[-1])
    caption = (
        f"Microseconds on {found['device']}, driver {found['driver']}, for the target "
        f"`{listing['target']}`. {''.join(f'{note}. ' for note in found['notes'])}"
        f"{describe_origins(listing['origins'])}"
    )
    whole = compare("opencl", f"OpenCL on {found['device']}", caption, rows, microseconds)
    summaries = (_summary(size, members) for size, members in sizes.items() if members)
    lines = [line for summary in summaries for line in summary]
    return replace(whole, summary=[dict.fromkeys(lines[0], "-") | line for line in lines])


def _summary(size: str, rows: Sequence[Row]) -> Table:
    """Small cases mostly time a launch, so they are summed up apart."""

    def line(cells: dict[str, str]) -> dict[str, str]:
        shares = [
            row.roofline / row.ours.time
            for row in rows
            if cells["Family"] in (row.family, "all")
            and isinstance(row.ours, Timed)
            and not row.is_fresh
        ]
        share = f"{geometric_mean(shares):.0%}" if shares else "-"
        return cells | {"Family": f"{size}: {cells['Family']}", "Percent of peak": share}

    return [line(dict(cells)) for cells in compare("", "", "", rows, microseconds).summary]


def _describe(case: Case, task: Task | str, data: Path) -> dict[str, object]:
    """Peers run float32 alone, on the same inputs as Tilewright and against the same reference."""
    operator = case.operator
    has_peers = isinstance(task, Task) and operator.dtype == "float32"
    if has_peers:
        np.savez(data, *(tensor.values for tensor in task.workload.tensors))
    return {
        "name": case.name,
        "is_fresh": case.is_fresh,
        "is_large": is_large(case),
        "op": operator.op,
        "keys": operator.model_dump(mode="json"),
        "shapes": [tensor.resolve({}) for tensor in operator.tensors()],
        "margins": isinstance(operator, SlidingOperator) and [*map(operator.margins, (0, 1))],
        "data": has_peers and data.name,
        "bytes": case.bytes,
        "multiply_adds": case.multiply_adds,
        "is_quantized": operator.quantized,
        "tolerance": operator.tolerance,
    }


def _unpacked(suite: str, arch: str) -> Path:
    debian = _DEBIAN_ARCHITECTURES[arch]
    unpack = partial(unpack_packages, [suite], debian, _PACKAGES[suite], alone=True)
    return cached(f"opencl-{suite}-{debian}", unpack)


def copy_loader(arch: str, folder: Path) -> None:
    """For a machine that has a driver but no ICD loader."""
    shutil.copy(next(_unpacked("bookworm", arch).glob("usr/lib/*/libOpenCL.so.1")), folder)


def _copy_libraries(arch: str, folder: Path) -> list[str]:
    """Copies each CLBlast, its tuners and an ICD loader. Returns the versions, newest first."""
    copy_loader(arch, folder)
    versions = []
    for suite in _PACKAGES:
        root = _unpacked(suite, arch)
        library = next(root.glob("usr/lib/*/libclblast.so.1")).resolve()
        versions.append(library.name.partition(".so.")[2])
        shutil.copy(library, folder / f"clblast-{versions[-1]}.so")
        for file in root.glob("usr/bin/*_tuner_x*gemm*"):
            shutil.copy(file, folder)
    return versions


def outcome_of(result: Result | None) -> Outcome:
    if result and result.seconds:
        return Timed(result.seconds)
    return Failed(f"{result.status}: {result.message}" if result else "not reached")


def _best(methods: list[dict[str, Any]]) -> Outcome:
    outcomes = [
        Failed(m["failure"])
        if "failure" in m
        else Timed(m["seconds"], m["method"])
        if m["is_right"]
        else WRONG
        for m in methods
    ]
    return best(outcomes or [Declined("no such kernel")])
