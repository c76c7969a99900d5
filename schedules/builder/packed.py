"""Addresses the blocks of a matrix that is packed in one of ACL's layouts."""

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.ir.dim import known
from tilewright.ops.base.packing import Packing
from tilewright.schedules.analysis import Int, Memory
from tilewright.schedules.builder.integers import divide, remainder
from tilewright.schedules.builder.patch import Element, Row

Block = Callable[[int, int], Element | None]
"""The element of a matrix at (line, k) from a block's corner, if there is one."""


@dataclass(frozen=True)
class PackedMatrix:
    memory: Memory
    packing: Packing
    start: Int = 0

    def block(self, line: Int, k: Int, is_whole_tile: bool = True, blocks: int = 1) -> Block:
        """`blocks` blocks, from a multiple of k0 and, if `is_whole_tile`, a multiple of p0."""
        packing = self.packing
        tile, within = divide(line, packing.p0), 0 if is_whole_tile else remainder(line, packing.p0)
        column = packing.column(divide(k, packing.k0), remainder(tile, packing.group), within, 0)
        row = Row(
            self.memory, self.start + divide(tile, packing.group) * packing.row_length + column
        )

        def element(p: int, dk: int) -> Element | None:
            block, step = divmod(dk, packing.k0)
            is_inside = p < packing.p0 and block < blocks
            return Element(row, known(packing.column(block, 0, p, step))) if is_inside else None

        return element
