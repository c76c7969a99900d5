"""The vector operations that x86 has instructions of its own for, or must do without."""

from collections.abc import Sequence
from functools import partial, reduce

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.builder.backend import broadcast, element_type, lane_count, vector_type
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.cpu.backend.base import CpuBackend, constant_of, filled_like, intrinsic
from tilewright.schedules.cpu.backend.lookup import ByteShuffles, Pshufb, Vpermw


class X86(CpuBackend):
    def pair_products(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """pmaddwd: multiplies two registers of int16, and adds neighbours into int32."""
        name = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}
        return intrinsic("int32", lane_count(a) // 2, f"x86.{name[self.cpu.vector_bytes]}", a, b)

    def byte_products(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """pmaddubsw: the same for unsigned bytes times signed ones, into int16, which saturates."""
        name = {16: "ssse3.pmadd.ub.sw.128", 32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}
        return intrinsic("int16", lane_count(a) // 2, f"x86.{name[self.cpu.vector_bytes]}", a, b)

    def widening_product(self, ib: IRBuilder, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """Where each of b's upper halves is 0, pmaddwd is a quicker multiplication than pmulld."""

        def product(x: ir.Expr, y: ir.Expr) -> ir.Expr:
            wide = self.cast(x, "int32"), self.cast(y, "int32") & 0xFFFF
            halves = vector_type("int16", 2 * lane_count(x))
            return self.pair_products(*(tirx.reinterpret(halves, value) for value in wide))

        return self._per_register(ib, product, a, b)

    def narrow_shifted(
        self, ib: IRBuilder, x: ir.Expr, n: ir.Expr, offset: int, low: int, high: int, dtype: str
    ) -> ir.Expr:
        """The shift's last bit, which rounds, is left to pmulhrsw on half as many registers."""
        if "ssse3" not in self.cpu.features:
            return super().narrow_shifted(ib, x, n, offset, low, high, dtype)
        lanes, last = max(lane_count(x), lane_count(n)), ib.bind(tirx.min(n, filled_like(n, 1)))
        twice = ib.bind(broadcast(x, lanes) >> broadcast(n - last, lanes))
        # A half or, with no shift, so nearly 1 that only what saturates is changed.
        factor = filled_like(n, 2**15 - 1) - last * (2**14 - 1)
        halves = self._saturated(ib, twice, "int16"), self.cast(factor, "int16")
        result = self._per_register(ib, self._short_product, *halves, dtype="int16")
        return self._narrow_int16(ib, result, offset, low, high, dtype)

    def _short_product(self, a: ir.Expr, q: ir.Expr) -> ir.Expr:
        if "ssse3" not in self.cpu.features:
            return super()._short_product(a, q)
        name = {16: "ssse3.pmul.hr.sw.128", 32: "avx2.pmul.hr.sw", 64: "avx512.pmul.hr.sw.512"}
        return intrinsic("int16", lane_count(a), f"x86.{name[self.cpu.vector_bytes]}", a, q)

    def _high_product(self, a: ir.Expr, q: ir.Expr, rounded: ir.Expr, is_constant: bool) -> ir.Expr:
        """pmuldq multiplies the even lanes, so the odd ones are moved down for a second one.

        LLVM finds it only from this pair of shifts, once `q` has been hoisted out of a loop.
        """
        count = lane_count(a)

        def wide(value: ir.Expr, odd: int) -> ir.Expr:
            pairs = vector_type("int64", count // 2)
            moved = tirx.Shuffle([value], [i | 1 for i in range(count)]) if odd else value
            return (tirx.reinterpret(pairs, moved) << 32) >> 32

        half = tirx.const(2**30 if constant_of(rounded) else 0, "int64")
        even = (wide(a, 0) * wide(q, 0) + half) >> 31
        odd = wide(a, 1) * wide(q, 1) + half
        # A left shift would be folded into a constant, and make it too large for pmuldq.
        odd = odd >> 31 if is_constant else odd << 1
        words = [tirx.reinterpret(vector_type("int32", count), value) for value in (even, odd)]
        return tirx.Shuffle(words, [i % 2 * (count - is_constant) + i for i in range(count)])

    def operate(self, ib: IRBuilder, op: str, dtype: str, args: Sequence[ir.Expr]) -> ir.Expr:
        if op == "high_product":
            is_constant = constant_of(args[1]) is not None
            multiply = partial(self._high_product, rounded=args[2], is_constant=is_constant)
            return self._per_register(ib, multiply, *args[:2])
        if op in ("min", "max") and dtype.startswith("float"):
            return self._extreme(ib, op, args if constant_of(args[0]) is None else args[::-1])
        return super().operate(ib, op, dtype, args)

    def maximum(self, ib: IRBuilder, values: Sequence[ir.Expr]) -> ir.Expr:
        if element_type(values[0]).startswith("float"):
            return ib.bind(self._extreme(ib, "max", values))
        return super().maximum(ib, values)

    def _extreme(self, ib: IRBuilder, op: str, values: Sequence[ir.Expr]) -> ir.Expr:
        """maxps and minps pass on only the first value's NaN. One comparison tests two others."""
        result, *others = values
        for other in others:
            is_beyond = other > result if op == "max" else other < result
            result = ib.bind(tirx.Select(is_beyond, other, result))
        tests = [tirx.Not(tirx.EQ(other, other)) for other in others if constant_of(other) is None]
        if not tests:
            return result
        # All ones is a NaN.
        is_nan = reduce(
            tirx.Or, (reduce(tirx.Or, tests[i : i + 2]) for i in range(0, len(tests), 2))
        )
        bits = vector_type(f"int{8 * DTYPES[element_type(result)].bytes}", lane_count(result))
        marked = tirx.reinterpret(bits, result) | -tirx.Cast(bits, is_nan)
        return tirx.reinterpret(str(result.ty.dtype), marked)

    def _byte_shuffles(self) -> ByteShuffles | None:
        if "avx512bw" in self.cpu.features:
            return Vpermw(self.cpu.vector_bytes)
        return Pshufb(self.cpu.vector_bytes) if "ssse3" in self.cpu.features else None
