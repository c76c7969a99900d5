"""Generates and links the programs that run on a device."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tilewright.artifact.manifest import Manifest, copy_linkables
from tilewright.artifact.weights import mapped_weights, weights_file
from tilewright.codegen.toolchain import Toolchain
from tilewright.emit.render import render
from tilewright.errors import Error
from tilewright.ir import ALIGNMENT
from tilewright.measure.harness import tasks
from tilewright.measure.simulator import BEGIN, END, NEXT
from tilewright.targets import Target, host_cpu
from tilewright.targets.platform import ANDROID, LINUX

PROGRAM_FILE = "measure"


class MeasuringProgram:
    """Compiled once, and linked with any library of this name and target."""

    def __init__(
        self, name: str, target: Target, source: str, cc: str | None, is_portable: bool
    ) -> None:
        self._name, self._source, self._object = name, source, b""
        self._toolchain = measuring_toolchain(target, cc)
        self._static = _is_static(target, is_portable)

    def link(self, library: Path) -> bytes:
        """The program, for the library that was built in the folder `library`."""
        with TemporaryDirectory(prefix="tilewright-") as scratch:
            # Zig cannot read headers from every path that users can name.
            header, *code = copy_linkables(library, self._name, Path(scratch))
            source, output = header.with_name("measure.c"), Path(scratch, PROGRAM_FILE)
            compiled = source.with_suffix(".o")
            if self._object:
                compiled.write_bytes(self._object)
            else:
                source.write_bytes(self._source.encode())
                self._toolchain.compile_program(source, compiled, self._static)
                self._object = compiled.read_bytes()
            self._toolchain.link_program([compiled, *code], output, static=self._static)
            return output.read_bytes()


def measuring_toolchain(target: Target, cc: str | None) -> Toolchain:
    """A program for Android is one for Linux, whose C library Zig has."""
    return Toolchain(target.cpu, cc, LINUX if target.platform == ANDROID else target.platform)


def link_built(
    folder: Path, manifest: Manifest, cc: str | None = None, is_portable: bool = False
) -> bytes:
    """The program for a finished library, of kernels or of a model."""
    source, path = built_source(manifest), folder / weights_file(manifest.name)
    program = MeasuringProgram(manifest.name, manifest.target, source, cc, is_portable).link(folder)
    if not manifest.weights_bytes:
        return program
    # Its weights follow it in its own file, so that they reach any device that it does.
    with mapped_weights(path) as weights:
        if len(weights) < manifest.weights_bytes:
            raise Error(f"{path} is cut short; build the library again")
        return b"".join(
            [program, bytes(-len(program) % ALIGNMENT), weights[: manifest.weights_bytes]]
        )


def built_source(manifest: Manifest) -> str:
    return program_source(manifest.name, manifest.target, manifest)


def checks_data(manifest: Manifest) -> bool:
    """Whether a run can end in a status for bad data."""
    layers = (layer for model in manifest.models for layer in model.layers)
    return any(layer.summary.endswith("for bad data") for layer in layers)


def link_device_lister(target: Target, cc: str | None = None, is_portable: bool = False) -> bytes:
    with TemporaryDirectory(prefix="tilewright-") as scratch:
        source, output = Path(scratch, "devices.c"), Path(scratch, PROGRAM_FILE)
        source.write_text(render("harness/devices.c.j2", **_facts(target)))
        static = _is_static(target, is_portable)
        measuring_toolchain(target, cc).link_program([source], output, static=static)
        return output.read_bytes()


def write_program(folder: Path, program: bytes) -> None:
    (folder / PROGRAM_FILE).write_bytes(program)
    (folder / PROGRAM_FILE).chmod(0o755)


def program_source(name: str, target: Target, manifest: Manifest | None = None) -> str:
    """Without a manifest, it suits any library of kernels that has this name and target."""
    return render(
        "harness/measure.c.j2",
        p=name,
        P=name.upper(),
        is_model=bool(manifest and manifest.models),
        is_plain=manifest is None or manifest.is_plain,
        has_state=manifest is not None and any(model.state_bytes for model in manifest.models),
        weights_bytes=manifest.weights_bytes if manifest else 0,
        variants=[variant.target.name for variant in manifest.variants] if manifest else [],
        # A model on OpenCL must be asked whether it found bad data.
        reads_status=bool(target.gpu and manifest and checks_data(manifest)),
        **_facts(target),
        records={
            record.__name__: {
                _camel_case(field): "double" if kind is float else "int64_t"
                for field, kind in record.__annotations__.items()
            }
            for record in tasks.RECORDS
        },
        enums=[[_camel_case(f"k_{member.name}") for member in enum] for enum in tasks.ENUMS],
        scramble_rounds=tasks.SCRAMBLE_ROUNDS,
        program_file=PROGRAM_FILE,
        tasks_file=tasks.TASKS_FILE,
        output_file=tasks.OUTPUT_FILE,
        arena_alignment=ALIGNMENT,
        trace_begin=BEGIN,
        trace_next=NEXT,
        trace_end=END,
    )


def _facts(target: Target) -> dict[str, object]:
    return {"opencl": target.gpu is not None, "arch": target.cpu.arch, "platform": target.platform}


def _camel_case(name: str) -> str:
    first, *rest = name.lower().split("_")
    return first + "".join(map(str.title, rest))


def _is_static(target: Target, is_portable: bool) -> bool:
    """A static program runs on any Linux, Android too, and under QEMU, but cannot load OpenCL."""
    can_be = target.gpu is None and bool(target.platform.zig_static_system)
    return can_be and (is_portable or target.cpu.arch != host_cpu().arch)
