"""Arithmetic, comparisons and logic between two tensors."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Literal, get_args

import numpy as np
from tvm import ir, tirx

from tilewright.ir.fields import FLOATS, AnyCase, Dimensions, refuse
from tilewright.ir.quantization import PairQuantization
from tilewright.ir.rounding import exactly, rounded
from tilewright.ir.stages import Tensors
from tilewright.ops.arithmetic import (
    approximations,
    bitwise,
    remainder,
    steps,
    trigonometry,
    wrapping,
)
from tilewright.ops.arithmetic.pairs import Fit
from tilewright.ops.arithmetic.powers import whole_power
from tilewright.ops.arithmetic.quantized_add import fit_add
from tilewright.ops.arithmetic.quantized_product import fit_product
from tilewright.ops.base.activation import ActivatedOperator
from tilewright.ops.base.pointwise import Pointwise
from tilewright.ops.references import litert, numeric

Arithmetic = Literal["add", "subtract", "multiply", "minimum", "maximum", "squared_difference"]
Comparison = Literal["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
FixedPoint = Literal[Arithmetic, "prelu", Comparison]
FloatFunction = Literal[
    FixedPoint, "divide", "floor_divide", "power", "floor_modulo", "modulo", "atan2"
]
Bitwise = Literal["and", "or", "xor", "shift_left", "shift_right"]
IntegerFunction = Literal[FixedPoint, "divide", "floor_divide", "floor_modulo", Bitwise]
Logic = Literal["and", "or", "xor", "equal", "not_equal"]
DIVISIONS = ("divide", "floor_divide", "floor_modulo")
_RING = {"add": tirx.Add, "subtract": tirx.Sub, "multiply": tirx.Mul}
_RESULTS = {"add": "sum", "subtract": "difference", "multiply": "product"}
_ORDER: dict[str, Callable[[ir.Expr, ir.Expr], ir.Expr]] = {
    "minimum": tirx.Min,
    "maximum": tirx.Max,
    "equal": tirx.EQ,
    "not_equal": lambda a, b: tirx.Not(tirx.EQ(a, b)),  # TVM's NE is false for NaN
    "less": tirx.LT,
    "less_equal": tirx.LE,
    "greater": tirx.GT,
    "greater_equal": tirx.GE,
}
_NUMPY: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    **litert.COMPARISONS,
    **{name: getattr(np, name) for name in (*_RING, "minimum", "maximum", "divide", "power")},
    "floor_divide": lambda a, b: np.floor(a.astype(np.float32) / b.astype(np.float32)),
    "squared_difference": lambda a, b: np.square(a - b),
    "prelu": lambda a, b: np.where(a < 0, a * b, a),
    "floor_modulo": np.mod,
    "modulo": np.fmod,
    "atan2": np.arctan2,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}

# The bits that LiteRT puts after the point before it brings two inputs to one scale.
_LIFTS = {"add": 20, "subtract": 20, "squared_difference": 7}
_COMPARISON_LIFT = 8


class Binary(ActivatedOperator, Pointwise):
    """Computes `activation(function(a, b))`, broadcasting as NumPy does.

    Arguments: `a` and `b`. Comparisons give `bool`. Without `quant`, integers are plain ones: they
    wrap around, `divide` rounds towards zero, and a division by 0 gives 0.
    """

    op = "binary"
    arguments = ("a", "b")

    quant: PairQuantization | None = None
    """For `int8` and `uint8`: `input` for `a`, `other` for `b`, and `output`."""
    a: Dimensions
    """The first input's shape."""
    b: Dimensions
    """The second input's shape."""
    function: Annotated[Literal[FloatFunction, IntegerFunction, Logic], AnyCase]
    """`prelu` gives `a·b` where `a` is negative, and `a` elsewhere. `power`, `atan2` and `modulo`,
    which has the sign of `a`, are for floats. `and`, `or` and `xor` are for `bool` and, with the
    shifts, for plain integers. A shift by a negative count, or past the type, leaves no bit."""
    requantize: steps.PointwiseRule = "double"
    """With `quant`: `"double"` is LiteRT's arithmetic, which has no division or power, and
    `"float"` is ONNX's DequantizeLinear, function and QuantizeLinear."""

    def check(self) -> None:
        super().check()
        self.require_function(self.function, self._functions())
        if self.output_dtype() == "bool":
            self.require_default("activation", "the result is bool")
        if self.quant is None:
            self.require_default("requantize", "there is no quant")
        elif self.requantize == "double":
            for factor in self._factors():
                steps.check_factor(factor, self.qparams("output"))
            if self.function in ("minimum", "maximum") and not self._shares_qparams():
                reason = f"LiteRT's {self.function} does not rescale"
                refuse("requantize", "double", reason, '"float", or one encoding for all tensors')

    def _functions(self) -> Sequence[str]:
        if self.quant is not None:
            return get_args(FixedPoint if self.requantize == "double" else FloatFunction)
        if self.dtype == "bool":
            return get_args(Logic)
        return get_args(FloatFunction if self.dtype in FLOATS else IntegerFunction)

    def output_dtype(self) -> str:
        return "bool" if self.function in litert.COMPARISONS else self.dtype

    def _shares_qparams(self) -> bool:
        return self.qparams("input") == self.qparams("other") == self.qparams("output")

    def _scales(self) -> list[float]:
        return [self.qparams(name).scales.item() for name in ("input", "other", "output")]

    def _factors(self) -> list[float]:
        """What LiteRT's arithmetic multiplies by."""
        first, second, unit = self._scales()
        if self.function in litert.COMPARISONS:
            return [first, second]
        if self.function not in _LIFTS:
            return [first * second / unit, first / unit]
        common = 2 * max(first, second)
        step = common / 2 ** _LIFTS[self.function]
        step *= step if self.function == "squared_difference" else 1
        return [first / common, second / common, step / unit]

    def element(self, elements: Sequence[ir.Expr], tables: Tensors) -> ir.Expr:
        a, b = elements
        if self.quant is not None:
            return self._of_quantized(a, b)
        if self.dtype == "bool":
            return _of_truths(self.function, a, b)
        if self.dtype in FLOATS:
            result = self._of_floats(a.astype("float32"), b.astype("float32"))
            return result.astype(self.output_dtype())
        result = _of_integers(self.function, a, b)
        return result if self.output_dtype() == "bool" else self.curve.of_integer(result)

    def _counts_denormals(self) -> bool:
        """Only beside a tiny scale is a denormal half a step or more."""
        return self.is_exact or self._scales()[2] < 2 * approximations.LEAST_NORMAL

    def _of_floats(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        match self.function:
            case "divide":
                result = tirx.Div(a, b)
            case "floor_divide":
                result = approximations.floor(tirx.Div(a, b))
            case "power":
                result = approximations.power(a, b)
                result = whole_power(a, b, otherwise=result) if self.is_exact else result
            case "modulo":
                result = remainder.fmod(a, b)
            case "floor_modulo":
                result = remainder.with_divisors_sign(remainder.fmod(a, b), b)
            case "atan2":
                result = trigonometry.atan2(a, b)
            case "squared_difference":
                result = (a - b) * (a - b)
            case "prelu":
                result = tirx.Select(a < 0.0, a * b, a)
            case "add" | "subtract" | "multiply" if self._counts_denormals():
                result = exactly(_RESULTS[self.function], a, b)
            case _:
                result = (_RING | _ORDER)[self.function](a, b)
        return self.activate(result)

    def _of_quantized(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        first, second, output = map(self.qparams, ("input", "other", "output"))
        if fitted := _in_fixed_point(self.with_shapes([(1,)] * 2)):
            return fitted.element(a, b)
        if self.requantize == "double":
            result = self._of_steps(steps.steps_of(a, first), steps.steps_of(b, second))
            if self.output_dtype() == "bool":
                return result
            return steps.encode(result, output, self.dtype, self.quantized_bounds())
        x, y = (rounded(steps.dequantize(*pair)) for pair in ((a, first), (b, second)))
        result = self._of_floats(x, y)
        if self.output_dtype() == "bool":
            return result
        return steps.quantize(result, output, self.dtype, "even")

    def _of_steps(self, x: ir.Expr, y: ir.Expr) -> ir.Expr:
        factors = self._factors()
        if self.function in ("minimum", "maximum"):
            return _ORDER[self.function](x, y)
        if self.function == "multiply":
            return steps.scaled(x * y, factors[0])
        if self.function == "prelu":
            return tirx.Select(x < 0, steps.scaled(x * y, factors[0]), steps.scaled(x, factors[1]))
        lift = 2 ** _LIFTS.get(self.function, _COMPARISON_LIFT)
        x, y = (
            z * (lift // 2) if factor == 0.5 else steps.scaled(z * lift, factor)
            for z, factor in zip((x, y), factors, strict=False)
        )
        if self.function in _ORDER:
            return _ORDER[self.function](x, y)
        if self.function == "squared_difference":
            return steps.scaled((x - y) * (x - y), factors[2])
        return steps.scaled(_RING[self.function](x, y), factors[2])

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        a, b = arrays
        if self.quant is not None:
            return self._quantized_reference(a, b)
        if self.dtype in FLOATS:
            result = _NUMPY[self.function](a.astype(np.float64), b.astype(np.float64))
            return numeric.widened(numeric.activate(self, result))
        result = _integer_reference(self.function, a, b)
        return result if result.dtype == bool else numeric.follow_integers(self.curve, result)

    def _quantized_reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        first, second, output = map(self.qparams, ("input", "other", "output"))
        if self.requantize == "double":
            result = litert.binary(self.function, a, b, first, second, output.scales.item())
        else:
            real = numeric.dequantized(a, first), numeric.dequantized(b, second)
            result = _NUMPY[self.function](*real)
        if result.dtype == bool:
            return result
        if self.requantize == "double":
            return numeric.limited(self.curve, result, output, self.dtype)
        return numeric.quantized(numeric.activate(self, result), output, self.dtype, "even")

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Float divisors are far from 0 and bases positive, and some compared values are equal."""
        a, b = super().sample_inputs(rng, sizes)
        if self.function.startswith("shift"):
            return [a, b % (8 * b.itemsize + 4) - 2]
        if self.dtype not in FLOATS:
            return [a, b]
        if self.function in litert.COMPARISONS:
            return [np.rint(2 * a), np.rint(2 * b)]
        if self.function == "power":
            return [(2 * abs(a) + 0.25).astype(a.dtype), 3 * b]
        is_division = self.function in (*DIVISIONS, "modulo")
        return [8 * a, b + np.copysign(0.5, b).astype(b.dtype)] if is_division else [a, b]


@lru_cache(maxsize=1024)
def _in_fixed_point(operator: Binary) -> Fit | None:
    if operator.function not in _RING:
        return None
    first, second, unit = operator._scales()
    values = steps.every_byte(operator.dtype)
    results = operator.reference(values[:, None], values)
    if operator.function == "multiply":
        a, b, output = (operator.qparams(name).zero_point for name in ("input", "other", "output"))
        return fit_product(results, (a, b, output), first * second / unit)
    sign = 1 if operator.function == "add" else -1
    return fit_add(results, (first / unit, sign * second / unit))


def _of_truths(function: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    both, either = tirx.And(a, b), tirx.Or(a, b)
    one = tirx.And(either, tirx.Not(both))
    return {"and": both, "or": either, "equal": tirx.Not(one)}.get(function, one)


def _of_integers(function: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    if function in _ORDER:
        return _ORDER[function](a, b)
    if function in get_args(Bitwise):
        return bitwise.FUNCTIONS[function](a, b)
    if function in _RING:
        return getattr(wrapping, function)(a, b)
    if function == "squared_difference":
        difference = wrapping.subtract(a, b)
        return wrapping.multiply(difference, difference)
    if function == "prelu":
        return tirx.Select(a < tirx.const(0, a.ty.dtype), wrapping.multiply(a, b), a)
    dtype = str(a.ty.dtype)
    wide = "int64" if dtype == "int64" else "int32"
    return _divided(function, a.astype(wide), b.astype(wide)).astype(dtype)


def _divided(function: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Dividing by 0, or the lowest integer by -1, would trap, so 1 stands in for both."""
    zero, one, minus_one = (tirx.const(value, a.ty.dtype) for value in (0, 1, -1))
    by_zero, by_minus_one = tirx.EQ(b, zero), tirx.EQ(b, minus_one)
    divisor = tirx.Select(tirx.Or(by_zero, by_minus_one), one, b)
    quotient = tirx.Div(a, divisor)
    rest = a - quotient * divisor
    was_rounded_up = tirx.And(tirx.Not(tirx.EQ(rest, zero)), (rest ^ b) < zero)
    if function == "floor_modulo":
        return rest + tirx.Select(was_rounded_up, b, zero)
    if function == "floor_divide":
        quotient -= tirx.Select(was_rounded_up, one, zero)
    return tirx.Select(by_zero, zero, tirx.Select(by_minus_one, wrapping.negative(a), quotient))


def _integer_reference(function: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NumPy gives 0 for a division by 0."""
    if function == "divide":
        return (a - np.fmod(a, b)) // b
    if function == "floor_divide":
        return a // b
    return _NUMPY[function](a, b)
