"""Replays the tuner's model, and random search, on pools. Nothing is compiled or run."""

import random
from collections.abc import Callable, Sequence
from statistics import geometric_mean

import numpy as np

from benchmarks.table import Report
from benchmarks.tuning.pools import Pool, Sample
from tilewright.tuning.near import distance, is_lendable
from tilewright.tuning.surrogate import most_promising
from tilewright.tuning.tuner import STEP, USUAL_TRIALS

WITHIN = 1.03
_RANDOM_RUNS = 1000
_SHOWN = (1, 8, 16, 32, USUAL_TRIALS)

_Search = Callable[[Pool, random.Random], list[Sample]]


def guided(pool: Pool, rng: random.Random) -> list[Sample]:
    """A live search sees only the configs that it draws, so each step sees a random half."""
    default, *rest = pool.samples
    tried = [default]
    while rest and len(tried) < USUAL_TRIALS:
        offered = [sample.config for sample in rng.sample(rest, -(-len(rest) // 2))]
        known = [(sample.config, sample.seconds) for sample in tried]
        chosen = most_promising(offered, default.config, known, STEP - len(tried) % STEP)
        tried += [next(s for s in rest if s.config is config) for config in chosen]
        rest = [sample for sample in rest if not any(sample.config is c for c in chosen)]
    return tried


def at_random(pool: Pool, rng: random.Random) -> list[Sample]:
    """It too starts from the default."""
    default, *rest = pool.samples
    return [default, *rng.sample(rest, len(rest))]


def curve(pool: Pool, search: _Search, runs: int, length: int) -> np.ndarray:
    """The best time so far over the pool's best, after each trial: a geometric mean over runs."""
    times = np.full((runs, length), np.inf)
    for seed, row in enumerate(times):
        tried = search(pool, random.Random(seed))[:length]
        row[: len(tried)] = [sample.seconds or np.inf for sample in tried]
    return _mean(np.minimum.accumulate(times, axis=1) / pool.ranked[0].seconds)


def trials_needed(ratios: np.ndarray) -> str:
    return str(np.argmax(ratios <= WITHIN) + 1) if ratios[-1] <= WITHIN else f"over {len(ratios)}"


def report(pools: Sequence[Pool], runs: int) -> Report:
    longest = max(USUAL_TRIALS, *(len(pool.samples) for pool in pools))
    ours = np.array([curve(pool, guided, runs, USUAL_TRIALS) for pool in pools])
    blind = np.array([curve(pool, at_random, _RANDOM_RUNS, longest) for pool in pools])

    def row(name: str, members: Sequence[int]) -> dict[str, str]:
        tuner, chance = _mean(ours[list(members)]), _mean(blind[list(members)])
        return {
            "Kernel": name,
            "Configs": str(sum(len(pools[i].samples) for i in members)),
            "Rule": f"{1 / tuner[0]:.1%}",
            f"Tuner, {USUAL_TRIALS}": f"{1 / tuner[-1]:.1%}",
            f"Random, {USUAL_TRIALS}": f"{1 / chance[USUAL_TRIALS - 1]:.1%}",
            "Tuner needs": trials_needed(tuner),
            "Random needs": trials_needed(chance),
        }

    groups: dict[str, list[int]] = {}
    for i, pool in enumerate(pools):
        groups.setdefault(f"All on {pool.device}", []).append(i)
    kernels = {pool.name: [i] for i, pool in enumerate(pools)}
    rows = [row(*each) for each in (kernels | groups | {"All": list(range(len(pools)))}).items()]
    progress = [
        {"Trials": name, **{str(n): f"{1 / _mean(curves)[n - 1]:.1%}" for n in _SHOWN}}
        for name, curves in (("Tuner", ours), ("Random", blind))
    ]
    caption = "Speeds are shares of the pool's best. `Needs` counts trials to come within 3% of it."
    details = {"Convergence": progress, "Borrowing": _loans(pools)}
    return Report("tuning", "Search", caption, rows, {k: v for k, v in details.items() if v})


def _loans(pools: Sequence[Pool]) -> list[dict[str, str]]:
    kinds: dict[str, list[float]] = {"that `build` makes": [], "that it declines": []}
    for pool in pools:
        default, best = pool.samples[0], pool.ranked[0]
        speedup = (default.seconds or 0) / (best.seconds or 1)
        for loan in pool.loans:
            apart = distance(loan.kernel, pool.kernel)
            is_made = is_lendable(apart, speedup, default.config, loan.default_config)
            kinds["that `build` makes" if is_made else "that it declines"].append(loan.speedup)
    return [
        {
            "Loans to near shapes": kind,
            "Count": str(len(speedups)),
            "Speed-up over the rule": f"{geometric_mean(speedups):.2f}",
            "Worst": f"{min(speedups):.2f}",
        }
        for kind, speedups in kinds.items()
        if speedups
    ]


def _mean(rows: np.ndarray) -> np.ndarray:
    return np.exp(np.log(rows).mean(axis=0))
