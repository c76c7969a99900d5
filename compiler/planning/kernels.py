"""The node that each step of a graph needs compiled, and the memory that its kernel is given."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from tilewright.artifact.dtypes import DTYPES, is_float
from tilewright.artifact.sizes import highest, ranges_of
from tilewright.ir import ALIGNMENT, Dim, Node, View, dense
from tilewright.ir.fields import MAX_SIZE
from tilewright.ir.kernel import CompiledKernel, Kernel
from tilewright.ir.node import SumBounds, node_key
from tilewright.ops.base.weighted import WeightedOperator
from tilewright.ops.fused import head_of
from tilewright.planning.blocks import Block
from tilewright.planning.plan import Range
from tilewright.planning.storage import Step
from tilewright.targets import Target

Pack = Callable[[Kernel, np.ndarray, np.ndarray], None]
"""Packs constant weights for a kernel, into bytes that are zero."""


@dataclass(frozen=True)
class BoundStep:
    """A step with its kernel, and the memory that each of the kernel's variables stands for."""

    step: Step
    node: Node
    compiled: CompiledKernel
    memory: dict[str, tuple[Block, Dim]]
    """A block, and so many bytes into it."""

    @property
    def window(self) -> tuple[Range, ...]:
        return tuple(Range(self.node.named(a.extent), a.step) for a in self.compiled.window)

    @property
    def scratch_bytes(self) -> int:
        return highest(self.node.named(self.compiled.scratch_bytes))


def step_nodes(steps: Sequence[Step], target: Target) -> Iterator[Node]:
    """Steps with equal operators have one name."""
    names: dict[str, str] = {}
    for step in steps:
        op = head_of(step.operator).op
        yield Node(
            names.setdefault(node_key(Node(op, step.operator)), f"{op}_{len(names)}"),
            step.operator,
            views=dict(_views(step, target)),
            is_layer=True,
            has_constant_weights=_constant(step, step.operator.weights) is not None,
            sum_bounds=_sum_bounds(step),
            nonzero_weights=0 if target.gpu else _nonzero_weights(step),
            has_large_port=bool(
                target.gpu and max(p.block.nbytes for p in step.operands) > MAX_SIZE
            ),
            has_inner_input=bool(target.gpu and target.gpu.has_textures and _is_inner(step)),
        )


def _is_inner(step: Step) -> bool:
    source, result = step.operands[0].block, step.operands[-1].block
    return source.is_in_arena and source.nbytes > 0 and source is not result


def _views(step: Step, target: Target) -> Iterator[tuple[str, View]]:
    """A CPU's pointer takes up any offset. On OpenCL, the kernel holds what is not whole blocks."""
    for tensor, place in zip(step.operator.tensors(), step.operands, strict=True):
        per_block = ALIGNMENT // DTYPES[tensor.dtype].bytes if target.gpu else 1
        view = View(place.view.strides, place.view.offset % per_block)
        if view != dense(tensor.shape):
            yield tensor.name, view


def _sum_bounds(step: Step) -> SumBounds | None:
    head = head_of(step.operator)
    if not isinstance(head, WeightedOperator) or not head.quantized:
        return None
    given = [_constant(step, tensor.name) for tensor in head.inputs()[1:]]
    constants = [array for array in given if array is not None]
    return head.sum_bounds(*constants) if len(constants) == len(given) else None


def _nonzero_weights(step: Step) -> int:
    """Rounded up to a 64th of them all, so that layers that were pruned alike share a kernel."""
    weights = _constant(step, step.operator.weights)
    if weights is None or not is_float(weights.dtype):
        return 0
    unit = -(-weights.size // 64)
    count = (int(np.count_nonzero(weights)) + unit - 1) // unit * unit
    return count if count <= weights.size // 2 else 0


def _constant(step: Step, name: str | None) -> np.ndarray | None:
    for tensor, place in zip(step.operator.inputs(), step.operands, strict=False):
        is_fixed = not ranges_of(tensor.shape) and place.view == dense(tensor.shape)
        if tensor.name == name and is_fixed:
            data, shape = place.block.data, tensor.resolve({})
            return data if data is None else data.reshape(-1)[: prod(shape)].reshape(shape)
    return None


def bind(step: Step, kernel: Kernel, pack: Pack) -> BoundStep:
    operator, views = step.operator, kernel.node.views
    memory = {}
    for tensor, place in zip(operator.tensors(), step.operands, strict=True):
        offset = place.view.offset - (views[tensor.name].offset if tensor.name in views else 0)
        memory[tensor.name] = place.block, offset * DTYPES[tensor.dtype].bytes
    for name, values in operator.tables().items():
        memory[name] = Block(values.nbytes, data=values), 0
    packed = Block(highest(kernel.node.named(kernel.compiled.packed_bytes)))
    if (weights := _constant(step, operator.weights)) is not None:
        packed = replace(packed, data=weights, pack=partial(pack, kernel))
    return BoundStep(step, kernel.node, kernel.compiled, memory | {"packed": (packed, 0)})
