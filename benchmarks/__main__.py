"""The command line: one command for each table."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer

from benchmarks import (
    footprint,
    frames,
    fresh,
    host,
    mobile,
    mobile_suite,
    neon,
    opencl,
    opencl_suite,
    suite,
)
from benchmarks.armv9 import commands as armv9
from benchmarks.case import Case
from benchmarks.models import commands as models
from benchmarks.operators import tables
from benchmarks.operators.layers import layers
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
from benchmarks.peers.mali import GPUS
from benchmarks.tuning import commands as tuning
from tilewright import Error
from tilewright.targets.simulated_gpus import SIMULATED_GPUS

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.add_typer(tuning.app, name="tuning")
app.add_typer(armv9.app, name="armv9")
app.add_typer(models.app, name="models")

Count = Annotated[int, typer.Option(min=1, max=500, help="How many shapes --fresh draws.")]
Profile = Annotated[int, typer.Option(min=0, help="List each side's N costliest blocks.")]
FRESH_COUNT = 26


@app.command("neon")
def neon_table(
    only: Filter = "",
    records: Records = None,
    write: Write = False,
    notes: Notes = False,
    seed: Fresh = None,
    count: Count = FRESH_COUNT,
    profile: Profile = 0,
) -> None:
    """Modelled Neoverse N1 cycles, beside ACL, LiteRT and ONNX Runtime."""
    cases = select(_cpu_cases(seed, count), only, write)
    finish([neon.run(cases, records, profile)], write, notes)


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
    finish(host.run(select(_cpu_cases(seed, count), only, write), records), write, notes)


@app.command("opencl")
def opencl_table(
    only: Filter = "",
    records: Records = None,
    write: Write = False,
    notes: Notes = False,
    seed: Fresh = None,
    count: Count = FRESH_COUNT,
    target: str = "opencl:nvidia",
    device: Device = "",
    carry: Carry = None,
    results: Results = None,
) -> None:
    """An OpenCL device, beside CLBlast, its roofline and, if PyTorch has them, cuBLAS and cuDNN."""
    cases = select(opencl_suite.with_fresh(seed, count), only, write)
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
    finish([report], write, notes)


@app.command("mobile")
def mobile_table(
    only: Filter = "",
    records: Records = None,
    write: Write = False,
    notes: Notes = False,
    gpu: Annotated[str, typer.Option(help="Only this one of the modelled Malis.")] = "",
    device: Device = "",
    check: Annotated[bool, typer.Option(help="Check our outputs on --device.")] = True,
    carry: Carry = None,
    cpu: Annotated[str, typer.Option("--host", help="With --carry: the CPU there.")] = "aarch64",
    cc: Annotated[str | None, typer.Option(help="With --carry: the NDK's, for Android.")] = None,
) -> None:
    """Modelled cycles on Mali-G57 and Mali-G610, beside ACL's and CLBlast's kernels."""
    cases = select(mobile_suite.CASES, only, write)
    if gpu not in ("", *GPUS):
        raise Error(f"--gpu is {gpu!r}; accepted: {', '.join(GPUS)}")
    if carry:
        if write or not gpu:
            raise Error("--carry needs --gpu, and takes no --write")
        raise typer.Exit(mobile.carry(cases, SIMULATED_GPUS[gpu], carry, records, cpu, cc))
    if write and not check:
        raise Error("--write takes only figures whose outputs were checked")
    gpus = [SIMULATED_GPUS[name] for name in GPUS if gpu in ("", name)]
    finish([mobile.run(cases, x, records, device if check else None) for x in gpus], write, notes)


@app.command("frames")
def frames_table(only: Filter = "", write: Write = False, notes: Notes = False) -> None:
    """From a camera's frame to a model's input on this machine, beside OpenCV."""
    finish([frames.run(select(frames.CASES, only, write))], write, notes)


@app.command("operators")
def operators_table(
    where: Literal["host", "neon"],
    only: Filter = "",
    write: Write = False,
    notes: Notes = False,
    profile: Profile = 0,
) -> None:
    """A small and a large model of each operator, beside ONNX Runtime and LiteRT."""
    with TemporaryDirectory() as scratch:
        chosen = select([*layers(Path(scratch))], only, write)
        report = tables.on_host(chosen) if where == "host" else tables.on_neon(chosen, profile)
    finish([report], write, notes)


@app.command("footprint")
def footprint_table(only: Filter = "", write: Write = False) -> None:
    """Build time and size of one-kernel libraries."""
    finish([footprint.run(select(suite.FOOTPRINT, only, write))], write, notes=False)


def _cpu_cases(seed: int | None, count: int) -> list[Case]:
    return suite.CPU if seed is None else [*suite.CPU, *fresh.draw(seed, count, suite.CPU)]


if __name__ == "__main__":
    try:
        app(prog_name="python -m benchmarks")
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
