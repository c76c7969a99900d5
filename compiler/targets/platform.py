"""The facts about an operating system that compiling, linking and loading a library use."""

from dataclasses import dataclass, replace
from platform import system
from typing import Literal

from tilewright.targets.object_formats import COFF, ELF, MACH_O, ObjectFormat


@dataclass(frozen=True)
class Platform:
    name: str
    """As `--os` takes it."""
    system: str
    """As Python's `platform.system()` reports it."""
    family: Literal["linux", "apple", "windows"]
    """The folder of templates/systems that holds its calls."""
    object_format: ObjectFormat
    llvm_system: str
    """What follows the architecture in LLVM's triple."""
    zig_system: str
    """What follows it in Zig's, with the C library that is linked dynamically."""
    static_name: str
    shared_name: str
    """The files of the library `{name}`."""
    import_name: str = ""
    """The file that a program links in place of the shared library, if there is one."""
    arches: tuple[str, ...] = ("aarch64", "x86_64")
    zig_has_c_library: bool = True
    """If not, the wrappers are left to the application's compiler."""
    zig_static_system: str = ""
    """With a C library that can be linked statically, if there is one."""
    system_libraries: tuple[str, ...] = ()
    """What a program links beside a library."""
    loader_libraries: tuple[str, ...] = ()
    """What it also links if the library loads OpenCL."""
    opencl_libraries: tuple[str, ...] = ()
    """The names that OpenCL's loader is installed under."""
    opencl_drivers: tuple[str, ...] = ()
    """Those of drivers that are installed without a loader."""
    android_opencl_drivers: tuple[str, ...] = ()
    """Those that a library tries before them, if the NDK compiles it."""
    page_sizes: tuple[tuple[str, int], ...] = ()
    """The bytes of the largest page that a system may have, by architecture, if a link must say."""
    swap_call: tuple[str, int, int] | None = None
    """The C function that swaps two paths in one step, `AT_FDCWD`, and the flag that asks it to."""

    def triple(self, arch: str) -> str:
        return f"{arch}-{self.llvm_system}"

    def zig_triple(self, arch: str, static: bool = False) -> str:
        return f"{arch}-{self.zig_static_system if static else self.zig_system}"

    def libraries(self, loads_opencl: bool = True) -> tuple[str, ...]:
        return self.system_libraries + (self.loader_libraries if loads_opencl else ())

    def static_library(self, name: str) -> str:
        return self.static_name.format(name=name)

    def kernel_library(self, name: str) -> str:
        """The static library, less the wrappers."""
        return self.static_library(f"{name}_kernels")

    def shared_library(self, name: str) -> str:
        return self.shared_name.format(name=name)

    def import_library(self, name: str) -> str:
        return self.import_name.format(name=name)

    def page_options(self, arch: str) -> list[str]:
        option = self.object_format.page_option
        return [option.format(bytes=size) for each, size in self.page_sizes if each == arch]


LINUX = Platform(
    name="linux",
    system="Linux",
    family="linux",
    object_format=ELF,
    llvm_system="linux-gnu",
    # The first glibc for aarch64, so that programs and libraries load on any later one.
    zig_system="linux-gnu.2.17",
    static_name="lib{name}.a",
    shared_name="lib{name}.so",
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
    # 64 KB on Arm Linux, and 16 KB on Android, x86-64 too.
    page_sizes=(("aarch64", 64 << 10), ("x86_64", 16 << 10)),
    swap_call=("renameat2", -100, 2),
)

# API level 21 is the first with 64-bit code.
ANDROID = replace(
    LINUX,
    name="android",
    system="Android",
    llvm_system="linux-android21",
    zig_system="linux-android.21",
    zig_has_c_library=False,
)

# macOS 12 and iOS 15 are the first to name an Arm CPU's features as Arm does.
MACOS = Platform(
    name="macos",
    system="Darwin",
    family="apple",
    object_format=MACH_O,
    llvm_system="apple-macosx12.0",
    zig_system="macos.12.0",
    static_name="lib{name}.a",
    shared_name="lib{name}.dylib",
    opencl_libraries=("/System/Library/Frameworks/OpenCL.framework/OpenCL",),
    swap_call=("renameatx_np", -2, 2),
)

IOS = replace(
    MACOS,
    name="ios",
    system="iOS",
    llvm_system="apple-ios15.0",
    zig_system="ios.15.0",
    arches=("aarch64",),
    zig_has_c_library=False,
    opencl_libraries=(),
)

# Its objects say that they are not a phone's, and Apple's linker does not mix the two.
IOS_SIMULATOR = replace(
    IOS,
    name="ios-simulator",
    llvm_system="apple-ios15.0-simulator",
    zig_system="ios.15.0-simulator",
    arches=MACOS.arches,
)

WINDOWS = Platform(
    name="windows",
    system="Windows",
    family="windows",
    object_format=COFF,
    llvm_system="w64-windows-gnu",
    zig_system="windows-gnu",
    static_name="lib{name}.a",
    shared_name="{name}.dll",
    import_name="{name}.lib",
    opencl_libraries=("OpenCL.dll",),
)

PLATFORMS = {each.name: each for each in (LINUX, ANDROID, MACOS, IOS, IOS_SIMULATOR, WINDOWS)}


def host_platform() -> Platform:
    """This machine's. Any other system is taken for Linux, which `host_cpu` then refuses."""
    return next((each for each in PLATFORMS.values() if each.system == system()), LINUX)
