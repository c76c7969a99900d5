"""A layer's tensors as they lie in memory, for a measuring program that knows only rows.

A viewed input is all the memory that its view spans, gaps included. A viewed output is its
elements in the order of their addresses, with the strides between them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilewright.artifact.sizes import Dim, greater, lesser, replaced
from tilewright.ir import Node, Shape, View
from tilewright.ir.dim import known
from tilewright.measure.harness.tasks import Layout


def from_buffer_starts(node: Node) -> Node:
    """A view that runs backwards starts far enough into its buffer to stay inside it."""
    shapes = {t.name: t.shape for t in node.operator.tensors() if t.name in node.views}
    views = {
        name: replace(view, offset=view.offset - _reach(shapes[name], view, lesser))
        for name, view in node.views.items()
    }
    return replace(node, views=views)


def with_fixed_views(node: Node, sizes: Mapping[str, int]) -> Node:
    """With these values for run-time sizes in its views' strides and offsets."""
    views = {
        name: View(tuple(replaced(n, sizes) for n in view.strides), replaced(view.offset, sizes))
        for name, view in node.views.items()
    }
    return replace(node, views=views)


def memory_size(shape: Shape, view: View) -> int:
    """In elements. A kernel's wrapper expects at least as many as a dense tensor has."""
    return known(greater(view.offset + _reach(shape, view, greater) + 1, prod(shape)))


def scattered(array: np.ndarray, view: View, rng: np.random.Generator) -> np.ndarray:
    """Memory that holds the array, and more of its values in the gaps."""
    memory = rng.choice(array.ravel(), memory_size(array.shape, view))
    gathered(memory, array.shape, view)[...] = array
    return memory


def gathered(memory: np.ndarray, shape: Shape, view: View) -> np.ndarray:
    strides = [known(stride) * memory.itemsize for stride in view.strides[: len(shape)]]
    return as_strided(memory[known(view.offset) :], [*map(known, shape)], strides)


def by_address(array: np.ndarray, view: View) -> tuple[np.ndarray, Layout]:
    """An output's elements in the order that they lie, and a layout whose last stride is 1."""
    sizes = [abs(known(stride)) for stride in view.strides]
    axes = sorted(range(array.ndim), key=lambda axis: -sizes[axis])
    backwards = tuple(axis for axis in axes if view.strides[axis] < 0)
    forwards = np.flip(array, backwards).transpose(axes)
    steps = [(array.shape[axis], sizes[axis]) for axis in axes if array.shape[axis] > 1]
    steps += [] if steps and steps[-1][1] == 1 else [(1, 1)]
    shape, strides = zip(*steps, strict=True)
    lowest = known(view.offset + _reach(array.shape, view, lesser))
    return forwards.reshape(shape), Layout(lowest, strides)


def _reach(shape: Shape, view: View, side: Callable[[Dim, Dim], Dim]) -> Dim:
    """From the first element to the lowest, or to the highest."""
    return sum(side((size - 1) * step, 0) for size, step in zip(shape, view.strides, strict=False))
