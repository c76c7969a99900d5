"""A kernel with several results, beside one with a single result."""

import platform

import numpy as np
import pytest
from support import handmade
from support.cprograms import STRICT, run
from support.sanitized import run_sanitized

import tilewright
from tilewright.targets import resolve_target

A = np.arange(-8, 10, dtype=np.float32).reshape(3, handmade.K)
EXPECTED = 2 * A.sum(1), (A > 0).astype(np.int32), np.array(2 * A.sum())


@pytest.fixture(scope="module", params=["host", "opencl"])
def library(request, tmp_path_factory):
    target = resolve_target(request.param)
    entries = [handmade.entry("hand", target), handmade.several_entry("hand", target)]
    folder = tmp_path_factory.mktemp("several") / "hand"
    return tilewright.load(handmade.build(folder, request.param, entries=entries), threads=2)


def assert_right(results):
    assert type(results) is tuple
    for result, expected in zip(results, EXPECTED, strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_python_returns_a_tuple(library):
    assert_right(library["several"](A))
    b = np.ones((handmade.K, handmade.N), np.float32)
    np.testing.assert_array_equal(library["mm"](A, b), A @ b, strict=True)


def test_out_takes_views_and_arrays_that_overlap_an_input(library):
    a, wide = A.copy(), np.full((3, 8), 7, np.int32)
    out = a[0, :3], wide[:, 1:7], np.empty((), np.float32)
    results = library["several"](a, out=out)
    assert_right(results)
    assert all(result is given for result, given in zip(results, out, strict=True))
    assert (wide[:, ::7] == 7).all()


def test_mistakes_are_named(library):
    with pytest.raises(tilewright.Error, match="out holds 1; accepted: 3 arrays"):
        library["several"](A, out=np.empty(3, np.float32))
    with pytest.raises(tilewright.Error, match=r"out is float32 \[3\]; accepted: int32 \[3, 6\]"):
        library["several"](A, out=[np.empty(3, np.float32)] * 3)
    with pytest.raises(tilewright.Error, match="outputs must be empty, or none"):
        library["several"](A[:0])


def test_the_example_runs(library, tmp_path):
    sources = library.folder / "main.c", library.folder / "lib/libhand.a"
    run("gcc", "-std=c99", *STRICT, *sources, "-o", tmp_path / "example")
    assert run(tmp_path / "example") == b"mm: ok\nseveral: ok\n"


def test_c_checks_every_output(library, tmp_path):
    program = "several_opencl.c" if library.manifest.target.gpu else "several.c"
    leaks_are_the_drivers = {"ASAN_OPTIONS": "detect_leaks=0"}
    run_sanitized(
        [library.folder], program, "address,undefined", tmp_path, env=leaks_are_the_drivers
    )


def test_under_an_emulator(tmp_path):
    target = "x86-64" if platform.machine() == "aarch64" else "aarch64"
    entries = [handmade.several_entry("hand", resolve_target(target))]
    assert_right(tilewright.load(handmade.build(tmp_path, target, entries=entries))["several"](A))


def test_other_headers_say_nothing_of_it(cpu_library):
    assert "outputs" not in (cpu_library / "include/hand.h").read_text().lower()
