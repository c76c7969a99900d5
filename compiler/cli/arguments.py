"""The arguments and options that several commands declare."""

from pathlib import Path
from typing import Annotated

import typer

from tilewright.artifact.abi import MAX_THREADS


def load_plugins(files: list[Path] | None) -> set[Path]:
    if not files:
        return set()
    from tilewright.frontends import plugins  # which loads TVM

    return plugins.load_plugins(files)


SourcePath = Annotated[
    Path, typer.Argument(metavar="SOURCE", help="A TOML spec, or an .onnx or .tflite model.")
]
_PLUGIN_HELP = "A Python file that defines operators, which is run. Repeatable."
Plugins = Annotated[list[Path] | None, typer.Option(metavar="FILE", help=_PLUGIN_HELP)]
"""For `build`, where a fresh stamp runs none."""
LoadedPlugins = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help=_PLUGIN_HELP, callback=load_plugins)
]
"""These are run as they are parsed."""
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A built library.")]
TargetName = Annotated[
    str,
    typer.Option(
        "--target", "-t", metavar="T", help="See `tilewright targets`. `build` takes T,T,... too."
    ),
]
HostName = Annotated[
    str | None, typer.Option(metavar="T", help="The CPU that drives an OpenCL target.")
]
SystemName = Annotated[
    str | None,
    typer.Option(
        "--os", metavar="OS", help="linux, android, macos, ios, ios-simulator or windows."
    ),
]
RecordsPath = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Tuning records. Default: SOURCE's stem + .tuning.jsonl."),
]
DeviceNames = Annotated[
    list[str] | None,
    typer.Option(metavar="D", help="See `tilewright devices`. Repeat it to share the work."),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to spread work over.")
]
Compiler = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="A C compiler to use in place of Zig's.")
]
Sizes = Annotated[
    list[str] | None,
    typer.Option(
        "--size",
        metavar="NAME=N",
        help="A run-time size's value. Default: a middling one. Repeatable.",
    ),
]
Data = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A model's inputs, as an .npz. Default: seeded ones."),
]
Threads = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, max=MAX_THREADS, help="For a model on a CPU. Default: 1."),
]
Kernels = Annotated[
    list[str] | None,
    typer.Option("--kernel", "--entry", "-k", metavar="NAME", help="Only this one. Repeatable."),
]
