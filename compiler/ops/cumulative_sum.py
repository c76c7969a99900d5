"""Running totals along an axis."""

from collections.abc import Mapping, Sequence
from math import sqrt

import numpy as np
from pydantic import StrictBool
from tvm import ir, te

from tilewright.artifact.sizes import highest
from tilewright.ir import Value, apply
from tilewright.ir.fields import FLOATS, MAX_SIZE
from tilewright.ir.stages import Store, Tensors, load, numbered, stage, stage_by_index
from tilewright.ops.base.reducing import reducer
from tilewright.ops.base.tensor import AxisOperator
from tilewright.ops.references import numeric


class CumulativeSum(AxisOperator):
    """Gives each element the sum of those up to it along an axis.

    Argument: `input`. `float16` is summed in `float32`, and `int32` wraps around. With `exact`,
    floats are added one by one, in order.
    """

    op = "cumulative_sum"
    computes = True
    dtypes = (*FLOATS, "int32", "int64")

    exclusive: StrictBool = False
    """Leaves each element out of its own sum, so the first sum is 0."""
    reverse: StrictBool = False
    """Sums from the end of the axis."""
    product: StrictBool = False
    """Multiplies instead, starting from 1."""

    def define(self, tensors: Tensors) -> Sequence[Store]:
        axes, wide = numbered(self.input), "float32" if self.dtype in FLOATS else self.dtype
        term = te.reduce_axis((0, self.input[self.position]), "term")

        combine = reducer("mul") if self.product else te.sum

        def total(*place: ir.Expr) -> ir.Expr:
            own, index = place[self.position], [*place]
            index[self.position] = term.var
            first, last = (own, term.var) if self.reverse else (term.var, own)
            is_counted = first < last if self.exclusive else first <= last
            return combine(tensors["input"](*index).astype(wide), term, where=is_counted)

        totals = stage_by_index(axes, total)
        return [Store(stage(axes, lambda at: load(totals, at).astype(self.dtype)))]

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        order = -1 if self.reverse else 1
        x = np.moveaxis(numeric.widened(arrays[0]), self.axis, 0)[::order]
        if self.exclusive:
            x = np.concatenate([np.full_like(x[:1], self.product), x[:-1]])
        return np.moveaxis(
            (np.cumprod if self.product else np.cumsum)(x, 0, x.dtype)[::order], 0, self.axis
        )

    @property
    def tolerance(self) -> float:
        """A running float32 sum rounds at each step, and those errors add up as a random walk."""
        walk = (
            2**-24 * sqrt(min(highest(self.input[self.position]), MAX_SIZE))
            if self.dtype in FLOATS
            else 0.0
        )
        return super().tolerance + walk

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Sums that do not cancel, and that stay within float16's range."""
        (x,) = super().sample_inputs(rng, sizes)
        if self.product and self.dtype in FLOATS:
            return [(1 + x / sqrt(max(x.shape[self.position], 4))).astype(x.dtype)]
        scale = min(2**15 / max(x.shape[self.position], 1), 1)
        return [((x + 0.5) * scale).astype(x.dtype) if self.dtype in FLOATS else x]


def cumulative_sum(
    x: Value, axis: int, exclusive: bool, reverse: bool, product: bool = False
) -> Value:
    keys = {"axis": axis, "exclusive": exclusive, "reverse": reverse, "product": product}
    return apply(CumulativeSum, x, **keys) if x.size else x
