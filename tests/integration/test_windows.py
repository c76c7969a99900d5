"""x86-64 libraries for Windows, run under Wine."""

import re
import shutil
from functools import partial

import numpy as np
import onnx
import pytest
from support import shipping, trained
from support.cprograms import CLANG, PROGRAMS, STRICT, run
from support.examples import EXAMPLES, configure, cross_options, make, make_net
from support.networks import build_graph
from support.onnx_models import by_runtime

import tilewright
from tilewright.targets import host_cpu, resolve_targets

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("wine"), reason="needs Debian's wine and wine64"),
    pytest.mark.skipif(host_cpu().arch != "x86_64", reason="needs an x86-64 machine"),
]
TRIPLE = "x86_64-windows-gnu"


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    settings = {"WINEPREFIX": str(tmp_path_factory.mktemp("wine")), "WINEDEBUG": "-all"}
    settings["WINEDLLOVERRIDES"] = "mscoree,mshtml="  # so that it offers to download neither
    settings["LC_ALL"] = "C.UTF-8"  # for the names of files. Its ANSI code page is still 1252
    yield partial(run, "wine", env=settings)
    run("wineserver", "--wait", env=settings)
    shutil.rmtree(settings["WINEPREFIX"])


def cross(folder):
    return cross_options(folder, "Windows", "AMD64", TRIPLE)


def test_the_static_library_and_the_dll_run_on_threads(tmp_path, wine):
    targets = resolve_targets("x86-64,x86-64:x86-64-v3,x86-64:x86-64-v4", os="windows")
    library = build_graph(shipping.network(), targets[0], tmp_path / "net", richer=targets[1:])
    exports = run("llvm-readobj-19", "--coff-exports", library / "lib/net.dll").decode()
    assert all(name.startswith("net_") for name in re.findall(r"Name: (.*)", exports))
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.16)
        project(app C)
        find_package(net REQUIRED CONFIG)
        foreach(kind net shared)
          add_executable(${{kind}} {shipping.PROGRAM})
          target_link_libraries(${{kind}} net::${{kind}})
        endforeach()""")
    build = tmp_path / "build"
    configure(tmp_path, build, *cross(tmp_path), f"-Dnet_DIR={library}/lib/cmake/net")
    make(build)
    best = [target.name for target in targets if target.cpu.features <= host_cpu().features][-1]
    for program in "net.exe", "shared.exe":
        variant, cores = shipping.check_run(partial(wine, program, cwd=build), build)
        assert variant == best and int(cores) >= 1
        shutil.copy(library / "lib/net.dll", build)


def test_a_cmake_project_builds_a_model(tmp_path, wine):
    path, build = make_net(tmp_path), tmp_path / "build"
    configure(EXAMPLES / "model", build, *cross(tmp_path), f"-DMODEL={path}")
    make(build)
    (wanted,) = by_runtime(onnx.load(path), {"image": np.ones((1, 3, 224, 224), "f")})
    scores = wine(build / "classify.exe").split()
    np.testing.assert_allclose([*map(float, scores)], wanted[0], rtol=1e-4)


def test_a_file_of_weights_is_mapped_and_checked(tmp_path, wine):
    paths = [trained.save(tmp_path / str(width), 1, width) for width in (48, 64)]
    ours, other = (
        tilewright.build(
            path, "x86-64", out=path.parent / "net", os="windows", weights="file"
        ).folder
        for path in paths
    )
    bad = trained.bad_files(ours / "net.weights", other / "net.weights", tmp_path)
    del bad["pipe"]
    inputs = f"-I{ours}/include", PROGRAMS / "weights_file.c", ours / "lib/libnet.a"
    run(*CLANG, "-target", TRIPLE, *STRICT, *inputs, "-o", tmp_path / "a.exe")
    trained.assert_opened(wine("a.exe", "48/net/net.weights", *bad, cwd=tmp_path), paths[:1], bad)

    example = (ours / "main.c").read_bytes()
    for name, encoding in ("重み", "utf-8"), ("poids-é", "cp1252"):
        shutil.copy(ours / "net.weights", ours / name)
        path = "".join(f"\\{byte:o}" for byte in name.encode(encoding))
        (ours / "main.c").write_bytes(example.replace(b'"net.weights"', f'"{path}"'.encode()))
        run(*CLANG, "-target", TRIPLE, *STRICT, "main.c", "lib/libnet.a", "-o", "a.exe", cwd=ours)
        assert b"net: ok" in wine("a.exe", cwd=ours)


def test_opencl_is_loaded_and_its_binaries_are_cached(tmp_path, wine):
    """Wine's OpenCL.dll passes each call to this machine's driver."""
    (target,) = resolve_targets("opencl", "x86-64", "windows")
    library = build_graph(shipping.network(), target, tmp_path / "net")
    example = (library / "main.c").read_text()
    for old, new in {
        "int main(": 'static net_cache cache = {"重み", NET_CACHE_UNUSED};\nint main(',
        "_create(context, device,": "_create_cached(context, device, &cache,",
        "check(cl.ReleaseContext(context));": 'printf("outcome %d", cache.outcome);',
    }.items():
        example = example.replace(old, new)
    (library / "main.c").write_text(example, "utf-8")
    run(*CLANG, "-target", TRIPLE, *STRICT, "main.c", "lib/libnet.a", "-o", "a.exe", cwd=library)
    assert [wine("a.exe", cwd=library)[-9:] for _ in range(2)] == [b"outcome 2", b"outcome 1"]
    assert [path.suffix for path in (library / "重み").iterdir()] == [".bin"]
