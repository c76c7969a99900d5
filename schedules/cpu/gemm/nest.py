"""The loop nest of a GEMM on a CPU: cache blocks around a micro-kernel.

```text
for jc in N by nc:  for pc in K by kc:
    if mc == m0:                            # B's block stays in L2, and A's panel in L1
        for ir in M by m0:
            pack A[ir, pc]                  # in the `reshaped` variant
            for jr in jc's block by n0:  micro-kernel(ir, jr, pc)
    else:                                   # A's block stays in L2, and B's panel in L1
        for ic in M by mc:
            pack A[ic, pc]                  # in the `reshaped` variant
            for jr in jc's block by n0:  for ir in ic's block by m0:  micro-kernel(ir, jr, pc)

micro-kernel(ir, jr, pc):
    acc[m0, n0] = bias and zero-point terms if pc is first, else C[ir, jr]
    for each tap:  for k in pc's block by k0:
        acc += A[ir, tap, k] @ B[tap, k, jr]     # a long float16 sum in parts: partial_sums.py
    C[ir, jr] = epilogue(acc) if pc is last, else acc
```
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import gcd

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.ir.fields import BYTES
from tilewright.ops.base.packing import Packing
from tilewright.ops.base.summing import MAX_HALF_TERMS
from tilewright.schedules.analysis import Access, Int, Memory
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.extents import is_bounded, least
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.backend import wrapped
from tilewright.schedules.builder.epilogue import finish, is_long
from tilewright.schedules.builder.integers import (
    Condition,
    all_of,
    ceil_divide,
    power_of_two,
    round_up,
)
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import (
    Origin,
    Span,
    Tile,
    blocks,
    exact_tiles,
    loop_nest,
    overhanging_tiles,
    tiles,
)
from tilewright.schedules.builder.packed import PackedMatrix
from tilewright.schedules.builder.partial_sums import PartialSums
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import Writer
from tilewright.schedules.builder.vectors import padded
from tilewright.schedules.cpu.gemm.initial_values import InitialValues, RowTerms, cell_lanes
from tilewright.schedules.cpu.gemm.microkernel import Accumulators, Cell, Panel, Vectors, ones
from tilewright.schedules.cpu.gemm.packing import (
    OnTheFlyWeights,
    PackedWeights,
    Panels,
    each_tap,
    offset_at,
    plain_rows,
    plain_weights,
)
from tilewright.schedules.cpu.gemm.padded_rows import each_part, meets_image, row_tests
from tilewright.schedules.cpu.gemm.partial_sums import fit_registers, partial_sums
from tilewright.schedules.cpu.gemm.prefetch import Prefetcher
from tilewright.schedules.cpu.mac import Mac
from tilewright.schedules.program import Function, Window
from tilewright.targets.cpus import LINE_BYTES

# A tile of bytes has few vectors, so a requantization, a lookup and a residual sum stay unrolled
# where a loop's stores, which take 11 vector slots in 16 results, would cost 3% or more.
_MAX_BYTE_OPERATIONS, _MAX_SHALLOW_K = 64, 320

# With more tiles of rows, a binary tail costs under 3%. With fewer weights, a layer hardly counts.
_FEW_ROW_TILES, _HEAVY_WEIGHTS = 8, 1 << 14


@dataclass(frozen=True)
class Blocking:
    m0: int
    n0: int
    k0: int
    mc: int
    """Rows that each tile of B meets in turn. With `m0`, a tile of A meets all of B's instead."""
    nc: int
    kc: int
    """Partial results wait in the output between blocks of K. 0, as for `nc`, is one block."""
    half_terms: int = MAX_HALF_TERMS
    """In each part of a float16 sum."""


