"""Runs a tuner's rounds on a device that is at hand, within a time budget."""

import os
from collections.abc import Callable
from time import monotonic

from tilewright.errors import Error
from tilewright.measure.pool import Pool
from tilewright.measure.result import Result
from tilewright.tuning.rounds import Round, record
from tilewright.tuning.tuner import STEP, Tuner

# Kernels share a round, and so the second that linking it takes. A kill loses at most one round.
_MOST_KERNELS_A_ROUND = 3


def tune(
    tuner: Tuner,
    pool: Pool,
    deadline: float | None = None,
    progress: Callable[[], None] = lambda: None,
) -> None:
    """Searches until the trials are spent, or until only the finals fit before the deadline.

    That is a time of `monotonic`. The first round and the finals run even if they pass it.
    """
    steps = max(min(len(tuner.standings()), _MOST_KERNELS_A_ROUND), pool.size)
    size = max(STEP * steps, min(len(os.sched_getaffinity(0)), 2 * STEP * steps))
    costs: dict[str, float] = {}  # seconds for each candidate, in the last round of each stage

    def affordable() -> int:
        if deadline is None:
            return size
        if not costs:
            return STEP
        # Until a final has run, guess that its candidates cost half: they are compiled already.
        finalists = sum(len(standing.finalists()) for standing in tuner.standings())
        spare = deadline - monotonic() - finalists * costs.get("final", costs["search"] / 2)
        count = min(size, int(spare / costs["search"]))
        return count if count >= STEP // 2 else 0  # less would be mostly linking

    def run(round: Round, start: float) -> None:
        cases = round.cases
        results: list[Result | None] = [None] * len(cases)
        try:
            for index, result in pool.measure(cases, round.settings):
                results[index] = result
        finally:  # also on Ctrl-C or a lost connection
            count = record(tuner.records, round, results, pool.name, pool.is_modelled)
        if not count:
            raise Error(f"{pool.name} finished no candidate; all earlier trials are recorded")
        costs[round.stage] = (monotonic() - start) / len(round.candidates)
        costs.setdefault("search", costs[round.stage])
        progress()

    progress()
    while True:
        start = monotonic()
        if (count := affordable()) and (
            search := tuner.search(count, by_run_time=deadline is not None)
        ):
            run(search, start)
        elif finals := tuner.finals():  # again if a finalist fails its second check
            for final in finals:
                run(final, monotonic())
        else:
            return
