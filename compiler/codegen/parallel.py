"""The pool of processes that compile. A crash or a hang loses only its own call.

Workers never run the user's script again. On Linux they are forked, and so have TVM at once.
Elsewhere that is unsafe or impossible, and loky starts each afresh.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.process import BaseProcess
from threading import Thread
from typing import Any, TypeVar

import cloudpickle
import loky
import psutil

T = TypeVar("T")

Progress = Callable[[int, int], None]
"""Is told how many distinct kernels have been lowered, and how many there are."""

COMPILE_SECONDS = 120  # hundreds of times what a kernel takes
_KERNELS_PER_WORKER = 6  # fewer take about a second, for which a build starts no process
START_METHOD = "fork" if sys.platform == "linux" else "loky"


def run_isolated(calls: Sequence[Callable[[], T]], timeout: float) -> list[T | str]:
    """Each call's value, or a text that says why it has none."""
    results = dict(_as_finished(calls, loky.cpu_count(), timeout))
    return [results[place] for place in range(len(calls))]


def lower_all(
    lower: Callable[..., T], jobs: Sequence[tuple], progress: Progress | None = None
) -> list[T]:
    """`lower(*job)` for each job, in order. One that fails in a worker is done again here.

    So its own exception is raised, and a lock that another thread held at the fork costs only time.
    """
    calls, report = [partial(lower, *job) for job in jobs], progress or (lambda done, total: None)
    workers = min(loky.cpu_count(), len(jobs) // _KERNELS_PER_WORKER)
    in_turn = ((place, "no worker") for place in range(len(jobs)))
    results: dict[int, T] = {}
    report(0, len(jobs))
    with closing(
        _as_finished(calls, workers, COMPILE_SECONDS) if workers > 1 else in_turn
    ) as found:
        for place, result in found:
            results[place] = calls[place]() if isinstance(result, str) else result
            report(len(results), len(jobs))
    return [results[place] for place in range(len(jobs))]


@dataclass
class _Worker:
    process: BaseProcess
    place: int = 0
    """Of the call that it is on."""
    deadline: float = 0


def _as_finished(
    calls: Sequence[Callable[[], T]], count: int, timeout: float
) -> Generator[tuple[int, T | str], None, None]:
    """A worker takes call after call. After any failure it is replaced, as its state is unknown."""
    waiting = list(reversed(range(len(calls))))
    workers: dict[Connection, _Worker] = {}

    def assign(pipe: Connection) -> None:
        workers[pipe].place, workers[pipe].deadline = waiting.pop(), time.monotonic() + timeout
        with suppress(OSError):  # it has died, which reading will tell
            pipe.send(workers[pipe].place)

    def end(pipe: Connection) -> int | None:
        process = workers.pop(pipe).process
        with suppress(psutil.NoSuchProcess):
            if process.is_alive():
                psutil.Process(process.pid).kill()
        process.join()
        pipe.close()
        return process.exitcode

    try:
        while waiting or workers:
            while waiting and len(workers) < count:
                pipe, theirs = Pipe()
                with theirs:
                    workers[pipe] = _Worker(_started(calls, theirs))
                assign(pipe)
            pipe = min(workers, key=lambda each: workers[each].deadline)
            ready = wait(workers, workers[pipe].deadline - time.monotonic())
            pipe = next((each for each in workers if each in ready), pipe)
            place = workers[pipe].place
            try:
                result: Any = pipe.recv() if ready else f"no end after {timeout:g} s"
            except (EOFError, OSError):
                result = f"the compiler died with status {end(pipe)}"
            else:
                if waiting and not isinstance(result, str):
                    assign(pipe)
                else:
                    end(pipe)
            yield place, result
    finally:
        for pipe in list(workers):
            end(pipe)


def _started(calls: Sequence[Callable[[], object]], pipe: Connection) -> BaseProcess:
    context: Any = multiprocessing.get_context(START_METHOD)  # loky has added its own
    process: BaseProcess = context.Process(target=_serve, args=(calls, pipe, os.getpid()))
    # A Dask worker is a daemon, which may have no children lest they outlive it. Ours do not.
    multiprocessing.current_process().daemon = False
    process.daemon = True
    process.start()
    return process


def _serve(calls: Sequence[Callable[[], object]], pipe: Connection, parent: int) -> None:
    Thread(target=_end_with, args=(parent,), daemon=True).start()
    try:
        while True:
            pipe.send_bytes(cloudpickle.dumps(calls[pipe.recv()]()))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")
    finally:
        os._exit(0)


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end its workers, and they would wait for ever."""
    with suppress(psutil.NoSuchProcess):
        watched = psutil.Process(parent)
        while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(0)