class GemmNest:
    """Builds one function. `weights` is None to read B in place, `lhs` None to read A in place."""

    def __init__(
        self,
        ib: IRBuilder,
        problem: Contraction,
        mac: Mac,
        blocking: Blocking,
        weights: PackedWeights | None = None,
        lhs: Packing | None = None,
        prefetcher: Prefetcher | None = None,
    ) -> None:
        self._ib, self._problem, self._mac, self._blocking = ib, problem, mac, blocking
        self._weights, self._lhs = weights, lhs
        self._row = problem.row_axes[-1]
        # Weights that are packed on the fly come first in the scratch.
        is_on_the_fly = isinstance(weights, OnTheFlyWeights)
        start = round_up(weights.size_bytes, LINE_BYTES) if weights and is_on_the_fly else 0
        self._scratch = Memory("scratch", mac.a.dtype, start // DTYPES[mac.a.dtype].bytes)
        self._corner: Span = 0, 0  # the first row and k of the block of A that is packed
        self._initial = InitialValues(problem, mac, weights.column_terms if weights else None)
        self._prefetcher = prefetcher
        taps, k = [tap.extent for tap in problem.taps], problem.k_axis.longest
        self._parts = partial_sums(mac, taps, k, blocking.k0, blocking.half_terms)

    @property
    def scratch_bytes(self) -> Int:
        size = self._lhs.size(self._blocking.mc) * self._problem.tap_count if self._lhs else 0
        return (self._scratch.offset + size) * DTYPES[self._scratch.dtype].bytes

    def function(self, name: str, window: Window) -> Function:
        ib, problem = self._ib, self._problem
        for origin in loop_nest(ib, problem.outer, window=window):
            self.multiply(origin, window.span(problem.rows), window.span(problem.columns))
        return ib.function(name)

    def multiply(self, origin: Origin, rows: Span, columns: Span) -> None:
        """Part of the product at one point of the outer axes."""
        ib, problem, blocking = self._ib, self._problem, self._blocking
        site = Site(ib, origin, problem.row_axes)
        build = self._lhs_panel_in_l1 if blocking.mc == blocking.m0 else self._rhs_panel_in_l1
        if problem.rows.longest > blocking.m0:
            self._initial.precompute(site, columns, blocking.n0, has_parts=bool(self._parts))
        for block in blocks(ib, problem.columns, blocking.nc, columns):
            if self._weights:
                self._weights.prepare(site, block)
            for k_span in blocks(ib, problem.k_axis, blocking.kc, (0, problem.k_axis.extent)):
                build(site, rows, block, k_span)

    def _lhs_panel_in_l1(self, site: Site, rows: Span, columns: Span, k_span: Span) -> None:
        for here in self._row_tiles(site, rows):
            self._corner = here.origin[self._row].start, k_span[0]
            self._pack_rows(here, k_span)
            row_terms = self._row_terms(here, k_span) if self._mac.b.zero_point else {}
            for _ in self._prefetching(here, columns, k_span):
                for tile in self._column_tiles(here, columns):
                    self._microkernel(tile, k_span, row_terms)

    def _rhs_panel_in_l1(self, site: Site, rows: Span, columns: Span, k_span: Span) -> None:
        for block in blocks(self._ib, self._problem.rows, self._blocking.mc, rows):
            self._corner = block[0], k_span[0]
            for here in self._row_tiles(site, block) if self._lhs else ():
                self._pack_rows(here, k_span)
            for here in self._column_tiles(site, columns):
                own = here.origin[self._problem.columns]
                for tile in self._row_tiles(here, block):
                    for _ in self._prefetching(tile, (own.start, own.start + own.size), None):
                        self._microkernel(tile, k_span, {})

    def _prefetching(self, site: Site, columns: Span, k_span: Span | None) -> Iterator[None]:
        if self._prefetcher is None:
            return iter([None])
        return self._prefetcher.forms(self._ib, site.origin[self._row], columns, k_span)

    def _row_tiles(self, site: Site, span: Span) -> Iterator[Site]:
        ib, rows, (m0, mc) = self._ib, self._problem.rows, (self._blocking.m0, self._blocking.mc)
        is_even = self._lhs is None or mc == m0  # a packed block has its tiles where they were cut
        cut = partial(exact_tiles, is_even=is_even) if self._has_exact_tails else tiles
        for tile in cut(ib, rows, m0, span):
            yield site.at({self._row: tile})

    @cached_property
    def _has_exact_tails(self) -> bool:
        """Whether a run-time M can be so few tiles that a pass over B for each binary digit of its
        tail would show. Exact tails take twice the code."""
        problem = self._problem
        if problem.rows.is_fixed or not problem.has_fixed_weights or self._weights is None:
            return False
        is_heavy = problem.k * problem.tap_count * problem.n >= _HEAVY_WEIGHTS
        is_short = least(problem.rows.extent) < _FEW_ROW_TILES * self._blocking.m0
        return is_heavy and is_short and is_bounded(problem.rows.extent)

    def _column_tiles(self, site: Site, span: Span) -> Iterator[Site]:
        n0 = self._blocking.n0
        vector = gcd(n0, self._mac.columns)
        for tile in overhanging_tiles(self._ib, self._problem.columns, n0, span, vector):
            yield site.at({self._problem.columns: tile})

    def _k_steps(self, k_span: Span) -> Iterator[Tile]:
        return overhanging_tiles(self._ib, self._problem.k_axis, self._blocking.k0, k_span)

    def _plain_rows(self, site: Site) -> Panels:
        padding = self._weights.padding if self._weights else None
        return plain_rows(site, self._problem, self._mac, padding)

    def _packed_rows(self, site: Site, packing: Packing) -> Panels:
        index = ordinal(self._problem.taps) * packing.size(self._blocking.mc)
        matrix = PackedMatrix(self._scratch, packing, offset_at(site, self._scratch, index))
        rows, (top, left) = site.origin[self._row], self._corner
        line = 0 if rows.start is top else rows.start - top
        is_whole = rows.size == packing.p0 or self._problem.rows.is_fixed or self._has_exact_tails

        def panel(step: Tile) -> Panel:
            block = matrix.block(line, step.start - left, is_whole)
            return Panel(block, rows.size, packing.k0, self._mac.a, is_packed=True)

        return panel

    def _pack_rows(self, site: Site, k_span: Span) -> None:
        if self._lhs is None:
            return
        for here in each_tap(site, self._problem):
            source, destination = self._plain_rows(here), self._packed_rows(here, self._lhs)
            for step in self._k_steps(k_span):
                source(step).copy_to(self._ib, destination(step))

    def _accumulate(
        self,
        site: Site,
        accumulators: Accumulators,
        k_span: Span,
        b: Callable[[Site], Callable[[Tile], Vectors]],
        outer_taps: int = 0,
    ) -> None:
        ib, operand = self._ib, self._mac.a
        preload = ib.backend.multiplies_by_lane or (operand.is_converted and not self._lhs)
        in_halves = ib.backend.loads_stall and self._mac.rows == 1
        for here in each_tap(site, self._problem, outer_taps):
            a = self._packed_rows(here, self._lhs) if self._lhs else self._plain_rows(here)
            weights = b(here)
            for step in self._k_steps(k_span):
                vectors = a(step).vectors(ib, preload and not self._mac.is_dot, in_halves)
                is_last = self._mac.dtype == "int32" and isinstance(step.start, int)
                accumulators.step(vectors, weights(step), step.size, is_last)

    def _accumulate_in_parts(
        self, site: Site, totals: Accumulators, k_span: Span, parts: PartialSums
    ) -> None:
        ib, problem = self._ib, self._problem
        size = site.origin[self._row].size, site.origin[problem.columns].size
        for taps in loop_nest(ib, problem.taps[: parts.outer_taps]):
            for span in blocks(ib, problem.k_axis, parts.k, k_span):
                part = Accumulators(ib, self._mac, *size)
                part.start(partial(self._initial.zeros, ib))
                self._accumulate(site.at(taps), part, span, self._weight_vectors, parts.outer_taps)
                totals.add(part)

    def _accumulate_inside(
        self, site: Site, totals: Accumulators, k_span: Span, terms: Sequence[Access]
    ) -> None:
        """Takes what it can of the padding's products from `terms`: see padded_rows.py."""
        ib, problem, b = self._ib, self._problem, self._weight_vectors
        rows = {*range(site.origin[self._row].size)}
        for row in map(site.at, loop_nest(ib, problem.taps[:1])):
            for is_needed in ib.either(meets_image(row, problem, row_tests(problem))):
                if not is_needed:
                    totals.add_terms(partial(self._read, row.at({}), terms[0]))
                elif len(terms) == 1:
                    self._accumulate(row, totals, k_span, b, outer_taps=1)
                else:
                    for tap in each_tap(row, problem, outer=1):
                        for part in each_part(tap, problem):
                            outside = totals.of_rows(rows - {*part})
                            outside.add_terms(partial(self._read, tap.at({}), terms[1]))
                            self._accumulate(tap, totals.of_rows(part), k_span, b, outer_taps=2)

    def _weight_vectors(self, site: Site) -> Callable[[Tile], Vectors]:
        if self._weights:
            panels, preload = self._weights.panels(site), self._weights.is_narrow
        else:
            panels = plain_weights(site, self._problem, self._mac.b)
            preload = self._problem.has_k_contiguous_weights

        def vectors(step: Tile) -> Vectors:
            panel = panels(step)
            if self._prefetcher and step.size == self._blocking.k0:
                self._prefetcher.fetch(self._ib, panel)
            return panel.vectors(self._ib, preload and not self._mac.is_dot)

        return vectors

    def _row_terms(self, site: Site, k_span: Span) -> RowTerms:
        """`-b_zero_point * sum(a)` for each row. Unlike the whole sum, it may wrap around."""
        ib, mac = self._ib, self._mac
        accumulators = Accumulators(ib, mac.for_one_column(), site.origin[self._row].size, 1)
        accumulators.start()
        self._accumulate(site, accumulators, k_span, lambda _site: lambda _step: ones(mac.b))
        lanes = accumulators.lanes()
        registers = dict.fromkeys(value for value, _ in lanes.values())
        factor = tirx.const(-mac.b.zero_point, "int32")
        scaled = {value: ib.bind(wrapped(tirx.Mul, value, factor)) for value in registers}
        return {i: (scaled[value], lane) for (i, _), (value, lane) in lanes.items()}

    def _microkernel(self, site: Site, k_span: Span, row_terms: RowTerms) -> None:
        ib, problem, stage = self._ib, self._problem, self._problem.stage
        rows, columns = site.origin[self._row].size, site.origin[problem.columns].size
        accumulators, parts = Accumulators(ib, self._mac, rows, columns), self._parts
        if parts and not fit_registers(parts, rows, ceil_divide(columns, self._mac.columns)):
            accumulators.move_to_stack(parts.total_dtype)
        for is_first in ib.either(_is_at(k_span[0], 0)):
            first = partial(self._initial.vector, row_terms) if is_first else self._partial_results
            accumulators.start(partial(first, site.at({})))
        if parts:
            self._accumulate_in_parts(site, accumulators, k_span, parts)
        elif self._weights and (terms := self._weights.padding_terms):
            self._accumulate_inside(site, accumulators, k_span, terms)
        else:
            self._accumulate(site, accumulators, k_span, self._weight_vectors)

        where, totals = accumulators.lanes(), []
        for cells in self._output_vectors(rows, columns):
            last = [cell for cell in cells if cell][-1]
            total = ib.pick([where[cell or last] for cell in cells])
            totals.append((cell_lanes(problem, cells), total))
        for is_last in ib.either(_is_at(k_span[1], problem.k_axis.extent)):
            if is_last:
                finish(
                    site.at({}),
                    stage,
                    totals,
                    self._initial.has_bias,
                    [self._row] * self._has_epilogue_loop,
                )
                continue
            writer = Writer(ib)
            for lanes, total in totals:
                writer.write(site.elements(stage.output, lanes), total)
            writer.flush()

    @cached_property
    def _has_epilogue_loop(self) -> bool:
        problem, value = self._problem, self._problem.stage.value
        is_shallow = problem.k * problem.tap_count <= _MAX_SHALLOW_K
        if self._ib.backend.hides_loads and value.dtype in BYTES and is_shallow:
            return is_long(value, _MAX_BYTE_OPERATIONS)
        return is_long(value)

    def _output_vectors(self, rows: int, columns: int) -> Iterator[Sequence[Cell | None]]:
        """Narrowing works on whole registers of results, so short rows of those share one."""
        stage, mac = self._problem.stage, self._mac
        width = self._ib.backend.max_lanes(stage.output.memory.dtype)
        is_narrowed = width > self._ib.backend.max_lanes(mac.dtype)
        length = power_of_two(columns)
        together = max(width // length, 1) if is_narrowed else 1
        if self._has_epilogue_loop:  # every iteration of its loop is alike
            together = gcd(together, rows)
        spare = [None] * (length - columns) * (together > 1)
        for top in range(0, rows, together):
            lines = range(top, min(top + together, rows))
            cells = [cell for i in lines for cell in (*((i, j) for j in range(columns)), *spare)]
            for start in range(0, len(cells), width):
                yield padded(cells[start : start + width])

    def _partial_results(self, site: Site, cells: Sequence[Cell | None]) -> ir.Expr:
        return self._read(site, self._problem.stage.output, cells)

    def _read(self, site: Site, access: Access, cells: Sequence[Cell | None]) -> ir.Expr:
        return site.read(access, cell_lanes(self._problem, cells))


def _is_at(position: Int, edge: Int) -> Condition:
    return position is edge or all_of([position <= edge, position >= edge])
