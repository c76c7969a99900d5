"""Tables of results, for the terminal and for docs/performance."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

from benchmarks import chart
from benchmarks.peers import Declined

DOCS = Path(__file__).parent.parent / "docs" / "performance"
RATIO_CAP = 4  # so that one weak kernel of a peer cannot carry a mean


@dataclass(frozen=True)
class Timed:
    time: float
    method: str = ""


@dataclass(frozen=True)
class Failed:
    """Its output was wrong, or there was none. It has no time."""

    reason: str


Outcome = Timed | Failed | Declined
WRONG = Failed("wrong output")


def best(outcomes: Sequence[Outcome]) -> Outcome:
    timed = [outcome for outcome in outcomes if isinstance(outcome, Timed)]
    return min(timed, key=lambda outcome: outcome.time) if timed else outcomes[0]


@dataclass(frozen=True)
class Row:
    name: str
    ours: Outcome
    peers: Mapping[str, Outcome]
    roofline: float | None
    extras: Mapping[str, str] = field(default_factory=dict)
    is_fresh: bool = False

    @property
    def family(self) -> str:
        return self.name.split()[0]

    @property
    def sides(self) -> dict[str, Outcome]:
        return {"Tilewright": self.ours, **self.peers}

    def speedup(self, peers: Iterable[str]) -> float | None:
        """Over the fastest of those peers."""
        rival = best([self.peers[peer] for peer in peers])
        both = isinstance(rival, Timed) and isinstance(self.ours, Timed)
        return rival.time / self.ours.time if both else None


Table = Sequence[Mapping[str, str]]


@dataclass(frozen=True)
class Report:
    section: str
    title: str
    caption: str
    summary: Table
    details: Mapping[str, Table] = field(default_factory=dict)
    """By their headings."""
    series: Mapping[str, chart.Series] = field(default_factory=dict)
    notes: Sequence[str] = ()
    """Printed, and left out of the docs."""
    failures: Sequence[str] = ()

    def markdown(self) -> str:
        return "\n\n".join([self.caption, *self._details(), _markdown(self.summary)])

    def write_docs(self) -> None:
        """Replaces the section's page, and its chart."""
        method = "[How this is measured](../../benchmarks/README.md)."
        parts = [f"# {self.title}", f"{self.caption}\n{method}", _markdown(self.summary)]
        if self.series:
            chart.draw(DOCS / f"{self.section}.svg", self.title, self.series)
            parts.append(f"![{self.title}: each case against the best peer]({self.section}.svg)")
        page = "\n\n".join([*parts, *self._details()])
        (DOCS / f"{self.section}.md").write_text(f"{page}\n", encoding="utf-8")

    def _details(self) -> list[str]:
        return [f"## {heading}\n\n{_markdown(table)}" for heading, table in self.details.items()]


def compare(
    section: str, title: str, caption: str, rows: Sequence[Row], show: Callable[[float], str]
) -> Report:
    """The geometric means of each family, and a row for each case."""
    peers = list(rows[0].peers)
    left_out = () if any(row.roofline for row in rows) else ("At peak", "Percent of peak")

    def cell(outcome: Outcome) -> str:
        if isinstance(outcome, Timed):
            return show(outcome.time)
        return "failed" if isinstance(outcome, Failed) else "-"

    def line(row: Row) -> dict[str, str]:
        has_share = row.roofline and isinstance(row.ours, Timed)
        cells = {
            "Case": row.name,
            "Tilewright": cell(row.ours),
            **{peer: cell(row.peers[peer]) for peer in peers},
            "At peak": show(row.roofline) if row.roofline else "-",
            **{f"× {peer}": _ratio(row.speedup([peer])) for peer in peers},
            **({"× the best": _ratio(row.speedup(peers))} if len(peers) > 2 else {}),
            "Percent of peak": f"{row.roofline / row.ours.time:.1%}" if has_share else "-",
            **row.extras,
        }
        return {key: text for key, text in cells.items() if key not in left_out}

    suite, fresh = ([row for row in rows if row.is_fresh == wanted] for wanted in (False, True))
    groups = {name: group for name, group in (("Suite", suite), ("Fresh shapes", fresh)) if group}
    return Report(
        section,
        title,
        caption,
        _summary(suite, fresh, peers),
        {name: [line(row) for row in group] for name, group in groups.items()},
        {name: found for name, group in groups.items() if (found := _by_family(group, peers))},
        [note for row in rows for note in _notes(row)],
        [f"{row.name}: {row.ours.reason}" for row in rows if isinstance(row.ours, Failed)],
    )


def _capped(rows: Iterable[Row], peers: Sequence[str]) -> list[float]:
    return [min(ratio, RATIO_CAP) for row in rows if (ratio := row.speedup(peers))]


def _by_family(rows: Sequence[Row], peers: Sequence[str]) -> dict[str, list[float]]:
    """Only the families that one of the peers ran."""
    families = {row.family: [r for r in rows if r.family == row.family] for row in rows}
    return {name: found for name, members in families.items() if (found := _capped(members, peers))}


def _summary(suite: Sequence[Row], fresh: Sequence[Row], peers: Sequence[str]) -> Table:
    def mean(ratios: Sequence[float]) -> str:
        return _ratio(geometric_mean(ratios) if ratios else None)

    def line(family: str) -> dict[str, str]:
        fixed, drawn = ([r for r in rows if family in (r.family, "all")] for rows in (suite, fresh))
        cells = {
            "Family": family,
            "Cases": str(len(fixed)),
            **{f"× {peer}": mean(_capped(fixed, [peer])) for peer in peers},
            "× the best": mean(_capped(fixed, peers)),
            "Worst": _ratio(min(_capped(fixed, peers), default=None)),
        }
        if not fresh:
            return cells
        return cells | {
            "Fresh cases": str(len(drawn)),
            "Fresh × the best": mean(_capped(drawn, peers)),
        }

    return [line(name) for name in (*dict.fromkeys(row.family for row in (*suite, *fresh)), "all")]


def figure(value: float) -> str:
    """At least three significant digits, and no exponent."""
    return f"{value:.0f}" if value >= 1000 else f"{value:.1f}" if value >= 10 else f"{value:#.3g}"


def microseconds(seconds: float) -> str:
    return figure(seconds * 1e6)


def thousands(cycles: float) -> str:
    return figure(cycles / 1000)


def _ratio(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}"


def _notes(row: Row) -> Iterable[str]:
    remarks = {
        side: o.method if isinstance(o, Timed) else o.reason if isinstance(o, Failed) else f"({o})"
        for side, o in row.sides.items()
    }
    if text := "; ".join(f"{side}: {remark}" for side, remark in remarks.items() if remark):
        yield f"{row.name}: {text}"


def _markdown(rows: Table) -> str:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    first, *rest = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    padded = [[name.ljust(first), *map(str.rjust, cells, rest)] for name, *cells in lines]
    padded.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
