"""`--precision`: first makes a graph float32, so that passes see one kind, and last 16 bits."""

from dataclasses import replace

import numpy as np

from tilewright.artifact.manifest import PrecisionRecord
from tilewright.ir import Graph, Value, apply
from tilewright.ir.fields import HALVES
from tilewright.ir.graph import constant
from tilewright.ir.module import Precision
from tilewright.ir.operator import Operator
from tilewright.ops import Cast
from tilewright.ops.cast import converted
from tilewright.ops.user import UserOperator
from tilewright.passes.calibration import calibrate
from tilewright.passes.decisions import Exactness
from tilewright.passes.half_region import HalfRegion


def to_float32(graph: Graph) -> Graph:
    """An exact value keeps its type, since its rounding may decide something."""
    exact, casts = Exactness(graph).reasons, _Casts()

    def rule(value: Value, original: Value) -> Value | None:
        operator = value.operator
        if operator is None or original in exact or isinstance(operator, UserOperator):
            return None
        keys = {key for key, given in vars(operator).items() if given in HALVES}
        if not (keys := keys - {"b_dtype", "b_scale"}):  # compressed weights stay as they are
            return None
        wide = {key: None if key == "input_dtype" else "float32" for key in keys}
        return casts.apply(operator.changed(**wide), value)

    return replace(graph.rewritten(rule), precision=PrecisionRecord("float32"))


def to_halves(graph: Graph, precision: Precision) -> Graph:
    region, casts, runs = HalfRegion(graph, precision.dtype), _Casts(), precision.runs
    kept, error = calibrate(graph, region, runs) if runs else ({}, None)
    half = region.values(kept)

    def rule(value: Value, original: Value) -> Value | None:
        if original not in half:
            return None
        if (weights := region.half_weights(original)) is not None:
            casts.choose(value.inputs[1], weights)
        return casts.apply(region.operators[original], value)

    reasons = tuple((value.title, kept[value]) for value in graph.values if value in kept)
    return replace(
        graph.rewritten(rule), precision=PrecisionRecord(precision.dtype, reasons, error)
    )


class _Casts:
    """Puts an operator of another float type between casts. Those of neighbours cancel."""

    def __init__(self) -> None:
        self._made: dict[tuple[Value, str], Value] = {}
        """Each value in another float type, so that all its users share one cast."""

    def apply(self, operator: Operator, value: Value) -> Value:
        """`value`, computed by `operator` in place of its own."""
        pairs = zip(value.inputs, operator.inputs(), strict=True)
        inputs = [self._converted(source, tensor.dtype) for source, tensor in pairs]
        if isinstance(operator, Cast) and operator.to == operator.dtype:
            (result,) = inputs
        else:
            result = replace(apply(operator, *inputs), shape=value.shape, label=value.label)
        standing_in = self._converted(result, value.dtype)
        if standing_in is not result:
            self._made[standing_in, result.dtype] = result
        return standing_in

    def choose(self, weights: Value, halves: np.ndarray) -> None:
        """Gives a constant this 16-bit form, in place of the nearest."""
        self._made.setdefault((weights, halves.dtype.name), constant(halves))

    def _converted(self, value: Value, dtype: str) -> Value:
        if value.dtype == dtype:
            return value
        if isinstance(value.operator, Cast) and value.operator.dtype == dtype in HALVES:
            return value.inputs[0]
        if (value, dtype) not in self._made:
            label = value.label if value.operator else None  # `verify` compares only results
            self._made[value, dtype] = replace(converted(value, dtype), label=label)
        return self._made[value, dtype]
