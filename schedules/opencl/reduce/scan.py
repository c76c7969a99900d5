"""The `scan` schedule: prefix sums, where work-items share a row by taking a chunk of it each.

```text
parallel for rows by `rows`, segment in split_k:             # a work-group
    parallel for row in those, slice in slices:              # a work-item
        carry = the totals of the row's earlier segments     # from a first launch, with split-K
        for each iteration over the segment:
            total = the sum of this work-item's chunk
            before, all = scan of the slices' totals         # through local memory
            scan the chunk from carry + before, and store    # reading it again, from the cache
            carry += all
```
"""

from collections.abc import Iterator

from tvm import ir

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Access, Axis, Computation, Int
from tilewright.schedules.analysis.extents import divides, most
from tilewright.schedules.analysis.rows import Rows
from tilewright.schedules.builder.backend import lane_count
from tilewright.schedules.builder.integers import (
    all_of,
    ceil_divide,
    divide,
    power_of_two,
    remainder,
)
from tilewright.schedules.builder.ir_builder import Register
from tilewright.schedules.builder.loops import Tile
from tilewright.schedules.builder.rows import VectorShape
from tilewright.schedules.builder.scan import Scanner
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import scatter
from tilewright.schedules.opencl.backend import VECTOR_BYTES, OpenCL
from tilewright.schedules.opencl.base import COUNTS
from tilewright.schedules.opencl.gemm.accumulators import LANES
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.reduce.rows import RowSchedule
from tilewright.schedules.opencl.reduce.slices import Slices
from tilewright.schedules.opencl.scratch import Scratch
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings
from tilewright.targets import Target


