"""The `rows` schedule: reductions over whole rows, as in softmax, layer_norm and arg_max.

```text
for each tile of `rows` vectors of rows:
    for each pass (a set of independent reductions):
        for positions along the row, `vectors` vectors an iteration:
            acc[row, vector] = op(acc[row, vector], formula(input, earlier totals))
        totals = the accumulators combined, and then their lanes
    store the totals or, in one more pass, a result for each element
```

Vectors lie along the rows or across them, whichever way memory runs. See `builder.rows`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Axis, Computation, Int, Memory, Reduction
from tilewright.schedules.analysis.extents import most
from tilewright.schedules.analysis.rows import Rows
from tilewright.schedules.builder.integers import floor_power_of_two, larger, round_up
from tilewright.schedules.builder.ir_builder import IRBuilder, Register
from tilewright.schedules.builder.loops import Tile, loop_nest
from tilewright.schedules.builder.rows import Iteration, RowReducer
from tilewright.schedules.builder.transfer import MAX_STRIDE
from tilewright.schedules.cpu.reduce.base import MAX_STACK_BYTES, RowSchedule
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings
from tilewright.targets import Target

CACHED_BYTES = 16 * 1024
"""Rows that are read again, and what is kept of them, should each fill no more of L1."""
SHORT_ROW = 32
"""In a row with fewer elements, reducing the lanes is much of the work."""
MAX_VECTORS = 32
"""In one iteration: as many as there are registers."""


@dataclass
class _Scratch:
    """Kept values that are too many for the stack. Each kind of tile uses the same memory."""

    memory: Memory | None = None
    size_bytes: Int = 0

    def take(self, dtype: str, size: Int) -> Memory:
        self.memory = self.memory or Memory("scratch", dtype)
        self.size_bytes = larger(self.size_bytes, size * DTYPES[dtype].bytes)
        return self.memory


@dataclass
class _CpuRowReducer(RowReducer):
    scratch: _Scratch = field(kw_only=True)

    def iterations(
        self, reduction: Reduction | None, registers: Sequence[Register]
    ) -> Iterator[Iteration]:
        for origin, accumulators in self.loops(reduction, self.rows.row, registers):
            position = 0
            for axis, extent in zip(self.rows.row, self._padded_extents(), strict=True):
                position = position * extent + self._slot_start(axis, origin[axis])
            yield origin, position, accumulators

    def allocate_kept(self, dtype: str, per_position: int) -> Memory:
        size = prod(self._padded_extents()) * per_position
        if most(size) * DTYPES[dtype].bytes <= MAX_STACK_BYTES:
            return self.ib.allocate(dtype, most(size))
        return self.scratch.take(dtype, size)

    def _padded_extents(self) -> list[Int]:
        (*others, inner), along = self.rows.row, self.shape.along
        spare = 0 if inner.is_fixed else along * (along.bit_length() - 1)
        return [*(axis.extent for axis in others), round_up(inner.extent, along) + spare]

    def _slot_start(self, axis: Axis, tile: Tile) -> Int:
        """Each part of a run-time tail keeps a whole vector, after those of the row."""
        along = self.shape.along
        if axis is not self.rows.row[-1] or axis.is_fixed or tile.size >= along:
            return tile.start
        return round_up(axis.extent, along) + along * (tile.size.bit_length() - 1)


class CpuRows(RowSchedule):
    """`reduce`, `arg_max`, `softmax` and `layer_norm`.

    A tile of rows is passed over once for each set of independent reductions, and once more if
    every element has a result. Vectors lie along a row that is contiguous and longer than 4, and
    otherwise across rows. Softmax keeps its exponentials between passes, on the stack or, above 4
    KB, in the workspace. A plain sum or maximum can also use `stencil` and `reduction`, and usually
    does.

    - `rows`: rows side by side in a tile, or vectors of them.
    - `vectors`: steps along the row in one iteration, each with its own accumulator.
    """

    name = "rows"
    match = staticmethod(Rows.of)

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        totals = (reduction.total for reduction in self.problem.stage.reductions)
        widest = max(DTYPES[self.backend.arithmetic_type(total.dtype)].bytes for total in totals)
        # Bytes are loaded half a register at a time, unless they stay bytes.
        size = min(widest, 2 if DTYPES[self.problem.source.memory.dtype].bytes == 1 else 4)
        if self._has_half_formulas():
            size = 2
        self.lanes, self._registers = self.cpu.vector_bytes // size, widest // size

    def _has_half_formulas(self) -> bool:
        """Whether some arithmetic is in float16, which should fill its registers."""
        terms = (term for formula in self.problem.stage.formulas() for term in formula.nodes())
        return self.backend.has_float16 and any(
            (term.op, term.dtype) == ("mul", "float16") for term in terms
        )

    def is_preferred(self) -> bool:
        """`stencil` and `reduction` suit a plain reduction, unless it has too few outputs."""
        return (
            self.problem.stage.accumulation is None or self.problem.outer[-1].longest < MAX_STRIDE
        )

    def knobs(self) -> Knobs:
        return {"rows": (1, 2, 4, 8, 16), "vectors": (1, 2, 4, 8)}

    def default(self, pinned: Pinned) -> Settings:
        """Enough accumulators to hide latency. Short rows share the work of reducing lanes."""
        rows, budget = self.problem, self.cpu.core.busy_accumulators // self._registers
        if rows.is_contiguous and not self.is_along:
            return self.canonical({"rows": 1, "vectors": MAX_STRIDE})
        is_long = rows.kept is not None or len(rows.passes[-1]) > 1
        count = budget = budget // 2 if is_long else budget
        if self.is_along and rows.length < SHORT_ROW:
            count = min(self.backend.max_lanes("float32"), 8) if is_long else 8
        elif len(rows.passes) > 1:
            row_bytes = 4 * rows.length * (1 if self.is_along else self.lanes)
            count = min(count, floor_power_of_two(max(CACHED_BYTES // row_bytes, 1)))
        count = self.canonical({"rows": pinned.get("rows", count), "vectors": 1})["rows"]
        return self.canonical({"rows": count, "vectors": max(budget // count, 1)})

    def waste(self, config: Settings) -> str | None:
        is_large = config["rows"] * config["vectors"] * self._registers > MAX_VECTORS
        return "the accumulators do not fit the registers" if is_large else None

    def build(self, config: Settings) -> Program:
        config, rows, ib = self.canonical(config), self.problem, IRBuilder(self.backend)
        last = rows.outer[-1]
        steps = dict.fromkeys(rows.outer, 1) | {last: config["rows"] * self.shape().across}
        window, scratch = Window.over(steps, self.backend.index_dtype), _Scratch()
        for origin in loop_nest(ib, rows.outer, steps, window):
            shape = self.shape(origin[last].size)
            _CpuRowReducer(ib, rows, origin, shape, config["vectors"], scratch=scratch).run()
        return Program(window, run=(ib.function("run"),), scratch_bytes=scratch.size_bytes)
