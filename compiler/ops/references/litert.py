"""What LiteRT's reference kernels give for functions of 8-bit tensors, in NumPy.

Fixed-point factors are worked out in float64, and tables in float32, one rounding at a time.
"""

import math
from collections.abc import Callable

import numpy as np

from tilewright.ir.quantization import QuantParams
from tilewright.ops.base.activation import Curve
from tilewright.ops.references import gemmlowp, numeric

COMPARISONS = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
}
RESCALED = ("relu", "relu6", "clamp", "leaky_relu", "abs", "hard_swish")
"""The functions that take the ratio of their scales as a fixed-point factor."""


@np.errstate(all="ignore")
def unary(
    curve: Curve,
    real: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    source: QuantParams,
    target: QuantParams,
) -> np.ndarray:
    """`real` is the function on float64, which fills the table of one that has no integer form."""
    steps, dtype = x.astype(np.int64) - source.zero_point, x.dtype.name
    scale, unit = source.scales.item(), target.scales.item()
    if curve.bounds():
        return numeric.limited(curve, numeric.times(steps, scale / unit), target, dtype)
    if curve.name == "leaky_relu":
        slope = float(np.float32(curve.negative_slope))
        below = numeric.times(steps * int(np.sign(slope)), abs(scale * slope / unit))
        result = np.where(steps < 0, below, numeric.times(steps, scale / unit))
    elif curve.name == "abs":
        result = numeric.times(abs(steps), scale / unit)
    elif curve.name == "hard_swish":
        result = _hard_swish(steps, source.scales[0], target.scales[0])
    elif curve.name == "rsqrt":
        factor = 2.0**-20 / (math.sqrt(scale) * unit)
        result = np.where(steps > 0, numeric.times(_inverse_root(steps), min(factor, 1)), 256)
    else:
        value = _in_float32(curve.name, real, numeric.dequantized(x, source))
        result = numeric.round_away(value * (1 / target.scales))
    return numeric.encoded(result, target, dtype)


def _in_float32(name: str, real: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    def rounded(function: Callable[[np.ndarray], np.ndarray], y: np.ndarray) -> np.ndarray:
        return function(y.astype(np.float64)).astype(np.float32)

    if name == "sigmoid":
        return 1 / (1 + rounded(np.exp, -x))
    if name == "gelu":
        return 0.5 * x * rounded(np.vectorize(math.erfc), x * -math.sqrt(0.5))
    if name == "gelu_tanh":
        return 0.5 * x * (1 + rounded(np.tanh, math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return rounded(real, x)


def _to_15_bits(factor: np.float32) -> tuple[int, int]:
    """The factor as q·2^(exponent - 15)."""
    q, bits = numeric.to_31_bits(float(factor))
    return min((q + 2**15) >> 16, 2**15 - 1), 31 - bits


def _hard_swish(steps: np.ndarray, scale: np.float32, unit: np.float32) -> np.ndarray:
    """In int16: x in output steps, times a gate that runs from -1 to 1 as x runs from -3 to 3."""

    def doubled(a: np.ndarray, times: int) -> np.ndarray:
        return np.clip(a << min(max(times, 0), 16), -(2**15), 2**15 - 1)

    fine, fine_scale = steps << 7, scale / 128
    q, exponent = _to_15_bits(fine_scale / np.float32(3 / 2**15))
    gate = doubled(gemmlowp.product(doubled(fine, exponent - 1), q), min(exponent, 1))
    gate = (gemmlowp.halved(gate, max(-exponent, 0)) + 2**15) >> 1
    q, exponent = _to_15_bits(fine_scale / unit)
    return gemmlowp.halved(np.trunc(gate * gemmlowp.product(fine, q) / 2**15), -exponent)


def _inverse_root(steps: np.ndarray) -> np.ndarray:
    """2^20 / √steps, by five of Newton's steps from 1, on numbers with 28 bits after the point."""
    product = numeric.high_half
    steps = np.maximum(steps, 1)
    pairs = (29 - np.frexp(steps)[1]) // 2  # so that steps·4^pairs lies in [2^27, 2^29)
    half, x = steps << (2 * pairs - 2), np.full_like(steps, 2**28)
    for _ in range(5):
        cube = product(product(x, x), x) << 6
        x = (product(x, 3 << 27) - product(half, cube)) << 3
    root = product(x, round(math.sqrt(0.5) * 2**31))
    # The result passes through a multiplier, which drops its last 31 bits with rounding.
    return np.where(steps == 1, 2**20, product(root, 1 << (pairs + 9)))


def binary(
    function: str,
    a: np.ndarray,
    b: np.ndarray,
    first: QuantParams,
    second: QuantParams,
    unit: float,
) -> np.ndarray:
    """The result in steps of `unit`, or a comparison's truth."""
    x, y = a.astype(np.int64) - first.zero_point, b.astype(np.int64) - second.zero_point
    x_scale, y_scale = first.scales.item(), second.scales.item()
    if function in ("minimum", "maximum"):
        return getattr(np, function)(x, y)
    if function in COMPARISONS:
        return COMPARISONS[function](numeric.times(x << 8, x_scale), numeric.times(y << 8, y_scale))
    if function in ("multiply", "prelu"):
        product = numeric.times(x * y, x_scale * y_scale / unit)
        if function == "multiply":
            return product
        return np.where(x < 0, product, numeric.times(x, x_scale / unit))
    common = 2 * max(x_scale, y_scale)
    lift = 2**7 if function == "squared_difference" else 2**20
    x = numeric.times(x * lift, x_scale / common)
    y = numeric.times(y * lift, y_scale / common)
    if function == "squared_difference":
        return numeric.times((x - y) ** 2, common * common / (lift * lift * unit))
    return numeric.times(x + y if function == "add" else x - y, common / (lift * unit))
