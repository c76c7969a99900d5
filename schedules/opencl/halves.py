"""The back end for kernels that compute in float16, two lanes to a register.

Memory still holds bits, which move as words. `codegen/opencl_halves.py` defines the functions that
are called here, both for a device with `cl_khr_fp16` and, in float32, for one without.
"""

from collections.abc import Sequence

import numpy as np
from tvm import ir, tirx

from tilewright.schedules.builder.backend import MARKED, element_type, lane_count
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.opencl.backend import HALF_BITS, OpenCL, call, mask_of

HALF = "float16"


class HalfOpenCL(OpenCL):
    def arithmetic_type(self, dtype: str) -> str:
        return dtype if dtype == HALF else super().arithmetic_type(dtype)

    def constant(self, value: float, dtype: str) -> ir.Expr:
        if dtype != HALF:
            return super().constant(value, dtype)
        return tirx.const(float(np.float16(value)), HALF)

    def cast(self, value: ir.Expr, dtype: str) -> ir.Expr:
        source, lanes = element_type(value), lane_count(value)
        if source == dtype:
            return value
        if (source, dtype) == (HALF_BITS, HALF):
            return call(HALF, lanes, "half_of_bits{n}", value)
        if (source, dtype) == (HALF, HALF_BITS):
            return call(HALF_BITS, lanes, "bits_of_half{n}", value)
        if dtype == HALF:
            return call(HALF, lanes, "half_of_float{n}", super().cast(value, "float32"))
        return super().cast(value, dtype)

    def reinterpret(self, value: ir.Expr, dtype: str) -> ir.Expr:
        if dtype == HALF != element_type(value):
            return self.cast(super().reinterpret(value, HALF_BITS), HALF)
        if element_type(value) == HALF != dtype:
            value = self.cast(value, HALF_BITS)
        return super().reinterpret(value, dtype)

    def fence(self, product: ir.Expr) -> ir.Expr:
        if element_type(product) != HALF:
            return super().fence(product)
        return call(HALF, lane_count(product), "fenced_half{n}", product)

    def operate(self, ib: IRBuilder, op: str, dtype: str, args: Sequence[ir.Expr]) -> ir.Expr:
        if dtype != HALF:
            return super().operate(ib, op, dtype, args)
        lanes = lane_count(args[0])
        if op in ("min", "max"):
            a, b = args
            result = self._select(tirx.LT(a, b) if op == "max" else tirx.LT(b, a), b, a)
            if isinstance(b.value if isinstance(b, tirx.Broadcast) else b, tirx.FloatImm):
                return result
            if lanes == 1:
                return self.choose(tirx.EQ(b, b), result, b)
            return call(HALF, lanes, "nan_or{n}", b, result)
        if op == "select":
            return self._select(*args)
        if MARKED.get(op, op) in ("div", "sqrt"):
            # A product with a float16 reciprocal would miss 1 for x / x.
            wide = [self.cast(arg, "float32") for arg in args]
            result = call("float32", lanes, op, *wide) if op == "sqrt" else tirx.Div(*wide)
            return self.cast(result, HALF)
        return super().operate(ib, op, dtype, args)

    def _select(self, condition: ir.Expr, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        if (lanes := lane_count(condition)) == 1:
            return self.choose(condition, a, b)
        if isinstance(condition, tirx.LT) and element_type(condition.a) == HALF:
            return call(HALF, lanes, "if_less{n}", condition.a, condition.b, a, b)
        return call(HALF, lanes, "select_half{n}", mask_of(condition, 2), a, b)
