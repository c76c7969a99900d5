"""The interface of an ISA back end: how vector operations are written in TIR."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, TypeVar

from tvm import ir, tirx

from tilewright.ir.rounding import HALF_ROUNDER
from tilewright.ops.arithmetic.approximations import ROUNDER
from tilewright.schedules.analysis.access import Int, Memory, Table
from tilewright.schedules.analysis.inline import BINARY, UNARY

if TYPE_CHECKING:
    from tilewright.schedules.builder.ir_builder import IRBuilder

Lane = tuple[ir.Expr, int]
"""One element of a vector, or a scalar and 0."""

SCALABLE = 1 << 16
"""A count of `SCALABLE - n` lanes stands for n × vscale of them, as in TVM's own encoding."""

MARKED = {
    "quick_quotient": "div",
    "quotient_to_round": "div",
    "exact_sum": "add",
    "exact_difference": "sub",
    "exact_product": "mul",
}
"""The calls of `ir.rounding`, and what they are where floats follow IEEE 754."""


def element_type(value: ir.Expr) -> str:
    return str(value.ty.dtype).partition("x")[0]


def lane_count(value: ir.Expr) -> int:
    return value.ty.dtype.lanes % SCALABLE


def vector_type(dtype: str, lanes: int) -> str:
    if lanes > SCALABLE // 2:
        return f"{dtype}xvscalex{SCALABLE - lanes}"
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def broadcast(value: ir.Expr, lanes: int) -> ir.Expr:
    if lane_count(value) == lanes:
        return value
    is_scalable = lanes > SCALABLE // 2
    return tirx.Broadcast(value, tirx.vscale() * (SCALABLE - lanes) if is_scalable else lanes)


