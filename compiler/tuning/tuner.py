"""Proposes what to measure next. All its state is in the records, so any run can resume."""

import random
import time
from collections.abc import Iterator, Mapping, Sequence
from math import inf, prod
from pathlib import Path
from typing import Literal

from tilewright.ir import Config, Node
from tilewright.ir.kernel import Kernel
from tilewright.ir.node import viewed_key, viewed_table
from tilewright.measure.verify.kernels import checked_sizes
from tilewright.targets import Target
from tilewright.tuning.near import near_winners
from tilewright.tuning.records import Trial, add_trials, read_records, target_key
from tilewright.tuning.roofs import Roofs, probes
from tilewright.tuning.rounds import Candidate, Round
from tilewright.tuning.search import Search
from tilewright.tuning.standing import Standing, TunableKernel, distinct_kernels

USUAL_TRIALS = 64

STEP = 8
"""A kernel's trials are handed out this many at a time, and its surrogate learns in between."""

_HOPELESS_TRIALS = 32  # after so many that all failed, a kernel waits for the others
_LEAST_EXCESS = 0.05  # of a kernel's time: Winograd and warm caches can beat the roofline
_FINAL_BYTES = 128 << 20  # interleaving keeps all of a round's tensors in the device's memory

_Entrants = Sequence[tuple[TunableKernel, Sequence[Config]]]


