"""The references' arithmetic, in NumPy: activations and the rounding of quantized results.

It reads an operator's keys, and nothing that the TE definitions work out from them.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from tilewright.ops.operator import Operator
from tilewright.ops.weighted import WeightedOperator


def _logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _normal_cdf(x: np.ndarray) -> np.ndarray:
    tails = map(math.erfc, (-x / math.sqrt(2)).flat)
    return np.fromiter(tails, np.float64, x.size).reshape(x.shape) / 2


def _gated(x: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """x·gate, where a closed gate gives 0 even for an infinite x."""
    return np.where(gate == 0, 0.0, x * gate)


@np.errstate(over="ignore", invalid="ignore")
def activate(op: WeightedOperator, x: np.ndarray) -> np.ndarray:
    functions: dict[str, Callable[[], np.ndarray]] = {
        "none": lambda: x,
        "relu": lambda: np.maximum(x, 0),
        "relu6": lambda: np.clip(x, 0, 6),
        "clamp": lambda: np.clip(x, *np.array(op.clamp, np.float32)),
        "leaky_relu": lambda: _gated(x, np.where(x < 0, op.negative_slope, 1.0)),
        "sigmoid": lambda: _logistic(x),
        "tanh": lambda: np.tanh(x),
        "hard_swish": lambda: _gated(x, np.clip(x + 3, 0, 6) / 6),
        "silu": lambda: _gated(x, _logistic(x)),
        "gelu": lambda: _gated(x, _normal_cdf(x)),
    }
    return functions[op.activation]()


def operands(op: WeightedOperator, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The input and the weights less their zero points, in float64, where int32 sums are exact."""
    return (
        a.astype(np.float64) - op.encoding("input").zero_point,
        b.astype(np.float64) - op.encoding("weights").zero_point,
    )


def to_31_bits(scale: float) -> tuple[int, int]:
    """The scale as q / 2^bits, where q has 31 significant bits."""
    bits = 31 - math.frexp(scale)[1]
    q = math.floor(Fraction(scale) * Fraction(2) ** bits + Fraction(1, 2))
    return (q // 2, bits - 1) if q == 2**31 else (q, bits)


def _scale_integers(op: WeightedOperator, total: np.ndarray) -> np.ndarray:
    source, weights, target = (op.encoding(name).scales for name in ("input", "weights", "output"))
    if op.requantize == "float":
        return np.rint(total.astype(np.float32) * (source * weights / target))
    factors = (source.item() * weight / target.item() for weight in weights.tolist())
    q, bits = np.array([to_31_bits(factor) for factor in factors]).T
    # Products are under 2^62, so dividing by more than 2^63 gives 0 as well.
    product, bits = total.astype(np.int64) * q, np.minimum(bits, 63)
    first = bits if op.requantize == "single" else np.minimum(bits, 31)
    rounded = (product + (1 << (first - 1))) >> first
    divisor = 1 << (bits - first)
    return np.sign(rounded) * ((2 * abs(rounded) + divisor) // (2 * divisor))


def finish(op: WeightedOperator, total: np.ndarray) -> np.ndarray:
    """The output, from float64 sums with their bias whose last axis is the output channel."""
    if not op.quantized:
        return activate(op, total)
    output, limits = op.encoding("output"), np.iinfo(op.dtype)
    with np.errstate(over="ignore"):
        ends = activate(op, np.array([-np.inf, np.inf], np.float32)) / output.scales
    ends = np.sign(ends) * np.floor(abs(ends).astype(np.float64) + 0.5)
    steps = np.clip(_scale_integers(op, total), *ends)
    return np.clip(steps + output.zero_point, limits.min, limits.max).astype(op.dtype)


def quantized_quotient(op: Operator, total: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    """total/divisor in the output's encoding, rounded once, with ties away from zero."""
    output, limits = op.encoding("output"), np.iinfo(op.dtype)
    q, bits = to_31_bits(op.encoding("input").scales.item() / output.scales.item())
    halves = abs(total).astype(np.int64) * q >> min(bits - 1, 63)
    steps = np.sign(total) * ((halves // divisor + 1) // 2)
    return np.clip(steps + output.zero_point, limits.min, limits.max).astype(op.dtype)


def widened(array: np.ndarray) -> np.ndarray:
    """Values that were only moved, as a reference returns them."""
    return array.astype(np.float64) if array.dtype.kind == "f" else array