def wrapped(operation: type[tirx.Add | tirx.Sub | tirx.Mul], a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """Lets vectors of int32 wrap around, which TVM's own arithmetic promises LLVM they never do.

    LLVM narrows the truncated operation again, so it costs nothing.
    """
    if element_type(a) != "int32":
        return operation(a, b)
    lanes = max(lane_count(a), lane_count(b))
    wide = (broadcast(x, lanes).astype(vector_type("int64", lanes)) for x in (a, b))
    return operation(*wide).astype(vector_type("int32", lanes))


T = TypeVar("T")


class Backend(ABC):
    """Arguments are variables or constants, and all of one operation's have as many lanes."""

    index_dtype: str
    multiplies_by_lane: bool = True
    """Whether a multiplication can take any lane of a register as a factor, at no cost."""
    loads_stall: bool = False
    """Whether loading a whole register stops the arithmetic, whereas half of one does not."""
    lookup_lanes: int = 1
    """How many bytes it looks up in a table at once."""
    hides_loads: bool = False
    """Whether a load takes no slot from the arithmetic, whereas a copy of a register does."""
    interleaved_vectors: int = 1
    """How many vectors go through a chain of dependent operations side by side."""

    @abstractmethod
    def max_lanes(self, dtype: str) -> int:
        """The most elements that one load or store moves."""

    def arithmetic_type(self, dtype: str) -> str:
        """The type that stands in for `dtype` between operations."""
        return "float32" if dtype == "bfloat16" else dtype

    def storage_type(self, dtype: str) -> str:
        """The type that holds the bits of `dtype` in memory."""
        return "uint8" if dtype == "bool" else dtype

    def constant(self, value: float, dtype: str) -> ir.Expr:
        return tirx.const(value, dtype)

    def splat(self, value: float, dtype: str, lanes: int) -> ir.Expr:
        """A constant in every lane."""
        return broadcast(self.constant(value, dtype), lanes)

    def cast(self, value: ir.Expr, dtype: str) -> ir.Expr:
        if element_type(value) == dtype:
            return value
        return tirx.Cast(vector_type(dtype, lane_count(value)), value)

    def load(self, ib: IRBuilder, memory: Memory, index: ir.Expr, lanes: int) -> ir.Expr:
        return tirx.BufferLoad(ib.buffer(memory), [self._run(index, lanes)])

    def or_fill(self, condition: ir.Expr, load: ir.Expr, fill: ir.Expr) -> ir.Expr:
        """Makes a load only where the condition holds, and has the scalar `fill` elsewhere."""
        return tirx.if_then_else(condition, load, broadcast(fill, lane_count(load)))

    def reload(self, ib: IRBuilder, memory: Memory, index: ir.Expr, lanes: int) -> ir.Expr | None:
        """A load that is really made each time, where that is cheaper than copying a register."""
        return None

    def interleaved(self, ib: IRBuilder, results: Iterable[T]) -> Iterable[T]:
        """The same results, which build a tile's multiply-accumulates as they are drawn. A back end
        may draw them all at once, to order their loads."""
        return results

    def in_order(self, value: ir.Expr) -> ir.Expr:
        """The same register, computed here. In straight code LLVM would put a sum off until the
        epilogue needs it, and spill the operands meanwhile."""
        return value

    def fresh_constant(
        self, ib: IRBuilder, number: float, among: Sequence[float], dtype: str, lanes: int
    ) -> ir.Expr:
        """One `among` a formula's constants, for a multiply-add to overwrite."""
        return self.constant(number, dtype)

    def store(self, ib: IRBuilder, memory: Memory, index: ir.Expr, value: ir.Expr) -> tirx.Stmt:
        run = self._run(index, lane_count(value))
        stored = self.cast(value, self.storage_type(memory.dtype))
        return tirx.BufferStore(ib.buffer(memory), stored, [run])

    def look_up(self, ib: IRBuilder, table: Table, index: ir.Expr, start: Int = 0) -> ir.Expr:
        """A table's element for each lane of `index`, counted from `start`."""
        memory, elements = table.memory, []
        for lane in range(lane_count(index)):
            place = self.cast(ib.pick([(index, lane)]), self.index_dtype) + (start + memory.offset)
            elements.append((ib.bind(self.load(ib, memory, place, 1)), 0))
        return ib.pick(elements)

    def table_address(self, table: Memory, kind: ir.PointerType) -> ir.Expr:
        """TIR has no constant arrays: this calls `table_NAME()`, which lowering replaces."""
        return ir.Call("tirx.call_pure_extern", [ir.StringImm(f"table_{table.name}")], ret_ty=kind)

    def _run(self, start: ir.Expr, lanes: int) -> ir.Expr:
        return start if lanes == 1 else tirx.Ramp(start, tirx.const(1, self.index_dtype), lanes)

    @abstractmethod
    def shuffle(self, lanes: Sequence[Lane]) -> ir.Expr:
        """A vector of two or more lanes of other values."""

    def choose(self, condition: ir.Expr, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """One of two vectors, by a scalar condition."""
        return tirx.Select(condition, a, b)

    def any_lane(self, ib: IRBuilder, digits: ir.Expr) -> ir.Expr:
        """Whether a vector of 0 and 1 has a 1."""
        lanes = (ib.pick([(digits, lane)]) for lane in range(lane_count(digits)))
        return reduce(operator.or_, lanes) > 0

    def multiply_add(self, a: ir.Expr, b: ir.Expr, total: ir.Expr) -> ir.Expr:
        return tirx.Add(tirx.Mul(a, b), total)

    def add(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """int32 wraps around: a part of a sum, with its bias, may overflow where all of it fits."""
        return wrapped(tirx.Add, a, b)

    def accumulate(self, ib: IRBuilder, op: str, total: ir.Expr, term: ir.Expr) -> ir.Expr:
        """Takes a term into a reduction, in which a denormal may count as 0."""
        return self.operate(ib, op, element_type(term), [total, term])

    @abstractmethod
    def fence(self, product: ir.Expr) -> ir.Expr:
        """The same floats, which the compiler may not fuse into a sum that takes them."""

    def widening_product(self, ib: IRBuilder, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """int16 times int16, giving int32."""
        return tirx.Mul(self.cast(a, "int32"), self.cast(b, "int32"))

    def narrow(
        self, ib: IRBuilder, x: ir.Expr, offset: int, low: int, high: int, dtype: str
    ) -> ir.Expr:
        """`x + offset`, clamped to a range within an 8-bit type, in that type."""
        return self.cast(self._clamp(ib, ib.bind(x + offset), low, high), dtype)

    def narrow_shifted(
        self, ib: IRBuilder, x: ir.Expr, n: ir.Expr, offset: int, low: int, high: int, dtype: str
    ) -> ir.Expr:
        """`narrow` of `rounding_shift(x, n)`. Either may be a scalar."""
        lanes = max(lane_count(x), lane_count(n))
        operands = [broadcast(x, lanes), broadcast(n, lanes)]
        shifted = ib.bind(self.operate(ib, "rounding_shift", "int32", operands))
        return self.narrow(ib, shifted, offset, low, high, dtype)

    def _clamp(self, ib: IRBuilder, x: ir.Expr, low: int, high: int) -> ir.Expr:
        dtype = element_type(x)
        for op, bound in ("max", low), ("min", high):
            limit = self.splat(bound, dtype, lane_count(x))
            x = ib.bind(self.operate(ib, op, dtype, [x, limit]))
        return x

    def operate(self, ib: IRBuilder, op: str, dtype: str, args: Sequence[ir.Expr]) -> ir.Expr:
        """A formula's operation, giving elements of `dtype`. `min` and `max` pass NaN on."""
        op = MARKED.get(op, op)
        if op == "add":
            return self.add(*args)
        if op == "ne":  # TVM's own is false for NaN
            return self.operate(ib, "not", dtype, [tirx.EQ(*args)])
        if op in BINARY or op in UNARY:
            return (BINARY | UNARY)[op](*args)
        if op == "select":
            return tirx.Select(*args)
        if op == "rounding_shift":
            return self._rounding_shift(*args)
        if op == "power_of_two":
            return self._power_of_two(ib, *args)
        if op == "short_product":
            return self._short_product(*args)
        if op == "high_product":
            a, q, rounded = (self.cast(arg, "int64") for arg in args)
            return self.cast((a * q + (rounded << 30)) >> 31, "int32")
        return tirx.call_intrin(vector_type(dtype, lane_count(args[0])), f"tirx.{op}", *args)

    def _short_product(self, a: ir.Expr, q: ir.Expr) -> ir.Expr:
        """(a·q + 2^14) >> 15 on a register of int16, where they are not both -2^15."""
        return self.cast((self.cast(a, "int32") * self.cast(q, "int32") + 2**14) >> 15, "int16")

    def _power_of_two(self, ib: IRBuilder, moved: ir.Expr) -> ir.Expr:
        """Shifts the integer in the low bits into the exponent, of whichever type holds it."""
        dtype, lanes = element_type(moved), lane_count(moved)
        integer, shift = ("int16", 10) if dtype == "float16" else ("int32", 23)
        if dtype == "float32":
            moved = ib.bind(moved + self.splat(ROUNDER - HALF_ROUNDER, dtype, lanes))
        bits = ib.bind(self.operate(ib, "reinterpret", integer, [moved]))
        bits = ib.bind(bits << broadcast(tirx.const(shift, integer), lanes))
        return self.operate(ib, "reinterpret", dtype, [bits])

    def _rounding_shift(self, x: ir.Expr, n: ir.Expr) -> ir.Expr:
        """`(x + 2^(n-1)) >> n` without overflow: bit n of `x << 1` is the last one shifted out."""
        one = broadcast(tirx.const(1, "int32"), lane_count(x))
        carry = tirx.BitwiseAnd(tirx.RShift(tirx.LShift(x, one), n), one)
        return tirx.Add(tirx.RShift(x, n), carry)
