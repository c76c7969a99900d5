"""The loop nest of a matrix multiplication on a CPU: cache blocks around register tiles."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from tvm import ir, tirx

from tilewright.ops.packing import Packing
from tilewright.schedules.analysis import Memory
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.cpu.microkernel import Cell, Panel, Sums, Vectors, ones
from tilewright.schedules.cpu.operands import (
    PackedWeights,
    Panels,
    offset_at,
    plain_rows,
    plain_weights,
)
from tilewright.schedules.cpu.units import Unit
from tilewright.schedules.program import Function, Window
from tilewright.schedules.tiles.dialect import Lane
from tilewright.schedules.tiles.epilogue import finish
from tilewright.schedules.tiles.integers import Condition, all_of, itemsize
from tilewright.schedules.tiles.loops import Origin, Tile, blocks, nested, tiles
from tilewright.schedules.tiles.nest import Nest
from tilewright.schedules.tiles.packed import PackedMatrix
from tilewright.schedules.tiles.site import Lanes, Site
from tilewright.schedules.tiles.transfer import Writer
from tilewright.schedules.tiles.vectors import in_vectors

Span = tuple[Int, Int]


@dataclass(frozen=True)
class Tiling:
    m0: int
    n0: int
    k0: int
    mc: int
    """Rows that each tile of B meets in turn. With `m0`, a tile of A meets all of B's instead."""
    nc: int
    kc: int
    """Partial sums wait in the output between blocks of the depth. 0, as for `nc`, is one block."""


