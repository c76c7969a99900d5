"""Converters of reductions, running totals, softmax and normalizations."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Literal

from tilewright.errors import Error
from tilewright.frontends import algebra
from tilewright.frontends.algebra import (
    along,
    binary,
    broadcast,
    cast,
    position,
    reduced,
    unary,
    without_axes,
)
from tilewright.frontends.formulas import reduction
from tilewright.frontends.onnx.converter import Converters, Ints
from tilewright.frontends.widening import apply_to_rows, wide_reduced, widened
from tilewright.ir import Shape, Value, apply
from tilewright.ir.conditions import agreeing
from tilewright.ir.dim import known
from tilewright.ops import ArgMax, LayerNorm, Softmax
from tilewright.ops.cumulative_sum import cumulative_sum
from tilewright.ops.reshape import reshaped

# In deviations. Moving a batch norm's mean into its bias, as ONNX Runtime does, saves a step and
# loses the bits that the mean shares with x: at most 4 of float32's 24, up to this size.
_LARGEST_MOVED_MEAN = 16


def _reduce(
    function: str,
    x: Value,
    axes: Ints | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Value:
    if not axes and noop_with_empty_axes:  # each element is reduced alone
        return reshaped(reduction(function, reshaped(x, (x.size, 1)), [1]), x.shape)
    axes = algebra.positions(axes or range(len(x.shape)), len(x.shape))
    result = reduction(function, x, axes)
    return result if keepdims else without_axes(result, axes)


def _arg_extreme(
    minimum: bool, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Value:
    result = apply(ArgMax, x, axis=axis, to="int64", minimum=minimum, last=bool(select_last_index))
    return result if keepdims else without_axes(result, [position(axis, len(x.shape))])


def _running_total(product: bool, x: Value, axis: int, *, exclusive: int, reverse: int) -> Value:
    return cumulative_sum(x, position(axis, len(x.shape)), bool(exclusive), bool(reverse), product)


def _running_log_sum_exp(x: Value, *, axis: int) -> Value:
    """Each pass joins an element with the one twice as far back, so that nothing overflows."""
    axis = position(axis, len(x.shape))
    for distance in (2**bit for bit in range((known(x.shape[axis]) - 1).bit_length())):
        ends = (None, distance), (None, -distance), (distance, None)
        done, a, b = (algebra.sliced(x, {axis: slice(*pair)}) for pair in ends)
        gap = algebra.select(binary("not_equal", a, b), unary("abs", binary("subtract", a, b)), 0)
        joined = binary("add", binary("maximum", a, b), unary("softplus", unary("negative", gap)))
        x = algebra.concatenated([done, joined], axis)
    return x


def _rows(x: Value, axis: int, opset: int) -> tuple[Value, int]:
    """Before opset 13, a row spans all the axes from this one on."""
    axis = position(axis, len(x.shape))
    return reshaped(x, (*x.shape[:axis], prod(x.shape[axis:]))) if opset < 13 else x, axis


def _softmax(log: bool, x: Value, *, axis: int, opset: int) -> Value:
    rows, axis = _rows(x, axis, opset)
    return reshaped(apply(Softmax, rows, axis=axis, log=log), x.shape)


def _hardmax(x: Value, *, axis: int, opset: int) -> Value:
    rows, axis = _rows(x, axis, opset)
    places = cast(algebra.counting(rows.shape, axis), "int32")
    is_best = binary("equal", apply(ArgMax, rows, axis=axis, to="int32"), places)
    return reshaped(cast(is_best, x.dtype), x.shape)


def _batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
    outputs: int,
) -> Value:
    if outputs > 1:
        raise Error("it is in training mode")
    parameters, rank = (scale, bias, mean, variance), len(x.shape)
    if any(parameter.shape != x.shape[1:2] for parameter in parameters):
        raise Error(f"its parameters are not one for each channel of {list(x.shape)}")
    scale, bias, mean, variance = (along(cast(p, x.dtype), 1, rank) for p in parameters)
    inverse = _inverse_deviation(variance, epsilon)
    factor, offset = binary("multiply", inverse, scale), binary("multiply", inverse, mean).data
    if offset is not None and (abs(offset) <= _LARGEST_MOVED_MEAN).all():
        return _affine(x, factor, binary("subtract", bias, binary("multiply", mean, factor)))
    return _affine(binary("subtract", x, mean), factor, bias)


def _inverse_deviation(variance: Value, epsilon: float) -> Value:
    return unary("reciprocal", unary("sqrt", binary("add", variance, epsilon)))


def _affine(x: Value, scale: Value, bias: Value) -> Value:
    result = binary("add", binary("multiply", x, scale), bias)
    if not agreeing(result.shape, x.shape):
        raise Error(f"its scale or bias does not broadcast to {list(x.shape)}")
    return result


def _standardized(x: Value, rows: Shape, axis: int, epsilon: float) -> Value:
    """Over the axes from `axis` on, of x seen as `rows`. The result has that shape."""
    one, zero = (broadcast(algebra.scalar(number, x.dtype), rows[axis:]) for number in (1, 0))
    return apply_to_rows(LayerNorm, x, rows, one, zero, axis=axis, epsilon=epsilon)


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the deviations from it, and the variance."""
    mean = wide_reduced("mean", x, axes)
    rough = binary("subtract", x, mean)
    # What the rounding of a large mean lost is the mean of these.
    deviations = binary("subtract", rough, reduced("mean", rough, axes))
    squares = reduced("sum_square", deviations, axes)
    return mean, deviations, binary("divide", squares, x.size // squares.size)


def _layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: Literal[1],
) -> list[Value]:
    """Also gives the mean and the inverse deviation, which cost nothing unless they are used."""
    axis, bias = position(axis, len(x.shape)), bias or algebra.scalar(0, x.dtype)
    row = x.shape[axis:]
    if max(len(scale.shape), len(bias.shape)) <= len(row):
        terms = broadcast(scale, row), broadcast(bias, row)
        result = apply(LayerNorm, x, *terms, axis=axis, epsilon=epsilon)
    else:
        normal = _standardized(widened(x), x.shape, axis, epsilon)
        result = cast(_affine(normal, widened(scale), widened(bias)), x.dtype)
    mean, _, variance = _moments(cast(x, "float32"), range(axis, len(x.shape)))
    return [result, mean, _inverse_deviation(variance, epsilon)]


