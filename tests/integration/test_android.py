"""What Android asks of a library, as far as that shows without the NDK or a phone."""

import re
import shlex
from importlib.resources import files

import pytest
from support import handmade
from support.cprograms import STRICT, run
from support.examples import configure

from tilewright import pipeline
from tilewright.artifact.manifest import read_manifest
from tilewright.codegen.toolchain import Toolchain
from tilewright.emit.render import render
from tilewright.frontends import read_source
from tilewright.measure.harness.program import built_source
from tilewright.targets import resolve_target
from tilewright.targets.platform import LINUX

# Each of these is in Bionic by API level 21, the first with 64-bit code.
BIONIC = """
    calloc close dlclose dlopen dlsym fclose fdopen fopen fread free fwrite getauxval malloc memcmp
    memcpy memset mkdir mkstemp pthread_cond_signal pthread_cond_wait pthread_create pthread_join
    pthread_mutex_destroy pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock pthread_once
    rename snprintf stat strcat strcmp strcpy strlen strncat unlink __stack_chk_fail
    fstat mmap munmap open read sched_getaffinity strtoul
"""
# So are these, but for the first three, which are how musl's headers spell errno and isnan.
BIONIC_FOR_MEASURING = """
    __errno_location __extenddftf2 __fpclassifyl __sched_cpucount _exit atof atoi atol chdir
    clock_gettime dup dup2 fcntl fgets fmod fork fprintf fputc fscanf ftruncate mprotect
    pause prctl pread sched_setaffinity setitimer setrlimit sigaction signal sprintf sscanf
    stderr strcasecmp strcasestr strcspn strerror strncasecmp strpbrk strsignal strstr sysconf
    vfprintf vsnprintf vsprintf wait write
"""


def imports(source, include):
    """With Clang's Android target. The C library's headers are musl's."""
    zig, output = files("ziglang"), source.with_suffix(".o")
    folders = "include", "libc/include/aarch64-linux-musl", "libc/include/generic-musl"
    clang = [zig / "zig", "clang", "--target=aarch64-linux-android21", "-nostdinc", "-std=c99"]
    clang += [f"-isystem{zig / 'lib' / folder}" for folder in folders]
    run(*clang, *STRICT, "-O0", "-I", include, "-c", source, "-o", output)
    needed = run("llvm-nm-19", "-uj", output).decode().split()
    # The compiler brings its own atomics.
    return {name for name in needed if not name.startswith(("hand_", "__aarch64_"))}


def test_kernels_leave_the_shadow_stacks_register_alone(tmp_path):
    """This kernel needs more general registers than there are."""
    table = {"op": "stack", "input": [3, 40], "count": 28, "axis": 2}
    graph = read_source({"kernels": {"pile": table}})
    (entry,) = pipeline.compile_module(graph, resolve_target("aarch64")).kernels
    (tmp_path / "kernel.o").write_bytes(entry.compiled.code)
    code = run("llvm-objdump-19", "-d", tmp_path / "kernel.o").decode()
    used = set(map(int, re.findall(r"\b[xw](\d+)\b", code)))
    assert {17, 19, 28} <= used
    assert 18 not in used


@pytest.mark.parametrize(
    ("target", "cc", "page"),
    [
        ("x86-64", None, 16 << 10),
        ("aarch64", None, 64 << 10),
        # Like the NDK before r28, this compiler would lay out for 4 KB.
        ("aarch64", "aarch64-linux-gnu-gcc -Wl,-z,max-page-size=4096", 64 << 10),
    ],
)
def test_shared_libraries_load_on_large_pages(tmp_path, target, cc, page):
    (tmp_path / "a.c").write_text("int count; int next(void) { return ++count; }\n")
    toolchain = Toolchain(resolve_target(target).cpu, cc)
    toolchain.compile(tmp_path / "a.c", tmp_path / "a.o")
    toolchain.link_shared([tmp_path / "a.o"], tmp_path / "a.so")
    headers = run("readelf", "-lW", tmp_path / "a.so").decode()
    assert set(re.findall(r"^\s*LOAD .* (0x\w+)$", headers, re.M)) == {hex(page)}


