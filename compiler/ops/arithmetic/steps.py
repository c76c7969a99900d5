"""Between 8-bit integers, steps from their zero point, and the floats that they stand for."""

from typing import Annotated, Literal

import numpy as np
from tvm import ir, te, tirx

from tilewright.ir.fields import AnyCase, refuse
from tilewright.ir.quantization import QuantParams
from tilewright.ir.rounding import MOST_STEPS, quotient_to_round
from tilewright.ops.arithmetic.approximations import bits_of, number
from tilewright.ops.arithmetic.float_form import ROUNDER
from tilewright.ops.arithmetic.requantize import MAX_SCALE, Requantizer, saturate

PointwiseRule = Annotated[Literal["double", "float"], AnyCase]
Rounding = Annotated[Literal["away", "even"], AnyCase]


def steps_of(x: ir.Expr, qparams: QuantParams) -> ir.Expr:
    return x.astype("int32") - qparams.zero_point


def scaled(steps: ir.Expr, factor: float) -> ir.Expr:
    """An int32 times a factor, rounded twice as in LiteRT."""
    if factor == 1:
        return steps
    one = np.ones(1, np.float32)
    return Requantizer("double", np.array([factor]), one, one).apply(steps)


def check_factor(factor: float, output: QuantParams) -> None:
    if not factor <= MAX_SCALE:
        reason = f"results would be scaled by {factor:.3g}"
        accepted = f"a scale that makes it at most {MAX_SCALE}"
        refuse("quant.output.scale", output.scale, reason, accepted)


def encode(
    steps: ir.Expr, output: QuantParams, dtype: str, bounds: tuple[int, int] | None = None
) -> ir.Expr:
    limits = np.iinfo(dtype)
    return saturate(steps + output.zero_point, bounds or (limits.min, limits.max), dtype)


def dequantize(x: ir.Expr, qparams: QuantParams) -> ir.Expr:
    return steps_of(x, qparams).astype("float32") * qparams.scales.item()


def _bounded(steps: ir.Expr, low: float, high: float) -> ir.Expr:
    """NaN gives the lowest."""
    return te.min(tirx.Select(steps > number(low), steps, number(low)), number(high))


def nearest_steps(x: ir.Expr, step: ir.Expr) -> ir.Expr:
    """The float32 quotient as an int32, within ±MOST_STEPS, with ties to even."""
    steps = _bounded(quotient_to_round(x, step), -MOST_STEPS, MOST_STEPS)
    return tirx.nearbyint(steps).astype("int32")


def low_bits(steps: ir.Expr, output: QuantParams) -> ir.Expr:
    """An int32 whose low byte encodes a float32 that is in range, with ties to even."""
    return bits_of(steps + number(ROUNDER)) + output.zero_point


def quantize(x: ir.Expr, output: QuantParams, dtype: str, rounding: str) -> ir.Expr:
    """It takes no conversion."""
    limits, zero_point = np.iinfo(dtype), output.zero_point
    steps = quotient_to_round(x, number(output.scales.item()))
    steps = _bounded(steps, limits.min - zero_point, limits.max - zero_point)
    if rounding == "away":
        # A tie's last bit is 0, so setting it moves ties outwards, and nothing else past one.
        steps = tirx.reinterpret("float32", bits_of(steps) | 1)
    return low_bits(steps, output).astype(dtype)


def every_byte(dtype: str) -> np.ndarray:
    """An 8-bit type's values, from the lowest."""
    return (np.arange(256) + np.iinfo(dtype).min).astype(dtype)
