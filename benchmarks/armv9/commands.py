"""`python -m benchmarks armv9`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.armv9 import kernels, models, sve
from benchmarks.models import large, neon, zoo
from benchmarks.models.commands import Folder, Large, Layers
from benchmarks.models.ours import Builder
from benchmarks.models.subject import from_zoo, public, readable
from benchmarks.options import Filter, Write, finish, select
from tilewright import Error

app = typer.Typer(no_args_is_help=True, help="SME and bfloat16, in counts and modelled cycles.")

Qemu = Annotated[
    Path, typer.Option(exists=True, dir_okay=False, help="A QEMU with both SME2 and plugins.")
]


@app.command("kernels")
def kernel_table(qemu: Qemu, only: Filter = "", write: Write = False) -> None:
    """Large GEMMs against their modelled peaks."""
    finish([kernels.run(select(kernels.CASES, only, write), qemu)], write, notes=False)


@app.command("sve")
def sve_table(write: Write = False) -> None:
    """SVE's modelled rates beside NEON's, on the one core where it is wider."""
    finish([sve.run()], write, notes=False)


@app.command("models")
def model_table(
    qemu: Qemu,
    only: Filter = "",
    folder: Folder = None,
    write: Write = False,
    layers: Layers = False,
    are_large: Large = False,
) -> None:
    """Executed instructions, beside ONNX Runtime and LiteRT with KleidiAI."""
    if write and are_large:
        raise Error("--write is for the usual models, so it takes no --large")
    subjects = large.calls(folder) if are_large else [*from_zoo(zoo.suite(folder)), *public(folder)]
    subjects = readable(select(subjects, only, write), by_runtime=True)
    entries = neon.entries(subjects, ["float32", "int8"])
    with TemporaryDirectory() as root:
        finish([models.run(entries, Builder(Path(root)), qemu, layers)], write, notes=False)
