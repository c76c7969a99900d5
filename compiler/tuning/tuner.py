"""Tunes a graph's kernels on one device. All its state is in the records, so a rerun resumes."""

import os
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from statistics import median
from typing import Literal

from tilewright.frontends.spec import node_key, node_table
from tilewright.graph import Config, Node
from tilewright.measure.candidates import Case, Workbench
from tilewright.measure.device import Device, identify
from tilewright.measure.plan import Settings, Timing
from tilewright.measure.result import Result
from tilewright.measure.workload import checked_sizes, timed_sizes
from tilewright.schedules import Space
from tilewright.targets import Target
from tilewright.tuning.choose import objection
from tilewright.tuning.records import Trial, append_trials, read_records, target_key
from tilewright.tuning.search import identity, propose

# A batch costs a second or so of linking, and is the most that a kill can lose.
_BATCH = max(16, len(os.sched_getaffinity(0)))
_SEARCH_TIMING = Timing(samples=5, case_seconds=0.25)
_FINAL_TIMING = Timing(samples=25, interleaved=True)
_FINALISTS = 5
_MARGIN = 0.99  # a smaller gain over the default is within the noise of a quiet machine


@dataclass(frozen=True)
class Standing:
    """How far one kernel's tuning has come."""

    nodes: tuple[Node, ...]
    """The kernels that are identical, and so are tuned as one."""
    sizes: Mapping[str, int]
    trials: Sequence[Trial]
    """The latest search trial or failure of each config, earlier runs included."""
    winner: Trial | None = None

    @property
    def failures(self) -> Counter[str]:
        return Counter(trial.status for trial in self.trials if trial.status != "ok")

    @property
    def ranked(self) -> list[Trial]:
        """Those that passed, fastest first."""
        return sorted((t for t in self.trials if t.seconds), key=lambda t: t.seconds or 0)


def distinct(nodes: Sequence[Node]) -> list[tuple[Node, ...]]:
    groups: dict[object, list[Node]] = {}
    for node in nodes:
        groups.setdefault((node_key(node), *sorted(node.pinned.items())), []).append(node)
    return [tuple(group) for group in groups.values()]


class Tuner:
    def __init__(
        self, target: Target, device: Device, records: Path, cc: str | None = None
    ) -> None:
        self.target, self.device, self.records, self.cc = target, device, records, cc
        self.device_name = identify(device, target, cc)
        append_trials(records, [])  # refuses a file that cannot be written before any work
        read_records(records)

    def tune(
        self,
        nodes: tuple[Node, ...],
        trials: int,
        sizes: Mapping[str, int],
        progress: Callable[[Standing], None] = lambda standing: None,
    ) -> Standing:
        """Searches until one group from `distinct` has `trials` trials, then picks its winner."""
        kernel = _KernelTuner(self, nodes, timed_sizes(nodes[0].operator, sizes))
        while True:
            standing = kernel.standing()
            progress(standing)
            if not kernel.search(standing, min(_BATCH, trials - len(standing.trials))):
                break
        while standing.ranked and not standing.winner:  # all finalists may fail their second check
            winner = kernel.run_final(standing)
            standing = replace(kernel.standing(), winner=winner)
        return standing


