"""Times rivals in turn, so that all meet the same noise."""

import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import repeat
from math import ceil, inf
from pathlib import Path
from time import perf_counter

from tilewright import Error

ROUNDS = 40
SAMPLE_SECONDS = 0.005
INSTANCES = 4
"""Where an instance's tensors happen to lie in memory can cost it 20% for as long as it lives."""

Sampler = Callable[[int], float]
"""Gives the seconds that so many runs take."""


def fastest(sides: Mapping[str, Sequence[Sampler]]) -> dict[str, float]:
    """Each side's seconds for a run, in its best round: other work only ever adds time.

    A side's instances take the rounds in turn.
    """
    counts = {name: _calibrate(instances[0]) for name, instances in sides.items()}
    seconds = dict.fromkeys(sides, inf)
    for turn in range(ROUNDS):
        for name, instances in sides.items():
            sampler = instances[turn % len(instances)]
            sampler(1)  # a rival has had the caches
            seconds[name] = min(seconds[name], sampler(counts[name]) / counts[name])
    return seconds


def _calibrate(sampler: Sampler) -> int:
    count = 1
    while (spent := min(sampler(count), sampler(count))) < SAMPLE_SECONDS / 4:
        count *= 4
    return ceil(count * SAMPLE_SECONDS / spent)


def in_python(run: Callable[[], object]) -> Sampler:
    def sample(count: int) -> float:
        start = perf_counter()
        for _ in repeat(None, count):
            run()
        return perf_counter() - start

    return sample


@contextmanager
def in_program(command: Sequence[str | Path]) -> Iterator[Sampler]:
    """Starts a program that uses serve.h, and waits until it is ready."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0) as process:

        def sample(count: int) -> float:
            process.stdin.write(b"%d\n" % count)
            if not (line := process.stdout.readline()):
                message = process.stderr.read().decode(errors="replace")
                raise Error(f"{command[0]} ended with status {process.wait()}: {message}")
            return float(line)

        sample(0)
        yield sample
