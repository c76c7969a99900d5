"""Turns space_to_batch, convolution, batch_to_space into the dilated convolution that they are."""

from tilewright.artifact.sizes import ranges_of
from tilewright.ir import Graph, Value, reapply
from tilewright.ir.fields import sides
from tilewright.ops import BatchToSpace, SpaceToBatch
from tilewright.ops.base.convolution import Convolution


def restore_dilation(graph: Graph) -> Graph:
    return graph.rewritten(lambda value, _: _dilated(value))


def _dilated(value: Value) -> Value | None:
    weave = value.operator
    if not isinstance(weave, BatchToSpace):
        return None
    convolution = value.inputs[0].operator
    if not isinstance(convolution, Convolution) or convolution.stride != (1, 1):
        return None
    batch, *weights = value.inputs[0].inputs
    spread = batch.operator
    if (
        not isinstance(spread, SpaceToBatch)
        or "runtime" in (spread.padding, spread.block)
        or spread.block != weave.block
    ):
        return None
    same_layout = spread.layout == convolution.layout == weave.layout
    if (
        not same_layout
        or spread.qparams("input").zero_point != convolution.qparams("input").zero_point
    ):
        return None
    padding = [
        outer + inner * weave.block[axis] - crop
        for axis in (0, 1)
        for outer, inner, crop in zip(
            spread.margins({}, axis),
            convolution.margins(axis),
            sides(weave.crop, axis),
            strict=True,
        )
    ]
    if ranges_of(padding) or min(padding) < 0:
        return None
    dilation = [gap * side for gap, side in zip(convolution.dilation, weave.block, strict=True)]
    return reapply(convolution, batch.inputs[0], *weights, padding=padding, dilation=dilation)
