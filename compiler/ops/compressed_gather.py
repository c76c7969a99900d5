"""An embedding's look-up in weights that stay compressed."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Annotated, Any, Literal

import numpy as np
from tvm import ir

from tilewright.ir import Shape, TensorType
from tilewright.ir.fields import AnyCase, Extent
from tilewright.ir.stages import PER_WORD, At, Index, Store, Tensors, stage
from tilewright.ops.base.panels import PANEL_FLOATS, PanelOperator
from tilewright.ops.gather import position_of


class CompressedGather(PanelOperator):
    """Gives the floats of `m` columns of a `compressed_gemm`'s weights, as `[m, k]`. A tied
    embedding is so stored once.

    Arguments: `indices` (`[m]`), `b` and, if asked for, `b_scale` and `b_zero_point`. Indices are
    as for `gather`. `dtype` is the output's.
    """

    op = "compressed_gather"
    dtypes = PANEL_FLOATS

    m: Extent
    """How many indices there are."""
    index_dtype: Annotated[Literal["int32", "int64"], AnyCase] = "int32"
    """The indices' type."""

    @classmethod
    def shape_keys(cls, shapes: Sequence[Shape], keys: Mapping[str, Any]) -> dict[str, object]:
        return {"m": shapes[0][0]}

    def inputs(self) -> tuple[TensorType, ...]:
        return TensorType("indices", (self.m,), self.index_dtype), *self.weight_types()

    def output(self) -> TensorType:
        return TensorType("output", (self.m, self.k), self.dtype)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        per_word = PER_WORD[self.b_dtype]
        words = self.block_size // per_word
        axes = {"m": tensors["output"].shape[0], "block": self.blocks, "word": words}

        def element(at: At) -> ir.Expr:
            column = (position_of(tensors["indices"](at.m), self.n),)
            steps = self.steps(tensors, column, at.block, at.block * words + at.word, at.place)
            return self.scaled(steps, tensors, column, at.block).astype(self.dtype)

        def place(m: Index, block: Index, word: Index, within: Index) -> tuple[Index, Index]:
            return m, (block * words + word) * per_word + within

        where = (lambda *index: place(*index)[1] < self.k) if self.depth > self.k else None
        return [Store(stage(axes | {"place": per_word}, element), place, where)]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        given = {tensor.name: array for tensor, array in zip(self.inputs(), arrays, strict=True)}
        return self.decoded(given, np.clip(arrays[0], -self.n, self.n - 1))

    def bytes_moved(self, sizes: Mapping[str, int]) -> int:
        table = sum(tensor.nbytes(sizes) for tensor in self.weight_types())
        share = min(prod(self.inputs()[0].resolve(sizes)) / self.n, 1)
        return self.tensor_bytes(sizes) - int(table * (1 - share))

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        indices, *weights = super().sample_inputs(rng, sizes)
        return [rng.integers(-self.n, self.n, indices.shape).astype(indices.dtype), *weights]
