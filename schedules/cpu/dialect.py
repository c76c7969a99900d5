"""NEON and x86 vector operations, as TIR that LLVM turns into the intended instructions."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from tvm import ir, tirx

from tilewright.schedules.analysis import Memory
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


def _interleave(sources: Sequence[ir.Expr], part: int) -> ir.Expr:
    """One vector of those that interleave the sources, as zips that LLVM shares between them."""
    if len(sources) == 1:
        return sources[0]
    halves = [_interleave(sources[first::2], part // 2) for first in (0, 1)]
    width = lane_count(sources[0])
    start = part % 2 * width // 2
    return tirx.Shuffle(halves, [i % 2 * width + start + i // 2 for i in range(width)])


class CpuDialect(Dialect):
    index_dtype = "int64"

    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu

    def max_lanes(self, dtype: str) -> int:
        return self.cpu.vector_bytes // itemsize(dtype)

    def arithmetic_type(self, dtype: str) -> str:
        return "float32" if dtype == "float16" and "fullfp16" not in self.cpu.features else dtype

    def multiply_add(self, a: ir.Expr, b: ir.Expr, total: ir.Expr) -> ir.Expr:
        return intrinsic(element_type(a), lane_count(a), "fmuladd", a, b, total)

    def operate(self, nest: Nest, op: str, dtype: str, args: Sequence[ir.Expr]) -> ir.Expr:
        if op in ("fabs", "sqrt", "nearbyint"):
            return intrinsic(dtype, lane_count(args[0]), op, *args)
        return super().operate(nest, op, dtype, args)

    def narrow(
        self, nest: Nest, x: ir.Expr, offset: int, low: int, high: int, dtype: str
    ) -> ir.Expr:
        """Halving the width with saturation is one instruction, and halves the work after it."""
        lanes, limits = lane_count(x), np.iinfo(dtype)
        half = self.cast(self._clamp(nest, x, -(2**15), 2**15 - 1), "int16")
        shift = broadcast(tirx.const(offset, "int16"), lanes)
        moved = nest.bind(intrinsic("int16", lanes, "sadd.sat", half, shift))
        byte = self.cast(self._clamp(nest, moved, int(limits.min), int(limits.max)), dtype)
        return self._clamp(nest, nest.bind(byte), low, high)

    def _by_register(self, nest: Nest, apply: Callable[..., ir.Expr], *args: ir.Expr) -> ir.Expr:
        """Applies what gives one register of int32 to vectors of any length."""
        count, width = lane_count(args[0]), self.max_lanes("int32")
        values, lanes = [nest.bind(arg) for arg in args], []
        for start in range(0, count, width):
            places = [min(start + i, count - 1) for i in range(width)]
            result = nest.bind(apply(*(nest.pick([(v, i) for i in places]) for v in values)))
            lanes += [(result, i) for i in range(width)]
        return nest.pick(lanes[:count])

    def shuffle(self, lanes: Sequence[Lane]) -> ir.Expr:
        starts: dict[ir.Expr, int] = {}
        for value, _ in lanes:
            if value not in starts:
                starts[value] = sum(map(lane_count, starts))
        indices = [starts[value] + lane for value, lane in lanes]
        sources, dtype = list(starts), element_type(lanes[0][0])
        available = sum(map(lane_count, sources))
        # Dot products by lane, and broadcasts from memory, are matched only on 32-bit lanes.
        group = max(4 // itemsize(dtype), 1)
        word = list(range(indices[0], indices[0] + group))
        is_aligned = len(sources) == 1 and indices[0] % group == available % group == 0
        if (
            is_aligned
            and group > 1
            and len(lanes) > group
            and indices == word * (len(lanes) // group)
        ):
            words = tirx.reinterpret(vector_type("int32", available // group), sources[0])
            one = words if available == group else tirx.Shuffle([words], [indices[0] // group])
            splat = tirx.Broadcast(one, len(lanes) // group)
            return tirx.reinterpret(vector_type(dtype, len(lanes)), splat)
        width, count = len(lanes), len(sources)
        if count in (4, 8, 16) and {lane_count(source) for source in sources} == {width}:
            part = lanes[0][1] * count // width
            woven = range(part * width, (part + 1) * width)
            if indices == [i % count * width + i // count for i in woven]:
                return _interleave(sources, part)
        # TVM wants at least as many lanes to choose from as are chosen.
        return tirx.Shuffle(sources * -(-len(lanes) // available), indices)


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

    def _high_product(self, a: ir.Expr, q: ir.Expr, rounded: ir.Expr) -> ir.Expr:
        """pmuldq multiplies the even lanes, so the odd ones are shifted down to take their turn."""
        count = lane_count(a)
        pairs = [tirx.reinterpret(vector_type("int64", count // 2), value) for value in (a, q)]
        half = tirx.const(2**30 if _constant(rounded) else 0, "int64")
        even = (((pairs[0] << 32) >> 32) * ((pairs[1] << 32) >> 32) + half) << 1
        odd = ((pairs[0] >> 32) * (pairs[1] >> 32) + half) << 1
        words = [tirx.reinterpret(vector_type("int32", count), value) for value in (even, odd)]
        return tirx.Shuffle(words, [i % 2 * count + (i | 1) for i in range(count)])

    def operate(self, nest: Nest, op: str, dtype: str, args: Sequence[ir.Expr]) -> ir.Expr:
        if op == "high_product":
            return self._by_register(nest, partial(self._high_product, rounded=args[2]), *args[:2])
        if op in ("min", "max") and dtype.startswith("float"):
            # This select is one maxps or minps, which passes on a NaN in `kept` only.
            kept, other = args if _constant(args[0]) is None else reversed(args)
            result = tirx.Select(other > kept if op == "max" else other < kept, other, kept)
            if _constant(other) is not None:
                return result
            # All ones is a NaN.
            bits = vector_type("int32", lane_count(other))
            is_nan = -tirx.Cast(bits, tirx.Not(tirx.EQ(other, other)))
            return tirx.reinterpret(str(other.ty.dtype), tirx.reinterpret(bits, result) | is_nan)
        return super().operate(nest, op, dtype, args)


def dialect_of(cpu: Cpu) -> CpuDialect:
    return Neon(cpu) if cpu.arch == "aarch64" else X86(cpu)
