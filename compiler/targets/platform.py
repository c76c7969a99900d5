"""The facts about an operating system that compiling, linking and loading a library use."""

from dataclasses import dataclass
from pathlib import Path
from platform import system


@dataclass(frozen=True)
class ObjectFormat:
    name: str
    magic: bytes
    machine_field: tuple[int, int]
    """The start and end of a file's little-endian name for the architecture."""
    machines: tuple[tuple[str, int], ...]
    """That field's value, by architecture."""
    archive_format: str
    """As `ar --format` takes it."""
    shared_options: tuple[str, ...]
    """The linker's options for a shared library in the file `{name}`."""
    no_undefined_option: str
    page_option: str
    """Aligns segments for pages of `{bytes}`."""
    data_start: str
    data_end: str
    """The assembly around the bytes of `{symbol}`, which is read-only and hidden from programs."""
    closing_directive: str
    """Ends a file of assembly."""
    protection_note: str = ""
    """Tells the linker that an aarch64 object has branch targets marked, and returns signed."""

    def note(self, arch: str) -> str:
        return self.protection_note if arch == "aarch64" else ""

    def is_object(self, path: Path, arch: str) -> bool:
        with path.open("rb") as file:
            header = file.read(self.machine_field[1])
        machine = int.from_bytes(header[self.machine_field[0] :], "little")
        return header.startswith(self.magic) and (arch, machine) in self.machines


ELF = ObjectFormat(
    name="ELF",
    magic=b"\x7fELF",
    machine_field=(18, 20),
    machines=(("aarch64", 183), ("x86_64", 62)),
    archive_format="gnu",
    shared_options=("-shared", "-Wl,-soname,{name}", "-Wl,-S", "-Wl,-z,noexecstack"),
    no_undefined_option="-Wl,-z,defs",
    page_option="-Wl,-z,max-page-size={bytes}",
    # A section for each symbol, so that a linker can drop those that are unused.
    data_start=(
        '.section .rodata.{symbol}, "a"; .balign {alignment}; '
        ".globl {symbol}; .hidden {symbol}; .type {symbol}, %object; {symbol}:"
    ),
    data_end=".size {symbol}, . - {symbol}",
    closing_directive='.section .note.GNU-stack, "", %progbits',  # the stack is not executable
    # One object without it turns both off for the whole program. After the note's sizes and type
    # comes the property GNU_PROPERTY_AARCH64_FEATURE_1_AND, of 4 bytes, with the bits BTI and PAC.
    protection_note=(
        '.section .note.gnu.property, "a"; .balign 8; .word 4, 16, 5; .asciz "GNU"; '
        ".word 0xC0000000, 4, 3, 0"
    ),
)


@dataclass(frozen=True)
class Platform:
    name: str
    system: str
    """As Python's `platform.system()` reports it."""
    object_format: ObjectFormat
    llvm_system: str
    """What follows the architecture in LLVM's triple."""
    zig_system: str
    """What follows it in Zig's, with the C library that is linked dynamically."""
    zig_static_system: str
    """The same, with a C library that can be linked statically."""
    system_libraries: tuple[str, ...]
    """What a program links beside a library."""
    loader_libraries: tuple[str, ...]
    """What it also links if the library loads OpenCL."""
    opencl_libraries: tuple[str, ...]
    """The names that OpenCL's loader is installed under."""
    opencl_drivers: tuple[str, ...]
    """Those of drivers that are installed without a loader."""
    android_opencl_drivers: tuple[str, ...]
    """Those that a library tries before them, if the NDK compiles it."""
    static_name: str
    shared_name: str
    """The files of the library `{name}`."""
    page_sizes: tuple[tuple[str, int], ...]
    """The bytes of the largest page that a system may have, by architecture."""
    swap_call: tuple[str, int, int]
    """The C function that swaps two paths in one step, `AT_FDCWD`, and the flag that asks it to."""

    def triple(self, arch: str) -> str:
        return f"{arch}-{self.llvm_system}"

    def zig_triple(self, arch: str, static: bool = False) -> str:
        return f"{arch}-{self.zig_static_system if static else self.zig_system}"

    def libraries(self, loads_opencl: bool = True) -> tuple[str, ...]:
        return self.system_libraries + (self.loader_libraries if loads_opencl else ())

    def static_library(self, name: str) -> str:
        return self.static_name.format(name=name)

    def shared_library(self, name: str) -> str:
        return self.shared_name.format(name=name)

    def page_bytes(self, arch: str) -> int:
        return dict(self.page_sizes)[arch]


LINUX = Platform(
    name="linux",
    system="Linux",
    object_format=ELF,
    llvm_system="linux-gnu",
    # The first glibc for aarch64, so that programs and libraries load on any later one.
    zig_system="linux-gnu.2.17",
    zig_static_system="linux-musl",
    system_libraries=("-pthread", "-lm"),
    loader_libraries=("-ldl",),
    opencl_libraries=("libOpenCL.so.1", "libOpenCL.so"),
    opencl_drivers=("libmali.so",),
    android_opencl_drivers=(
        "libOpenCL-pixel.so",
        "libOpenCL-car.so",
        "libGLES_mali.so",
        "libPVROCL.so",
    ),
    static_name="lib{name}.a",
    shared_name="lib{name}.so",
    # 64 KB on Arm Linux, and 16 KB on Android, x86-64 too.
    page_sizes=(("aarch64", 64 << 10), ("x86_64", 16 << 10)),
    swap_call=("renameat2", -100, 2),
)

PLATFORMS = {platform.name: platform for platform in (LINUX,)}


def host_platform() -> Platform | None:
    """This machine's, if it is one of those."""
    return next((each for each in PLATFORMS.values() if each.system == system()), None)
