"""The vector operations that NEON and x86 spell alike."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis.access import Int, Table
from tilewright.schedules.builder.backend import (
    Backend,
    Lane,
    broadcast,
    element_type,
    lane_count,
    vector_type,
)
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.cpu.backend.lookup import ByteShuffles
from tilewright.schedules.cpu.backend.quotients import reciprocal_parts
from tilewright.schedules.cpu.backend.shuffles import shuffle
from tilewright.targets import Cpu


def intrinsic(dtype: str, lanes: int, name: str, *args: ir.Expr) -> ir.Expr:
    return tirx.call_llvm_pure_intrin(vector_type(dtype, lanes), f"llvm.{name}", *args)


def across_lanes(op: str, vector: ir.Expr) -> ir.Expr:
    """Combines a vector's lanes by one of LLVM's reductions."""
    if lane_count(vector) == 1:
        return vector
    return intrinsic(element_type(vector), 1, f"vector.reduce.{op}", vector)


def constant_of(value: ir.Expr) -> float | None:
    scalar = value.value if isinstance(value, tirx.Broadcast) else value
    return scalar.value if isinstance(scalar, tirx.FloatImm | tirx.IntImm) else None


def filled_like(value: ir.Expr, number: float) -> ir.Expr:
    return broadcast(tirx.const(number, element_type(value)), lane_count(value))


class CpuBackend(Backend):
    index_dtype = "int64"

    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.lookup_lanes = cpu.vector_bytes if self._byte_shuffles() else 1
        self.multiplies_by_lane = cpu.core.multiplies_by_lane
        self.hides_loads, self.loads_stall = cpu.core.hides_loads, cpu.core.loads_stall

    def max_lanes(self, dtype: str) -> int:
        return self.cpu.vector_bytes // DTYPES[dtype].bytes

    @property
    def has_float16(self) -> bool:
        """Whether it can compute in float16."""
        return "fullfp16" in self.cpu.features

    def arithmetic_type(self, dtype: str) -> str:
        return (
            "float32"
            if dtype == "float16" and not self.has_float16
            else super().arithmetic_type(dtype)
        )

    def multiply_add(self, a: ir.Expr, b: ir.Expr, total: ir.Expr) -> ir.Expr:
        return intrinsic(element_type(a), lane_count(a), "fmuladd", a, b, total)

    def fence(self, product: ir.Expr) -> ir.Expr:
        return intrinsic(element_type(product), lane_count(product), "arithmetic.fence", product)

    def operate(self, ib: IRBuilder, op: str, dtype: str, args: Sequence[ir.Expr]) -> ir.Expr:
        if op in ("fabs", "sqrt", "nearbyint", "fma"):
            return intrinsic(dtype, lane_count(args[0]), op, *args)
        if op == "quotient_to_round" and (product := self._by_reciprocal(ib, *args)) is not None:
            return product
        if op == "short_product":
            return self._per_register(ib, self._short_product, *args, dtype="int16")
        return super().operate(ib, op, dtype, args)

    def _by_reciprocal(self, ib: IRBuilder, x: ir.Expr, divisor: ir.Expr) -> ir.Expr | None:
        scale, has_fma = (
            constant_of(divisor),
            self.cpu.arch == "aarch64" or "fma" in self.cpu.features,
        )
        if has_fma and scale is None and isinstance(divisor, tirx.Broadcast):
            return self._corrected_quotient(ib, x, divisor)
        if not (has_fma and scale and (parts := reciprocal_parts(float(np.float32(scale))))):
            return None
        high, low = (broadcast(tirx.const(part, "float32"), lane_count(x)) for part in parts)
        if not parts[1]:
            return self.fence(tirx.Mul(x, high))
        return intrinsic("float32", lane_count(x), "fma", x, high, ib.bind(tirx.Mul(x, low)))

    def _corrected_quotient(self, ib: IRBuilder, x: ir.Expr, divisor: tirx.Broadcast) -> ir.Expr:
        """Markstein's step: the exact remainder corrects a product with the reciprocal."""
        lanes = lane_count(x)
        inverse = broadcast(ib.bind(tirx.const(1, "float32") / divisor.value), lanes)
        estimate = ib.bind(x * inverse)
        left = intrinsic("float32", lanes, "fma", estimate, broadcast(-divisor.value, lanes), x)
        return intrinsic("float32", lanes, "fma", left, inverse, estimate)

    def maximum(self, ib: IRBuilder, values: Sequence[ir.Expr]) -> ir.Expr:
        dtype = element_type(values[0])
        return reduce(lambda a, b: ib.bind(self.operate(ib, "max", dtype, [a, b])), values)

    def narrow(
        self, ib: IRBuilder, x: ir.Expr, offset: int, low: int, high: int, dtype: str
    ) -> ir.Expr:
        """Halving the width with saturation is one instruction, and halves the work after it."""
        return self._narrow_int16(ib, self._saturated(ib, x, "int16"), offset, low, high, dtype)

    def _narrow_int16(
        self, ib: IRBuilder, x: ir.Expr, offset: int, low: int, high: int, dtype: str
    ) -> ir.Expr:
        if offset:
            x = ib.bind(intrinsic("int16", lane_count(x), "sadd.sat", x, filled_like(x, offset)))
        return self._clamp(ib, self._saturated(ib, x, dtype), low, high)

    def _saturated(self, ib: IRBuilder, x: ir.Expr, dtype: str) -> ir.Expr:
        limits = np.iinfo(dtype)
        return ib.bind(self.cast(self._clamp(ib, x, int(limits.min), int(limits.max)), dtype))

    def _per_register(
        self, ib: IRBuilder, apply: Callable[..., ir.Expr], *args: ir.Expr, dtype: str = "int32"
    ) -> ir.Expr:
        """Applies what gives one register of `dtype` to vectors of any length, or to scalars."""
        count, width = max(map(lane_count, args)), self.max_lanes(dtype)
        values, lanes = [ib.bind(broadcast(arg, count)) for arg in args], []
        for start in range(0, count, width):
            places = [(start + i) % count for i in range(width)]
            result = ib.bind(apply(*(ib.pick([(v, i) for i in places]) for v in values)))
            lanes += [(result, i) for i in range(width)]
        return ib.pick(lanes[:count])

    def shuffle(self, lanes: Sequence[Lane]) -> ir.Expr:
        return shuffle(lanes)

    def any_lane(self, ib: IRBuilder, digits: ir.Expr) -> ir.Expr:
        return across_lanes("or", digits) > 0

    def look_up(self, ib: IRBuilder, table: Table, index: ir.Expr, start: Int = 0) -> ir.Expr:
        dtype, shuffles = self.storage_type(table.memory.dtype), self._byte_shuffles()
        # The shuffles cost as much as about four lanes do one by one.
        if not (table.of_bytes and shuffles) or lane_count(index) <= 4:
            return super().look_up(ib, table, index, start)
        look_up = partial(shuffles.look_up, ib, table.of_bytes)
        found = self._per_register(ib, look_up, self.cast(index, "uint8"), dtype="uint8")
        return self.cast(found, dtype)

    @abstractmethod
    def _byte_shuffles(self) -> ByteShuffles | None: ...
