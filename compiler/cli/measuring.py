"""`tilewright verify` and `tilewright bench`. Each returns its exit status."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from math import prod
from pathlib import Path

import numpy as np

from tilewright.cli.bundles import WAITING, ask_for_results, bring_back
from tilewright.cli.display import assignments, duration, print_table, progress_bar
from tilewright.cli.options import read_sizes, select_kernels
from tilewright.errors import Error
from tilewright.graph import Node
from tilewright.measure.built import BuiltLibrary
from tilewright.measure.bundle import Bundle, bundle_folder
from tilewright.measure.plan import Settings, Timing
from tilewright.measure.pool import open_pool
from tilewright.measure.result import Result
from tilewright.measure.running import MODEL_HERTZ
from tilewright.measure.workload import checked_sizes, timed_sizes

_TIMING = Timing(samples=25, sample_seconds=0.004)
_TIMEOUT = 600.0  # an emulator can take minutes over a large kernel


@dataclass(frozen=True)
class Request:
    folder: Path
    devices: Sequence[str]
    scheduler: str | None
    kernels: Sequence[str]
    sizes: Sequence[str]
    cc: str | None


@dataclass
class _Row:
    node: Node
    sizes: Mapping[str, int]
    result: Result | None = None

    @property
    def status(self) -> str:
        return self.result.status if self.result else "not_reached"


class _Session:
    """Measures a library, and keeps what came back even if the device is then lost."""

    def __init__(self, request: Request, timing: Timing | None) -> None:
        self._request, self._settings = request, Settings(timing, timeout=_TIMEOUT)
        self._library = library = BuiltLibrary(request.folder)
        self.manifest = library.manifest
        given = read_sizes(library.nodes, request.sizes)
        self.rows = []
        for node in select_kernels(library.nodes, request.kernels):
            timed = timed_sizes(node.operator, given)
            every = [timed] if timing else checked_sizes(node.operator, timed)
            self.rows += [_Row(node, sizes) for sizes in every]
        self._cases = [(row.node, row.sizes) for row in self.rows]
        self.device, self.is_modelled = "", False
        self._loss: Error | None = None
        if folder := bundle_folder(request.devices, request.scheduler):
            self._use_bundle(folder)
        else:
            self._use_pool()

    @property
    def has_results(self) -> bool:
        return any(row.result for row in self.rows)

    def finish(self) -> int:
        failures = [row for row in self.rows if row.result and row.status != "ok"]
        for row in failures:
            label = f"{row.node.name} {assignments(row.sizes)}".strip()
            print(f"{label}: {row.status}: {row.result and row.result.message}", file=sys.stderr)
        if self._loss:
            raise self._loss
        return 1 if failures else 0 if all(row.result for row in self.rows) else WAITING

    def _use_pool(self) -> None:
        request, is_timing = self._request, self._settings.timing is not None
        with progress_bar() as bar:
            warn = partial(bar.console.print, markup=False, highlight=False, soft_wrap=True)
            with open_pool(
                request.devices,
                self.manifest.target,
                request.cc,
                request.scheduler,
                is_timing,
                warn,
            ) as pool:
                self.device, self.is_modelled = pool.name, pool.is_modelled
                task = bar.add_task("Timing" if is_timing else "Checking", total=len(self.rows))
                batch = self._library.prepare(
                    self._cases, self._settings, pool.is_portable, request.cc
                )
                try:
                    for index, result in pool.run(batch):
                        self.rows[index].result = result
                        bar.update(task, advance=1, refresh=True)
                except Error as error:
                    self._loss = error

    def _use_bundle(self, folder: Path) -> None:
        choice = json.dumps([(node.name, sizes) for node, sizes in self._cases])
        purpose = {
            "command": "bench" if self._settings.timing else "verify",
            "build of the library": self.manifest.fingerprint,
            "choice of kernels and sizes": sha256(choice.encode()).hexdigest()[:8],
        }
        bundle = Bundle(folder, purpose)
        if not bundle.is_exported:
            batch = self._library.prepare(self._cases, self._settings, True, self._request.cc)
            bundle.export([("", batch)], self.manifest.target.cpu.arch)
        if findings := bring_back(bundle):
            self.device = findings.device
            for row, result in zip(self.rows, findings.parts[0][1], strict=True):
                row.result = result
        if not all(row.result for row in self.rows):
            ask_for_results(bundle)


def verify(request: Request) -> int:
    session = _Session(request, timing=None)
    if session.has_results:
        rows = [
            (
                r.node.name,
                assignments(r.sizes),
                r.status,
                _number(r.result.error if r.result else None, ".1e"),
            )
            for r in session.rows
        ]
        print_table(["kernel", "sizes", "result", ">relative error"], rows)
        passed = sum(row.status == "ok" for row in session.rows)
        print(f"{passed} of {len(rows)} checks passed on {session.device}")
    return session.finish()


def bench(request: Request, as_json: bool) -> int:
    session = _Session(request, _TIMING)
    manifest, is_modelled = session.manifest, session.is_modelled
    if session.has_results and as_json:
        report = {
            "library": manifest.name,
            "target": manifest.target.name,
            "device": session.device,
            "is_modelled": is_modelled,
            "kernels": [_figures(row) for row in session.rows],
        }
        print(json.dumps(report, indent=2))
    elif session.has_results:
        figures = ["time", "cycles"] if is_modelled else ["best", "median"]
        headings = [f">{'modelled ' * is_modelled}{h}" for h in (*figures, "Gop/s", "GB/s")]
        print_table(["kernel", "sizes", "result", *headings], map(_bench_row, session.rows))
        threads = "" if manifest.target.gpu else ", one thread"
        print(f"On {session.device}{threads}, with warm caches and packed weights")
    return session.finish()


def _figures(row: _Row) -> dict[str, object]:
    result = row.result
    operations, size = _work(row)
    return {
        "name": row.node.name,
        "op": row.node.operator.op,
        "sizes": row.sizes,
        "status": row.status,
        "message": result.message if result else "",
        "error": result and result.error,
        "seconds": result and result.seconds,
        "median_seconds": result and result.median_seconds,
        "operations": operations,
        "bytes": size,
    }


def _bench_row(row: _Row) -> list[str]:
    cells = [row.node.name, assignments(row.sizes), row.status]
    result = row.result
    if not result or not result.seconds:
        return cells + ["-"] * 4
    cycles = f"{result.seconds * MODEL_HERTZ:.0f}"
    return [
        *cells,
        duration(result.seconds),
        cycles if result.is_modelled else duration(result.median_seconds),
        *(_number(work / result.seconds / 1e9 or None, ".1f") for work in _work(row)),
    ]


def _work(row: _Row) -> tuple[int, int]:
    """Operations, at two to a multiply-add, and the bytes in all tensors."""
    operator, sizes = row.node.operator, row.sizes
    size = sum(prod(t.resolve(sizes)) * np.dtype(t.dtype).itemsize for t in operator.tensors())
    return 2 * operator.multiply_adds(sizes), size


def _number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
