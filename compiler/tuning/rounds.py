"""A round is the candidates of one job. It holds all that recording their results needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from statistics import median
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from tilewright.frontends.spec import read_spec
from tilewright.ir import Config, View
from tilewright.measure.candidates import Case
from tilewright.measure.harness.tasks import Settings, Timing
from tilewright.measure.result import Result
from tilewright.measure.verify.kernels import checked_sizes
from tilewright.measure.verify.views import from_buffer_starts
from tilewright.tuning.records import Trial, add_trials

_SEARCH_TIMING = Timing(samples=5, case_seconds=0.25)
_FINAL_TIMING = Timing(samples=25, interleaved=True)
_MARGIN = 0.99  # a smaller gain over the default is within the noise of a quiet machine


class Candidate(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)

    kernel: dict[str, Any]
    pinned: Config
    sizes: dict[str, int]
    config: Config
    is_default: bool

    @cached_property
    def cases(self) -> list[Case]:
        """The one to time, then those that check it at other run-time sizes."""
        table = dict(self.kernel)
        views = {name: View(tuple(row[1:]), row[0]) for name, row in table.pop("views", {}).items()}
        (node,) = read_spec({"kernels": {"candidate": table}}).nodes
        is_inner = self.config.get("input_image") is True
        node = from_buffer_starts(replace(node, views=views, has_inner_input=is_inner))
        sizes = checked_sizes(node.operator, self.sizes)
        return [Case(node, self.config, each, is_timed=each == self.sizes) for each in sizes]


class Round(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)

    stage: Literal["search", "final"]
    time: float
    target: str
    schedule_version: int
    timeout: float
    candidates: list[Candidate]

    @property
    def cases(self) -> list[Case]:
        return [case for candidate in self.candidates for case in candidate.cases]

    @property
    def settings(self) -> Settings:
        """Finalists are checked on other inputs than the search used."""
        if self.stage == "final":
            return Settings(_FINAL_TIMING, timeout=self.timeout, seed=1)
        return Settings(_SEARCH_TIMING, timeout=self.timeout, seed=0)


def record(
    path: Path,
    round: Round,
    results: Sequence[Result | None],
    device: str,
    is_modelled: bool = False,
) -> int:
    """Records each candidate that has a verdict, and returns how many lines were new."""

    def trial(candidate: Candidate, result: Result) -> Trial:
        return Trial(
            format=1,
            device=device,
            is_modelled=is_modelled,
            status=result.status,
            seconds=result.seconds if result.status == "ok" else None,
            message=result.message,
            **round.model_dump(include={"stage", "time", "target", "schedule_version"}),
            **candidate.model_dump(exclude={"is_default"}),
        )

    trials = []
    judged = zip(round.candidates, _verdicts(round, results), strict=True)
    for _, group in groupby(judged, lambda pair: (pair[0].kernel, pair[0].pinned)):
        rivals = list(group)
        reached = [(candidate, result) for candidate, result in rivals if result]
        if round.stage == "final" and len(reached) < len(rivals):
            trials += [trial(*pair) for pair in reached if pair[1].status != "ok"]
            continue
        trials += [trial(*pair) for pair in reached]
        default = next(((c, r) for c, r in reached if c.is_default and r.status == "ok"), None)
        best = pick_winner([result for _, result in reached], default and default[1])
        if round.stage == "final" and best is not None:
            changes: dict[str, object] = {"stage": "winner"}
            if default:
                changes.update(default_config=default[0].config, default_seconds=default[1].seconds)
            trials.append(trial(*reached[best]).model_copy(update=changes))
    return add_trials(path, trials)


def _verdicts(round: Round, results: Sequence[Result | None]) -> Iterator[Result | None]:
    """For each candidate: its first failure at any size, else its timing if it passed at all."""
    pairs = iter(list(zip(round.cases, results, strict=True)))
    for candidate in round.candidates:
        own = list(islice(pairs, len(candidate.cases)))
        timed = own[0][1]
        for case, result in own:
            if result and result.status != "ok":
                where = f"at {dict(case.sizes)}: " if case.sizes else ""
                yield Result(result.status, where + result.message)
                break
        else:
            yield timed if timed and timed.samples and all(result for _, result in own) else None


def pick_winner(results: Sequence[Result], default: Result | None) -> int | None:
    """The index of the fastest. The default keeps its place unless it loses on every measure."""

    def is_eligible(result: Result) -> bool:
        if default is None or result is default:
            return True
        is_mostly_faster = median(result.samples) < _MARGIN * median(default.samples)
        return is_mostly_faster and min(result.samples) < min(default.samples)

    eligible = [i for i, result in enumerate(results) if result.samples and is_eligible(result)]
    return min(eligible, key=lambda i: median(results[i].samples), default=None)
