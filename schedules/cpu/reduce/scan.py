"""The `scan` schedule: running totals, in one pass through memory.

```text
for each block of rows:                 # one tile, unless the rows lie side by side in memory
    accumulators[block] = 0
    for positions along the rows:
        for each tile of the block:     # so memory is read in long runs
            take in the tile, and store its results
```
"""

from collections.abc import Iterator

from tvm import ir

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Computation
from tilewright.schedules.analysis.rows import Rows
from tilewright.schedules.builder.integers import power_of_two
from tilewright.schedules.builder.ir_builder import IRBuilder, assign, values_of
from tilewright.schedules.builder.loops import Origin, Span, Tile, blocks, loop_nest, tiles
from tilewright.schedules.builder.rows import VectorShape
from tilewright.schedules.builder.scan import Scanner
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.reduce.base import MAX_STACK_BYTES, RowSchedule
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings
from tilewright.targets import Target


class CpuScan(RowSchedule):
    """`cumulative_sum`.

    Running totals are made in one pass through memory. Along a contiguous row, a vector is scanned
    in log₂(lanes) shifts and additions. Otherwise each lane has a row of its own.

    - `rows`: vectors of rows side by side in a tile.
    - `vectors`: steps along the rows in one iteration.
    """

    name = "scan"
    match = staticmethod(Rows.of_scan)

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        self._dtype = self.backend.arithmetic_type(self.problem.stage.reductions[0].total.dtype)
        self.lanes = self.backend.max_lanes(self._dtype)

    def knobs(self) -> Knobs:
        return {"rows": (1, 2, 4, 8), "vectors": (1, 2, 4, 8)}

    def default(self, pinned: Pinned) -> Settings:
        """Four vectors a tile hide the loop's overhead. Rows that are transposed into the lanes
        are read a whole vector at a time."""
        is_across = self.shape().along == 1
        if is_across and not self.problem.is_contiguous:
            return self.canonical({"rows": 4, "vectors": 2})
        return self.canonical({"rows": 1, "vectors": min(self.lanes, 8) if is_across else 4})

    def shape(self, count: int | None = None) -> VectorShape:
        if self.problem.is_sequential:
            return VectorShape(1, min(self.lanes, power_of_two(self.problem.outer[-1].longest)))
        return super().shape(count)

    def build(self, config: Settings) -> Program:
        config, rows, ib = self.canonical(config), self.problem, IRBuilder(self.backend)
        *others, last = rows.outer
        shape = self.shape()
        step = config["rows"] * shape.across
        window = Window.over(dict.fromkeys(others, 1) | {last: step}, self.backend.index_dtype)
        for origin in loop_nest(ib, others, window=window):
            if rows.source.step(last) == 1 and shape.along == 1 and last.longest > step:
                self._side_by_side(ib, origin, window.span(last), shape, config)
                continue
            for tile in tiles(ib, last, step, window.span(last)):
                self._one_tile(ib, {**origin, last: tile}, shape, config)
        return Program(window, run=(ib.function("run"),))

    def _positions(self, ib: IRBuilder, step: int) -> Iterator[Origin]:
        """Loops along the rows, in the scan's direction."""
        axis, scan = self.problem.row[-1], self.problem.stage.scan
        for tile in tiles(ib, axis, step):
            if scan and scan.is_reversed:
                end, (low, high) = axis.extent - tile.size, tile.range
                start = ib.bind(end - tile.start)
                places = (end - high, end - low) if axis.is_fixed else axis.range
                tile = Tile(start, tile.size, places)
            yield {axis: tile}

    def _one_tile(
        self, ib: IRBuilder, origin: Origin, shape: VectorShape, config: Settings
    ) -> None:
        """With the accumulators in registers."""
        scanner = Scanner(ib, self.problem, shape)
        start, count = scanner.identity(), origin[self.problem.outer[-1]].size
        registers = [ib.register(str(start.ty.dtype)) for _ in range(0, count, shape.across)]
        assign(registers, [start] * len(registers))
        for positions in self._positions(ib, config["vectors"] * shape.along):
            site = Site(ib, {**origin, **positions})
            assign(registers, scanner.advance(site, values_of(registers)))

    def _side_by_side(
        self, ib: IRBuilder, origin: Origin, span: Span, shape: VectorShape, config: Settings
    ) -> None:
        """With a block's accumulators on the stack."""
        scanner, last = Scanner(ib, self.problem, shape), self.problem.outer[-1]
        step, size = config["rows"] * shape.across, MAX_STACK_BYTES // DTYPES[self._dtype].bytes
        memory = ib.allocate(self._dtype, min(size, power_of_two(last.longest)))

        def tiles_of(block: Span) -> Iterator[tuple[Tile, list[ir.Expr]]]:
            """Each with the places of its accumulators."""
            for tile in tiles(ib, last, step, block):
                starts = range(0, tile.size, shape.across)
                yield tile, [ib.index(tile.start - block[0] + start) for start in starts]

        for block in blocks(ib, last, size, span):
            for _, slots in tiles_of(block):
                for slot in slots:
                    ib.store(memory, slot, scanner.identity())
            for positions in self._positions(ib, config["vectors"]):
                for tile, slots in tiles_of(block):
                    site = Site(ib, {**origin, **positions, last: tile})
                    totals = [ib.load(memory, i, shape.across) for i in slots]
                    for slot, total in zip(slots, scanner.advance(site, totals), strict=True):
                        ib.store(memory, slot, total)
