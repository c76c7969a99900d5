"""Finds the floats whose rounding an optimisation must not change.

A float is exact if it feeds a decision, such as a comparison or Floor, or if it is a sum whose
weights are whole numbers. Trained weights end that: their sums round differently in every runtime,
so no model can rest on the last bit of what goes into them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tilewright.ir import Graph, Value
from tilewright.ir.fields import FLOATS
from tilewright.ops.attention import Attention
from tilewright.ops.base.panels import PanelOperator
from tilewright.ops.base.weighted import WeightedOperator
from tilewright.ops.decisions import decision_of, shortcut_of
from tilewright.ops.user import UserOperator

# A filter or a colour matrix that someone wrote down has fewer sizes of weight than this.
_FEWEST_TRAINED_SIZES = 24
_SAMPLE = 2**14  # elements, which is plenty to tell
# Trained sums have at least so many terms. With fewer, as in a diagonal matrix, runtimes agree.
_FEWEST_TRAINED_TERMS = 3
# Whole weights of up to so many bits leave float32 as many again for the data and the carries.
_WHOLE_BITS = 12


class Exactness:
    """The analysis of one graph."""

    def __init__(self, graph: Graph) -> None:
        self.learned: set[Value] = set()
        """The floats that follow from trained weights, with no decision between."""
        self.reasons: dict[Value, str] = {}
        """The exact floats, each with why it is one."""
        floats = [value for value in graph.values if value.dtype in FLOATS]
        self.learned.update(v for v in graph.values if isinstance(v.operator, PanelOperator))
        for value in floats:
            if _is_trained(value.data) or not self.learned.isdisjoint(value.inputs):
                self.learned.add(value)
        for value in reversed(graph.values):
            self._pass_back(value)
        for value in filter(self._is_whole_sum, floats):
            self.reasons.setdefault(value, "its weights are whole, so its sums can be exact")

    def _pass_back(self, value: Value) -> None:
        """Each of its users has been seen."""
        if value.operator is None:
            return
        if self._is_trained_sum(value):
            self.reasons.pop(value, None)
        if reason := self.reasons.get(value):
            self.reasons |= {source: reason for source in value.inputs if source.dtype in FLOATS}
        if decision := decision_of(value.operator):
            place = f' in "{value.label.name}"' if value.label else ""
            for number in decision.inputs:
                self.reasons[value.inputs[number]] = f"it feeds {decision.name}{place}"

    def _is_trained_sum(self, value: Value) -> bool:
        operator = value.operator
        if isinstance(operator, Attention):
            return value.inputs[2] in self.learned
        if not isinstance(operator, WeightedOperator):
            return isinstance(operator, PanelOperator)
        source, weights = value.inputs[:2]
        if weights.data is None:
            return weights in self.learned or _is_trained(source.data)
        fewest = _FEWEST_TRAINED_TERMS * operator.output_channels()
        return weights in self.learned and int(np.count_nonzero(weights.data)) >= fewest

    def _is_whole_sum(self, value: Value) -> bool:
        operator = value.operator
        if not isinstance(operator, WeightedOperator | UserOperator) or not operator.weights:
            return False
        others = dict(zip((t.name for t in operator.inputs()), value.inputs, strict=True))
        weights = others.pop(operator.weights)
        source = next(iter(others.values()))
        return source not in self.learned and weights.data is not None and _is_whole(weights.data)


def _is_trained(data: np.ndarray | None) -> bool:
    """Whether a constant has both signs and many sizes, and is not whole.

    With one sign, sums keep theirs. With whole numbers, such as coordinates, they can be exact.
    """
    if data is None:
        return False
    sample = data.flat[:: data.size // _SAMPLE | 1]
    is_varied = len(np.unique(abs(sample))) >= _FEWEST_TRAINED_SIZES
    return is_varied and bool(sample.min() < 0 < sample.max()) and not _is_whole(data)


@np.errstate(all="ignore")
def _is_whole(weights: np.ndarray) -> bool:
    """Whether they are small whole numbers, times one power of two."""
    _, exponent = np.frexp(max(weights.max(), -weights.min()))
    starts = range(0, weights.size, _SAMPLE)  # in pieces, since the first usually settles it
    pieces = (weights.flat[start : start + _SAMPLE].astype(np.float32) for start in starts)
    steps = (np.ldexp(piece, _WHOLE_BITS - exponent) for piece in pieces)
    return all((some == np.rint(some)).all() for some in steps)


class Remark(NamedTuple):
    """An optimisation that was held back."""

    value: Value
    optimisation: str
    reason: str


class Rewrite(NamedTuple):
    """An equal value, but for rounding."""

    value: Value
    optimisation: str
    rounds: Value | None
    """The value of the original graph whose rounding it changes, if that can matter."""


@dataclass(frozen=True)
class RoundingPass:
    """A pass that changes how floats round, and so leaves the exact ones alone."""

    rule: Callable[[Value, Value, Graph, Exactness], Rewrite | None]
    """Gets a value and its original, as a rule of `Graph.rewritten` does."""

    def __call__(self, graph: Graph) -> Graph:
        return self.run(graph)[0]

    def run(self, graph: Graph) -> tuple[Graph, list[Remark]]:
        exactness, remarks = Exactness(graph), []

        def rule(value: Value, original: Value) -> Value | None:
            rewrite = self.rule(value, original, graph, exactness)
            if rewrite and rewrite.rounds in exactness.reasons:
                reason = exactness.reasons[rewrite.rounds]
                remarks.append(Remark(original, rewrite.optimisation, reason))
                return None
            return rewrite.value if rewrite else None

        return graph.rewritten(rule), remarks


def forgone_shortcuts(graph: Graph) -> list[Remark]:
    """The exact values whose operators would otherwise take a shortcut."""
    reasons = Exactness(graph).reasons
    return [
        Remark(value, shortcut, reasons[value])
        for value in graph.values
        if value in reasons and value.operator and (shortcut := shortcut_of(value.operator))
    ]


def mark_exact(graph: Graph) -> Graph:
    """Sets their key `exact`, which definitions and schedules obey."""
    exactness = Exactness(graph)
    marked = {remark.value for remark in forgone_shortcuts(graph)}
    # A GPU may take their denormals for 0. After trained weights, nothing rests on one.
    marked |= {
        value
        for value in exactness.reasons.keys() - exactness.learned
        if value.operator and value.operator.op in ("binary", "reduce", "pool2d")
    }

    def rule(value: Value, original: Value) -> Value | None:
        if value.operator is None or original not in marked:
            return None
        return replace(value, operator=value.operator.changed(exact=True))

    return graph.rewritten(rule)
