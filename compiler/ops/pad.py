"""Adding margins to a tensor."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StrictBool, StrictFloat, StrictInt
from tvm import ir, te

from tilewright.artifact.sizes import at_bounds, greater
from tilewright.ir import Dim, Shape
from tilewright.ir.conditions import Precondition, needed
from tilewright.ir.dim import known
from tilewright.ir.fields import ALL_TYPES, FLOATS, AnyCase, AsText, or_size, refuse
from tilewright.ir.stages import (
    Index,
    Store,
    Tensors,
    guarded,
    numbered,
    stage_by_index,
    within,
)
from tilewright.ops.base.tensor import TensorOperator
from tilewright.ops.references import numeric

Width = Annotated[Dim, or_size(Annotated[StrictInt, Field(ge=0)]), AsText]

_MOST_MIRRORED = 2**29  # a position plus two periods must fit in 31 bits


class Pad(TensorOperator):
    """Adds margins, as `numpy.pad` does.

    Arguments: `input`.
    """

    op = "pad"
    dtypes = ALL_TYPES

    padding: tuple[tuple[Width, Width], ...]
    """`[before, after]` for each axis."""
    mode: Annotated[Literal["constant", "reflect", "symmetric", "edge", "wrap"], AnyCase] = (
        "constant"
    )
    """What comes before `a b c`: `value`, then in turn `c b`, `b a`, `a a` and `b c`."""
    value: StrictBool | StrictInt | StrictFloat | None = None
    """The constant, as it is stored: 0 unless given, or the zero point when quantized."""

    def check(self) -> None:
        super().check()
        if len(self.padding) != len(self.input):
            reason = f"the input has {len(self.input)} axes"
            refuse("padding", self.padding, reason, "[before, after] for each")
        if self.mode != "constant":
            self.require_default("value", f'mode is "{self.mode}"')
            if (longest := max(map(at_bounds, self.output_shape()))) > _MOST_MIRRORED:
                reason = f"a padded axis has size {longest}"
                refuse("padding", self.padding, reason, f"sizes of at most {_MOST_MIRRORED}")
        if self.dtype not in FLOATS:
            limits = None if self.dtype == "bool" else np.iinfo(self.dtype)
            low, high = (limits.min, limits.max) if limits else (0, 1)
            if not low <= self.fill <= high or self.fill % 1:
                reason = f"{self.dtype} cannot hold it"
                refuse("value", self.value, reason, f"an integer from {low} to {high}")
        elif isinstance(self.fill, int) and abs(self.fill) >= 2**63:
            refuse("value", self.value, "it is too long an integer", "a floating-point number")

    def conditions(self) -> list[Precondition]:
        needs = [need for pair in self.padding for width in pair for need in needed(width, ">=", 0)]
        copied = (size for size, pair in zip(self.input, self.padding, strict=True) if any(pair))
        return needs + [
            n for size in copied if self.mode != "constant" for n in needed(size, ">=", 1)
        ]

    @property
    def fill(self) -> float:
        """The constant."""
        return self.qparams("input").zero_point if self.value is None else self.value

    @np.errstate(over="ignore")
    def _stored_fill(self) -> float:
        return np.array(self.fill).astype(self.dtype).item()

    def output_shape(self) -> Shape:
        return tuple(size + sum(pad) for size, pad in zip(self.input, self.padding, strict=True))

    def define(self, tensors: Tensors) -> Sequence[Store]:
        padded = [axis for axis, margins in enumerate(self.padding) if any(margins)]
        if self.mode == "constant" or not padded:
            return [self._filled(tensors["input"])]
        # Along the last padded axis the middle is a store of its own, in which it is affine.
        size, (before, after) = self.input[padded[-1]], self.padding[padded[-1]]
        spans = {"before": (0, before), "middle": (before, size), "after": (before + size, after)}
        return [
            self._piece(tensors["input"], padded[-1], part, start, length)
            for part, (start, length) in spans.items()
            if length != 0
        ]

    def _filled(self, source: te.Tensor) -> Store:
        def element(*place: ir.Expr) -> ir.Expr:
            index, inside = [], []
            for i, size, (before, after) in zip(place, self.input, self.padding, strict=True):
                index.append(i - before)
                inside += within(i - before, size, before != 0, after != 0)
            return guarded(inside, source(*index), self._stored_fill())

        return Store(stage_by_index(numbered(self.output_shape()), element))

    def _piece(self, source: te.Tensor, axis: int, part: str, start: Dim, length: Dim) -> Store:
        """The output's elements whose index along `axis` is one of `length` from `start`."""
        shape, is_middle = self.output_shape(), part == "middle"
        sizes = enumerate([length, *shape[axis + 1 :]])
        axes = {**numbered(shape[:axis]), **{f"{part}_{i}": size for i, size in sizes}}

        def place(*index: Index) -> Sequence[Index]:
            return *index[:axis], index[axis] + start, *index[axis + 1 :]

        def element(*own: ir.Expr) -> ir.Expr:
            index = [self._folded(*pair) for pair in enumerate(place(*own))]
            return source(*index[:axis], own[axis] if is_middle else index[axis], *own[axis + 1 :])

        return Store(stage_by_index(axes, element), place)

    def _folded(self, axis: int, position: Index) -> Index:
        """The input's index for one of the output's."""
        size, (before, after) = self.input[axis], self.padding[axis]
        if size == 1 or not before + after:
            return 0 if size == 1 else position
        if self.mode == "edge":
            return te.min(te.max(position - before, 0), size - 1)
        period = {"wrap": size, "reflect": 2 * size - 2, "symmetric": 2 * size}[self.mode]
        period = greater(period, 1)
        phase = (position + -before % period) % period
        if self.mode == "wrap":
            return phase
        return te.min(phase, period - (self.mode == "symmetric") - phase)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        widths = [(known(before), known(after)) for before, after in self.padding]
        if self.mode != "constant":
            return numeric.widened(np.pad(arrays[0], widths, self.mode))
        return numeric.widened(np.pad(arrays[0], widths, constant_values=self._stored_fill()))
