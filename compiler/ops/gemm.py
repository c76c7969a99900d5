"""Matrix multiplication: activation(alpha·A·B + beta·C)."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import StrictBool
from tvm import ir, te, tirx

from tilewright.artifact.sizes import highest
from tilewright.ir import Dim, Shape, TensorType
from tilewright.ir.conditions import Precondition, needed
from tilewright.ir.fields import MAX_SIZE, AnyCase, Extent, Real, fixed
from tilewright.ir.stages import At, Store, Tensors, load, stage
from tilewright.ops.arithmetic import half_approximations
from tilewright.ops.base.weighted import WeightedOperator
from tilewright.ops.references import numeric


class Gemm(WeightedOperator):
    """Computes `activation(alpha·a·b + beta·bias)`, of shape `[m, n]`.

    Arguments: `a` (`[m, k]`), `b` (`[k, n]`) and, if asked for, `bias`. When quantized, `a` is the
    input and `b` the weights, whose channels are its n columns.
    """

    op = "gemm"
    weights = "b"

    m: Extent
    """Rows of the output."""
    n: Extent
    """Columns of the output."""
    k: Extent
    """The length of each sum."""
    batch: Extent | None = None
    """Puts an axis of this size in front of every matrix."""
    transpose_a: StrictBool = False
    """`a` is stored as `[k, m]`."""
    transpose_b: StrictBool = False
    """`b` is stored as `[n, k]`."""
    alpha: Real = 1.0
    """Scales the product. Floats only."""
    beta: Real = 1.0
    """Scales the bias, if any. Floats only. As in BLAS, 0 ignores a bias even if it holds NaN."""
    bias: Annotated[StrictBool | Literal["matrix"], AnyCase] = False
    """`true` for one row, `[n]`, added to every row; `"matrix"` for the output's shape."""

    @classmethod
    def shape_keys(cls, shapes: Sequence[Shape], keys: Mapping[str, Any]) -> dict[str, object]:
        a, b, *bias = shapes
        m, k = a[-2:][:: -1 if keys.get("transpose_a") else 1]
        return {
            "batch": a[0] if len(a) > 2 else None,
            "m": m,
            "n": b[-2 if keys.get("transpose_b") else -1],
            "k": k,
            "bias": bool(bias) and (len(bias[0]) == 1 or "matrix"),
        }

    def check(self) -> None:
        super().check()
        if self.quantized:
            for key in ("alpha", "beta") if self.bias else ("alpha",):
                self.require_default(key, f"{self.dtype} is scaled by quant alone")

    def conditions(self) -> list[Precondition]:
        return needed(self.k, ">=", 1)

    def output_channels(self) -> int:
        return fixed("n", self.n, self.n, "with weights or a scale for each, the columns")

    def channel_axis(self) -> int:
        return -2 if self.transpose_b else -1

    def terms(self) -> int:
        return min(highest(self.k), MAX_SIZE)

    @property
    def epilogue_dtype(self) -> str:
        factors = {self.alpha, self.beta if self.bias else 1} - {1}
        suits_half = self.in_half and all(map(half_approximations.is_normal, factors))
        return "float32" if factors and not suits_half else super().epilogue_dtype

    def inputs(self) -> tuple[TensorType, ...]:
        m = self.m
        a = self._matrix("a", *((self.k, m) if self.transpose_a else (m, self.k)))
        b = self._matrix("b", *((self.n, self.k) if self.transpose_b else (self.k, self.n)))
        if self.bias == "matrix":
            return a, b, self.bias_type(*self.output().shape)
        return (a, b, self.bias_type(self.n)) if self.bias else (a, b)

    def output(self) -> TensorType:
        return self._matrix("output", self.m, self.n)

    def _matrix(self, name: str, rows: Dim, columns: Dim) -> TensorType:
        batch = () if self.batch is None else (self.batch,)
        return TensorType(name, (*batch, rows, columns), self.dtype)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        shape = tensors["output"].shape
        axes = dict(zip(["batch", "m", "n"][-len(shape) :], shape, strict=True))
        k = te.reduce_axis((0, self.k), "k")

        def element(name: str, at: At, index: tuple[ir.Expr, ir.Expr], flip: bool) -> ir.Expr:
            batch = () if self.batch is None else (at.batch,)
            return tensors[name](*batch, *(index[::-1] if flip else index))

        def dot(at: At) -> ir.Expr:
            a = element("a", at, (at.m, k), self.transpose_a)
            b = element("b", at, (k, at.n), self.transpose_b)
            return te.sum(self.product(a, b), k)

        total = stage(axes, dot)

        def scaled(value: ir.Expr, factor: float) -> ir.Expr:
            value = value.astype(self.epilogue_dtype)
            if factor == 1:
                return value
            # The * operator would drop the whole sum for a factor of 0.
            return self.addend(tirx.Mul(value, tirx.const(factor, self.epilogue_dtype)))

        def result(at: At) -> ir.Expr:
            value = scaled(load(total, at), self.alpha)
            if self.bias and self.beta:
                bias = tensors["bias"]
                value += scaled(load(bias, at) if self.bias == "matrix" else bias(at.n), self.beta)
            return self.finish(value, tensors, at.n)

        return [Store(stage(axes, result))]

    @np.errstate(invalid="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        a, b = numeric.operands(self, *arrays[:2])
        total = self.alpha * ((a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b))
        if self.bias and self.beta:
            total += self.beta * arrays[2].astype(np.float64)
        return numeric.finish(self, total)
