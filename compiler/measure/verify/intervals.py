"""Interval arithmetic for operators: what each may give, however its float sums are ordered.

Every rule keeps an element exact where the model's arithmetic leaves it no choice, as in a sum of
zeros or of small whole numbers.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product

import numpy as np

from tilewright.ir import Value, apply
from tilewright.ir.dim import known
from tilewright.ir.fields import FLOATS, HALVES
from tilewright.ops import (
    ArgMax,
    Attention,
    Binary,
    Cast,
    CompressedGather,
    CompressedGemm,
    Dequantize,
    Fft,
    Gemm,
    GridSample,
    LayerNorm,
    Operator,
    Quantize,
    QuantizeBy,
    Reduce,
    Resample,
    Resize,
    RoiAlign,
    Softmax,
    Unary,
)
from tilewright.ops.base.pointwise import Pointwise
from tilewright.ops.base.pooled import Pool
from tilewright.ops.base.recurrent import RecurrentOperator
from tilewright.ops.base.reducing import ReducingOperator
from tilewright.ops.base.summing import SummingOperator
from tilewright.ops.base.weighted import WeightedOperator
from tilewright.ops.gather import GatherOperator
from tilewright.ops.references import numeric

ROUNDOFF = 2.0**-24
"""The most that one rounding to float32 changes a number, as a share of it. Sums and functions of
float16 tensors are computed in float32 too."""

_OTHER_ROUNDINGS = 4  # besides a sum's additions: of a product, the bias, and two folded scales
_CURVE_ROUNDINGS = 16  # a runtime's exp, log or erf is a polynomial that is good to a few ulp
# ONNX Runtime's sigmoid is a ratio of polynomials plus 0.5, so its error is this however small the
# result. Other curves that subtract from 1 are alike.
_CURVE_NOISE = 2.0**-21
# ONNX Runtime's QLinearAdd and QLinearMul round a few sums of up to 1024 steps, with zero points.
_FOLDED_STEPS = _OTHER_ROUNDINGS * ROUNDOFF * 1024
_SIGNIFICAND = 2.0**24  # float32 holds every whole number up to this

_MIXTURE_GAIN = 10  # above the sum of the weights' sizes in a transform of 7 complex points

_CHOICES = {"none", "relu", "relu6", "clamp", "negative", "abs", "minimum", "maximum"}
STEPS = {"floor", "ceil", "round", "sign", "floor_divide"}
"""The functions of floats whose results are whole numbers."""
_IEEE = {"add", "subtract", "multiply", "divide", "sqrt", "reciprocal", "leaky_relu", "prelu"}
_COMPOSED = {"squared_difference", "rsqrt"}
_RELATIVE_CURVES = {"exp", "log", "power"}
_NORMS = ("l1", "l2", "sum_square")


@dataclass(frozen=True, eq=False)
class Interval:
    """For each element of a tensor. Floats are float64, and other types are their own."""

    centre: np.ndarray
    """The result without rounding."""
    low: np.ndarray
    """Where this is -inf and `high` is not, the element may be NaN too."""
    high: np.ndarray

    @classmethod
    def point(cls, values: np.ndarray) -> "Interval":
        values = numeric.widened(np.atleast_1d(values))
        return cls(values, values, values)

    @cached_property
    def is_open(self) -> np.ndarray:
        """Whether an element may have more than one value."""
        return self.low < self.high

    @cached_property
    def is_point(self) -> bool:
        return self.low is self.high or not self.is_open.any()

    @property
    def radius(self) -> np.ndarray:
        reach = np.maximum(self.high - self.centre, self.centre - self.low)
        return np.where(self.is_open, np.nan_to_num(reach, nan=np.inf, posinf=np.inf), 0.0)

    def nearest_zero(self) -> np.ndarray:
        return np.clip(np.zeros((), self.low.dtype), self.low, self.high)

    def holds(self, values: np.ndarray) -> np.ndarray:
        is_inside = (self.low <= values) & (values <= self.high)
        return is_inside | (np.isnan(values) & np.isneginf(self.low) & self.is_open)

    def widened(self, slack: np.ndarray) -> "Interval":
        """What is infinite or NaN stays as it is."""
        slack = np.where(np.isfinite(self.centre), np.nan_to_num(slack, nan=np.inf), 0.0)
        return Interval(self.centre, self.low - slack, self.high + slack)


def function_of(operator: Operator) -> str:
    return getattr(operator, "function", operator.op)


def only_selects(operator: Operator) -> bool:
    """Whether each result is one of the input's elements, or a constant."""
    if isinstance(operator, Pool):
        return operator.kind == "max"
    if isinstance(operator, Resize):
        return operator.mode == "nearest"
    return not operator.computes or function_of(operator) in ("max", "min")


