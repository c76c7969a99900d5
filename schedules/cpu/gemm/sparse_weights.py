"""Pruned weights, packed as compressed sparse rows: each filter's nonzero values and their k."""

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Int, Memory
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.integers import round_up
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Span, loop_nest
from tilewright.schedules.builder.site import Site
from tilewright.schedules.program import Function

MAX_K = 2**16


class SparseWeights:
    """There is room for `capacity` entries, and a spare one that may be read but means nothing."""

    def __init__(self, problem: Contraction, capacity: int) -> None:
        self._problem, self._capacity = problem, capacity
        dtype, size = problem.dtype, DTYPES[problem.dtype].bytes
        values = 4 * (problem.n + 1)
        places = round_up(values + size * (capacity + 1), 2)
        self._starts = Memory("packed", "int32")
        self._values = Memory("packed", dtype, values // size)
        self._places = Memory("packed", "uint16", places // 2)
        self.size_bytes = places + 2 * (capacity + 1)

    def entries(self, ib: IRBuilder, column: Int) -> Span:
        return _index(ib, self._starts, column), _index(ib, self._starts, column + 1)

    def entry(self, ib: IRBuilder, number: Int) -> tuple[ir.Expr, ir.Expr]:
        """Its k and its value."""
        return _index(ib, self._places, number), _load(ib, self._values, number)

    def pack(self, ib: IRBuilder) -> Function:
        problem, count = self._problem, ib.accumulator("int32", 1)
        _store(ib, self._starts, 0, count.get())
        for column in loop_nest(ib, [problem.columns]):
            for k in loop_nest(ib, [problem.k_axis]):
                value = Site(ib, {**column, **k}).read(problem.rhs.access, [{}])
                bits = tirx.reinterpret(f"uint{8 * DTYPES[problem.dtype].bytes}", value)
                number = count.get()
                is_nonzero = (bits << 1) > 0  # whatever its sign
                with ib.when(tirx.And(is_nonzero, number < self._capacity)):
                    place = ib.bind(number.astype(ib.backend.index_dtype))
                    _store(ib, self._values, place, value)
                    _store(ib, self._places, place, ib.index(k[problem.k_axis].start))
                    count.set(number + 1)
            _store(ib, self._starts, column[problem.columns].start + 1, count.get())
        return ib.function("pack")


def _load(ib: IRBuilder, memory: Memory, index: Int) -> ir.Expr:
    return ib.load(memory, index + memory.offset, 1)


def _store(ib: IRBuilder, memory: Memory, index: Int, value: ir.Expr) -> None:
    ib.store(memory, index + memory.offset, value)


def _index(ib: IRBuilder, memory: Memory, index: Int) -> ir.Expr:
    return ib.bind(_load(ib, memory, index).astype(ib.backend.index_dtype))
