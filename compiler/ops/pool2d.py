"""Pooling, with Arm NN's meaning."""

from collections.abc import Sequence
from math import inf, prod
from typing import Annotated, Literal

import numpy as np
from tvm import ir, te, tirx

from tilewright.artifact.sizes import highest
from tilewright.ir import TensorType
from tilewright.ir.fields import AnyCase, refuse
from tilewright.ir.stages import At, Store, Tensors, load, stage
from tilewright.ops.arithmetic.averaging import Averager
from tilewright.ops.arithmetic.steps import Rounding, encode
from tilewright.ops.base.pooling import PoolingOperator
from tilewright.ops.base.summing import SummingOperator
from tilewright.ops.references import numeric, windows


class Pool2d(SummingOperator, PoolingOperator):
    """Reduces each window of each channel to one value, as Arm NN does.

    Argument: `input`. A last window that starts past the image is dropped, under either rounding.
    Padding never wins a maximum, and a window that holds only padding gives 0.
    """

    op = "pool2d"

    kind: Annotated[Literal["max", "average", "l2"], AnyCase] = "max"
    """`l2` is the root of the mean square, for floats only."""
    ties: Rounding = "away"
    """Where a quantized result's ties go: away from zero, as in Arm NN and LiteRT, or to the even
    step, as in ONNX."""

    def check(self) -> None:
        super().check()
        if self.kind == "l2":
            self.require_default("accumulate", "a float16 sum of squares soon stops growing")
        if not self.quantized:
            self.require_default("ties", f"{self.dtype} is not quantized")
            return
        if self.kind == "l2":
            reason = f"it has no exact form in {self.dtype} arithmetic"
            refuse("kind", self.kind, reason, '"max" or "average"')
        most = self._averager().largest_total() // self.reach("input")
        if not most:
            reason = f"the input's scale is {self.scale_ratio():.3g} times that"
            refuse("quant.output.scale", self.qparams("output").scale, reason, "a nearer one")
        if self.terms() > most:
            reason = "its sum could overflow int32"
            refuse("kernel", self.kernel, reason, f"at most {most} elements with this quant")

    def terms(self) -> int:
        return 0 if self.kind == "max" else highest(prod(self.taps()))

    def output(self) -> TensorType:
        return self.image_type("output", self.batch, *self.output_plane(), self.depth)

    def _averager(self) -> Averager:
        return Averager(self.scale_ratio(), self.ties)

    def _empty_axes(self) -> list[int]:
        """The axes along which a window can hold only padding."""
        return [axis for axis in (0, 1) if self.coverage(axis, with_padding=False).start < 1]

    def define(self, tensors: Tensors) -> Sequence[Store]:
        names = self.arrange("batch", "y", "x", "channel")
        axes, taps = dict(zip(names, tensors["output"].shape, strict=True)), self.tap_axes()

        def maximum(at: At) -> ir.Expr:
            # te.max would start from the lowest finite float, and so lose a window of -inf.
            lowest = np.iinfo(self.dtype).min if self.quantized else -inf
            reducer = te.comm_reducer(lambda a, b: te.max(a, b), lambda t: tirx.const(lowest, t))
            return reducer(self.tap(tensors["input"], at, taps, at.channel, lowest), list(taps))

        def window_sum(at: At) -> ir.Expr:
            zero = self.qparams("input").zero_point
            pixel = self.widen(self.tap(tensors["input"], at, taps, at.channel, zero), "input")
            return te.sum(pixel * pixel if self.kind == "l2" else pixel, list(taps))

        total = stage(axes, maximum if self.kind == "max" else window_sum)
        finish = self._finish_maximum if self.kind == "max" else self._finish_sum
        return [Store(stage(axes, lambda at: finish(load(total, at), at)))]

    def _finish_maximum(self, value: ir.Expr, at: At) -> ir.Expr:
        real = [self.covered(axis, (at.y, at.x)[axis], False) > 0 for axis in self._empty_axes()]
        if real:
            zero = tirx.const(self.qparams("input").zero_point, self.dtype)
            value = tirx.Select(tirx.all(*real), value, zero)
        if self.qparams("input") == self.qparams("output"):
            return value
        return self._encode(self._averager().apply(self.widen(value, "input"), 1, [1], [1]))

    def _finish_sum(self, total: ir.Expr, at: At) -> ir.Expr:
        divisor = self.divisor_side(0, at.y) * self.divisor_side(1, at.x)
        if self.quantized:
            sides = self.divisor_sides(0), self.divisor_sides(1)
            return self._encode(self._averager().apply(total, divisor, *sides))
        total, count = total.astype("float32"), tirx.convert(divisor).astype("float32")
        # The reciprocal is the same for every channel, and a constant where no window is cut.
        mean = total / count if self.is_exact else total * (1.0 / count)
        return (tirx.sqrt(mean) if self.kind == "l2" else mean).astype(self.dtype)

    def _encode(self, steps: ir.Expr) -> ir.Expr:
        return encode(steps, self.qparams("output"), self.dtype)

    @np.errstate(invalid="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        x = windows.to_nhwc(self, arrays[0]).astype(np.float64) - self.qparams("input").zero_point
        how = (np.maximum, -np.inf) if self.kind == "max" else (np.add, 0.0)
        x, rows, padded_rows = windows.pool_axis(self, x**2 if self.kind == "l2" else x, 0, *how)
        x, columns, padded_columns = windows.pool_axis(self, x, 1, *how)
        real = np.outer(rows, columns)[..., None]
        counted = np.outer(padded_rows, padded_columns)[..., None] if self.count_padding else real
        x = np.where(real, x, 0.0)
        divisor = np.ones_like(real) if self.kind == "max" else np.maximum(counted, 1)
        if self.quantized:
            return windows.from_nhwc(self, numeric.quantized_quotient(self, x, divisor, self.ties))
        return windows.from_nhwc(self, np.sqrt(x / divisor) if self.kind == "l2" else x / divisor)
