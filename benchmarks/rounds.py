"""Times rivals in turn, so that all meet the same noise."""

import os
import subprocess
import threading
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import ceil
from pathlib import Path
from time import sleep

import psutil

from tilewright import Error

TURNS, MOST_TURNS = 6, 30
AGREEMENT = 1.02
"""On a shared machine, all go on taking turns until each side's two best are as close as this."""
SAMPLES = 3
SAMPLE_SECONDS = 0.001
WARMING = 3
"""An idle core can take 4 ms to reach its speed, so threads first run for so many turns."""
INSTANCES = 3
"""Where an instance's tensors happen to lie in memory can cost it 20% for as long as it lives."""

Sampler = Callable[[int], float]
"""Gives the seconds that so many runs take, in the best of SAMPLES samples with no gap between.
Cold caches and sleeping threads cost only the first."""


def fastest(sides: Mapping[str, Sequence[Sampler]], threads: int = 1) -> dict[str, float]:
    """Each side's seconds for a run, in its best sample: other work only ever adds time.

    A side's instances share its turns.
    """
    counts = {name: _calibrate(instances[0]) for name, instances in sides.items()}
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for turn in range(MOST_TURNS):
        if turn >= TURNS and all(map(_is_confirmed, seconds.values())):
            break
        for name, instances in sides.items():
            sampler, count = instances[turn % len(instances)], counts[name]
            _wait_for_idle_threads()
            if threads > 1:
                sampler(count * WARMING if count > 1 else 1)
            seconds[name].append(sampler(count) / count)
    return {name: min(times) for name, times in seconds.items()}


def _is_confirmed(times: Sequence[float]) -> bool:
    best, second, *_ = sorted(times)
    return second <= best * AGREEMENT


def _wait_for_idle_threads() -> None:
    """A peer's threads spin for milliseconds after a run, on the cores that the next side needs."""

    def is_running(thread: int) -> bool:
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(thread).status() == psutil.STATUS_RUNNING
        return False

    others = {thread.id for thread in psutil.Process().threads()} - {threading.get_native_id()}
    while any(map(is_running, others)):
        sleep(SAMPLE_SECONDS)


def _calibrate(sampler: Sampler) -> int:
    count = 1
    while (spent := sampler(count)) < SAMPLE_SECONDS / 8:
        count *= 8
    return ceil(count * SAMPLE_SECONDS / spent)


@contextmanager
def pinned(cores: Sequence[int]) -> Iterator[None]:
    """Holds for this thread, and for the threads and programs that it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def in_python(run: Callable[[], object]) -> Sampler:
    return lambda count: min(timeit.repeat(run, repeat=SAMPLES, number=count))


@contextmanager
def in_program(command: Sequence[str | Path]) -> Iterator[Sampler]:
    """Starts a program that uses serve.h, and waits until it is ready."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0) as process:

        def sample(count: int) -> float:
            process.stdin.write(b"%d %d\n" % (count, SAMPLES))
            if not (line := process.stdout.readline()):
                message = process.stderr.read().decode(errors="replace")
                raise Error(f"{command[0]} ended with status {process.wait()}: {message}")
            return float(line)

        sample(0)
        yield sample
