"""What a register tile does in one segment of K.

```text
for some vectors of columns at a time:
    sums = the coefficient that they start from
    for each step:  sums += a word of each staged row · the columns' words
    totals += sums * a's scale * b's scale              # without scales, the sums are the totals
```
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from tvm import ir, tirx

from tilewright.ir.stages import PANEL
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.builder.backend import broadcast, wrapped
from tilewright.schedules.builder.ir_builder import Register
from tilewright.schedules.builder.loops import Tile
from tilewright.schedules.builder.patch import Element
from tilewright.schedules.builder.transfer import Reader
from tilewright.schedules.cpu.backend.base import filled_like
from tilewright.schedules.cpu.panels.dots import Operands, seen_as
from tilewright.schedules.cpu.panels.staging import ADDEND, ROUNDER_BITS, SCALE, START, StagedRows

Cell = tuple[int, int]
"""An accumulator of a tile: its group of rows, and its group of columns."""


class Weights(NamedTuple):
    """A segment of a panel."""

    operands: Callable[[int, int], Operands]
    """By unit, and by vector of columns."""
    parameters: Callable[[int], tuple[ir.Expr | None, ir.Expr | None]]
    """The scales and the int32 zero points of a group of columns, in an accumulator's lanes."""


class Segment:
    def __init__(self, a: StagedRows, tile: Tile, number: Int, weights: Weights) -> None:
        """`tile` counts groups of staged rows."""
        self.ib, self.a, self.dot = a.ib, a, a.dot
        self.tile, self.number, self.weights = tile, number, cache(weights.operands)
        self.steps = a.segment // a.dot.step
        self.holds_a = self.ib.backend.multiplies_by_lane and not self.dot.run
        self._around = a.words.around(tile.start, number * self.steps)
        self._reader = Reader(self.ib, a.words.memory.dtype)
        self._parameters, self._held = cache(weights.parameters), cache(self._coefficient)
        # NEON has too few registers left to hold coefficients, and loads are free there.
        self._fetch = self._coefficient if self.ib.backend.hides_loads else self._held
        if self.holds_a:
            places = product(range(tile.size), range(self.steps), range(self.dot.rows**2))
            self._reader.preload(self._around(*place) for place in places)

    def add_to(self, registers: Mapping[Cell, Register]) -> None:
        totals = {cell: register.get() for cell, register in registers.items()}

        def results() -> Iterator[tuple[Cell, ir.Expr]]:
            for cells in self._groups():
                if self.a.is_scaled:
                    scaled = {c: self._scaled(c, x) for c, x in self._started_sums(cells).items()}
                    yield from ((c, self._added(c, x, totals[c])) for c, x in scaled.items())
                else:
                    yield from self._sums({cell: totals[cell] for cell in cells}).items()

        for cell, total in dict(self.ib.backend.interleaved(self.ib, results())).items():
            registers[cell].set(total)

    def add_in_memory(self, firsts: Mapping[Cell, Element]) -> None:
        ib = self.ib
        for cell, value in self._started_sums([*firsts]).items():
            (row, column), scaled = firsts[cell], self._scaled(cell, value)
            total = ib.load(row.memory, row.base + column, self.dot.lanes)
            ib.store(row.memory, row.base + column, self._added(cell, scaled, total))

    def _groups(self) -> list[list[Cell]]:
        """Where A stays in registers, one accumulator for each row leaves room for the totals."""
        groups, places = range(self.tile.size), range(PANEL * self.dot.rows // self.dot.lanes)
        if self.a.is_scaled and self.holds_a and len(groups) * len(places) > 12:
            return [[(group, place) for group in groups] for place in places]
        return [[*product(groups, places)]]

    def _sums(self, starts: Mapping[Cell, ir.Expr | None]) -> dict[Cell, ir.Expr]:
        ib, dot = self.ib, self.dot
        sums = {cell: start for cell, start in starts.items() if start is not None}
        runs: dict[Cell, ir.Expr] = {}
        order = [*product(range(self.steps), starts)]
        if dot.has_starts:  # short runs are finished row by row, so that few are open at a time
            order.sort(key=lambda pair: (pair[0] // dot.run, pair[1][0]))
        for step, cell in order:
            (group, place), (unit, own) = cell, divmod(step, dot.unit // dot.step)
            lanes = range(dot.lanes)
            a = self._reader.vector([self._around(group, step, i % dot.rows**2) for i in lanes])
            operands = self.weights(unit, place // dot.rows)
            b, into = operands[own][place % dot.rows], runs if dot.run else sums
            if dot.has_starts:
                runs.setdefault(cell, operands[-1][0])
            into[cell] = dot.in_order(ib, dot.multiply(a, b, into.get(cell)))
            if dot.run and ((step + 1) % dot.run == 0 or step + 1 == self.steps):
                wide = dot.widen(runs.pop(cell))
                sums[cell] = (
                    dot.in_order(ib, ib.backend.add(sums[cell], wide)) if cell in sums else wide
                )
        return sums

    def _started_sums(self, cells: Sequence[Cell]) -> dict[Cell, ir.Expr]:
        """Sums that run in 16 bits get their start afterwards, in `_scaled`."""
        return self._sums({cell: None if self.dot.run else self._start(cell) for cell in cells})

    def _scaled(self, cell: Cell, value: ir.Expr) -> ir.Expr:
        """A sum as a float, with A's scale."""
        ib, group = self.ib, cell[0]
        value = ib.backend.add(value, self._start(cell)) if self.dot.run else value
        scale = self._held(group, SCALE) if self.dot.rows > 1 else self._fetch(group, SCALE)
        if not self.a.sums_are_floats:
            return ib.bind(ib.backend.cast(value, "float32") * scale)
        operands = seen_as("float32", value), scale, self._fetch(group, ADDEND)
        return self.dot.in_order(ib, ib.backend.operate(ib, "fma", "float32", operands))

    def _added(self, cell: Cell, scaled: ir.Expr, total: ir.Expr) -> ir.Expr:
        scale = self._parameters(cell[1])[0]
        scale = filled_like(scaled, 1) if scale is None else broadcast(scale, self.dot.lanes)
        return self.dot.in_order(self.ib, self.ib.backend.multiply_add(scaled, scale, total))

    def _start(self, cell: Cell) -> ir.Expr:
        start, a = self._fetch(cell[0], START), self.a
        if not a.panels.zero_point or (given := self._parameters(cell[1])[1]) is None:
            return start
        start = wrapped(tirx.Mul, start, given + a.zero_point)
        rounder = filled_like(start, ROUNDER_BITS * a.sums_are_floats)
        return self.ib.bind(self.ib.backend.add(start, rounder))

    def _coefficient(self, group: int, kind: int) -> ir.Expr:
        return self.a.coefficient(self.tile.start + group, self.number, kind)
