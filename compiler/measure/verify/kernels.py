"""Makes the inputs for an operator, and what its output must be."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from tilewright.artifact.sizes import size_part_way
from tilewright.errors import Error
from tilewright.ir import Node, TensorType
from tilewright.ir.fields import FLOATS, MAX_SIZE
from tilewright.ir.node import input_image
from tilewright.measure.harness.tasks import Layout, TensorData, Workload, draw, sketch
from tilewright.measure.verify.views import (
    by_address,
    gathered,
    memory_size,
    scattered,
    with_fixed_views,
)
from tilewright.ops import Operator

# The most values that a task holds for one tensor. Both are prime, so that no row length folds
# onto a few of a sketch's sums.
_LOCAL_VALUES = 1_048_573
_PORTABLE_VALUES = 4093

# Run-time sizes to check: one, primes under and over a tile, and past a cache block of 256 rows.
_CHECKED_SIZES = (1, 3, 37, 263)
_MANY_ELEMENTS = 1 << 21  # keeps those sizes for a matrix's rows, not for a batch of images
_TIMED_SIZE = 64

_FEW_OUTPUTS = 32
_DRAWS = 8


def timed_sizes(operator: Operator, given: Mapping[str, int]) -> dict[str, int]:
    """The run-time sizes to time at: those that the user gave, and a middling one for the rest."""
    sizes = _within_ranges(operator, given, 1 / 2, _TIMED_SIZE)
    if _elements(operator, sizes) > _MANY_ELEMENTS:
        sizes = _within_ranges(operator, given, 1 / 2, 1)
    return {name: given.get(name, size) for name, size in sizes.items()}


def flanking_sizes(operator: Operator, given: Mapping[str, int]) -> list[dict[str, int]]:
    """Smaller and larger sizes, in even proportion to `timed_sizes`, for those that have a range.

    A config that is timed at one size alone wins by fitting it.
    """
    timed = timed_sizes(operator, given)
    ranges = operator.size_ranges().items()
    kept = {name: timed[name] for name, (_, high) in ranges if name in given or high >= MAX_SIZE}
    flanks = [_within_ranges(operator, kept, part, 1) for part in (1 / 6, 5 / 6)]
    is_apart = timed not in flanks and _elements(operator, flanks[-1]) <= _MANY_ELEMENTS
    return flanks if is_apart else []


def _within_ranges(
    operator: Operator, given: Mapping[str, int], part: float, unbounded: int
) -> dict[str, int]:
    """Each size that is not given is `part` of the way through its range, by ratios."""
    about = {
        name: size_part_way((low, high), part) if high < MAX_SIZE else unbounded
        for name, (low, high) in operator.size_ranges().items()
    }
    return operator.sample_sizes(about | dict(given))


def checked_sizes(operator: Operator, timed: Mapping[str, int]) -> list[dict[str, int]]:
    """`timed`, then other run-time sizes that between them meet whole and partial tiles."""
    chosen = [dict(timed)]
    for about in _CHECKED_SIZES:
        sizes = operator.sample_sizes(about)
        if sizes not in chosen and (about <= 3 or _elements(operator, sizes) <= _MANY_ELEMENTS):
            chosen.append(sizes)
    return chosen


def _elements(operator: Operator, sizes: Mapping[str, int]) -> int:
    return sum(prod(tensor.resolve(sizes)) for tensor in operator.tensors() if _varies(tensor))


def _varies(tensor: TensorType) -> bool:
    return not all(isinstance(size, int) for size in tensor.shape)


def make_workload(
    node: Node,
    sizes: Mapping[str, int],
    seed: int,
    is_portable: bool,
    inputs: Sequence[np.ndarray] | None = None,
) -> Workload:
    """Random inputs unless they are given, random strides, and the reference's outputs."""
    operator, rng = node.operator, np.random.default_rng(seed)
    most_values = _PORTABLE_VALUES if is_portable else _LOCAL_VALUES
    if inputs is None:
        values, expected = _random_inputs(node, sizes, rng, most_values)
    else:
        values = [np.asarray(x, t.dtype) for x, t in zip(inputs, operator.inputs(), strict=True)]
        for array, tensor in zip(values, operator.inputs(), strict=True):
            if array.shape != tensor.resolve(sizes):
                raise Error(f"{tensor.name} has shape {array.shape}, not {tensor.resolve(sizes)}")
        expected = _reference(operator.at(sizes), values)
    shapes = {tensor.name: tensor.resolve(sizes) for tensor in operator.tensors()}
    node = with_fixed_views(node, sizes)
    layouts = {name: _random_layouts(shapes[name], rng) for name in shapes if name in node.strided}
    for tensor in operator.inputs():
        if view := node.views.get(tensor.name):
            shapes[tensor.name] = (memory_size(shapes[tensor.name], view),)
    for i, tensor in enumerate(operator.outputs()):
        if view := node.views.get(tensor.name):
            expected[i], layout = by_address(expected[i].reshape(shapes[tensor.name]), view)
            shapes[tensor.name], layouts[tensor.name] = expected[i].shape, (layout,)
    values += [
        (sketch(x, most_values) if x.size > most_values else x).astype("<f8") for x in expected
    ]
    tensors = [
        TensorData(shapes[t.name], t.dtype, data, layouts.get(t.name, ()), _tolerance(operator, t))
        for t, data in zip(operator.tensors(), values, strict=True)
    ]
    if node.has_inner_input:
        tensors[0] = replace(tensors[0], image_bytes=input_image(node).bytes)
    ordered = tuple(sizes[name] for name in operator.size_names())
    return Workload(ordered, tuple(tensors), len(expected))