def reached(
    operator: Operator, inputs: Sequence[Interval], marks: Sequence[np.ndarray]
) -> np.ndarray:
    """The results that any marked element of an input may change."""
    if isinstance(operator, Pointwise):
        return np.broadcast_to(reduce(np.logical_or, marks), operator.output().resolve({}))
    if operator.dtype in FLOATS and not isinstance(operator, ArgMax):
        pairs = zip(inputs, marks, strict=True)
        poisoned = (np.where(m, np.nan, x.centre) if m.any() else x.centre for x, m in pairs)
        return np.isnan(operator.reference(*poisoned))
    return np.ones(operator.output().resolve({}), bool)


def is_settled(value: Value, inputs: Iterable[Interval]) -> bool:
    """Whether it is integer arithmetic on exact integers, and so exact."""
    return not any(v.is_float for v in (value, *value.inputs)) and all(x.is_point for x in inputs)


def propagate(value: Value, inputs: Sequence[Interval]) -> Interval:
    """The interval of an operator's result."""
    operator = value.operator
    assert operator is not None
    if is_settled(value, inputs):
        return Interval.point(operator.reference(*(x.low for x in inputs)))
    if getattr(operator, "activation", "none") != "none" and value.is_float:
        return _activated(value, operator, inputs)
    return _stored(_unrounded(value, operator, inputs), value)


def _activated(value: Value, operator: Operator, inputs: Sequence[Interval]) -> Interval:
    keys = operator.model_dump(exclude_defaults=True)
    curve = {key: keys.pop(key) for key in ("clamp", "negative_slope") if key in keys}
    function = keys.pop("activation")
    plain = Value(value.shape, value.dtype, type(operator)(**keys), value.inputs)
    return propagate(apply(Unary, plain, function=function, **curve), [propagate(plain, inputs)])


def _unrounded(value: Value, operator: Operator, inputs: Sequence[Interval]) -> Interval:
    if isinstance(operator, Pointwise):
        return _pointwise(value, operator, inputs)
    if isinstance(operator, CompressedGemm):
        return _compressed(operator, inputs)
    if isinstance(operator, CompressedGather):
        exact = Interval.point(operator.reference(*(x.low for x in inputs)))
        slack = np.where(inputs[0].is_open[:, None], np.inf, ROUNDOFF * abs(exact.low))
        return exact.widened(slack)
    if isinstance(operator, ArgMax):
        return _arg_max(operator, inputs[0])
    if isinstance(operator, GatherOperator) and not inputs[1].is_point:
        return _gathered(operator, *inputs)
    if not value.is_float and isinstance(operator, WeightedOperator | Softmax | RecurrentOperator):
        centre, limits = operator.reference(*(x.centre for x in inputs)), np.iinfo(value.dtype)
        return Interval(centre, np.full_like(centre, limits.min), np.full_like(centre, limits.max))
    if not value.is_float or only_selects(operator):
        return _monotone(operator.reference, inputs)
    if isinstance(operator, WeightedOperator):
        return _products(operator, inputs)
    if isinstance(operator, Softmax):
        return _softmax(operator, inputs[0])
    if isinstance(operator, Attention):
        return _attention(operator, *inputs)
    if isinstance(operator, RecurrentOperator):
        return _recurrence(operator, inputs)
    if isinstance(operator, LayerNorm):
        return _layer_norm(operator, *inputs)
    if isinstance(operator, Fft | GridSample | Resample | RoiAlign):
        return _mixtures(operator, inputs)
    return _sums(operator, inputs)


