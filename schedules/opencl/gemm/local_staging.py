"""Copies a work-group's tile of A or B into local memory, for one iteration over K.

```text
unrolled for each of this work-item's vectors:     # `load_global`
    registers = operand[lines, k]                  # a vector runs the way that memory does
unrolled for each of them again:                   # `store_local`, an iteration's arithmetic later
    local[k, lines] = k < K ? widen(registers) : 0
```

A line is a row of A, or a column of B.
"""

from dataclasses import dataclass
from functools import cached_property
from math import gcd

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Factor, Int, Memory
from tilewright.schedules.builder.backend import broadcast, lane_count, vector_type
from tilewright.schedules.builder.formula import widened
from tilewright.schedules.builder.integers import Condition, ceil_divide, divide, round_up
from tilewright.schedules.builder.ir_builder import Register
from tilewright.schedules.builder.loops import Origin
from tilewright.schedules.builder.patch import Element, Row
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import scatter
from tilewright.schedules.opencl.backend import VECTOR_BYTES, WORD
from tilewright.schedules.opencl.dot_product import as_words, zero_word
from tilewright.schedules.opencl.fused_axis import FusedAxis
from tilewright.schedules.opencl.gemm.accumulators import LANES
from tilewright.schedules.opencl.kernel_builder import KernelBuilder


