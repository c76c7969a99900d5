"""The commands `tune`, `report` and `records`."""

from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli.arguments import (
    Compiler,
    DeviceNames,
    HostName,
    Kernels,
    LoadedPlugins,
    RecordsPath,
    Scheduler,
    Sizes,
    SourcePath,
    SystemName,
    TargetName,
)
from tilewright.cli.options import with_model_options
from tilewright.errors import Error
from tilewright.options import NO_OPTIONS, ModelOptions

app = typer.Typer()
records_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(records_app, name="records", help="Merge or prune files of tuning records.")


@app.command()
@with_model_options
def tune(
    source: SourcePath,
    target: TargetName = "host",
    host: HostName = None,
    system: SystemName = None,
    device: DeviceNames = None,
    trials: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Per kernel, with those already recorded. Default: 64, or no limit with --time.",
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
    scheduler: Scheduler = None,
    options: ModelOptions = NO_OPTIONS,
    plugin: LoadedPlugins = None,
) -> None:
    """Find each kernel's fastest config, for `build` to use."""
    from tilewright.api import tuning_request
    from tilewright.cli.tuning import run

    choices = kernel or [], size or [], options
    request = tuning_request(source, target, host, trials, time, records, *choices, system)
    raise typer.Exit(run(request, device or [], cc, scheduler))


@app.command()
@with_model_options
def report(
    source: SourcePath,
    target: TargetName = "host",
    records: RecordsPath = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="FILE", help="Default: SOURCE's stem + .tuning.html."),
    ] = None,
    peak: Annotated[
        float | None, typer.Option(metavar="GOPS", help="The device's Gop/s, for the roofline.")
    ] = None,
    bandwidth: Annotated[
        float | None, typer.Option(metavar="GBS", help="The device's GB/s, for the roofline.")
    ] = None,
    options: ModelOptions = NO_OPTIONS,
    plugin: LoadedPlugins = None,
) -> None:
    """Write one HTML page on how the tuning went."""
    from tilewright.frontends import read_module
    from tilewright.pipeline import tunable_nodes
    from tilewright.refusals import bad_value
    from tilewright.targets import resolve_target
    from tilewright.tuning.records import default_records_path
    from tilewright.tuning.report import write_report

    for option, rate in ("--peak", peak), ("--bandwidth", bandwidth):
        if rate is not None and not 0.001 <= rate <= 1e7:
            raise Error(bad_value(option, rate, "0.001 to 10000000, in 10^9 a second"))
    module, beside = read_module(source, options), default_records_path(source)
    out, processor = out or beside.with_suffix(".html"), resolve_target(target)
    nodes = tunable_nodes(module, processor)
    write_report(module.name, nodes, processor, records or beside, out, peak, bandwidth)
    print(f"Wrote {out}")


@records_app.command()
def merge(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Tuning records.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="Keeps the trials that it has.")
    ],
) -> None:
    """Add the trials of several files to one."""
    from tilewright.tuning import upkeep

    added, unreadable = upkeep.merge(files, out)
    skipped = f", and skipped {unreadable} unreadable line(s)" if unreadable else ""
    print(f"Added {added} trial(s) to {out}{skipped}")


@records_app.command()
def prune(file: Annotated[Path, typer.Argument(metavar="FILE", help="Tuning records.")]) -> None:
    """Drop the trials that no build needs."""
    from tilewright.tuning import upkeep

    before, after = upkeep.prune(file)
    print(f"Kept {after} of {before} line(s) in {file}")
