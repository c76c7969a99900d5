"""Checks and times a library as it was built, whether it holds kernels or models."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from math import inf
from pathlib import Path

import numpy as np

from tilewright.artifact.abi import MAX_THREADS
from tilewright.artifact.dtypes import is_float
from tilewright.artifact.manifest import LayerRecord, Manifest, read_manifest
from tilewright.errors import Error
from tilewright.frontends.data import Inputs
from tilewright.frontends.spec import read_spec
from tilewright.ir.dim import known
from tilewright.measure.beside import Beside
from tilewright.measure.devices.bundle import Bundle, bundle_folder
from tilewright.measure.devices.group import open_devices
from tilewright.measure.harness.job import Batch
from tilewright.measure.harness.program import checks_data, link_built
from tilewright.measure.harness.tasks import Action, ModelWorkload, Settings, Task, Timing, Workload
from tilewright.measure.listener import Listener
from tilewright.measure.options import Sizes, check_count, named_sizes, read_sizes, select_kernels
from tilewright.measure.report import Outcome, Report
from tilewright.measure.result import Result
from tilewright.measure.verify.explanations import explanations, layer_title
from tilewright.measure.verify.inputs import draw_inputs
from tilewright.measure.verify.kernels import checked_sizes, make_workload, timed_sizes
from tilewright.measure.verify.model_sizes import seeded_sizes, sizes_at
from tilewright.measure.verify.models import ModelOracle
from tilewright.options import Data

TIMING = Timing(samples=25, sample_seconds=0.004)
_TIMEOUT = 600.0  # an emulator can take minutes over a large kernel
_RUNS, _MOST_RUNS = 3, 1000
_INFINITE = 1e300  # as the program reports the error of a NaN in place of a number


@dataclass(frozen=True)
class Request:
    """The options of `verify` and `bench`."""

    folder: Path
    devices: Sequence[str] = ()
    scheduler: str | None = None
    cc: str | None = None
    kernels: Sequence[str] = ()
    sizes: Sizes = ()
    data: Data | None = None
    threads: int | None = None
    model: Path | None = None
    runs: int | None = None
    beside: str | None = None

    def refuse(self, options: Mapping[str, object], kind: str) -> None:
        """Refuses those of the options that were given, which only suit another `kind`."""
        for option, value in options.items():
            if value:
                raise Error(f"{option} is for {kind}, which {self.folder} does not hold")


@dataclass(frozen=True)
class _Cases:
    outcomes: list[Outcome]
    """As they stand before any has run."""
    choice: dict[str, str]
    """What tells them from other cases of the library."""
    workloads: Callable[[bool], Sequence[tuple[int, Workload | ModelWorkload]]]
    """Each case's kernel and data, portable or not. Reading a bundle's results needs none."""
    runtime: str = ""
    entries: Sequence[int] = ()
    """Which of the library's models each case runs."""


