"""Declares `tune`, `report` and `records`."""

from typing import Annotated

import typer

from tilewright.cli.arguments import (
    Compiler,
    DeviceName,
    Kernels,
    RecordsPath,
    Sizes,
    SourcePath,
    TargetName,
)

app = typer.Typer()


@app.command()
def tune(
    source: SourcePath,
    target: TargetName = "host",
    device: DeviceName = None,
    trials: Annotated[
        int, typer.Option(min=1, metavar="N", help="Per kernel, counting those already recorded.")
    ] = 64,
    records: RecordsPath = None,
    kernel: Kernels = None,
    size: Sizes = None,
    cc: Compiler = None,
) -> None:
    """Find each kernel's fastest config, for `build` to use."""
    from tilewright.cli.tuning import run

    raise typer.Exit(run(source, target, device, trials, records, kernel or [], size or [], cc))
