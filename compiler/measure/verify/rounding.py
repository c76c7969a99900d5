"""Follows rounding through a model, to tell the differences that it explains from faults."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tilewright.ir import Graph, Value
from tilewright.ir.control import Iterative
from tilewright.ir.dim import known_shape
from tilewright.ir.fields import HALVES
from tilewright.ir.graph import compute
from tilewright.measure.harness.tasks import Stage
from tilewright.measure.verify.decisions import Decision, find_decision
from tilewright.measure.verify.intervals import (
    STEPS,
    Interval,
    function_of,
    is_settled,
    only_selects,
    propagate,
    reached,
)
from tilewright.ops import Cast, Dequantize
from tilewright.ops.base.pointwise import Pointwise

LAYER_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 4e-2}
"""Five times what one kernel is allowed: a layer may be three, and the runtime rounds too."""
_MOST_LUCK = (
    100  # how much nearer to float64 than we the runtime may be, in a tensor of one element
)


@dataclass(frozen=True, eq=False)
class Rounded:
    """What rounding may make of a tensor."""

    interval: Interval
    ties: np.ndarray | None = None
    """For each element, the number of a tie that it follows from, or 0."""


class Ties:
    """Numbers each element of a decision that rounding may flip, from 1."""

    def __init__(self) -> None:
        self._operators, self._starts = [""], [0]
        self._figures = [np.zeros((2, 1))]

    def add(self, decision: Decision, shape: tuple[int, ...]) -> np.ndarray:
        is_tie, *figures = (np.broadcast_to(array, shape) for array in decision[1:])
        start = self._starts[-1] + self._figures[-1].shape[1]
        self._operators.append(decision.operator)
        self._starts.append(start)
        self._figures.append(np.array([figure[is_tie] for figure in figures]))
        numbers = np.zeros(shape, np.int64)
        numbers[is_tie] = start + np.arange(np.count_nonzero(is_tie))
        return numbers

    def describe(self, numbers: np.ndarray) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Operators' names after "", and each tie's place in those, distance and allowance."""
        found = np.searchsorted(self._starts, numbers, "right") - 1
        names, places, figures = [""], np.zeros_like(found), np.zeros((2, len(found)))
        for each in np.unique(found):
            if self._operators[each] not in names:
                names.append(self._operators[each])
            its = found == each
            places[its] = names.index(self._operators[each])
            figures[:, its] = self._figures[each][:, numbers[its] - self._starts[each]]
        return names, places, figures


def discrete_values(graph: Graph) -> set[Value]:
    """Integers, and floats that stand for them, which are either right or off by a jump."""
    discrete: set[Value] = set()
    for value in graph.values:
        operator = value.operator
        keeps = operator and (only_selects(operator) or isinstance(operator, Cast | Dequantize))
        keeps = keeps and not isinstance(operator, Iterative)
        is_kept = keeps and all(v in discrete or v.data is not None for v in value.inputs)
        if is_kept or not value.is_float or (operator and function_of(operator) in STEPS):
            discrete.add(value)
    return discrete


def follow_rounding(
    graph: Graph,
    arrays: Sequence[np.ndarray],
    known: Mapping[Value, np.ndarray],
    ties: Ties,
) -> Iterator[tuple[Value, dict[Stage, Rounded]]]:
    """Each of a run's values, in each stage. `known` has the runtime's compared tensors."""
    discrete, readers = discrete_values(graph), Counter[Value]()
    readers.update(source for value in graph.values for source in value.inputs)
    given = dict(zip(graph.inputs.values(), arrays, strict=True))
    live: dict[Value, dict[Stage, Rounded]] = {}
    summed: set[Value] = set()
    # Rounding is not followed round a loop, whose results are taken for exact.
    if looped := [value for value in graph.values if isinstance(value.operator, Iterative)]:
        evaluated = graph.evaluate(*arrays)
        given |= {value: evaluated[value] for value in looped}
    for value in graph.values:
        alone, carried = ([live[source][stage] for source in value.inputs] for stage in Stage)
        shape = known_shape(value.shape)
        with np.errstate(all="ignore"):
            if 0 in shape:
                own = free = _exactly(np.empty(shape, value.dtype))
            elif value.operator is None or value in given:
                own = free = _exactly(given[value] if value.data is None else value.data)
            elif not value.inputs:
                own = free = _exactly(compute(value, []))
            elif value in known and is_settled(value, (x.interval for x in carried)):
                own = free = _exactly(known[value].reshape(shape))
            else:
                own = _step(value, alone, ties)
                free = own if alone == carried else _step(value, carried, ties)
        if _is_sum(value) or any(v in summed and v not in known for v in value.inputs):
            summed.add(value)
        live[value] = {Stage.ALONE: own, Stage.CARRIED: free}
        yield value, live[value]
        if value in known:
            theirs = _exactly(known[value].reshape(shape))
            kept = theirs if value in discrete else _inherited(value, free, theirs, value in summed)
            if value.dtype in HALVES and value not in discrete:
                theirs = _before_storing(own, theirs, value.dtype)
            live[value] = {Stage.ALONE: theirs, Stage.CARRIED: kept}
        for source in value.inputs:
            readers[source] -= 1
            if not readers[source]:
                del live[source]


