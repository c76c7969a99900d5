"""Softmax and its logarithm."""

from collections.abc import Mapping, Sequence
from math import isclose
from typing import Annotated

import numpy as np
from pydantic import Field, StrictBool, StrictFloat, StrictInt
from tvm import ir, te, tirx

from tilewright.ir.fields import MAX_FLOAT, axis_of, refuse
from tilewright.ir.stages import Store, Tensors
from tilewright.ops.arithmetic import approximations, fixed_softmax, half_approximations
from tilewright.ops.arithmetic.requantize import high_product, rounding_shift
from tilewright.ops.arithmetic.steps import encode
from tilewright.ops.base.formulas import FormulaOperator
from tilewright.ops.base.reducing import Formula, Place, ReducingOperator
from tilewright.ops.references import numeric


class Softmax(FormulaOperator, ReducingOperator):
    """Gives e^(beta·x) over the sum of those along an axis.

    Argument: `input`. An element of -∞ gives 0. For `int8` and `uint8`, `quant.output` has a scale
    of 1/256 and the type's lowest value as its zero point, and results have LiteRT's bits.
    """

    op = "softmax"

    axis: StrictInt = -1
    """A negative one counts from the end."""
    beta: Annotated[StrictFloat, Field(ge=1.2e-38, le=MAX_FLOAT)] = 1.0
    """Multiplies the input. It is positive."""
    log: StrictBool = False
    """Whether to give the result's natural logarithm, for floats only."""

    def reduced_axes(self) -> tuple[int, ...]:
        return (axis_of("axis", self.axis, len(self.input)),)

    def check(self) -> None:
        super().check()
        if not self.quantized:
            return
        self.require_default("log", f"it has no exact form in {self.dtype} arithmetic")
        output, lowest = self.quant and self.quant.output, int(np.iinfo(self.dtype).min)
        # LiteRT allows the scale to be this far off.
        is_right = output and isclose(output.scales.item(), 1 / 256, rel_tol=1e-3)
        if not (output and is_right and output.zero_point == lowest):
            accepted = f"{{ scale = {1 / 256}, zero_point = {lowest} }}"
            refuse("quant.output", output and output.model_dump(), "results span 0 to 1", accepted)
        if self._factor() <= 2**-26:
            scale, reason = self.qparams("input").scale, f"times beta it is {self._factor():.3g}"
            refuse("quant.input.scale", scale, reason, "a product over 2^-26")

    def _factor(self) -> float:
        return self.qparams("input").scales.item() * float(np.float32(self.beta))

    def tables(self) -> dict[str, np.ndarray]:
        return {"powers": fixed_softmax.exponentials(self._factor())} if self.quantized else {}

    def define(self, tensors: Tensors) -> Sequence[Store]:
        # The sum is at most the row's length, and its reciprocal must be a normal float16.
        if self.in_half and not self.log and half_approximations.is_normal(1 / self.longest_row()):
            return self.stores(self._of_halves(tensors["input"]))
        return self.stores(self._of_bytes(tensors) if self.quantized else self._of_floats(tensors))

    def _of_floats(self, tensors: Tensors) -> Formula:
        element = self.shared(lambda place: tensors["input"](*place).astype("float32"))
        highest = self.reduce("max", element)

        @self.shared
        def excess(place: Place) -> ir.Expr:
            return (element(place) - highest(place)) * self.beta

        @self.shared
        def power(place: Place) -> ir.Expr:
            return approximations.exp_of_negative(te.max(excess(place), -approximations.EXP_END))

        if self.log:
            logarithm = self._log_of_sum(excess, power)
            return lambda at: (excess(at) - logarithm(at)).astype(self.dtype)
        total = self.reduce("add", power)
        return lambda at: (power(at) * (1.0 / total(at))).astype(self.dtype)

    def _of_halves(self, source: te.Tensor) -> Formula:
        """Only the sum is in float32."""
        highest = self.reduce("max", lambda place: source(*place))

        @self.shared
        def power(place: Place) -> ir.Expr:
            x, top = source(*place), highest(place)
            if self.beta == 1:
                return half_approximations.exp_of_negative(x - top)
            excess = (x.astype("float32") - top.astype("float32")) * self.beta
            return half_approximations.exp_of_negative(excess.astype("float16"))

        total = self.reduce("add", lambda place: power(place).astype("float32"))
        return lambda at: power(at) * (1.0 / total(at)).astype("float16")

    def _log_of_sum(self, excess: Formula, power: Formula) -> Formula:
        """The maxima's powers of 1 are counted apart, so that tiny others are not lost in them."""
        zero, one = approximations.number(0), approximations.number(1)
        maxima = self.reduce("add", lambda at: tirx.Select(excess(at) >= 0.0, one, zero))
        others = self.reduce("add", lambda at: tirx.Select(excess(at) >= 0.0, zero, power(at)))

        def logarithm(place: Place) -> ir.Expr:
            rest = others(place) + (maxima(place) - 1.0)
            total = rest + 1.0
            return approximations.log(total) + (rest - (total - 1.0)) / total

        return logarithm

    def _of_bytes(self, tensors: Tensors) -> Formula:
        source = tensors["input"]
        highest = self.reduce("max", lambda place: source(*place))

        @self.shared
        def power(place: Place) -> ir.Expr:
            distance = highest(place).astype("int32") - source(*place).astype("int32")
            return tensors["powers"](distance)

        wide = "int32" if self.longest_row() << fixed_softmax.SUM_BITS < 2**31 else "int64"
        dropped = 31 - fixed_softmax.SUM_BITS
        total = self.reduce("add", lambda at: rounding_shift(power(at), dropped).astype(wide))

        def result(place: Place) -> ir.Expr:
            scale, bits = fixed_softmax.reciprocal(total(place))
            steps = rounding_shift(high_product(power(place), scale, rounded=True), bits + 23)
            return encode(steps, self.qparams("output"), self.dtype)

        return result

    @np.errstate(invalid="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        x = arrays[0].astype(np.float64)
        x -= x.max(self.axis, keepdims=True)
        if self.quantized:
            return self._litert_shares(self.tables()["powers"][-x.astype(int)].astype(np.int64))
        x *= self.beta
        logarithms = x - np.log(np.exp(x).sum(self.axis, keepdims=True))
        return logarithms if self.log else np.exp(logarithms)

    def _litert_shares(self, powers: np.ndarray) -> np.ndarray:
        """Each 31-bit power over its row's sum. The powers themselves come from `tables`."""
        times = numeric.high_half
        total = ((powers + 2**11) // 2**12).sum(self.axis, keepdims=True)
        fraction, exponent = np.frexp(total)
        half = (fraction * 2**31).astype(np.int64)
        inverse = round(48 / 17 * 2**29) + times(half, round(-32 / 17 * 2**29))
        for _ in range(3):
            inverse += 4 * times(inverse, 2**29 - times(half, inverse))
        step = 2 ** (exponent.astype(np.int64) + 3)
        shares = (times(powers, np.minimum(2 * inverse, 2**31 - 1)) + step // 2) // step
        return (np.minimum(shares, 255) + np.iinfo(self.dtype).min).astype(self.dtype)

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Floats are within ±4, which spreads the results over three powers of ten."""
        (x,) = super().sample_inputs(rng, sizes)
        return [x if self.quantized else x * 4]
