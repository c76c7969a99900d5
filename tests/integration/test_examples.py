"""The projects under examples/, built and run as their users would."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.cprograms import emulator, run
from support.decoder import continued, save_decoder
from support.examples import EXAMPLES, configure, make, make_net
from support.onnx_models import by_runtime

import tilewright
from tilewright import pipeline

AWKWARD = "a b'c\"d;e$f ${g} $(h) $<i> @CMAKE_COMMAND@ #[j] é"


@pytest.fixture(scope="module")
def prebuilt(tmp_path_factory):
    """Moved after it was built."""
    folder = tmp_path_factory.mktemp("prebuilt")
    built = pipeline.build(EXAMPLES / "vision.toml", out=folder / "vision")
    return built.rename(folder / 'it\'s "${a}"; library')


def assert_scores(lines, path):
    (wanted,) = by_runtime(onnx.load(path), {"image": np.ones((1, 3, 224, 224), "f")})
    np.testing.assert_allclose(list(map(float, lines)), wanted[0], rtol=1e-4)


def test_find_package_and_static_musl(prebuilt, tmp_path):
    musl = "-DCMAKE_C_COMPILER=musl-gcc", "-DCMAKE_EXE_LINKER_FLAGS=-static"
    package = f"-Dvision_DIR={prebuilt}/lib/cmake/vision"
    configure(EXAMPLES / "prebuilt", tmp_path, "-GNinja", package, *musl)
    make(tmp_path)
    assert run(tmp_path / "app") == b"1280\n"
    assert b"INTERP" not in run("readelf", "-l", tmp_path / "app")


@pytest.mark.parametrize("static", [[], ["--static"]])
def test_pkg_config(prebuilt, tmp_path, static):
    library = shutil.copytree(prebuilt, tmp_path / "a library")
    search = {"PKG_CONFIG_PATH": str(library / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", *static, "vision", env=search).decode()
    run("gcc", *static, EXAMPLES / "prebuilt/app.c", *shlex.split(flags), "-o", tmp_path / "app")
    loader = {} if static else {"LD_LIBRARY_PATH": str(library / "lib")}
    assert run(tmp_path / "app", env=loader) == b"1280\n"


@pytest.mark.parametrize("is_cross", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_tensors_in_place_and_threads(tmp_path, is_cross):
    toolchain = f"-DCMAKE_TOOLCHAIN_FILE={EXAMPLES / 'aarch64-linux.cmake'}"
    configure(EXAMPLES / "kernels", tmp_path, "-GUnix Makefiles", *[toolchain] * is_cross)
    assert f"Built vision for {'aarch64' if is_cross else 'host'}" in make(tmp_path)
    assert b"GCC: (" in (tmp_path / "tilewright/vision/lib/libvision.a").read_bytes()
    launcher = emulator("aarch64", "cortex-a53") if is_cross else []
    assert run(*launcher, tmp_path / "in_place") == b"region: ok\npadded: ok\n"
    assert run(*launcher, tmp_path / "threads") == b"pool: ok\nown threads: ok\nwindows: ok\n"
    assert "Buil" not in make(tmp_path).replace("Built target", "")


@pytest.mark.parametrize(
    "generator", ["Ninja", pytest.param("Unix Makefiles", marks=pytest.mark.slow)]
)
def test_a_program_follows_its_models_weights_whatever_the_paths(tmp_path, generator):
    (folder := tmp_path / AWKWARD).mkdir()
    model, path = onnx.load(make_net(tmp_path)), folder / f"-{AWKWARD}.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    project = shutil.copytree(EXAMPLES / "model", tmp_path / "it's $a project")
    build = tmp_path / "it's $a build"
    configure(project, build, f"-G{generator}", f"-DMODEL={path}")
    make(build)
    assert_scores(before := run(build / "classify").split(), path)
    assert "Built net " not in make(build)

    (np.fromfile(folder / "weights", "f") * 2).tofile(folder / "weights")
    assert "Built net " in make(build)
    assert_scores(after := run(build / "classify").split(), path)
    assert after != before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("my-net SOURCE a.toml", "is not a C identifier"),
        ("net a.toml", "takes SOURCE <file>"),
        ("net SOURCE absent.toml", "absent.toml: cannot read the spec"),
    ],
)
@pytest.mark.slow
def test_mistakes_in_cmake_are_named(tmp_path, call, message):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(p NONE)\n"
        f"find_package(Tilewright REQUIRED)\ntilewright_add_library({call})\n"
    )
    with pytest.raises(AssertionError, match=message):
        configure(tmp_path, tmp_path / "build")
        run("cmake", "--build", tmp_path / "build", "--target", "net_tilewright")


def test_a_rule_may_depend_on_the_file_of_weights(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(p C)\nfind_package(Tilewright REQUIRED)\n"
        "tilewright_add_library(net SOURCE net.onnx WEIGHTS file)\n"
        'add_custom_target(assets ALL DEPENDS "${net_WEIGHTS}")\n'
    )
    configure(tmp_path, tmp_path / "build", "-GNinja")
    assert b"Updating the Tilewright library net" in run("ninja", "-n", "-C", tmp_path / "build")


@pytest.mark.slow
def test_a_program_takes_retrained_weights_without_being_built_again(tmp_path):
    path, build = make_net(tmp_path), tmp_path / "build"
    configure(EXAMPLES / "weights_file", build, f"-DMODEL={path}")
    make(build)
    assert_scores(run(build / "classify", cwd=build).split(), path)

    model = onnx.load(path)
    retrained = np.random.default_rng(1).uniform(-0.5, 1, (10, 3, 4, 4)).astype("f")
    model.graph.initializer[0].raw_data = retrained.tobytes()
    onnx.save(model, path)
    later = tilewright.build(path, out=tmp_path / "later", weights="file").folder
    assert_scores(run(build / "classify", later / "net.weights").split(), path)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_the_android_apps_native_half_runs_on_a_desktops_java(tmp_path):
    path, build = make_net(tmp_path), tmp_path / "build"
    jdk = Path(shutil.which("javac")).resolve().parents[1]
    headers = f"-DCMAKE_C_STANDARD_INCLUDE_DIRECTORIES={jdk}/include;{jdk}/include/linux"
    configure(EXAMPLES / "android", build, f"-DMODEL={path}", headers)
    make(build)
    (tmp_path / "Main.java").write_text("""class Main { public static void main(String[] given) {
        System.out.print(com.example.classifier.Classifier.scoreWhite()); } }""")
    (source,) = (EXAMPLES / "android").rglob("Classifier.java")
    run("javac", "-d", ".", source, "Main.java", cwd=tmp_path)
    java = jdk / "bin/java", "-Xcheck:jni", f"-Djava.library.path={build}"
    assert_scores(run(*java, "Main", cwd=tmp_path).split(), path)


@pytest.mark.slow
def test_opencl(tmp_path):
    path, build = make_net(tmp_path), tmp_path / "build"
    configure(EXAMPLES / "opencl", build, f"-DMODEL={path}")
    make(build)
    assert run(build / "kernel") == b"1280\n"
    for start in "cold start", "warm start":
        first, *scores = run(build / "classify", cwd=tmp_path).decode().splitlines()
        assert first == start
        assert_scores(scores, path)


def test_generating_tokens(tmp_path):
    project, build = shutil.copytree(EXAMPLES / "generate", tmp_path / "it"), tmp_path / "build"
    model, prompt = save_decoder(project / "model.onnx"), [7 * i % 50 for i in range(70)]
    configure(project, build, "-GNinja")
    make(build)
    wanted = continued(model, prompt, 12)
    assert [*map(int, run(build / "generate", 12, *prompt).split())] == wanted
    assert len(set(wanted)) > 3
    with pytest.raises(AssertionError, match="a run-time size is out of its range"):
        run(build / "generate", 1100, 1)
