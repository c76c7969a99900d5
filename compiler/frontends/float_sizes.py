"""Finds integer formulas for the sizes that a model computes in floats, such as `floor(h * 0.5)`.

Rounding makes algebra unsafe here. So the floats are computed for every value of the run-time
size, and a formula is taken only if it gives them all.
"""

from math import floor

import numpy as np

from tilewright.artifact.sizes import Dim, highest, lowest
from tilewright.errors import Error
from tilewright.frontends.shape_tensors import as_dims, of_dims
from tilewright.ir import Value
from tilewright.ir.dim import known, known_shape
from tilewright.ops import Binary, Cast, Select, Unary
from tilewright.ops.range import MAX_VALUES

MAX_TRIED = 1 << 20
"""Values of a size."""
_MAX_DENOMINATOR = 1024
_MAX_STEPS = 32  # operators between the sizes and the cast back to integers


def floored_product(size: Dim, factor: np.float32) -> Dim:
    """`floor(size * factor)`, with the product in float32."""
    if isinstance(size, int):
        return floor(np.float32(size) * factor)
    if (tried := _values_of(size)) is not None:
        results = np.floor(tried.astype(np.float32) * factor)
        if (formula := _formula(size, tried, results)) is not None:
            return formula
    raise Error(f"no formula gives {size} times {factor}, as float32 rounds it, over its range")


def whole_sizes(value: Value) -> Value:
    """A shape tensor, if the value is integers that come from one through pointwise arithmetic on
    floats, or else the value itself."""
    if not isinstance(value.operator, Cast) or value.dtype not in ("int32", "int64"):
        return value
    if not value.inputs[0].is_float or not isinstance(value.size, int) or value.size > MAX_VALUES:
        return value
    found = [_element(value, index) for index in np.ndindex(*map(known, value.shape))]
    if None in found:
        return value
    return of_dims(np.array(found, object).reshape(known_shape(value.shape)), value.dtype)


def _element(value: Value, index: tuple[int, ...]) -> Dim | None:
    """It must depend on one size."""
    sizes: dict[Dim, np.ndarray] = {}
    steps, shape = iter(range(_MAX_STEPS)), known_shape(value.shape)

    def computed(v: Value) -> np.ndarray:
        """For each value of the size."""
        if v.data is not None:
            return np.broadcast_to(v.data, shape)[index].reshape(1)
        if (dims := as_dims(v)) is not None:
            dim = np.broadcast_to(dims, shape)[index]
            if (tried := _values_of(dim)) is None or (len(tried) > 1 and {*sizes} - {dim}):
                raise LookupError
            return (sizes.setdefault(dim, tried) if len(tried) > 1 else tried).astype(v.dtype)
        if not isinstance(v.operator, Binary | Cast | Select | Unary) or next(steps, None) is None:
            raise LookupError
        arrays = [*map(computed, v.inputs)]
        operator = v.operator.with_shapes([array.shape for array in arrays])
        return operator.reference(*arrays).astype(v.dtype)

    try:
        results = computed(value)
    except LookupError:
        return None
    return _formula(*sizes.popitem(), results) if sizes else int(results[0])


def _values_of(size: Dim) -> np.ndarray | None:
    low, high = lowest(size), highest(size)
    return np.arange(low, high + 1) if high - low < MAX_TRIED and high < 2**31 else None


def _formula(size: Dim, tried: np.ndarray, results: np.ndarray) -> Dim | None:
    """`(a * size + b) // c` with the least c, if that gives `results` where the size is `tried`."""
    if not (abs(results.astype(np.float64)) < 2**31).all():
        return None
    results, span = results.astype(np.int64), max(int(tried[-1] - tried[0]), 1)
    rise = int(results[-1] - results[0])
    for over in range(1, _MAX_DENOMINATOR + 1):
        # The ends are each rounded by less than 1, so the slope is within 1 / span of theirs.
        for times in range(-((1 - rise) * over // span), (rise + 1) * over // span + 1)[:3]:
            sample = slice(None, _MAX_DENOMINATOR)  # which rules out most, and quickly
            if np.ptp(results[sample] * over - tried[sample] * times) >= over:
                continue
            if np.ptp(gaps := results * over - tried * times) < over:
                return (size * times + int(gaps.max())) // over
    return None
