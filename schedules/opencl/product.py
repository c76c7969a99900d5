"""A work-item's tile of a matrix product: its sums, and how they reach the output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from tvm import ir, tirx

from tilewright.schedules.analysis import Factor, Stage
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.opencl.flat import Flat
from tilewright.schedules.opencl.kernel import Kernel
from tilewright.schedules.opencl.tiling import guarded, shapes
from tilewright.schedules.program import Window
from tilewright.schedules.tiles.dialect import Lane, broadcast, vector_type
from tilewright.schedules.tiles.epilogue import MAX_UNROLLED_NODES, finish
from tilewright.schedules.tiles.integers import all_of, divide, power_of_two, remainder, smaller
from tilewright.schedules.tiles.loops import Origin
from tilewright.schedules.tiles.site import Site
from tilewright.schedules.tiles.transfer import Reader
from tilewright.schedules.tiles.vectors import in_vectors

LANES = 4
"""Of a vector of sums, which are 32 bits wide."""


@dataclass(frozen=True)
class Lines:
    """`count` rows or columns from `first`, in runs of neighbours that start `pitch` apart."""

    first: Int
    count: int
    run: int
    pitch: int = 0

    def offset(self, i: Int) -> Int:
        return divide(i, self.run) * self.pitch + remainder(i, self.run)


def widened(kernel: Kernel, factor: Factor, dtype: str, value: ir.Expr) -> ir.Expr:
    """Stored elements of a factor, as terms of a sum of `dtype`."""
    wide = kernel.dialect.cast(value, dtype)
    return wide - factor.zero_point if factor.zero_point else wide


def factor_reader(kernel: Kernel, factor: Factor, dtype: str | None = None) -> Reader:
    """Missing elements count as zero. Without `dtype`, elements stay as they are stored."""
    convert = (lambda v: widened(kernel, factor, dtype, v)) if dtype else (lambda v: v)
    return Reader(kernel, factor.access.memory.dtype, factor.zero_point, convert)


class Sums:
    def __init__(self, kernel: Kernel, dtype: str, rows: int, columns: int) -> None:
        self._kernel, self.dtype, self._rows = kernel, dtype, rows
        self._lanes = min(power_of_two(columns), LANES)
        self._starts = range(0, columns, self._lanes)
        self._registers = {
            corner: kernel.register(vector_type(dtype, self._lanes))
            for corner in product(range(rows), self._starts)
        }
        self.registers = list(self._registers.values())
        for register in self.registers:
            register.set(tirx.const(0, dtype))

    def add(self, a: Callable[[int], ir.Expr], b: Callable[[Sequence[int]], ir.Expr]) -> None:
        """One step of the depth. `a` gives a row's element, and `b` a vector of some columns."""
        weights = {j: b(range(j, j + self._lanes)) for j in self._starts}
        for i in range(self._rows):
            element = self._kernel.bind(broadcast(a(i), self._lanes))
            for j, weight in weights.items():
                register = self._registers[i, j]
                total = tirx.BufferLoad(register.buffer, [0])
                register.set(self._kernel.dialect.multiply_add(element, weight, total))

    def cells(self) -> dict[tuple[int, int], Lane]:
        values = {corner: register.get() for corner, register in self._registers.items()}
        lanes = product(values.items(), range(self._lanes))
        return {(i, j + lane): (value, lane) for ((i, j), value), lane in lanes}


@dataclass(frozen=True)
class Results:
    """Finishes tiles of sums by a stage's formula, wherever they lie within the window."""

    problem: Contraction
    stage: Stage
    window: Window
    overlaps: bool = False
    """Whether the last run of columns was moved back to fit."""

    def store(self, site: Site, sums: Sums, rows: Lines, columns: Lines) -> None:
        kernel, axis, cells = site.nest, self.problem.columns, sums.cells()
        assert isinstance(kernel, Kernel)
        begin, end = self.window.span(axis)
        for j in range(0, columns.count, columns.run):
            start = kernel.bind(columns.first + columns.offset(j))
            with kernel.when(all_of([begin <= start, end > start])):
                for tile in shapes(kernel, axis, start, columns.run):
                    first = j + (columns.run - tile.size) * self.overlaps
                    lanes = [
                        [cells[i, first + column] for column in range(tile.size)]
                        for i in range(rows.count)
                    ]
                    self._store_rows(kernel, {**site.origin, axis: tile}, sums.dtype, rows, lanes)

    def _store_rows(
        self, kernel: Kernel, origin: Origin, dtype: str, rows: Lines, cells: list[list[Lane]]
    ) -> None:
        """A long formula is built once, in a loop over sums that wait in an array."""
        flat = Flat(self.problem.row_axes, [self.stage.output, *self.stage.reads])
        run = flat.run(min(rows.run & -rows.run, LANES))
        along = [{self.problem.columns: j} for j in range(len(cells[0]))]
        width = kernel.dialect.max_lanes(self.stage.output.memory.dtype)
        vectors = [(i, lanes) for i in range(run) for lanes in in_vectors(along, width)]

        def totals(first: int) -> list[ir.Expr]:
            return [
                kernel.pick(
                    [cells[first + i][(p or lanes[0])[self.problem.columns]] for p in lanes]
                )
                for i, lanes in vectors
            ]

        def finish_run(first: Int, values: list[ir.Expr]) -> None:
            row, (begin, end) = (
                kernel.bind(rows.first + rows.offset(first)),
                self.window.span(self.problem.rows),
            )
            margin = kernel.bind(smaller(row - begin, end - 1 - row))
            site = Site(kernel, {**origin, **flat.origin(kernel, row, run)})
            places = ([p and {**p, flat.inner: i} for p in lanes] for i, lanes in vectors)
            stage = guarded(self.stage, [({}, margin)])
            finish(site, stage, zip(places, values, strict=True), is_seeded=False)

        if rows.count == run or len(self.stage.value.nodes()) <= MAX_UNROLLED_NODES:
            for first in range(0, rows.count, run):
                finish_run(first, totals(first))
            return
        sizes = [len(lanes) for _, lanes in vectors]
        parked = [kernel.allocate(dtype, rows.count // run * size) for size in sizes]
        for number in range(rows.count // run):
            for memory, size, value in zip(parked, sizes, totals(number * run), strict=True):
                kernel.emit(
                    kernel.dialect.store(kernel, memory, kernel.index(number * size), value)
                )
        with kernel.loop("rows", 0, rows.count // run) as number:
            loads = zip(parked, sizes, strict=True)
            values = [kernel.dialect.load(kernel, m, number * size, size) for m, size in loads]
            finish_run(number * run, [kernel.bind(value) for value in values])
