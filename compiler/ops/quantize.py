"""Between floats and the 8-bit integers that stand for them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from tvm import ir

from tilewright.ir.fields import BYTES, FLOATS, AnyCase, Dimensions, refuse
from tilewright.ir.quantization import OutputQuantization, Quantization
from tilewright.ir.stages import Tensors
from tilewright.ops.arithmetic import steps
from tilewright.ops.arithmetic.byte_function import ByteFunction
from tilewright.ops.base.pointwise import Pointwise
from tilewright.ops.references import numeric


class Quantize(Pointwise):
    """Encodes floats as 8-bit integers, or gives 8-bit integers another encoding or type.

    Argument: `input`. Values out of range saturate, and NaN gives the lowest integer.
    """

    op = "quantize"
    dtypes = (*FLOATS, *BYTES)

    quant: OutputQuantization
    """`output`, and `input` too if that has 8 bits."""
    input: Dimensions
    """The input's shape."""
    to: Annotated[Literal["int8", "uint8"], AnyCase]
    """The output's type."""
    rounding: steps.Rounding = "away"
    """Where ties go: away from zero, as in LiteRT, or to the even integer, as in ONNX."""

    def check_quant(self) -> None:
        source = self.quant.input
        if self.quantized and source is None:
            refuse("quant.input", None, f"the input is {self.dtype}", "{ scale, zero_point }")
        if not self.quantized and source is not None:
            refuse("quant.input", source.model_dump(), "the input is a float", "no quant.input")
        self.quant.check(self.dtype if self.quantized else self.to, self.to)
        if self._is_fixed_point():
            steps.check_factor(self.scale_ratio(), self.quant.output)

    def output_dtype(self) -> str:
        return self.to

    def _is_fixed_point(self) -> bool:
        return self.quantized and self.rounding == "away"

    def _byte_function(self) -> ByteFunction:
        return ByteFunction(self.dtype, self.reference(steps.every_byte(self.dtype)))

    def tables(self) -> dict[str, np.ndarray]:
        return self._byte_function().tables() if self.quantized else {}

    def element(self, elements: Sequence[ir.Expr], tables: Tensors) -> ir.Expr:
        (x,) = elements
        if self.quantized:
            return self._byte_function().element(x, tables)
        return steps.quantize(x.astype("float32"), self.quant.output, self.to, self.rounding)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,), source, target = arrays, self.qparams("input"), self.quant.output
        if self._is_fixed_point():
            result = numeric.times(x.astype(np.int64) - source.zero_point, self.scale_ratio())
            return numeric.encoded(result, target, self.to)
        real = numeric.dequantized(x, source) if self.quantized else x
        return numeric.quantized(real, target, self.to, self.rounding)

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Floats lie at quarters of a step, so that some are ties, and pass the output's ends."""
        if self.quantized:
            return super().sample_inputs(rng, sizes)
        values = (
            rng.integers(-800, 800, self.output().resolve(sizes)) / 4 * self.quant.output.scales
        )
        with np.errstate(over="ignore"):
            return [values.astype(self.dtype)]


class Dequantize(Pointwise):
    """Gives the floats that 8-bit integers stand for.

    Argument: `input`.
    """

    op = "dequantize"
    dtypes = BYTES

    quant: Quantization
    """`input`."""
    input: Dimensions
    """The input's shape."""
    to: Annotated[Literal["float32", "float16", "bfloat16"], AnyCase] = "float32"
    """The output's type."""

    def check(self) -> None:
        super().check()
        if (output := self.quant.output) is not None:
            refuse("quant.output", output.model_dump(), "the output is a float", "no quant.output")

    def output_dtype(self) -> str:
        return self.to

    def element(self, elements: Sequence[ir.Expr], tables: Tensors) -> ir.Expr:
        return steps.dequantize(elements[0], self.quant.input).astype(self.to)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return numeric.widened(numeric.dequantized(arrays[0], self.quant.input))
