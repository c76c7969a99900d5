"""The references' arithmetic, in NumPy: activations and the rounding of quantized results.

It reads an operator's keys, and nothing that the TE definitions work out from them.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from tilewright.artifact.dtypes import is_float
from tilewright.ir.operator import Operator
from tilewright.ir.quantization import QuantParams
from tilewright.ops.base.activation import ActivatedOperator, Curve
from tilewright.ops.base.weighted import WeightedOperator


def _logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _each(function: Callable[[float], float], x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(function, x.flat), np.float64, x.size).reshape(x.shape)


def _normal_cdf(x: np.ndarray) -> np.ndarray:
    return _each(math.erfc, -x / math.sqrt(2)) / 2


def _gated(x: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """x·gate, where a closed gate gives 0 even for an infinite x."""
    return np.where(gate == 0, 0.0, x * gate)


def activate(op: ActivatedOperator, x: np.ndarray) -> np.ndarray:
    return follow(op.curve, x)


@np.errstate(all="ignore")
def follow(curve: Curve, x: np.ndarray) -> np.ndarray:
    """The functions that are not listed have NumPy's names."""
    functions: dict[str, Callable[[], np.ndarray]] = {
        "none": lambda: x,
        "relu": lambda: np.maximum(x, 0),
        "relu6": lambda: np.clip(x, 0, 6),
        "clamp": lambda: np.clip(x, *np.array(curve.clamp, np.float32)),
        "leaky_relu": lambda: _gated(x, np.where(x < 0, curve.negative_slope, 1.0)),
        "sigmoid": lambda: _logistic(x),
        "hard_swish": lambda: _gated(x, np.clip(x + 3, 0, 6) / 6),
        "silu": lambda: _gated(x, _logistic(x)),
        "gelu": lambda: _gated(x, _normal_cdf(x)),
        "gelu_tanh": lambda: _gated(x, _logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
        "softplus": lambda: np.logaddexp(x, 0),
        "mish": lambda: _gated(x, np.tanh(np.logaddexp(x, 0))),
        "rsqrt": lambda: 1 / np.sqrt(x),
        "erf": lambda: _each(math.erf, x),
        "not": lambda: ~x,
    }
    return functions[curve.name]() if curve.name in functions else getattr(np, curve.name)(x)


def follow_integers(curve: Curve, x: np.ndarray) -> np.ndarray:
    """Plain integers stay integers, so that int64 loses no bits."""
    if (bounds := curve.bounds()) is None:
        return follow(curve, x)
    limits = np.iinfo(x.dtype)
    low, high = (math.trunc(sorted([limits.min, end, limits.max])[1]) for end in bounds)
    return np.clip(x, low, high)


def operands(op: WeightedOperator, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The input and the weights less their zero points, in float64, where int32 sums are exact."""
    return (
        a.astype(np.float64) - op.qparams("input").zero_point,
        b.astype(np.float64) - op.qparams("weights").zero_point,
    )


def to_31_bits(scale: float) -> tuple[int, int]:
    """The scale as q / 2^bits, where q has 31 significant bits."""
    bits = 31 - math.frexp(scale)[1]
    q = math.floor(Fraction(scale) * Fraction(2) ** bits + Fraction(1, 2))
    return (q // 2, bits - 1) if q == 2**31 else (q, bits)


def round_away(x: np.ndarray) -> np.ndarray:
    """To the nearest integer, with ties away from zero, in float64."""
    fraction, whole = np.modf(x.astype(np.float64))
    return whole + np.trunc(2 * fraction)


def times(total: np.ndarray, *factors: float, rule: str = "double") -> np.ndarray:
    """Integers times one factor, or one for each channel, in fixed point."""
    q, bits = np.array([to_31_bits(float(factor)) for factor in factors]).T
    # Products are under 2^62, so dividing by more than 2^63 gives 0 as well.
    product, bits = total.astype(np.int64) * q, np.minimum(bits, 63)
    return shifted_twice(product, bits if rule == "single" else np.minimum(bits, 31), bits)


def shifted_twice(
    product: np.ndarray, first: np.ndarray | int, bits: np.ndarray | int
) -> np.ndarray:
    """Drops `bits` bits: the `first` with ties upwards, and the rest with ties away from zero."""
    rounded = (product + (1 << (first - 1))) >> first
    divisor = 1 << (bits - first)
    return np.sign(rounded) * ((2 * abs(rounded) + divisor) // (2 * divisor))


def high_half(a: np.ndarray, b: np.ndarray | int) -> np.ndarray:
    """a·b / 2^31, with ties upwards."""
    return (a * b + 2**30) >> 31


def _scale_integers(op: WeightedOperator, total: np.ndarray) -> np.ndarray:
    source, weights, target = (op.qparams(name).scales for name in ("input", "weights", "output"))
    if op.requantize == "float":
        offsets = np.array(op.output_offset or 0, np.float32)
        return np.rint(total.astype(np.float32) * (source * weights / target) + offsets)
    factors = [source.item() * weight / target.item() for weight in weights.tolist()]
    if op.requantize == "nearest":
        return round_away(total * factors)
    return times(total, *factors, rule=op.requantize)


def encoded(steps: np.ndarray, output: QuantParams, dtype: str) -> np.ndarray:
    """Steps from the zero point as 8-bit integers. NaN gives the lowest."""
    limits = np.iinfo(dtype)
    return np.fmin(np.fmax(steps + output.zero_point, limits.min), limits.max).astype(dtype)


@np.errstate(over="ignore")
def limited(curve: Curve, steps: np.ndarray, output: QuantParams, dtype: str) -> np.ndarray:
    """`encoded`, within the ends of an activation that only clamps."""
    ends = follow(curve, np.array([-np.inf, np.inf], np.float32)) / output.scales
    return encoded(np.clip(steps, *round_away(ends)), output, dtype)


def dequantized(array: np.ndarray, qparams: QuantParams) -> np.ndarray:
    return (array.astype(np.float32) - qparams.zero_point) * qparams.scales


@np.errstate(all="ignore")
def quantized(x: np.ndarray, output: QuantParams, dtype: str, rounding: str) -> np.ndarray:
    steps = x.astype(np.float32) / output.scales
    return encoded(np.rint(steps) if rounding == "even" else round_away(steps), output, dtype)


def finish(op: WeightedOperator, total: np.ndarray) -> np.ndarray:
    """The output, from float64 sums with their bias whose last axis is the output channel."""
    if not op.quantized:
        return activate(op, total)
    wrapped = (total + 2**31) % 2**32 - 2**31
    return limited(op.curve, _scale_integers(op, wrapped), op.qparams("output"), op.dtype)


def quantized_quotient(
    op: Operator, total: np.ndarray, divisor: np.ndarray | int, ties: str
) -> np.ndarray:
    """total/divisor in the output's encoding: exact with ties away from zero, or in float32."""
    output = op.qparams("output")
    if ties == "even":
        scaled = total.astype(np.float32) * (op.qparams("input").scales / output.scales)
        return encoded(np.rint(scaled / np.asarray(divisor, np.float32)), output, op.dtype)
    q, bits = to_31_bits(op.qparams("input").scales.item() / output.scales.item())
    halves = abs(total).astype(np.int64) * q >> min(bits - 1, 63)
    steps = np.sign(total) * ((halves // divisor + 1) // 2)
    return encoded(steps, output, op.dtype)


def widened(array: np.ndarray) -> np.ndarray:
    """Values that were only moved, as a reference returns them."""
    return array.astype(np.float64) if is_float(array.dtype) else array