def _reference(operator: Operator, inputs: Iterable[np.ndarray]) -> list[np.ndarray]:
    if all(0 in tensor.shape for tensor in operator.outputs()):  # which few references can make
        return [np.empty(tensor.resolve({}), tensor.dtype) for tensor in operator.outputs()]
    results = operator.reference(*inputs)
    return [*results] if len(operator.outputs()) > 1 else [results]


def _tolerance(operator: Operator, output: TensorType) -> float:
    """An integer result beside a float one, such as an index, must be exact."""
    has_floats = any(tensor.dtype in FLOATS for tensor in operator.outputs())
    return 0.0 if has_floats and output.dtype not in FLOATS else operator.tolerance


def _random_inputs(
    node: Node, sizes: Mapping[str, int], rng: np.random.Generator, most_values: int
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    operator = node.operator
    views = [with_fixed_views(node, sizes).views.get(tensor.name) for tensor in operator.inputs()]

    def attempt() -> tuple[list[np.ndarray], list[np.ndarray]]:
        samples = operator.at(sizes).sample_inputs(rng, sizes)
        values, inputs = [], []
        for sample, view in zip(samples, views, strict=True):
            x = scattered(sample, view, rng) if view else sample
            values.append(x if x.size <= most_values else rng.choice(x.ravel(), most_values))
            x = x if x.size <= most_values else draw(values[-1], x.shape)
            inputs.append(gathered(x, sample.shape, view).copy() if view else x)
        return values, _reference(operator.at(sizes), inputs)

    # A few outputs can all cancel to nearly zero by chance, where relative error means nothing.
    small = [i for i, t in enumerate(operator.outputs()) if prod(t.resolve(sizes)) < _FEW_OUTPUTS]
    attempts = (attempt() for _ in range(_DRAWS if small else 1))
    return max(attempts, key=lambda pair: sorted(np.linalg.norm(pair[1][i].ravel()) for i in small))


def _random_layouts(shape: tuple[int, ...], rng: np.random.Generator) -> tuple[Layout, ...]:
    """The first has no offset, so that its first element touches the guard page."""
    layouts = []
    for offset in 0, int(rng.integers(1, 8)):
        strides = [1]
        for extent in reversed(shape[1:]):
            # Rows always have a gap. Other axes sometimes have none, as with ACL's padding.
            gap = int(rng.integers(len(strides) == 1, 6))
            strides.insert(0, strides[0] * extent + gap)
        layouts.append(Layout(offset, tuple(strides)))
    return tuple(layouts)
