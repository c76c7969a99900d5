"""NEON and x86 vector operations, as TIR that LLVM turns into the intended instructions."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
from tvm import ir, tirx

from tilewright.ops.arithmetic.requantize import LIFTED_BITS
from tilewright.schedules.analysis import Memory
from tilewright.schedules.analysis.access import Table
from tilewright.schedules.cpu import shuffles
from tilewright.schedules.tiles.dialect import (
    Dialect,
    Lane,
    broadcast,
    element_type,
    lane_count,
    vector_type,
)
from tilewright.schedules.tiles.integers import itemsize
from tilewright.schedules.tiles.nest import Nest
from tilewright.targets import Cpu


def intrinsic(dtype: str, lanes: int, name: str, *args: ir.Expr) -> ir.Expr:
    return tirx.call_llvm_pure_intrin(vector_type(dtype, lanes), f"llvm.{name}", *args)


def _constant(value: ir.Expr) -> float | None:
    scalar = value.value if isinstance(value, tirx.Broadcast) else value
    return scalar.value if isinstance(scalar, tirx.FloatImm | tirx.IntImm) else None


def _like(value: ir.Expr, number: int) -> ir.Expr:
    return broadcast(tirx.const(number, element_type(value)), lane_count(value))


class CpuDialect(Dialect):
    index_dtype = "int64"

    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu

    def max_lanes(self, dtype: str) -> int:
        return self.cpu.vector_bytes // itemsize(dtype)

    @property
    def has_halves(self) -> bool:
        """Whether it can compute in float16."""
        return "fullfp16" in self.cpu.features

    def arithmetic_type(self, dtype: str) -> str:
        return "float32" if dtype == "float16" and not self.has_halves else dtype

    def multiply_add(self, a: ir.Expr, b: ir.Expr, total: ir.Expr) -> ir.Expr:
        return intrinsic(element_type(a), lane_count(a), "fmuladd", a, b, total)

    def operate(self, nest: Nest, op: str, dtype: str, args: Sequence[ir.Expr]) -> ir.Expr:
        if op in ("fabs", "sqrt", "nearbyint"):
            return intrinsic(dtype, lane_count(args[0]), op, *args)
        if op == "short_product":
            return self._by_register(nest, self._short_product, *args, dtype="int16")
        return super().operate(nest, op, dtype, args)

    def maximum(self, nest: Nest, values: Sequence[ir.Expr]) -> ir.Expr:
        dtype = element_type(values[0])
        return reduce(lambda a, b: nest.bind(self.operate(nest, "max", dtype, [a, b])), values)

    def _short_product(self, a: ir.Expr, q: ir.Expr) -> ir.Expr:
        """(a·q + 2^14) >> 15 on a register of int16, for q >= 0."""
        return self.cast((self.cast(a, "int32") * self.cast(q, "int32") + 2**14) >> 15, "int16")

    def narrow(
        self, nest: Nest, x: ir.Expr, offset: int, low: int, high: int, dtype: str
    ) -> ir.Expr:
        """Halving the width with saturation is one instruction, and halves the work after it."""
        return self._narrow_halves(
            nest, self._saturated(nest, x, "int16"), offset, low, high, dtype
        )

    def _narrow_halves(
        self, nest: Nest, x: ir.Expr, offset: int, low: int, high: int, dtype: str
    ) -> ir.Expr:
        if offset:
            x = nest.bind(intrinsic("int16", lane_count(x), "sadd.sat", x, _like(x, offset)))
        return self._clamp(nest, self._saturated(nest, x, dtype), low, high)

    def _saturated(self, nest: Nest, x: ir.Expr, dtype: str) -> ir.Expr:
        limits = np.iinfo(dtype)
        return nest.bind(self.cast(self._clamp(nest, x, int(limits.min), int(limits.max)), dtype))

    def _by_register(
        self, nest: Nest, apply: Callable[..., ir.Expr], *args: ir.Expr, dtype: str = "int32"
    ) -> ir.Expr:
        """Applies what gives one register of `dtype` to vectors of any length, or to scalars."""
        count, width = max(map(lane_count, args)), self.max_lanes(dtype)
        values, lanes = [nest.bind(broadcast(arg, count)) for arg in args], []
        for start in range(0, count, width):
            places = [(start + i) % count for i in range(width)]
            result = nest.bind(apply(*(nest.pick([(v, i) for i in places]) for v in values)))
            lanes += [(result, i) for i in range(width)]
        return nest.pick(lanes[:count])

    def shuffle(self, lanes: Sequence[Lane]) -> ir.Expr:
        return shuffles.shuffle(lanes)

    def look_up(self, nest: Nest, table: Table, index: ir.Expr) -> ir.Expr:
        dtype = self.storage_type(table.memory.dtype)
        is_bytes = table.size == 256 and itemsize(dtype) == 1 and shuffles.shuffles_bytes(self.cpu)
        # The shuffles cost as much as about a quarter of a register's lanes do one by one.
        if not is_bytes or 4 * lane_count(index) <= self.max_lanes(dtype):
            return super().look_up(nest, table, index)
        look_up = partial(shuffles.look_up_bytes, nest, self.cpu, table)
        found = self._by_register(nest, look_up, self.cast(index, "uint8"), dtype="uint8")
        return self.cast(found, dtype)


class Neon(CpuDialect):
    def reload(self, nest: Nest, memory: Memory, index: ir.Expr, lanes: int) -> ir.Expr | None:
        """A vector move takes a turn in the pipes that multiply, and a load does not."""
        dtype, address = (
            vector_type(memory.dtype, lanes),
            nest.address(memory, index - memory.offset),
        )
        return tirx.call_extern(dtype, f"reload_{dtype}", address)

    def widening_product(self, nest: Nest, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        return self._in_fours(nest, "smull", a, b)

    def operate(self, nest: Nest, op: str, dtype: str, args: Sequence[ir.Expr]) -> ir.Expr:
        if op in ("min", "max") and dtype.startswith("float"):
            return intrinsic(dtype, lane_count(args[0]), f"{op}imum", *args)
        if op == "high_product":
            return self._in_fours(nest, "sqrdmulh" if _constant(args[2]) else "sqdmulh", *args[:2])
        if op == "rounding_shift":
            return self._in_fours(nest, "srshl", args[0], -args[1])
        return super().operate(nest, op, dtype, args)

    def narrow_shifted(
        self, nest: Nest, x: ir.Expr, n: ir.Expr, offset: int, low: int, high: int, dtype: str
    ) -> ir.Expr:
        """Shifts and saturations share one pipe, so this has as few as it can.

        A saturating shift leaves twice the result in the upper halves, and a halving addition
        rounds it and adds the offset.
        """
        if 1 <= (_constant(n) or 0) <= 16:  # one instruction shifts by a constant and narrows
            narrow = partial(intrinsic, "int16", 4, "aarch64.neon.sqrshrn")
            length = tirx.const(_constant(n), "int32")
            halves = self._by_register(nest, lambda value: narrow(value, length), x)
            return self._narrow_halves(nest, halves, offset, low, high, dtype)
        lifted = self._in_fours(nest, "sqshl", x, _like(n, LIFTED_BITS) - n)
        count = lane_count(lifted)
        halves = nest.bind(tirx.reinterpret(vector_type("int16", 2 * count), lifted))
        twice = nest.pick([(halves, 2 * lane + 1) for lane in range(count)])
        if offset == np.iinfo(dtype).min:  # as after a ReLU: it is added to bytes, or not at all
            rounded = partial(intrinsic, "uint8", 8, "aarch64.neon.sqrshrun")
            one = tirx.const(1, "int32")
            byte = self._by_register(nest, lambda h: rounded(h, one), twice, dtype="int16")
            moved = nest.bind(self.cast(byte, dtype) ^ tirx.const(offset, dtype))
            return self._clamp(nest, moved, low, high)
        halve = partial(intrinsic, "int16", 8, "aarch64.neon.srhadd")
        moved = self._by_register(nest, halve, twice, _like(twice, 2 * offset), dtype="int16")
        return self._narrow_halves(nest, moved, 0, low, high, dtype)

    def _short_product(self, a: ir.Expr, q: ir.Expr) -> ir.Expr:
        return intrinsic("int16", 8, "aarch64.neon.sqrdmulh", a, q)

    def _in_fours(self, nest: Nest, name: str, *args: ir.Expr) -> ir.Expr:
        return self._by_register(
            nest, partial(intrinsic, "int32", 4, f"aarch64.neon.{name}"), *args
        )


class X86(CpuDialect):
    picks_lanes_freely = False

    def pair_products(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """pmaddwd: multiplies two registers of int16, and adds neighbours into int32."""
        name = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}
        return intrinsic("int32", lane_count(a) // 2, f"x86.{name[self.cpu.vector_bytes]}", a, b)

    def widening_product(self, nest: Nest, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """Where each of b's upper halves is 0, pmaddwd is a quicker multiplication than pmulld."""

        def product(x: ir.Expr, y: ir.Expr) -> ir.Expr:
            wide = self.cast(x, "int32"), self.cast(y, "int32") & 0xFFFF
            halves = vector_type("int16", 2 * lane_count(x))
            return self.pair_products(*(tirx.reinterpret(halves, value) for value in wide))

        return self._by_register(nest, product, a, b)

    def narrow_shifted(
        self, nest: Nest, x: ir.Expr, n: ir.Expr, offset: int, low: int, high: int, dtype: str
    ) -> ir.Expr:
        """The shift's last bit, which rounds, is left to pmulhrsw on half as many registers."""
        if "ssse3" not in self.cpu.features:
            return super().narrow_shifted(nest, x, n, offset, low, high, dtype)
        lanes, last = max(lane_count(x), lane_count(n)), nest.bind(tirx.min(n, _like(n, 1)))
        twice = nest.bind(broadcast(x, lanes) >> broadcast(n - last, lanes))
        # A half or, with no shift, so nearly 1 that only what saturates is changed.
        factor = _like(n, 2**15 - 1) - last * (2**14 - 1)
        halves = self._saturated(nest, twice, "int16"), self.cast(factor, "int16")
        result = self._by_register(nest, self._short_product, *halves, dtype="int16")
        return self._narrow_halves(nest, result, offset, low, high, dtype)

    def _short_product(self, a: ir.Expr, q: ir.Expr) -> ir.Expr:
        if "ssse3" not in self.cpu.features:
            return super()._short_product(a, q)
        name = {16: "ssse3.pmul.hr.sw.128", 32: "avx2.pmul.hr.sw", 64: "avx512.pmul.hr.sw.512"}
        return intrinsic("int16", lane_count(a), f"x86.{name[self.cpu.vector_bytes]}", a, q)

    def _high_product(self, a: ir.Expr, q: ir.Expr, rounded: ir.Expr, is_constant: bool) -> ir.Expr:
        """pmuldq multiplies the even lanes, so the odd ones are moved down to take their turn.

        LLVM finds it only from this pair of shifts, once `q` has been hoisted out of a loop.
        """
        count = lane_count(a)

        def wide(value: ir.Expr, odd: int) -> ir.Expr:
            pairs = vector_type("int64", count // 2)
            moved = tirx.Shuffle([value], [i | 1 for i in range(count)]) if odd else value
            return (tirx.reinterpret(pairs, moved) << 32) >> 32

        half = tirx.const(2**30 if _constant(rounded) else 0, "int64")
        even = (wide(a, 0) * wide(q, 0) + half) >> 31
        odd = wide(a, 1) * wide(q, 1) + half
        # A left shift would be folded into a constant, and make it too large for pmuldq.
        odd = odd >> 31 if is_constant else odd << 1
        words = [tirx.reinterpret(vector_type("int32", count), value) for value in (even, odd)]
        return tirx.Shuffle(words, [i % 2 * (count - is_constant) + i for i in range(count)])

    def operate(self, nest: Nest, op: str, dtype: str, args: Sequence[ir.Expr]) -> ir.Expr:
        if op == "high_product":
            is_constant = _constant(args[1]) is not None
            multiply = partial(self._high_product, rounded=args[2], is_constant=is_constant)
            return self._by_register(nest, multiply, *args[:2])
        if op in ("min", "max") and dtype.startswith("float"):
            return self._extreme(nest, op, args if _constant(args[0]) is None else args[::-1])
        return super().operate(nest, op, dtype, args)

    def maximum(self, nest: Nest, values: Sequence[ir.Expr]) -> ir.Expr:
        if element_type(values[0]).startswith("float"):
            return nest.bind(self._extreme(nest, "max", values))
        return super().maximum(nest, values)

    def _extreme(self, nest: Nest, op: str, values: Sequence[ir.Expr]) -> ir.Expr:
        """maxps and minps pass on only the first value's NaN. One comparison tests two others."""
        result, *others = values
        for other in others:
            is_beyond = other > result if op == "max" else other < result
            result = nest.bind(tirx.Select(is_beyond, other, result))
        tests = [tirx.Not(tirx.EQ(other, other)) for other in others if _constant(other) is None]
        if not tests:
            return result
        # All ones is a NaN.
        is_nan = reduce(
            tirx.Or, (reduce(tirx.Or, tests[i : i + 2]) for i in range(0, len(tests), 2))
        )
        bits = vector_type(f"int{8 * itemsize(element_type(result))}", lane_count(result))
        marked = tirx.reinterpret(bits, result) | -tirx.Cast(bits, is_nan)
        return tirx.reinterpret(str(result.ty.dtype), marked)


def dialect_of(cpu: Cpu) -> CpuDialect:
    return Neon(cpu) if cpu.arch == "aarch64" else X86(cpu)