def _exactly(values: np.ndarray) -> Rounded:
    return Rounded(Interval.point(values))


def _is_sum(value: Value) -> bool:
    operator = value.operator
    return not (operator is None or isinstance(operator, Pointwise) or only_selects(operator))


def _step(value: Value, inputs: Sequence[Rounded], ties: Ties) -> Rounded:
    intervals = [x.interval for x in inputs]
    result = propagate(value, intervals)
    numbers = _passed_on(value, inputs) if any(x.ties is not None for x in inputs) else 0
    if decision := find_decision(value, intervals, result):
        # An earlier tie is the cause of any later one that it reaches.
        fresh = decision._replace(is_tie=decision.is_tie & (numbers == 0))
        numbers = numbers + ties.add(fresh, result.low.shape)
    if not np.any(numbers):
        return Rounded(result)
    return Rounded(result, np.where(result.is_open, numbers, 0))


def _passed_on(value: Value, inputs: Sequence[Rounded]) -> np.ndarray:
    """Where several ties reach an element, any one of them stands for all."""
    operator = value.operator
    assert operator is not None
    numbers = [np.zeros(x.interval.low.shape, int) if x.ties is None else x.ties for x in inputs]
    if isinstance(operator, Pointwise):
        return np.broadcast_to(reduce(np.maximum, numbers), known_shape(value.shape) or (1,))
    marks, latest = [each > 0 for each in numbers], max(each.max(initial=0) for each in numbers)
    if not operator.computes and len(inputs) == 1 and only_selects(operator) and not operator.quant:
        moved = operator.reference(numbers[0].astype(np.float64))
        return np.clip(np.nan_to_num(moved), 0, latest).astype(np.int64)
    return reached(operator, [x.interval for x in inputs], marks) * latest


@np.errstate(all="ignore")
def _before_storing(rounded: Rounded, theirs: Rounded, dtype: str) -> Rounded:
    """ONNX Runtime reports a 16-bit tensor, but may have given later operators its float32."""
    interval, values = rounded.interval, theirs.interval.centre
    reach = abs(np.spacing(values.astype(dtype))).astype(np.float64) / 2
    return Rounded(Interval(values, *_near(interval, values, reach)))


def _near(interval: Interval, values: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, ...]:
    """The ends of its part that is within reach of the values, and includes them."""
    low = np.minimum(np.fmax(interval.low, values - reach), values)
    return low, np.maximum(np.fmin(interval.high, values + reach), values)


@np.errstate(all="ignore")
def _inherited(value: Value, rounded: Rounded, theirs: Rounded, has_sums: bool) -> Rounded:
    """What later layers get of a compared tensor, whose flips have been set to the runtime's.

    The worst cases of sums multiply from layer to layer, and would soon allow anything. So a layer
    with sums hands on at most its tolerance, or a multiple of the error that the runtime shows.
    """
    interval, values = rounded.interval, theirs.interval.centre
    is_tied = np.bool(False) if rounded.ties is None else rounded.ties > 0
    errors = abs(interval.centre - values)
    is_explained = np.isfinite(errors) & interval.holds(values) & ~is_tied
    tolerance = LAYER_TOLERANCES[value.dtype] * abs(values[np.isfinite(values)]).max(initial=0)
    most = max(tolerance, _MOST_LUCK * errors[is_explained].max(initial=0))
    reach = np.where(is_tied | has_sums, most, np.inf)
    # Where float64 and the runtime part ways, the runtime's value goes on.
    centre = np.where(errors <= tolerance, interval.centre, values)
    return Rounded(Interval(centre, *_near(interval, values, reach)))
