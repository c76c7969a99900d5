"""Scaled dot-product attention."""

from collections.abc import Mapping, Sequence
from math import inf, prod, sqrt
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, StrictBool, StrictFloat, StrictInt
from tvm import ir, te, tirx

from tilewright.artifact.sizes import resolved
from tilewright.ir import TensorType, ValueType
from tilewright.ir.conditions import Precondition, broadcast_conditions, differ, equal_sizes
from tilewright.ir.dim import known
from tilewright.ir.fields import FLOATS, MAX_FLOAT, AnyCase, Extent, Real, refuse
from tilewright.ir.stages import At, Index, Store, Tensors, load, stage
from tilewright.ops.arithmetic import approximations, half_approximations
from tilewright.ops.arithmetic.approximations import number
from tilewright.ops.base.summing import MAX_HALF_TERMS, SummingOperator

MAX_DISTANCE = 2**29
"""Of an offset or a window, so that sums of positions fit 32 bits."""
MAX_DEPTH = 4096
"""Of a head, so that a query fits a GPU's local memory."""

Heads = tuple[Extent, Extent, Extent, Extent]


def softmax_power(excess: ir.Expr, dtype: str) -> ir.Expr:
    """e^x as a `dtype`, for a float32 that is at most 0. It is exactly 0 for -∞."""
    if dtype == "float16":
        return half_approximations.exp_of_negative(excess.astype(dtype))
    return approximations.exp_of_negative(te.max(excess, -approximations.EXP_END))