class Tuner:
    def __init__(
        self,
        nodes: Sequence[Node],
        target: Target,
        device_name: str,
        records: Path,
        trials: int | None = USUAL_TRIALS,
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        """`trials` is for each kernel, and counts those already recorded. None sets no limit."""
        self.target, self.device_name, self.records = target, device_name, records
        self.trials, self.sizes = trials, sizes or {}
        self._kernels = distinct_kernels(nodes, target, self.sizes)
        self._searches: dict[TunableKernel, Search] = {}
        self.profile: Mapping[str, float] = {}
        """For a model: the seconds that a run spends in each kernel, by `viewed_key`."""
        self._exhausted: set[TunableKernel] = set()
        self._time = 0.0
        add_trials(records, [])  # refuses a file that cannot be used before any work

    def standings(self) -> list[Standing]:
        """Read afresh each time, so that tuners which share the file share their work."""
        records = read_records(self.records)
        return [kernel.standing(records, self.device_name) for kernel in self._kernels]

    def probes(self, is_modelled: bool) -> Round | None:
        """What measures the device's roofs, unless the records have that."""
        records, nodes = read_records(self.records), [kernel.node for kernel in self._kernels]
        kernels = distinct_kernels(probes(nodes, self.target, is_modelled), self.target, {})
        new = [k for k in kernels if not k.standing(records, self.device_name).trials]
        return self._round("search", [(k, [k.default]) for k in new]) if new else None

    def roofs(self) -> Roofs:
        records, nodes = read_records(self.records), [kernel.node for kernel in self._kernels]
        is_modelled = any(t.is_modelled for t in records.all if t.device == self.device_name)
        return Roofs.recorded(records, nodes, self.target, self.device_name, is_modelled)

    def reinstate(self, earlier: Kernel, seconds: float, is_modelled: bool) -> None:
        """Makes a layer's earlier config its winner. `seconds` is what that took in the model."""
        kernel = TunableKernel([earlier.node], self.target, self.sizes)
        standing = kernel.standing(read_records(self.records), self.device_name)
        own = (
            t
            for t in standing.ranked
            if kernel.identity(t.config) == kernel.identity(earlier.config)
        )
        seconds = next((trial.seconds for trial in own if trial.seconds), seconds)
        default_seconds = seconds if kernel.is_default(earlier.config) else standing.result[0]
        trial = Trial(
            format=1,
            # With the time of the winner that it replaces, so that their final is not run again.
            time=standing.winner.time if standing.winner else self._next_time(),
            kernel=viewed_table(kernel.node),
            target=target_key(self.target),
            device=self.device_name,
            is_modelled=is_modelled,
            schedule_version=kernel.space.version,
            pinned={},
            stage="winner",
            config=earlier.config,
            sizes=kernel.sizes,
            status="ok",
            seconds=seconds,
            default_config=kernel.default,
            default_seconds=default_seconds,
            message="the whole model was no faster with another",
        )
        add_trials(self.records, [trial])

    def propose(self, count: int) -> list[Round]:
        """Up to `count` new candidates, and the finals of the kernels whose search is complete."""
        search = self.search(count)
        complete = [standing for standing in self.standings() if not self._room(standing)]
        return [*filter(None, [search]), *self._finals(complete)]

    def search(self, count: int, by_run_time: bool = False) -> Round | None:
        """Up to `count` new candidates, unless every kernel's search is complete.

        They are shared evenly among the kernels, or go where time is furthest from the roofline.
        """
        records = read_records(self.records)
        while shares := self._shares(count, by_run_time):
            entrants, leaders = [], self._leaders()
            for standing, share in shares:
                kernel, tried = standing.kernel, [(t.config, t.seconds) for t in standing.trials]
                near = (
                    t.config for _, t in near_winners(records, kernel.node, self.target, leaders)
                )
                rng = random.Random(len(tried))
                if kernel not in self._searches:
                    self._searches[kernel] = Search(kernel.space, kernel.node.pinned)
                configs = self._searches[kernel].next_configs(near, tried, share, rng)
                if configs:
                    entrants.append((kernel, configs))
                else:
                    self._exhausted.add(kernel)
            if entrants:
                return self._round("search", entrants)
        return None

    def finals(self) -> list[Round]:
        """The rounds that give every kernel a winner from the trials so far."""
        return list(self._finals(self.standings()))

    def _leaders(self) -> list[Trial]:
        """The trials that have beaten their default so far, which similar kernels should try."""
        standings = (s for s in self.standings() if s.ranked and s.default_seconds)
        return [s.ranked[0] for s in standings if not s.kernel.is_default(s.ranked[0].config)]

    def _excess(self, standing: Standing, roofs: Roofs) -> float | None:
        """The seconds by which all its runs together exceed the roofline, if they are known."""
        kernel, best = standing.kernel, standing.best_seconds
        if spent := self.profile.get(viewed_key(kernel.node)):
            spent *= best / standing.default_seconds if best and standing.default_seconds else 1
        elif best:
            spent = len(kernel.nodes) * best
        else:
            return None
        bound = len(kernel.nodes) * roofs.bound(kernel.node, kernel.sizes, self.target)
        return max(spent - bound, _LEAST_EXCESS * spent)

    def _room(self, standing: Standing) -> float:
        if standing.kernel in self._exhausted:
            return 0
        return max((self.trials or inf) - len(standing.trials), 0)

    def _shares(self, count: int, by_run_time: bool) -> list[tuple[Standing, int]]:
        standings = [standing for standing in self.standings() if self._room(standing)]
        shares = [0] * len(standings)

        roofs = self.roofs()
        excesses = [self._excess(s, roofs) if by_run_time else None for s in standings]

        def claim(i: int) -> tuple[int, float]:
            trials, excess = len(standings[i].trials) + shares[i], excesses[i]
            if len(standings[i].trials) >= _HOPELESS_TRIALS and not standings[i].ranked:
                return 0, -trials
            if excess is None:
                return 2, -trials
            # What is left to gain falls as about 1/n in n trials, so the next gains about 1/n².
            return 1, excess / (trials + STEP / 2) ** 2

        waiting = list(range(len(standings)))
        while count and waiting:
            i = max(waiting, key=claim)
            # A first trial alone tells how much of the run time a kernel has.
            is_unknown = by_run_time and excesses[i] is None and not standings[i].trials
            room = 1 if is_unknown else self._room(standings[i])
            step = int(min(STEP, count, room - shares[i]))
            shares[i], count = shares[i] + step, count - step
            if shares[i] == room:
                waiting.remove(i)
        return [pair for pair in zip(standings, shares, strict=True) if pair[1]]

    def _finals(self, standings: Sequence[Standing]) -> Iterator[Round]:
        entrants: list[tuple[TunableKernel, Sequence[Config]]] = []
        for standing in standings:
            if configs := standing.finalists():
                entrants.append((standing.kernel, configs))
                size = sum(kernel.tensor_bytes * len(configs) for kernel, configs in entrants)
                if size > _FINAL_BYTES and len(entrants) > 1:
                    yield self._round("final", entrants[:-1])
                    del entrants[:-1]
        if entrants:
            yield self._round("final", entrants)

    def _next_time(self) -> float:
        """Later than all that is recorded, even where another machine's clock was ahead."""
        recorded = (trial.time for trial in read_records(self.records).all[-1:])
        self._time = round(max(time.time(), self._time, *recorded) + 0.001, 3)
        return self._time

    def _round(self, stage: Literal["search", "final"], entrants: _Entrants) -> Round:
        candidates = [
            Candidate(
                kernel=viewed_table(kernel.node),
                pinned=dict(kernel.node.pinned),
                sizes=kernel.sizes,
                flanks=kernel.flanks,
                config=config,
                is_default=kernel.is_default(config),
            )
            for kernel, configs in entrants
            for config in configs
        ]
        return Round(
            stage=stage,
            time=self._next_time(),
            target=target_key(self.target),
            schedule_version=entrants[0][0].space.version,
            timeout=max(_timeout(kernel) for kernel, _ in entrants),
            candidates=candidates,
        )


def _timeout(kernel: TunableKernel) -> float:
    """Allows 10 ns an operation, far slower than any board, and a driver's time to build."""
    operator = kernel.node.operator
    work = max(
        operator.multiply_adds(sizes) + sum(prod(t.resolve(sizes)) for t in operator.tensors())
        for sizes in (*kernel.flanks, *checked_sizes(operator, kernel.sizes))
    )
    return (60 if kernel.target.gpu else 5) + work * 1e-8
