"""`python -m benchmarks models`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.models import host, neon, opencl
from benchmarks.models.subject import hub, public
from benchmarks.options import Carry, Device, Filter, Notes, Records, Results, Write, finish, select
from tilewright import Error

app = typer.Typer(no_args_is_help=True, help="Whole models, beside their runtimes.")

Folder = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, help="A folder of .onnx and .tflite models."),
]
Libraries = Annotated[
    Path | None,
    typer.Option(file_okay=False, help="Keep the built libraries here, and use those that are."),
]
Layers = Annotated[bool, typer.Option("--layers", help="Also list each of Tilewright's layers.")]


@app.command("host")
def host_table(
    only: Filter = "",
    folder: Folder = None,
    records: Records = None,
    libraries: Libraries = None,
    write: Write = False,
    notes: Notes = False,
) -> None:
    """This machine, on one thread and on two, beside LiteRT and ONNX Runtime."""
    if write and not folder:
        raise Error("--write replaces a whole table, so it needs the public models' --folder")
    subjects = select([*public(folder), *hub()], only, write)
    with _kept(libraries) as root:
        finish(host.run(subjects, root, records), write, notes)


@app.command("neon")
def neon_table(
    only: Filter = "",
    folder: Folder = None,
    records: Records = None,
    libraries: Libraries = None,
    write: Write = False,
    notes: Notes = False,
    layers: Layers = False,
) -> None:
    """Modelled Neoverse N1 cycles of the TFLite models, beside LiteRT."""
    subjects = [subject for subject in public(folder) if subject.is_tflite]
    if not subjects:
        raise Error("this needs a --folder that holds .tflite models")
    with _kept(libraries) as root:
        finish([neon.run(select(subjects, only, write), root, records, layers)], write, notes)


@app.command("opencl")
def opencl_table(
    only: Filter = "",
    records: Records = None,
    libraries: Libraries = None,
    write: Write = False,
    notes: Notes = False,
    layers: Layers = False,
    target: str = "opencl:nvidia",
    device: Device = "",
    carry: Carry = None,
    results: Results = None,
) -> None:
    """MobileNetV2 and ResNet-18 on an OpenCL device, beside cuDNN if PyTorch has it."""
    subjects = select([subject for subject in hub() if subject.name in opencl.MODELS], only, write)
    if results and not carry:
        raise Error("--results needs the --carry folder that they came from")
    with _kept(libraries) as root, _kept(carry) as folder:
        if results:
            text = results.read_text(encoding="utf-8-sig")
        else:
            opencl.export(subjects, target, folder, root, records)
            if carry:
                script = carry / "run_models.py"
                print(f"On the device's machine: python3 {script} [DEVICE] > results.json")
                return
            text = opencl.run(folder, device)
        finish([opencl.report(folder, text, layers)], write, notes)


@contextmanager
def _kept(folder: Path | None) -> Iterator[Path]:
    """The folder, or else a temporary one."""
    with TemporaryDirectory() as scratch:
        yield folder.absolute() if folder else Path(scratch)
