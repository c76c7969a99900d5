"""`tilewright verify` and `tilewright bench`. Each returns its exit status."""

import json
import sys
from dataclasses import replace

from tilewright.cli.bundles import ask_for_results
from tilewright.cli.display import print_table, terminal
from tilewright.errors import Error
from tilewright.frontends.models import quoted
from tilewright.measure.built import TIMING, BuiltLibrary, Request
from tilewright.measure.report import NOT_REACHED, Outcome, Report
from tilewright.text import assignments, duration, number

_MOST_NAME = 40  # characters in a table; converters join many names into one


def verify(request: Request) -> int:
    with terminal() as listener:
        report = BuiltLibrary(request).measure(listener)
    cases = report.cases
    passed = f"{sum(case.status == 'ok' for case in cases)} of {len(cases)}"
    if _has_results(report) and report.manifest.model:
        headings = ["run", "result", ">layers compared", ">worst layer's error", ">outputs' error"]
        names = (
            c.name.removeprefix("run ") + f" {assignments(c.sizes)}" * bool(c.sizes) for c in cases
        )
        print_table(
            headings, [(n, c.status, *_errors(c)) for n, c in zip(names, cases, strict=True)]
        )
        agreement = f"{passed} runs agree with {report.runtime} on {_setting(report)}"
        print(*report.notes, agreement, sep="\n")
    elif _has_results(report):
        rows = [(c.name, assignments(c.sizes), c.status, number(c.error, ".1e")) for c in cases]
        print_table(["kernel", "sizes", "result", ">relative error"], rows)
        print(f"{passed} checks passed on {report.device}")
    return _finish(report)


def bench(request: Request, as_json: bool) -> int:
    with terminal() as listener:
        report = BuiltLibrary(request, TIMING).measure(listener)
    threads, manifest = request.threads or 1, report.manifest
    is_cpu = not manifest.target.gpu
    warm = [] if report.is_modelled else ["warm caches"]
    if _has_results(report) and as_json:
        print(json.dumps(_document(report, threads), indent=2))
    elif manifest.model and (timed := [case for case in report.cases if case.seconds]):
        for case in timed:
            if not manifest.is_plain:
                print(f"{case.name} {assignments(case.sizes)}".strip())
            _print_layers(case, report)
        sharing = f", {threads} thread{'s' * (threads > 1)}" * is_cpu
        print(f"On {_setting(report)}{sharing}", *warm, sep=", with ")
    elif _has_results(report) and not manifest.model:
        rows = [(c.name, assignments(c.sizes), c.status, *_speeds(c, report)) for c in report.cases]
        print_table(["kernel", "sizes", "result", *_speed_headings("best", report)], rows)
        conditions = " and ".join([*warm, "packed weights"])
        print(f"On {report.device}{', one thread' * is_cpu}, with {conditions}")
    if report.beside and not as_json:
        print(f"Beside {report.beside}")
    return _finish(report)


def _has_results(report: Report) -> bool:
    return any(case.status != NOT_REACHED for case in report.cases)


def _finish(report: Report) -> int:
    """Prints the failures, and gives the exit status."""
    status = ask_for_results(report.waiting) if report.waiting else 0
    for case in report.cases:
        if case.status not in ("ok", NOT_REACHED):
            label, status = f"{case.name} {assignments(case.sizes)}".strip(), 1
            print(f"{label}: {case.status}: {case.message}", file=sys.stderr)
    if report.lost:
        raise Error(report.lost)
    return status


def _setting(report: Report) -> str:
    has_variants = len(report.manifest.variants) > 1
    return report.device + f", with the code for {report.target}" * has_variants


def _errors(run: Outcome) -> list[str]:
    errors = [layer.error for layer in run.layers if layer.error is not None]
    figures = (number(x, ".1e" if x else "g") for x in (max(errors, default=None), run.error))
    return [f"{len(errors)} of {len(run.layers)}" if run.layers else "-", *figures]


def _document(report: Report, threads: int) -> dict[str, object]:
    def fields(outcome: Outcome, names: str) -> dict[str, object]:
        names += " modelled_seconds" * bool(report.beside)
        return {name: getattr(outcome, name) for name in names.split()}

    head = {"library": report.manifest.name, "target": report.target, "device": report.device}
    document: dict[str, object] = {**head, "is_modelled": report.is_modelled}
    if report.beside:
        document["beside"] = report.beside
    if not report.manifest.model:
        names = "name op sizes status message error seconds median_seconds operations bytes"
        return document | {"kernels": [fields(case, names) for case in report.cases]}

    def layers(run: Outcome) -> list[dict[str, object]]:
        return [
            {"name": layer.name, "summary": layer.op, **fields(layer, "seconds operations bytes")}
            for layer in run.layers
        ]

    names = "sizes " * (not report.manifest.is_plain) + "status message seconds median_seconds"
    runs = {run.name: {**fields(run, names), "layers": layers(run)} for run in report.cases}
    several = {"entries": runs} if len(report.manifest.models) > 1 else None
    return document | {"threads": threads, **(several or runs.popitem()[1])}


def _speed_headings(time: str, report: Report) -> list[str]:
    is_modelled = report.is_modelled
    times = ("time", "cycles") if is_modelled else (time, "median")
    own = [f">{'modelled ' * is_modelled}{heading}" for heading in (*times, "Gop/s", "GB/s")]
    return own + [">modelled", f">{times[0]} / modelled"] * bool(report.beside)


def _speeds(case: Outcome, report: Report) -> list[str]:
    if (seconds := case.seconds) is None:
        return ["-"] * len(_speed_headings("", report))
    hertz, modelled = report.modelled_hertz, case.modelled_seconds
    median = duration(case.median_seconds) if case.median_seconds else ""
    rates = ((seconds and work / seconds / 1e9) or None for work in (case.operations, case.bytes))
    second = f"{seconds * hertz:.0f}" if hertz else median
    own = [duration(seconds), second, *(number(rate, ".1f") for rate in rates)]
    beside = [duration(modelled), f"{seconds / modelled:.2f}"] if modelled else ["-", "-"]
    return own + beside * bool(report.beside)


def _print_layers(run: Outcome, report: Report) -> None:
    total, whole = sum(x.seconds or 0 for x in run.layers), replace(run, median_seconds=None)
    rows: list[tuple[object, ...]] = [
        (i, _shortened(x.name), x.op, f"{(x.seconds or 0) / total:.1%}", *_speeds(x, report))
        for i, x in enumerate(run.layers)
    ]
    summed = replace(whole, seconds=total)
    rows.append(("", "", "all layers", "100.0%", *_speeds(summed, report)))
    rows.append(("", "", "a whole run", "", *_speeds(whole, report)))
    headings = _speed_headings("time", report)
    print_table([">layer", "result", "computes", ">share", *headings], rows)
    if not report.is_modelled:
        print(f"A whole run: best {duration(run.seconds)}, median {duration(run.median_seconds)}")


def _shortened(name: str) -> str:
    text = quoted(name[-_MOST_NAME:])[1:-1]
    return "..." * (len(name) > _MOST_NAME) + text
