"""Weights as small as a file has them, in one layout that every target reads in place.

Columns lie in panels of 16. A panel has a row of 16 words for each step along K, so a vector of any
width is one load, and a word holds a dot product instruction's neighbours along K.
"""

from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StrictBool, StrictInt
from tvm import ir, tirx

from tilewright.ir import Shape, TensorType
from tilewright.ir.fields import FLOATS, AnyCase, Count, refuse
from tilewright.ir.operator import Operator
from tilewright.ir.stages import PANEL, PER_WORD, Index, Tensors

PANEL_FLOATS = ("float32", "float16")
USUAL_ZERO_POINTS = {"uint4": 8}
"""Where none is given. It is 0 for the other types."""
K_STEP = 16
"""K is padded to a multiple of this, and so are blocks."""


def in_panels(columns: np.ndarray) -> np.ndarray:
    """`[..., n, rows]` as `[..., ⌈n/16⌉, rows, 16]`, padded with zeros."""
    *batch, n, rows = columns.shape
    padded = np.pad(columns, [*[(0, 0)] * len(batch), (0, -n % PANEL), (0, 0)])
    return np.ascontiguousarray(padded.reshape(*batch, -1, PANEL, rows).mT)


class PanelOperator(Operator):
    computes = True

    n: Count
    """The weights' columns, or a table's entries."""
    k: Count
    """The length of each."""
    b_dtype: Annotated[Literal["uint4", "int8", "float16", "float32"], AnyCase] = "int8"
    """The weights' type. See [Panels](#panels) for their layout."""
    b_scale: Annotated[Literal["float32", "float16"], AnyCase] | None = None
    """The type of an argument `b_scale`, which has a scale for each block of each column."""
    b_zero_point: StrictBool = False
    """Adds an argument of `int8` zero points, laid out alike. Without it they are 0, or 8 for
    `uint4`."""
    block: Annotated[StrictInt, Field(ge=K_STEP, le=2**16, multiple_of=K_STEP)] | None = None
    """How many neighbours along k share a scale: a multiple of 16. The default is all."""

    def check(self) -> None:
        super().check()
        if self.b_dtype in FLOATS:
            for key in "b_scale", "b_zero_point":
                self.require_default(key, f"b_dtype is {self.b_dtype}")
        if self.b_scale is None:
            self.require_default("block", "there is no b_scale")

    def check_quant(self) -> None:
        if self.quant is not None:
            refuse("quant", self.quant.model_dump(), "scales are arguments here", "no quant")

    @property
    def block_size(self) -> int:
        return self.block or self.k + -self.k % K_STEP

    @property
    def blocks(self) -> int:
        return -(-self.k // self.block_size)

    @property
    def depth(self) -> int:
        """k, with its padding."""
        return self.blocks * self.block_size

    def weight_types(self, batch: Shape = ()) -> list[TensorType]:
        def panels(name: str, rows: int, dtype: str) -> TensorType:
            return TensorType(name, (*batch, -(-self.n // PANEL), rows, PANEL), dtype)

        word = self.b_dtype if self.b_dtype in FLOATS else "int32"
        types = [panels("b", self.depth // PER_WORD[self.b_dtype], word)]
        types += [panels("b_scale", self.blocks, self.b_scale)] if self.b_scale else []
        return types + [panels("b_zero_point", self.blocks, "int8")] * self.b_zero_point

    def steps(
        self, tensors: Tensors, column: tuple[Index, ...], block: Index, word: Index, place: Index
    ) -> ir.Expr:
        """An int32 weight less its zero point, or a float32. `place` is within the word."""
        stored = self.of_column(tensors, "b", column, word)
        if self.b_dtype in FLOATS:
            return stored.astype("float32")
        bits = 32 // PER_WORD[self.b_dtype]
        field = (stored >> tirx.Cast("int32", place * bits)) & (2**bits - 1)
        weight = (field ^ 128) - 128 if self.b_dtype == "int8" else field
        if self.b_zero_point:
            return weight - self.of_column(tensors, "b_zero_point", column, block).astype("int32")
        return weight - USUAL_ZERO_POINTS.get(self.b_dtype, 0)

    def scaled(
        self, value: ir.Expr, tensors: Tensors, column: tuple[Index, ...], block: Index
    ) -> ir.Expr:
        value = value.astype("float32")
        if not self.b_scale:
            return value
        return value * self.of_column(tensors, "b_scale", column, block).astype("float32")

    @staticmethod
    def of_column(tensors: Tensors, name: str, column: tuple[Index, ...], row: Index) -> ir.Expr:
        *batch, n = column
        return tensors[name](*batch, n // PANEL, row, n % PANEL)

    def decoded(self, arrays: Mapping[str, np.ndarray], columns: np.ndarray | slice) -> np.ndarray:
        """For the references: some of the columns, as `[..., columns, k]` in float64."""

        def plain(name: str) -> np.ndarray:
            chosen = np.arange(self.n)[columns]
            return np.ascontiguousarray(arrays[name].mT[..., chosen // PANEL, chosen % PANEL, :])

        # `verify` holds integers widened.
        weights = plain("b") if self.b_dtype in FLOATS else plain("b").astype(np.int32, copy=False)
        if self.b_dtype == "int8":
            weights = weights.view(np.int8)
        elif self.b_dtype == "uint4":
            pairs = weights.view(np.uint8)
            weights = np.stack([pairs % 16, pairs // 16], -1)
        outer = plain("b").shape[:-1]
        blocks = weights.reshape(*outer, self.blocks, self.block_size).astype(np.float64)
        usual = 8 * (self.b_dtype == "uint4")
        blocks -= plain("b_zero_point")[..., None] if self.b_zero_point else usual
        if self.b_scale:
            blocks *= plain("b_scale")[..., None]
        return blocks.reshape(*outer, -1)[..., : self.k]

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Words have any bits, and a scale brings weights to within ±1."""
        arrays, most = super().sample_inputs(rng, sizes), 8 if self.b_dtype == "uint4" else 128
        for place, (tensor, array) in enumerate(zip(self.inputs(), arrays, strict=True)):
            if tensor.name == "b" and self.b_dtype not in FLOATS:
                arrays[place] = rng.integers(-(2**31), 2**31, array.shape, np.int32)
            elif tensor.name == "b_scale":
                array /= most
            elif tensor.name == "b_zero_point" and self.b_dtype == "uint4":
                array &= 15
        return arrays
