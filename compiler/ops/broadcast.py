"""Repeating a tensor along new axes, and along those of size 1."""

from collections.abc import Sequence

import numpy as np

from tilewright.ir import Shape
from tilewright.ir.conditions import Precondition, broadcast_conditions, differ
from tilewright.ir.dim import known_shape
from tilewright.ir.fields import Dimensions, refuse
from tilewright.ir.stages import Index
from tilewright.ops.base.viewing import ViewOperator


class Broadcast(ViewOperator):
    """Repeats the input to fill a shape, as `numpy.broadcast_to` does.

    Arguments: `input`.
    """

    op = "broadcast"
    takes_scalars = True

    shape: Dimensions
    """The output's shape."""

    def check(self) -> None:
        super().check()
        pairs = zip(self.input[::-1], self.shape[::-1], strict=False)
        if len(self.shape) < len(self.input) or any(a != 1 and differ(a, b) for a, b in pairs):
            accepted = "a shape that ends with the input's sizes, where those are not 1"
            refuse("shape", self.shape, f"the input has shape {list(self.input)}", accepted)

    def conditions(self) -> list[Precondition]:
        return broadcast_conditions(self.input, self.shape)

    def output_shape(self) -> Shape:
        return self.shape

    def source(self, index: Sequence[Index]) -> Sequence[Index]:
        own = zip(self.input, index[-len(self.input) :], strict=True)
        return [0 if size == 1 else i for size, i in own]

    def viewed(self, *arrays: np.ndarray) -> np.ndarray:
        return np.broadcast_to(arrays[0], known_shape(self.shape))
