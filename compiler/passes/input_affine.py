"""Folds a constant scale or shift of each channel into the layer that reads the result.

It follows an activation in networks such as PP-LCNet, so the layer before cannot take it. Only what
trained weights made is folded: a shift of raw data may cancel a mean that sums would drown in.
"""

import numpy as np

from tilewright.ir import Graph, Value, constant, reapply
from tilewright.ops import Binary, Conv2d, DepthwiseConv2d
from tilewright.passes.decisions import Exactness, Rewrite, RoundingPass


def _rule(value: Value, original: Value, graph: Graph, exactness: Exactness) -> Rewrite | None:
    if not value.inputs:
        return None
    layer, step = value, original.inputs[0]
    while len(graph.users[step]) == 1 and (source := _learned_source(step, exactness)):
        if not (folded := _folded(layer)):
            break
        layer, step = folded, source
    return None if layer is value else Rewrite(layer, "folding into the weights", original)


fold_input_affine = RoundingPass(_rule)


def _learned_source(step: Value, exactness: Exactness) -> Value | None:
    """Its constant says nothing, since the means of raw data can look like trained weights."""
    return next((v for v in step.inputs if v.data is None and v in exactness.learned), None)


@np.errstate(all="ignore")
def _folded(layer: Value) -> Value | None:
    """The layer, reading what the last step before it reads."""
    operator, (step, *others) = layer.operator, layer.inputs
    if not isinstance(operator, Conv2d | DepthwiseConv2d) or operator.dtype != "float32":
        return None
    binary, arrays = step.operator, [other.data for other in others if other.data is not None]
    if not isinstance(binary, Binary) or binary.activation != "none" or len(arrays) < len(others):
        return None
    source, operand = sorted(step.inputs, key=lambda value: value.data is not None)
    if operand.data is None or source.shape != step.shape or operator.layout != "NHWC":
        return None
    if max(operand.shape[:-1], default=1) > 1:
        return None
    weights, *bias = arrays
    factors = _for_each_weight(operator, np.broadcast_to(operand.data.ravel(), operator.channels))
    if binary.function == "multiply":
        weights = weights * factors
    elif binary.function == "add" and not any((*operator.overhangs(0), *operator.overhangs(1))):
        taps = (0, 1) if isinstance(operator, DepthwiseConv2d) else (1, 2, 3)
        bias = [((weights * factors).sum(taps, np.float64) + sum(bias)).astype(np.float32)]
    else:
        return None
    if not all(np.isfinite(array).all() for array in (weights, *bias)):
        return None
    return reapply(operator, source, *map(constant, (weights, *bias)))


def _for_each_weight(operator: Conv2d | DepthwiseConv2d, channels: np.ndarray) -> np.ndarray:
    """Spreads a number for each input channel over the weights that read it."""
    if isinstance(operator, DepthwiseConv2d):
        return channels.repeat(operator.multiplier)
    groups = channels.reshape(operator.groups, 1, 1, -1)
    return groups.repeat(operator.filters // operator.groups, axis=0)
