"""Matrix multiplication: activation(alpha·A·B + beta·C)."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import FiniteFloat, StrictBool
from tvm import ir, te

from tilewright.graph import Size, TensorType
from tilewright.ops.activation import Activation, activate, activate_reference
from tilewright.ops.fields import AnyCase, Count, Extent, size
from tilewright.ops.operator import Operator, Store, Tensors


class Gemm(Operator):
    op: ClassVar[str] = "gemm"
    weights: ClassVar[str] = "b"

    m: Extent
    n: Count
    k: Count
    batch: Extent | None = None
    transpose_a: StrictBool = False
    transpose_b: StrictBool = False
    alpha: FiniteFloat = 1.0
    beta: FiniteFloat = 1.0
    bias: Annotated[StrictBool | Literal["matrix"], AnyCase] = False
    activation: Activation = "none"

    def inputs(self) -> tuple[TensorType, ...]:
        m = size(self.m)
        a = self._matrix("a", *((self.k, m) if self.transpose_a else (m, self.k)))
        b = self._matrix("b", *((self.n, self.k) if self.transpose_b else (self.k, self.n)))
        if self.bias == "matrix":
            return a, b, self._matrix("bias", m, self.n)
        return (a, b, TensorType("bias", (self.n,), self.dtype)) if self.bias else (a, b)

    def output(self) -> TensorType:
        return self._matrix("output", size(self.m), self.n)

    def _matrix(self, name: str, rows: Size, columns: Size) -> TensorType:
        batch = () if self.batch is None else (size(self.batch),)
        return TensorType(name, (*batch, rows, columns), self.dtype)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        shape = tensors["output"].shape
        names = ["batch", "m", "n"][-len(shape) :]
        k = te.reduce_axis((0, self.k), "k")

        def product(*index: ir.Expr) -> ir.Expr:
            *batch, m, n = index
            a = tensors["a"](*batch, *((k, m) if self.transpose_a else (m, k)))
            b = tensors["b"](*batch, *((n, k) if self.transpose_b else (k, n)))
            return te.sum(a * b, k)

        total = te.compute(shape, product, varargs_names=names)

        def finish(*index: ir.Expr) -> ir.Expr:
            value = total(*index) * self.alpha
            if self.bias and self.beta:
                bias = tensors["bias"]
                value += bias(*index[-len(bias.shape) :]) * self.beta
            return activate(self.activation, value)

        return [Store(te.compute(shape, finish, varargs_names=names))]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        a, b, *bias = (array.astype(np.float64) for array in arrays)
        result = self.alpha * ((a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b))
        if bias and self.beta:
            result += self.beta * bias[0]
        return activate_reference(self.activation, result)

    def multiply_adds(self, sizes: Mapping[str, int]) -> int:
        return prod(self.output().resolve(sizes)) * self.k
