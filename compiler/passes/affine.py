"""Folds a constant scale or shift of each channel, as batch norm is, into weights and bias."""

import numpy as np

from tilewright.ir import Graph, Value, constant, reapply
from tilewright.ops import Binary, DepthwiseConv2d, Gemm
from tilewright.ops.base.weighted import WeightedOperator
from tilewright.passes.decisions import Exactness, Rewrite, RoundingPass


def _rule(value: Value, original: Value, graph: Graph, _: Exactness) -> Rewrite | None:
    binary = value.operator
    if not isinstance(binary, Binary) or binary.dtype != "float32":
        return None
    for side in (0, 1) if binary.function in ("add", "multiply") else (0,):
        sums, operand = value.inputs[side], value.inputs[1 - side].data
        is_private = len(graph.users[original.inputs[side]]) == 1
        if is_private and operand is not None and sums.shape == value.shape:
            if folded := _folded(sums, binary, operand):
                return Rewrite(folded, "folding into the weights", original.inputs[side])
            break
    return None


fold_affine = RoundingPass(_rule)


@np.errstate(all="ignore")
def _folded(sums: Value, binary: Binary, operand: np.ndarray) -> Value | None:
    operator = sums.operator
    if not isinstance(operator, WeightedOperator) or operator.activation != "none":
        return None
    if getattr(operator, "layout", "NHWC") != "NHWC" or max(operand.shape[:-1], default=1) > 1:
        return None
    if not isinstance(sums.shape[-1], int):
        return None
    source, weights, *given = sums.inputs
    if given and (given[0].data is None or len(given[0].shape) > 1):
        return None
    channels = np.broadcast_to(operand.reshape(-1), operator.output_channels()).astype(np.float64)
    keys = binary.model_dump(include={"activation", "clamp", "negative_slope"})
    bias = given[0].data.astype(np.float64) if given and given[0].data is not None else None
    if isinstance(operator, Gemm):
        bias = None if bias is None or not operator.beta else bias * operator.beta
        keys["beta"] = 1.0

    if binary.function in ("add", "subtract"):
        bias = (0 if bias is None else bias) + channels * (1 if binary.function == "add" else -1)
    elif binary.function in ("multiply", "divide") and weights.data is not None:
        scale = channels if binary.function == "multiply" else 1 / channels
        scaled = np.empty_like(weights.data, np.float32)  # so that no float64 copy is made
        np.multiply(weights.data, _along_channels(operator, scale), out=scaled)
        if not np.isfinite(scaled).all():
            return None
        weights, bias = constant(scaled), None if bias is None else bias * scale
    else:
        return None
    biases = [] if bias is None else [constant(bias.astype(np.float32))]
    return reapply(operator, source, weights, *biases, **keys)


def _along_channels(operator: WeightedOperator, scale: np.ndarray) -> np.ndarray:
    if isinstance(operator, Gemm):
        return scale[:, None] if operator.transpose_b else scale
    others = range(1, len(operator.inputs()[1].shape))
    return scale if isinstance(operator, DepthwiseConv2d) else np.expand_dims(scale, tuple(others))
