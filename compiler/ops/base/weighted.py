"""What GEMM and the convolutions share: products with weights, a bias, and the epilogue."""

from abc import abstractmethod
from collections.abc import Mapping
from math import prod

import numpy as np
from tvm import ir

from tilewright.ir import Dim, TensorType
from tilewright.ir.fields import MAX_SIZE, Real, refuse
from tilewright.ir.node import SumBounds
from tilewright.ir.stages import Tensors
from tilewright.ops.arithmetic.float_form import Requantization
from tilewright.ops.arithmetic.requantize import MAX_SCALE, Requantizer, Rule
from tilewright.ops.arithmetic.steps import encode
from tilewright.ops.base.activation import ActivatedOperator
from tilewright.ops.base.summing import SummingOperator


class WeightedOperator(ActivatedOperator, SummingOperator):
    requantize: Rule = "double"
    """How `int8` and `uint8` results are rounded: see [Quantization](#quantization)."""

    output_offset: tuple[Real, ...] | None = None
    """For `requantize = "float"`: steps to add to each output channel before it is rounded. They
    hold what an `int32` bias cannot."""

    @abstractmethod
    def output_channels(self) -> int: ...

    def check(self) -> None:
        super().check()
        if self.requantize != "float":
            self.require_default("output_offset", 'requantize is not "float"')
        elif self.output_offset is not None and len(self.output_offset) != self.output_channels():
            reason = f"there are {self.output_channels()} output channels"
            refuse("length of output_offset", len(self.output_offset), reason, "one for each")
        if not self.quantized:
            self.require_default("requantize", f"{self.dtype} is not quantized")
            return
        for name in ("input", "weights", "output"):
            if getattr(self.quant, name, None) is None:
                reason = f"{self.dtype} {self.op} needs it"
                refuse(f"quant.{name}", None, reason, "{ scale, zero_point }")
        if (count := len(self.qparams("weights").scales)) != 1 and count != self.output_channels():
            refuse(
                "length of quant.weights.scale",
                count,
                f"there are {self.output_channels()} output channels",
                "one scale, or one for each",
            )
        if (factor := self._requantizer().factors().max()) > MAX_SCALE:
            refuse(
                "quant.output.scale",
                self.qparams("output").scale,
                f"input scale × weights scale ÷ output scale is {factor:.3g}",
                f"a scale that makes it at most {MAX_SCALE}",
            )
        if self._headroom() < 0:
            refuse(
                "products in each sum",
                self.terms(),
                "that could overflow int32",
                f"at most {MAX_SIZE // self._largest_product()} with these zero points",
            )

    def _largest_product(self) -> int:
        return self.reach("input") * self.reach("weights")

    def _headroom(self) -> int:
        """The largest bias that can never overflow a quantized sum."""
        return MAX_SIZE - self.terms() * self._largest_product()

    def _requantizer(self) -> Requantizer:
        source, weights, output = (self.qparams(n).scales for n in ("input", "weights", "output"))
        offsets = None if self.output_offset is None else np.array(self.output_offset, np.float32)
        return Requantizer(self.requantize, source, weights, output, offsets)

    def channel_axis(self) -> int:
        """The weights' axis that runs along the output's channels."""
        return 0

    def by_channel(self, weights: np.ndarray) -> np.ndarray:
        """A row for each output channel. A transposed convolution's groups may share theirs."""
        rows = np.moveaxis(weights, self.channel_axis(), 0)
        rows = rows.reshape(len(rows), -1)
        return np.tile(rows, (self.output_channels() // len(rows), 1))

    def sum_bounds(self, weights: np.ndarray, bias: np.ndarray | None = None) -> SumBounds:
        """The least and the greatest sum of each channel, for any quantized input."""
        rows, limits = self.by_channel(weights), np.iinfo(self.dtype)
        zero = np.array(self.qparams("weights").zero_point, self.dtype)
        up, down = (
            part(rows, zero).sum(1, np.int64) - int(zero) * rows.shape[1]
            for part in (np.maximum, np.minimum)
        )
        least, most = np.array([limits.min, limits.max]) - self.qparams("input").zero_point
        biases = np.zeros((1, 1), np.int64) if bias is None else bias.reshape(-1, len(rows))
        lows = up * least + down * most + biases.min(0)
        highs = up * most + down * least + biases.max(0)
        return tuple(zip(lows.tolist(), highs.tolist(), strict=True))

    def requantization(self, bounds: SumBounds | None) -> Requantization | None:
        """Without `bounds`, its sums leave out any bias. None if they could overflow."""
        reach, requantizer = self.terms() * self._largest_product(), self._requantizer()
        count = len(requantizer.line()[0])
        ends = np.array(bounds or [(-reach, reach)] * count).reshape(count, -1)
        if abs(ends).max() > MAX_SIZE:
            return None
        zero_point, lows, highs = self.qparams("output").zero_point, ends.min(1), ends.max(1)
        return Requantization(requantizer, zero_point, self.quantized_bounds(), lows, highs)

    def tables(self) -> dict[str, np.ndarray]:
        return self._requantizer().tables() if self.quantized else {}

    @property
    def epilogue_dtype(self) -> str:
        """Where a float16 sum stays in its type, it can start from the bias."""
        if self.quantized:
            return "int32"
        return self.accumulate if self.curve.bounds() or self.in_half else "float32"

    def bias_type(self, *shape: Dim) -> TensorType:
        return TensorType("bias", shape, "int32" if self.quantized else self.dtype)

    def product(self, element: ir.Expr, weight: ir.Expr) -> ir.Expr:
        return self.widen(element, "input") * self.widen(weight, "weights")

    def finish(self, value: ir.Expr, tensors: Tensors, channel: ir.Expr) -> ir.Expr:
        """The output's element, from a sum with its bias in `epilogue_dtype`."""
        if self.dtype == "float16" and self.curve.bounds():
            # Rounding keeps order, so it can come first, which halves the registers to clamp.
            return self.curve.of_half(value.astype("float16"))
        if not self.quantized:
            return self.activate(value).astype(self.dtype)
        output, bounds = self.qparams("output"), self.quantized_bounds()
        scaled = self._requantizer().apply(
            value,
            lambda name, start: tensors[name](channel + start),
            is_rectified=bounds[0] >= output.zero_point,
        )
        return encode(scaled, output, self.dtype, bounds)

    def multiply_adds(self, sizes: Mapping[str, int]) -> int:
        return prod(self.output().resolve(sizes)) * self.at(sizes).terms()

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """A quantized bias moves the output by up to 32 steps."""
        arrays = super().sample_inputs(rng, sizes)
        if self.quantized and len(arrays) == 3:
            limit = np.minimum(32 / self._requantizer().factors(), self._headroom())
            arrays[2] = (rng.uniform(-1, 1, arrays[2].shape) * limit).astype(np.int32)
        return arrays
