"""A function of each element."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, get_args

import numpy as np
from tvm import ir, te, tirx

from tilewright.ir.fields import FLOATS, AnyCase, Dimensions, Real
from tilewright.ir.stages import Tensors
from tilewright.ops.arithmetic import half_approximations, steps, trigonometry, wrapping
from tilewright.ops.arithmetic.approximations import exp, exp_less_one, log_one_plus, number
from tilewright.ops.arithmetic.byte_function import ByteFunction
from tilewright.ops.base.activation import Bound, Curve
from tilewright.ops.base.formulas import FormulaOperator
from tilewright.ops.base.pointwise import Pointwise
from tilewright.ops.references import litert, numeric

IntegerFunction = Literal["relu", "relu6", "clamp", "negative", "abs", "sign"]
Trigonometric = Literal[
    "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"
]
FloatFunction = Literal[
    IntegerFunction,
    "leaky_relu",
    "sigmoid",
    "hard_sigmoid",
    "tanh",
    "hard_swish",
    "silu",
    "gelu",
    "gelu_tanh",
    "elu",
    "selu",
    "softplus",
    "mish",
    "exp",
    "log",
    "sqrt",
    "rsqrt",
    "reciprocal",
    "erf",
    "floor",
    "ceil",
    "round",
    "expm1",
    "log1p",
    Trigonometric,
]

# Each function's alpha and beta, where it has them, as in ONNX.
_DEFAULTS = {
    "hard_sigmoid": {"alpha": 0.2, "beta": 0.5},
    "elu": {"alpha": 1.0},
    "selu": {"alpha": 1.6732632423543772, "beta": 1.0507009873554805},
}


class Unary(FormulaOperator, Pointwise):
    """Applies a function to each element.

    Argument: `input`. Without `quant`, integers are plain ones, which wrap around.
    """

    op = "unary"

    input: Dimensions
    """The input's shape."""
    function: Annotated[Literal[FloatFunction, "not"], AnyCase]
    """`not` is for `bool`, and inverts the bits of plain integers, which also take the first six.
    `round` gives ties to the even integer."""
    clamp: tuple[Bound, Bound] | None = None
    """`[low, high]`, for `function = "clamp"`. Either end may be infinite."""
    negative_slope: Real = 0.01
    """For `function = "leaky_relu"`."""
    alpha: Real | None = None
    """`hard_sigmoid` clamps `alpha·x + beta` to [0, 1]. Below 0, `elu` and `selu` give
    `alpha·(exp(x) - 1)`. The defaults are ONNX's."""
    beta: Real | None = None
    """For `hard_sigmoid`; and `selu` is `beta` times `elu`."""
    requantize: steps.PointwiseRule = "double"
    """With `quant`: `"double"` is LiteRT's arithmetic, and `"float"` is ONNX's DequantizeLinear,
    function and QuantizeLinear."""

    @property
    def curve(self) -> Curve:
        return Curve(self.function, self.clamp, self.negative_slope)

    def check(self) -> None:
        super().check()
        self.curve.check(self, "function")
        for key in "alpha", "beta":
            if key not in _DEFAULTS.get(self.function, {}):
                self.require_default(key, f"{self.function} has none")
        if self.dtype == "bool":
            self.require_function(self.function, ["not"])
        else:
            is_real = self.quant or self.dtype in FLOATS
            accepted = get_args(FloatFunction) if is_real else (*get_args(IntegerFunction), "not")
            self.require_function(self.function, accepted)
        if self.quant is None:
            self.require_default("requantize", "there is no quant")
        elif self.requantize == "double" and self.function in litert.RESCALED:
            slope = max(abs(self.negative_slope), 1)
            steps.check_factor(self.scale_ratio() * slope, self.qparams("output"))

    def _parameter(self, key: str) -> float:
        given = getattr(self, key)
        return _DEFAULTS[self.function].get(key, 1.0) if given is None else given

    def _byte_function(self) -> ByteFunction:
        return ByteFunction(self.dtype, self.reference(steps.every_byte(self.dtype)))

    def tables(self) -> dict[str, np.ndarray]:
        return self._byte_function().tables() if self.quant else {}

    def element(self, elements: Sequence[ir.Expr], tables: Tensors) -> ir.Expr:
        (x,) = elements
        if self.in_half and (result := self._of_half(x)) is not None:
            return result
        if self.dtype in FLOATS:
            return self._of_float(x.astype("float32")).astype(self.dtype)
        return self._byte_function().element(x, tables) if self.quant else self._of_integer(x)

    def _of_half(self, x: ir.Expr) -> ir.Expr | None:
        """None for a function that has no formula in float16."""
        if self.function == "hard_sigmoid":
            alpha, beta = self._parameter("alpha"), self._parameter("beta")
            # A larger beta would cancel against the product, and leave its rounding error.
            if half_approximations.is_normal(alpha) and abs(beta) <= 1:
                slope, offset = map(half_approximations.number, (alpha, beta))
                return half_approximations.clamp(tirx.Add(tirx.Mul(x, slope), offset), 0, 1)
        has_formula = self.function in ("leaky_relu", *half_approximations.CURVES)
        return self.curve.of_half(x) if has_formula else None

    def _of_float(self, x: ir.Expr) -> ir.Expr:
        match self.function:
            case "negative":
                return -x
            case "abs":
                return tirx.abs(x)
            case "sign":
                return tirx.Select(x > 0.0, number(1), tirx.Select(x < 0.0, number(-1), x))
            case "hard_sigmoid":
                slope = self.addend(tirx.Mul(x, number(self._parameter("alpha"))))
                return te.min(te.max(slope + self._parameter("beta"), 0.0), 1.0)
            case "elu" | "selu":
                below = tirx.Mul(exp_less_one(x), number(self._parameter("alpha")))
                return tirx.Select(x < 0.0, below, x) * self._parameter("beta")
            case "expm1":  # from 20 on, the 1 is lost in rounding
                return tirx.Select(x < 20.0, exp_less_one(te.min(x, 20.0)), exp(x))
            case "log1p":
                return log_one_plus(x)
        if self.function in get_args(Trigonometric):
            return getattr(trigonometry, self.function)(x)
        return self.curve.of_float(x)

    def _of_integer(self, x: ir.Expr) -> ir.Expr:
        match self.function:
            case "not":
                return tirx.Not(x) if self.dtype == "bool" else ~x
            case "negative":
                return wrapping.negative(x)
            case "abs":
                return x if self.dtype == "uint8" else te.max(x, wrapping.negative(x))
            case "sign":
                return Curve("clamp", (-1, 1), 0).of_integer(x)
        return self.curve.of_integer(x)

    @np.errstate(all="ignore")
    def _real(self, x: np.ndarray) -> np.ndarray:
        if self.function not in _DEFAULTS:
            return numeric.follow(self.curve, x)
        alpha, beta = np.float32(self._parameter("alpha")), np.float32(self._parameter("beta"))
        if self.function == "hard_sigmoid":
            return np.clip(alpha * x + beta, 0, 1)
        return beta * np.where(x < 0, alpha * np.expm1(x), x)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        if self.dtype in FLOATS:
            return self._real(x.astype(np.float64))
        if self.quant is None:
            return numeric.follow_integers(self.curve, x)
        source, target = self.qparams("input"), self.qparams("output")
        if self.requantize == "double":
            return litert.unary(self.curve, self._real, x, source, target)
        real = self._real(numeric.dequantized(x, source).astype(np.float64))
        return numeric.quantized(real, target, self.dtype, "even")

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Floats reach ±8, past where activations bend, within the function's domain."""
        (x,) = super().sample_inputs(rng, sizes)
        if self.dtype not in FLOATS:
            return [x]
        if self.function in ("asin", "acos", "atanh", "log1p"):
            return [(x * 0.96875).astype(x.dtype)]
        if self.function == "acosh":
            return [abs(8 * x) + 1]
        is_positive = self.function in ("log", "sqrt", "rsqrt", "reciprocal")
        return [(abs(8 * x) + 0.125).astype(x.dtype) if is_positive else 8 * x]
