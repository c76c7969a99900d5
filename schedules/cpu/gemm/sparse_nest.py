"""The loop nest of a product with pruned weights. Vectors lie along M, so a zero skips whole ones.

```text
for each block of m0 rows:
    panel[k, m0] = A[block, k]                  # transposed, in scratch
    for each n0 columns:
        for each column j of them:
            for each nonzero B[k, j]:  acc[m0] += B[k, j] * panel[k, :]
            sums[j, :] = acc                    # on the stack
        C[block, columns] = epilogue(sums)      # transposed back
```

Zero times an infinity or a NaN is NaN. So a block that holds one is multiplied by the zeros too.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import product

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.ops.base.summing import MAX_HALF_TERMS
from tilewright.schedules.analysis import Int, Memory
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.backend import broadcast
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.integers import ceil_divide, smaller
from tilewright.schedules.builder.ir_builder import IRBuilder, assign, values_of
from tilewright.schedules.builder.loops import Span, blocks, loop_nest, tiles
from tilewright.schedules.builder.patch import Element, Row, points
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import Reader
from tilewright.schedules.builder.vectors import in_vectors, reduce_lanes, shifted
from tilewright.schedules.cpu.gemm.sparse_weights import SparseWeights
from tilewright.schedules.program import Function, Window


class SparseNest:
    def __init__(
        self, ib: IRBuilder, problem: Contraction, weights: SparseWeights, m0: int, n0: int
    ) -> None:
        self._ib, self._problem, self._weights, self._m0, self._n0 = ib, problem, weights, m0, n0
        self._lanes, self._row = ib.backend.max_lanes(problem.dtype), problem.row_axes[-1]
        self._panel = Memory("scratch", problem.dtype)
        self._sums = ib.allocate(problem.dtype, n0 * m0, lanes=self._lanes)
        self.scratch_bytes = problem.k * m0 * DTYPES[problem.dtype].bytes

    def function(self, window: Window) -> Function:
        ib, problem = self._ib, self._problem
        for origin in loop_nest(ib, problem.outer, window=window):
            site = Site(ib, origin, problem.row_axes)
            for block in blocks(ib, problem.rows, self._m0, window.span(problem.rows)):
                is_finite = self._transpose(site, block)
                for tile in tiles(ib, problem.columns, self._n0, window.span(problem.columns)):
                    with ib.loop("j", 0, tile.size) as j:
                        entries = self._weights.entries(ib, tile.start + j)
                        for skips_zeros in ib.either(is_finite):
                            (self._sum if skips_zeros else self._sum_densely)(entries, j * self._m0)
                    self._finish(site.at({problem.columns: tile}), block)
        return ib.function("run")

    def _groups(self, site: Site, block: Span) -> Iterator[tuple[Site, Int]]:
        """Loops over a vector's worth of the block's rows, each with its place in the block."""
        for tile in tiles(self._ib, self._problem.rows, self._lanes, block):
            yield site.at({self._row: tile}), self._ib.bind(tile.start - block[0])

    def _transpose(self, site: Site, block: Span) -> ir.Expr:
        """Fills the panel, and says whether all of that is finite."""
        ib, problem, lanes, image = self._ib, self._problem, self._lanes, self._problem.lhs.access
        zero = ib.backend.splat(0, problem.dtype, lanes)
        probes = ib.accumulators(lanes, problem.dtype, lanes, 0)
        for group, place in self._groups(site, block):
            for step in tiles(ib, problem.k_axis, lanes):
                here = group.at({problem.k_axis: step})
                cells = points(here.origin, [self._row, problem.k_axis])
                here.reader(image).preload(here.elements(image, cells))
                spare = [None] * (lanes - here.origin[self._row].size)
                for k, probe in zip(range(step.size), probes, strict=False):
                    vector = here.read(image, [*cells[k :: step.size], *spare])
                    ib.store(self._panel, (step.start + k) * self._m0 + place, vector)
                    probe.set(ib.backend.multiply_add(vector, zero, probe.get()))
        total = ib.pick(reduce_lanes(ib, [ib.bind(reduce(tirx.Add, values_of(probes)))], "add"))
        return ib.bind(tirx.EQ(total, ib.backend.constant(0, problem.dtype)))

    def _sum(self, entries: Span, place: Int) -> None:
        """One column's sums, over its nonzero weights."""
        ib, (first, stop), offsets = self._ib, entries, range(0, self._m0, self._lanes)
        if not self._has_parts:
            for offset, total in zip(offsets, self._part(first, stop), strict=True):
                ib.store(self._sums, place + offset, total)
            return
        zero = ib.backend.splat(0, self._problem.dtype, self._lanes)
        for offset in offsets:
            ib.store(self._sums, place + offset, zero)
        with ib.loop("part", 0, ceil_divide(stop - first, MAX_HALF_TERMS)) as part:
            start = ib.bind(first + part * MAX_HALF_TERMS)
            totals = self._part(start, smaller(start + MAX_HALF_TERMS, stop))
            for offset, total in zip(offsets, totals, strict=True):
                before = ib.load(self._sums, place + offset, self._lanes)
                ib.store(self._sums, place + offset, before + total)

    @property
    def _has_parts(self) -> bool:
        """A long float16 sum is made in parts, as in `partial_sums`."""
        return self._problem.dtype == "float16" and self._problem.k > MAX_HALF_TERMS

    def _part(self, first: Int, stop: Int) -> list[ir.Expr]:
        ib, lanes = self._ib, self._lanes
        totals = ib.accumulators(self._m0 // lanes, self._problem.dtype, lanes, 0)
        with ib.loop("entry", first, stop) as entry:
            k, value = self._weights.entry(ib, entry)
            row, weight = ib.bind(k * self._m0), ib.bind(broadcast(value, lanes))
            sums = [
                ib.backend.multiply_add(ib.load(self._panel, row + i * lanes, lanes), weight, total)
                for i, total in enumerate(values_of(totals))
            ]
            assign(totals, sums)
        return values_of(totals)

    def _sum_densely(self, entries: Span, place: Int) -> None:
        """The same sums, plus each zero weight's product, which is 0 or NaN. A vector at a time."""
        ib, lanes, (first, stop) = self._ib, self._lanes, entries
        with ib.loop("vector", 0, self._m0 // lanes) as vector:
            total, entry = ib.accumulator("float32", lanes), ib.register(ib.backend.index_dtype)
            entry.set(first)
            with ib.loop("k", 0, self._problem.k) as k:
                number = entry.get()
                own, value = self._weights.entry(ib, number)
                is_nonzero = ib.bind(tirx.And(number < stop, tirx.EQ(own, ib.index(k))))
                weight = tirx.Select(is_nonzero, value.astype("float32"), tirx.const(0, "float32"))
                inputs = ib.load(self._panel, k * self._m0 + vector * lanes, lanes)
                factors = ib.backend.cast(inputs, "float32"), broadcast(weight, lanes)
                total.set(ib.backend.multiply_add(*factors, total.get()))
                entry.set(number + is_nonzero.astype(ib.backend.index_dtype))
            ib.store(self._sums, place + vector * lanes, total.get())

    def _finish(self, site: Site, block: Span) -> None:
        problem, columns = self._problem, self._problem.columns
        for here, place in self._groups(site, block):
            row, reader = Row(self._sums, place), Reader(self._ib, problem.dtype)
            size, line = here.origin[self._row].size, points(here.origin, [columns])
            reader.preload(
                Element(row, p[columns] * self._m0 + i) for p in line for i in range(self._lanes)
            )
            totals = []
            for i, vector in product(range(size), in_vectors(line, self._lanes)):
                sums = [Element(row, p[columns] * self._m0 + i) if p else None for p in vector]
                totals.append((shifted(vector, {self._row: i}), reader.vector(sums)))
            finish(here, problem.stage, totals, starts_from_bias=False, across=[self._row])
