"""The processes that lower kernels."""

import os
import subprocess
import sys
import time

import loky
import psutil
import pytest

from tilewright.codegen import parallel
from tilewright.codegen.parallel import lower_all, run_isolated

SCRIPT = """
import loky, sys, time
from tilewright.codegen import parallel
from tilewright.codegen.parallel import lower_all
parallel.START_METHOD = sys.argv[1]
loky.cpu_count = lambda: 2
lower_all(time.sleep, [(0.2,)] * 1000, lambda done, _: done == 6 and print(flush=True))
"""


@pytest.fixture(params=["fork", "loky"])
def method(request, monkeypatch):
    """Of starting a worker. The second is that of macOS and Windows."""
    monkeypatch.setattr(parallel, "START_METHOD", request.param)
    return request.param


def test_a_killed_build_leaves_no_worker_behind(method):
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", SCRIPT, method], **quiet) as build:
        build.stdout.readline()
        children = psutil.Process(build.pid).children()
        build.kill()
    _, left = psutil.wait_procs(children, timeout=30)
    assert len(children) >= 2
    assert [child for child in left if child.status() != psutil.STATUS_ZOMBIE] == []


def test_a_crash_a_hang_and_an_exception_each_lose_only_their_call():
    faults = [lambda: os._exit(9), lambda: time.sleep(60), lambda: 1 / 0]
    assert run_isolated([lambda: 1, *faults, lambda: 2, lambda: 3], 3) == [
        1,
        "the compiler died with status 9",
        "no end after 3 s",
        "ZeroDivisionError: division by zero",
        2,
        3,
    ]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_build_survives_a_lost_worker_and_raises_a_kernels_own_error(method, monkeypatch):
    def lower(number):
        if number == 5 and os.getpid() != parent:
            os._exit(1)
        return 12 // number, os.getpid() == parent

    parent = os.getpid()
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    numbers = range(1, 13)
    assert lower_all(lower, [(n,) for n in numbers]) == [(12 // n, n == 5) for n in numbers]
    with pytest.raises(ZeroDivisionError):
        lower_all(lower, [(n,) for n in range(12)])
