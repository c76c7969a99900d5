"""Finds the values of a float32 graph that can be float16 or, likewise, bfloat16.

The layers, which are the sums with weights and the lookups in trained tables, compute in float16.
So does what lies between them, for as long as its inputs are float16. What comes before the first
layer or after the last stays float32: that is where models scale pixels, make masks and decode
coordinates. So does whatever feeds a decision.
"""

from collections.abc import Collection

import ml_dtypes
import numpy as np

from tilewright.ir import Graph, Value
from tilewright.ir.fields import HALVES
from tilewright.ir.operator import Operator
from tilewright.ops import Attention, Cast, Pad
from tilewright.ops.base.weighted import WeightedOperator
from tilewright.ops.gather import GatherOperator
from tilewright.ops.half import in_half
from tilewright.passes.decisions import Exactness
from tilewright.passes.half_weights import balanced_halves


class HalfRegion:
    def __init__(self, graph: Graph, dtype: str) -> None:
        self._graph, self._dtype, exactness = graph, dtype, Exactness(graph)
        self.operators: dict[Value, Operator] = {}
        """The float16 form for each value that may take it."""
        self.layers: list[Value] = []
        self._weights: dict[Value, np.ndarray] = {}
        for value in graph.values:
            if not (operator := value.operator) or not _is_float32_only(value):
                continue
            is_table = isinstance(operator, GatherOperator) and _is_trained(value, exactness)
            is_free = is_table or value not in exactness.reasons
            fits = all(_fits(constant, dtype) for constant in _constants(value))
            if is_free and fits and (half := in_half(operator, dtype)):
                self.operators[value] = half
                if is_table or isinstance(operator, WeightedOperator):
                    self.layers.append(value)
        self._feeding = set(self.layers)
        for value in reversed(graph.values):
            if value in self._feeding:
                self._feeding.update(value.inputs)

    def values(self, kept: Collection[Value] = ()) -> set[Value]:
        """Those that are float16, if `kept` are not."""
        half = {layer for layer in self.layers if layer not in kept}
        others = [v for v in self.operators if v in self._feeding and v not in kept]
        # Moving a value that will be rounded anyway loses nothing, and moves half the bytes.
        for value in reversed(others):
            if not self.operators[value].computes and half.issuperset(self._graph.users[value]):
                half.add(value)
        for value in others:
            computed = [v for v in float_inputs(value) if v.data is None]
            if computed and all(v in half or _is_widened(v, self._dtype) for v in computed):
                half.add(value)
        return half

    def starts(self) -> list[Value]:
        """Those that the rest follow from: the layers, and what reads the model's own float16."""
        others = self.values(self.layers)
        firsts = {*self.layers, *(v for v in others if others.isdisjoint(v.inputs))}
        return [value for value in self.operators if value in firsts]

    def half_weights(self, value: Value) -> np.ndarray | None:
        """The float16 form of its second input, if that is constant weights."""
        operator = self.operators[value]
        if not isinstance(operator, WeightedOperator) or (weights := value.inputs[1]).data is None:
            return None
        if weights not in self._weights:
            self._weights[weights] = balanced_halves(
                weights.data, operator.channel_axis(), self._dtype
            )
        return self._weights[weights]


def _is_float32_only(value: Value) -> bool:
    """Integers may be among its inputs only as indices or conditions."""
    assert value.operator is not None
    is_mixed = any(source.dtype in HALVES for source in value.inputs)
    return value.dtype == value.operator.dtype == "float32" and not is_mixed


def _is_trained(lookup: Value, exactness: Exactness) -> bool:
    table = lookup.inputs[0]
    return table.data is not None and table in exactness.learned


def _is_widened(value: Value, dtype: str) -> bool:
    return isinstance(value.operator, Cast) and value.operator.dtype == dtype


def float_inputs(value: Value) -> list[Value]:
    """The inputs that its operator would read as float16. Attention's mask keeps its type."""
    inputs = value.inputs[:3] if isinstance(value.operator, Attention) else value.inputs
    return [source for source in inputs if source.dtype == "float32"]


def _constants(value: Value) -> list[np.ndarray]:
    """The floats that its operator would store as float16."""
    found = [v.data for v in float_inputs(value) if v.data is not None]
    return [np.array(float(value.operator.fill))] if isinstance(value.operator, Pad) else found


def _fits(constant: np.ndarray, dtype: str) -> bool:
    """False if the type would make it infinite, or keep few bits of it."""
    largest, limits = largest_finite(constant), ml_dtypes.finfo(dtype)
    return largest == 0 or float(limits.smallest_normal) <= largest <= float(limits.max)


def largest_finite(array: np.ndarray) -> float:
    is_finite = np.isfinite(array)
    return float(max(array.max(initial=0, where=is_finite), -array.min(initial=0, where=is_finite)))
