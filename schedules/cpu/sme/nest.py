"""The loop nest of a GEMM on SME: one function, which changes mode once.

```text
for each block of rows:                         # its panels stay in L2
    pack the block of A                         # lhs.py
    for columns by a grid's width:  for the block's rows by that grid's height:
        ZA = bias and zero-point terms
        ZA += A[rows] @ B[columns]              # microkernel.py
        C[rows, columns] = epilogue(ZA)         # epilogue.py
```

A narrow tail of the columns gets a taller grid, so that all four tiles stay at work.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from tvm import ir, tirx

from tilewright.schedules.analysis import Term
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.integers import ceil_divide, power_of_two, smaller
from tilewright.schedules.builder.loops import Span, Tile, blocks, loop_nest, tiles
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.mac import Mac
from tilewright.schedules.cpu.sme.epilogue import LineWriter, lies_along
from tilewright.schedules.cpu.sme.lhs import LhsPacker
from tilewright.schedules.cpu.sme.microkernel import Grid, Lines, multiply, multiply_one_tile
from tilewright.schedules.cpu.sme.panels import WeightPanels
from tilewright.schedules.cpu.sme.streaming import split, viewed
from tilewright.schedules.cpu.sme.za import SIDE, TILES, ZaBuilder
from tilewright.schedules.program import Function, Window
from tilewright.targets import Cpu

_TAIL_UNROLL = 4  # a short grid runs once for each block of columns, so its code is kept short


@dataclass(frozen=True)
class Blocking:
    columns: int
    """Panels of B in a grid."""
    unroll: int
    rows: int
    """In a block: a multiple of the tallest grid's."""


