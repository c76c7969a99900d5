"""ACL's packed layouts of a GEMM operand, shared by the reshape operators and GEMM's schedules."""

from dataclasses import dataclass

from tilewright.ir.stages import Index


@dataclass(frozen=True)
class Packing:
    """A matrix cut into zero-filled blocks of `p0` lines by `k0` steps of the depth.

    A line is a row of the LHS or a column of the RHS. Each packed row holds `group` tiles of `p0`
    lines (ACL's V0 or H0) over the whole depth.
    """

    depth: Index
    p0: int
    k0: int
    group: int
    interleave: bool
    depth_minor: bool
    """Whether a line's `k0` values are adjacent: a plain LHS, or a transposed RHS."""

    @classmethod
    def lhs(
        cls, k: Index, m0: int, k0: int, v0: int, interleave: bool, transpose: bool
    ) -> "Packing":
        return cls(k, m0, k0, v0, interleave, depth_minor=not transpose)

    @classmethod
    def rhs(
        cls, k: Index, n0: int, k0: int, h0: int, interleave: bool, transpose: bool
    ) -> "Packing":
        return cls(k, n0, k0, h0, interleave, depth_minor=transpose)

    @property
    def blocks(self) -> Index:
        """Blocks along the depth."""
        return (self.depth + (self.k0 - 1)) // self.k0

    @property
    def row_lines(self) -> int:
        return self.p0 * self.group

    @property
    def row_length(self) -> Index:
        return self.blocks * self.k0 * self.row_lines

    def size(self, lines: Index) -> Index:
        """Elements in the packed form of so many lines."""
        return (lines + self.row_lines - 1) // self.row_lines * self.row_length

    def column(self, block: Index, tile: Index, line: Index, step: Index) -> Index:
        """Where a packed row keeps depth `block * k0 + step` of line `tile * p0 + line`."""
        outer, inner, width = (line, step, self.k0) if self.depth_minor else (step, line, self.p0)
        start = block * (self.k0 * self.row_lines) + inner
        if self.interleave:
            return start + (outer * self.group + tile) * width
        return start + tile * (self.p0 * self.k0) + outer * width
