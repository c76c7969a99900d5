"""Branches and loops, as operators that have no kernels.

A graph stays flat, so that passes treat what is in a branch or a loop like anything else. A value
is in a branch if only that needs it, and in a loop if it follows from a `Carried` or a `Row`:
`ir.regions` works that out.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tilewright.artifact.tensors import TensorType
from tilewright.ir.fields import Offset
from tilewright.ir.operator import Operator
from tilewright.ir.stages import Store, Tensors


class Control(Operator):
    arguments = ()
    folds = False
    takes_epilogue = False
    dtypes: ClassVar[tuple[str, ...]] = ("float32",)

    number: int
    """The same for all of one branching or loop."""
    result: tuple[tuple[Offset, ...], str]
    """Its shape and type."""

    @property
    def op(self) -> str:  # type: ignore[override]
        return type(self).__name__.lower()

    def output(self) -> TensorType:
        return TensorType("output", self.result[0] or (1,), self.result[1])

    def define(self, tensors: Tensors) -> Sequence[Store]:
        raise NotImplementedError("a plan runs it")


class Choice(Control):
    """Of one bool and two values: the first if that is true, and else the second."""

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        condition, first, second = arrays
        return first if condition.item() else second


class Iterative(Control):
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        raise NotImplementedError("it takes `Graph.evaluate` to run a loop")


class Carried(Iterative):
    """What one of a loop's variables is when an iteration starts."""

    place: int


class Row(Iterative):
    """The iteration's own slice along its input's first axis."""


class Loop(Iterative):
    """Of each variable's first value, then each one's next, and then the rows to stack."""

    places: tuple[int, ...]
    """Those of its variables."""
    trips: Offset
    """The most iterations."""
    has_condition: bool
    """Whether it ends as soon as the first variable is false."""


class LoopResult(Iterative):
    """Of a `Loop`: a variable's last value or, counting on from those, a stack."""

    place: int
