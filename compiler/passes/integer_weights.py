"""Makes a convolution or a GEMM of dequantized operands an int8 one."""

from typing import NamedTuple

import numpy as np

from tilewright.ir import Value, apply, constant
from tilewright.ir.fields import BYTES, MAX_SIZE
from tilewright.ir.quantization import QuantParams
from tilewright.ops import Cast, Dequantize, Reshape, Slice, Transpose
from tilewright.ops.base.weighted import WeightedOperator
from tilewright.passes.patterns import is_function

# A bias that was stored in the unit of the sums misses it by this much, as that unit is a float32.
_UNIT_ROUNDING = 2**-22


class Stored(NamedTuple):
    """A constant as `(steps - zero_point) * scale`. The three arrays have its shape."""

    steps: np.ndarray
    zero_point: np.ndarray
    scale: np.ndarray


def weighted_in_integers(
    value: Value, output: QuantParams, activation: dict[str, object]
) -> Value | None:
    operator, (source, weights, *bias) = value.operator, value.inputs
    assert isinstance(operator, WeightedOperator)
    if not isinstance(decoder := source.operator, Dequantize):
        return None
    if not (found := _weights(weights, operator)):
        return None
    weights, qparams = found
    quant = {"input": decoder.qparams("input"), "weights": qparams, "output": output}
    operator = operator.changed(dtype="int8", quant=quant, requantize="float", **activation)
    if bias:
        if not (split := _bias(bias[0], operator, weights)):
            return None
        bias, operator = [split[0]], operator.changed(output_offset=split[1])
    return apply(operator, source.inputs[0], weights, *bias, folds=False)


def _weights(value: Value, operator: WeightedOperator) -> tuple[Value, QuantParams] | None:
    """In int8, if they have one zero point and at most a scale for each channel."""
    if (stored := stored_integers(value)) is None:
        if isinstance(value.operator, Dequantize):
            return value.inputs[0], value.operator.qparams("input")
        return None
    scales = operator.by_channel(stored.scale)
    if stored.steps.dtype.name not in BYTES or np.ptp(stored.zero_point):
        return None
    if (scales != scales[:, :1]).any():
        return None
    shift = 128 * (stored.steps.dtype == np.uint8)
    scale = scales[:, 0].tolist() if np.ptp(scales) else scales.item(0)
    try:
        qparams = QuantParams(scale=scale, zero_point=stored.zero_point.item(0) - shift)
    except ValueError:
        return None
    return constant((stored.steps.astype(np.int16) - shift).astype(np.int8)), qparams


@np.errstate(all="ignore")
def _bias(
    value: Value, operator: WeightedOperator, weights: Value
) -> tuple[Value, np.ndarray | None] | None:
    """A whole number of the sums' units that cannot overflow them, and the output's steps that are
    left over. ONNX Runtime's quantizer gives a dead channel a bias within 0.01% of overflowing."""
    unit = operator.qparams("input").scales * operator.qparams("weights").scales
    if stored := stored_integers(value):
        exact = (stored.steps.astype(np.float64) - stored.zero_point) * stored.scale / unit
    elif value.data is not None:
        exact = value.data.astype(np.float64) / unit
    else:
        return None
    largest = operator.terms() * operator.reach("weights")
    if weights.data is not None:
        spans = abs(weights.data.astype(np.int16) - operator.qparams("weights").zero_point)
        largest = operator.by_channel(spans).sum(axis=1)
    room = MAX_SIZE - largest * operator.reach("input")
    steps = np.rint(exact).clip(-room, room)
    left = np.where(abs(exact - steps) <= abs(exact) * _UNIT_ROUNDING, 0, exact - steps)
    offsets = left * unit / operator.qparams("output").scales
    if not np.isfinite(offsets.astype(np.float32)).all() or (offsets.any() and offsets.ndim > 1):
        return None
    return constant(steps.astype(np.int32)), offsets if offsets.any() else None


def stored_integers(value: Value) -> Stored | None:
    """Reads a dequantize, or `(cast(steps) - zero_point) * scale`, through any views."""
    views = []
    while isinstance(value.operator, Reshape | Transpose | Slice):
        views.append(value.operator)
        (value,) = value.inputs
    if isinstance(value.operator, Cast) and value.inputs[0].dtype == "float32" and value.is_float:
        (value,) = value.inputs  # a dequantize to a narrower float
    zero_point: np.ndarray | int
    if isinstance(value.operator, Dequantize):
        qparams = value.operator.qparams("input")
        scale, zero_point, steps = qparams.scales, qparams.zero_point, value.inputs[0].data
    else:
        shape = value.shape
        value, scale = _without(value, "multiply", 1)
        value, zero_point = _without(value, "subtract", 0)
        if not isinstance(value.operator, Cast) or value.shape != shape or (zero_point % 1).any():
            return None
        steps, zero_point = value.inputs[0].data, zero_point.astype(np.int64)
    if steps is None or steps.dtype.kind not in "iu":
        return None
    parts = list(np.broadcast_arrays(np.atleast_1d(steps), zero_point, scale))
    for view in reversed(views):
        parts = [view.reference(part) for part in parts]
    return Stored(*parts)


def _without(value: Value, function: str, identity: int) -> tuple[Value, np.ndarray]:
    """Takes apart a value and the constant that `function` combines it with."""
    if is_function(function, value) and (data := value.inputs[1].data) is not None:
        return value.inputs[0], data
    return value, np.array(identity)
