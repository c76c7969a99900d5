"""The `tilewright` command. Each command imports its own needs, so that `--help` is quick."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli import tuning_commands
from tilewright.cli.arguments import (
    Compiler,
    DeviceNames,
    Folder,
    HostName,
    Inputs,
    Kernels,
    RecordsPath,
    Scheduler,
    Sizes,
    SourcePath,
    TargetName,
)
from tilewright.errors import Error

app = typer.Typer(
    help="Compiles neural-network kernels ahead of time into a small C library.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.add_typer(tuning_commands.app)


@app.command()
def build(
    source: SourcePath,
    target: TargetName = "host",
    host: HostName = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="Default: generated/NAME.")
    ] = None,
    records: RecordsPath = None,
    cc: Compiler = None,
    inputs: Inputs = None,
) -> None:
    """Build a C library from a spec or a model."""
    from tilewright.cli.building import run

    run(source, target, host, out, records, cc, inputs)


@app.command()
def verify(
    folder: Folder,
    device: DeviceNames = None,
    kernel: Kernels = None,
    size: Sizes = None,
    cc: Compiler = None,
    scheduler: Scheduler = None,
) -> None:
    """Check a built library against the references."""
    from tilewright.cli.measuring import Request, verify

    raise typer.Exit(verify(Request(folder, device or [], scheduler, kernel or [], size or [], cc)))


@app.command()
def bench(
    folder: Folder,
    device: DeviceNames = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    kernel: Kernels = None,
    size: Sizes = None,
    cc: Compiler = None,
    scheduler: Scheduler = None,
) -> None:
    """Check and time a built library."""
    from tilewright.cli.measuring import Request, bench

    request = Request(folder, device or [], scheduler, kernel or [], size or [], cc)
    raise typer.Exit(bench(request, as_json))


@app.command()
def explain(
    source: SourcePath,
    target: TargetName = "host",
    records: RecordsPath = None,
    kernel: Kernels = None,
    brief: Annotated[bool, typer.Option("--brief", help="Leave out the TIR and code.")] = False,
    inputs: Inputs = None,
) -> None:
    """Show each kernel's config, window, TIR and code, or a model's layers and memory."""
    from tilewright.cli.explaining import run

    run(source, target, records, kernel or [], brief, inputs)


@app.command()
def targets() -> None:
    """List what --target accepts."""
    from tilewright.cli.lists import targets

    targets()


@app.command()
def devices() -> None:
    """List what --device accepts on this machine."""
    from tilewright.cli.lists import devices

    devices()


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names need not suit the locale
    try:
        app(arguments, prog_name="tilewright")
    except (Error, OSError, MemoryError) as error:
        print(f"tilewright: {error}", file=sys.stderr)
        sys.exit(2)
