"""The `rows` schedule: reductions along whole rows, as in softmax and layer normalization.

```text
parallel for rows by `rows`:                         # a work-group
    parallel for row in those, slice in slices:      # a work-item
        for each pass:                               # softmax has two: the maximum, then the sum
            acc = identity
            for i in the row:                        # slices go round-robin, a vector at a time
                acc = op(acc, f(input[row, i], earlier totals))
            total = all-reduce of the slices' acc    # through local memory
        for i in the row:                            # or, from slice 0, one result for the row
            output[row, i] = g(input[row, i], totals)
```
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from tvm import ir

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Access, Axis, Computation, Index, Int, Memory, Reduction
from tilewright.schedules.analysis.extents import least, most
from tilewright.schedules.analysis.rows import Rows
from tilewright.schedules.builder.backend import element_type, lane_count
from tilewright.schedules.builder.integers import Condition, ceil_divide, power_of_two
from tilewright.schedules.builder.ir_builder import Register
from tilewright.schedules.builder.loops import Tile
from tilewright.schedules.builder.rows import Iteration, RowReducer, VectorShape
from tilewright.schedules.opencl.backend import WORD
from tilewright.schedules.opencl.base import COUNTS, GpuSchedule
from tilewright.schedules.opencl.fused_axis import FusedAxis
from tilewright.schedules.opencl.gemm.accumulators import LANES
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.reduce.slices import Share, Slices
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings
from tilewright.targets import Target

_MAX_KEPT = 128
"""Values that a work-item keeps. More would live in memory as slow as computing them again."""
_MAX_KEPT_ON_PHONES = 16
"""A quarter of Mali's registers: a few vectors of a polynomial's terms take the rest."""
_MAX_COMBINED = 16
"""Partial totals that one work-item combines serially. Two rounds cover the largest group."""
_MAX_UNROLLED_ITERATIONS = 4


class _GpuRowReducer(RowReducer):
    """The loop nest: `RowReducer`'s passes, over one slice of a row."""

    def __init__(
        self, kernel: KernelBuilder, rows: Rows, shape: VectorShape, share: Share, is_phone: bool
    ) -> None:
        super().__init__(kernel, rows, share.origin, shape)
        self._is_phone = is_phone
        self._max_kept = _MAX_KEPT_ON_PHONES if is_phone else _MAX_KEPT
        self._max_unrolled = _MAX_UNROLLED_ITERATIONS * shape.along
        if is_phone:  # kept values stay in registers only if their indices are constants
            self._max_unrolled = max(self._max_unrolled, self._max_kept // shape.across)
        self._kernel, self._share, self._row = kernel, share, _fused_row(rows)
        self._positions_each = ceil_divide(rows.extent, share.count * shape.along) * shape.along

    def iterations(
        self, reduction: Reduction | None, registers: Sequence[Register]
    ) -> Iterator[Iteration]:
        kernel, share, along, length = self._kernel, self._share, self.shape.along, self.rows.extent
        axis = Axis("iteration", self._positions_each)
        iterations = self.loops(reduction, [axis], registers)
        if axis.longest <= self._max_unrolled:
            iterations = (({axis: Tile.at(i)}, registers) for i in range(0, axis.longest, along))
        with kernel.when(share.is_active):
            for iteration, accumulators in iterations:
                position = iteration[axis].start
                start = kernel.bind(position * share.count + share.slice_id * along)
                is_whole = (iteration[axis].range[1] + along) * share.count <= least(length)
                with kernel.when(is_whole or start < length):
                    yield self._row.origin(kernel, start, along), position, accumulators

    def allocate_kept(self, dtype: str, per_position: int) -> Memory | None:
        size = max(most(self._positions_each), 1) * per_position
        # Mesa's compiler for Adreno keeps an array in registers only if it is used as declared,
        # and halves move as words.
        if size > self._max_kept or (self._is_phone and dtype == "float16"):
            return None
        lanes = self.shape.along * self.shape.across if self._is_phone else 0
        return self._kernel.allocate(dtype, size, lanes=lanes)

    def stores_totals(self) -> Condition:
        return self._share.stores

    def all_reduce(self, reduction: Reduction, total: ir.Expr) -> ir.Expr:
        """Through local memory. Every slice gets the same bits."""
        kernel, share, lanes = self._kernel, self._share, lane_count(total)
        if share.count == 1:
            return total
        memory = kernel.allocate(element_type(total), kernel.group_size * lanes, "shared")

        def combine_slices(item: Int, slices: range) -> ir.Expr:
            indices = (item * lanes + i * share.spacing * lanes for i in slices)
            values = [kernel.load(memory, i, lanes) for i in indices]
            return reduce(lambda a, b: self.combine(reduction, a, b), values)

        kernel.store(memory, share.item * lanes, total)
        kernel.barrier()
        left = share.count
        if left > _MAX_COMBINED:
            left = 1 << share.count.bit_length() // 2
            with kernel.when(share.slice_id < left):
                partial = combine_slices(share.item, range(0, share.count, left))
                kernel.store(memory, share.item * lanes, partial)
            kernel.barrier()
        return combine_slices(kernel.bind(share.item - share.slice_id * share.spacing), range(left))


def _fused_row(rows: Rows) -> FusedAxis:
    """An axis whose position is a value counts as an access to a table of positions."""
    valued = [axis for formula in rows.stage.formulas() for axis in formula.leaves("axis")]
    tables = [Access(rows.source.memory, Index({axis: 1})) for axis in valued]
    return FusedAxis(rows.row, [rows.source, *rows.stage.accesses(), *tables])


class RowSchedule(GpuSchedule[Rows]):
    """A work-group has `rows` rows, or vectors of them, and `slices` work-items for each."""

    group_keys = "rows", "slices"

    def __init__(self, computation: Computation, target: Target, lanes: int = LANES) -> None:
        super().__init__(computation, target)
        self.rows = rows = self.problem
        outer = FusedAxis(rows.outer[-1:], [rows.source])
        self.across = 1 if rows.is_contiguous else outer.vector_width(lanes)
        """The rows in a vector."""
        self.vectors = max(rows.count // self.across, 1)
        self.steps = dict.fromkeys(rows.outer, 1) | {rows.outer[-1]: self.across}
        # Unless a row is contiguous, neighbouring rows are, and a group takes a cache line of them.
        per_line = 1 if rows.is_contiguous else self.vectors_per_line
        self.min_rows = min(power_of_two(self.vectors), per_line)
        self.max_group = min(self.gpu.safe_group_size, COUNTS[-1])

    def rows_per_group(self, slices: int, fewest: int) -> int:
        count = max(2 * self.gpu.usual_group // slices, min(fewest, self.max_group // slices), 1)
        return min(count, power_of_two(self.vectors))

    def waste(self, config: Settings) -> str | None:
        is_idle = config["rows"] >= 2 * self.rows.count
        return "most rows of the group are empty" if is_idle else None


class GpuRows(RowSchedule):
    """`reduce`, `arg_max`, `softmax` and `layer_norm`.

    - `rows`, `slices`: rows in a work-group, and work-items that share each. A row has at most one
      group. On Mali and Adreno a work-item keeps up to 16 values of 32 bits between passes, and
      beyond that computes them again.
    """

    name = "rows"
    match = staticmethod(Rows.of)

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        self._shape = VectorShape(_fused_row(self.rows).vector_width(LANES), self.across)
        self._iterations = max(self.rows.length // self._shape.along, 1)

    def is_preferred(self) -> bool:
        """A plain reduction's own schedule can split a window between work-groups."""
        return self.rows.stage.accumulation is None

    def knobs(self) -> Knobs:
        return {"rows": COUNTS, "slices": COUNTS}

    def default(self, pinned: Pinned) -> Settings:
        """Slices enough to keep the device busy, and to read whole cache lines of long rows."""
        rows, wanted = self.rows, ceil_divide(2 * self.gpu.resident_items, self.vectors)
        wanted = max(wanted, min(rows.length // 16, self.gpu.warp_size) * rows.is_contiguous)
        if self.gpu.pipes and rows.is_contiguous:
            wanted = max(wanted, ceil_divide(rows.length, _MAX_KEPT_ON_PHONES))
        room = max(self.max_group // pinned.get("rows", self.min_rows), 1)
        slices = power_of_two(max(min(wanted, self._iterations // 2), 1))
        slices = pinned.get("slices", min(slices, room))
        return {"rows": self.rows_per_group(slices, self.min_rows), "slices": slices}

    def local_bytes(self, config: Settings) -> int:
        each = self.group_size(config) * self._shape.across * (config["slices"] > 1)
        sizes = (DTYPES[reduction.total.dtype].bytes for reduction in self.rows.stage.reductions)
        return each * sum(max(size, WORD) for size in sizes)

    def waste(self, config: Settings) -> str | None:
        if config["slices"] >= 2 * self._iterations:
            return "most slices of a row are empty"
        return super().waste(config)

    def build(self, config: Settings) -> Program:
        kernel = KernelBuilder(self.group_size(config), self.computation.in_half)
        window = Window.over(self.steps, "int32")
        slices = Slices(config["slices"], config["rows"])
        share = slices.spread(kernel, self.steps, window, self.rows.is_contiguous)
        is_phone = self.gpu.pipes is not None
        _GpuRowReducer(kernel, self.rows, self._shape, share, is_phone).run()
        return Program(window, run=(replace(kernel.launch("run"), keeps_loops=is_phone),))
