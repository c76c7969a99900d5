"""Tables and progress bars, as every command shows them."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from tilewright.artifact.manifest import PrecisionRecord
from tilewright.measure.listener import Listener


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with > is aligned right. A column with no content is left out."""
    cells = [[str(cell) for cell in row] for row in rows]
    used = [i for i in range(len(headings)) if any(row[i] for row in cells)]
    columns = (
        Column(h.lstrip(">"), justify="right" if h.startswith(">") else "left", overflow="fold")
        for h in (headings[i] for i in used)
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in cells:
        table.add_row(*(Text(row[i]) for i in used))
    console = Console(width=None if sys.stdout.isatty() else 10_000)  # a pipe gets whole lines
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_sizes(ranges: Mapping[str, tuple[int, int]], conditions: Iterable[str]) -> None:
    if ranges:
        bounds = (f"{name} from {low} to {high}" for name, (low, high) in ranges.items())
        print("Sizes:", "; ".join([*bounds, *conditions]))


def print_precision(precision: PrecisionRecord | None, target: str) -> None:
    if precision is None:
        return
    print(f"{target} computes in {precision.dtype}")
    if precision.kept:
        print_table(["kept in float32", "because"], [(repr(n), why) for n, why in precision.kept])
    if precision.error is not None:
        print(f"Simulated on --data, outputs are off by about {precision.error:.1e} of their norm")


def progress_bar() -> Progress:
    """Shown on a terminal only. It has no thread of its own, which would disturb timings."""
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
        speed_estimate_period=3600,
    )


@contextmanager
def terminal() -> Iterator[Listener]:
    """Shows progress in a bar, and warnings as plain text above it."""
    with progress_bar() as bar:
        task = bar.add_task("", total=None, visible=False)

        def progress(doing: str, done: float, total: float | None) -> None:
            bar.update(task, description=doing, completed=done, total=total, visible=True)
            bar.refresh()

        warn = partial(bar.console.print, markup=False, highlight=False, soft_wrap=True)
        yield Listener(progress, warn)
