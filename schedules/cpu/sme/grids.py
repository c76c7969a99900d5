"""Loops over a product in grids of ZA's tiles, and over the rows of a grid's results.

At other vector lengths than 512 bits, a grid is its first tile alone.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tvm import ir, tirx

from tilewright.schedules.analysis import Int
from tilewright.schedules.builder.integers import ceil_divide, power_of_two
from tilewright.schedules.cpu.sme.microkernel import Grid, Lines, multiply, multiply_one_tile
from tilewright.schedules.cpu.sme.streaming import viewed
from tilewright.schedules.cpu.sme.za import SIDE, TILES, ZaBuilder

GRIDS = {"2x2": 2, "1x4": 4, "4x1": 1}
"""The values of the key `grid`, each with its panels of B."""

_TAIL_UNROLL = 4  # a short grid runs once for each block of columns, so its code is kept short


def grid_for(columns: int) -> Grid:
    """The tallest one for so many columns."""
    panels = ceil_divide(columns, SIDE)
    return Grid(TILES // power_of_two(panels), panels)


@dataclass(frozen=True)
class GridLoops:
    ib: ZaBuilder
    grid: Grid
    unroll: int
    m: int | None = None
    """All the rows, if their number is known."""

    def columns(self, count: Int) -> Iterator[tuple[Int, Int]]:
        """Yields each part's first column, and their number."""
        return self.ib.parts("columns", count, self._span(self.grid.width))

    def rows(self, count: Int) -> Iterator[tuple[Int, Int]]:
        return self.ib.parts("rows", count, self._span(self.grid.rows))

    def _span(self, tiles: int) -> ir.Expr:
        return tirx.Select(self.ib.is_512_bits, self.ib.index(SIDE * tiles), self.ib.side)

    def multiply(
        self,
        a: Lines,
        b: Lines,
        words: Int,
        row_count: Int,
        start: Callable[[Grid], None] = lambda _grid: None,
    ) -> None:
        """Leaves the sums in ZA. `start` adds their initial values to the tiles that are used."""
        ib = self.ib
        ib.zero()
        for is_512_bits in ib.either(ib.is_512_bits):
            if not is_512_bits:
                start(replace(self.grid, rows=1, columns=1))
                multiply_one_tile(ib, self.grid, a, b, words)
                continue
            for grid, unroll in self._lowest(row_count):
                start(grid)
                multiply(ib, grid, a, b, words, unroll)

    def _lowest(self, row_count: Int) -> Iterator[tuple[Grid, int]]:
        """Branches to the lowest grid that has the rows, and gives how far to unroll its loop."""
        grid, heights = self.grid, {*range(1, self.grid.rows + 1)}
        if self.m is not None:
            whole, tail = divmod(ceil_divide(self.m, SIDE), grid.rows)
            heights &= {grid.rows * bool(whole), tail}

        def branches(height: int, *lower: int) -> Iterator[int]:
            for is_needed in self.ib.either(not lower or row_count > SIDE * lower[0]):
                yield from [height] if is_needed else branches(*lower)

        for height in branches(*sorted(heights, reverse=True)):
            unroll = self.unroll if height == max(heights) else min(self.unroll, _TAIL_UNROLL)
            yield replace(grid, rows=height), unroll

    def results(self, row_count: Int, dtype: str) -> Iterator[tuple[Int, ir.Expr]]:
        """Loops over the rows. Yields each one's number, and its sums across the grid."""
        ib, grid = self.ib, self.grid
        for i, first, rows in ib.tiles_of("rows", row_count, grid.rows):
            with ib.loop("row", 0, rows) as row:
                sums = ib.read_row(row * TILES + grid.tile(i, 0), grid.width)
                yield first + row, ib.bind(viewed(sums, dtype))
