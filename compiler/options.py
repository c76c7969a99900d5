"""What a user can say about a model besides its file. Every command that reads one takes these."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

Shapes = Mapping[str, Sequence[int | str]]
"""Shapes for a model's inputs, by name. Text is a run-time size, or a formula in those."""

Ranges = Mapping[str, tuple[int, int] | str]
"""For each run-time size, its least and greatest value, or a formula in the others."""

Frames = Mapping[str, str | Mapping[str, object]]
"""For an image input, the camera's frame that takes its place: its keys, or `--frame`'s text."""

Data = str | Path | Mapping[str, "np.ndarray"]
"""Values for a model's inputs: an .npz file, or its arrays."""


@dataclass(frozen=True)
class ModelOptions:
    inputs: Shapes | None = None
    precision: str | None = None
    """The type to compute floats in. By default, each keeps the one that the model gives it."""
    data: Data | None = None
    """Typical inputs, which show where that type is not enough."""
    ranges: Ranges | None = None
    fixed: Mapping[str, object] | None = None
    """Values that make inputs constants: numbers, bools, lists or arrays."""
    state: Mapping[str, str] | None = None
    """For an input, the output that is its value in the next run. A `*` in both matches many."""
    frames: Frames | None = None
    weights: str | None = None
    """Where the constants go: "linked" into the library, as by default, or to a "file"."""


NO_OPTIONS = ModelOptions()