class Matmul:
    """Builds one function. `weights` is None to read B in place, `lhs` None to read A in place."""

    def __init__(
        self,
        nest: Nest,
        problem: Contraction,
        unit: Unit,
        tiling: Tiling,
        weights: PackedWeights | None,
        lhs: Packing | None,
    ) -> None:
        self._nest, self._problem, self._unit, self._tiling = nest, problem, unit, tiling
        self._weights, self._lhs = weights, lhs
        self._row = problem.row_axes[-1]
        self._scratch = Memory("scratch", unit.a.dtype)
        self._corner: Span = 0, 0  # the first row and depth of the block of A that is packed
        self._is_seeded = problem.stage.seed is not None and not unit.is_dot

    @property
    def scratch_bytes(self) -> int:
        size = self._lhs.size(self._tiling.mc) * self._problem.tap_count if self._lhs else 0
        return size * itemsize(self._scratch.dtype)

    def function(self, name: str, window: Window) -> Function:
        nest, problem = self._nest, self._problem
        for origin in nested(problem.outer, lambda axis: tiles(nest, axis, 1, window.span(axis))):
            self.multiply(origin, window.span(problem.rows), window.span(problem.columns))
        return nest.function(name)

    def multiply(self, origin: Origin, rows: Span, columns: Span) -> None:
        """Part of the product at one point of the outer axes."""
        nest, problem, tiling = self._nest, self._problem, self._tiling
        site = Site(nest, origin, problem.row_axes)
        build = self._rows_outside if tiling.mc == tiling.m0 else self._rows_inside
        for block in blocks(nest, problem.columns, tiling.nc, columns):
            for depth in blocks(nest, problem.depth, tiling.kc, (0, problem.k)):
                build(site, rows, block, depth)

    def _rows_outside(self, site: Site, rows: Span, columns: Span, depth: Span) -> None:
        for here in self._row_tiles(site, rows):
            self._corner = here.origin[self._row].start, depth[0]
            self._pack_rows(here, depth)
            row_terms = self._sum_rows(here, depth) if self._unit.b.zero_point else {}
            for tile in self._column_tiles(here, columns):
                self._tile(tile, depth, row_terms)

    def _rows_inside(self, site: Site, rows: Span, columns: Span, depth: Span) -> None:
        for block in blocks(self._nest, self._problem.rows, self._tiling.mc, rows):
            self._corner = block[0], depth[0]
            for here in self._row_tiles(site, block) if self._lhs else ():
                self._pack_rows(here, depth)
            for here in self._column_tiles(site, columns):
                for tile in self._row_tiles(here, block):
                    self._tile(tile, depth, {})

    def _row_tiles(self, site: Site, span: Span) -> Iterator[Site]:
        for tile in tiles(self._nest, self._problem.rows, self._tiling.m0, span):
            yield site.at({self._row: tile})

    def _column_tiles(self, site: Site, span: Span) -> Iterator[Site]:
        for tile in tiles(self._nest, self._problem.columns, self._tiling.n0, span):
            yield site.at({self._problem.columns: tile})

    def _taps(self, site: Site) -> Iterator[Site]:
        for tap in nested(self._problem.taps, lambda axis: tiles(self._nest, axis, 1)):
            yield site.at(tap)

    def _steps(self, depth: Span) -> Iterator[Tile]:
        return tiles(self._nest, self._problem.depth, self._tiling.k0, depth)

    def _plain_rows(self, site: Site) -> Panels:
        padding = self._weights.padding if self._weights else None
        return plain_rows(site, self._problem, self._unit, padding)

    def _packed_rows(self, site: Site, packing: Packing) -> Panels:
        index = ordinal(self._problem.taps) * packing.size(self._tiling.mc)
        matrix = PackedMatrix(self._scratch, packing, offset_at(site, self._scratch, index))
        rows, (top, left) = site.origin[self._row], self._corner
        line = 0 if rows.start is top else rows.start - top
        is_whole = rows.size == packing.p0 or self._problem.m is not None

        def panel(step: Tile) -> Panel:
            block = matrix.block(line, step.start - left, is_whole)
            return Panel(block, rows.size, packing.k0, self._unit.a, is_packed=True)

        return panel

    def _pack_rows(self, site: Site, depth: Span) -> None:
        if self._lhs is None:
            return
        for here in self._taps(site):
            source, destination = self._plain_rows(here), self._packed_rows(here, self._lhs)
            for step in self._steps(depth):
                source(step).copy_to(self._nest, destination(step))

    def _accumulate(
        self, site: Site, sums: Sums, depth: Span, b: Callable[[Site], Callable[[Tile], Vectors]]
    ) -> None:
        nest, operand = self._nest, self._unit.a
        is_converted = operand.shift or operand.dtype != operand.factor.access.memory.dtype
        preload = nest.dialect.picks_lanes_freely or bool(is_converted and not self._lhs)
        for here in self._taps(site):
            a = self._packed_rows(here, self._lhs) if self._lhs else self._plain_rows(here)
            weights = b(here)
            for step in self._steps(depth):
                vectors = a(step).vectors(nest, preload and not self._unit.is_dot)
                sums.step(vectors, weights(step), step.size)

    def _weight_vectors(self, site: Site) -> Callable[[Tile], Vectors]:
        if self._weights:
            panels = self._weights.panels(site)
        else:
            panels = plain_weights(site, self._problem, self._unit)
        is_transposed = self._problem.has_depth_minor_weights and not self._weights
        return lambda step: panels(step).vectors(
            self._nest, is_transposed and not self._unit.is_dot
        )

    def _sum_rows(self, site: Site, depth: Span) -> dict[int, Lane]:
        """`-b_zero_point * sum(a)` for each row."""
        nest, unit = self._nest, self._unit
        sums = Sums(nest, unit, site.origin[self._row].size, 1)
        sums.start()
        self._accumulate(site, sums, depth, lambda _site: lambda _step: ones(unit.b))
        return {
            i: (nest.bind(nest.pick([lane]) * -unit.b.zero_point), 0)
            for (i, _), lane in sums.lanes().items()
        }

    def _tile(self, site: Site, depth: Span, row_terms: dict[int, Lane]) -> None:
        nest, problem, stage = self._nest, self._problem, self._problem.stage
        rows, columns = site.origin[self._row].size, site.origin[problem.columns].size
        sums = Sums(nest, self._unit, rows, columns)
        for is_first in nest.either(_is_at(depth[0], 0)):
            first = partial(self._first, row_terms) if is_first else self._partial_sums
            sums.start(partial(first, site.at({})))
        self._accumulate(site, sums, depth, self._weight_vectors)

        where, width = sums.lanes(), nest.dialect.max_lanes(stage.output.memory.dtype)
        totals = []
        for i in range(rows):
            line = [{self._row: i, problem.columns: j} for j in range(columns)]
            for lanes in in_vectors(line, width):
                picked = [where[i, (point or line[-1])[problem.columns]] for point in lanes]
                totals.append((lanes, nest.pick(picked)))
        for is_last in nest.either(_is_at(depth[1], problem.k)):
            if is_last:
                finish(site.at({}), stage, totals, self._is_seeded, [self._row])
                continue
            writer = Writer(nest)
            for lanes, total in totals:
                writer.write(site.elements(stage.output, lanes), total)
            writer.flush()

    def _lanes(self, cells: Sequence[Cell | None]) -> Lanes:
        return [cell and {self._row: cell[0], self._problem.columns: cell[1]} for cell in cells]

    def _partial_sums(self, site: Site, cells: Sequence[Cell | None]) -> ir.Expr:
        return site.read(self._problem.stage.output, self._lanes(cells))

    def _first(
        self, row_terms: dict[int, Lane], site: Site, cells: Sequence[Cell | None]
    ) -> ir.Expr:
        """What a register's sums start from: the bias, and the terms for the zero points."""
        nest, seed, lanes = self._nest, self._problem.stage.seed, self._lanes(cells)
        terms = []
        if self._weights and self._weights.column_terms:
            terms.append(site.read(self._weights.column_terms, lanes))
        if row_terms:
            terms.append(nest.pick([row_terms[cell[0] if cell else 0] for cell in cells]))
        if self._is_seeded and seed:
            bias = seed.args[1].value
            terms.insert(
                0, site.read(bias, lanes) if terms else site.seed(bias, lanes, self._unit.dtype)
            )
        return reduce(tirx.Add, terms) if terms else tirx.const(0, self._unit.dtype)


def _is_at(position: Int, edge: int) -> Condition:
    return all_of([position <= edge, position >= edge])