def _stored(result: Interval, value: Value) -> Interval:
    """Rounding keeps order, so the ends may be rounded. ONNX Runtime hands float32 from one float16
    operator to the next, so there the unrounded ends count as well."""
    if not value.is_float:
        return result
    low, high = (end.astype(value.dtype).astype(np.float64) for end in (result.low, result.high))
    if value.dtype in HALVES and not isinstance(value.operator, Cast):
        low, high = np.minimum(low, result.low), np.maximum(high, result.high)
    return Interval(result.centre, low, high)


def _hull(centre: np.ndarray, results: Iterable[np.ndarray]) -> Interval:
    first, *others = results
    return Interval(centre, reduce(np.fmin, others, first), reduce(np.fmax, others, first))


def _monotone(function: Callable[..., np.ndarray], inputs: Sequence[Interval]) -> Interval:
    centre = function(*(x.centre for x in inputs))
    if all(x.low is x.centre is x.high for x in inputs):
        return Interval(centre, centre, centre)
    return _hull(centre, [function(*(x.low for x in inputs)), function(*(x.high for x in inputs))])


def _pointwise(value: Value, operator: Pointwise, inputs: Sequence[Interval]) -> Interval:
    """A function's extremes lie at its arguments' ends, at 0, or where two arguments meet."""
    if isinstance(operator, Quantize) and _is_within_node(value.inputs[0]):
        inputs = [inputs[0].widened(_FOLDED_STEPS * operator.qparams("output").scales)]
    if isinstance(operator, QuantizeBy):  # LiteRT multiplies by a reciprocal, and moves the result
        x, scale, zero_point = inputs
        inputs = [x.widened(_FOLDED_STEPS * abs(scale.centre) + 0 * x.centre), scale, zero_point]
    distinct = list(dict.fromkeys(inputs))  # x·x is never negative
    function = function_of(operator)

    def corners(x: Interval) -> list[np.ndarray]:
        if x.is_point:
            return [x.low]
        has_zero = x.low.dtype != bool and ((x.low < 0) & (x.high > 0)).any()
        return [x.low, x.high, x.nearest_zero()] if has_zero else [x.low, x.high]

    places = [distinct.index(x) for x in inputs]
    points = [[point[i] for i in places] for point in product(*map(corners, distinct))]
    if function in ("equal", "not_equal", "squared_difference"):
        a, b = inputs
        nearest = np.clip(b.low, a.low, a.high)
        points.append([nearest, np.clip(nearest, b.low, b.high)])
    centre = operator.reference(*(x.centre for x in inputs))
    results = [operator.reference(*point) for point in points]
    result = _hull(centre, results)
    if not value.is_float:
        return result
    if isinstance(operator, Unary | Binary) and function not in _CHOICES | STEPS:
        result = result.widened(_pointwise_slack(value, function, inputs, result))
    unbounded = [np.isneginf(x.low) & x.is_open for x in inputs if not x.is_point]
    may_be_nan = reduce(np.logical_or, map(np.isnan, results)) & ~np.isnan(result.high)
    if isinstance(operator, Unary | Binary):
        may_be_nan = reduce(np.logical_or, unbounded, may_be_nan)
    if function in ("divide", "reciprocal"):
        may_be_nan = may_be_nan | (np.isinf(result.low) | np.isinf(result.high)) & result.is_open
        result = Interval(centre, result.low, np.where(may_be_nan, np.inf, result.high))
    return Interval(centre, np.where(may_be_nan, -np.inf, result.low), result.high)


def _is_within_node(value: Value) -> bool:
    """Whether it is a sum or a product of dequantized values that the model has no tensor for."""
    is_decoded = all(isinstance(source.operator, Dequantize) for source in value.inputs)
    return isinstance(value.operator, Binary) and is_decoded and value.label is None