class Attention(SummingOperator):
    """Computes `softmax(scale·q·kᵀ + mask)·v` for each head, of shape `[batch, heads, m, d_v]`.

    Arguments: `q`, `k`, `v` and, if asked for, `mask`. A name for `batch`, `m` or `n` makes it a
    run-time size. The scores are never stored whole, so the workspace does not grow with m or n.
    """

    op = "attention"
    arguments = ("q", "k", "v", "mask")
    dtypes = FLOATS

    q: Heads
    """`[batch, heads, m, d]`."""
    k: Heads
    """`[batch, kv_heads, n, d]`. Each of its heads serves `heads / kv_heads` neighbours in `q`."""
    v: Heads
    """`[batch, kv_heads, n, d_v]`."""
    mask: Heads | None = None
    """`[batch, heads, m, n]`, with 1 for any size that it is broadcast along."""
    mask_dtype: Annotated[Literal["float32", "bool"], AnyCase] | None = None
    """The mask's type, if not `dtype`. Floats are added, and `false` hides a key."""
    fill: Real | None = None
    """The score where a `bool` mask is `false`, if not -∞."""
    scale: Real | None = None
    """The default is 1/√d."""
    softcap: Annotated[StrictFloat, Field(ge=1e-30, le=1e30)] | None = None
    """Turns each scaled product x into `softcap·tanh(x / softcap)`, before the mask."""
    causal: StrictBool = False
    """Hides the keys after a query's own position."""
    window: Annotated[StrictInt, Field(ge=1, le=MAX_DISTANCE)] | None = None
    """Hides the keys that are this many places or more before it."""
    offset: Annotated[StrictInt, Field(ge=-MAX_DISTANCE, le=MAX_DISTANCE)] | None = None
    """The first query's position among the keys. The default, `n - m`, suits a cache."""
    zero_rows: Annotated[Literal["empty", "undefined", "none"], AnyCase] = "empty"
    """Where softmax's NaN becomes 0: in rows whose keys are all hidden or at -∞, also in those
    with a score of NaN or +∞, or nowhere."""

    @classmethod
    def infer(cls, types: Sequence[ValueType], **keys: object) -> Self:
        mask_dtype = types[-1].dtype if types[-1].dtype != types[0].dtype else None
        return super().infer(types, **{"mask_dtype": mask_dtype, **keys})

    def check(self) -> None:
        super().check()
        (batch, heads, m, d), (_, kv_heads, n, _) = self.q, self.k
        for key, shape in ("q", self.q), ("k", self.k), ("v", self.v):
            if not all(isinstance(extent, int) for extent in shape[1::2]):
                refuse(key, shape, "only batch, m and n can be run-time sizes", "numbers elsewhere")
        if self.depth > MAX_DEPTH:
            refuse("q", self.q, "its heads are too deep", f"a d of at most {MAX_DEPTH}")
        if any(map(differ, self.k, (batch, kv_heads, n, d))) or self.heads % self.kv_heads:
            accepted = f"[{batch}, a divisor of {heads}, n, {d}]"
            refuse("k", self.k, "it does not fit q", accepted)
        if any(map(differ, self.v[:3], self.k[:3])):
            refuse("v", self.v, "it does not fit k", f"[{batch}, {kv_heads}, {n}, d_v]")
        whole = batch, heads, m, n
        if self.mask is None:
            self.require_default("mask_dtype", "there is no mask")
        elif any(
            own != 1 and differ(own, extent) for own, extent in zip(self.mask, whole, strict=True)
        ):
            accepted = f"[{', '.join(map(str, whole))}], with 1 for any of those"
            refuse("mask", self.mask, "it does not fit the scores", accepted)
        if self.mask_dtype != "bool":
            self.require_default("fill", "there is no bool mask")
        if not self.causal and self.window is None:
            self.require_default("offset", "there is neither causal nor window")

    def conditions(self) -> list[Precondition]:
        masked = broadcast_conditions(self.mask or (), (*self.q[:3], self.k[2]))
        return equal_sizes((self.k[0], *self.v[:3]), (self.q[0], *self.k[:3])) + masked

    @property
    def heads(self) -> int:
        return known(self.q[1])

    @property
    def kv_heads(self) -> int:
        return known(self.k[1])

    @property
    def depth(self) -> int:
        return known(self.q[3])

    @property
    def factor(self) -> float:
        return 1 / sqrt(self.depth) if self.scale is None else self.scale

    @property
    def _hidden_score(self) -> float:
        return -inf if self.fill is None else self.fill

    def terms(self) -> int:
        """Of a score, and of the part of a result that is summed in `accumulate`."""
        return self.depth + MAX_HALF_TERMS

    def inputs(self) -> tuple[TensorType, ...]:
        shapes = {name: shape for name in self.arguments if (shape := getattr(self, name))}
        dtypes = dict.fromkeys(shapes, self.dtype) | {"mask": self.mask_dtype or self.dtype}
        return tuple(TensorType(n, s, dtypes[n]) for n, s in shapes.items())

    def output(self) -> TensorType:
        return TensorType("output", (*self.q[:3], self.v[3]), self.dtype)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        q, k, v = (tensors[name] for name in "qkv")
        group, (batch, _, m, _), n = self.heads // self.kv_heads, q.shape, k.shape[2]
        rows = {"batch": batch, "head": self.kv_heads, "group": group, "m": m}
        pairs, results = rows | {"n": n}, rows | {"column": v.shape[3]}
        d, j = te.reduce_axis((0, self.depth), "d"), te.reduce_axis((0, n), "n")

        def row(at: At) -> tuple[Index, ...]:
            return tuple(getattr(at, name) for name in rows)

        def dot(at: At) -> ir.Expr:
            factors = (
                q(at.batch, at.head * group + at.group, at.m, d),
                k(at.batch, at.head, at.n, d),
            )
            return te.sum(tirx.Mul(*(x.astype(self.accumulate) for x in factors)), d)

        products = stage(pairs, dot)
        scores = stage(pairs, lambda at: self._score(load(products, at), tensors, at))
        highest = stage(rows, lambda at: te.max(scores(*row(at), j), j))
        powers = stage(
            pairs, lambda at: softmax_power(load(scores, at) - highest(*row(at)), self.accumulate)
        )
        totals = stage(rows, lambda at: te.sum(powers(*row(at), j).astype("float32"), j))

        def weighted(at: At) -> ir.Expr:
            value = v(at.batch, at.head, j, at.column).astype(self.accumulate)
            return te.sum((powers(*row(at), j) * value).astype("float32"), j)

        sums = stage(results, weighted)

        def result(at: At) -> ir.Expr:
            total = totals(*row(at))  # 0, NaN, or at least 1
            mean = load(sums, at) * (1.0 / total)
            if self.zero_rows == "empty":
                mean = tirx.Select(total < 0.5, number(0), mean)
            elif self.zero_rows == "undefined":
                mean = tirx.Select(total > 0.5, mean, number(0))
            return mean.astype(self.dtype)

        return [Store(stage(results, result), lambda b, h, g, i, e: (b, h * group + g, i, e))]

    def _score(self, product: ir.Expr, tensors: Tensors, at: At) -> ir.Expr:
        score = product.astype("float32")
        if self.factor != 1:  # the * operator would drop the whole sum for a factor of 0
            score = tirx.Mul(score, number(self.factor))
        if self.softcap:
            score = approximations.tanh(score * (1 / self.softcap)) * self.softcap
        if self.mask:
            index = at.batch, at.head * (self.heads // self.kv_heads) + at.group, at.m, at.n
            own = (0 if extent == 1 else i for extent, i in zip(self.mask, index, strict=True))
            mask = tensors["mask"](*own)
            if self.mask_dtype == "bool":
                score = tirx.Select(mask, score, number(self._hidden_score))
            else:
                score += mask.astype("float32")
        past = tensors["k"].shape[2] - tensors["q"].shape[2] if self.offset is None else self.offset
        visible = [at.n <= at.m + past] * self.causal
        if self.window:
            visible.append(at.n > at.m + past - self.window)
        return tirx.Select(tirx.all(*visible), score, number(-inf)) if visible else score

    @np.errstate(all="ignore")
    def scores(self, q: np.ndarray, k: np.ndarray, *mask: np.ndarray) -> np.ndarray:
        """What softmax is given, by NumPy."""
        m, n = q.shape[2], k.shape[2]
        x = self.factor * (q.astype(np.float64) @ self.repeated(k).mT)
        if self.softcap:
            x = self.softcap * np.tanh(x / self.softcap)
        if self.mask_dtype == "bool":
            x = np.where(mask[0], x, self._hidden_score)
        elif mask:  # in float32 a mask of -1e9 absorbs the scores, which evens a hidden row
            x = (x + mask[0]).astype(np.float32).astype(np.float64)
        age = np.arange(m)[:, None] + (n - m if self.offset is None else self.offset) - np.arange(n)
        return np.where(((age < 0) & self.causal) | (age >= (self.window or inf)), -inf, x)

    @np.errstate(all="ignore")
    def shares(self, scores: np.ndarray) -> np.ndarray:
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-MAX_FLOAT))
        total = powers.sum(-1, keepdims=True)
        is_zero = {"empty": total == 0, "undefined": ~(total > 0), "none": False}[self.zero_rows]
        return np.where(is_zero, 0, powers / total)

    def repeated(self, heads: np.ndarray) -> np.ndarray:
        """`k` or `v`, with a head for each of `q`'s."""
        return heads.astype(np.float64).repeat(self.heads // self.kv_heads, axis=1)

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        q, k, v, *mask = arrays
        return self.shares(self.scores(q, k, *mask)) @ self.repeated(v)

    def multiply_adds(self, sizes: Mapping[str, int]) -> int:
        """For the pairs of a query and a key that positions do not hide."""
        batch, heads, m, d, n, d_v = (resolved(e, sizes) for e in (*self.q, *self.v[2:]))
        places = np.arange(m) + (n - m if self.offset is None else self.offset)
        stops = np.clip(places + 1, 0, n) if self.causal else np.full(m, n)
        starts = np.clip(places + 1 - self.window, 0, n) if self.window else 0
        return prod((batch, heads, int((stops - starts).sum()), d + d_v))

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """`q` is within ±4, which spreads the shares over two powers of ten."""
        q, *others = super().sample_inputs(rng, sizes)
        return [q * 4, *others]
