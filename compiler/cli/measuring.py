"""`tilewright verify` and `tilewright bench`. Each returns its exit status."""

import json
import sys
from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np

from tilewright.cli.display import assignments, duration, print_table
from tilewright.cli.options import read_sizes, select_kernels, timing_device
from tilewright.measure.built import BuiltLibrary, Measured
from tilewright.measure.device import resolve_device
from tilewright.measure.plan import Settings, Timing
from tilewright.measure.workload import checked_sizes, timed_sizes

_TIMING = Timing(samples=25, sample_seconds=0.004)
_TIMEOUT = 600.0  # an emulator can take minutes over a large kernel


def verify(
    folder: Path, device: str | None, kernels: Sequence[str], sizes: Sequence[str], cc: str | None
) -> int:
    library = BuiltLibrary(folder)
    nodes, given = select_kernels(library.nodes, kernels), read_sizes(library.nodes, sizes)
    where = resolve_device(device, library.manifest.target)
    cases = [
        (node, each)
        for node in nodes
        for each in checked_sizes(node.operator, timed_sizes(node.operator, given))
    ]
    measured = library.measure(cases, where, Settings(timeout=_TIMEOUT), cc)
    rows = [
        (m.node.name, assignments(m.sizes), m.result.status, _number(m.result.error, ".1e"))
        for m in measured
    ]
    print_table(["kernel", "sizes", "result", ">relative error"], rows)
    passed = sum(m.result.status == "ok" for m in measured)
    place = " ".join(where.prefix) or measured[0].result.device
    print(f"{passed} of {len(measured)} checks passed on {place}")
    return _report_failures(measured)


def bench(
    folder: Path,
    device: str | None,
    kernels: Sequence[str],
    sizes: Sequence[str],
    cc: str | None,
    as_json: bool,
) -> int:
    library = BuiltLibrary(folder)
    manifest = library.manifest
    nodes, given = select_kernels(library.nodes, kernels), read_sizes(library.nodes, sizes)
    where = timing_device(device, manifest.target)
    cases = [(node, timed_sizes(node.operator, given)) for node in nodes]
    measured = library.measure(cases, where, Settings(_TIMING, timeout=_TIMEOUT), cc)
    name = measured[0].result.device
    if as_json:
        heading = {"library": manifest.name, "target": manifest.target.name, "device": name}
        print(json.dumps({**heading, "kernels": [_figures(m) for m in measured]}, indent=2))
    else:
        headings = ["kernel", "sizes", "result", ">best", ">median", ">Gop/s", ">GB/s"]
        print_table(headings, map(_bench_row, measured))
        threads = "" if manifest.target.gpu else ", one thread"
        print(f"On {name}{threads}, with warm caches and packed weights")
    return _report_failures(measured)


def _figures(measured: Measured) -> dict[str, object]:
    result = measured.result
    operations, size = _work(measured)
    return {
        "name": measured.node.name,
        "op": measured.node.operator.op,
        "sizes": measured.sizes,
        "status": result.status,
        "message": result.message,
        "error": result.error,
        "seconds": result.seconds,
        "median_seconds": result.median_seconds,
        "operations": operations,
        "bytes": size,
    }


def _bench_row(measured: Measured) -> list[str]:
    result = measured.result
    rates = [work / result.seconds / 1e9 if result.seconds else None for work in _work(measured)]
    return [
        measured.node.name,
        assignments(measured.sizes),
        result.status,
        duration(result.seconds),
        duration(result.median_seconds),
        *(_number(rate or None, ".1f") for rate in rates),
    ]


def _work(measured: Measured) -> tuple[int, int]:
    """Operations, at two to a multiply-add, and the bytes in all tensors."""
    operator, sizes = measured.node.operator, measured.sizes
    size = sum(prod(t.resolve(sizes)) * np.dtype(t.dtype).itemsize for t in operator.tensors())
    return 2 * operator.multiply_adds(sizes), size


def _number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _report_failures(measured: Sequence[Measured]) -> int:
    failures = [m for m in measured if m.result.status != "ok"]
    for m in failures:
        label = f"{m.node.name} {assignments(m.sizes)}".strip()
        print(f"{label}: {m.result.status}: {m.result.message}", file=sys.stderr)
    return 1 if failures else 0
