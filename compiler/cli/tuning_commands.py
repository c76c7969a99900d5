"""Declares `tune`, `report` and `records`."""

from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli.arguments import (
    Compiler,
    HostName,
    Kernels,
    RecordsPath,
    Sizes,
    SourcePath,
    TargetName,
)

app = typer.Typer()
records_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(records_app, name="records", help="Merge or prune files of tuning records.")


@app.command()
def tune(
    source: SourcePath,
    target: TargetName = "host",
    host: HostName = None,
    device: Annotated[
        list[str] | None,
        typer.Option(metavar="D", help="See `tilewright devices`. Repeat it to share the work."),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Per kernel, counting those already recorded. Default: 64, or no limit with --time.",
        ),
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(metavar="T", help="A budget for all kernels, such as 90s, 5m or 1.5h."),
    ] = None,
    records: RecordsPath = None,
    kernel: Kernels = None,
    size: Sizes = None,
    cc: Compiler = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to spread work over.")
    ] = None,
) -> None:
    """Find each kernel's fastest config, for `build` to use."""
    from tilewright.cli.tuning import read_request, run

    request = read_request(source, target, host, trials, time, records, kernel or [], size or [])
    raise typer.Exit(run(request, device or [], cc, scheduler))


@records_app.command()
def merge(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Tuning records.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="Keeps the trials that it has.")
    ],
) -> None:
    """Add the trials of several files to one."""
    from tilewright.cli.records import merge

    merge(files, out)


@records_app.command()
def prune(file: Annotated[Path, typer.Argument(metavar="FILE", help="Tuning records.")]) -> None:
    """Drop the trials that no build needs."""
    from tilewright.cli.records import prune

    prune(file)
