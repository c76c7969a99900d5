"""Shows how far a table has come."""

from collections.abc import Iterator, Sequence

from rich.console import Console

from benchmarks.case import Case

_CONSOLE = Console(stderr=True, style="dim", markup=False, highlight=False)


def each(cases: Sequence[Case]) -> Iterator[Case]:
    """A line for each case, as an animated bar's thread would disturb the timings."""
    for number, case in enumerate(cases, 1):
        _CONSOLE.print(f"{number}/{len(cases)} {case.name}")
        yield case
