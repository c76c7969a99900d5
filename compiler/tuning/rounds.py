"""A round is the candidates of one job. It holds all that recording their results needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from tilewright.artifact.size_text import parsed
from tilewright.artifact.sizes import replaced, typical_size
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
    flanks: list[dict[str, int]] = []
    """Further sizes to time it at. Its time is the geometric mean."""

    @cached_property
    def cases(self) -> list[Case]:
        """Those to time, then those that check it at other run-time sizes."""
        table = dict(self.kernel)
        rows, ranges = table.pop("views", {}), table.pop("view_ranges", {})
        (node,) = read_spec({"kernels": {"candidate": table}}).nodes
        # A trial's caller gives only the operator's sizes.
        fixed = {name: typical_size(bounds) for name, bounds in ranges.items()}
        views = {}
        for name, row in rows.items():
            offset, *strides = (replaced(parsed(str(n), node.ranges), fixed) for n in row)
            views[name] = View(tuple(strides), offset)
        is_inner = self.config.get("input_image") is True
        node = from_buffer_starts(replace(node, views=views, has_inner_input=is_inner))
        timed = [self.sizes, *self.flanks]
        sizes = timed + [s for s in checked_sizes(node.operator, self.sizes) if s not in timed]
        return [Case(node, self.config, each, is_timed=each in timed) for each in sizes]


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
            **candidate.model_dump(exclude={"is_default", "flanks"}),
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
        timed = [result for case, result in own if case.is_timed and result and result.samples]
        for case, result in own:
            if result and result.status != "ok":
                where = f"at {dict(case.sizes)}: " if case.sizes else ""
                yield Result(result.status, where + result.message)
                break
        else:
            is_whole = len(timed) > len(candidate.flanks) and all(result for _, result in own)
            yield _mean_timing(timed) if is_whole else None


def _mean_timing(results: Sequence[Result]) -> Result:
    """Samples of equal rank go together."""
    if len(results) == 1:
        return results[0]
    ranks = zip(*(sorted(result.samples) for result in results), strict=False)
    return replace(results[0], samples=[*map(geometric_mean, ranks)])


def pick_winner(results: Sequence[Result], default: Result | None) -> int | None:
    """The index of the fastest. The default keeps its place unless it loses on every measure."""

    def is_eligible(result: Result) -> bool:
        if default is None or result is default:
            return True
        is_mostly_faster = median(result.samples) < _MARGIN * median(default.samples)
        return is_mostly_faster and min(result.samples) < min(default.samples)

    eligible = [i for i, result in enumerate(results) if result.samples and is_eligible(result)]
    return min(eligible, key=lambda i: median(results[i].samples), default=None)
