"""Libraries for Android, macOS, iOS and Windows, as far as LLVM's tools and stand-ins can tell."""

import re
from contextlib import nullcontext
from functools import cache, partial

import numpy as np
import pytest
from support import handmade_model, shipping, trained
from support.cprograms import CLANG, STRICT, emulator, run
from support.examples import EXAMPLES, configure, cross_options, make, make_net
from support.networks import assert_close, build_graph, outputs, sample

import tilewright
from tilewright import Error, pipeline
from tilewright.artifact.manifest import linkables
from tilewright.codegen import llvm
from tilewright.codegen.lower import listing
from tilewright.codegen.toolchain import Toolchain
from tilewright.emit.library import write_sources
from tilewright.emit.linking import link
from tilewright.emit.statuses import FEATURE_TESTS, feature_tests
from tilewright.ir import Module, Node
from tilewright.measure.devices.device import resolve_device
from tilewright.measure.harness.program import built_source, link_built, link_device_lister
from tilewright.ops import Gemm, Stack
from tilewright.schedules import Space
from tilewright.targets import resolve_target, resolve_targets
from tilewright.targets.object_formats import MACH_O

slow = partial(pytest.param, marks=pytest.mark.slow)
ARM, X86 = "aarch64,aarch64:cortex-a76,aarch64:apple-m4", "x86-64,x86-64:x86-64-v4"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Links no shared library, since Zig's first for Windows takes a minute."""

    @cache
    def build(os, names):
        targets, folder = resolve_targets(names, os=os), tmp_path_factory.mktemp(os)
        modules = pipeline.optimised(Module.of_graph("net", shipping.network(), None), targets)
        write_sources("net", [pipeline.compile_module(modules[t], t) for t in targets], folder)
        link(folder, Toolchain(targets[0].cpu, platform=targets[0].platform), is_shared=False)
        return folder / linkables(folder, "net")[-1]

    return build


def symbols(path, *options):
    return {
        name for name in run("llvm-nm-19", "-j", *options, path).decode().split() if ":" not in name
    }


@pytest.mark.parametrize(
    ("os", "names", "file_format", "build_version"),
    [
        ("android", "aarch64", "elf64-littleaarch64", None),
        slow("android", X86, "elf64-x86-64", None),
        ("macos", ARM, "mach-o arm64", "macos 12.0"),
        slow("macos", X86, "mach-o 64-bit x86-64", "macos 12.0"),
        slow("ios", ARM, "mach-o arm64", "ios 15.0"),
        slow("ios-simulator", ARM, "mach-o arm64", "iossimulator 15.0"),
        ("ios-simulator", "x86-64", "mach-o 64-bit x86-64", "iossimulator 15.0"),
        ("windows", ARM, "coff-arm64", None),
        slow("windows", X86, "coff-x86-64", None),
    ],
)
def test_objects_are_the_systems_own(built, os, names, file_format, build_version):
    archive = built(os, names)
    members, dump = run("llvm-ar-19", "t", archive).split(), run("llvm-objdump-19", "-pd", archive)
    assert re.findall(rb"file format (.*)", dump) == [file_format.encode()] * len(members)
    versions = re.findall(r"platform (\w+)\n.*\n\s*minos (\S+)", dump.decode())
    assert [*map(" ".join, versions)] == [build_version] * len(members) * bool(build_version)
    prefix, defined = "_net_" if build_version else "net_", symbols(archive, "-gU")
    assert defined and all(name.startswith((prefix, ".refptr.net_")) for name in defined)
    assert {name for name in symbols(archive, "-u") if name.startswith(prefix)} <= defined
    assert (f"{prefix}run" in defined) == (os in ("macos", "windows"))
    if "arm64" in file_format or "aarch64" in file_format:
        assert not re.search(rb"\b[xw]18\b", dump)  # each of these systems keeps it for itself
        signs = set(re.findall(rb"\bpaci[ab]sp\b", dump))
        assert signs == {b"pacibsp" if os == "windows" else b"paciasp"}
    if (
        os == "windows"
    ):  # whose exceptions and debuggers need a table for each function with a frame
        unwound = run("llvm-readobj-19", "--unwind", archive).decode()
        assert re.search(r"(Function|StartAddress): net__\w+", unwound)


def assembly(operator, target, os):
    node, target = Node("k", operator), resolve_target(target, os=os)
    return listing(node, target, Space(node, target).complete({})).code