class _KernelTuner:
    def __init__(self, tuner: Tuner, nodes: tuple[Node, ...], sizes: dict[str, int]) -> None:
        self._tuner, self._nodes, self._node, self._sizes = tuner, nodes, nodes[0], sizes
        self._space = Space(self._node, tuner.target)
        self._default = self._space.complete(self._node.pinned)
        self._workbench = Workbench(tuner.target, tuner.cc)

    def standing(self) -> Standing:
        """Read afresh each time, so that tuners which share the file share their work."""
        latest: dict[object, Trial] = {}
        winner = None
        for trial in read_records(self._tuner.records).trials(self._node, self._tuner.target):
            if trial.schedule_version != self._space.version:
                continue
            is_usable = (
                (trial.device == self._tuner.device_name or trial.is_unsafe)
                and (trial.sizes == self._sizes or trial.status != "ok")
                and self._node.pinned.items() <= trial.config.items()
                and not objection(self._space, trial.config)
            )
            if trial.stage == "winner":
                if trial.pinned == self._node.pinned:  # the one that a build would take
                    winner = trial if is_usable else None
            elif is_usable and (trial.stage == "search" or trial.status != "ok"):
                key = identity(self._space, trial.config)
                if key not in latest or latest[key].status == "ok":
                    latest[key] = trial
                winner = None
        return Standing(self._nodes, self._sizes, list(latest.values()), winner)

    def search(self, standing: Standing, count: int) -> bool:
        """Tries up to `count` more configs, and says whether there were any."""
        tried = [(trial.config, trial.seconds) for trial in standing.trials]
        rng = random.Random(len(tried))
        configs = propose(self._space, self._node.pinned, tried, count, rng) if count > 0 else []
        if configs:
            results = self._measure(configs, _SEARCH_TIMING, seed=0)
            trials = [self._trial("search", *pair) for pair in zip(configs, results, strict=True)]
            append_trials(self._tuner.records, trials)
        return bool(configs)

    def run_final(self, standing: Standing) -> Trial | None:
        """Times the fastest few beside the default, after checking them on other inputs."""
        default = identity(self._space, self._default)
        rivals = [t.config for t in standing.ranked if identity(self._space, t.config) != default]
        has_default = len(rivals) < len(standing.ranked)
        configs = [self._default] * has_default + rivals[:_FINALISTS]
        results = self._measure(configs, _FINAL_TIMING, seed=1)
        trials = [self._trial("final", *pair) for pair in zip(configs, results, strict=True)]
        baseline = results[0] if has_default and results[0].samples else None
        if (best := pick_winner(results, baseline)) is not None:
            changes = {"stage": "winner", "default_seconds": baseline and baseline.seconds}
            trials.append(trials[best].model_copy(update=changes))
        append_trials(self._tuner.records, trials)
        return None if best is None else trials[-1]

    def _measure(self, configs: Sequence[Config], timing: Timing, seed: int) -> list[Result]:
        """For each config: its first failure at any run-time size, else its timing."""
        sizes = checked_sizes(self._node.operator, self._sizes)
        cases = [
            Case(self._node, config, each, is_timed=each == self._sizes)
            for config in configs
            for each in sizes
        ]
        settings = Settings(timing, timeout=max(map(self._timeout, sizes)), seed=seed)
        results = self._workbench.measure(cases, self._tuner.device, settings)
        for case, result in zip(cases, results, strict=True):
            if case.sizes and result.message:
                result.message = f"at {dict(case.sizes)}: {result.message}"
        groups = (results[i : i + len(sizes)] for i in range(0, len(results), len(sizes)))
        return [next((r for r in group if r.status != "ok"), group[0]) for group in groups]

    def _timeout(self, sizes: Mapping[str, int]) -> float:
        """Allows 10 ns an operation, far slower than any board, and a driver's time to build."""
        operator = self._node.operator
        work = operator.multiply_adds(sizes) + sum(
            prod(t.resolve(sizes)) for t in operator.tensors()
        )
        return (60 if self._tuner.target.gpu else 5) + work * 1e-8

    def _trial(self, stage: Literal["search", "final"], config: Config, result: Result) -> Trial:
        return Trial(
            format=1,
            kernel=node_table(self._node),
            target=target_key(self._tuner.target),
            device=self._tuner.device_name,
            schedule_version=self._space.version,
            pinned=dict(self._node.pinned),
            stage=stage,
            config=config,
            sizes=self._sizes,
            status=result.status,
            seconds=result.seconds,
            message=result.message,
        )


def pick_winner(results: Sequence[Result], default: Result | None) -> int | None:
    """The index of the fastest. The default keeps its place unless it loses on every measure."""

    def is_eligible(result: Result) -> bool:
        if default is None or result is default:
            return True
        return min(result.samples) < min(default.samples) and median(
            result.samples
        ) < _MARGIN * median(default.samples)

    eligible = [i for i, result in enumerate(results) if result.samples and is_eligible(result)]
    return min(eligible, key=lambda i: median(results[i].samples), default=None)
