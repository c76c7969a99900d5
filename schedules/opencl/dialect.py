"""Vector operations, as TIR that TVM prints as well-defined OpenCL C 1.2."""

from collections.abc import Sequence

import numpy as np
from tvm import ir, tirx

from tilewright.schedules.analysis import Memory
from tilewright.schedules.opencl.alignment import Alignment
from tilewright.schedules.tiles.dialect import (
    Dialect,
    Lane,
    element_type,
    lane_count,
    vector_type,
)
from tilewright.schedules.tiles.integers import itemsize
from tilewright.schedules.tiles.nest import Nest

VECTOR_BYTES = 16
"""The widest access of a work-item, and how far every buffer is aligned."""

HALF_BITS = "uint16"
"""Holds a float16. Few devices can have a variable of type `half`."""

C_TYPES = {
    "float32": "float",
    "int64": "long",
    "int32": "int",
    "int16": "short",
    HALF_BITS: "ushort",
    "int8": "char",
    "uint8": "uchar",
}


def call(dtype: str, lanes: int, name: str, *args: ir.Expr | int) -> ir.Expr:
    """In `name`, `{n}` is the suffix for so many lanes, and `{type}` the result's type."""
    suffix = str(lanes) if lanes > 1 else ""
    name = name.format(n=suffix, type=C_TYPES[dtype] + suffix)
    return tirx.call_pure_extern(vector_type(dtype, lanes), name, *args)


def stored_table(table: np.ndarray) -> np.ndarray:
    """Constant memory is small, so shifts and the like take a byte each."""
    narrow = table.astype(np.int8) if table.dtype.kind == "i" else table
    return narrow if np.array_equal(narrow, table) else table


class OpenCL(Dialect):
    """Lowering defines `from_half{n}`, `to_half{n}` and `table_NAME`."""

    index_dtype = "int32"

    def __init__(self) -> None:
        self.alignment = Alignment()
        self.tables: dict[Memory, None] = {}

    def max_lanes(self, dtype: str) -> int:
        return VECTOR_BYTES // itemsize(dtype)

    def arithmetic_type(self, dtype: str) -> str:
        return "float32" if dtype == "float16" else dtype

    def storage_type(self, dtype: str) -> str:
        return HALF_BITS if dtype == "float16" else dtype

    def constant(self, value: float, dtype: str) -> ir.Expr:
        if self.storage_type(dtype) == HALF_BITS:
            return tirx.const(np.float16(value).view(np.uint16).item(), HALF_BITS)
        if dtype == "float32" and np.float32(f"{value:e}") != np.float32(value):
            # TVM would print too few of its digits.
            return call(dtype, 1, "as_float", np.float32(value).view(np.int32).item())
        return tirx.const(value, dtype)

    def cast(self, value: ir.Expr, dtype: str) -> ir.Expr:
        source, dtype, lanes = element_type(value), self.storage_type(dtype), lane_count(value)
        if source == HALF_BITS != dtype:
            value = call("float32", lanes, "from_half{n}", value)
        elif dtype == HALF_BITS != source:
            return call(dtype, lanes, "to_half{n}", super().cast(value, "float32"))
        return super().cast(value, dtype)

    def load(self, nest: Nest, memory: Memory, index: ir.Expr, lanes: int) -> ir.Expr:
        if memory.table is not None:
            self.tables[memory] = None
            name = f"table_{memory.name}"
            values = [call(memory.dtype, 1, name, index + i) for i in range(lanes)]
            return self.shuffle([(value, 0) for value in values]) if lanes > 1 else values[0]
        if self._is_aligned(memory, index, lanes):
            return self._element(nest, memory, index, lanes)
        address = tirx.address_of(self._element(nest, memory, index, 1))
        return call(self.storage_type(memory.dtype), lanes, "vload{n}", 0, address)

    def store(self, nest: Nest, memory: Memory, index: ir.Expr, value: ir.Expr) -> tirx.Stmt:
        value, lanes = self.cast(value, memory.dtype), lane_count(value)
        if self._is_aligned(memory, index, lanes):
            buffer, place = self._locate(nest, memory, index, lanes)
            return tirx.BufferStore(buffer, value, [place])
        address = tirx.address_of(self._element(nest, memory, index, 1))
        return tirx.Evaluate(tirx.call_extern("int32", f"vstore{lanes}", value, 0, address))

    def _is_aligned(self, memory: Memory, index: ir.Expr, lanes: int) -> bool:
        """NVIDIA's compiler turns `vloadN` into N loads. A pointer to vectors gives it one."""
        return lanes == 1 or lanes <= min(self.alignment.of(index), self.max_lanes(memory.dtype))

    def _locate(
        self, nest: Nest, memory: Memory, index: ir.Expr, lanes: int
    ) -> tuple[ir.Var, ir.Expr]:
        view = nest.buffer(memory, vector_type(self.storage_type(memory.dtype), lanes))
        return view, self.alignment.divided(index, lanes) if lanes > 1 else index

    def _element(self, nest: Nest, memory: Memory, index: ir.Expr, lanes: int) -> ir.Expr:
        buffer, place = self._locate(nest, memory, index, lanes)
        return tirx.BufferLoad(buffer, [place])

    def shuffle(self, lanes: Sequence[Lane]) -> ir.Expr:
        parts = (v if lane_count(v) == 1 else tirx.Shuffle([v], [lane]) for v, lane in lanes)
        return call(element_type(lanes[0][0]), len(lanes), "({type})", *parts)

    def choose(self, condition: ir.Expr, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        return tirx.if_then_else(condition, a, b)

    def operate(self, nest: Nest, op: str, dtype: str, args: Sequence[ir.Expr]) -> ir.Expr:
        lanes = lane_count(args[0])
        if op in ("min", "max") and dtype == "float32":
            return self._extreme(nest, op, *args)
        if op == "reinterpret":
            return call(dtype, lanes, "as_{type}", *args)
        if op in ("fabs", "sqrt", "nearbyint"):
            return call(dtype, lanes, op.replace("nearby", "r"), *args)
        return super().operate(nest, op, dtype, args)

    def _extreme(self, nest: Nest, op: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """OpenCL's `max` is undefined for NaN and infinity, and `fmax` drops NaN."""
        wins = tirx.GT(b, a) if op == "max" else tirx.LT(b, a)
        is_number = isinstance(b.value if isinstance(b, tirx.Broadcast) else b, tirx.FloatImm)
        result = tirx.Select(wins, b, a)
        if is_number:
            return result
        return tirx.Select(tirx.EQ(b, b), nest.bind(result), b)
