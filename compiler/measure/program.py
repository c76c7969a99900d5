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
    library: Path, name: str, target: Target, cc: str | None = None, is_portable: bool = False
) -> bytes:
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
        program_file=PROGRAM_FILE,
        plan_file=plan.PLAN_FILE,
        output_file=plan.OUTPUT_FILE,
        trace_begin=BEGIN,
        trace_end=END,
    )
    archive = library / "lib" / f"lib{name}.a"
    return _link(source, target, cc, is_portable, [archive], [library / "include"])


def link_device_lister(target: Target, cc: str | None = None, is_portable: bool = False) -> bytes:
    return _link(render("measure/devices.c.j2", **_facts(target)), target, cc, is_portable, [], [])


def write_program(folder: Path, program: bytes) -> None:
    (folder / PROGRAM_FILE).write_bytes(program)
    (folder / PROGRAM_FILE).chmod(0o755)


def _facts(target: Target) -> dict[str, object]:
    return {"opencl": target.gpu is not None, "arch": target.cpu.arch}


def _camel_case(name: str) -> str:
    first, *rest = name.lower().split("_")
    return first + "".join(map(str.title, rest))


def _link(
    source: str,
    target: Target,
    cc: str | None,
    is_portable: bool,
    archives: list[Path],
    include: list[Path],
) -> bytes:
    # A static program runs on any Linux, Android too, and under QEMU, but cannot load OpenCL.
    static = target.gpu is None and (is_portable or target.cpu.arch != host_cpu().arch)
    with TemporaryDirectory(prefix="tilewright-") as scratch:
        path, output = Path(scratch, "measure.c"), Path(scratch, PROGRAM_FILE)
        path.write_text(source)
        Toolchain(target.cpu, cc).link_program([path, *archives], output, include, static)
        return output.read_bytes()
