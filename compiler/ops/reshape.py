"""The same elements in another shape: reshape, flatten, squeeze and unsqueeze."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from tilewright.artifact.sizes import highest
from tilewright.errors import Error
from tilewright.ir import Dim, Label, Shape, Value, View, apply, constant
from tilewright.ir.conditions import Precondition, differ, needed
from tilewright.ir.dim import known_shape
from tilewright.ir.fields import Dimensions, refuse
from tilewright.ir.stages import Index, Store, Tensors, numbered, stage_by_index
from tilewright.ops.base.viewing import ViewOperator


class Run(NamedTuple):
    """Evenly spaced elements."""

    size: Dim
    stride: Dim
    """0 for a repeat."""


def merged_runs(runs: Iterable[Run]) -> list[Run]:
    """As few as hold the same elements. Both lists have the outermost first."""
    merged: list[Run] = []
    for run in runs:
        if run.size == 1:
            continue
        if merged and merged[-1].stride == run.size * run.stride:
            run = Run(merged.pop().size * run.size, run.stride)
        merged.append(run)
    return merged


class Reshape(ViewOperator):
    """Copies the elements, in order, into another shape. That also flattens and squeezes.

    Arguments: `input`.
    """

    op = "reshape"
    takes_scalars = True

    shape: Dimensions
    """The output's shape."""

    def check(self) -> None:
        super().check()
        if differ(prod(self.shape), size := prod(self.input)):
            refuse("shape", self.shape, f"the input has {size} elements", "a shape with as many")

    def conditions(self) -> list[Precondition]:
        return needed(prod(self.input), "==", prod(self.shape))

    def output_shape(self) -> Shape:
        return self.shape

    def source(self, index: Sequence[Index]) -> Sequence[Index]:
        """Each division's quotient and remainder stay a pair, which dense strides join again."""
        digits = [sum(i * prod(self.shape[axis + 1 :]) for axis, i in enumerate(index))]
        for size in self.input[:0:-1]:
            digits[:1] = digits[0] // size, digits[0] % size
        return digits

    def view(self, of: View) -> View | None:
        runs = merged_runs(map(Run, self.input, of.strides)) or [Run(1, 1)]
        strides, (left, stride) = [], runs.pop()
        for size in self.shape[::-1]:
            if left == 1 and size != 1 and runs:
                left, stride = runs.pop()
            if runs and left % size != 0:  # the last run holds whatever is left
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return View(tuple(strides[::-1]), of.offset)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        """Where one finer shape can be merged into both, each index is affine in its axes."""
        spans = [*dict.fromkeys([1, *_spans(self.input), *_spans(self.shape)])]
        cuts = sorted(spans, key=lambda outer: sum(outer % inner == 0 for inner in spans))
        is_nested = all(outer % inner == 0 for inner, outer in pairwise(cuts))
        if not is_nested or prod(self.input) != prod(self.shape):
            return super().define(tensors)
        fine = list(pairwise(cuts if len(cuts) > 1 else [1, 1]))[::-1]

        def merged(shape: Shape, index: Sequence[Index]) -> list[Index]:
            places = [(inner, i) for (inner, _), i in zip(fine, index, strict=True)]
            return [
                sum(
                    i * (inner // low)
                    for inner, i in places
                    if inner in cuts[cuts.index(low) : cuts.index(high)]
                )
                for low, high in list(pairwise([1, *_spans(shape)]))[::-1]
            ]

        axes = numbered([outer // inner for inner, outer in fine])
        values = stage_by_index(axes, lambda *index: tensors["input"](*merged(self.input, index)))
        return [Store(values, lambda *index: merged(self.shape, index))]

    def input_label(self, label: Label) -> Label | None:
        return None if label.axes else label

    def viewed(self, *arrays: np.ndarray) -> np.ndarray:
        return arrays[0].reshape(known_shape(self.shape))


def _spans(shape: Shape) -> list[Dim]:
    """The elements within each axis, innermost first."""
    return list(accumulate(shape[::-1], mul))


def reshaped(value: Value, shape: Sequence[Dim]) -> Value:
    """Either shape may be a scalar's."""
    if (shape := tuple(shape)) == value.shape:
        return value
    if differ(prod(shape), value.size) or min(map(highest, shape), default=0) < 0:
        raise Error(f"cannot reshape {list(value.shape)} to {list(shape)}")
    is_exact = prod(shape) == value.size
    if value.data is not None and is_exact:
        return constant(value.data.reshape(known_shape(shape)))
    if (
        isinstance(value.operator, Reshape)
        and not value.check
        and value.inputs[0].size == value.size
    ):
        return reshaped(value.inputs[0], shape)
    return apply(Reshape, value, shape=shape or (1,), is_scalar=not shape)