def grid_for(columns: int) -> Grid:
    """The tallest one for so many columns."""
    panels = ceil_divide(columns, SIDE)
    return Grid(TILES // power_of_two(panels), panels)


class SmeNest:
    def __init__(
        self, cpu: Cpu, problem: Contraction, mac: Mac, weights: WeightPanels, blocking: Blocking
    ) -> None:
        self._ib, self._problem, self._mac = ZaBuilder(cpu), problem, mac
        self._weights, self._blocking, self._row = weights, blocking, problem.row_axes[-1]
        self._is_transposed = not lies_along(problem.stage, [problem.columns])
        self.lhs = LhsPacker(self._ib, problem, mac, min(blocking.rows, problem.m or blocking.rows))
        bias = problem.stage.bias_add
        self._has_bias = bias is not None and _is_by_column(bias.args[1], problem)
        self._initial = [bias.args[1]] if bias and self._has_bias else []
        if weights.column_terms:
            self._initial.append(Term("read", "int32", value=weights.column_terms))

    def function(self, window: Window) -> Function:
        ib, problem, blocking = self._ib, self._problem, self._blocking
        with ib.streaming():
            for origin in loop_nest(ib, problem.outer, window=window):
                for rows in blocks(ib, problem.rows, blocking.rows, window.span(problem.rows)):
                    self.lhs.pack(Site(ib, origin), rows)
                    span = window.span(problem.columns)
                    for columns in tiles(ib, problem.columns, SIDE * blocking.columns, span):
                        self._multiply(Site(ib, origin, problem.row_axes), rows, columns)
        return ib.function("run")

    def _multiply(self, site: Site, rows: Span, columns: Tile) -> None:
        ib, problem = self._ib, self._problem
        grid = replace(grid_for(columns.size), is_transposed=self._is_transposed)
        height, width = (
            tirx.Select(ib.is_512_bits, ib.index(SIDE * count), ib.side)
            for count in (grid.rows, grid.width)
        )
        for column, column_count in ib.parts("columns", columns.size, width):
            b = Lines(self._weights.at(site), ib.bind(columns.start + column))
            here = site.at({problem.columns: Tile(b.first, range=columns.reach)})
            writer = LineWriter(ib, problem.columns, grid.width, column_count)
            initial = self._initial_values(here, writer)
            for line, row_count in ib.parts("rows", rows[1] - rows[0], height):
                a = Lines(self.lhs.panels, line)
                for is_512_bits in ib.either(ib.is_512_bits):
                    if not is_512_bits:
                        self._start(replace(grid, rows=1, columns=1), initial, line, row_count)
                        multiply_one_tile(ib, grid, a, b)
                        continue
                    for own, unroll in self._grids(grid, row_count):
                        self._start(own, initial, line, row_count)
                        multiply(ib, own, a, b, unroll)
                self._finish(here, grid, ib.bind(rows[0] + line), row_count, column_count)

    def _grids(self, grid: Grid, row_count: Int) -> Iterator[tuple[Grid, int]]:
        """Branches to the lowest grid that has the rows, and gives how far to unroll its loop."""
        m, heights = self._problem.m, {*range(1, grid.rows + 1)}
        if m is not None:
            whole, tail = divmod(ceil_divide(m, SIDE), grid.rows)
            heights &= {grid.rows * bool(whole), tail}

        def branches(height: int, *lower: int) -> Iterator[int]:
            for is_needed in self._ib.either(not lower or row_count > SIDE * lower[0]):
                yield from [height] if is_needed else branches(*lower)

        for height in branches(*sorted(heights, reverse=True)):
            unroll = self._blocking.unroll if height == max(heights) else _TAIL_UNROLL
            yield replace(grid, rows=height), unroll

    def _initial_values(self, site: Site, writer: LineWriter) -> list[ir.Expr]:
        """A register for each panel of B, or none if the sums start from 0."""
        backend = self._ib.backend
        values = [backend.cast(writer.value(site, t, {}), self._mac.dtype) for t in self._initial]
        return split(self._ib, reduce(backend.add, values)) if values else []

    def _start(self, grid: Grid, initial: list[ir.Expr], line: Int, row_count: Int) -> None:
        ib = self._ib
        ib.zero()
        for i, j in grid.cells() if initial else ():
            ib.add_to_each(grid.tile(i, j), initial[j], not grid.is_transposed)
        for i in range(grid.rows if self._mac.b.zero_point else 0):
            terms = self.lhs.row_terms(line + SIDE * i, smaller(row_count - SIDE * i, SIDE))
            for j in range(grid.columns):
                ib.add_to_each(grid.tile(i, j), terms, grid.is_transposed)

    def _finish(self, site: Site, grid: Grid, top: Int, row_count: Int, column_count: Int) -> None:
        ib, problem, stage = self._ib, self._problem, self._problem.stage

        def write(writer: LineWriter, here: Site, line: Int, tile: Int, width: int) -> None:
            total = ib.bind(viewed(ib.read_row(line * TILES + tile, width), self._mac.dtype))
            writer.write(here, stage, total, self._has_bias)

        for i, first, rows in ib.tiles_of("rows", row_count, grid.rows):
            if not grid.is_transposed:
                writer = LineWriter(ib, problem.columns, grid.width, column_count)
                writer.hoist(site.at({}), stage.value, problem.row_axes)
                with ib.loop("row", 0, rows) as row:
                    here = site.at({self._row: Tile(top + first + row, range=problem.rows.range)})
                    write(writer, here, row, grid.tile(i, 0), grid.width)
                continue
            writer, left = LineWriter(ib, self._row, 1, rows), site.origin[problem.columns]
            for j, start, columns in ib.tiles_of("columns", column_count, grid.columns):
                with ib.loop("column", 0, columns) as column:
                    place = replace(left, start=left.start + start + column)
                    here = site.at({self._row: Tile(top + first), problem.columns: place})
                    write(writer, here, column, grid.tile(i, j), 1)


def _is_by_column(term: Term, problem: Contraction) -> bool:
    reads, columns = term.leaves("read"), problem.columns
    is_plain = all(read.step(columns) in (0, 1) and not read.guards for read in reads)
    return is_plain and term.axes().isdisjoint(problem.row_axes)
