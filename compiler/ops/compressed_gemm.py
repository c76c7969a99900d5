"""Matrix multiplication by weights that stay compressed, with scales given at run time."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import StrictBool
from tvm import ir, te, tirx

from tilewright.ir import Shape, TensorType
from tilewright.ir.fields import BYTES, FLOATS, AnyCase, Extent, refuse
from tilewright.ir.rounding import rounded
from tilewright.ir.stages import (
    PER_WORD,
    At,
    Index,
    PanelProduct,
    Store,
    Tensors,
    guarded,
    load,
    stage,
    stage_by_index,
)
from tilewright.ops.arithmetic.approximations import number
from tilewright.ops.base.panels import PANEL_FLOATS, USUAL_ZERO_POINTS, PanelOperator

MAX_INTEGER_TERMS = 2**15
"""So many products of up to 255² fit an int32."""
LEAST_PEAK = 1e-30
"""A block of `a` is quantized as if it reached at least this, so that 127 over it is finite."""

_REFERENCE_COLUMNS = 4096  # at a time, which bounds the memory

Sharing = Annotated[Literal["tensor", "row"], AnyCase]


class CompressedGemm(PanelOperator):
    """Computes `a_scale·(a - a_zero_point)·b + bias`, of shape `[m, n]`, where each weight of `b`
    stands for `b_scale·(weight - b_zero_point)`.

    Arguments: `a` (`[m, k]`), `b` and, if asked for, `b_scale`, `b_zero_point`, `a_scale`,
    `a_zero_point`, `b_sums` and `bias`. `dtype` is `a`'s. Without scales, an 8-bit `a` gives exact
    `int32` sums.
    """

    op = "compressed_gemm"
    dtypes = (*PANEL_FLOATS, *BYTES)

    m: Extent
    """Rows of the output."""
    batch: Extent | None = None
    """Puts an axis of this size in front of every argument but `bias`, and of the output."""
    quantize_a: StrictBool = False
    """Rounds each block of a float `a` to steps of 1/127 of its largest magnitude, and multiplies
    integers. That is several times faster, and errs by about 0.5%."""
    reduce_range: StrictBool = False
    """Promises that `int8` weights are within ±64, and that no four of a column's are -64. That is
    faster on x86 without VNNI."""
    a_scale: Sharing | None = None
    """Adds an argument of `float32` scales for an 8-bit `a`: `[1]`, or `[m]`."""
    a_zero_point: Sharing | None = None
    """Likewise for zero points of `dtype`. It also adds `b_sums` (`[n]`), the sum of what each
    column of `b` stands for: `float32` with `b_scale`, else `int32`. `uint8` needs it."""
    bias: StrictBool = False
    """Adds an argument of shape `[n]` and the output's type."""
    to: Annotated[Literal["float32", "float16"], AnyCase] | None = None
    """The output's type. The default is a float `dtype`, or with any scale `float32`."""

    @classmethod
    def shape_keys(cls, shapes: Sequence[Shape], keys: Mapping[str, Any]) -> dict[str, object]:
        *batch, m, k = shapes[0]
        return {"batch": batch[0] if batch else None, "m": m, "k": k}

    def check(self) -> None:
        super().check()
        if self.quantized:
            self.require_default("quantize_a", f"a is {self.dtype} already")
        else:
            for key in "a_scale", "a_zero_point":
                self.require_default(key, f"a is {self.dtype}")
        if self.b_dtype != "int8":
            self.require_default("reduce_range", f"b_dtype is {self.b_dtype}")
        if self.dtype == "uint8" and not self.a_zero_point:
            refuse("a_zero_point", None, "a is uint8", '"tensor" or "row"')
        if self.multiplies_integers and self.b_dtype in FLOATS:
            refuse("b_dtype", self.b_dtype, "a is multiplied as integers", '"uint4" or "int8"')
        if self.multiplies_integers and self.block_size > MAX_INTEGER_TERMS:
            key, size = ("block", self.block) if self.block else ("k", self.k)
            refuse(key, size, "its sums could overflow int32", f"at most {MAX_INTEGER_TERMS}")

    @property
    def multiplies_integers(self) -> bool:
        return self.dtype in BYTES or self.quantize_a

    @property
    def total_dtype(self) -> str:
        return "int32" if self.quantized and not self.b_scale else "float32"

    @property
    def _batch(self) -> Shape:
        return () if self.batch is None else (self.batch,)

    def inputs(self) -> tuple[TensorType, ...]:
        def by_row(name: str, sharing: str, dtype: str) -> TensorType:
            return TensorType(name, (*self._batch, self.m if sharing == "row" else 1), dtype)

        types = [TensorType("a", (*self._batch, self.m, self.k), self.dtype)]
        types += self.weight_types(self._batch)
        if self.a_scale:
            types.append(by_row("a_scale", self.a_scale, "float32"))
        if self.a_zero_point:
            types.append(by_row("a_zero_point", self.a_zero_point, self.dtype))
            types.append(TensorType("b_sums", (*self._batch, self.n), self.total_dtype))
        return *types, *[TensorType("bias", (self.n,), self.output().dtype)] * self.bias

    def output(self) -> TensorType:
        usual = "float32" if self.a_scale else self.total_dtype if self.quantized else self.dtype
        return TensorType("output", (*self._batch, self.m, self.n), self.to or usual)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        shape = tensors["output"].shape
        axes = dict(zip(["batch", "m", "n"][-len(shape) :], shape, strict=True))
        total, dtype, shift = self._total(tensors, axes), self.output().dtype, self._shift

        def result(at: At) -> ir.Expr:
            *batch, m, n = vars(at).values()
            value = load(total, at)
            if self.a_zero_point:
                zero = tensors["a_zero_point"](*batch, m if self.a_zero_point == "row" else 0)
                steps = (zero.astype("int32") - shift).astype(self.total_dtype)
                value -= steps * tensors["b_sums"](*batch, n)
            value = value if dtype == "int32" else value.astype("float32")
            if self.a_scale:
                value *= tensors["a_scale"](*batch, m if self.a_scale == "row" else 0)
            if self.bias:
                value += tensors["bias"](n).astype(str(value.ty.dtype))
            return value.astype(dtype)

        product = PanelProduct(
            total,
            tensors["a"],
            tensors["b"],
            tensors.get("b_scale"),
            tensors.get("b_zero_point"),
            b_dtype=self.b_dtype,
            usual_zero_point=USUAL_ZERO_POINTS.get(self.b_dtype, 0),
            block=self.block_size,
            quantizes=self.quantize_a,
            has_reduced_range=self.reduce_range,
        )
        return [Store(stage(axes, result), product=product)]

    @property
    def _shift(self) -> int:
        """What makes `a` signed."""
        return 128 * (self.dtype == "uint8")

    def _total(self, tensors: Tensors, axes: Mapping[str, Index]) -> te.Tensor:
        size, per_word = self.block_size, PER_WORD[self.b_dtype]
        rows = {name: extent for name, extent in axes.items() if name != "n"}
        block = te.reduce_axis((0, self.blocks), "block")

        def a(row: Sequence[Index], k: Index) -> ir.Expr:
            is_inside = [k < self.k] * (self.depth > self.k)
            x = guarded(is_inside, tensors["a"](*row, k), self._shift)
            return x.astype("int32") - self._shift if self.quantized else x.astype("float32")

        def peak(*index: Index) -> ir.Expr:
            j = te.reduce_axis((0, size), "j")
            return te.max(te.abs(a(index[:-1], index[-1] * size + j)), j)

        peaks = stage_by_index(rows | {"block": self.blocks}, peak)

        def reach(*index: Index) -> ir.Expr:
            return te.max(peaks(*index), number(LEAST_PEAK))

        def dot(*index: Index) -> ir.Expr:
            *batch, m, n, own = index
            j = te.reduce_axis((0, size), "j")
            k = own * size + j
            x = a((*batch, m), k)
            if self.quantize_a:
                x = tirx.nearbyint(rounded(x * (127.0 / reach(*batch, m, own)))).astype("int32")
            weight = self.steps(tensors, (*batch, n), own, k // per_word, k % per_word)
            return te.sum(x * weight.astype(str(x.ty.dtype)), j)

        dots = stage_by_index({**axes, "block": self.blocks}, dot)

        def total(*index: Index) -> ir.Expr:
            *batch, m, n = index
            term = dots(*index, block)
            if self.total_dtype == "float32":
                term = self.scaled(term, tensors, (*batch, n), block)
            return te.sum(
                term * (reach(*batch, m, block) / 127) if self.quantize_a else term, block
            )

        return stage_by_index(axes, total)

    def named(self, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {tensor.name: array for tensor, array in zip(self.inputs(), arrays, strict=True)}

    def times_b(
        self,
        a: np.ndarray,
        given: Mapping[str, np.ndarray],
        change: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> np.ndarray:
        """By NumPy. `change` is applied to the weights first."""
        starts = range(0, self.n, _REFERENCE_COLUMNS)
        parts = (self.decoded(given, slice(i, i + _REFERENCE_COLUMNS)) for i in starts)
        return np.concatenate([a @ change(part).mT for part in parts], -1)

    def blocks_of(self, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`a` in padded blocks of float32, and the magnitude that 127 stands for in each."""
        padded = np.pad(a.astype(np.float32), [*[(0, 0)] * (a.ndim - 1), (0, self.depth - self.k)])
        blocks = padded.reshape(*a.shape[:-1], self.blocks, self.block_size)
        return blocks, np.maximum(abs(blocks).max(-1, keepdims=True), np.float32(LEAST_PEAK))

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        given = self.named(arrays)
        a = given["a"].astype(np.float64)
        if self.quantize_a:
            blocks, peaks = self.blocks_of(a)
            coarse = np.rint(blocks * (np.float32(127) / peaks)) * (peaks.astype(np.float64) / 127)
            a = coarse.reshape(*a.shape[:-1], self.depth)[..., : self.k]
        total = self.times_b(a - self._shift, given)
        if self.a_zero_point:
            steps = given["a_zero_point"].astype(np.float64) - self._shift
            total -= steps[..., None] * given["b_sums"][..., None, :]
        if self.a_scale:
            total *= given["a_scale"][..., None]
        if self.bias:
            total += given["bias"]
        return total.astype(np.int64) if self.output().dtype == "int32" else total

    def multiply_adds(self, sizes: Mapping[str, int]) -> int:
        return prod(self.output().resolve(sizes)) * self.k

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        given = self.named(super().sample_inputs(rng, sizes))
        if self.reduce_range:
            given["b"] = given["b"].view(np.int8).clip(-63, 64).view(np.int32)
        if self.a_zero_point:
            sums = self.times_b(np.ones((1, self.k)), given)
            given["b_sums"] = sums[..., 0, :].astype(self.total_dtype)
        if self.a_scale:
            given["a_scale"] /= 128
        return [*given.values()]
