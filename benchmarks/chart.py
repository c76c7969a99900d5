"""Draws each case's speed against the best peer's, family by family."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

Series = Mapping[str, Sequence[float]]
"""The ratios of each family's cases."""

_COLOURS = "#1f6fb2", "#e08214"
_TICKS = 0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4


def draw(path: Path, title: str, series: Mapping[str, Series]) -> None:
    families = list(dict.fromkeys(family for ratios in series.values() for family in ratios))
    lane = 0.8 / len(series)
    figure = Figure((7.5, 1.5 + 0.22 * len(families) * (1 + len(series))), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=0.8)
    for i, ((name, ratios), colour) in enumerate(zip(series.items(), _COLOURS, strict=False)):
        heights = {f: y - 0.4 + (i + 0.5) * lane for y, f in enumerate(families) if f in ratios}
        dots = [(ratio, y) for family, y in heights.items() for ratio in ratios[family]]
        bars = [(geometric_mean(ratios[family]), y) for family, y in heights.items()]
        axes.scatter(*zip(*dots, strict=True), 24, colour, alpha=0.5, linewidths=0, label=name)
        label = "Geometric mean" if i == len(series) - 1 else None
        axes.scatter(*zip(*bars, strict=True), 170, "black", marker="|", label=label)
    axes.set_xscale("log")
    limits = axes.get_xlim()
    axes.set_xticks(_TICKS, [f"{tick:g}×" for tick in _TICKS])
    axes.set_xticks([], minor=True)
    axes.set_yticks(range(len(families)), families)
    axes.set(xlim=(min(limits[0], 0.65), limits[1]), ylim=(len(families) - 0.5, -0.5))
    axes.set(title=title, xlabel="Tilewright's speed over the best peer's, capped at 4×")
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(series) + 1, frameon=False)
    # The same figures give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "tilewright", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
