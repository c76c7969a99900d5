"""How one lane of a sum takes several taps of a window at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from tvm import ir, tirx

from tilewright.schedules.analysis import Reduction
from tilewright.schedules.cpu.dialect import X86, CpuDialect, intrinsic
from tilewright.schedules.tiles.dialect import lane_count, vector_type


@dataclass(frozen=True)
class Word:
    """`depth` inputs side by side, which `add` multiplies by as many weights and adds to a lane."""

    input_dtype: str
    weight_dtype: str
    sum_dtype: str
    depth: int
    add: Callable[[ir.Expr, ir.Expr, ir.Expr], ir.Expr]
    """Takes inputs, weights and sums."""

    @classmethod
    def of(cls, reduction: Reduction, dialect: CpuDialect) -> "Word":
        dtype, features = dialect.arithmetic_type(reduction.dtype), dialect.cpu.features
        if dtype != "int32":
            return cls(dtype, dtype, dtype, 1, dialect.multiply_add)

        def call(name: str, *args: ir.Expr) -> ir.Expr:
            return intrinsic(dtype, dialect.max_lanes(dtype), name, *args)

        if "dotprod" in features:
            return cls("int8", "int8", dtype, 4, lambda x, w, s: call("aarch64.neon.sdot", s, w, x))
        if not isinstance(dialect, X86):
            smull = "aarch64.neon.smull"
            return cls("int16", "int16", dtype, 1, lambda x, w, s: s + call(smull, w, x))
        if features & {"avx512vnni", "avxvnni"}:
            name = f"x86.avx512.vpdpbusd.{dialect.cpu.vector_bytes * 8}"
            return cls("uint8", "int8", dtype, 4, lambda x, w, s: call(name, s, x, w))
        return cls("int16", "int16", dtype, 2, lambda x, w, s: s + dialect.pair_products(x, w))

    def shift(self, dtype: str) -> int:
        """What `convert` takes off an input of this type, by flipping its top bit."""
        return {("uint8", "int8"): 128, ("int8", "uint8"): -128}.get((dtype, self.input_dtype), 0)

    def convert(self, value: ir.Expr, dtype: str) -> ir.Expr:
        own = vector_type(self.input_dtype, lane_count(value))
        if shift := self.shift(dtype):
            return tirx.reinterpret(own, value) ^ tirx.const(-shift, self.input_dtype)
        return value.astype(own)

    def parts(self, dtype: str, zero_point: int) -> int:
        """How many of `weight_dtype` it takes to add up to any weight less its zero point."""
        if self.sum_dtype != "int32":
            return 1
        given, own = np.iinfo(dtype), np.iinfo(self.weight_dtype)
        return max(-((zero_point - given.max) // own.max), -((zero_point - given.min) // own.min))
