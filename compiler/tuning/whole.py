"""Times a whole model before and after its kernels are tuned, and takes back what did not help.

A kernel that wins alone can lose in its model, where the caches hold other things, and where its
tile decides the bands of a chain.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

from tilewright.emit.variant import Variant
from tilewright.errors import Error
from tilewright.ir.kernel import Kernel
from tilewright.ir.node import viewed_key
from tilewright.measure import built
from tilewright.measure.devices.group import DeviceGroup
from tilewright.measure.harness.job import Batch
from tilewright.measure.harness.tasks import Timing
from tilewright.measure.result import Result
from tilewright.measure.verify.kernels import timed_sizes
from tilewright.ops import Operator
from tilewright.tuning.tuner import Tuner

Builder = Callable[[str | None, Path, Path], Variant]
"""Builds the model with a C compiler and a file of records, into a folder."""

_TIMING = Timing(samples=100, sample_seconds=0.001, case_seconds=0.25)
_TURNS = 5  # for each of two builds on a real device, so that both meet the same noise
_SLIGHT = 0.003  # of the model's time: losses that are not worth building and timing it again


@dataclass(frozen=True)
class Timed:
    """A build of the model."""

    kernels: Sequence[Kernel]
    """One for each step."""
    step_counts: Sequence[int]
    """For each layer."""
    batch: Batch
    seconds: float = 0
    layer_seconds: Sequence[float] = ()

    def by_kernel(self) -> dict[str, float]:
        """Seconds in all the steps of each distinct kernel. A chain's are divided by their work."""
        found: dict[str, float] = {}
        kernels, seconds = iter(self.kernels), 0.0
        for count, own in zip(self.step_counts, self.layer_seconds, strict=True):
            seconds += own  # a layer that only packs belongs to the next
            nodes = [next(kernels).node for _ in range(count)]
            works = [_work(node.operator) for node in nodes]
            for node, work in zip(nodes, works, strict=True):
                key = viewed_key(node)
                found[key] = found.get(key, 0) + seconds * (work + 1) / (sum(works) + count)
            seconds *= not nodes
        return found


@dataclass(frozen=True)
class ModelTimes:
    before: float
    after: float
    """Seconds for a run, with the records as they were and as they now are."""
    reverted: int = 0
    """Kernels that kept their earlier config, because the model was no faster with the winner."""


class WholeModel:
    def __init__(
        self, build: Builder, tuner: Tuner, devices: DeviceGroup, cc: str | None, scratch: Path
    ) -> None:
        """Builds and times the model as it stands."""
        self._builder, self._tuner, self._devices = build, tuner, devices
        self._cc, self._folder = cc, scratch / "model"
        begun, untimed, start = monotonic(), self._build(), monotonic()
        (self._before,) = self._time([untimed], turns=1)
        runs = 1 if devices.is_modelled else 2 * _TURNS
        self.closing_seconds = runs * (monotonic() - start) + (start - begun) / 2
        """About what `conclude` takes. It compiles only the winners, so it builds sooner."""

    def profile(self) -> Mapping[str, float]:
        return self._before.by_kernel()

    def conclude(self) -> ModelTimes:
        """First takes back the winners whose layers are slower, and then, if need be, all."""
        before, reverted = self._before, 0
        for is_last in False, True:
            after = self._build()
            if not (changed := [*_changed(before, after)]):
                break
            if self._devices.is_modelled:
                (after,) = self._time([after], turns=1)
            else:
                before, after = self._time([before, after], _TURNS)
            old, new = before.by_kernel(), after.by_kernel()
            losses = {key: new[key] - old[key] for key, _ in changed if new[key] > old[key]}
            is_faster = after.seconds < before.seconds
            if is_faster and (is_last or sum(losses.values()) < _SLIGHT * before.seconds):
                return ModelTimes(before.seconds, after.seconds, reverted)
            losers = [pair for pair in changed if pair[0] in losses or is_last or not losses]
            counts = Counter(viewed_key(kernel.node) for kernel in before.kernels)
            for key, kernel in losers:
                self._tuner.reinstate(kernel, old[key] / counts[key], self._devices.is_modelled)
            reverted += len(losers)
        return ModelTimes(before.seconds, before.seconds, reverted)

    def _build(self) -> Timed:
        variant = self._builder(self._cc, self._tuner.records, self._folder)
        names = {name for plan in variant.plans for name in plan.ranges}
        sizes = {name: size for name, size in self._tuner.sizes.items() if name in names}
        library = built.BuiltLibrary(built.Request(self._folder, cc=self._cc, sizes=sizes), _TIMING)
        counts = [layer.step_count for plan in variant.plans for layer in plan.layers]
        return Timed(variant.kernels, counts, library.prepare(self._devices.is_portable))

    def _time(self, builds: Sequence[Timed], turns: int) -> list[Timed]:
        rounds = [[self._run(build) for build in builds] for _ in range(turns)]
        timed = []
        for build, runs in zip(builds, zip(*rounds, strict=True), strict=True):
            best, seconds = list[float](), 0.0
            for results in zip(*runs, strict=True):
                times = [result.details.layer_seconds for result in results]
                best += (min(each[layer] for each in times) for layer in sorted(times[0]))
                seconds += min(sample for result in results for sample in result.samples)
            timed.append(replace(build, seconds=seconds, layer_seconds=best))
        return timed

    def _run(self, build: Timed) -> list[Result]:
        """Each entry once."""
        results = dict(self._devices.run(build.batch))
        for result in results.values():
            if result.status != "ok":
                reason = f"{result.status}: {result.message}"
                raise Error(f"cannot time the whole model, which is {reason}")
        return [results[entry] for entry in sorted(results)]


def _work(operator: Operator) -> int:
    sizes = timed_sizes(operator, {})
    return operator.multiply_adds(sizes) + 4 * operator.bytes_moved(sizes)


def _changed(before: Timed, after: Timed) -> Iterator[tuple[str, Kernel]]:
    """Each distinct kernel whose config differs, as it was."""
    pairs = zip(before.kernels, after.kernels, strict=True)
    yield from {viewed_key(old.node): old for old, new in pairs if old.config != new.config}.items()
