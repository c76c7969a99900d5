"""ELF, Mach-O and COFF: how each is recognised, written in assembly and linked."""

from dataclasses import dataclass
from pathlib import Path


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
    data_start: str
    """The assembly before the bytes of `{symbol}`, which is read-only and hidden from programs."""
    data_end: str = ""
    closing_directive: str = ""
    """Ends a file of assembly."""
    protection_note: str = ""
    """Tells the linker that an aarch64 object has branch targets marked, and returns signed."""
    signing_key: str = "a_key"
    """The one that the system's unwinder expects on a return address."""
    unexported: str = ""
    """Assembly that keeps the C library's symbols out of a shared library's exports."""
    compile_options: tuple[str, ...] = ()
    no_undefined_options: tuple[str, ...] = ()
    """Make an undefined symbol in a shared library an error, if it is not one anyway."""
    page_option: str = ""
    """Aligns segments for pages of `{bytes}`."""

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
    compile_options=("-fPIC",),
    no_undefined_options=("-Wl,-z,defs",),
    page_option="-Wl,-z,max-page-size={bytes}",
)

MACH_O = ObjectFormat(
    name="Mach-O",
    magic=b"\xcf\xfa\xed\xfe",
    machine_field=(4, 8),
    machines=(("aarch64", 0x0100000C), ("x86_64", 0x01000007)),
    archive_format="darwin",
    shared_options=("-shared", "-Wl,-install_name,@rpath/{name}", "-Wl,-S"),
    # C's names get an underscore, and on arm64 a semicolon would start a comment.
    data_start=(
        ".section __TEXT,__const\n.balign {alignment}\n"
        ".globl _{symbol}\n.private_extern _{symbol}\n_{symbol}:"
    ),
    closing_directive=".subsections_via_symbols",  # a linker may drop each one that is unused
)

COFF = ObjectFormat(
    name="COFF",
    magic=b"",
    machine_field=(0, 2),
    machines=(("aarch64", 0xAA64), ("x86_64", 0x8664)),
    archive_format="gnu",
    shared_options=("-shared", "-s"),
    data_start=(
        '.section .drectve, "yn"; .ascii " -exclude-symbols:{symbol}"\n'
        '.section .rdata${symbol}, "dr"; .balign {alignment}; .globl {symbol}; {symbol}:'
    ),
    signing_key="b_key",
    # A program that imported `atexit` from the DLL would have two.
    unexported=(
        '.section .drectve, "yn"\n'
        '.ascii " -exclude-symbols:atexit,_CRT_INIT,__mingw_module_is_dll"\n'
    ),
)
