"""The upper or lower triangle of matrices."""

from collections.abc import Sequence

import numpy as np
from pydantic import StrictBool
from tvm import ir, tirx

from tilewright.artifact.sizes import greater, highest, lesser
from tilewright.ir import Dim
from tilewright.ir.dim import known
from tilewright.ir.fields import ALL_TYPES, MAX_SIZE, Offset, refuse
from tilewright.ir.stages import Store, Tensors, numbered, stage_by_index
from tilewright.ops.base.tensor import TensorOperator
from tilewright.ops.references import numeric


class Triangle(TensorOperator):
    """Keeps one triangle of each matrix in the last two axes, and makes the rest zero.

    Argument: `input`.
    """

    op = "triangle"
    dtypes = ALL_TYPES

    upper: StrictBool = False
    """Keeps the diagonal and what is above it, rather than below."""
    diagonal: Offset = 0
    """How far that diagonal is above the main one."""

    def check(self) -> None:
        super().check()
        if len(self.input) < 2:
            refuse("input", self.input, "it holds no matrix", "two axes or more")

    def _diagonal(self) -> Dim:
        """All that lie beyond a corner keep the same elements."""
        rows, columns = (min(highest(side), MAX_SIZE) for side in self.input[-2:])
        return lesser(greater(self.diagonal, -rows), columns)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        zero = np.array(self.qparams("input").zero_point, self.dtype).item()

        def element(*index: ir.Expr) -> ir.Expr:
            height = index[-1] - index[-2]
            is_kept = height >= self._diagonal() if self.upper else height <= self._diagonal()
            return tirx.Select(is_kept, tensors["input"](*index), tirx.const(zero, self.dtype))

        return [Store(stage_by_index(numbered(self.input), element))]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        x, keep = numeric.widened(arrays[0]), np.triu if self.upper else np.tril
        is_kept = keep(np.ones(x.shape[-2:], bool), known(self._diagonal()))
        return np.where(is_kept, x, x.dtype.type(self.qparams("input").zero_point))
