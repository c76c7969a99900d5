"""Generates and links the programs that run on a device."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tilewright.emit.render import render
from tilewright.emit.toolchain import Toolchain
from tilewright.measure import plan
from tilewright.measure.model import BEGIN, END
from tilewright.targets import Target, host_cpu

PROGRAM_FILE = "measure"


def link_measuring_program(
    library: Path, name: str, target: Target, output: Path, cc: str | None = None
) -> None:
    """Links the program with the library `name` that was built in the folder `library`."""
    source = render(
        "measure/measure.c.j2",
        p=name,
        P=name.upper(),
        **_facts(target),
        records={
            record.__name__: {
                _camel_case(field): "double" if kind is float else "int64_t"
                for field, kind in record.__annotations__.items()
            }
            for record in plan.RECORDS
        },
        enums=[[_camel_case(f"k_{member.name}") for member in enum] for enum in plan.ENUMS],
        scramble_rounds=plan.SCRAMBLE_ROUNDS,
        plan_file=plan.PLAN_FILE,
        output_file=plan.OUTPUT_FILE,
        trace_begin=BEGIN,
        trace_end=END,
    )
    _link(source, target, output, cc, [library / "lib" / f"lib{name}.a"], [library / "include"])


def link_device_lister(target: Target, output: Path, cc: str | None = None) -> None:
    _link(render("measure/devices.c.j2", **_facts(target)), target, output, cc, [], [])


def _facts(target: Target) -> dict[str, object]:
    return {"opencl": target.gpu is not None, "arch": target.cpu.arch}


def _camel_case(name: str) -> str:
    first, *rest = name.lower().split("_")
    return first + "".join(map(str.title, rest))


def _link(
    source: str,
    target: Target,
    output: Path,
    cc: str | None,
    archives: list[Path],
    include: list[Path],
) -> None:
    # A static program needs no foreign C library to run here, but cannot load OpenCL.
    static = target.gpu is None and target.cpu.arch != host_cpu().arch
    with TemporaryDirectory(prefix="tilewright-") as scratch:
        path = Path(scratch, "measure.c")
        path.write_text(source)
        Toolchain(target.cpu, cc).link_program([path, *archives], output, include, static)
