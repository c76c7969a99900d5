"""`python -m benchmarks models`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.models import host, large, neon, opencl, scaling, zoo
from benchmarks.models.ours import Builder
from benchmarks.models.subject import Subject, from_zoo, public, readable
from benchmarks.options import (
    Carry,
    Device,
    Filter,
    Fresh,
    Notes,
    Records,
    Results,
    Write,
    finish,
    select,
)
from tilewright import Error
from tilewright.measure.simulator import CORE, CORES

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
Large = Annotated[
    bool, typer.Option("--large", help="Text, speech and large vision models, instead.")
]


@app.command("host")
def host_table(
    only: Filter = "",
    folder: Folder = None,
    seed: Fresh = None,
    records: Records = None,
    libraries: Libraries = None,
    write: Write = False,
    notes: Notes = False,
    are_large: Large = False,
) -> None:
    """This machine, on one thread and on two, beside LiteRT, ONNX Runtime and OpenVINO."""
    subjects = [*_subjects(folder, seed, write), *from_zoo(zoo.FULL_SIZE)]
    subjects = large.calls(folder) if are_large else subjects
    with _kept(libraries) as root:
        chosen = readable(select(subjects, only, write), by_runtime=True)
        finish(host.run(chosen, Builder(root, records), are_large), write, notes)


@app.command("neon")
def neon_table(
    only: Filter = "",
    folder: Folder = None,
    seed: Fresh = None,
    core: Annotated[str, typer.Option(help=f"One of {', '.join(CORES)}.")] = CORE,
    precision: Annotated[
        list[str] | None, typer.Option(help=f"Only {' or '.join(neon.PRECISIONS)}. Repeatable.")
    ] = None,
    data: Annotated[
        bool, typer.Option("--data", help="Build float16 with the calibration pictures.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Also verify Tilewright layer by layer.")
    ] = False,
    jobs: Annotated[int, typer.Option(min=1, help="How many programs to run at once.")] = 1,
    records: Records = None,
    libraries: Libraries = None,
    write: Write = False,
    notes: Notes = False,
    layers: Layers = False,
    are_large: Large = False,
) -> None:
    """Modelled cycles, beside MNN, ncnn, ONNX Runtime and LiteRT."""
    for given, accepted in ([core], CORES), (precision or [], neon.PRECISIONS):
        if unknown := [name for name in given if name not in accepted]:
            raise Error(f"{unknown[0]} is not one of {', '.join(accepted)}")
    if write and precision:
        raise Error("--write replaces a whole table, so it takes no --precision")
    subjects = _subjects(folder, seed, write)
    if are_large:
        subjects = [call for call in large.calls(folder) if only or not call.is_slow_to_model]
        precision = precision or ["float32", "int8"]
    subjects = readable(select(subjects, only, write), by_runtime=True)
    if write and core != CORE:
        subjects = [x for x in subjects if x.name.removesuffix("_int8") in neon.ON_OTHER_CORES]
    if not (entries := neon.entries(subjects, precision or neon.PRECISIONS)):
        raise Error("none of these models runs at that precision")
    with _kept(libraries) as root:
        settings = neon.Settings(core, jobs, layers, verify, are_large)
        finish([neon.run(entries, Builder(root, records, data), settings)], write, notes)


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
    subjects = select(from_zoo(x for x in zoo.FULL_SIZE if x.name in opencl.MODELS), only, write)
    if results and not carry:
        raise Error("--results needs the --carry folder that they came from")
    with _kept(libraries) as root, _kept(carry) as folder:
        if results:
            text = results.read_text(encoding="utf-8-sig")
        else:
            opencl.export(subjects, target, folder, Builder(root, records))
            if carry:
                script = carry / "run_models.py"
                print(f"On the device's machine: python3 {script} [DEVICE] > results.json")
                return
            text = opencl.run(folder, device)
        finish([opencl.report(folder, text, layers)], write, notes)


def _subjects(folder: Path | None, seed: int | None, write: bool) -> list[Subject]:
    if write and not folder:
        raise Error("--write replaces a whole table, so it needs the public models' --folder")
    drawn = [] if seed is None else from_zoo(zoo.fresh(seed), is_fresh=True)
    return [*from_zoo(zoo.suite(folder)), *public(folder), *drawn]


@app.command("scaling")
def scaling_table(
    only: Filter = "",
    folder: Folder = None,
    libraries: Libraries = None,
    write: Write = False,
    target: str = "host",
    carry: Carry = None,
    results: Results = None,
) -> None:
    """Four threads against one: on equal cores, and with one of them slow."""
    if results:
        finish([scaling.report(results.read_text(encoding="utf-8-sig"))], write, notes=False)
        return
    subjects = readable(select(_subjects(folder, None, write=False), only, write=False))
    with _kept(libraries) as root, _kept(carry) as kept:
        scaling.export(subjects, target, kept, Builder(root))
        if carry:
            print(f"On the machine with the cores: python3 {carry / scaling.SCRIPT} > results.json")
        else:
            finish([scaling.report(scaling.run(kept))], write, notes=False)


@contextmanager
def _kept(folder: Path | None) -> Iterator[Path]:
    """The folder, or else a temporary one."""
    with TemporaryDirectory() as scratch:
        yield folder.absolute() if folder else Path(scratch)
