"""Quantization by a scale and a zero point that are known only at run time."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from tvm import ir, te, tirx

from tilewright.ir import TensorType
from tilewright.ir.fields import AnyCase, Dimensions
from tilewright.ir.quantization import QuantParams
from tilewright.ir.rounding import quotient_to_round
from tilewright.ir.stages import Tensors
from tilewright.ops.arithmetic import steps
from tilewright.ops.base.pointwise import Pointwise


class QuantizeBy(Pointwise):
    """Computes `round(input / scale) + zero_point`, with ties to even.

    Arguments: `input`, `scale` and `zero_point`, which has the output's type. Values out of range
    saturate, and NaN gives the lowest integer.
    """

    op = "quantize_by"
    arguments = ("input", "scale", "zero_point")
    dtypes = ("float32",)

    input: Dimensions
    """The input's shape."""
    scale: Dimensions = (1,)
    """The scales' shape. Each must be from 1e-30 to 1e30."""
    zero_point: Dimensions = (1,)
    """The zero points' shape."""
    to: Annotated[Literal["int8", "uint8"], AnyCase]
    """The output's type."""

    def inputs(self) -> tuple[TensorType, ...]:
        return *super().inputs()[:2], TensorType("zero_point", self.zero_point, self.to)

    def output_dtype(self) -> str:
        return self.to

    def element(self, elements: Sequence[ir.Expr], tables: Tensors) -> ir.Expr:
        (x, scale, zero_point), limits = elements, np.iinfo(self.to)
        low, high = (
            (end - zero_point.astype("float32")) * scale for end in (limits.min, limits.max)
        )
        bounded = te.min(tirx.Select(x > low, x, low), high)
        whole = steps.low_bits(quotient_to_round(bounded, scale), QuantParams(scale=1.0))
        return (whole + zero_point.astype("int32")).astype(self.to)

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x, scale, zero_point), limits = arrays, np.iinfo(self.to)
        moved = np.rint(x.astype(np.float32) / scale.astype(np.float32)) + zero_point
        return np.fmin(np.fmax(moved, limits.min), limits.max).astype(np.int64)

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        x, scale, zero_point = super().sample_inputs(rng, sizes)
        return [x, (abs(scale) + 0.1) / 64, zero_point]
