"""Taking evenly spaced elements along each axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import StrictInt

from tilewright.artifact.sizes import greater, highest, lesser
from tilewright.ir import Dim, Shape
from tilewright.ir.fields import Offset, refuse
from tilewright.ir.stages import Index
from tilewright.ops.base.viewing import ViewOperator


class Taken(NamedTuple):
    """The indices that a slice takes along an axis."""

    start: Dim
    length: Dim
    step: int

    @classmethod
    def of(cls, size: Dim, part: slice) -> "Taken":
        """With Python's meaning."""
        step = 1 if part.step is None else part.step
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def place(index: Dim | None, default: Dim) -> Dim:
            if index is None:
                return default
            is_negative = lesser(greater(-index, 0), 1)
            return greater(lesser(index + size * is_negative, high), low)

        first, end = map(place, (part.start, part.stop), (low, high)[:: 1 if step > 0 else -1])
        length = greater(-((first - end) // step), 0)
        return cls(first, length, step if highest(length) > 1 else 1)


class Slice(ViewOperator):
    """Takes `input[start[0]:stop[0]:step[0], ...]`, with Python's meaning.

    Arguments: `input`.
    """

    op = "slice"

    start: tuple[Offset, ...]
    """For each axis, the first index. Negative ones count from the end."""
    stop: tuple[Offset, ...]
    """For each axis, the index to stop before. To step back through index 0, give `-size - 1`."""
    step: tuple[StrictInt, ...] | None = None
    """For each axis, the distance between indices: 1 unless given."""

    def check(self) -> None:
        super().check()
        for key in "start", "stop", "step":
            if (given := getattr(self, key)) is not None and len(given) != len(self.input):
                refuse(key, given, f"the input has {len(self.input)} axes", "a number for each")
        if 0 in (self.step or ()):
            refuse("step", self.step, "a step is 0", "positive or negative steps")
        if 0 in self.output_shape():
            refuse("stop", self.stop, "nothing lies between start and stop", "a later stop")

    def _slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop, self.step or [1] * len(self.input)))

    def taken(self) -> list[Taken]:
        return list(map(Taken.of, self.input, self._slices()))

    def output_shape(self) -> Shape:
        return tuple(taken.length for taken in self.taken())

    def source(self, index: Sequence[Index]) -> Sequence[Index]:
        return [taken.start + i * taken.step for i, taken in zip(index, self.taken(), strict=True)]

    def viewed(self, *arrays: np.ndarray) -> np.ndarray:
        return arrays[0][self._slices()]