def _pointwise_slack(
    value: Value, function: str, inputs: Sequence[Interval], result: Interval
) -> np.ndarray:
    size = np.maximum(abs(result.low), abs(result.high))
    is_fixed = ~reduce(np.logical_or, (x.is_open for x in inputs))
    is_whole = is_fixed & (result.low.astype(np.float32) == result.low)
    if function in _IEEE and all(v.label or v.data is not None for v in (value, *value.inputs)):
        return np.where(is_fixed, 0.0, 2 * ROUNDOFF * size)  # IEEE 754 says how one node rounds
    if function in _IEEE | _COMPOSED:
        return np.where(is_whole, 0.0, _OTHER_ROUNDINGS * ROUNDOFF * size)
    slack = _CURVE_ROUNDINGS * ROUNDOFF * size
    if function in _RELATIVE_CURVES:
        return np.where(is_whole, 0.0, slack)
    argument = abs(inputs[0].centre)
    is_gated = function in ("silu", "gelu", "gelu_tanh", "mish", "hard_swish")
    slack = slack + _CURVE_NOISE * (argument if is_gated else 1)
    return np.where(is_whole & ((argument == 0) | function.startswith("hard_")), 0.0, slack)


def _arg_max(operator: ArgMax, x: Interval) -> Interval:
    """From the first to the last position that may win."""
    centre = operator.reference(x.centre if not x.is_point else x.low)
    axis = operator.axis
    if operator.minimum:
        may_win = x.low <= x.high.min(axis, keepdims=True)
    else:
        may_win = x.high >= x.low.max(axis, keepdims=True)
    first = may_win.argmax(axis, keepdims=True)
    last = may_win.shape[axis] - 1 - np.flip(may_win, axis).argmax(axis, keepdims=True)
    is_open, settled = (may_win & x.is_open).any(axis, keepdims=True), operator.reference(x.low)
    return Interval(centre, *np.where(is_open, [first, last], settled).astype(centre.dtype))


def _gathered(operator: GatherOperator, table: Interval, indices: Interval) -> Interval:
    """Where the index may vary, any of the table's elements."""
    result = _monotone(lambda x: operator.reference(x, indices.centre), [table])
    places = np.arange(table.low.size, dtype=np.float64).reshape(table.low.shape)
    varies = operator.reference(places, indices.low) != operator.reference(places, indices.high)
    low = np.where(varies, table.low.min(), result.low)
    return Interval(result.centre, low, np.where(varies, table.high.max(), result.high))


def _quantum(x: Interval) -> float:
    """The largest power of two that divides every element, or 0 if any is inexact."""
    if not x.is_point:
        return 0.0
    fractions, exponents = np.frexp(x.low[np.isfinite(x.low) & (x.low != 0)])
    bits = (fractions * _SIGNIFICAND).astype(np.int32)
    return float(np.ldexp((bits & -bits) / _SIGNIFICAND, exponents).min(initial=_SIGNIFICAND))