@dataclass(frozen=True)
class LocalTile:
    """`count` lines by `k0 * slices` steps. In local memory, each step's lines are adjacent.

    A step is one element in the accumulators' type or, for dot products, a word of four bytes.
    """

    factor: Factor
    lines: FusedAxis
    k_axis: FusedAxis
    count: int
    k0: int
    slices: int
    items: int
    """In the work-group."""
    per_step: int
    """Elements of K in a step: 1, or 4 for dot products."""
    banks: int

    @property
    def steps(self) -> int:
        return self.k0 * self.slices

    @property
    def is_transposing(self) -> bool:
        """Whether it is loaded along K, and so stored with a stride."""
        return self.k_axis.is_contiguous and not self.lines.is_contiguous

    @cached_property
    def width(self) -> int:
        """Steps or lines in one load: more than 4 only if every work-item still has a load."""
        most = VECTOR_BYTES // (DTYPES[self.factor.access.memory.dtype].bytes * self.per_step)
        while most > LANES and most * self.items > self.count * self.steps:
            most //= 2
        if self.is_transposing:
            elements = self.k_axis.vector_width(gcd(self.k0, most) * self.per_step)
            return max(elements // self.per_step, 1)
        return self.lines.vector_width(gcd(self.count, most))

    def iterations(self, split: int) -> int:
        return ceil_divide(self.k_axis.extent, self.steps * self.per_step * split)

    @property
    def loads(self) -> int:
        """For each work-item."""
        return ceil_divide(self.count * self.steps, self.width * self.items)

    def start(self, step: Int) -> Int:
        """Where a step's lines are. Steps that a warp stores at once begin in different banks."""
        skew = round_up(max(self.banks * self.width // self.steps, 1), LANES) * self.is_transposing
        return step * self.count + divide(step, self.width) * skew

    @property
    def size(self) -> int:
        return round_up(self.start(self.steps), LANES)


@dataclass(frozen=True)
class _Transfer:
    """A vector that one work-item carries from global to local memory."""

    origin: Origin
    step: Int
    place: Int
    exists: Condition
    registers: list[Register]
    """One for each element of a step, unless those are neighbours in memory."""


def _in_blocks(kernel: KernelBuilder, item: Int, across: int, tile: LocalTile) -> Int:
    """Renumbers work-items: a warp has 8 loads from each of 4 lines, which fill the banks."""
    per_line = tile.banks // LANES
    if across <= per_line or tile.items % (across * LANES):
        return item
    return kernel.interleave(item, LANES, across, per_line)


class TileLoader:
    """One work-item's part in copying the tile whose lines start at `first`."""

    def __init__(self, kernel: KernelBuilder, tile: LocalTile, origin: Origin, first: Int) -> None:
        self._kernel, self._tile, self._transfers = kernel, tile, []
        width, is_transposing = tile.width, tile.is_transposing
        across = (tile.steps if is_transposing else tile.count) // width
        total, item = tile.count * tile.steps // width, kernel.local_id()
        number = _in_blocks(kernel, item, across, tile) if is_transposing else item
        k_axis, lines = tile.k_axis.inner, tile.lines.inner
        self._vectors = [[{k_axis: k} for k in range(width * tile.per_step)]]
        if not is_transposing:
            self._vectors = [
                [{lines: i, k_axis: k} for i in range(width)] for k in range(tile.per_step)
            ]
        # Narrow elements wait as words: taking those apart would wait for the load.
        self._stored = kernel.backend.storage_type(tile.factor.access.memory.dtype)
        size = len(self._vectors[0]) * DTYPES[self._stored].bytes
        self._held = "int32" if size >= WORD > DTYPES[self._stored].bytes else self._stored
        held = vector_type(self._held, size // DTYPES[self._held].bytes)
        # Where no line is past the end, a work-item's loads are constant distances apart.
        is_whole = isinstance(tile.lines.extent, int) and tile.lines.extent % tile.count == 0
        locate = tile.lines.origin if is_whole else tile.lines.clamped_origin
        for start in range(0, total, tile.items):
            minor, major = kernel.unravel(number + start % across, [across, total])
            minor, major = minor * width, major + start // across
            step, line = (minor, major) if is_transposing else (major, minor)
            at = locate(kernel, kernel.bind(first + line), 1 if is_transposing else width)
            place = kernel.bind(tile.start(step) + line)
            exists = start + tile.items <= total or number < total - start
            registers = [kernel.register(held) for _ in self._vectors]
            self._transfers.append(_Transfer({**origin, **at}, step, place, exists, registers))

    def load_global(self, first: Int, may_overrun: bool) -> None:
        """Starts loading the steps from `first` on."""
        kernel, tile = self._kernel, self._tile
        locate = tile.k_axis.clamped_origin if may_overrun else tile.k_axis.origin
        count = tile.per_step * (tile.width if tile.is_transposing else 1)
        for transfer in self._transfers:
            with kernel.when(transfer.exists):
                at = locate(kernel, kernel.bind((first + transfer.step) * tile.per_step), count)
                site = Site(kernel, {**transfer.origin, **at})
                for register, lanes in zip(transfer.registers, self._vectors, strict=True):
                    value = site.read(tile.factor.access, lanes)
                    register.set(kernel.backend.reinterpret(value, self._held))

    def store_local(self, memory: Memory, offset: Int, first: Int, may_overrun: bool) -> None:
        """Stores what was loaded. Steps past the end of K count as zero."""
        kernel, tile = self._kernel, self._tile
        pitch = tile.count if tile.is_transposing else 1
        zero = zero_word(tile.factor) if tile.per_step > 1 else tirx.const(0, memory.dtype)
        for transfer in self._transfers:
            with kernel.when(transfer.exists):
                value = kernel.bind(self._as_steps(transfer, memory.dtype))
                if may_overrun:
                    exists = first + transfer.step < tile.k_axis.extent // tile.per_step
                    value = kernel.backend.choose(exists, value, broadcast(zero, tile.width))
                row = Row(memory, transfer.place + offset)
                elements = [Element(row, i * pitch) for i in range(tile.width)]
                scatter(kernel, elements, kernel.bind(value))

    def _as_steps(self, transfer: _Transfer, dtype: str) -> ir.Expr:
        kernel, backend = self._kernel, self._kernel.backend
        rows = [kernel.bind(backend.reinterpret(r.get(), self._stored)) for r in transfer.registers]
        if self._tile.per_step == 1:
            return widened(kernel, self._tile.factor, dtype, rows[0])
        lanes = [(row, lane) for lane in range(lane_count(rows[0])) for row in rows]
        return as_words(kernel, self._tile.factor, kernel.pick(lanes))
