"""Converting elements to another type."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import StrictBool
from tvm import ir, te, tirx

from tilewright.ir import Value, apply
from tilewright.ir.fields import BYTES, FLOATS, Dimensions, DTypeName, refuse
from tilewright.ir.stages import Tensors
from tilewright.ops.arithmetic.approximations import number
from tilewright.ops.arithmetic.requantize import saturate
from tilewright.ops.base.pointwise import Pointwise
from tilewright.ops.references import numeric

_ALIKE = {"float32", "int32"}, {*BYTES}


class Cast(Pointwise):
    """Converts each element to the type `to`.

    Argument: `input`. A float becomes an integer by rounding towards zero; one out of range gives
    the nearest integer in range, and NaN gives 0. An integer out of range wraps around. Anything
    but 0 is true.
    """

    op = "cast"

    input: Dimensions
    """The input's shape."""
    to: DTypeName
    """The output's type."""
    keep_bits: StrictBool = False
    """Takes the same bits as the other type: between `float32` and `int32`, or between bytes."""

    def check(self) -> None:
        super().check()
        if self.quant is not None:
            reason = "cast takes integers as they are"
            refuse("quant", self.quant.model_dump(), reason, "no quant, or dequantize")

        if self.keep_bits and not any({self.dtype, self.to} <= kinds for kinds in _ALIKE):
            refuse("to", self.to, f"it cannot have the bits of {self.dtype}", "no keep_bits")

    def output_dtype(self) -> str:
        return self.to

    def element(self, elements: Sequence[ir.Expr], tables: Tensors) -> ir.Expr:
        (x,) = elements
        if self.to == self.dtype:
            return x
        if self.keep_bits and self.to not in BYTES:
            return tirx.reinterpret(self.to, x)
        if self.dtype == "bool":
            x = tirx.Select(x, tirx.const(1, "uint8"), tirx.const(0, "uint8"))
        if self.dtype in FLOATS or self.to in FLOATS:
            x = x.astype("float32")
        if self.to == "bool":
            return tirx.Not(tirx.EQ(x, tirx.const(0, x.ty.dtype)))
        is_truncated = self.dtype in FLOATS and self.to not in FLOATS
        return _truncated(x, self.to) if is_truncated else x.astype(self.to)

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        if self.keep_bits:
            return numeric.widened(x.astype(self.dtype).view(self.to))
        if self.dtype not in FLOATS or self.to in (*FLOATS, "bool"):
            return numeric.widened(x.astype(self.to))
        limits, whole = np.iinfo(self.to), np.trunc(np.nan_to_num(x.astype(np.float64)))
        result = whole.astype(self.to)
        result[whole <= limits.min], result[whole >= limits.max] = limits.min, limits.max
        return result

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Floats pass the ends of the 8-bit types, and some are 0."""
        (x,) = super().sample_inputs(rng, sizes)
        if self.keep_bits and self.dtype == "int32":
            return [x.astype(np.float32).view(np.int32)]
        return [x * 300 * (abs(x) > 0.125) if self.dtype in FLOATS else x]


def _truncated(x: ir.Expr, dtype: str) -> ir.Expr:
    """A conversion is undefined out of range, so only floats in range reach it."""
    limits = np.iinfo(dtype)
    x = te.max(tirx.Select(tirx.EQ(x, x), x, number(0)), float(limits.min))
    if dtype in BYTES:
        whole = te.min(x, float(limits.max)).astype("int32")
        return saturate(whole, (limits.min, limits.max), dtype)
    fits = x < float(limits.max + 1)
    whole = tirx.Select(fits, x, number(0)).astype(dtype)
    return tirx.Select(fits, whole, tirx.const(limits.max, dtype))


def converted(value: Value, dtype: str) -> Value:
    return value if dtype == value.dtype else apply(Cast, value, to=dtype)
