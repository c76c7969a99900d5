"""Updating a copy of a tensor at indices that another tensor holds."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import StrictInt
from tvm import ir, te, tirx

from tilewright.artifact.sizes import surely
from tilewright.ir import Shape, TensorType, ValueType
from tilewright.ir.conditions import Precondition, needed
from tilewright.ir.dim import known
from tilewright.ir.fields import ALL_TYPES, FLOATS, AnyCase, Dimensions, refuse
from tilewright.ir.stages import Index, Store, Tensors, numbered, stage_by_index
from tilewright.ops.arithmetic import wrapping
from tilewright.ops.base.tensor import AxisOperator, TensorOperator
from tilewright.ops.gather import position_of
from tilewright.ops.references import numeric

Reduction = Literal["none", "add", "multiply", "minimum", "maximum"]
_COMBINERS = {"add": tirx.Add, "multiply": tirx.Mul, "minimum": tirx.Min, "maximum": tirx.Max}


class ScatterOperator(TensorOperator):
    arguments = ("input", "indices")
    dtypes = ALL_TYPES
    computes = True
    takes_epilogue = False

    indices: Dimensions
    """The indices' shape. A negative index counts from the end. An update whose index is out of
    range is skipped."""
    index_dtype: Annotated[Literal["int32", "int64"], AnyCase] = "int32"
    """The indices' type."""
    reduction: Annotated[Reduction, AnyCase] = "none"
    """How an update meets the element that is there. Updates are taken in order on every target,
    so with `none` the last one stays."""

    @classmethod
    def infer(cls, types: Sequence[ValueType], **keys: object) -> Self:
        return super().infer(types, index_dtype=types[1].dtype, **keys)

    @abstractmethod
    def updates_shape(self) -> Shape: ...

    @abstractmethod
    def indexed_sizes(self) -> Shape:
        """The sizes of the axes that the indices choose along."""

    @abstractmethod
    def chosen(self, indices: te.Tensor, index: Sequence[Index]) -> Sequence[ir.Expr]:
        """The indices that an element of the updates has, one for each of those axes."""

    @abstractmethod
    def place(self, index: Sequence[Index], chosen: Sequence[Index]) -> Sequence[Index]:
        """Where that element goes."""

    @abstractmethod
    def destinations(self, indices: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """For the reference: a mask of the updates that are in range, and NumPy's index of them."""

    def check(self) -> None:
        super().check()
        if self.dtype == "bool" or self.quant:
            self.require_default("reduction", "it is for floats and plain integers")
        if self.qparams("output") != self.qparams("input"):
            given = self.qparams("output").model_dump()
            refuse("quant.output", given, f"{self.op} only moves values", "quant.input's, or none")

    def inputs(self) -> tuple[TensorType, ...]:
        return (
            TensorType("input", self.input, self.dtype),
            TensorType("indices", self.indices, self.index_dtype),
            TensorType("updates", self.updates_shape() or (1,), self.dtype),
        )

    def define(self, tensors: Tensors) -> Sequence[Store]:
        sizes, rank = self.indexed_sizes(), len(self.updates_shape())

        def chosen(index: Sequence[Index]) -> list[ir.Expr]:
            pairs = zip(self.chosen(tensors["indices"], index[:rank]), sizes, strict=True)
            return [position_of(i, size, margin=1) for i, size in pairs]

        def is_inside(*index: Index) -> ir.Expr:
            pairs = zip(chosen(index), sizes, strict=True)
            return tirx.all(*(side for i, size in pairs for side in (i >= 0, i < size)))

        axes = {f"update{i}": size for i, size in enumerate(tensors["updates"].shape)}
        return [
            Store(stage_by_index(numbered(self.input), tensors["input"])),
            Store(
                stage_by_index(axes, tensors["updates"]),
                lambda *index: self.place(index[:rank], chosen(index)),
                is_inside,
                update=self._combined,
            ),
        ]

    def _combined(self, old: ir.Expr, new: ir.Expr) -> ir.Expr:
        if self.reduction == "none":
            return new
        if self.dtype in FLOATS:
            wide = old.astype("float32"), new.astype("float32")
            return _COMBINERS[self.reduction](*wide).astype(self.dtype)
        return getattr(wrapping, self.reduction, _COMBINERS[self.reduction])(old, new)

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        result, (is_inside, places) = arrays[0].copy(), self.destinations(arrays[1])
        updates = arrays[2].reshape([*map(known, self.updates_shape())])[is_inside]
        if self.reduction == "none":
            result[places] = updates
        else:
            getattr(np, self.reduction).at(result, places, updates)
        return numeric.widened(result)

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Some indices are just out of range, and some far."""
        x, _, updates = super().sample_inputs(rng, sizes)
        limits, ends = np.array(self.at(sizes).indexed_sizes()), np.iinfo(self.index_dtype)
        shape = self.inputs()[1].resolve(sizes)
        indices = rng.integers(-limits - 1, limits + 1, shape)
        far = rng.choice([ends.min, ends.max, ends.max // 2 + 1], shape)
        indices = np.where(rng.random(shape) < 0.05, far, indices)
        return [x, indices.astype(self.index_dtype), updates]


class Scatter(ScatterOperator, AxisOperator):
    """Copies the input, and updates elements along one axis, as `numpy.put_along_axis` does.

    Arguments: `input`, `indices`, and `updates` of the indices' shape.
    """

    op = "scatter"

    axis: StrictInt = 0
    """The input's axis to index. Negative ones count from the end."""

    def check(self) -> None:
        super().check()
        pairs = enumerate(zip(self.indices, self.input, strict=False))
        is_larger = any(axis != self.position and surely(a, ">", b) for axis, (a, b) in pairs)
        if is_larger or len(self.indices) != len(self.input):
            accepted = "as many axes, none larger but the indexed one"
            refuse("indices", self.indices, f"the input is {list(self.input)}", accepted)

    def conditions(self) -> list[Precondition]:
        pairs = enumerate(zip(self.indices, self.input, strict=True))
        return [n for axis, (a, b) in pairs if axis != self.position for n in needed(a, "<=", b)]

    def updates_shape(self) -> Shape:
        return self.indices

    def indexed_sizes(self) -> Shape:
        return (self.input[self.position],)

    def chosen(self, indices: te.Tensor, index: Sequence[Index]) -> Sequence[ir.Expr]:
        return [indices(*index)]

    def place(self, index: Sequence[Index], chosen: Sequence[Index]) -> Sequence[Index]:
        return *index[: self.position], *chosen, *index[self.position + 1 :]

    def destinations(self, indices: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        is_inside = (indices >= -self.input[self.axis]) & (indices < self.input[self.axis])
        places = [*is_inside.nonzero()]
        places[self.axis] = indices[is_inside]
        return is_inside, tuple(places)


class ScatterNd(ScatterOperator):
    """Copies the input, and updates the slices whose leading indices lie along the last axis of
    `indices`: `output[*indices[i, j]] = updates[i, j]`.

    Arguments: `input`, `indices`, `updates`. One element has shape `[1]`.
    """

    op = "scatter_nd"

    def check(self) -> None:
        super().check()
        if self.indices[-1] > (rank := len(self.input)):
            reason = f"the input has {rank} axes to index"
            refuse("indices", self.indices, reason, f"a last size of at most {rank}")

    def updates_shape(self) -> Shape:
        return *self.indices[:-1], *self.input[known(self.indices[-1]) :]

    def indexed_sizes(self) -> Shape:
        return self.input[: known(self.indices[-1])]

    def chosen(self, indices: te.Tensor, index: Sequence[Index]) -> Sequence[ir.Expr]:
        return [indices(*index[: len(self.indices) - 1], i) for i in range(known(self.indices[-1]))]

    def place(self, index: Sequence[Index], chosen: Sequence[Index]) -> Sequence[Index]:
        return *chosen, *index[len(self.indices) - 1 :]

    def destinations(self, indices: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        limits = np.array(self.indexed_sizes())
        is_inside = np.asarray(((indices >= -limits) & (indices < limits)).all(-1))
        return is_inside, tuple(indices[is_inside].T)