@pytest.mark.parametrize(("target", "host"), [("aarch64:cortex-a76", None), ("opencl", "aarch64")])
def test_wrappers_and_the_measuring_program_need_only_what_bionic_has(tmp_path, target, host):
    library = handmade.build(tmp_path / "hand", target, host=host)
    for source in library.glob("src/*.c"):
        assert imports(source, library) <= set(BIONIC.split())
    (source := tmp_path / "measure.c").write_text(built_source(read_manifest(library)))
    assert imports(source, library / "include") <= set((BIONIC + BIONIC_FOR_MEASURING).split())


@pytest.mark.parametrize("name", ["libGLES_mali.so", "libOpenCL-pixel.so", "hidden.so"])
def test_a_vendors_opencl_is_found(tmp_path, name):
    """The standard names lead to libraries without OpenCL's functions."""
    (tmp_path / "api.h").write_text(api := render("common/opencl_api.h.j2", platform=LINUX))
    vendor = "".join(f"int {f}(void) {{ return 42; }}" for f in re.findall(r'"(cl\w+)"', api))
    if "pixel" in name:
        vendor = """
            static int isOn;
            static int answer(void) { return 42; }
            void enableOpenCL(void) { isOn = 1; }
            void *loadOpenCLPointer(const char *name) { return isOn ? answer : 0; }"""
    support = r"""
        #include <dlfcn.h>
        #include <string.h>
        void *android_load_sphal_library(const char *name, int flags) {
            return strcmp(name, "libOpenCL-car.so") ? 0 : dlopen("hidden.so", flags);
        }"""
    files = {name: vendor, "libOpenCL.so": "int other;", "libvndksupport.so": support}
    for file, text in files.items():
        run("gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / file, input=text.encode())
    (tmp_path / "libOpenCL.so.1").symlink_to("libOpenCL.so")
    main = b'#include "api.h"\nint main(void) { return !loadOpenCL() || cl.Finish(0) != 42; }'
    run("gcc", "-D__ANDROID__", "-xc", "-", "-o", "program", input=main, cwd=tmp_path)
    run(tmp_path / "program", env={"LD_LIBRARY_PATH": str(tmp_path)})


def test_cmake_passes_on_a_toolchain_like_the_ndks(tmp_path):
    """One Clang for every target. In Tilewright's place, a script prints its arguments."""
    (sysroot := tmp_path / "the root").mkdir()
    scripts = {"clang": f'exec "{files("ziglang")}/zig" clang "$@"', "echo": 'printf "%s\\n" "$@"'}
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nfind_package(Tilewright REQUIRED)\n"
        r'tilewright_add_library(net SOURCE net.onnx TARGET opencl RECORDS "a;\"b\" \${c}"'
        r' INPUTS "x;\$<y>=1" z=2x3)'
    )
    settings = {
        "CMAKE_SYSTEM_NAME": "Android",
        "CMAKE_SYSTEM_VERSION": 1,  # as the NDK's file says, so that CMake looks for no NDK
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_C_COMPILER": tmp_path / "clang",
        "CMAKE_C_COMPILER_TARGET": "aarch64-none-linux-android24",
        "CMAKE_C_COMPILER_WORKS": 1,
        "CMAKE_SYSROOT": sysroot,
        "TILEWRIGHT_EXECUTABLE": tmp_path / "echo",
    }
    configure(tmp_path, build := tmp_path / "build", *(f"-D{k}={v}" for k, v in settings.items()))
    words = run("cmake", "--build", build, "--target", "net_tilewright").decode().splitlines()
    given = '--records=a;"b" ${c}', "--input=x;$<y>=1", "--input=z=2x3"
    assert {"--os=android", "--target=opencl", "--host=aarch64", *given} <= set(words)
    (cc,) = (shlex.split(word[5:]) for word in words if word.startswith("--cc="))
    target = "--target=aarch64-none-linux-android24"
    assert cc[:3] == [str(tmp_path / "clang"), target, f"--sysroot={sysroot}"]
