"""Layer normalization."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, StrictBool, StrictFloat, StrictInt
from tvm import ir, te, tirx

from tilewright.ir import TensorType
from tilewright.ir.dim import known
from tilewright.ir.fields import MAX_FLOAT, MAX_SIZE, axis_of, fixed, refuse
from tilewright.ir.rounding import rounded
from tilewright.ir.stages import Store, Tensors
from tilewright.ops.arithmetic import steps
from tilewright.ops.arithmetic.approximations import number
from tilewright.ops.base.reducing import Formula, Place, ReducingOperator
from tilewright.ops.references import numeric

_MAX_BYTES = MAX_SIZE // 255**2
_LEAST_FACTOR = 2.0**-100  # a flat row's deviations of 0 then meet no infinity


class LayerNorm(ReducingOperator):
    """Gives (x - mean) / √(variance + epsilon) · scale + bias, over the last axes.

    Arguments: `input`, then `scale` and `bias`, whose shape is that of those axes. It keeps its
    accuracy where the mean is far greater than the spread. With an 8-bit input, `scale` and `bias`
    are `float32`, the sums are exact, and ties go to the even step.
    """

    op = "layer_norm"

    axis: StrictInt = -1
    """The first of the axes that are normalized together. A negative one counts from the end."""
    epsilon: Annotated[StrictFloat, Field(ge=0, le=MAX_FLOAT)] = 1e-5
    """Added to the variance."""
    centred: StrictBool = True
    """`false` takes the mean to be 0, which gives RMS normalization. Floats only."""

    def reduced_axes(self) -> tuple[int, ...]:
        return tuple(range(axis_of("axis", self.axis, len(self.input)), len(self.input)))

    def check(self) -> None:
        super().check()
        if not self.quantized:
            return
        self.require_default("centred", f"dtype is {self.dtype}")
        if self.quant is None or self.quant.output is None:
            refuse(
                "quant.output", None, f"{self.dtype} {self.op} needs it", "{ scale, zero_point }"
            )
        if fixed("input", self.input, self.row_length(), "in 8 bits, a row") > _MAX_BYTES:
            reason = f"a sum of {self.row_length()} squares could overflow int32"
            refuse("axis", self.axis, reason, f"at most {_MAX_BYTES} elements")
        if not _LEAST_FACTOR <= (least := self._epsilon_in_steps()) <= 1 / _LEAST_FACTOR:
            accepted = f"from {_LEAST_FACTOR:.3g} to {1 / _LEAST_FACTOR:.3g} of those"
            refuse("epsilon", self.epsilon, f"it is {least:.3g} squared steps", accepted)

    def _epsilon_in_steps(self) -> float:
        return self.epsilon / self.qparams("input").scales.item() ** 2

    def inputs(self) -> tuple[TensorType, ...]:
        dtype = "float32" if self.quantized else self.dtype
        others = (TensorType(n, self.input[self.axis :], dtype) for n in ("scale", "bias"))
        return *super().inputs(), *others

    def define(self, tensors: Tensors) -> Sequence[Store]:
        return self.stores(self._of_bytes(tensors) if self.quantized else self._of_floats(tensors))

    def _of_bytes(self, tensors: Tensors) -> Formula:
        """Every float is rounded as IEEE 754 says, so the result has the same bits everywhere."""
        count, zero_point = known(self.row_length()), self.qparams("input").zero_point

        def element(place: Place) -> ir.Expr:
            short = tensors["input"](*place).astype("int16") - tirx.const(zero_point, "int16")
            return short.astype("int32")

        total = self.reduce("add", element)
        squares = self.reduce("add", lambda place: element(place) * element(place))

        def result(place: Place) -> ir.Expr:
            first, second = (sums(place).astype("int64") for sums in (total, squares))
            variance = tirx.Div(
                (second * count - first * first).astype("float32"), number(count**2)
            )
            inverse = 1.0 / tirx.sqrt(variance + number(self._epsilon_in_steps()))
            mean = tirx.Div(total(place).astype("float32"), number(count))
            scale, bias = (tensors[name](*place[self.axis :]) for name in ("scale", "bias"))
            real = rounded((element(place).astype("float32") - mean) * inverse * scale) + bias
            return steps.quantize(real, self.qparams("output"), self.dtype, "even")

        return result

    def _of_floats(self, tensors: Tensors) -> Formula:
        count = number(self.row_length())  # its reciprocal would miss the mean of a flat row
        element = self.shared(lambda place: tensors["input"](*place).astype("float32"))
        deviation, variance = (self._about_mean if self.centred else self._about_0)(element, count)

        def result(place: Place) -> ir.Expr:
            normal = deviation(place) * (1.0 / tirx.sqrt(variance(place) + self.epsilon))
            scale, bias = (
                tensors[name](*place[self.axis :]).astype("float32") for name in ("scale", "bias")
            )
            return (normal * scale + bias).astype(self.dtype)

        return result

    def _about_0(self, element: Formula, count: ir.Expr) -> tuple[Formula, Formula]:
        """The deviations and the variance."""
        squares = self.reduce("add", lambda place: element(place) * element(place))
        return element, lambda place: squares(place) / count

    def _about_mean(self, element: Formula, count: ir.Expr) -> tuple[Formula, Formula]:
        """The second pass also sums the deviations, which shows how the first mean was rounded."""
        total = self.reduce("add", element)
        deviation = self.shared(lambda place: element(place) - total(place) / count)
        deviations = self.reduce("add", deviation)
        squares = self.reduce("add", lambda place: deviation(place) * deviation(place))

        def variance(place: Place) -> ir.Expr:
            drift = deviations(place) / count
            return te.max(squares(place) / count - drift * drift, 0.0)

        return lambda place: deviation(place) - deviations(place) / count, variance

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        if self.quantized:
            return self._quantized_reference(*arrays)
        x, scale, bias = (array.astype(np.float64) for array in arrays)
        axes = tuple(range(-scale.ndim, 0))
        x = x - x.mean(axes, keepdims=True) if self.centred else x
        return x / np.sqrt((x * x).mean(axes, keepdims=True) + self.epsilon) * scale + bias

    def _quantized_reference(
        self, x: np.ndarray, scale: np.ndarray, bias: np.ndarray
    ) -> np.ndarray:
        source, count, axes = self.qparams("input"), scale.size, tuple(range(-scale.ndim, 0))
        x = x.astype(np.int64) - source.zero_point
        total, squares = (terms.sum(axes, keepdims=True) for terms in (x, x * x))
        variance = (count * squares - total**2).astype(np.float32) / np.float32(count**2)
        inverse = 1 / np.sqrt(variance + np.float32(self.epsilon / source.scales.item() ** 2))
        normal = (x.astype(np.float32) - total.astype(np.float32) / np.float32(count)) * inverse
        return numeric.quantized(normal * scale + bias, self.qparams("output"), self.dtype, "even")
