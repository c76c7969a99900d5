"""The `tilewright` command. Each command imports its own needs, so that `--help` is quick."""

import atexit
import gc
import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from tilewright.caches import cache_variables, mesa_folder
from tilewright.cli import tuning_commands
from tilewright.cli.arguments import (
    Compiler,
    Data,
    DeviceNames,
    Folder,
    HostName,
    Kernels,
    LoadedPlugins,
    Plugins,
    RecordsPath,
    Scheduler,
    Sizes,
    SourcePath,
    SystemName,
    TargetName,
    Threads,
    load_plugins,
)
from tilewright.cli.options import with_model_options
from tilewright.errors import Error
from tilewright.options import NO_OPTIONS, ModelOptions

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
@with_model_options
def build(
    source: SourcePath,
    target: TargetName = "host",
    host: HostName = None,
    system: SystemName = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="Default: generated/NAME.")
    ] = None,
    records: RecordsPath = None,
    cc: Compiler = None,
    options: ModelOptions = NO_OPTIONS,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The prefix of its files and symbols."),
    ] = None,
    stamp: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Note the build here, and skip it until a file changes."),
    ] = None,
    plugin: Plugins = None,
) -> None:
    """Build a C library from a spec or a model."""
    from tilewright.cli.stamp import Stamp

    request = source, target, host, out, records, cc, options, name, system
    last = Stamp(stamp, (*request, plugin)) if stamp else None
    if not (last and last.is_fresh()):
        from tilewright.builds import Request
        from tilewright.cli.building import run

        run(Request(*request), load_plugins(plugin), last)


@app.command()
def verify(
    folder: Folder,
    device: DeviceNames = None,
    kernel: Kernels = None,
    size: Sizes = None,
    cc: Compiler = None,
    scheduler: Scheduler = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The model, if it is not found by its name.")
    ] = None,
    data: Data = None,
    runs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=1000, help="A model's seeded inputs. Default: 3."),
    ] = None,
    threads: Threads = None,
    plugin: LoadedPlugins = None,
) -> None:
    """Check a built library against the references, or a model against its own runtime."""
    from tilewright.cli.measuring import verify
    from tilewright.measure.built import Request

    choices = kernel or [], size or [], data, threads, model, runs
    raise typer.Exit(verify(Request(folder, device or [], scheduler, cc, *choices)))


@app.command()
def bench(
    folder: Folder,
    device: DeviceNames = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    kernel: Kernels = None,
    size: Sizes = None,
    cc: Compiler = None,
    scheduler: Scheduler = None,
    data: Data = None,
    threads: Threads = None,
    beside: Annotated[
        str | None,
        typer.Option(metavar="model[:NAME]", help="Also show this simulator's times."),
    ] = None,
    plugin: LoadedPlugins = None,
) -> None:
    """Check and time a built library's kernels, or a model and its layers."""
    from tilewright.cli.measuring import bench
    from tilewright.measure.built import Request

    choices = kernel or [], size or [], data, threads
    request = Request(folder, device or [], scheduler, cc, *choices, beside=beside)
    raise typer.Exit(bench(request, as_json))


@app.command()
@with_model_options
def explain(
    source: SourcePath,
    target: TargetName = "host",
    system: SystemName = None,
    records: RecordsPath = None,
    kernel: Kernels = None,
    brief: Annotated[bool, typer.Option("--brief", help="Leave out the TIR and code.")] = False,
    options: ModelOptions = NO_OPTIONS,
    plugin: LoadedPlugins = None,
) -> None:
    """Show each kernel's config, window, TIR and code, or a model's layers and memory."""
    from tilewright.cli.explaining import run

    run(source, target, system, records, kernel or [], brief, options)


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


@app.command()
def doctor() -> None:
    """Say what this machine lacks, and how to get it. Fails only if nothing can be built."""
    from tilewright.cli.doctor import run

    raise typer.Exit(run())


@app.command()
def fetch_mesa() -> None:
    """Download the Mali and Adreno compilers that --device model needs for OpenCL."""
    from tilewright.measure.simulator.gpu import mesa

    print(f"Mesa {mesa.fetch()} is in {mesa_folder()}")


@app.command()
def fetch_qemu() -> None:
    """Download the QEMU that runs code for SME, unless the installed one does."""
    from tilewright.measure.simulator import qemu

    print(f"SME runs on {qemu.fetch()}")


@app.command()
def cmake_dir() -> None:
    """Print the folder of the CMake package, for Tilewright_DIR."""
    from importlib.resources import files

    print(files("tilewright.templates") / "cmake")


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"tilewright: warning: {message}", file=sys.stderr)


def _quicken_imports() -> None:
    """Saves about 0.7 s of each command that loads the compiler."""
    # TVM's Python hooks for CUDA and the like, and its distributed runtime, whose import always
    # fails. Each raises a C++ error on the way, and the first one's backtrace takes 0.3 s.
    os.environ.setdefault("TVM_DEVICE_BACKEND_AUTOLOAD", "0")
    sys.modules["tvm.runtime.disco"] = None  # type: ignore[assignment]
    # Imports make objects that last, which the collector would walk again and again, and at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    if "tvm" not in sys.modules:
        _quicken_imports()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names need not suit the locale
    try:
        os.environ.update(cache_variables())
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="tilewright")
    except (Error, OSError, MemoryError) as error:
        print(f"tilewright: {error}", file=sys.stderr)
        sys.exit(2)
