"""The tables that the reports on models share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from benchmarks.models.ours import Built
from benchmarks.table import Report, Row, Table, compare, figure
from tilewright.artifact.manifest import LayerRecord
from tilewright.artifact.sizes import resolved

_HEADINGS = {"Suite": "Models", "Fresh shapes": "Fresh models"}


def compare_models(
    section: str,
    title: str,
    caption: str,
    rows: Sequence[Row],
    show: Callable[[float], str],
    libraries: Sequence[Built] = (),
    more: Mapping[str, Table] | None = None,
) -> Report:
    report = compare(f"models-{section}", title, caption, rows, show)
    details = {_HEADINGS[name]: table for name, table in report.details.items()}
    if distinct := {built.library: built for built in libraries}.values():
        details["Build time, size and memory"] = [built.footprint() for built in distinct]
    return replace(report, details=details | dict(more or {}))


def layer_table(
    layers: Sequence[LayerRecord],
    times: Sequence[float],
    unit: str,
    each: str,
    sizes: Mapping[str, int] | None = None,
) -> Table:
    """`each` is the unit in the singular, as in "a cycle"."""
    return [
        {
            "Layer": f"{index} {layer.summary}",
            unit: figure(time),
            "Share": f"{time / sum(times):.1%}",
            f"Multiply-adds {each}": figure(resolved(layer.multiply_adds, sizes or {}) / time),
            f"Bytes {each}": figure(resolved(layer.bytes_moved, sizes or {}) / time),
        }
        for index, (layer, time) in enumerate(zip(layers, times, strict=True))
    ]
