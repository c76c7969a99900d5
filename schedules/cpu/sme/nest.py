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

from dataclasses import dataclass, replace
from functools import partial, reduce

from tvm import ir

from tilewright.schedules.analysis import Int, Term
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.extents import least
from tilewright.schedules.builder.integers import Condition, all_of, smaller
from tilewright.schedules.builder.loops import Span, Tile, blocks, loop_nest, tiles
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.mac import Mac
from tilewright.schedules.cpu.sme.epilogue import LineWriter, lies_along
from tilewright.schedules.cpu.sme.grids import GridLoops, grid_for
from tilewright.schedules.cpu.sme.lhs import LhsPacker
from tilewright.schedules.cpu.sme.microkernel import Grid, Lines
from tilewright.schedules.cpu.sme.panels import WeightPanels
from tilewright.schedules.cpu.sme.single_row import GROUP, row_sums, suits_single_row
from tilewright.schedules.cpu.sme.streaming import joined, split, viewed
from tilewright.schedules.cpu.sme.za import SIDE, TILES, ZaBuilder
from tilewright.schedules.program import Program, Window
from tilewright.targets import Cpu


@dataclass(frozen=True)
class Blocking:
    columns: int
    """Panels of B in a grid."""
    unroll: int
    rows: int
    """In a block: a multiple of the tallest grid's."""


class SmeNest:
    def __init__(
        self, cpu: Cpu, problem: Contraction, mac: Mac, weights: WeightPanels, blocking: Blocking
    ) -> None:
        self._ib, self._problem, self._mac = ZaBuilder(cpu), problem, mac
        self._weights, self._blocking, self._row = weights, blocking, problem.row_axes[-1]
        self._is_transposed = not lies_along(problem.stage, [problem.columns])
        bias = problem.stage.bias_add
        self._has_bias = bias is not None and _is_by_column(bias.args[1], problem)
        self._initial = [bias.args[1]] if bias and self._has_bias else []
        if weights.column_terms:
            self._initial.append(Term("read", "int32", value=weights.column_terms))

    def program(self, window: Window) -> Program:
        ib, problem = self._ib, self._problem
        with ib.streaming():
            for is_single in ib.either(self._is_single_row()):
                for origin in loop_nest(ib, problem.outer, window=window):
                    build = self._single_row if is_single else self._blocks
                    build(Site(ib, origin, problem.row_axes), window)
        return Program(window, (ib.function("run"),), scratch_bytes=ib.scratch_bytes)

    def _is_single_row(self) -> Condition:
        rows = self._problem.rows
        if self._is_transposed or not suits_single_row(self._problem, self._ib.backend.cpu):
            return False
        return all_of(
            [least(rows.extent) <= 1 and self._ib.index(rows.extent).equal(1), self._ib.is_512_bits]
        )

    def _single_row(self, site: Site, window: Window) -> None:
        ib, problem, mac = self._ib, self._problem, self._mac
        begin, end = window.span(problem.columns)
        for column, count in ib.parts("columns", end - begin, ib.index(GROUP * SIDE)):
            here = site.at({problem.columns: Tile(ib.bind(begin + column)), self._row: Tile.at(0)})
            b = Lines(self._weights.at(site), here.origin[problem.columns].start)
            writer = LineWriter(ib, problem.columns, GROUP, count)
            total = row_sums(Site(ib, site.origin), problem, mac, b, count)
            if initial := self._initial_values(here, writer):
                total = ib.bind(ib.backend.add(total, joined(initial)))
            writer.write(here, problem.stage, total, self._has_bias)

    def _blocks(self, site: Site, window: Window) -> None:
        ib, problem, blocking = self._ib, self._problem, self._blocking
        lhs = LhsPacker(ib, problem, self._mac, min(blocking.rows, problem.rows.longest))
        for rows in blocks(ib, problem.rows, blocking.rows, window.span(problem.rows)):
            lhs.pack(Site(ib, site.origin), rows)
            span = window.span(problem.columns)
            for columns in tiles(ib, problem.columns, SIDE * blocking.columns, span):
                self._multiply(site.at({}), lhs, rows, columns)

    def _multiply(self, site: Site, lhs: LhsPacker, rows: Span, columns: Tile) -> None:
        ib, problem = self._ib, self._problem
        grid = replace(grid_for(columns.size), is_transposed=self._is_transposed)
        loops = GridLoops(ib, grid, self._blocking.unroll, problem.m)
        for column, column_count in loops.columns(columns.size):
            b = Lines(self._weights.at(site), ib.bind(columns.start + column))
            here = site.at({problem.columns: Tile(b.first, range=columns.reach)})
            writer = LineWriter(ib, problem.columns, grid.width, column_count)
            initial = self._initial_values(here, writer)
            for line, row_count in loops.rows(rows[1] - rows[0]):
                start = partial(self._start, lhs, initial, line, row_count)
                loops.multiply(Lines(lhs.panels, line), b, lhs.panels.words, row_count, start)
                finish = self._finish_columns if grid.is_transposed else self._finish_rows
                finish(here, loops, ib.bind(rows[0] + line), row_count, column_count)

    def _initial_values(self, site: Site, writer: LineWriter) -> list[ir.Expr]:
        """A register for each panel of B, or none if the sums start from 0."""
        backend = self._ib.backend
        values = [backend.cast(writer.value(site, t, {}), self._mac.dtype) for t in self._initial]
        return split(self._ib, reduce(backend.add, values)) if values else []

    def _start(
        self, lhs: LhsPacker, initial: list[ir.Expr], line: Int, row_count: Int, grid: Grid
    ) -> None:
        ib = self._ib
        for i, j in grid.cells() if initial else ():
            ib.add_to_each(grid.tile(i, j), initial[j], not grid.is_transposed)
        for i in range(grid.rows if self._mac.b.zero_point else 0):
            terms = lhs.row_terms(line + SIDE * i, smaller(row_count - SIDE * i, SIDE))
            for j in range(grid.columns):
                ib.add_to_each(grid.tile(i, j), terms, grid.is_transposed)

    def _finish_rows(
        self, site: Site, loops: GridLoops, top: Int, row_count: Int, count: Int
    ) -> None:
        problem = self._problem
        writer = LineWriter(self._ib, problem.columns, loops.grid.width, count)
        writer.hoist(site.at({}), problem.stage.value, problem.row_axes)
        for row, total in loops.results(row_count, self._mac.dtype):
            here = site.at({self._row: Tile(top + row, range=problem.rows.range)})
            writer.write(here, problem.stage, total, self._has_bias)

    def _finish_columns(
        self, site: Site, loops: GridLoops, top: Int, row_count: Int, count: Int
    ) -> None:
        ib, problem, grid = self._ib, self._problem, loops.grid
        left = site.origin[problem.columns]
        for i, first, rows in ib.tiles_of("rows", row_count, grid.rows):
            writer = LineWriter(ib, self._row, 1, rows)
            for j, start, columns in ib.tiles_of("columns", count, grid.columns):
                with ib.loop("column", 0, columns) as column:
                    place = replace(left, start=left.start + start + column)
                    here = site.at({self._row: Tile(top + first), problem.columns: place})
                    total = viewed(
                        ib.read_row(column * TILES + grid.tile(i, j), 1), self._mac.dtype
                    )
                    writer.write(here, problem.stage, ib.bind(total), self._has_bias)


def _is_by_column(term: Term, problem: Contraction) -> bool:
    reads, columns = term.leaves("read"), problem.columns
    is_plain = all(read.step(columns) in (0, 1) and not read.guards for read in reads)
    return is_plain and term.axes().isdisjoint(problem.row_axes)