def _products(operator: WeightedOperator, inputs: Sequence[Interval]) -> Interval:
    """A sum of n products is within n·u·Σ|products| of the truth, in any order (Higham, Accuracy
    and Stability of Numerical Algorithms, section 3.1)."""
    a, b, *biases = inputs
    alpha, beta = (operator.alpha, operator.beta) if isinstance(operator, Gemm) else (1.0, 1.0)
    no_bias = [np.zeros_like(x.low) for x in biases]

    def sums(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return abs(operator.reference(first, second, *no_bias))

    def spread(bias: np.ndarray) -> np.ndarray:
        is_planar = getattr(operator, "layout", "") == "NCHW"
        return abs(beta) * (bias.reshape(-1, 1, 1) if is_planar else bias)

    centre = operator.reference(*(x.centre for x in inputs))
    share = (operator.terms() + _OTHER_ROUNDINGS) * ROUNDOFF
    bias_size = sum(spread(abs(x.low)) for x in biases)
    if not all(x.is_point for x in inputs):
        radius = a.radius
        size = abs(a.centre) + radius
        slack = sums(radius + share * size, abs(b.centre))
        if not b.is_point:
            slack += sums(size, b.radius)
        slack += share * bias_size * (slack != 0) + sum(spread(x.radius) for x in biases)
        return Interval(centre, centre, centre).widened(slack)
    exact = centre
    if any(x.low is not x.centre and not np.array_equal(x.low, x.centre) for x in inputs):
        exact = operator.reference(*(x.low for x in inputs))
    size = sums(abs(a.low), abs(b.low))
    alpha_quantum, beta_quantum = (
        _quantum(Interval.point(np.array(f, "f4"))) for f in (alpha, beta)
    )
    quantum = min(
        [alpha_quantum * _quantum(a) * _quantum(b), *(beta_quantum * _quantum(x) for x in biases)]
    )
    is_exact = (size == 0) | (size + bias_size <= _SIGNIFICAND * quantum)
    return Interval(centre, exact, exact).widened(np.where(is_exact, 0, share * (size + bias_size)))


def _compressed(operator: CompressedGemm, inputs: Sequence[Interval]) -> Interval:
    """As `_products`, where only `a` and its encoding may be open. A runtime that quantizes `a` may
    do so a whole row at a time, and is then off by up to half of that row's step."""
    given = dict(zip((tensor.name for tensor in operator.inputs()), inputs, strict=True))
    arrays = {name: x.centre for name, x in given.items()}
    a, centre = given["a"], operator.reference(*arrays.values())
    radius, size = a.radius, abs(a.centre.astype(np.float64))
    if zero_point := given.get("a_zero_point"):
        radius, size = radius + zero_point.radius[..., None], size + 255
    if operator.total_dtype == "float32":
        peak = (size + radius).max(-1, keepdims=True)
        share = (operator.k + _OTHER_ROUNDINGS) * ROUNDOFF
        radius = radius + share * size + peak * (1 / 127 if operator.quantize_a else 4 * ROUNDOFF)
    slack = operator.times_b(radius, arrays, abs)
    if scale := given.get("a_scale"):
        unscaled = abs(centre) / np.maximum(abs(scale.centre), ROUNDOFF**4)[..., None]
        slack = slack * abs(scale.centre)[..., None] + (unscaled + slack) * scale.radius[..., None]
    if centre.dtype.kind == "f":
        slack = slack + _OTHER_ROUNDINGS * ROUNDOFF * abs(centre)
        return Interval(centre, centre, centre).widened(
            slack + (given["bias"].radius if operator.bias else 0)
        )
    reach = np.ceil(slack).astype(np.int64)
    return Interval(centre, centre - reach, centre + reach)


def _sums(operator: Operator, inputs: Sequence[Interval]) -> Interval:
    """Sums, means, norms and blends, which rise with each element, or with its size."""
    x, *others = inputs
    function = operator.kind if isinstance(operator, Pool) else function_of(operator)
    sizes = Interval(abs(x.centre), abs(x.nearest_zero()), np.maximum(abs(x.low), abs(x.high)))
    result = _monotone(operator.reference, [sizes if function in _NORMS else x, *others])
    if isinstance(operator, SummingOperator):
        terms = operator.terms()
    elif isinstance(operator, ReducingOperator):
        terms = known(operator.row_length())
    else:  # a scan's terms, or the rounding of a position, grow with the axis
        terms = max(x.low.shape)
    share = (terms + _OTHER_ROUNDINGS) * ROUNDOFF
    if function in ("log_sum", "log_sum_exp"):
        return result.widened(share + _CURVE_ROUNDINGS * ROUNDOFF * (1 + abs(result.centre)))
    size = abs(operator.reference(sizes.high, *(other.centre for other in others)))
    slack = share * size
    if isinstance(operator, Pool | Reduce) and function in ("sum", "mean", "average", "l1"):
        total = size * (terms if function in ("mean", "average") else 1)
        is_whole = result.low.astype(np.float32) == result.low
        quotient = np.where(is_whole, 0, _OTHER_ROUNDINGS * ROUNDOFF * abs(result.low))
        slack = np.where(total < _SIGNIFICAND * _quantum(x), quotient, slack)
    return result.widened(slack)


def _mixtures(operator: Operator, inputs: Sequence[Interval]) -> Interval:
    """Sums of the first input's elements, whose weights have both signs or follow from the others.
    Any of those may be the one with the greatest error."""
    x = inputs[0]
    size = abs(x.centre[np.isfinite(x.centre)]).max(initial=0)
    error = x.radius.max(initial=0) + _CURVE_ROUNDINGS * ROUNDOFF * size
    return _monotone(operator.reference, inputs).widened(np.array(_MIXTURE_GAIN * error))


def _softmax(operator: Softmax, x: Interval) -> Interval:
    """The logarithm moves by the element's own error, and by the mean one of its row."""
    logarithm = operator.changed(log=True).reference(x.centre)
    radius = operator.beta * x.radius
    shares = np.exp(logarithm)
    of_row = np.log((shares * np.exp(radius)).sum(operator.axis, keepdims=True))
    roundings = operator.row_length() + _CURVE_ROUNDINGS + _OTHER_ROUNDINGS * abs(logarithm)
    result = Interval(logarithm, logarithm, logarithm)
    result = result.widened(radius + abs(of_row) + roundings * ROUNDOFF)
    return result if operator.log else _monotone(np.exp, [result])


def _attention(operator: Attention, *inputs: Interval) -> Interval:
    """A share's logarithm moves as in `_softmax`, by the error of its score and of its row's."""
    (q, k, v, *mask), times = inputs, lambda a, b: a @ operator.repeated(b).mT
    centre = operator.reference(*(x.centre for x in inputs))
    scores = operator.scores(q.centre, k.centre, *(x.centre for x in mask))
    size, share = abs(q.centre) + q.radius, (operator.depth + _CURVE_ROUNDINGS) * ROUNDOFF
    radius = times(q.radius + share * size, abs(k.centre)) + times(size, k.radius)
    radius = abs(operator.factor) * radius + _OTHER_ROUNDINGS * ROUNDOFF * abs(
        np.nan_to_num(scores)
    )
    for x in mask:
        radius += np.where(x.is_open, np.inf, 0) if x.low.dtype == bool else x.radius
    shares, excess = operator.shares(scores), scores - scores.max(-1, keepdims=True)
    highest = np.exp(np.nan_to_num(excess + radius, nan=0.0, posinf=0.0))
    lowest = np.exp(np.nan_to_num(excess - radius, nan=-np.inf))
    most = np.fmin(highest / lowest.sum(-1, keepdims=True), 1)
    moved = np.fmax(most - shares, shares - lowest / highest.sum(-1, keepdims=True))
    moved += (scores.shape[-1] + _CURVE_ROUNDINGS) * ROUNDOFF * shares
    slack = moved @ operator.repeated(abs(v.centre)) + most @ operator.repeated(v.radius)
    return Interval(centre, centre, centre).widened(slack)


def _recurrence(operator: RecurrentOperator, inputs: Sequence[Interval]) -> Interval:
    """An estimate. The worst case grows exponentially with the steps, whereas a trained layer
    forgets. So each step has one step's rounding, and what the inputs' ends do to any unit."""
    ends = _monotone(operator.reference, inputs)
    share = (operator.terms() + _CURVE_ROUNDINGS) * ROUNDOFF
    moved = np.fmax(abs(ends.high - ends.centre), abs(ends.centre - ends.low))
    slack = (moved + share * (1 + abs(ends.centre))).max(-1, keepdims=True)
    return Interval(ends.centre, ends.centre, ends.centre).widened(slack)


def _layer_norm(operator: LayerNorm, x: Interval, scale: Interval, bias: Interval) -> Interval:
    """To first order in the error of each deviation from the mean, which also moves the spread."""

    def mean(values: np.ndarray) -> np.ndarray:
        return values.mean(operator.reduced_axes(), keepdims=True)

    share, radius = (operator.row_length() + _OTHER_ROUNDINGS) * ROUNDOFF, x.radius
    deviation = x.centre - mean(x.centre) if operator.centred else x.centre
    spread = np.sqrt(mean(deviation**2) + operator.epsilon)
    error = (radius + mean(radius) + share * mean(abs(x.centre))) / spread
    normal = abs(deviation) / spread
    slack = abs(scale.centre) * (error + normal * (np.sqrt(mean(error**2)) + share))
    slack += normal * scale.radius + bias.radius + _OTHER_ROUNDINGS * ROUNDOFF * abs(bias.centre)
    centre = operator.reference(x.centre, scale.centre, bias.centre)
    return Interval(centre, centre, centre).widened(slack)
