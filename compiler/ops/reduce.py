"""Sums, means, extremes and norms over any axes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StrictInt
from tvm import ir, te, tirx

from tilewright.artifact.sizes import highest, lowest, resolved
from tilewright.ir import Dim, Shape
from tilewright.ir.dim import expression
from tilewright.ir.fields import (
    ALL_TYPES,
    FLOATS,
    MAX_FLOAT,
    MAX_RANK,
    AnyCase,
    axis_of,
    fixed,
    refuse,
)
from tilewright.ir.stages import Store, Tensors
from tilewright.ops.arithmetic import approximations, half_approximations
from tilewright.ops.arithmetic.averaging import Averager
from tilewright.ops.arithmetic.requantize import fixed_point, high_product, rounding_shift
from tilewright.ops.arithmetic.steps import Rounding, encode, steps_of
from tilewright.ops.base.formulas import FormulaOperator
from tilewright.ops.base.reducing import Formula, Place, ReducingOperator
from tilewright.ops.references import numeric

Function = Literal[
    "sum", "mean", "max", "min", "product", "sum_square", "l1", "l2", "log_sum", "log_sum_exp"
]
_EXTREMES = ("max", "min")
_OF_BYTES = ("sum", "mean", *_EXTREMES)
_OF_INTEGERS = ("sum", *_EXTREMES, "product", "sum_square", "l1")


# Half arithmetic sums so many of a mean's terms before it widens them, which on NEON takes as long
# as six additions. Each is scaled down first, so that their sum cannot overflow.
_MAX_HALF_GROUP, _HALF_SHARE = 12, 1 / 16


class Reduce(FormulaOperator, ReducingOperator):
    """Reduces some axes, which stay in the output with size 1.

    Argument: `input`. `int8` and `uint8` take `sum`, `mean`, `max` and `min`, with LiteRT's
    rounding. `int32` and `int64` take `sum`, `max`, `min`, `product`, `sum_square` and `l1`, whose
    results must fit the type. `bool` takes `max` (any) and `min` (all).
    """

    op = "reduce"
    dtypes = ALL_TYPES
    takes_scalars = True

    axes: Annotated[tuple[StrictInt, ...], Field(min_length=1, max_length=MAX_RANK)]
    """Negative ones count from the end."""
    function: Annotated[Function, AnyCase] = "sum"
    """`l1` is the sum of magnitudes, and `l2` the root of the sum of squares."""
    ties: Rounding = "away"
    """Where a quantized result's ties go: away from zero, as in LiteRT, or to the even step, as in
    ONNX."""

    def reduced_axes(self) -> tuple[int, ...]:
        return tuple(sorted({axis_of("axes", axis, len(self.input)) for axis in self.axes}))

    def check(self) -> None:
        super().check()
        exact = _OF_BYTES if self.quantized else _EXTREMES if self.dtype == "bool" else _OF_INTEGERS
        if self.dtype not in FLOATS and self.function not in exact:
            accepted = ", ".join(f'"{function}"' for function in exact)
            refuse("function", self.function, f"dtype is {self.dtype}", accepted)
        if not self.quantized:
            self.require_default("ties", f"{self.dtype} is not quantized")
            return
        output = self.qparams("output")
        if self.ties == "away":
            fixed("input", self.input, self._divisor(), "with LiteRT's rounding, a mean's count")
        if self.function in _EXTREMES:
            if output != self.qparams("input"):
                reason = f"{self.function} only picks a value"
                refuse("quant.output", output.model_dump(), reason, "quant.input's, or none")
        elif self.longest_row() > (most := (2**31 - 256 >> max(-self._scaling()[1], 0)) // 255):
            reason = f"a sum of {self.row_length()} elements could overflow int32"
            refuse("axes", self.axes, reason, f"at most {most} elements with this quant")

    def output_shape(self) -> Shape:
        return self.reduced_shape()

    def _divisor(self) -> Dim:
        return self.row_length() if self.function == "mean" else 1

    def _scaling(self) -> tuple[int, int]:
        """q and n, such that LiteRT multiplies a quantized sum by q·2^(-31-n)."""
        q, n = map(int, fixed_point(np.array(self.scale_ratio())))
        if n > 31:
            return 0, 0
        count = max(lowest(self._divisor()), 1)
        bits = min(count.bit_length() - 1, 31 - n)
        return (q << bits) // count, n + bits

    def define(self, tensors: Tensors) -> Sequence[Store]:
        def element(place: Place) -> ir.Expr:
            return tensors["input"](*place)

        if self.dtype == "bool":
            extreme = self.reduce(self.function, lambda place: element(place).astype("uint8"))
            return self.stores(lambda place: extreme(place) > tirx.const(0, "uint8"))
        if self.function in _EXTREMES:
            return self.stores(
                self.reduce(self.function, lambda at: element(at).astype(self.dtype))
            )
        if self.quantized:
            total = self.reduce(
                "add", lambda place: steps_of(element(place), self.qparams("input"))
            )
            return self.stores(lambda place: self._requantize(total(place)))
        if self.in_half and self._suits_half_groups():
            return self.stores(self._mean_of_halves(element))
        wide = "float32" if self.dtype in FLOATS else self.dtype
        result = self._arithmetic(lambda place: element(place).astype(wide))
        return self.stores(lambda place: result(place).astype(self.dtype))

    def _suits_half_groups(self) -> bool:
        """Along the last axis, they would leave vectors partly empty."""
        is_across = len(self.input) - 1 not in self.reduced_axes()
        return self.function == "mean" and is_across and self._half_group()[0] > 1

    def _half_group(self) -> tuple[int, int]:
        """The most terms that divide a reduced axis evenly, and that axis."""
        sizes = range(1, _MAX_HALF_GROUP + 1)
        return max((n, a) for a in self.reduced_axes() for n in sizes if self.input[a] % n == 0)

    def _mean_of_halves(self, element: Formula) -> Formula:
        (size, axis), shape = self._half_group(), [*self.input]
        shape[axis] //= size

        def group(place: Place) -> ir.Expr:
            steps = (place[axis] + i * shape[axis] for i in range(size))
            terms = (element([*place[:axis], step, *place[axis + 1 :]]) for step in steps)
            first, *others = (x * half_approximations.number(_HALF_SHARE) for x in terms)
            return sum(others, first).astype("float32")

        total = self.reduce("add", group, shape)
        divisor = approximations.number(self.row_length()) * _HALF_SHARE
        return lambda place: tirx.Div(total(place), divisor).astype("float16")

    def _requantize(self, total: ir.Expr) -> ir.Expr:
        if self.ties == "even":
            count = self._divisor()
            counts = range(max(lowest(count), 1), highest(count) + 1)
            divisor = count if isinstance(count, int) else expression(count).astype("int32")
            steps = Averager(self.scale_ratio(), self.ties).apply(total, divisor, counts, [1])
            return encode(steps, self.qparams("output"), self.dtype)
        q, n = self._scaling()
        steps = high_product(total << max(-n, 0), q, rounded=True)
        if n > 0:  # one less for a negative product makes ties go away from zero
            steps = rounding_shift(steps + (steps >> 31), n)
        return encode(steps, self.qparams("output"), self.dtype)

    def _arithmetic(self, element: Formula) -> Formula:
        if self.function == "log_sum_exp":
            return self._log_sum_exp(element)

        def term(place: Place) -> ir.Expr:
            x = element(place)
            if self.function == "l1":
                return tirx.abs(x) if self.dtype in FLOATS else te.max(x, 0 - x)
            return x * x if self.function in ("sum_square", "l2") else x

        total = self.reduce("mul" if self.function == "product" else "add", term)
        endings: dict[str, Callable[[ir.Expr], ir.Expr]] = {
            "mean": lambda x: tirx.Div(x, approximations.number(self.row_length())),
            "l2": tirx.sqrt,
            "log_sum": approximations.log,
        }
        return lambda place: endings.get(self.function, lambda x: x)(total(place))

    def _log_sum_exp(self, element: Formula) -> Formula:
        highest = self.reduce("max", element)

        def power(place: Place) -> ir.Expr:
            # An infinite maximum must not meet itself. It decides the result whatever the sum is.
            excess = element(place) - te.min(te.max(highest(place), -MAX_FLOAT), MAX_FLOAT)
            bounded = te.min(te.max(excess, -approximations.EXP_END), 0.0)
            return approximations.exp_of_negative(bounded)

        total = self.reduce("add", power)
        return lambda place: approximations.log(total(place)) + highest(place)

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        x = numeric.widened(arrays[0])

        def over(combine: np.ufunc, terms: np.ndarray) -> np.ndarray:
            axes = tuple({axis % x.ndim for axis in self.axes})
            return combine.reduce(terms, axes, terms.dtype, keepdims=True)

        if self.quantized and self.function not in _EXTREMES:
            total = over(np.add, x.astype(np.int64) - self.qparams("input").zero_point)
            if self.ties == "even":
                count = x.size // total.size if self.function == "mean" else 1
                return numeric.quantized_quotient(self, total, count, self.ties)
            return self._litert_quotient(total, x.size // total.size)
        functions: dict[str, Callable[[], np.ndarray]] = {
            "sum": lambda: over(np.add, x),
            "mean": lambda: over(np.add, x) / over(np.add, np.ones_like(x)),
            "max": lambda: over(np.maximum, x),
            "min": lambda: over(np.minimum, x),
            "product": lambda: over(np.multiply, x),
            "sum_square": lambda: over(np.add, x * x),
            "l1": lambda: over(np.add, abs(x)),
            "l2": lambda: np.sqrt(over(np.add, x * x)),
            "log_sum": lambda: np.log(over(np.add, x)),
            "log_sum_exp": lambda: over(np.logaddexp, x),
        }
        return functions[self.function]()

    def _litert_quotient(self, total: np.ndarray, count: int) -> np.ndarray:
        """LiteRT divides its multiplier by the count, and then rounds twice."""
        output = self.qparams("output")
        q, bits = numeric.to_31_bits(self.qparams("input").scales.item() / output.scales.item())
        q, bits = (q, bits) if bits <= 62 else (0, 31)
        if self.function == "mean":
            more = min(int(np.log2(count)), 62 - bits)
            q, bits = q * 2**more // count, bits + more
        return numeric.encoded(
            numeric.shifted_twice(total * q, min(bits, 31), bits), output, self.dtype
        )

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Sums that do not cancel, products near ±1, and rows of truth values that can agree."""
        (x,), length = super().sample_inputs(rng, sizes), resolved(self.row_length(), sizes)
        is_rare = rng.random(x.shape) < 1 / length
        if self.dtype == "bool":
            return [is_rare == (self.function == "max")]
        if self.function == "product":
            size = np.exp(x / length**0.5) if self.dtype in FLOATS else 1 + is_rare
            return [np.copysign(size, x).astype(x.dtype)]
        if self.dtype in FLOATS and self.function in ("sum", "mean", "log_sum"):
            return [abs(x) + 2 if self.function == "log_sum" else (x + 0.5).astype(x.dtype)]
        return [x]
