"""Reading a tensor at indices that another tensor holds."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, StrictInt
from tvm import ir, te, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.sizes import compared, either, resolved
from tilewright.ir import Dim, Shape, TensorType, ValueType
from tilewright.ir.conditions import Precondition, differ, equal_sizes, needed
from tilewright.ir.dim import expression
from tilewright.ir.fields import ALL_TYPES, MAX_RANK, AnyCase, Dimensions, fixed, refuse
from tilewright.ir.stages import Index, Store, Tensors, numbered, stage_by_index
from tilewright.ops.base.tensor import AxisOperator, TensorOperator
from tilewright.ops.references import numeric


class GatherOperator(TensorOperator):
    arguments = ("input", "indices")
    dtypes = ALL_TYPES

    indices: Dimensions
    """The indices' shape. A negative index counts from the end. One that is out of range is
    clamped, so it reads the first or the last element."""
    index_dtype: Annotated[Literal["int32", "int64"], AnyCase] = "int32"
    """The indices' type."""
    batch_axes: Annotated[StrictInt, Field(ge=0)] = 0
    """How many leading axes the input and the indices share."""

    @classmethod
    def infer(cls, types: Sequence[ValueType], **keys: object) -> Self:
        return super().infer(types, index_dtype=types[1].dtype, **keys)

    @abstractmethod
    def indexed_sizes(self) -> Shape:
        """The sizes of the axes that the indices choose along."""

    @abstractmethod
    def source(self, indices: te.Tensor, index: Sequence[Index]) -> Sequence[Index]:
        """The input's index for one of the output's."""

    def check_shapes(self, most_batch_axes: int) -> None:
        count = self.batch_axes
        if count > most_batch_axes:
            refuse("batch_axes", count, "that leaves nothing to index", f"0 to {most_batch_axes}")
        if any(map(differ, self.input[:count], self.indices[:count])):
            accepted = f"a shape that starts with {list(self.input[:count])}"
            refuse("indices", self.indices, f"batch_axes is {count}", accepted)
        if (rank := len(self.output_shape())) > MAX_RANK:
            refuse("indices", self.indices, f"the output has {rank} axes", f"at most {MAX_RANK}")

    def conditions(self) -> list[Precondition]:
        count = self.batch_axes
        is_unread = compared(prod(self.indices), "==", 0)
        filled = [
            replace(need, condition=condition)
            for size in self.indexed_sizes()
            for need in needed(size, ">=", 1)
            if (condition := either(is_unread, need.condition)) != 1
        ]
        return equal_sizes(self.input[:count], self.indices[:count]) + filled

    def inputs(self) -> tuple[TensorType, ...]:
        indices = TensorType("indices", self.indices, self.index_dtype)
        return TensorType("input", self.input, self.dtype), indices

    def define(self, tensors: Tensors) -> Sequence[Store]:
        def element(*index: ir.Expr) -> ir.Expr:
            own = index[: len(self.output_shape())]
            return tensors["input"](*self.source(tensors["indices"], own))

        return [Store(stage_by_index(numbered(tensors["output"].shape), element))]

    def bytes_moved(self, sizes: Mapping[str, int]) -> int:
        unread = max(resolved(prod(self.input) - prod(self.output_shape()), sizes), 0)
        return self.tensor_bytes(sizes) - unread * DTYPES[self.dtype].bytes

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        limits = np.array(self.at(sizes).indexed_sizes())
        indices = rng.integers(-limits, limits, self.inputs()[1].resolve(sizes)).astype(
            self.index_dtype
        )
        return [super().sample_inputs(rng, sizes)[0], indices]

    def in_range(self, indices: np.ndarray) -> np.ndarray:
        """For the references, as NumPy takes them."""
        limits = np.array(self.indexed_sizes())
        return np.clip(indices, -limits, limits - 1)


def position_of(index: ir.Expr, size: Dim, margin: int = 0) -> ir.Expr:
    """Counted from the front, and clamped to within `margin` of the axis. Clamping comes first, so
    that no sum overflows."""
    count = size if isinstance(size, int) else expression(size).astype(str(index.ty.dtype))
    clamped = te.min(te.max(index, -margin - count), count - (1 - margin))
    return tirx.Select(clamped < 0, clamped + count, clamped).astype("int32")


class Gather(GatherOperator, AxisOperator):
    """Takes slices along one axis, as `numpy.take` does. An embedding's look-up is axis 0.

    The indices' axes, less the batch axes, take that axis's place in the output.

    Arguments: `input`, `indices`.
    """

    op = "gather"
    takes_scalars = True

    axis: StrictInt = 0
    """The input's axis to index. Negative ones count from the end."""

    def check(self) -> None:
        super().check()
        self.check_shapes(min(self.position, len(self.indices)))

    def indexed_sizes(self) -> Shape:
        return (self.input[self.position],)

    def output_shape(self) -> Shape:
        axis = self.position
        return *self.input[:axis], *self.indices[self.batch_axes :], *self.input[axis + 1 :]

    def source(self, indices: te.Tensor, index: Sequence[Index]) -> Sequence[Index]:
        axis, end = self.position, self.position + len(self.indices) - self.batch_axes
        chosen = indices(*index[: self.batch_axes], *index[axis:end])
        return *index[:axis], position_of(chosen, self.input[axis]), *index[end:]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        count, indices = self.batch_axes, self.in_range(arrays[1])
        batches = np.ndindex(indices.shape[:count])
        taken = [arrays[0][at].take(indices[at], self.position - count) for at in batches]
        return numeric.widened(np.reshape(taken, self.output().resolve({})))


class GatherNd(GatherOperator):
    """Takes the slices whose leading indices lie along the last axis of `indices`.

    Without batch axes, `output[i, j] = input[*indices[i, j]]`. One element has shape `[1]`.

    Arguments: `input`, `indices`.
    """

    op = "gather_nd"

    def check(self) -> None:
        super().check()
        self.check_shapes(min(len(self.input), len(self.indices)) - 1)
        if self._depth() > (left := len(self.input) - self.batch_axes):
            reason = f"the input has {left} axes to index"
            refuse("indices", self.indices, reason, f"a last size of at most {left}")

    def _depth(self) -> int:
        return fixed("indices", self.indices, self.indices[-1], "the last")

    def indexed_sizes(self) -> Shape:
        return self.input[self.batch_axes :][: self._depth()]

    def output_shape(self) -> Shape:
        return *self.indices[:-1], *self.input[self.batch_axes + self._depth() :]

    def source(self, indices: te.Tensor, index: Sequence[Index]) -> Sequence[Index]:
        outer, inner = index[: len(self.indices) - 1], index[len(self.indices) - 1 :]
        sizes = enumerate(self.indexed_sizes())
        chosen = [position_of(indices(*outer, i), size) for i, size in sizes]
        return *index[: self.batch_axes], *chosen, *inner

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        batches = np.indices(arrays[1].shape[:-1], sparse=True)[: self.batch_axes]
        chosen = np.moveaxis(self.in_range(arrays[1]), -1, 0)
        return numeric.widened(np.atleast_1d(arrays[0][(*batches, *chosen)]))
