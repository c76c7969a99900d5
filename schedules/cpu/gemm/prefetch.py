"""Fetches the next block of packed weights into L2 while this one is multiplied."""

from collections.abc import Iterator

from tvm import tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Int, Memory
from tilewright.schedules.builder.integers import (
    Condition,
    ceil_divide,
    divide,
    larger,
    remainder,
    round_up,
    smaller,
)
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Span, Tile
from tilewright.schedules.cpu.gemm.microkernel import Panel
from tilewright.schedules.cpu.gemm.packing import PackedWeights
from tilewright.targets.cpus import LINE_BYTES


def prefetch(ib: IRBuilder, memory: Memory, index: Int) -> None:
    """The element need not exist."""
    hints = (tirx.const(hint, "int32") for hint in (0, 2, 1))  # to be read, into L2, as data
    address = ib.address(memory, index)
    ib.emit(tirx.Evaluate(tirx.call_llvm_intrin("", "llvm.prefetch", address, *hints)))


class Prefetcher:
    """Without it, the first rows to meet a block wait for memory, which then idles for the others.

    Each iteration of a tile asks for part of the same one in the next block, and the `row_tiles`
    that share a block take different parts. `distance`, if given, is in elements to that block.
    Where a run-time M `may_be_few` rows, too few to fetch all the parts, tiles have a second form
    in which two fetch a whole block.
    """

    def __init__(
        self,
        weights: PackedWeights,
        m0: int,
        k0: int,
        row_tiles: int,
        distance: Int | None = None,
        may_be_few: bool = False,
    ) -> None:
        self._problem, self._packing = weights.problem, weights.packing
        self._m0, self._distance = m0, distance
        self._line = LINE_BYTES // DTYPES[weights.dtype].bytes
        self._lines = ceil_divide(k0 * weights.packing.p0, self._line)
        self._count = self._usual_count = ceil_divide(self._lines, row_tiles)
        self._few_count = ceil_divide(self._lines, 2) if may_be_few else self._count
        self._ahead: Int = 0

    def forms(
        self, ib: IRBuilder, rows: Tile, columns: Span, k_span: Span | None
    ) -> Iterator[None]:
        """Starts these rows on a block, in a branch for each form of their tile."""
        is_few: Condition = True  # a tail runs once, so its prefetches cost little
        if self._few_count != self._usual_count and rows.size == self._m0:
            parts = ceil_divide(self._lines, self._usual_count)
            is_few = self._problem.rows.extent < (parts + 1) * self._m0  # tails may share a tile
        for takes_more in ib.either(is_few):
            self._count = self._few_count if takes_more else self._usual_count
            self._start(ib, rows, columns, k_span)
            yield

    def _start(self, ib: IRBuilder, rows: Tile, columns: Span, k_span: Span | None) -> None:
        """`k_span` is given if the next block along K comes next."""
        distance = self._to_next(columns, k_span) if self._distance is None else self._distance
        part = remainder(divide(rows.start, self._m0), ceil_divide(self._lines, self._count))
        self._ahead = ib.bind(distance + part * (self._count * self._line))

    def fetch(self, ib: IRBuilder, panel: Panel) -> None:
        first = panel.block(0, 0)
        assert first is not None
        for line in range(self._count):
            index = first.row.base + first.column + self._ahead + line * self._line
            prefetch(ib, first.row.memory, index)

    def _to_next(self, columns: Span, k_span: Span | None) -> Int:
        packing, problem = self._packing, self._problem
        width = smaller(columns[1] - columns[0], round_up(problem.n, packing.p0) - columns[1])
        across = divide(width, packing.p0) * packing.row_length
        if k_span is None or (isinstance(k_span[1], int) and k_span[1] == problem.k):
            return across
        down, back = (k_span[1] - k_span[0]) * packing.p0, k_span[0] * packing.p0
        return tirx.Select(k_span[1] < problem.k, down, larger(across - back, 0))
