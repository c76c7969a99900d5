"""How near a model's tensors must be to those of its own runtime.

A kernel is held to 2e-5, a layer can be three kernels, and the runtime rounds too. A hundred
layers' independent errors add up to ten times one's. One wrong weight among W shifts a layer by
about 1/√W, so 1e-4 still sees it among millions. A NaN in place of a number is always wrong.
"""

import sys
from collections.abc import Collection, Sequence
from math import inf

import numpy as np

from tilewright.artifact.manifest import PrecisionRecord
from tilewright.ir import Graph, Value
from tilewright.ir.dim import known
from tilewright.ir.fields import FLOATS
from tilewright.measure.harness.tasks import EXCUSE, Bound, Excuses, Stage
from tilewright.measure.verify.rounding import LAYER_TOLERANCES, Rounded, Ties, discrete_values

WHOLE_RUN = 10  # a hundred layers' independent errors
_ONE_ELEMENT = 10  # times that share of the largest, as for kernels
_FEW_ELEMENTS = 32  # they can all be near zero by chance, so all the runs set their scale
# A runtime that is within this share of the tolerance from float64 cannot explain a failure: we
# would be over three times as far as it is.
_ACCURATE = 0.25


class Bounds:
    def __init__(
        self, graph: Graph, compared: Collection[Value], precision: PrecisionRecord | None
    ) -> None:
        dtypes = {v.dtype for v in graph.values if v.operator}
        dtypes.add(precision.dtype if precision else "float32")
        self._tolerance = max(LAYER_TOLERANCES[dtype] for dtype in {"float32", *dtypes} & {*FLOATS})
        self._discrete, self._outputs = discrete_values(graph), {*graph.outputs.values()}
        self._decided: set[Value] = set()
        """What a decision within the same layer leads to."""
        for value in graph.values:
            is_decision = value in self._discrete and {*value.inputs} - self._discrete
            if is_decision or any(v in self._decided and v not in compared for v in value.inputs):
                self._decided.add(value)

    def of(self, value: Value, stage: Stage, runs: Sequence[np.ndarray]) -> list[Bound]:
        """The bound for a tensor in each run, given the runtime's values."""
        scales = np.array([_scale(run) for run in runs])
        if value in self._discrete:
            return [Bound(norm) for _, norm in scales]
        if value.size < _FEW_ELEMENTS:
            scales[:] = scales.max(axis=0)
        bounds = []
        for largest, norm in scales:
            gap, distance = _ONE_ELEMENT * self._tolerance * largest, self._tolerance * norm
            bound = Bound(norm, gap, distance, slight=distance / known(value.size) ** 0.5)
            if stage is Stage.CARRIED and (value in self._decided or value in self._outputs):
                bound = bound._replace(gap=gap * WHOLE_RUN, distance=distance * WHOLE_RUN)
            elif stage is Stage.CARRIED:  # it may be all noise, which later layers make nothing of
                bound = bound._replace(gap=sys.float_info.max, distance=inf)
            bounds.append(bound)
        return bounds


@np.errstate(all="ignore")
def find_excuses(
    value: Value, rounded: Rounded, ties: Ties, theirs: np.ndarray, bound: Bound
) -> Excuses:
    """The elements that may be outside `bound`, which is a layer's own.

    The runtime's value must itself be one that rounding allows. If it is not, we read the model
    otherwise than the runtime does, and our float64 has no say.
    """
    interval = rounded.interval
    if interval.is_point:
        return Excuses()
    theirs = theirs.reshape(interval.low.shape)
    is_explained = interval.is_open & interval.holds(theirs)
    numbers = np.zeros(theirs.shape, int) if rounded.ties is None else rounded.ties
    is_listed = is_explained & (numbers > 0)
    if value.is_float:
        is_smooth = is_explained & (numbers == 0) & np.isfinite(theirs - interval.centre)
        errors = np.where(is_smooth, abs(theirs - interval.centre), 0)
        distance = np.linalg.norm(errors.ravel())
        if distance > _ACCURATE * bound.distance or errors.max() > _ACCURATE * bound.gap:
            is_listed |= is_smooth & (interval.high - interval.low > bound.slight)
    records = np.zeros(np.count_nonzero(is_listed), EXCUSE)
    records["element"] = np.flatnonzero(is_listed)
    for field in "centre", "low", "high":
        records[field] = getattr(interval, field)[is_listed]
    names, records["decision"], figures = ties.describe(numbers[is_listed])
    records["distance"], records["allowed"] = figures
    return Excuses(records, names)


def _scale(values: np.ndarray) -> tuple[float, float]:
    """The largest size and the norm of the finite elements."""
    finite = np.abs(values[np.isfinite(values)], dtype=np.float64)
    return finite.max(initial=0), float(np.sqrt(np.square(finite).sum()))
