"""A value's type, and where its elements lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from tilewright.artifact.sizes import Dim

Shape = tuple[Dim, ...]

ALIGNMENT = 64
"""In bytes: of a model's arena, constants and scratch, and of the blocks within them."""


class ValueType(NamedTuple):
    """Of a value in a graph, whose shape may be a scalar's."""

    shape: Shape
    dtype: str


class Label(NamedTuple):
    """The model's tensor that a value holds: `value.transpose(axes)`, element for element."""

    name: str
    axes: tuple[int, ...] | None = None


@dataclass(frozen=True)
class View:
    """Where a tensor's elements lie, counted in elements from an aligned address."""

    strides: Shape
    offset: Dim = 0


def dense(shape: Sequence[Dim]) -> View:
    """The row-major view. A scalar has one axis."""
    return View(tuple(prod(shape[axis + 1 :]) for axis in range(max(len(shape), 1))))


def is_contiguous(shape: Shape, view: View) -> bool:
    """Whether vectors along the innermost axis are runs of memory."""
    strides = [stride for size, stride in zip(shape, view.strides, strict=False) if size != 1]
    return strides[-1:] in ([], [1])