def test_kernels_follow_the_systems_calling_convention(monkeypatch):
    """Apple packs a stack's arguments that are under 8 bytes, so kernels have none of those."""
    modules, parse = [], llvm._parse
    monkeypatch.setattr(llvm, "_parse", lambda text: modules.append(text) or parse(text))
    many = Stack(input=("rows", 40), count=12, axis=2)
    assert re.search(r"ld[rp]\s+x\d+.*\[(sp|x29)", assembly(many, "aarch64", "macos"))
    (parameters,) = re.findall(r"^define .*?\((.*)\)", modules[0], re.M)
    assert set(re.findall(r"(?:^|, )(\w+)", parameters)) == {"ptr", "i64"}

    code = assembly(Gemm(m=16, n=16, k=64), "x86-64", "windows")
    for function in code.split(".seh_proc")[1:]:  # these are a function's to save only on Windows
        used = set(re.findall(r"%(xmm(?:[6-9]|1[0-5])|r[sd]i)\b", function))
        assert used <= set(re.findall(r"\.seh_(?:savexmm|pushreg) %(\w+)", function))
    assert ".seh_savexmm %xmm6" in code


@pytest.mark.parametrize(
    ("target", "probe"),
    [
        ("x86-64", "movl $70000, %eax\ncallq ___chkstk_ms\nsubq %rax, %rsp"),
        ("aarch64", "mov x15, #4375\n.seh_nop\nbl __chkstk\nsub sp, sp, x15, lsl #4"),
    ],
)
def test_a_probed_frame_counts_towards_the_stack(target, probe):
    assert 70000 <= llvm.stack_bytes(probe, resolve_target(target).cpu) < 70200


@pytest.mark.parametrize("os", ["macos", "windows"])
def test_every_arm_feature_can_be_asked_for(os):
    tests = feature_tests(resolve_target("aarch64", os=os))
    assert [name for name in FEATURE_TESTS if "hwcap" in tests[name]] == []


def test_apples_wrappers_choose_by_sysctl(tmp_path, built):
    """They are compiled for Linux, with its kernels and a stand-in for sysctl."""
    sources = [*built("macos", ARM).parents[1].glob("src/*.c")]
    (tmp_path / "sys").mkdir()
    (tmp_path / "sys/sysctl.h").write_text("""#include <string.h>
        static int sysctlbyname(const char *name, void *to, size_t *bytes, void *new, size_t size) {
          const char *found = strstr(getenv("NUMBERS"), name);
          if (found && *bytes == 4 && !new && !size) *(int *)to = atoi(found + strlen(name) + 1);
          return found ? 0 : -1;
        }""")
    include, kernels = sources[0].parents[1] / "include", built("linux", ARM)
    command = "aarch64-linux-gnu-gcc", "-static", "-I.", f"-I{include}", shipping.PROGRAM
    run(*command, *sources, kernels, cwd=tmp_path)
    arm = "hw.optional.arm.FEAT_"
    for numbers, printed in (
        (f"{arm}DotProd=1 {arm}FP16=0 hw.physicalcpu=6", ["aarch64", "6"]),
        (f"{arm}DotProd=1 {arm}FP16=1 hw.perflevel0.physicalcpu=4", ["aarch64:cortex-a76", "4"]),
    ):
        program = partial(
            run, *emulator("aarch64"), "a.out", cwd=tmp_path, env={"NUMBERS": numbers}
        )
        assert shipping.check_run(program, tmp_path) == printed


def test_an_applications_cmake_compiles_androids_wrappers(tmp_path, built):
    """GCC and glibc stand in for the NDK."""
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nfind_package(net REQUIRED CONFIG)\n"
        f"add_executable(app {shipping.PROGRAM})\ntarget_link_libraries(app net::net)"
    )
    package = built("android", "aarch64").parent / "cmake/net"
    toolchain = f"-DCMAKE_TOOLCHAIN_FILE={EXAMPLES / 'aarch64-linux.cmake'}"
    configure(tmp_path, build := tmp_path / "build", toolchain, f"-Dnet_DIR={package}")
    make(build)
    assert run("llvm-readelf-19", "-n", build / "libnet_wrappers.a").count(b"BTI, PAC") == 2
    shipping.check_run(partial(run, *emulator("aarch64"), build / "app", cwd=tmp_path), tmp_path)


def test_an_android_library_can_be_called_and_verified_here(tmp_path):
    graph = shipping.network()
    library = tilewright.load(build_graph(graph, resolve_target("aarch64", os="android"), tmp_path))
    assert_close([library["run"](*sample(graph))], outputs(graph, sample(graph)), 1e-4)


