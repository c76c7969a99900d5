"""The command line: one command for each table."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks import footprint, fresh, host, neon, opencl, opencl_suite, suite
from benchmarks.case import Case
from benchmarks.table import Report
from benchmarks.tuning import commands as tuning
from tilewright import Error

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.add_typer(tuning.app, name="tuning")

Filter = Annotated[
    str, typer.Argument(help="Only the cases whose names match this regular expression.")
]
Records = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="Tuning records to build with.")
]
Write = Annotated[bool, typer.Option("--write", help="Put the figures and chart into docs/.")]
Notes = Annotated[
    bool, typer.Option("--notes", help="Say which method each peer used, or why it has no time.")
]
Fresh = Annotated[
    int | None,
    typer.Option("--fresh", metavar="SEED", min=0, help="Also run untuned shapes from this seed."),
]
Count = Annotated[int, typer.Option(min=1, max=500, help="How many shapes --fresh draws.")]
FRESH_COUNT = 26


@app.command("neon")
def neon_table(
    only: Filter = "",
    records: Records = None,
    write: Write = False,
    notes: Notes = False,
    seed: Fresh = None,
    count: Count = FRESH_COUNT,
    profile: Annotated[int, typer.Option(min=0, help="List each side's N costliest blocks.")] = 0,
) -> None:
    """Modelled Neoverse N1 cycles, beside ACL and LiteRT."""
    cases = _select(_cpu_cases(seed, count), only, write)
    _finish([neon.run(cases, records, profile)], write, notes)


@app.command("host")
def host_table(
    only: Filter = "",
    records: Records = None,
    write: Write = False,
    notes: Notes = False,
    seed: Fresh = None,
    count: Count = FRESH_COUNT,
) -> None:
    """This machine, on one thread and on all cores, beside LiteRT, ONNX Runtime and OpenBLAS."""
    _finish(host.run(_select(_cpu_cases(seed, count), only, write), records), write, notes)


@app.command("opencl")
def opencl_table(
    only: Filter = "",
    records: Records = None,
    write: Write = False,
    notes: Notes = False,
    seed: Fresh = None,
    count: Count = FRESH_COUNT,
    target: str = "opencl:nvidia",
    device: Annotated[str, typer.Option(help="A local device's type, or a part of its name.")] = "",
    carry: Annotated[
        Path | None, typer.Option(help="Run nothing, and write a folder for another machine.")
    ] = None,
    results: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Read what the --carry folder printed."),
    ] = None,
) -> None:
    """An OpenCL device, beside CLBlast, its floor and, if PyTorch has them, cuBLAS and cuDNN."""
    cases = _select(opencl_suite.with_fresh(seed, count), only, write)
    if results:
        if not carry:
            raise Error("--results needs the --carry folder that they came from")
        report = opencl.report(carry, results.read_text(encoding="utf-8-sig"), write)
    elif carry:
        opencl.export(cases, target, carry, records)
        print(f"On the device's machine: python3 {carry / 'run.py'} [DEVICE] > results.json")
        return
    else:
        with TemporaryDirectory() as scratch:
            opencl.export(cases, target, Path(scratch), records)
            report = opencl.report(Path(scratch), opencl.run(Path(scratch), device), write)
    _finish([report], write, notes)


@app.command("footprint")
def footprint_table(only: Filter = "", write: Write = False) -> None:
    """Build time and size of one-kernel libraries."""
    _finish([footprint.run(_select(suite.FOOTPRINT, only, write))], write, notes=False)


def _cpu_cases(seed: int | None, count: int) -> list[Case]:
    return suite.CPU if seed is None else [*suite.CPU, *fresh.draw(seed, count, suite.CPU)]


def _select(cases: Sequence[Case], only: str, write: bool) -> list[Case]:
    if only and write:
        raise Error("--write replaces a whole table, so it takes no filter")
    try:
        chosen = [case for case in cases if re.search(only, case.name, re.IGNORECASE)]
    except re.error as error:
        raise Error(f"the filter {only!r} is not a regular expression: {error}") from None
    if not chosen:
        raise Error("\n  ".join([f"no case matches {only!r}; they are:", *(c.name for c in cases)]))
    return chosen


def _finish(reports: Sequence[Report], write: bool, notes: bool) -> None:
    for report in reports:
        print(f"# {report.title}", report.markdown(), sep="\n\n", end="\n\n")
        if notes:
            print(*report.notes, "", sep="\n")
    if failures := [failure for report in reports for failure in report.failures]:
        sys.exit("\n".join(["Tilewright failed:", *failures]))
    if write:
        for report in reports:
            report.write_docs()


if __name__ == "__main__":
    try:
        app(prog_name="python -m benchmarks")
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