def _instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    return _group_norm(x, scale, bias, num_groups=known(x.shape[1]), epsilon=epsilon, opset=21)


def _group_norm(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: Literal[1] = 1,
    opset: int,
) -> Value:
    """Before opset 21, the scale and the bias are for each group rather than each channel."""
    if num_groups < 1 or x.shape[1] % num_groups:
        raise Error(f"{x.shape[1]} channels do not make {num_groups} groups")
    groups = x.shape[0], num_groups, x.shape[1] // num_groups, prod(x.shape[2:])
    terms = (reshaped(v, (num_groups, 1 if opset < 21 else groups[2], 1)) for v in (scale, bias))
    return reshaped(_affine(_standardized(x, groups, 2, epsilon), *terms), x.shape)


def _mean_variance_norm(x: Value, *, axes: Ints, epsilon: float = 1e-9) -> Value:
    """`epsilon` became an attribute later. Its default is the earlier definitions' constant."""
    rank = len(x.shape)
    _, deviations, variance = _moments(x, algebra.positions(axes or range(rank), rank))
    return binary("divide", deviations, binary("add", unary("sqrt", variance), epsilon))


def _lp_norm(x: Value, *, axis: int, p: Literal[1, 2]) -> Value:
    norm = wide_reduced(f"l{p}", x, [position(axis, len(x.shape))])
    return algebra.select(binary("not_equal", norm, 0), binary("divide", x, norm), 0)


_REDUCTIONS = {
    "ReduceL1": "l1",
    "ReduceL2": "l2",
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceProd": "product",
    "ReduceSum": "sum",
    "ReduceSumSquare": "sum_square",
}
CONVERTERS: Converters = {
    **{name: partial(_reduce, function) for name, function in _REDUCTIONS.items()},
    "ArgMax": partial(_arg_extreme, False),
    "ArgMin": partial(_arg_extreme, True),
    "BatchNormalization": _batch_norm,
    "CumProd": partial(_running_total, True),
    "CumSum": partial(_running_total, False),
    "GroupNormalization": _group_norm,
    "Hardmax": _hardmax,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LogCumSumExp": _running_log_sum_exp,
    "LogSoftmax": partial(_softmax, True),
    "LpNormalization": _lp_norm,
    "MeanVarianceNormalization": _mean_variance_norm,
    "Softmax": partial(_softmax, False),
}
