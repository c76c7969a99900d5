"""The Mali tables: modelled cycles of Tilewright's and the peers' OpenCL kernels."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from benchmarks.case import Case
from benchmarks.ours import LIBRARY, describe_origins
from benchmarks.peers import Declined, acl_opencl, clblast, mali
from benchmarks.peers.mali import Cost
from benchmarks.progress import each
from benchmarks.table import Failed, Outcome, Report, Row, Timed, compare, thousands
from tilewright.artifact.manifest import read_manifest
from tilewright.cli.measuring import bench
from tilewright.measure.built import TIMING, BuiltLibrary, Request
from tilewright.measure.harness.job import Job
from tilewright.measure.listener import Listener
from tilewright.measure.simulator.gpu import GroupTooLarge, mesa, record, time_regions
from tilewright.pipeline import build
from tilewright.targets.simulated_gpus import SimulatedGpu

PEERS = (acl_opencl, clblast)
_PRODUCTS_PER_LANE = {"float32": 1, "float16": 2, "int8": 4}

Side = list[Cost] | Failed | Declined


def build_library(
    cases: Sequence[Case], gpu: SimulatedGpu, folder: Path, records: Path | None, host: str
) -> Path:
    kernels = {re.sub(r"\W", "_", case.name): case.operator for case in cases}
    source = {"name": LIBRARY, "kernels": kernels}
    return build(source, f"opencl:{gpu.name}", host, folder, records)


def run(
    cases: Sequence[Case], gpu: SimulatedGpu, records: Path | None, device: str | None
) -> Report:
    """Our outputs are checked on `device`, unless that is None."""
    with TemporaryDirectory() as scratch:
        library = build_library(cases, gpu, Path(scratch, "library"), records, "host")
        origins = [kernel.origin for kernel in read_manifest(library).kernels]
        sides = zip(each(cases), _ours(library, gpu, Path(scratch, "job")), strict=True)
        rows = [_row(case, gpu, ours) for case, ours in sides]
        if device is not None:
            rows = [*_checked(rows, library, device)]
    caption = (
        f"Thousands of **modelled** cycles on a {gpu.title} of {gpu.cores} cores, as Mesa "
        f"{mesa.version()} compiles each side. {describe_origins(origins)}"
    )
    return compare(gpu.name, f"OpenCL, modelled on a {gpu.title}", caption, rows, thousands)


def carry(
    cases: Sequence[Case],
    gpu: SimulatedGpu,
    folder: Path,
    records: Path | None,
    host: str,
    cc: str | None,
) -> int:
    """Exports a bundle, or prints its results beside the model's. Returns `bench`'s status."""
    library, trip = folder / "library", folder / "bundle"
    if not trip.exists():
        build_library(cases, gpu, library, records, host)
    request = Request(library, [f"bundle:{trip}"], cc=cc, beside="model")
    return bench(request, as_json=False)


def _ours(library: Path, gpu: SimulatedGpu, folder: Path) -> Iterator[Side]:
    batch = BuiltLibrary(Request(library), TIMING).prepare(is_portable=True)
    for region in record(Job.write(folder, batch).trace_command, gpu):
        try:
            yield [*map(Cost.of, time_regions([region], gpu, mali.SAMPLED_ITEMS)[0])]
        except GroupTooLarge as refusal:
            yield Failed(str(refusal))


def _checked(rows: Sequence[Row], library: Path, device: str) -> Iterator[Row]:
    report = BuiltLibrary(Request(library, [device] * bool(device))).measure(Listener())
    for row, check in zip(rows, report.cases, strict=True):
        failure = Failed(f"{check.status}: {check.message or report.lost}")
        yield row if check.status == "ok" else replace(row, ours=failure)


def peer_costs(peer: ModuleType, case: Case, gpu: SimulatedGpu) -> Side:
    try:
        methods = peer.methods(case.operator, gpu)
        costs = [[mali.cost(launch, gpu) for launch in launches] for launches in methods]
    except (Declined, GroupTooLarge) as reason:
        return Declined(reason)
    return min(costs, key=lambda method: sum(cost.cycles for cost in method))


def _row(case: Case, gpu: SimulatedGpu, ours: Side) -> Row:
    peers = {peer.NAME: peer_costs(peer, case, gpu) for peer in PEERS}
    peak = gpu.cores * gpu.pipes.multiply_adds * _PRODUCTS_PER_LANE[case.operator.dtype]
    arithmetic = case.multiply_adds / peak
    memory = case.bytes * gpu.hertz / gpu.memory_bytes_per_second
    floor = gpu.launch_seconds * gpu.hertz + max(arithmetic, memory)
    sides = [_profile(side, arithmetic) for side in (ours, peers[acl_opencl.NAME])]
    extras = {key: " / ".join(side.get(key, "-") for side in sides) for key in _PROFILE}
    outcomes = {name: _outcome(side) for name, side in peers.items()}
    return Row(case.name, _outcome(ours), outcomes, floor, extras)


_PROFILE = ("Launches, ours / ACL's", "Bound", "Of the FMA peak", "Registers", "Spills")


def _profile(side: Side, arithmetic: float) -> dict[str, str]:
    """The bound and the registers are those of the longest launch."""
    if not isinstance(side, list):
        return {}
    longest, total = max(side, key=lambda cost: cost.cycles), sum(cost.cycles for cost in side)
    share = f"{arithmetic / total:.0%}" if arithmetic else "-"
    spills = sum(cost.spills for cost in side)
    values = len(side), longest.bound.replace("load/store", "load-store"), share, longest.registers
    return dict(zip(_PROFILE, map(str, (*values, spills)), strict=True))


def _outcome(side: Side) -> Outcome:
    if not isinstance(side, list):
        return side
    return Timed(sum(cost.cycles for cost in side), ", ".join(map(str, side)))
