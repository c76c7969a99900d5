"""ACL's packed layouts of a GEMM's operands, as operators."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, StrictBool, StrictInt
from tvm import ir

from tilewright.ir import Dim, TensorType
from tilewright.ir.dim import scaled
from tilewright.ir.fields import Count, Extent, Step
from tilewright.ir.operator import Operator
from tilewright.ir.stages import At, Store, Tensors, by_name, guarded, stage
from tilewright.ops.base.packing import Packing
from tilewright.ops.references import numeric

MAX_BLOCK = 256
"""Far more than a register tile holds. ACL stops at 16."""
BlockSide = Annotated[StrictInt, Field(ge=1, le=MAX_BLOCK)]


class GemmReshape(Operator):
    lines_first: ClassVar[bool]
    """Whether the matrix is [lines, depth] rather than [depth, lines]."""

    k: Count
    """The depth: the length of the GEMM's sums."""
    k0: BlockSide
    """Depth of a block."""
    interleave: StrictBool = False
    """Whether the blocks that share a packed row take turns, one of their rows at a time."""
    transpose: StrictBool = False
    """Whether each block is transposed."""
    batch: Extent | None = None
    """Puts an axis of this size in front of both tensors. A name makes it a run-time size."""

    @abstractmethod
    def lines(self) -> Dim: ...

    @abstractmethod
    def packing(self) -> Packing: ...

    def _type(self, name: str, *shape: Dim) -> TensorType:
        batch = () if self.batch is None else (self.batch,)
        return TensorType(name, (*batch, *shape), self.dtype)

    def inputs(self) -> tuple[TensorType, ...]:
        if self.lines_first:
            return (self._type("a", self.lines(), self.k),)
        return (self._type("b", self.k, self.lines()),)

    def output(self) -> TensorType:
        rows = scaled(self.lines(), over=self.packing().row_lines)
        return self._type("output", rows, self.packing().row_length)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        packing, matrix, lines = self.packing(), tensors[self.inputs()[0].name], self.lines()
        *batch, rows, _ = tensors["output"].shape
        outer, inner = ("line", "step") if packing.depth_minor else ("step", "line")
        order = (outer, "tile", inner) if self.interleave else ("tile", outer, inner)
        extents = {"tile": packing.group, "line": packing.p0, "step": packing.k0}
        axes = dict(zip(["batch"], batch, strict=False)) | {"row": rows, "block": packing.blocks}
        axes |= {name: extents[name] for name in order}

        def leading(at: At) -> list[ir.Expr]:
            return [at.batch] if batch else []

        def element(at: At) -> ir.Expr:
            line = (at.row * packing.group + at.tile) * packing.p0 + at.line
            depth = at.block * packing.k0 + at.step
            inside = [depth < self.k] if self.k % packing.k0 else []
            if not isinstance(lines, int) or lines % packing.row_lines:
                inside.append(line < matrix.shape[-2 if self.lines_first else -1])
            index = (line, depth) if self.lines_first else (depth, line)
            return guarded(inside, matrix(*leading(at), *index), 0)

        def place(at: At) -> Sequence[ir.Expr]:
            return *leading(at), at.row, packing.column(at.block, at.tile, at.line, at.step)

        return [Store(stage(axes, element), by_name(axes, place))]

    def _packed(self, matrix: np.ndarray, block: tuple[int, int], group: int) -> np.ndarray:
        """The reference: cuts the matrix into blocks of that shape, and lays them end to end."""
        depth_axis = -1 if self.lines_first else -2
        whole = np.multiply(block, (group, 1) if self.lines_first else (1, group))
        batch, margins = matrix.shape[:-2], [(0, n) for n in -np.array(matrix.shape[-2:]) % whole]
        padded = np.pad(matrix, [(0, 0)] * len(batch) + margins)
        # r: packed row, t: block within it, d: block along the depth, i and j: within a block.
        lines, depth = (-1, group), (padded.shape[depth_axis] // self.k0,)
        if self.lines_first:
            cut, names = padded.reshape(*batch, *lines, block[0], *depth, block[1]), "rtidj"
        else:
            cut, names = padded.reshape(*batch, *depth, block[0], *lines, block[1]), "dirtj"
        first, second = "ji" if self.transpose else "ij"
        order = f"{first}t{second}" if self.interleave else f"t{first}{second}"
        packed = np.einsum(f"...{names}->...rd{order}", cut)
        return numeric.widened(packed.reshape(*packed.shape[:-4], -1))


class GemmReshapeLhs(GemmReshape):
    """Packs a GEMM's left operand into ACL's layout: zero-filled blocks of `m0` by `k0`.

    Argument: `a` (`[m, k]`). The output is `[⌈m/(m0·v0)⌉, ⌈k/k0⌉·k0·m0·v0]`.
    """

    op = "gemm_reshape_lhs"
    lines_first = True

    m: Extent
    """Rows of `a`. A name makes it a run-time size."""
    m0: BlockSide
    """Rows of a block."""
    v0: Step = 1
    """How many blocks, one above the other, share a packed row."""

    def lines(self) -> Dim:
        return self.m

    def packing(self) -> Packing:
        return Packing.lhs(self.k, self.m0, self.k0, self.v0, self.interleave, self.transpose)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return self._packed(arrays[0], (self.m0, self.k0), self.v0)


class GemmReshapeRhs(GemmReshape):
    """Packs a GEMM's right operand into ACL's layout: zero-filled blocks of `k0` by `n0`.

    Argument: `b` (`[k, n]`). The output is `[⌈n/(n0·h0)⌉, ⌈k/k0⌉·k0·n0·h0]`.
    """

    op = "gemm_reshape_rhs"
    lines_first = False

    n: Count
    """Columns of `b`."""
    n0: BlockSide
    """Columns of a block."""
    h0: Step = 1
    """How many blocks, side by side, share a packed row."""

    def lines(self) -> Dim:
        return self.n

    def packing(self) -> Packing:
        return Packing.rhs(self.k, self.n0, self.k0, self.h0, self.interleave, self.transpose)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return self._packed(arrays[0], (self.k0, self.n0), self.h0)
