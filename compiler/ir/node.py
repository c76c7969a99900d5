"""What a kernel is compiled from: an operator, and how its tensors are passed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.images import ImageShape
from tilewright.artifact.sizes import (
    UNBOUNDED,
    Bounds,
    Dim,
    Symbolic,
    greater,
    highest,
    ranges_of,
    replaced,
)
from tilewright.ir.operator import Operator
from tilewright.ir.tensor import View

Config = dict[str, int | bool | str]
"""A schedule's settings: flat, so that it can be stored, shown, pinned and replayed."""

SumBounds = tuple[tuple[int, int], ...]
"""The least and the greatest quantized sum of each output channel, with its bias."""


@dataclass(frozen=True)
class Node:
    name: str
    operator: Operator
    strided: frozenset[str] = frozenset()
    """Tensors whose strides are given at run time. Their last axis still has stride 1."""
    pinned: Mapping[str, int | bool | str] = field(default_factory=dict)
    """Config keys that the user fixed."""
    views: Mapping[str, View] = field(default_factory=dict)
    """Tensors that are not dense, and whose strides follow from the sizes."""
    is_layer: bool = False
    """Whether a plan calls it, rather than the user. Its tables are then arguments too, and on
    OpenCL its tensors lie at blocks of shared buffers."""
    has_constant_weights: bool = False
    """Whether its weights are packed at build time."""
    sum_bounds: SumBounds | None = None
    """What its constant weights and bias allow, which can make requantization cheaper."""
    nonzero_weights: int = 0
    """A bound on how many of its constant weights are not 0, if they are pruned. Otherwise 0."""
    has_large_port: bool = False
    """On OpenCL: whether a layer's tensor is part of an input or output of 2^31 bytes or more."""
    has_inner_input: bool = False
    """On OpenCL: whether its first input is an intermediate, which may be seen as an image."""

    @property
    def ranges(self) -> dict[str, Bounds]:
        """The run-time sizes that `size{i}` numbers: the operator's, and then its views' own."""
        views = (view for _, view in sorted(self.views.items()))
        return self.operator.size_ranges() | ranges_of(
            d for v in views for d in (*v.strides, v.offset)
        )

    def named(self, size: Dim) -> Dim:
        """One of its compiled kernel's sizes, in its own names."""
        if isinstance(size, int):
            return size
        ranges = enumerate(self.ranges.items())
        return replaced(size, {f"size{i}": Symbolic.named(*each) for i, each in ranges})


def input_image(node: Node) -> ImageShape:
    """Covers a buffer that holds its first input alone, at its largest."""
    tensor = node.operator.inputs()[0]
    view = node.views.get(tensor.name)
    steps = zip(tensor.shape, view.strides, strict=True) if view else ()
    span = sum((highest(size) - 1) * highest(greater(step, -step)) for size, step in steps)
    count = max(highest(prod(tensor.shape)), (highest(view.offset) if view else 0) + span + 1)
    return ImageShape.over(DTYPES[tensor.dtype].nbytes(count))


def node_table(node: Node) -> dict[str, object]:
    """The table, as JSON data, that reads back as `node` without its pinned config."""
    keys = node.operator.given_keys()
    strided = {"strided": sorted(node.strided)} if node.strided else {}
    bounded = {n: [*r] for n, r in node.operator.size_ranges().items() if r != (0, UNBOUNDED)}
    ranges = {"ranges": bounded} if bounded else {}
    return {"op": node.operator.op, **keys, **strided, **ranges}


def node_key(node: Node) -> str:
    """Equal for nodes that compute the same thing on the same layouts."""
    return table_key(node_table(node))


def viewed_table(node: Node) -> dict[str, object]:
    """`node_table`, with a layer's views: each is its offset, and then its strides.

    `view_ranges` bounds the sizes that only they have.
    """
    views = {
        name: [n if isinstance(n, int) else n.text for n in (view.offset, *view.strides)]
        for name, view in sorted(node.views.items())
    }
    own = node.operator.size_ranges()
    ranges = {name: [*bounds] for name, bounds in node.ranges.items() if name not in own}
    tables = {"views": views, "view_ranges": ranges}
    return node_table(node) | {key: table for key, table in tables.items() if table}


def viewed_key(node: Node) -> str:
    """Equal for nodes that are tuned as one."""
    return table_key(viewed_table(node))


def table_key(table: Mapping[str, object]) -> str:
    return json.dumps(table, sort_keys=True)
