"""A GEMM's micro-kernel: its accumulators, its operands' panels, and one iteration along K.

```text
for k in k0 by mac.k:  for each accumulator (i, j):     # all unrolled
    acc[i, j] = mac(A[i, k], B[j, k], acc[i, j])
```
"""

from collections.abc import Callable, Container, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import product

from tvm import ir, tirx

from tilewright.schedules.analysis import Memory
from tilewright.schedules.builder.backend import Lane, broadcast, vector_type
from tilewright.schedules.builder.ir_builder import IRBuilder, Register
from tilewright.schedules.builder.packed import Block
from tilewright.schedules.builder.patch import Element
from tilewright.schedules.builder.transfer import Reader, Writer
from tilewright.schedules.builder.vectors import reduce_lanes
from tilewright.schedules.cpu.mac import Mac, Operand, Pairs

Cell = tuple[int, int]
"""A row and a column of the tile."""

Vectors = Callable[[int, int, Pairs], ir.Expr]
"""The vector that holds these (line, k) pairs, counted from a line and a k.

A line is a row of A or a column of B.
"""


@dataclass(frozen=True)
class Panel:
    """`lines` by `k_size` elements of one operand. Whatever lies outside them reads as 0."""

    block: Block
    lines: int
    k_size: int
    operand: Operand
    is_packed: bool = False

    def elements(self) -> list[Element | None]:
        return [self.block(p, k) for p, k in product(range(self.lines), range(self.k_size))]

    def reader(self, ib: IRBuilder) -> Reader:
        operand = self.operand
        if self.is_packed:
            return Reader(ib, operand.dtype)
        return Reader(ib, operand.factor.access.memory.dtype, operand.shift, operand.convert)

    def vectors(self, ib: IRBuilder, preload: bool, in_halves: bool = False) -> Vectors:
        reader = self.reader(ib)
        if preload:
            reader.preload(self.elements(), ib.backend.max_lanes(self.operand.dtype) >> in_halves)
        return lambda p, k, lanes: reader.vector([self._at(p + dp, k + dk) for dp, dk in lanes])

    def copy_to(self, ib: IRBuilder, packed: "Panel") -> None:
        """Writes this panel into a packed one, and zeros into whatever that has to spare."""
        vectors, writer = self.vectors(ib, preload=True), Writer(ib)
        pairs = product(range(packed.lines), range(packed.k_size))
        cells = {packed.block(p, k): (p, k) for p, k in pairs}
        ordered = sorted(filter(None, cells), key=lambda element: element.column)
        width = ib.backend.max_lanes(self.operand.dtype)
        for start in range(0, len(ordered), width):
            run = ordered[start : start + width]
            writer.write(run, vectors(0, 0, tuple(cells[element] for element in run)))
        writer.flush()

    def _at(self, line: int, k: int) -> Element | None:
        return self.block(line, k) if line < self.lines and k < self.k_size else None


def ones(operand: Operand) -> Vectors:
    """An operand of ones, for summing the other one."""
    return lambda _line, _k, lanes: broadcast(tirx.const(1, operand.dtype), len(lanes))


@dataclass(frozen=True)
class _Slot:
    """A register's stand-in on the stack. Left to spill by itself, LLVM does so in inner loops."""

    ib: IRBuilder
    memory: Memory
    index: int
    lanes: int

    @property
    def element_type(self) -> str:
        return self.memory.dtype

    def get(self) -> ir.Expr:
        ib = self.ib
        return ib.bind(ib.backend.reload(ib, self.memory, ib.index(self.index), self.lanes))

    def set(self, value: ir.Expr) -> None:
        self.ib.store(self.memory, self.index, broadcast(value, self.lanes))


