"""The taps of a resize whose sides are run-time sizes, as formulas in the output's position.

They take the same float32 steps as `resampling` does for its tables.
"""

import numpy as np
from tvm import ir, te, tirx

from tilewright.artifact.sizes import Dim, highest
from tilewright.ir.dim import expression
from tilewright.ir.rounding import rounded
from tilewright.ops.arithmetic.approximations import floor, number
from tilewright.ops.arithmetic.blending import Tap
from tilewright.ops.base.resampling import FRACTION_BITS, MAX_SIDE, ONNX_TIE, ResamplingOperator


def repeats(op: ResamplingOperator, axis: int) -> int | None:
    """How many times in a row each pixel is copied, if that is all that happens at any size."""
    old, new = op.plane[axis], op.size[axis]
    times = new // old
    if op.mode != "nearest" or not isinstance(times, int) or new != old * times:
        return None
    if op.coordinates == "align_corners" and times > 1:
        return None
    # The scale is the same at every size, so a smaller image has the first of these pixels.
    side = min(highest(old), MAX_SIDE // times)
    scales = op.scales and (op.scales[axis], 1.0)
    largest = op.changed(input=op.arrange(1, side, 1, 1), size=(side * times, 1), scales=scales)
    return times if (largest.nearest_pixels(0) == np.arange(side * times) // times).all() else None


def tap(op: ResamplingOperator, axis: int, position: ir.Expr) -> Tap:
    last = expression(op.plane[axis] - 1).astype("int32")
    if op.is_tflite and (op.dtype, op.mode) == ("int8", "bilinear"):
        x = _clamped(_fixed_point_position(op, axis, position), last << FRACTION_BITS)
        lower = x >> FRACTION_BITS
        return Tap(lower, te.min(lower + 1, last), x - (lower << FRACTION_BITS), FRACTION_BITS)
    x = position.astype("float32")
    if op.is_tflite:
        x = _tflite_position(op, axis, x)
    else:
        x = onnx_position(
            op.plane[axis], op.size[axis], op.scales and op.scales[axis], op.coordinates, x
        )
    if op.mode == "nearest":
        pixel = _clamped(_nearest(op, x), last)
        return Tap(pixel, pixel, None, 0)
    inside = te.min(te.max(x, 0.0), last.astype("float32"))
    lower = inside.astype("int32")
    upper = te.min(lower + 1, last)
    if op.is_tflite and op.dtype == "uint8":  # it weighs an edge's pixel against itself
        weight = x - lower.astype("float32")
        return Tap(lower, tirx.Select(weight > 0.0, upper, lower), weight, 0)
    return Tap(lower, upper, inside - lower.astype("float32"), 0)


def _clamped(index: ir.Expr, last: ir.Expr) -> ir.Expr:
    return te.max(te.min(index, last), 0)


def onnx_position(
    side: Dim, new_side: Dim, given: float | None, coordinates: str, x: ir.Expr
) -> ir.Expr:
    """`given` is the scale, if that is not the ratio of the sides."""
    old, new = number(side), number(new_side)
    scale = number(given) if given else tirx.Div(new, old)
    if coordinates == "align_corners":
        moved = tirx.Div(x * (old - 1.0), te.max(new - 1.0, 1.0))
    elif coordinates == "asymmetric":
        moved = tirx.Div(x, scale)
    else:
        moved = tirx.Div(x + 0.5, scale) - 0.5 * (coordinates != "tf_half_pixel_for_nn")
    if coordinates == "pytorch_half_pixel":
        moved = tirx.Select(new > 1.0, moved, x)
    return tirx.Select(tirx.EQ(scale, number(1)), x, moved)


def _tflite_sides(op: ResamplingOperator, axis: int) -> tuple[ir.Expr, ir.Expr]:
    old, new = (expression(side).astype("int32") for side in (op.plane[axis], op.size[axis]))
    return (old - 1, te.max(new - 1, 1)) if op.coordinates == "align_corners" else (old, new)


def _tflite_position(op: ResamplingOperator, axis: int, x: ir.Expr) -> ir.Expr:
    inverse = tirx.Div(*(side.astype("float32") for side in _tflite_sides(op, axis)))
    if "half_pixel" not in op.coordinates:
        return rounded(x * inverse)
    return rounded((x + 0.5) * inverse) - 0.5 * (op.coordinates == "half_pixel")


def _fixed_point_position(op: ResamplingOperator, axis: int, position: ir.Expr) -> ir.Expr:
    (old, new), one = _tflite_sides(op, axis), 1 << FRACTION_BITS
    step = (old * one + new // 2) // new
    first = step // 2 - one // 2 if op.coordinates == "half_pixel" else 0
    return step * position.astype("int32") + first


def _nearest(op: ResamplingOperator, x: ir.Expr) -> ir.Expr:
    lower, tie = floor(x), 0.0 if op.is_tflite else ONNX_TIE
    fraction = x - lower
    if op.nearest == "floor":
        return lower.astype("int32")
    is_upper = {
        "ceil": fraction > 0.0,
        "round_prefer_floor": fraction - 0.5 > tie,
        "round_prefer_ceil": fraction - 0.5 >= -tie,
    }[op.nearest]
    return tirx.Select(is_upper, lower + 1.0, lower).astype("int32")
