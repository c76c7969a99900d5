"""Operators whose output is their input seen another way, which inside a model costs nothing."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from tilewright.ir import Dim, View
from tilewright.ir.fields import ALL_TYPES
from tilewright.ir.stages import Index, Store, Tensors, numbered, stage_by_index
from tilewright.ops.base.tensor import TensorOperator
from tilewright.ops.references import numeric


class ViewOperator(TensorOperator):
    dtypes = ALL_TYPES

    @abstractmethod
    def source(self, index: Sequence[Index]) -> Sequence[Index]:
        """The input's index for one of the output's. It is affine, unless `view` is overridden."""

    @abstractmethod
    def viewed(self, *arrays: np.ndarray) -> np.ndarray:
        """The result as a NumPy view, which is its reference too."""

    def view(self, of: View) -> View | None:
        """The output's view, given the input's, if there is one."""

        def offset(index: Sequence[int]) -> Dim:
            return sum(i * s for i, s in zip(self.source(index), of.strides, strict=True))

        axes = range(len(self.output_shape()))
        first = offset([0 for _ in axes])
        strides = tuple(offset([int(a == axis) for a in axes]) - first for axis in axes)
        return View(strides, of.offset + first)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        axes = numbered(self.output_shape())
        return [Store(stage_by_index(axes, lambda *index: tensors["input"](*self.source(index))))]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return numeric.widened(self.viewed(*arrays))
