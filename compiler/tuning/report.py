"""One HTML page, with no script and nothing to fetch, on how a module's tuning went."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.emit.render import render
from tilewright.errors import Error
from tilewright.ir import Node
from tilewright.targets import Target
from tilewright.text import assignments, duration, inline_table
from tilewright.tuning import charts
from tilewright.tuning.choose import choose_config, dense_twin
from tilewright.tuning.records import Records, read_records
from tilewright.tuning.roofs import Roofs
from tilewright.tuning.standing import Standing, TunableKernel, distinct_kernels

_FIRST_LINE = "<!DOCTYPE html><!-- A tuning report by Tilewright -->"


@dataclass(frozen=True)
class _Section:
    """The kernels that were tuned on one device."""

    device: str
    is_modelled: bool
    standings: Sequence[Standing]
    peak: float
    bandwidth: float
    roofline: charts.Chart | None
    measured: Roofs


def write_report(
    name: str,
    nodes: Sequence[Node],
    target: Target,
    records_path: Path,
    out: Path,
    peak: float | None = None,
    bandwidth: float | None = None,
) -> None:
    """`peak` and `bandwidth` are in 10⁹ a second. By default, the device's measured ones."""
    _refuse_other_file(out)
    records, kernels = read_records(records_path), distinct_kernels(nodes, target, {})
    by_device: dict[tuple[str, bool], list[Standing]] = {}
    untuned = []
    for kernel in kernels:
        standings = _standings(kernel, records)
        if not standings and (twin := dense_twin(kernel.node)):
            standings = _standings(TunableKernel([twin], target, {}), records)
        for device, standing in standings.items():
            by_device.setdefault(device, []).append(standing)
        if not standings:
            untuned.append((kernel.name, choose_config(kernel.node, target, records_path)))
    if not by_device:
        name, choice = untuned[0]
        raise Error(
            f"{records_path} has nothing to report for {target.name}; {name}: {choice.note}"
        )
    page = render(
        "report/page.html.j2",
        first_line=_FIRST_LINE,
        name=name,
        target=target.name,
        sections=[
            _section(
                *device, group, Roofs.recorded(records, nodes, target, *device), peak, bandwidth
            )
            for device, group in by_device.items()
        ],
        untuned=untuned,
        unreadable=len(records.unreadable),
        given={"peak": peak, "bandwidth": bandwidth},
        convergence=charts.convergence,
        heat_map=charts.heat_map,
        assignments=assignments,
        duration=duration,
        inline_table=inline_table,
    )
    out.write_text(page, encoding="utf-8", errors="backslashreplace")


def _refuse_other_file(out: Path) -> None:
    if out.is_file():
        with out.open("rb") as file:
            if file.read(len(_FIRST_LINE)) not in (b"", _FIRST_LINE.encode()):
                raise Error(f"{out} exists and is not a tuning report; name another file with -o")


def _standings(kernel: TunableKernel, records: Records) -> dict[tuple[str, bool], Standing]:
    """On each device, at the run-time sizes that it was last tuned at."""
    last = {
        (trial.device, trial.is_modelled): trial.sizes
        for trial in records.trials(kernel.node, kernel.target)
        if trial.schedule_version == kernel.space.version
        and all(size > 0 for size in trial.sizes.values())
    }
    standings = {
        device: TunableKernel(kernel.nodes, kernel.target, sizes).standing(records, device[0])
        for device, sizes in last.items()
    }
    return {device: each for device, each in standings.items() if each.trials or each.winner}


def _section(
    device: str,
    is_modelled: bool,
    standings: Sequence[Standing],
    measured: Roofs,
    peak: float | None,
    bandwidth: float | None,
) -> _Section:
    timed = [(s, seconds * 1e9) for s in standings if (seconds := s.result[1])]
    peak = (
        peak
        or max(measured.peaks.values(), default=0) / 1e9
        or max((s.kernel.operations / time for s, time in timed), default=0)
    )
    bandwidth = (
        bandwidth
        or (measured.bandwidth or 0) / 1e9
        or max((s.kernel.tensor_bytes / time for s, time in timed), default=0)
    )
    roofline = charts.roofline([s for s, _ in timed], peak, bandwidth) if timed else None
    return _Section(device, is_modelled, standings, peak, bandwidth, roofline, measured)