class BuiltLibrary:
    def __init__(self, request: Request, timing: Timing | None = None) -> None:
        """Without a timing, it is only checked."""
        check_count("--threads", request.threads, MAX_THREADS)
        check_count("--runs", request.runs, _MOST_RUNS)
        self._request, self._manifest = request, read_manifest(request.folder)
        self._settings = Settings(timing, timeout=_TIMEOUT, threads=request.threads or 1)
        cases = _model_cases if self._manifest.model else _kernel_cases
        self._cases = cases(request, self._manifest, timing is not None)
        target = self._manifest.target
        self._beside = None if request.beside is None else Beside(request.beside, target)

    def prepare(self, is_portable: bool) -> Batch:
        return self._batch(is_portable, self._request.cc)

    def _batch(self, is_portable: bool, cc: str | None) -> Batch:
        action = Action.TIME if self._settings.timing else Action.CHECK
        tasks = [Task(*pair, action) for pair in self._cases.workloads(is_portable)]
        program = link_built(self._request.folder, self._manifest, cc, is_portable)
        return Batch(program, tasks, self._settings)

    def measure(self, listener: Listener) -> Report:
        """Keeps what came back, even if the device is then lost."""
        manifest, cases = self._manifest, self._cases
        report = Report(manifest, manifest.target.name, [*cases.outcomes], runtime=cases.runtime)
        if folder := bundle_folder(self._request.devices, self._request.scheduler):
            results = self._through_bundle(folder, report, listener)
        else:
            results = self._on_devices(report, listener)
        ran = []
        for index, result in enumerate(results):
            if result:
                report.cases[index] = case = _outcome(report.cases[index], result)
            if result and manifest.models:
                variant = manifest.variants[result.details.variant]
                record, report.target = variant.models[cases.entries[index]], variant.target.name
                sizes = {
                    **case.sizes,
                    **dict(zip(record.sizes, result.details.sizes.values(), strict=False)),
                }
                report.cases[index] = _by_layer(
                    replace(case, sizes=sizes), result, record.at(record.padded(sizes)).layers
                )
                ran.append((case.name, record, result))
        if cases.runtime and ran:
            report.notes = [*explanations(ran, cases.runtime)]
        if self._beside and any(results):  # linked for Linux, whatever the device runs
            self._beside.add_to(report, self._batch(is_portable=True, cc=None), listener)
        return report

    def _on_devices(self, report: Report, listener: Listener) -> list[Result | None]:
        request, is_timing = self._request, self._settings.timing is not None
        doing, count = "Timing" if is_timing else "Checking", len(report.cases)
        results: list[Result | None] = [None] * count
        place = request.devices, self._manifest.target, request.cc, request.scheduler
        with open_devices(*place, is_timing, listener.warn) as devices:
            report.device, report.modelled_hertz = devices.name, devices.modelled_hertz
            listener.progress(doing, 0, count)
            batch = self.prepare(devices.is_portable)
            try:
                for done, (index, result) in enumerate(devices.run(batch), 1):
                    results[index] = result
                    listener.progress(doing, done, count)
            except Error as error:
                report.lost = str(error)
        return results

    def _through_bundle(
        self, folder: Path, report: Report, listener: Listener
    ) -> list[Result | None]:
        command = "bench" if self._settings.timing else "verify"
        purpose = {"command": command, "build of the library": self._manifest.fingerprint}
        bundle = Bundle(folder, purpose | self._cases.choice)
        if not bundle.is_exported:
            bundle.export([("", self.prepare(True))], self._manifest.target.cpu.arch)
        results: list[Result | None] = [None]
        if findings := bundle.read(listener.warn):
            report.device, results = findings.device, findings.parts[0][1]
        report.waiting = None if all(results) else folder
        return results


def _kernel_cases(request: Request, manifest: Manifest, is_timing: bool) -> _Cases:
    options = {"--model": request.model, "--data": request.data, "--runs": request.runs}
    request.refuse(options | {"--threads": request.threads}, "a model")
    nodes = read_spec({"kernels": {kernel.name: kernel.table for kernel in manifest.kernels}}).nodes
    places, given = {node.name: i for i, node in enumerate(nodes)}, read_sizes(nodes, request.sizes)
    cases, outcomes = [], []
    for node in select_kernels(nodes, request.kernels):
        operator, timed = node.operator, timed_sizes(node.operator, given)
        for sizes in [timed] if is_timing else checked_sizes(operator, timed):
            cases.append((node, sizes))
            work, size = 2 * operator.multiply_adds(sizes), operator.tensor_bytes(sizes)
            outcomes.append(Outcome(node.name, operator.op, sizes, operations=work, bytes=size))
    chosen = ascii([(node.name, sizes) for node, sizes in cases])
    return _Cases(
        outcomes,
        {"choice of kernels and sizes": _digest([chosen.encode()])},
        lambda is_portable: [
            (places[n.name], make_workload(n, s, 0, is_portable)) for n, s in cases
        ],
    )