@pytest.mark.parametrize(
    ("target", "os", "message"),
    [
        ("aarch64", "plan9", "unknown os 'plan9'; accepted: linux, android, macos"),
        ("x86-64", "ios", "ios does not run on x86_64; accepted: a target for aarch64"),
        ("opencl", "ios-simulator", "ios-simulator has no OpenCL"),
    ],
)
def test_a_system_must_suit_the_target(target, os, message):
    with pytest.raises(Error, match=message):
        tilewright.build("unread.onnx", target, os=os)


def test_code_for_another_system_is_not_run(tmp_path):
    spec = {"kernels": {"k": {"op": "stack", "input": [4], "count": 1}}}
    library = tilewright.build(spec, "aarch64", out=tmp_path, os="ios")
    for attempt in (
        lambda: library["k"](np.ones(4, "f")),
        lambda: tilewright.verify(library),
        lambda: tilewright.tune(spec, "aarch64", os="windows", records=tmp_path / "records"),
    ):
        with pytest.raises(
            Error, match=r"code for (ios|windows) cannot be run .* with --os linux or android"
        ):
            attempt()


@pytest.mark.slow
@pytest.mark.parametrize("os", ["macos", "windows"])
@pytest.mark.parametrize(("name", "host"), [(ARM, None), (X86, None), ("opencl", "aarch64")])
def test_wrappers_compile_without_warnings(tmp_path, os, name, host):
    targets = resolve_targets(name, host, os)
    write_sources("net", [handmade_model.variant("net", each) for each in targets], tmp_path)
    triple = targets[0].platform.zig_triple(targets[0].cpu.arch)
    for source in tmp_path / "main.c", *tmp_path.glob("src/*.c"):
        run(*CLANG, "-target", triple, "-std=c99", *STRICT, "-c", source, "-o", tmp_path / "a.o")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "host"), [("aarch64", None), ("opencl", "aarch64")])
def test_the_measuring_program_links_for_macos(tmp_path, name, host):
    path = trained.save(tmp_path, seed=1)
    library = tilewright.build(path, name, host, tmp_path / "net", os="macos", weights="file")
    (source := tmp_path / "measure.c").write_text(built_source(library.manifest))
    include = f"-I{library.folder}/include"
    run(*CLANG, "-target", "aarch64-macos", *STRICT, include, "-c", source, "-o", tmp_path / "a.o")
    for program in (
        link_built(library.folder, library.manifest),
        link_device_lister(library.manifest.target),
    ):
        assert program.startswith(MACH_O.magic)


@pytest.mark.parametrize(
    ("host", "os", "device", "message"),
    [
        ("Darwin", "macos", "cpu", None),
        ("Darwin", "macos", "qemu", "run only on Linux"),
        ("Darwin", "macos", "ssh://board", "cannot be run or measured from here"),
        ("Darwin", "linux", "cpu", "or this machine with --os macos"),
        ("Windows", "windows", "cpu", "cannot be run or measured from here"),
        ("Windows", "android", "adb://phone", None),
    ],
)
def test_where_each_host_can_measure(monkeypatch, host, os, device, message):
    target = resolve_target("host", os=os)
    monkeypatch.setattr("tilewright.targets.platform.system", lambda: host)
    with pytest.raises(Error, match=message) if message else nullcontext():
        assert not resolve_device(device, target).is_emulated


@pytest.mark.slow
@pytest.mark.parametrize("system", ["Darwin", "iOS"])
def test_a_cmake_project_builds_for_apples_systems(tmp_path, system):
    """Zig has only macOS's headers and libraries, so for iOS the program is not linked."""
    (sdk := tmp_path / ("iPhoneOS.sdk" if system == "iOS" else "MacOSX.sdk")).mkdir()
    options = cross_options(
        tmp_path, system, "arm64", "aarch64-macos.12.0 -Wno-incompatible-sysroot"
    )
    options += [f"-DMODEL={make_net(tmp_path)}", f"-DCMAKE_OSX_SYSROOT={sdk}"]
    configure(EXAMPLES / "model", build := tmp_path / "build", *options)
    if system == "iOS":
        assert b"on ios in" in run("cmake", "--build", build, "--target", "net_wrappers")
        assert "_net_run" in symbols(build / "libnet_wrappers.a", "-U")
    else:
        assert "on macos in" in make(build)
        assert "_net_run" in symbols(build / "classify", "-U")
        named = run("llvm-otool-19", "-D", build / "tilewright/net/lib/libnet.dylib")
        assert b"@rpath/libnet.dylib" in named
