"""Runs work in parallel, where a crash or a hang loses only its own item."""

import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TypeVar

T = TypeVar("T")


def run_isolated(calls: Sequence[Callable[[], T]], timeout: float) -> list[T | str]:
    """Each call's value, or a text that says why it has none."""
    # Forking spares each process the second that importing TVM takes.
    context = multiprocessing.get_context("fork")
    results: dict[int, T | str] = {}
    running: dict[Connection, tuple[int, BaseProcess, float]] = {}
    try:
        while len(results) < len(calls):
            index = len(results) + len(running)
            if index < len(calls) and len(running) < len(os.sched_getaffinity(0)):
                reader, writer = context.Pipe(duplex=False)
                child = context.Process(target=_answer, args=(calls[index], reader, writer))
                child.start()
                writer.close()
                running[reader] = index, child, time.monotonic() + timeout
                continue
            reader = next(iter(running))  # the oldest, and so the first to run out of time
            ready = wait(running, running[reader][2] - time.monotonic())
            reader = next((r for r in running if r in ready), reader)
            index, process, _ = running[reader]
            try:
                results[index] = reader.recv() if ready else f"no end after {timeout:g} s"
            except EOFError:
                process.join()
                results[index] = f"the compiler died with status {process.exitcode}"
            _end(reader, running.pop(reader)[1])
    finally:
        for reader, (_, process, _) in running.items():
            _end(reader, process)
    return [results[index] for index in range(len(calls))]


def _answer(call: Callable[[], object], reader: Connection, writer: Connection) -> None:
    reader.close()  # so that sending fails, rather than blocks, if the parent is gone
    try:
        writer.send(call())
    except KeyboardInterrupt:
        pass
    except Exception as error:
        writer.send(f"{type(error).__name__}: {error}")


def _end(reader: Connection, process: BaseProcess) -> None:
    reader.close()
    process.kill()
    process.join()
