"""The OpenCL table. It is compiled here into a folder, which runs wherever the device is."""

import json
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.case import Case
from benchmarks.ours import HERE, describe_origins
from benchmarks.peers import Declined
from benchmarks.peers.packages import cached, output_of, unpack_debs
from benchmarks.table import WRONG, Failed, Outcome, Report, Row, Timed, best, compare, microseconds
from tilewright import Error
from tilewright.emit.toolchain import Toolchain
from tilewright.graph import Node
from tilewright.measure import candidates
from tilewright.measure.job import Job
from tilewright.measure.plan import Settings, Timing
from tilewright.measure.result import Result
from tilewright.targets import resolve_target
from tilewright.tuning.choose import choose_config

_PLAN = "cases.json"
_SUITES = ("trixie", "bookworm")  # which CLBlast is faster depends on the device
_DEBIAN_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def export(cases: Sequence[Case], target_name: str, folder: Path, records: Path | None) -> None:
    target = resolve_target(target_name)
    if target.gpu is None:
        raise Error(f"the target {target_name} is not an OpenCL one")
    if folder.exists() and any(folder.iterdir()) and not (folder / "ours").exists():
        raise Error(f"{folder} holds other files: name an empty folder")
    nodes = [Node(case.name, case.operator) for case in cases]
    choices = [choose_config(node, target, records) for node in nodes]
    ours = [candidates.Case(n, choice.config) for n, choice in zip(nodes, choices, strict=True)]
    timing = Timing(samples=15, sample_seconds=0.01, case_seconds=3)  # as in carried/cl.py
    candidates.Workbench(target).export(folder / "ours", ours, Settings(timing))

    for script in (HERE / "carried").glob("*.py"):
        shutil.copy(script, folder)
    Toolchain(target.cpu).link_shared([HERE / "carried" / "repeat.c"], folder / "repeat.so")
    plan = {
        "target": target.name,
        "origins": [choice.origin for choice in choices],
        "clblast": _copy_libraries(_DEBIAN_ARCHITECTURES[target.cpu.arch], folder),
        "cases": [_describe(case) for case in cases],
    }
    (folder / _PLAN).write_text(json.dumps(plan))


def run(folder: Path, device: str) -> str:
    return output_of(sys.executable, folder / "run.py", device)


def report(folder: Path, text: str) -> Report:
    """Reads what the folder's run.py printed."""
    try:
        plan, found = json.loads((folder / _PLAN).read_text()), json.loads(text)
        results = Job(folder / "ours").read(found["ours"])
    except (OSError, ValueError, KeyError) as error:
        raise Error(f"these are not the results of an export in {folder}: {error}") from None
    rows = []
    for case, result, peers in zip(plan["cases"], results, found["peers"], strict=True):
        copy = _best(peers.pop("copy"))
        outcomes = {name: _best(methods) for name, methods in peers.items()}
        floor = copy.time if isinstance(copy, Timed) and case["op"] != "gemm" else None
        rows.append(Row(case["name"], _ours(result), outcomes, floor))
    versions = "; ".join(f"{name} {version}".strip() for name, version in found["versions"].items())
    caption = (
        f"Microseconds on {found['device']}, driver {found['driver']}, for the target "
        f"`{plan['target']}`. {versions}. {describe_origins(plan['origins'])}"
    )
    return compare("opencl", f"OpenCL on {found['device']}", caption, rows, microseconds)


def _describe(case: Case) -> dict[str, object]:
    operator = case.operator
    return {
        "name": case.name,
        "op": operator.op,
        "keys": operator.model_dump(mode="json", exclude_defaults=True),
        "shapes": [tensor.resolve({}) for tensor in operator.inputs()],
        "bytes": case.bytes,
        "tolerance": operator.tolerance,
    }


def _copy_libraries(architecture: str, folder: Path) -> list[str]:
    """Copies each CLBlast, and the oldest ICD loader. Returns CLBlast's versions, newest first."""
    versions = []
    for suite in _SUITES:
        packages = ["libclblast1", "ocl-icd-libopencl1"]
        root = cached(
            f"opencl-{suite}-{architecture}", partial(unpack_debs, suite, architecture, packages)
        )
        library = next(root.glob("usr/lib/*/libclblast.so.1")).resolve()
        versions.append(library.name.partition(".so.")[2])
        shutil.copy(library, folder / f"clblast-{versions[-1]}.so")
        shutil.copy(library.with_name("libOpenCL.so.1"), folder)
    return versions


def _ours(result: Result | None) -> Outcome:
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
    return best(outcomes or [Declined("no adapter")])
