"""What pooling makes of a window, along any number of axes."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import mul
from typing import Annotated, Literal

import numpy as np
from pydantic import StrictBool
from tvm import ir, te, tirx

from tilewright.artifact.sizes import highest
from tilewright.ir import Dim
from tilewright.ir.fields import AnyCase, refuse
from tilewright.ir.stages import At, Store, Tensors, guarded, load, stage
from tilewright.ops.arithmetic.averaging import Averager
from tilewright.ops.arithmetic.steps import Rounding, encode
from tilewright.ops.base.pooling import PoolingOperator
from tilewright.ops.base.reducing import neutral, reducer
from tilewright.ops.base.sliding import Side, tap_place
from tilewright.ops.base.summing import SummingOperator
from tilewright.ops.references import numeric, windows


class Pool(SummingOperator):
    count_padding: StrictBool = False
    """Whether padding counts in the divisor of `average` and `l2`. An overhang never does."""
    kind: Annotated[Literal["max", "average", "l2"], AnyCase] = "max"
    """`l2` is the root of the mean square, for floats only."""
    ties: Rounding = "away"
    """Where a quantized result's ties go: away from zero, as in Arm NN and LiteRT, or to the even
    step, as in ONNX."""

    @abstractmethod
    def sides(self) -> Sequence[Side[PoolingOperator]]: ...

    @abstractmethod
    def axis_names(self) -> Sequence[str]:
        """Those of the sides, "batch" and "channel", in the layout's order."""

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
            refuse(
                "kernel", dict(self)["kernel"], reason, f"at most {most} elements with this quant"
            )

    def terms(self) -> int:
        return 0 if self.kind == "max" else highest(prod(self._taps()))

    def _taps(self) -> list[Dim]:
        return [window.taps()[axis] for window, axis, _ in self.sides()]

    def _averager(self) -> Averager:
        return Averager(self.scale_ratio(), self.ties)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        axes = dict(zip(self.axis_names(), tensors["output"].shape, strict=True))
        sides = self.sides()
        taps = [
            te.reduce_axis((0, window.taps()[axis]), f"k{name}") for window, axis, name in sides
        ]

        def element(at: At, outside: float) -> ir.Expr:
            place, inside = tap_place(sides, at, taps)
            index = vars(at) | {side.name: i for side, i in zip(sides, place, strict=True)}
            return guarded(inside, tensors["input"](*index.values()), outside)

        def maximum(at: At) -> ir.Expr:
            return reducer("max")(element(at, neutral("max", self.dtype)), taps)

        def window_sum(at: At) -> ir.Expr:
            pixel = self.widen(element(at, self.qparams("input").zero_point), "input")
            return te.sum(pixel * pixel if self.kind == "l2" else pixel, taps)

        total = stage(axes, maximum if self.kind == "max" else window_sum)
        finish = self._finish_maximum if self.kind == "max" else self._finish_sum
        return [Store(stage(axes, lambda at: finish(load(total, at), at)))]

    def _finish_maximum(self, value: ir.Expr, at: At) -> ir.Expr:
        real = [
            window.covered(axis, getattr(at, name), False) > 0
            for window, axis, name in self.sides()
            if window.coverage(axis, False).start < 1
        ]
        if real:
            zero = tirx.const(self.qparams("input").zero_point, self.dtype)
            value = tirx.Select(tirx.all(*real), value, zero)
        if self.qparams("input") == self.qparams("output"):
            return value
        return self._encode(self._averager().apply(self.widen(value, "input"), 1, [1], [1]))

    def _finish_sum(self, total: ir.Expr, at: At) -> ir.Expr:
        counts, sides = self.count_padding, self.sides()
        divisor = reduce(
            mul, (w.divisor_side(a, getattr(at, name), counts) for w, a, name in sides)
        )
        if self.quantized:
            factors = [window.divisor_sides(axis, counts) for window, axis, _ in sides]
            return self._encode(self._averager().apply(total, divisor, *factors))
        total, count = total.astype("float32"), tirx.convert(divisor).astype("float32")
        # The reciprocal is the same for every channel, and a constant where no window is cut.
        mean = total / count if self.is_exact else total * (1.0 / count)
        return (tirx.sqrt(mean) if self.kind == "l2" else mean).astype(self.dtype)

    def _encode(self, steps: ir.Expr) -> ir.Expr:
        return encode(steps, self.qparams("output"), self.dtype)

    @np.errstate(invalid="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        names = self.axis_names()
        x = arrays[0].astype(np.float64) - self.qparams("input").zero_point
        x, real, padded = x**2 if self.kind == "l2" else x, np.ones((), int), np.ones((), int)
        how = (np.maximum, -np.inf) if self.kind == "max" else (np.add, 0.0)
        for window, axis, name in self.sides():
            place = names.index(name)
            x, *counts = windows.pool_axis(window, axis, np.moveaxis(x, place, 0), *how)
            x, along = np.moveaxis(x, 0, place), (-1, *[1] * (x.ndim - 1 - place))
            real, padded = real * counts[0].reshape(along), padded * counts[1].reshape(along)
        x, counted = np.where(real, x, 0.0), padded if self.count_padding else real
        divisor = np.ones_like(real) if self.kind == "max" else np.maximum(counted, 1)
        if self.quantized:
            return numeric.quantized_quotient(self, x, divisor, self.ties)
        return np.sqrt(x / divisor) if self.kind == "l2" else x / divisor
