"""The initial values of a GEMM's accumulators.

```text
acc[i, j] = bias[j] - a_zero_point * sum(B[:, j] - b_zero_point) - b_zero_point * sum(A[i, :])
```

The second, a column term, is packed with the weights. The third is a row term.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from tvm import ir, tirx

from tilewright.schedules.analysis import Access, Index, Memory, Term
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.backend import Lane, broadcast
from tilewright.schedules.builder.epilogue import value_at
from tilewright.schedules.builder.integers import round_up
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Span, Tile, tiles
from tilewright.schedules.builder.patch import Element, Row, points
from tilewright.schedules.builder.site import Lanes, Site
from tilewright.schedules.builder.transfer import scatter
from tilewright.schedules.cpu.backend import CpuBackend
from tilewright.schedules.cpu.gemm.microkernel import Cell
from tilewright.schedules.cpu.mac import Mac

# 4 KB of the stack. A product that is wider is usually deep too, and then these hardly matter.
_MAX_STACK_COLUMNS = 1024

RowTerms = Mapping[int, Lane]


def cell_lanes(problem: Contraction, cells: Sequence[Cell | None]) -> Lanes:
    row, column = problem.row_axes[-1], problem.columns
    return [cell and {row: cell[0], column: cell[1]} for cell in cells]


class InitialValues:
    def __init__(self, problem: Contraction, mac: Mac, column_terms: Access | None) -> None:
        self._problem, self._mac, bias_add = problem, mac, problem.stage.bias_add
        self.has_bias = bias_add is not None and not mac.is_dot
        bias = [bias_add.args[1]] if bias_add and self.has_bias else []
        self._terms = bias + ([_read(column_terms)] if column_terms else [])
        self._zeros: Memory | None = None
        self._blocks: Memory | None = None
        """The sums of the terms, repeated for each row of an accumulator that has several."""

    def precompute(self, site: Site, columns: Span, n0: int, has_parts: bool) -> None:
        """Adds the terms up on the stack, so that one load initialises each accumulator.

        Reloading uses a load port, while adding, copying or clearing a register uses a vector ALU.
        """
        ib, problem, mac = site.ib, self._problem, self._mac
        assert isinstance(ib.backend, CpuBackend)
        if not ib.backend.cpu.core.copies_use_vector_pipes or mac.is_dot:
            return
        if mac.rows == 1 and (has_parts or (not self._terms and not mac.b.zero_point)):
            self._zeros = ib.allocate(mac.dtype, mac.columns)
            ib.store(self._zeros, 0, tirx.Broadcast(tirx.const(0, mac.dtype), mac.columns))
        is_by_column = not any(term.axes() & {*problem.row_axes} for term in self._terms)
        if not self._terms or not is_by_column or not problem.columns.is_fixed:
            return
        if problem.n > _MAX_STACK_COLUMNS:
            return
        if mac.rows > 1 and n0 % mac.columns == 0 and not mac.b.zero_point:
            self._blocks = ib.allocate(mac.dtype, round_up(problem.n, mac.columns) * mac.rows)
            for tile, total in self._sums(site, columns):
                row = Row(self._blocks, tile.start * mac.rows)
                value = ib.pick([(total, min(j, tile.size - 1)) for _, j in mac.acc_lanes])
                scatter(ib, [Element(row, lane) for lane in range(len(mac.acc_lanes))], value)
        elif mac.rows == 1 and [term.op for term in self._terms] != ["read"]:
            memory = ib.allocate(mac.dtype, problem.n)
            for tile, total in self._sums(site, columns):
                row = Row(memory, tile.start)
                scatter(ib, [Element(row, lane) for lane in range(tile.size)], total)
            self._terms = [_read(Access(memory, Index({problem.columns: 1})))]

    def _sums(self, site: Site, columns: Span) -> Iterator[tuple[Tile, ir.Expr]]:
        ib, axis = site.ib, self._problem.columns
        for tile in tiles(ib, axis, self._mac.columns, columns):
            here = site.at({axis: tile})
            values = self._values(here, points(here.origin, [axis]))
            yield tile, ib.bind(reduce(ib.backend.add, values))

    def vector(self, row_terms: RowTerms, site: Site, cells: Sequence[Cell | None]) -> ir.Expr:
        """One accumulator's initial value."""
        ib, mac, lanes = site.ib, self._mac, cell_lanes(self._problem, cells)
        if self._blocks and cells[0]:
            index = ib.index(site.position(self._problem.columns, lanes[0] or {}) * mac.rows)
            return ib.bind(ib.backend.reload(ib, self._blocks, index, len(cells)))
        if [term.op for term in self._terms] == ["read"] and not row_terms:
            return site.initial_value(self._terms[0].value, lanes, mac.dtype)
        terms = self._values(site, lanes)
        if row_terms:
            terms.append(ib.pick([row_terms[cell[0] if cell else 0] for cell in cells]))
        if terms:
            return reduce(ib.backend.add, terms)
        return self.zeros(ib, cells)

    def zeros(self, ib: IRBuilder, cells: Sequence[Cell | None]) -> ir.Expr:
        if self._zeros:
            return ib.bind(ib.backend.reload(ib, self._zeros, ib.index(0), len(cells)))
        return tirx.const(0, self._mac.dtype)

    def _values(self, site: Site, lanes: Lanes) -> list[ir.Expr]:
        return [broadcast(value_at(site, term, lanes), len(lanes)) for term in self._terms]


def _read(access: Access) -> Term:
    return Term("read", access.memory.dtype, value=access)