class GpuScan(RowSchedule):
    """`cumulative_sum`.

    - `rows`, `slices`: rows in a work-group, or vectors of them, and work-items that share each.
    - `chunk`: positions that a work-item takes in one iteration.
    - `split_k`: work-groups that share each row. A first launch finds the totals of their segments.
    """

    name = "scan"
    match = staticmethod(Rows.of_scan)

    def __init__(self, computation: Computation, target: Target) -> None:
        self._dtype = OpenCL().arithmetic_type(computation.stages[0].reductions[0].total.dtype)
        super().__init__(computation, target, min(LANES, OpenCL().max_lanes(self._dtype)))

    def knobs(self) -> Knobs:
        alone = self.rows.is_sequential
        return {
            "rows": COUNTS,
            "slices": (1,) if alone else COUNTS,
            "chunk": (2, 4, 8, 16),
            "split_k": (1,) if alone else (*COUNTS, 512, 1024),
        }

    def default(self, pinned: Pinned) -> Settings:
        """Slices, and then segments, enough to keep the device busy and read whole cache lines."""
        rows, gpu = self.rows, self.gpu
        # The fastest of 4, 8 and 16 on an H200. With 4, a warp's loads along a row are contiguous.
        is_shared = rows.length > 8 and not rows.is_sequential
        chunk = pinned.get("chunk", (4 if is_shared else 8) if rows.is_contiguous else 16)
        chunks = 1 if rows.is_sequential else ceil_divide(rows.length, chunk)
        wanted = ceil_divide(gpu.resident_items, self.vectors)
        wanted = max(wanted, gpu.warp_size * rows.is_contiguous)
        least = pinned.get("rows", self.min_rows)
        slices = min(power_of_two(min(wanted, chunks)), max(self.max_group // least, 1))
        slices = pinned.get("slices", slices)
        iterations = ceil_divide(chunks, slices)
        split = power_of_two(min(ceil_divide(wanted, slices), iterations, 1024))
        is_long = iterations >= gpu.thresholds.launch_scan_iterations
        return {
            "rows": self.rows_per_group(slices, least),
            "slices": slices,
            "chunk": chunk,
            "split_k": split if is_long and split >= 4 else 1,
        }

    def local_bytes(self, config: Settings) -> int:
        size = self.group_size(config) * self.across * DTYPES[self._dtype].bytes
        return 2 * max(size, VECTOR_BYTES) * (config["slices"] > 1)

    def waste(self, config: Settings) -> str | None:
        sharers = config["slices"] * config["split_k"]
        if sharers >= 2 * ceil_divide(self.rows.length, config["chunk"]):
            return "most slices of a row are empty"
        return super().waste(config)

    def build(self, config: Settings) -> Program:
        rows, segments, scratch = self.rows, Axis("segment", config["split_k"]), Scratch()
        window = Window.over(self.steps, "int32")

        def kernel() -> _ScanKernel:
            return _ScanKernel(rows, config, segments, self.steps, window)

        if segments.extent == 1:
            return Program(window, run=(kernel().scan(None),))
        totals = scratch.array(self._dtype, (segments, *rows.outer))
        run = kernel().add_up(totals), kernel().scan(totals)
        return Program(window, run, scratch_bytes=scratch.size_bytes)


class _ScanKernel:
    """Builds one launch. Segments, iterations and slices are numbered in the scan's direction."""

    def __init__(
        self, rows: Rows, config: Settings, segments: Axis, steps: dict[Axis, int], window: Window
    ) -> None:
        self._rows, self._segments, self._chunk = rows, segments, config["chunk"]
        self._kernel = kernel = KernelBuilder(config["rows"] * config["slices"])
        slices, steps = Slices(config["slices"], config["rows"]), {segments: 1} | steps
        self._share = slices.spread(kernel, steps, window, rows.is_contiguous)
        self._origin = self._share.origin
        across = steps[rows.outer[-1]]
        self._lanes = [{rows.outer[-1]: i} for i in range(across)]
        self._scanner = Scanner(kernel, rows, VectorShape(1, across))
        self._chunks = ceil_divide(rows.extent, self._chunk)
        self._iterations = ceil_divide(self._chunks, segments.extent * self._share.count)
        size, count = kernel.group_size * across, 2 * (self._share.count > 1)
        self._local = [kernel.allocate(self._scanner.dtype, size, "shared") for _ in range(count)]

    def add_up(self, totals: Access) -> Function:
        """The launch that stores each segment's total."""
        kernel, share, total = self._kernel, self._share, self._accumulator()
        with kernel.loop("iteration", 0, self._iterations) as iteration:
            self._scan_chunk(iteration, total, stores=False)
        _, whole = self._scan_slices(total.get())
        with kernel.when(share.stores):
            scatter(kernel, Site(kernel, self._origin).elements(totals, self._lanes), whole)
        return kernel.launch("add_up")

    def scan(self, totals: Access | None) -> Function:
        kernel, carry = self._kernel, self._accumulator()
        if totals:
            carry.set(self._earlier_segments(totals))
        with kernel.loop("iteration", 0, self._iterations) as iteration:
            if self._share.count == 1:
                self._scan_chunk(iteration, carry, stores=True)
            else:
                partial, start = self._accumulator(), carry.get()
                self._scan_chunk(iteration, partial, stores=False)
                before, whole = self._scan_slices(partial.get())
                partial.set(self._scanner.combine(start, before))
                self._scan_chunk(iteration, partial, stores=True)
                carry.set(self._scanner.combine(start, whole))
        return kernel.launch("run")

    def _accumulator(self) -> Register:
        return self._kernel.register_with(self._scanner.identity())

    def _earlier_segments(self, totals: Access) -> ir.Expr:
        kernel, share, segments = self._kernel, self._share, self._segments
        total = self._accumulator()
        with kernel.loop("earlier", 0, ceil_divide(segments.extent, share.count)) as iteration:
            other = kernel.bind(iteration * share.count + share.slice_id)
            with kernel.when(all_of([share.is_active, other < self._origin[segments].start])):
                site = Site(kernel, {**self._origin, segments: Tile(other, 1, segments.range)})
                total.set(self._scanner.combine(total.get(), site.read(totals, self._lanes)))
        return self._scan_slices(total.get())[1]

    def _scan_chunk(self, iteration: Int, accumulator: Register, stores: bool) -> None:
        for tile in self._own_chunk(iteration):
            site = Site(self._kernel, {**self._origin, self._rows.row[-1]: tile})
            accumulator.set(*self._scanner.advance(site, [accumulator.get()], stores))

    def _own_chunk(self, iteration: Int) -> Iterator[Tile]:
        """Chunks start at multiples of their size in either direction, which keeps them aligned."""
        kernel, share, size, scan = self._kernel, self._share, self._chunk, self._rows.stage.scan
        first = (self._origin[self._segments].start * self._iterations + iteration) * share.count
        number = kernel.bind(kernel.index(first + share.slice_id))
        if scan and scan.is_reversed:
            number = kernel.bind(self._chunks - 1 - number)
        axis = self._rows.row[-1]
        whole, tail = divide(axis.extent, size), remainder(axis.extent, size)
        if most(whole):
            with kernel.when(all_of([share.is_active, number >= 0, number < whole])):
                places = (0, (whole - 1) * size) if axis.is_fixed else axis.range
                yield Tile(kernel.bind(number * size), size, places)
        if divides(size, axis.extent):
            return
        with kernel.when(all_of([share.is_active, number.equal(whole)])):
            if axis.is_fixed:
                yield Tile.at(whole * size, tail)
                return
            with kernel.loop("tail", 0, tail) as i:
                position = axis.extent - 1 - i if scan and scan.is_reversed else whole * size + i
                yield Tile(kernel.bind(position), 1, axis.range)

    def _scan_slices(self, total: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        """The sum of the earlier slices' totals, and that of all, by Hillis and Steele's rounds.

        Two arrays alternate, so that a round needs one barrier.
        """
        kernel, share, lanes = self._kernel, self._share, lane_count(total)
        if share.count == 1:
            return self._scanner.identity(), total

        def load(behind: Int) -> ir.Expr:
            return kernel.load(memory, (share.item - behind * share.spacing) * lanes, lanes)

        running, before = self._accumulator(), self._accumulator()
        running.set(total)
        for bit in range(share.count.bit_length()):
            memory = self._local[bit % 2]
            kernel.store(memory, share.item * lanes, running.get())
            kernel.barrier()
            if 1 << bit < share.count:
                with kernel.when(share.slice_id >= 1 << bit):
                    running.set(self._scanner.combine(load(1 << bit), running.get()))
        with kernel.when(share.slice_id >= 1):
            before.set(load(1))
        whole = load(share.slice_id - (share.count - 1))
        kernel.barrier()
        return before.get(), whole
