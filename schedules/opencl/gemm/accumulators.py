"""The GEMM micro-kernel: a work-item's `m0` by `n0` accumulators, and their rank-1 update."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import cache, partial
from itertools import product

from tvm import ir, tirx

from tilewright.schedules.analysis import Factor
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.backend import Lane, broadcast
from tilewright.schedules.builder.formula import widened
from tilewright.schedules.builder.integers import power_of_two
from tilewright.schedules.builder.ir_builder import Register
from tilewright.schedules.builder.partial_sums import PartialSums
from tilewright.schedules.builder.transfer import Reader
from tilewright.schedules.opencl.backend import WORD
from tilewright.schedules.opencl.dot_product import (
    MAX_DOT_K,
    SIGNED,
    Types,
    dot,
    opaque,
    signed_zero,
    zero_word,
)
from tilewright.schedules.opencl.kernel_builder import KernelBuilder

LANES = 4
"""Of a vector of accumulators, which are 32 bits wide."""

Vectors = Callable[[Sequence[int]], ir.Expr]
Steps = Callable[[int, Sequence[int]], ir.Expr]
"""Gives some lines of an operand, at a step of K."""


def factor_reader(kernel: KernelBuilder, factor: Factor, dtype: str | None = None) -> Reader:
    """Missing elements count as zero. Without `dtype`, elements stay as they are stored."""
    convert = (lambda v: widened(kernel, factor, dtype, v)) if dtype else (lambda v: v)
    return Reader(kernel, factor.access.memory.dtype, factor.zero_point, convert)


def can_dot(problem: Contraction, k0: int) -> bool:
    is_shallow = problem.k_axis.longest * problem.tap_count <= MAX_DOT_K
    return problem.dtype == "int32" and k0 % WORD == 0 and is_shallow


class Accumulators:
    cut: PartialSums | None = None
    """How its sums are cut into parts, if they are."""

    def __init__(
        self, kernel: KernelBuilder, dtype: str, rows: int, columns: int, lanes: int = LANES
    ) -> None:
        self._kernel, self.dtype, self._rows = kernel, dtype, rows
        self._lanes = min(power_of_two(columns), lanes)
        self._starts = range(0, columns, self._lanes)
        corners = product(range(rows), self._starts)
        self._registers = {corner: kernel.accumulator(dtype, self._lanes) for corner in corners}

    def add(self, a: Sequence[ir.Expr], b: Vectors) -> None:
        """One step of K. `a` has each row's element, and `b` gives a vector of some columns."""
        vectors = {j: b(range(j, j + self._lanes)) for j in self._starts}
        for update, (i, j) in product((self._update, self._update_terms), self._registers):
            update(i, j, a[i], vectors[j])

    def add_steps(self, a: Steps, b: Steps, count: int, order: str) -> None:
        """Several steps, with the loops over i, j and k in `order`, the outermost first.

        Each operand is loaded where it is first needed, so the order decides what stays live.
        """
        a, b = cache(a), cache(b)
        ranges = {"i": range(self._rows), "j": self._starts, "k": range(count)}
        for point in product(*(ranges[name] for name in order)):
            i, j, k = (point[order.index(name)] for name in "ijk")
            for update in self._update, self._update_terms:
                update(i, j, a(k, (i,)), b(k, range(j, j + self._lanes)))

    def part(self) -> "AbstractContextManager[Accumulators]":
        """What takes the steps of one part."""
        return nullcontext(self)

    def _update(self, i: int, j: int, element: ir.Expr, weights: ir.Expr) -> None:
        self._multiply_add(element, weights, self._registers[i, j])

    def _update_terms(self, i: int, j: int, element: ir.Expr, weights: ir.Expr) -> None:
        """Those of the zero points, which only dot products leave in."""

    def finish(self) -> None:
        """Call after the last step, to make `registers` the whole sums."""

    def parts(self, rows: int, columns: int) -> "list[Accumulators]":
        """The tile cut into so many equal parts each way, row by row."""
        height = len(self._registers) // len(self._starts) // rows
        width, parts = len(self._starts) // columns * self._lanes, []
        for top, left in product(range(rows), range(columns)):
            part = copy(self)
            part._registers = {
                (i, j): self._registers[top * height + i, left * width + j]
                for i, j in product(range(height), range(0, width, self._lanes))
            }
            parts.append(part)
        return parts

    @property
    def registers(self) -> list[Register]:
        return list(self._registers.values())

    def cells(self) -> dict[tuple[int, int], Lane]:
        values = {corner: register.get() for corner, register in self._registers.items()}
        lanes = product(values.items(), range(self._lanes))
        return {(i, j + lane): (value, lane) for ((i, j), value), lane in lanes}

    def _multiply_add(self, element: ir.Expr, weights: ir.Expr, register: Register) -> None:
        elements, total = broadcast(element, self._lanes), tirx.BufferLoad(register.buffer, [0])
        register.set(self._kernel.backend.multiply_add(elements, weights, total))


class DotAccumulators(Accumulators):
    """Each element is a word of four bytes, which GPUs multiply in one instruction.

    `(a - p)·(b - q)` is `a·b - a·q - p·(b - q)`, so zero points p and q cost one more row and
    column of accumulators. The last term is left out if it `is_known`, from packing.
    """

    def __init__(
        self,
        kernel: KernelBuilder,
        problem: Contraction,
        tile: tuple[int, int],
        types: Types = SIGNED,
        is_known: bool = False,
    ) -> None:
        super().__init__(kernel, "int32", *tile)
        self.types, factors = types, (problem.lhs, problem.rhs)
        p, self._q = map(signed_zero, factors, types)
        self._p = 0 if is_known else p
        self._zeros = [opaque(kernel, word) for word in map(zero_word, factors, types)]
        accumulator = partial(kernel.accumulator, "int32")
        self._column_terms = {j: accumulator(self._lanes) for j in self._starts if self._p}
        self._row_terms = {i: accumulator(1) for i in range(self._rows) if self._q}
        self._corner = accumulator(1)

    def _update_terms(self, i: int, j: int, element: ir.Expr, weights: ir.Expr) -> None:
        if self._p and i == 0:
            self._multiply_add(self._zeros[0], weights, self._column_terms[j])
        if self._q and j == 0:
            self._multiply_add(element, self._zeros[1], self._row_terms[i])
        if self._p and self._q and i == j == 0:
            self._corner.set(self._corner.get() + WORD * self._p * self._q)

    def finish(self) -> None:
        for (i, j), register in self._registers.items():
            if self._p:
                register.set(register.get() - self._column_terms[j].get())
            if self._q:
                register.set(register.get() - (self._row_terms[i].get() - self._corner.get()))

    def start_from(self, values: Vectors) -> None:
        """Gives every row the same first values."""
        for j in self._starts:
            vector = values(range(j, j + self._lanes))
            for i in range(self._rows):
                self._registers[i, j].set(vector)

    def _multiply_add(self, element: ir.Expr, weights: ir.Expr, register: Register) -> None:
        backend, total = self._kernel.backend, register.get()
        pairs = zip(backend.scalars(weights), backend.scalars(total), strict=True)
        accumulators = [dot(element, *pair, self.types) for pair in pairs]
        register.set(backend.shuffle([(value, 0) for value in accumulators]))
