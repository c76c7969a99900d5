"""Applies the epilogue (bias, activation, requantization) to a work-item's accumulators.

```text
unrolled for each vector of columns:       # the last may be a tail, in a branch of its own
    for each row, or vector of rows:       # unrolled, unless the epilogue is long
        if inside the window:
            C[row, columns] = epilogue(acc[row, columns])
```
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from tvm import ir

from tilewright.schedules.analysis import Access, Int, Stage, Term
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.backend import Lane, element_type, lane_count
from tilewright.schedules.builder.epilogue import finish, is_long, value_at
from tilewright.schedules.builder.integers import all_of, divide, power_of_two, remainder, smaller
from tilewright.schedules.builder.ir_builder import assign, values_of
from tilewright.schedules.builder.loops import Origin
from tilewright.schedules.builder.site import InnerSite, Site
from tilewright.schedules.builder.vectors import in_vectors
from tilewright.schedules.opencl.backend import FUSED_RESCALING, NARROW_RESCALING
from tilewright.schedules.opencl.fused_axis import FusedAxis
from tilewright.schedules.opencl.gemm.accumulators import LANES, Accumulators
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.tiling import guarded, whole_or_overhanging
from tilewright.schedules.program import Window


@dataclass(frozen=True)
class Lines:
    """`count` rows or columns from `first`, in vectors of `width` that start `pitch` apart."""

    first: Int
    count: int
    width: int
    pitch: int = 0

    def offset(self, i: Int) -> Int:
        return divide(i, self.width) * self.pitch + remainder(i, self.width)


@dataclass(frozen=True)
class Epilogue:
    """Stores accumulators through a stage's formula, wherever they lie within the window."""

    problem: Contraction
    stage: Stage
    window: Window
    overlaps_rows: bool = False
    """Whether the last tile of rows was moved back to fit."""
    overlaps: bool = False
    """The same, for the last vector of columns."""
    starts_inside: bool = False
    """Whether the tile's first row is in the window, and its rows are within one step of that."""

    def store(
        self, kernel: KernelBuilder, origin: Origin, acc: Accumulators, rows: Lines, columns: Lines
    ) -> None:
        axis, cells = self.problem.columns, acc.cells()
        begin, end = self.window.span(axis)
        for j in range(0, columns.count, columns.width):
            start = kernel.bind(columns.first + columns.offset(j))
            with kernel.when(all_of([begin <= start, end > start])):
                for tile in whole_or_overhanging(kernel, axis, start, columns.width):
                    first = j + (columns.width - tile.size) * self.overlaps
                    lanes = [
                        [cells[i, first + column] for column in range(tile.size)]
                        for i in range(rows.count)
                    ]
                    self._store_rows(kernel, {**origin, axis: tile}, rows, lanes)

    def _store_rows(
        self,
        kernel: KernelBuilder,
        origin: Origin,
        rows: Lines,
        cells: list[list[Lane]],
    ) -> None:
        """A long epilogue is built once, in a loop."""
        fused = FusedAxis(self.problem.row_axes, [self.stage.output, *self.stage.reads])
        width = fused.vector_width(min(rows.width & -rows.width, LANES))
        along = [{self.problem.columns: j} for j in range(len(cells[0]))]
        max_lanes = kernel.backend.max_lanes(self.stage.output.memory.dtype)
        vectors = [(i, lanes) for i in range(width) for lanes in in_vectors(along, max_lanes)]

        def totals(first: int) -> list[ir.Expr]:
            """Lanes to spare repeat the first column."""
            axis = self.problem.columns
            return [
                kernel.pick([cells[first + i][point[axis] if point else 0] for point in lanes])
                for i, lanes in vectors
            ]

        columns = Site(kernel, origin)
        shared = {a for a in self.stage.reads if a.axes().isdisjoint(self.problem.row_axes)}
        for access in (access for access in self.stage.reads if access in shared):
            columns.reader(access).preload(columns.elements(access, along))
            for _, lanes in vectors:
                columns.read(access, lanes)
        whole, cells = self._rescaled(columns, shared, cells)

        def finish_rows(first: Int, values: list[ir.Expr]) -> None:
            at, margin = self._locate(kernel, fused, rows, first, width)
            site = InnerSite(columns, at, shared)
            places = ([p and {**p, fused.inner: i} for p in lanes] for i, lanes in vectors)
            stage = whole if margin is None else guarded(whole, {}, margin)
            finish(site, stage, zip(places, values, strict=True), starts_from_bias=False)

        if rows.count == width or not is_long(whole.value):
            for first in range(0, rows.count, width):
                finish_rows(first, totals(first))
            return
        steps = [totals(first) for first in range(0, rows.count, width)]
        for number, values in (_rotated if self.starts_inside else _spilled)(kernel, steps):
            finish_rows(number * width, values)

    def _rescaled(
        self, columns: Site, shared: set[Access], cells: list[list[Lane]]
    ) -> tuple[Stage, list[list[Lane]]]:
        """Requantizes a column at a time, and gives the stage that is left to do on the results.

        A column's scale takes seven registers, which a row at a time would need for every column.
        """
        stage, kernel, axis = self.stage, columns.ib, self.problem.columns
        ends = FUSED_RESCALING, NARROW_RESCALING[-1]
        head = next((t for t in stage.value.nodes() if t.op in ends), None)
        if head is None or head.leaves("axis") or not shared.issuperset(head.leaves("read")):
            return stage, cells
        total = Term("total", head.dtype)
        rest = stage.value.rewritten(lambda term: total if term is head else term)
        if not head.leaves("total") or len(rest.leaves("total")) > 1:
            return stage, cells
        spare, results = power_of_two(len(cells)) - len(cells), []
        for j, column in enumerate(zip(*cells, strict=True)):
            totals = kernel.pick([*column, *column[:1] * spare])
            results.append(value_at(columns, head, [{axis: j}], totals))
        return replace(stage, value=rest), [[(r, i) for r in results] for i in range(len(cells))]

    def _locate(
        self, kernel: KernelBuilder, fused: FusedAxis, rows: Lines, first: Int, width: int
    ) -> tuple[Origin, Int | None]:
        """Where a vector of rows is, and a margin that is negative if it is not to be stored."""
        m, (begin, end) = self.problem.m, self.window.span(self.problem.rows)
        row = kernel.bind(rows.first + rows.offset(first))
        if self.starts_inside and m and m % rows.count == 0:
            return fused.origin(kernel, row, width), None
        if self.overlaps_rows:
            last = self.problem.rows.extent - rows.count
            moved = kernel.bind(smaller(rows.first, last) + rows.offset(first))
            is_own = m and isinstance(first, int) and first >= -m % rows.count
            margin = None if is_own else kernel.bind(moved - rows.first)
            return fused.origin(kernel, moved, width), margin
        margin = end - 1 - row if self.starts_inside else smaller(row - begin, end - 1 - row)
        return fused.clamped_origin(kernel, row, width), kernel.bind(margin)


_Iterations = Iterator[tuple[Int, list[ir.Expr]]]


def _rotated(kernel: KernelBuilder, steps: list[list[ir.Expr]]) -> _Iterations:
    """A loop over values that move up through registers. It suits few, and needs no memory."""
    registers = [[kernel.register_with(value) for value in step] for step in steps]
    with kernel.loop("rows", 0, len(steps)) as number:
        yield number, values_of(registers[0])
        for earlier, later in pairwise(registers):
            assign(earlier, values_of(later))


def _spilled(kernel: KernelBuilder, steps: list[list[ir.Expr]]) -> _Iterations:
    """A loop over values in private arrays."""
    sizes, dtype = [lane_count(value) for value in steps[0]], element_type(steps[0][0])
    arrays = [(kernel.allocate(dtype, len(steps) * size), size) for size in sizes]
    for number, step in enumerate(steps):
        for (memory, size), value in zip(arrays, step, strict=True):
            kernel.store(memory, number * size, value)
    with kernel.loop("rows", 0, len(steps)) as index:
        yield index, [kernel.load(memory, index * size, size) for memory, size in arrays]
