"""The geometry of charts, in the units of their SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from math import ceil, floor, log10

from tilewright.text import assignments, duration
from tilewright.tuning.configs import tile_keys
from tilewright.tuning.records import Trial
from tilewright.tuning.standing import Standing

Point = tuple[float, float]

_LEFT, _TOP, _RIGHT, _BOTTOM = 52, 12, 16, 40  # margins, which hold the axes' labels
_MOST_TICKS = 8
_LABEL_HEIGHT, _LETTER_WIDTH, _LABEL_LETTERS = 13, 6.5, 24


@dataclass(frozen=True)
class Scale:
    title: str
    ticks: Sequence[float]
    is_logarithmic: bool = False
    labels: Mapping[float, str] | None = None
    """What to show in place of the ticks, which then only give the ends."""

    def marks(self) -> Mapping[float, str]:
        return self.labels or {tick: f"{tick:g}" for tick in self.ticks}

    def share(self, value: float) -> float:
        ends = [value, self.ticks[0], self.ticks[-1]]
        at, low, high = map(log10, ends) if self.is_logarithmic else ends
        return (at - low) / (high - low)


def _linear(title: str, most: float, least_step: float = 0) -> Scale:
    decade = 10.0 ** floor(log10(most / _MOST_TICKS))
    step = next(decade * n for n in (1, 2, 5, 10) if decade * n * _MOST_TICKS >= most)
    step = max(step, least_step)
    return Scale(title, [i * step for i in range(ceil(most / step) + 1)])


def _logarithmic(title: str, values: Sequence[float]) -> Scale:
    powers = range(floor(log10(min(values) / 1.5)), ceil(log10(max(values) * 1.5)) + 1)
    return Scale(title, [10.0**power for power in powers], is_logarithmic=True)


@dataclass(frozen=True)
class Dot:
    at: Point
    kind: str
    hint: str
    label: str = ""


@dataclass
class Chart:
    width: int
    height: int
    x: Scale
    y: Scale
    left: int = _LEFT
    lines: list[tuple[str, list[Point]]] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)

    @property
    def frame(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom."""
        return self.left, _TOP, self.width - _RIGHT, self.height - _BOTTOM

    def place(self, x: float, y: float) -> Point:
        left, top, right, bottom = self.frame
        across, up = self.x.share(x), self.y.share(y)
        return round(left + across * (right - left), 1), round(bottom - up * (bottom - top), 1)

    def line(self, kind: str, points: Sequence[Point]) -> None:
        self.lines.append((kind, [self.place(*point) for point in points]))

    def dot(self, point: Point, kind: str, hint: str, label: str = "") -> None:
        """The label is cut short, and left out if it would cover another."""
        x, y = self.place(*point)
        label = label if len(label) <= _LABEL_LETTERS else label[: _LABEL_LETTERS - 1] + "…"
        is_covered = any(
            abs(dot.at[1] - y) < _LABEL_HEIGHT
            and abs(dot.at[0] - x) < (len(label) + len(dot.label)) * _LETTER_WIDTH / 2
            for dot in (self.dots if label else ())
            if dot.label
        )
        self.dots.append(Dot((x, y), kind, hint, "" if is_covered else label))


def convergence(standing: Standing) -> Chart:
    """Each trial's speed, and the best so far. One at least must have passed."""
    baseline = standing.default_seconds or standing.best_seconds or 0
    speeds = [baseline / trial.seconds if trial.seconds else 0 for trial in standing.trials]
    title = "speed ÷ the default's" if standing.default_seconds else "speed ÷ the best"
    chart = Chart(520, 290, _linear("trial", len(speeds), 1), _linear(title, max(speeds) * 1.02))
    chart.line("baseline", [(0, 1), (chart.x.ticks[-1], 1)])
    bests = list(enumerate(accumulate(speeds, max), 1))
    chart.line("best", [(min(n + step, len(bests)), best) for n, best in bests for step in (0, 1)])
    for number, (trial, speed) in enumerate(zip(standing.trials, speeds, strict=True), 1):
        chart.dot((number, speed), "trial" if speed else "failure", _hint(trial))
    return chart


@dataclass(frozen=True)
class Cell:
    share: float
    """Of the speed of the kernel's fastest trial."""
    hint: str
    is_winner: bool
    is_default: bool


@dataclass(frozen=True)
class HeatMap:
    keys: tuple[str, str]
    rows: Sequence[int]
    columns: Sequence[int]
    cells: Mapping[tuple[int, int], Cell]


def heat_map(standing: Standing) -> HeatMap | None:
    """The fastest trial of each tile."""
    best = standing.ranked[0]
    numbers = tile_keys(standing.kernel.space, str(best.config["schedule"]))
    if len(numbers) < 2:
        return None
    keys = numbers[0], numbers[1]

    def tile(config: Mapping[str, object]) -> tuple[int, int] | None:
        row, column = map(config.get, keys)
        return (row, column) if isinstance(row, int) and isinstance(column, int) else None

    winner, default = (
        standing.winner and tile(standing.winner.config),
        tile(standing.kernel.default),
    )
    cells = {
        at: Cell((best.seconds or 0) / trial.seconds, _hint(trial), at == winner, at == default)
        for trial in reversed(standing.ranked)
        if (at := tile(trial.config)) and trial.seconds
    }
    rows, columns = (sorted(set(side)) for side in zip(*cells, strict=True))
    return HeatMap(keys, rows, columns, cells)


def roofline(standings: Sequence[Standing], peak: float, bandwidth: float) -> Chart:
    """Each kernel's default and best under the roofs, labelled from the slowest kernel on.
    The roofs are in 10⁹ a second."""
    points = []
    for standing in sorted(standings, key=lambda s: -(s.result[1] or 0)):
        kernel = standing.kernel
        rates = [(s, kernel.operations / s / 1e9) for s in standing.result if s]
        points.append((kernel.name, kernel.operations / kernel.tensor_bytes, rates))
    ridge = peak / bandwidth
    x = _logarithmic("operations per byte", [ridge, *(intensity for _, intensity, _ in points)])
    lowest = x.ticks[0] * bandwidth
    heights = [lowest, peak, *(rate for *_, rates in points for _, rate in rates)]
    chart = Chart(1040, 400, x, _logarithmic("10⁹ operations a second", heights))
    corners = [(x.ticks[0], lowest), (ridge, peak), (x.ticks[-1], peak)]
    chart.line("roof", corners)
    for name, intensity, rates in points:
        chart.line("gain", [(intensity, rate) for _, rate in rates])
        for kind, (seconds, rate) in zip(("default", "tuned")[-len(rates) :], rates, strict=True):
            hint = f"{name}, {kind}: {duration(seconds)}, {rate:.1f} Gop/s"
            chart.dot((intensity, rate), kind, hint, name * (kind == "tuned"))
    return chart


def _hint(trial: Trial) -> str:
    outcome = duration(trial.seconds) if trial.seconds else trial.status
    return f"{outcome}: {assignments(trial.config)}"