class Accumulators:
    """The registers that hold a tile of `rows` by `columns` results."""

    def __init__(self, ib: IRBuilder, mac: Mac, rows: int, columns: int) -> None:
        self._ib, self._mac, self._rows, self._columns = ib, mac, rows, columns
        corners = product(range(0, rows, mac.rows), range(0, columns, mac.columns))
        dtype = vector_type(mac.dtype, len(mac.acc_lanes))
        self._registers: dict[Cell, Register | _Slot] = {c: ib.register(dtype) for c in corners}

    def move_to_stack(self, dtype: str) -> None:
        """Before `start`, for totals of this type that only `add` others up."""
        lanes, corners = len(self._mac.acc_lanes), [*self._registers]
        memory = self._ib.allocate(dtype, len(corners) * lanes, lanes=lanes)
        self._registers = {
            c: _Slot(self._ib, memory, i * lanes, lanes) for i, c in enumerate(corners)
        }

    def start(self, initial: Callable[[Sequence[Cell | None]], ir.Expr] | None = None) -> None:
        """Sets each register to 0, or to what `initial` gives for its cells."""
        for corner, register in self._registers.items():
            value = initial(self._cells(corner)) if initial else tirx.const(0, self._mac.dtype)
            register.set(self._ib.backend.cast(value, register.element_type))

    def add(self, part: "Accumulators") -> None:
        backend = self._ib.backend
        for total, own in zip(self._registers.values(), part._registers.values(), strict=True):
            total.set(backend.add(total.get(), backend.cast(own.get(), total.element_type)))

    def of_rows(self, rows: Container[int]) -> "Accumulators":
        """Those of the same registers that start in these rows."""
        part = copy(self)
        part._registers = {c: register for c, register in self._registers.items() if c[0] in rows}
        return part

    def add_terms(self, terms: Callable[[Sequence[Cell | None]], ir.Expr]) -> None:
        """Adds what `terms` gives for each register's cells."""
        for corner, register in self._registers.items():
            register.set(self._ib.backend.add(register.get(), terms(self._cells(corner))))

    def step(
        self, a: Vectors, b: Vectors, k_size: int, is_last: bool = False, keeps_a: bool = False
    ) -> None:
        """`is_last` says that the epilogue follows in straight code, and `keeps_a` that A's rows
        should stay in registers, since they are fewer than B's vectors."""
        ib, mac = self._ib, self._mac
        acc = {corner: register.get() for corner, register in self._registers.items()}
        # By lane, all of A's rows are in registers already, so one vector of B at a time will do.
        # Otherwise it is the other way round: A is broadcast from memory, a row at a time.
        keeps_a |= ib.backend.multiplies_by_lane and not mac.is_dot
        order = sorted(acc, key=lambda corner: corner[::-1] if keeps_a else corner)

        def products() -> Iterator[tuple[Cell, ir.Expr]]:
            for k, (i, j) in product(range(0, k_size, mac.k), order):
                factors = a(i, k, mac.a_lanes), b(j, k, mac.b_lanes)
                acc[i, j] = mac.apply(*factors, acc[i, j])
                acc[i, j] = ib.bind(ib.backend.in_order(acc[i, j]) if is_last else acc[i, j])
            yield from acc.items()

        totals = dict(ib.backend.interleaved(ib, products()))
        for register, total in zip(self._registers.values(), totals.values(), strict=True):
            register.set(total)

    def lanes(self) -> dict[Cell, Lane]:
        """Which lane of which vector has each cell's result."""
        values = {
            corner: self._ib.bind(self._ib.backend.cast(register.get(), self._mac.dtype))
            for corner, register in self._registers.items()
        }
        if self._mac.is_dot:
            totals = reduce_lanes(self._ib, list(values.values()), "add")
            return dict(zip(values, totals, strict=True))
        if self._mac.rows > 1:
            return self._unzipped(values)
        return {
            cell: (value, lane)
            for corner, value in values.items()
            for lane, cell in enumerate(self._cells(corner))
            if cell
        }

    def _unzipped(self, blocks: dict[Cell, ir.Expr]) -> dict[Cell, Lane]:
        """Two blocks of 2×2 make two rows of 4. The first overwrites a block, so it comes last."""
        lanes: dict[Cell, Lane] = {}
        for (i, j), left in blocks.items():
            if j % 4 == 0:
                pair = [
                    tirx.reinterpret("int64x2", v) for v in (left, blocks.get((i, j + 2), left))
                ]
                for row in 1, 0:
                    zipped = self._ib.backend.in_order(tirx.Shuffle(pair, [row, row + 2]))
                    value = self._ib.bind(tirx.reinterpret(left.ty, zipped))
                    lanes |= {(i + row, j + lane): (value, lane) for lane in range(4)}
        return {(i, j): at for (i, j), at in lanes.items() if i < self._rows and j < self._columns}

    def _cells(self, corner: Cell) -> list[Cell | None]:
        cells = ((corner[0] + i, corner[1] + j) for i, j in self._mac.acc_lanes)
        return [(i, j) if i < self._rows and j < self._columns else None for i, j in cells]
