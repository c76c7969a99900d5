"""Tables of results, for the terminal and for docs/performance.md."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

from benchmarks.peers import Declined

DOCS = Path(__file__).parent.parent / "docs" / "performance.md"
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
    floor: float | None
    extras: Mapping[str, str] = field(default_factory=dict)

    def speedup(self, peers: Iterable[str]) -> float | None:
        """Over the fastest of those peers."""
        rival = best([self.peers[peer] for peer in peers])
        both = isinstance(rival, Timed) and isinstance(self.ours, Timed)
        return rival.time / self.ours.time if both else None


@dataclass(frozen=True)
class Report:
    caption: str
    tables: Sequence[Sequence[Mapping[str, str]]]
    notes: Sequence[str] = ()
    """Printed, and left out of the docs."""
    failures: Sequence[str] = ()

    def markdown(self) -> str:
        return "\n\n".join([self.caption, *map(_markdown, filter(None, self.tables))])

    def write_docs(self, section: str) -> None:
        """Replaces what lies between the section's two markers."""
        begin, end = f"<!-- {section} -->", f"<!-- /{section} -->"
        block = f"{begin}\n{self.markdown()}\n{end}"
        DOCS.write_text(re.sub(f"(?s){begin}.*{end}", lambda _: block, DOCS.read_text()))


def compare(caption: str, rows: Sequence[Row], show: Callable[[float], str]) -> Report:
    """A row for each case, then the geometric means of each operator."""
    peers = list(rows[0].peers)
    rivals = {f"× {peer}": [peer] for peer in peers}

    def cell(outcome: Outcome) -> str:
        if isinstance(outcome, Timed):
            return show(outcome.time)
        return "failed" if isinstance(outcome, Failed) else "-"

    def line(row: Row) -> dict[str, str]:
        has_share = row.floor and isinstance(row.ours, Timed)
        return {
            "Case": row.name,
            "Tilewright": cell(row.ours),
            **{peer: cell(row.peers[peer]) for peer in peers},
            "Floor": show(row.floor) if row.floor else "-",
            **{title: _ratio(row.speedup(names)) for title, names in rivals.items()},
            "Of floor": f"{row.floor / row.ours.time:.1%}" if has_share else "-",
            **row.extras,
        }

    def means(family: str, members: Sequence[Row]) -> dict[str, str]:
        cells = {
            f"Geometric mean, ratios capped at {RATIO_CAP}": family,
            "Cases": str(len(members)),
        }
        for title, names in (rivals | {"× the best": peers}).items():
            ratios = [min(r, RATIO_CAP) for row in members if (r := row.speedup(names))]
            cells[title] = _ratio(geometric_mean(ratios) if ratios else None)
        return cells

    families: dict[str, list[Row]] = {}
    for row in rows:
        families.setdefault(row.name.split()[0], []).append(row)
    summary = [means(*family) for family in (families | {"all": list(rows)}).items()]
    notes = [note for row in rows for note in _notes(row)]
    failed = [f"{row.name}: {row.ours.reason}" for row in rows if isinstance(row.ours, Failed)]
    return Report(caption, [[line(row) for row in rows], summary * (len(rows) > 1)], notes, failed)


def figure(value: float) -> str:
    """At least three significant digits, and no exponent."""
    return f"{value:.0f}" if value >= 1000 else f"{value:.1f}" if value >= 10 else f"{value:#.3g}"


def microseconds(seconds: float) -> str:
    return figure(seconds * 1e6)


def _ratio(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}"


def _notes(row: Row) -> Iterable[str]:
    remarks = {
        side: o.method if isinstance(o, Timed) else o.reason if isinstance(o, Failed) else f"({o})"
        for side, o in {"Tilewright": row.ours, **row.peers}.items()
    }
    if text := "; ".join(f"{side}: {remark}" for side, remark in remarks.items() if remark):
        yield f"{row.name}: {text}"


def _markdown(rows: Sequence[Mapping[str, str]]) -> str:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    first, *rest = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    padded = [[name.ljust(first), *map(str.rjust, cells, rest)] for name, *cells in lines]
    padded.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
