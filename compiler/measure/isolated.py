"""Runs work in parallel, where a crash or a hang loses only its own item."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn, TypeVar

T = TypeVar("T")


def run_isolated(calls: Sequence[Callable[[], T]], timeout: float) -> list[T | str]:
    """Each call's value, or a text that says why it has none."""
    results: dict[int, T | str] = {}
    running: dict[Connection, tuple[int, int, float]] = {}
    try:
        while len(results) < len(calls):
            index = len(results) + len(running)
            if index < len(calls) and len(running) < len(os.sched_getaffinity(0)):
                reader, writer = Pipe(duplex=False)
                # Forking spares each process the second that importing TVM takes. It is done
                # directly because multiprocessing allows a Dask worker no children.
                if not (child := os.fork()):
                    _answer(calls[index], reader, writer)
                writer.close()
                running[reader] = index, child, time.monotonic() + timeout
                continue
            reader = next(iter(running))  # the oldest, and so the first to run out of time
            ready = wait(running, running[reader][2] - time.monotonic())
            reader = next((r for r in running if r in ready), reader)
            index = running[reader][0]
            try:
                results[index] = reader.recv() if ready else f"no end after {timeout:g} s"
            except EOFError:
                pass
            finally:
                status = _end(reader, running.pop(reader)[1])
            results.setdefault(index, f"the compiler died with status {status}")
    finally:
        for reader, (_, child, _) in running.items():
            _end(reader, child)
    return [results[index] for index in range(len(calls))]


def _answer(call: Callable[[], object], reader: Connection, writer: Connection) -> NoReturn:
    try:
        reader.close()  # so that sending fails, rather than blocks, if the parent is gone
        writer.send(call())
    except Exception as error:
        writer.send(f"{type(error).__name__}: {error}")
    finally:
        os._exit(0)


def _end(reader: Connection, child: int) -> int:
    reader.close()
    os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
