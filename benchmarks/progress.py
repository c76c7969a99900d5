"""Shows how far a table has come."""

from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

from rich.console import Console

_CONSOLE = Console(stderr=True, style="dim", markup=False, highlight=False)


class _Named(Protocol):
    name: str


T = TypeVar("T", bound=_Named)


def each(cases: Sequence[T]) -> Iterator[T]:
    """A line for each case, as an animated bar's thread would disturb the timings."""
    for number, case in enumerate(cases, 1):
        _CONSOLE.print(f"{number}/{len(cases)} {case.name}")
        yield case
