"""Finds the values that float16 would spoil, by running a graph's references on the user's data."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from math import sqrt
from typing import NamedTuple

import numpy as np

from tilewright.ir import Graph, Value
from tilewright.ir.control import Iterative
from tilewright.ir.fields import FLOATS
from tilewright.ir.graph import compute
from tilewright.ops import Attention
from tilewright.ops.half import bare_sums, half_additions
from tilewright.passes.half_region import (
    HalfRegion,
    float_inputs,
    largest_finite,
)

Run = Sequence[np.ndarray]

LARGEST = float(np.finfo(np.float16).max)
SMALLEST = float(np.finfo(np.float16).smallest_normal)

# Partial sums, and inputs that the data lacks, may be this much larger than what was seen.
_HEADROOM = 4
# The root mean square of one rounding's relative error: a step is 2^-10 to 2^-11 of a value, 0.73
# of the former on average, and errors are uniform within half of one.
_ROUNDING = 0.73 * 2**-10 / sqrt(12)
# A layer is kept if it alone costs the outputs a digit of float16's three and a half, and causes
# a large share of the squared error. Where many layers have small shares, keeping one gains little.
_LARGE_ERROR = 5e-3
_LARGE_SHARE = 0.1


class Calibration(NamedTuple):
    kept: dict[Value, str]
    """The values to keep in float32, each with the reason."""
    error: float
    """What remains, in the worst output of the worst run, relative to that output's norm."""


def calibrate(graph: Graph, region: HalfRegion, runs: Sequence[Run]) -> Calibration:
    kept: dict[Value, str] = {}
    errors: list[float] = []
    for run in runs:  # one at a time, since a run's tensors may be large
        simulation = _Simulation(graph, region, run)
        kept |= {v: why for v, why in simulation.out_of_range().items() if v not in kept}
        errors.append(simulation.error(kept))
    if max(errors) > _LARGE_ERROR:
        kept |= _worst_layers(_Simulation(graph, region, runs[int(np.argmax(errors))]), kept)
    if kept:
        errors = [_Simulation(graph, region, run).error(kept) for run in runs]
    return Calibration(kept, max(errors))


def _worst_layers(simulation: "_Simulation", kept: Collection[Value]) -> dict[Value, str]:
    """Halves the group of layers that causes most error, until one layer is left or none stands
    out. Squared errors add up, since roundings are independent."""
    layers = tuple(layer for layer in simulation.region.starts() if layer not in kept)

    def squared_error(group: Sequence[Value]) -> float:
        return simulation.error({*kept, *layers} - {*group}) ** 2

    worst, groups = {}, {layers: squared_error(layers)}
    while groups:
        group, total = max(groups, key=groups.__getitem__), sum(groups.values())
        if (own := groups.pop(group)) < max(_LARGE_ERROR**2, _LARGE_SHARE * total):
            break
        if len(group) == 1:
            worst[group[0]] = f"alone it causes an error of {sqrt(own):.1e}"
        else:
            halves = group[: len(group) // 2], group[len(group) // 2 :]
            groups |= {half: squared_error(half) for half in halves}
    return worst


class _Simulation:
    """One run in float32, and what float16 would make of it."""

    _FAILED = 1e6  # the error of a result that has become infinite or NaN

    def __init__(self, graph: Graph, region: HalfRegion, run: Run) -> None:
        self._graph, self.region, self._right = graph, region, graph.evaluate(*run)
        self._results = _last_floats(graph)

    def out_of_range(self) -> dict[Value, str]:
        kept = {}
        for value in self.region.values():
            sizes = [size for array in self._held(value) if (size := largest_finite(array))]
            if max(sizes, default=0) > LARGEST / _HEADROOM:
                kept[value] = f"its values reach {max(sizes):.1e}"
            elif min(sizes, default=1) < SMALLEST:
                kept[value] = f"its values stay under {min(sizes):.1e}"
        return kept

    def _held(self, value: Value) -> Iterator[np.ndarray]:
        """The floats that its kernel computes or reads, but for constants."""
        tensors = (v for v in (value, *float_inputs(value)) if v.data is None)
        yield from (self._right[v] for v in tensors)
        if isinstance(attention := value.operator, Attention):
            q, k = (self._right[v] for v in value.inputs[:2])
            yield q @ attention.repeated(k).mT
        if value.operator and (sums := bare_sums(value.operator)):
            yield compute(replace(value, operator=sums), [self._right[v] for v in value.inputs])

    @np.errstate(all="ignore")
    def error(self, kept: Collection[Value]) -> float:
        found, errors = self._evaluate(self.region.values(kept)), [0.0]
        for value in self._results & found.keys():
            is_finite = np.isfinite(self._right[value])
            right = self._right[value][is_finite].astype(np.float64)
            distance = np.linalg.norm(found[value][is_finite] - right)
            error = distance and distance / np.linalg.norm(right)
            errors.append(float(np.fmin(error, self._FAILED)))
        return max(errors)

    def _evaluate(self, half: Collection[Value]) -> Mapping[Value, np.ndarray]:
        """The values that differ from float32's."""
        found: dict[Value, np.ndarray] = {}
        rng = np.random.default_rng(0)
        for value in self._graph.values:
            arrays = [found.get(source, self._right[source]) for source in value.inputs]
            if value in half:
                arrays = [*map(_rounded, arrays)]
                if (weights := self.region.half_weights(value)) is not None:
                    arrays[1] = weights.astype(np.float32)
                if count := half_additions(self.region.operators[value]):
                    # A term takes part in half of those roundings on average. References sum
                    # exactly, so noise on the terms stands in for them.
                    noise = rng.standard_normal(arrays[0].shape, np.float32)
                    arrays[0] = arrays[0] * (1 + _ROUNDING * sqrt(count / 2) * noise)
                found[value] = _rounded(compute(value, arrays))
            elif isinstance(value.operator, Iterative):  # an error is not followed round a loop
                continue
            elif not found.keys().isdisjoint(value.inputs):
                found[value] = compute(value, arrays)
        return found


def _rounded(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float16).astype(np.float32) if array.dtype == np.float32 else array


def _last_floats(graph: Graph) -> set[Value]:
    """The outputs or, for one such as an arg-max, the floats that it is made from."""
    last = set(graph.outputs.values())
    for value in reversed(graph.values):
        if value in last and value.dtype not in FLOATS:
            last.remove(value)
            last.update(value.inputs)
    return last
