"""The operators at which a rounding error can become a large one, and how near they are to it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.ir import Value
from tilewright.measure.verify.intervals import ROUNDOFF, Interval, function_of
from tilewright.ops import ArgMax, Cast, CompressedGemm, Quantize, QuantizeBy
from tilewright.ops.references.litert import COMPARISONS

_SCALING_ROUNDINGS = 4  # a runtime may divide by the step, or multiply by its reciprocal


class Decision(NamedTuple):
    operator: str
    is_tie: np.ndarray
    """For each result, whether rounding may decide it."""
    distance: np.ndarray
    """From the deciding value, in float64, to the threshold or the runner-up."""
    allowed: np.ndarray
    """How far rounding may move that value."""


def find_decision(value: Value, inputs: Sequence[Interval], result: Interval) -> Decision | None:
    operator, x = value.operator, inputs[0]
    assert operator is not None
    if not value.inputs[0].is_float or result.is_point:
        return None
    name, is_tie = function_of(operator), result.is_open
    if isinstance(operator, ArgMax):
        order = np.argsort(x.centre if operator.minimum else -x.centre, operator.axis)
        best = order.take([0, 1], operator.axis)
        pair, radii = (np.take_along_axis(a, best, operator.axis) for a in (x.centre, x.radius))
        distance = abs(np.diff(pair, axis=operator.axis))
        name = "arg_min" if operator.minimum else name
        return Decision(name, is_tie, distance, radii.sum(operator.axis, keepdims=True))
    if isinstance(operator, Quantize):
        step = operator.qparams("output").scales.item()
        return Decision(name, is_tie, step * _from_whole(x.centre / step + 0.5), x.radius)
    if isinstance(operator, QuantizeBy):
        scale, steps = inputs[1], x.centre / inputs[1].centre
        allowed = x.radius + abs(steps) * scale.radius
        return Decision(name, is_tie, abs(scale.centre) * _from_whole(steps + 0.5), allowed)
    if isinstance(operator, CompressedGemm) and operator.quantize_a:
        return _quantized_rows(operator, x)
    if isinstance(operator, Cast) and not value.is_float:
        distance = abs(x.centre) if value.dtype == "bool" else _from_whole(x.centre)
        return Decision(f"cast to {value.dtype}", is_tie, distance, x.radius)
    if name in COMPARISONS:
        other = inputs[1]
        return Decision(name, is_tie, abs(x.centre - other.centre), x.radius + other.radius)
    if name in ("floor", "ceil", "round"):
        return Decision(name, is_tie, _from_whole(x.centre + 0.5 * (name == "round")), x.radius)
    if name == "floor_divide":
        divisor = inputs[1]
        quotient = x.centre / divisor.centre
        allowed = (x.radius + abs(quotient) * divisor.radius) / abs(divisor.centre)
        return Decision(name, is_tie, _from_whole(quotient), allowed)
    if name in ("sign", "sqrt", "rsqrt", "log", "power", "divide", "reciprocal"):
        x = inputs[-1] if name == "divide" else x
        if name != "sign":
            is_tie = is_tie & ~(np.isfinite(result.low) & np.isfinite(result.high))
        return Decision(name, is_tie & (x.low <= 0) & (x.high >= 0), abs(x.centre), x.radius)
    return None


def _quantized_rows(operator: CompressedGemm, a: Interval) -> Decision:
    """A tie in any element of a row reaches all that row's results. It counts in steps."""
    (blocks, peaks), (radii, _) = operator.blocks_of(a.centre), operator.blocks_of(a.radius)
    steps = blocks * (127 / peaks.astype(np.float64))
    peak_error = radii.max(-1, keepdims=True) / peaks + _SCALING_ROUNDINGS * ROUNDOFF
    moved = 127 * radii / peaks + abs(steps) * peak_error
    distance, allowed = (x.reshape(*x.shape[:-2], -1) for x in (_from_whole(steps + 0.5), moved))
    nearest = (distance - allowed).argmin(-1, keepdims=True)
    distance, allowed = (np.take_along_axis(x, nearest, -1) for x in (distance, allowed))
    return Decision("the quantization of its input", distance <= allowed, distance, allowed)


def _from_whole(x: np.ndarray) -> np.ndarray:
    return abs(x - np.rint(x))
