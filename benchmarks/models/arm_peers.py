"""Each Arm peer's best result for a model, at one precision."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType

from benchmarks.case import SMALLEST
from benchmarks.models.idle import idle_model
from benchmarks.models.subject import Subject
from benchmarks.peers import Declined, litert, mnn, ncnn, ort
from benchmarks.peers.emulated import Job, model_jobs
from benchmarks.peers.modelled import Modelled
from benchmarks.table import WRONG, Outcome, Timed

PEERS = (mnn, ncnn, ort, litert)


@dataclass(frozen=True)
class Side:
    outcome: Outcome
    error: float | None = None


@dataclass(frozen=True)
class Entry:
    """A row of the table."""

    subject: Subject
    precision: str

    @property
    def name(self) -> str:
        return self.subject.title(self.precision)

    @property
    def is_half(self) -> bool:
        return self.precision == "float16"

    def judge(self, result: Modelled, from_peer: bool) -> Side:
        is_right = self.subject.accepts([result.output], from_peer, self.is_half)
        outcome = Timed(result.cycles, result.method) if is_right else WRONG
        return Side(outcome, self.subject.error([result.output]))


def model_peer(peer: ModuleType, entries: Sequence[Entry], core: str) -> list[Side]:
    """A peer's next job for an entry is tried only if none so far gave a right output."""
    files = {entry: entry.subject.for_peers for entry in entries}
    waiting = {entry: peer.jobs(file, entry.precision) for entry, file in files.items()}
    sides: dict[Entry, Side] = {}
    while jobs := {entry: job for entry, rest in waiting.items() if (job := next(rest, None))}:
        results = model_jobs([*jobs.values()], core)
        for entry, result in zip(jobs, results, strict=True):
            if isinstance(result, Declined):
                sides.setdefault(entry, Side(result))
                continue
            (idle,) = model_jobs([_idle(peer, len(files[entry].outputs))], core)
            sides[entry] = entry.judge(replace(result, overhead=idle.cycles), from_peer=True)
            if isinstance(sides[entry].outcome, Timed):
                del waiting[entry]
    return [sides[entry] for entry in entries]


def fastest(sides: Iterable[Side]) -> Side | None:
    timed = (side for side in sides if isinstance(side.outcome, Timed))
    return min(timed, key=lambda side: side.outcome.time, default=None)


@cache
def _idle(peer: ModuleType, count: int) -> Job:
    if peer is litert:
        return litert.job_of(SMALLEST)
    return next(peer.jobs(idle_model(count), "float32"))