def _model_cases(request: Request, manifest: Manifest, is_timing: bool) -> _Cases:
    """A timed run has nothing to compare with, so it needs no runtime."""
    threads, runs = request.threads or 1, _model_runs(request, manifest, is_timing)
    if manifest.target.gpu:
        request.refuse({"--threads": request.threads}, "a model for a CPU")
    kinds = (name.lower().partition(":")[0] for name in (*request.devices, request.beside or ""))
    if is_timing and threads > 1 and "model" in kinds:
        raise Error("the simulator follows one thread, so it takes no --threads")
    oracles = {entry: ModelOracle(request.folder, manifest, entry) for entry in runs}
    paths = {} if is_timing else {i: x.find_file(request.model) for i, x in oracles.items()}
    outcomes, entries = [], []
    for entry, own in runs.items():
        name = manifest.models[entry].name
        for run, (sizes, _) in enumerate(own):
            words = [name] * (len(manifest.models) > 1) + [f"run {run}"] * (not is_timing)
            outcomes.append(Outcome(" ".join(words) or manifest.name, sizes=sizes))
            entries.append(entry)

    def workloads(entry: int) -> list[ModelWorkload]:
        if is_timing:
            return [_timed(manifest, entry, *runs[entry][0])]
        return oracles[entry].workloads(paths[entry], runs[entry])

    given = [x.tobytes() for own in runs.values() for _, inputs in own for x in inputs or ()]
    chosen = _digest([*given, ascii([(x.name, x.sizes) for x in outcomes]).encode()])
    return _Cases(
        outcomes,
        {"choice of inputs": chosen, "--threads": str(threads)},
        lambda _: [(entry, workload) for entry in runs for workload in workloads(entry)],
        " and ".join(sorted({oracles[i].runtime_name(path) for i, path in paths.items()})),
        entries,
    )


def _model_runs(
    request: Request, manifest: Manifest, is_timing: bool
) -> dict[int, Sequence[tuple[Mapping[str, int], Inputs | None]]]:
    """For each entry that is chosen, its runs' sizes, and their inputs unless they are seeded."""
    if manifest.is_plain:
        request.refuse({"--kernel": request.kernels}, "a spec's kernels or models")
    chosen = {manifest.models.index(x): x for x in select_kernels(manifest.models, request.kernels)}
    if request.data is None:
        given = named_sizes((n for x in chosen.values() for n in x.given_ranges), request.sizes)
        if is_timing:
            return {i: [(sizes_at(record, 1 / 2, given), None)] for i, record in chosen.items()}
        count = request.runs or _RUNS
        return {i: [(s, None) for s in seeded_sizes(x, count, given)] for i, x in chosen.items()}
    if request.runs:
        raise Error("--runs counts seeded inputs, so it cannot go with --data")
    if request.sizes:
        raise Error("--data shows the sizes, so it cannot go with --size")
    if len(chosen) > 1:
        names = ", ".join(record.name for record in chosen.values())
        raise Error(f"--data is for one entry; choose it with --entry: {names}")
    (entry,) = chosen
    runs = ModelOracle(request.folder, manifest, entry).given_runs(request.data)
    return {entry: runs[:1] if is_timing else runs}


def _timed(
    manifest: Manifest, entry: int, sizes: Mapping[str, int], run: Inputs | None
) -> ModelWorkload:
    record = manifest.models[entry]
    if run is None:
        run = draw_inputs([replace(t, shape=t.resolve(sizes)) for t in record.every_input], {}, 0)
        if checks_data(manifest):  # 1 is a valid divisor, and an index into most tables
            run = [x if is_float(x.dtype) else np.ones_like(x) for x in run]
    return ModelWorkload(run, sizes=[*record.padded(sizes).values()])


def _digest(parts: Sequence[bytes]) -> str:
    return sha256(b"".join(parts)).hexdigest()[:8]


def _outcome(case: Outcome, result: Result) -> Outcome:
    fields = "status", "message", "error", "seconds", "median_seconds"
    return replace(case, **{name: getattr(result, name) for name in fields})


def _by_layer(case: Outcome, result: Result, records: Sequence[LayerRecord]) -> Outcome:
    message, details = case.message, result.details
    # The program says only which number it was at.
    if found := re.match(r"(.*) \(layer ([0-9]+)\)(?=\n|$)", message):
        message = f"{layer_title(records, int(found[2]))}: {found[1]}{message[found.end() :]}"
    errors = {i: inf if error == _INFINITE else error for i, error in details.layer_errors.items()}
    layers = [
        Outcome(
            layer.name,
            layer.summary,
            status="",
            error=errors.get(index),
            seconds=details.layer_seconds.get(index),
            operations=2 * known(layer.multiply_adds),
            bytes=known(layer.bytes_moved),
        )
        for index, layer in enumerate(records)
    ]
    return replace(
        case,
        message=message,
        error=inf if case.error == _INFINITE else case.error,
        operations=sum(layer.operations for layer in layers),
        bytes=sum(layer.bytes for layer in layers),
        layers=layers,
    )
