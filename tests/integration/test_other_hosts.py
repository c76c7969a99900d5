"""The ways that the compiler takes on macOS and Windows, taken on Linux."""

import re
from concurrent.futures import ThreadPoolExecutor

import loky
import numpy as np
import pytest
from support.cprograms import ROOT
from support.networks import Maker, assert_close, build_graph, outputs, sample
from tvm import te

import tilewright
from tilewright import host_system
from tilewright.codegen import parallel
from tilewright.targets import host_cpu, resolve_target
from tilewright.targets.host import cpu_by_numpy


def test_the_compiler_names_nothing_that_only_posix_has():
    posix = (
        r"import (fcntl|grp|pty|pwd|resource|termios)|os\.(fork|pread|sched_|killpg|uname)|prctl"
    )
    sources = [*ROOT.glob("compiler/**/*.py"), *ROOT.glob("schedules/**/*.py")]
    assert len(sources) > 100
    assert [path for path in sources if re.search(posix, path.read_text())] == []


def test_numpy_finds_what_linux_does():
    unknown = {"avxvnni", "i8mm", "bf16", "sme", "sme2"}
    assert cpu_by_numpy(host_cpu().arch).features - unknown == host_cpu().features - unknown


@pytest.mark.parametrize("is_windows", [False, True])
def test_a_lock_makes_its_holders_take_turns(tmp_path, monkeypatch, is_windows):
    monkeypatch.setattr(host_system, "_IS_WINDOWS", is_windows)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    (path := tmp_path / "count").write_text("0")

    def add(_):
        with host_system.locked(path):
            (tmp_path / "next").write_text(str(int(path.read_text()) + 1))
            (tmp_path / "next").replace(path)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(40)))
    assert path.read_text() == "40"


@pytest.mark.slow
def test_workers_that_start_afresh_compile_layers_and_users_operators(tmp_path, monkeypatch):
    def finished(*arguments):
        for place, result in as_finished(*arguments):
            assert not isinstance(result, str), result
            places.append(place)
            yield place, result

    @tilewright.operator
    def scaled_afresh(x, by=1.0):
        return te.compute(x.shape, lambda i: x[i] * by)

    places, as_finished = [], parallel._as_finished
    monkeypatch.setattr(parallel, "_as_finished", finished)
    monkeypatch.setattr(parallel, "START_METHOD", "loky")
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    kernels = {f"k{n}": scaled_afresh(inputs=[(n + 1,)], by=3.0) for n in range(12)}
    library = tilewright.build({"kernels": kernels}, out=tmp_path / "spec")
    assert (library["k4"](np.ones(5, "f")) == 3).all()

    m = Maker()
    x = m.input(1, 6, 6, 3)
    for filters in range(4, 16):
        x = m.op("conv2d", x, filters=filters, kernel=1, activation="relu")
    graph = m.network(x)
    model = tilewright.load(build_graph(graph, resolve_target(), tmp_path / "net"))["run"]
    assert_close([model(*sample(graph))], outputs(graph, sample(graph)))
    assert len(places) >= 24
