"""Vector operations, as TIR that TVM prints as well-defined OpenCL C 1.2."""

from collections.abc import Sequence

import numpy as np
from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.ir.fields import HALVES
from tilewright.ops.arithmetic.approximations import LEAST_NORMAL
from tilewright.schedules.analysis import Memory
from tilewright.schedules.builder.backend import (
    MARKED,
    Backend,
    Lane,
    broadcast,
    element_type,
    lane_count,
    vector_type,
)
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.opencl.alignment import Alignment

VECTOR_BYTES = 16
"""The widest access of a work-item, and how far every buffer is aligned."""

WORD = 4
"""Bytes in a register."""

HALF_BITS = "uint16"
"""Holds a float16. A variable of type `half` needs an extension."""

C_TYPES = {
    "float32": "float",
    "float16": "half",
    "bfloat16": "ushort",
    "int64": "long",
    "int32": "int",
    "uint32": "uint",
    "int16": "short",
    HALF_BITS: "ushort",
    "int8": "char",
    "uint8": "uchar",
}

NARROW_RESCALING = "floored_product", "rounded_product", "halving_shift"
"""`high_product`, unrounded and rounded, and `rounding_shift`, in few slow operations."""

FUSED_RESCALING = "fused_rescale"
"""Both of those steps at once, in fused multiply-adds."""

_BITWISE = {"and": tirx.BitwiseAnd, "or": tirx.BitwiseOr, "not": tirx.BitwiseNot}
_COMPARISONS = ("eq", "lt", "le", "gt", "ge")

# The operations on floats that a device may round in its own way, and the functions that do not.
_CORRECTLY_ROUNDED = {
    "div": "exact_quotient",
    "sqrt": "exact_root",
    **{name: name for name in MARKED},
}


def call(dtype: str, lanes: int, name: str, *args: ir.Expr | int) -> ir.Expr:
    """In `name`, `{n}` is the suffix for so many lanes, and `{type}` the result's type."""
    suffix = str(lanes) if lanes > 1 else ""
    name = name.format(n=suffix, type=C_TYPES[dtype] + suffix)
    return tirx.call_pure_extern(vector_type(dtype, lanes), name, *args)


def pick_bytes(a: ir.Expr, b: ir.Expr, selector: int) -> ir.Expr:
    """Four of the eight bytes of `a` and `b`, as PTX's `prmt` picks them.

    Each hexadecimal digit of `selector`, from the lowest, is the index of one.
    """
    return call("int32", 1, "pick_bytes", a, b, selector)


def _lane(value: ir.Expr, lane: int) -> ir.Expr:
    return value if lane_count(value) == 1 else tirx.Shuffle([value], [lane])


def _float_constant(value: ir.Expr) -> float | None:
    """The value of a float constant, which may be given by its bits."""
    scalar = value.value if isinstance(value, tirx.Broadcast) else value
    if isinstance(scalar, ir.Call) and isinstance(scalar.args[-1], tirx.IntImm):
        is_bits = scalar.args[0].value == "as_float"
        return np.int32(scalar.args[-1].value).view(np.float32).item() if is_bits else None
    return scalar.value if isinstance(scalar, tirx.FloatImm) else None


def mask_of(condition: ir.Expr, size: int) -> ir.Expr:
    """A vector of conditions as integers of `size` bytes, with every bit set for true.

    Comparisons give these, as wide as their operands. TVM's own conversions lose the sign.
    """
    dtype, lanes = f"int{8 * size}", lane_count(condition)
    if isinstance(condition, tirx.Broadcast):
        return tirx.Broadcast(tirx.Cast(dtype, -tirx.Cast("int32", condition.value)), lanes)
    return call(dtype, lanes, "convert_{type}", condition)


class OpenCL(Backend):
    """Lowering defines the functions that OpenCL lacks, such as `from_half{n}` and `table_NAME`."""

    index_dtype = "int32"

    def __init__(self) -> None:
        self.alignment = Alignment()
        self.tables: set[Memory] = set()

    def max_lanes(self, dtype: str) -> int:
        return VECTOR_BYTES // DTYPES[dtype].bytes

    def arithmetic_type(self, dtype: str) -> str:
        return "float32" if dtype in HALVES else dtype

    def storage_type(self, dtype: str) -> str:
        return HALF_BITS if dtype == "float16" else super().storage_type(dtype)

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

    def load(self, ib: IRBuilder, memory: Memory, index: ir.Expr, lanes: int) -> ir.Expr:
        if memory.table is not None:
            self.tables.add(memory)
            name = f"table_{memory.name}"
            values = [call(memory.dtype, 1, name, index + i) for i in range(lanes)]
            return self.shuffle([(value, 0) for value in values]) if lanes > 1 else values[0]
        stored = self.storage_type(memory.dtype)
        dtype, count, place = self._locate(ib, memory, index, lanes)
        if lane_count(place) < count:
            place = call(dtype, count, "vload{n}", 0, tirx.address_of(place))
        return self.reinterpret(place, stored)

    def or_fill(self, condition: ir.Expr, load: ir.Expr, fill: ir.Expr) -> ir.Expr:
        """Narrow elements that were loaded as words are chosen as words."""
        if not (isinstance(load, ir.Call) and load.args[0].value.startswith("as_")):
            return super().or_fill(condition, load, fill)
        words, stored = load.args[1], np.dtype(element_type(load))
        word = np.full(WORD // stored.itemsize, fill.value, stored).view(np.int32).item()
        chosen = super().or_fill(condition, words, tirx.const(word, "int32"))
        return self.reinterpret(chosen, element_type(load))

    def store(self, ib: IRBuilder, memory: Memory, index: ir.Expr, value: ir.Expr) -> tirx.Stmt:
        dtype, count, place = self._locate(ib, memory, index, lane_count(value))
        value = self.reinterpret(self.cast(value, self.storage_type(memory.dtype)), dtype)
        if lane_count(place) == count:
            return tirx.BufferStore(place.source, value, place.indices)
        address = tirx.address_of(place)
        return tirx.Evaluate(tirx.call_extern("int32", f"vstore{count}", value, 0, address))

    def _locate(
        self, ib: IRBuilder, memory: Memory, index: ir.Expr, lanes: int
    ) -> tuple[str, int, ir.Expr]:
        """The type and count that some elements move as, and all of those or else the first.

        NVIDIA's compiler turns `vloadN` into N loads, and a vector of narrow elements into loads
        of four. So what is known to be aligned moves through a pointer to vectors, and as words.
        """
        dtype, aligned = self.storage_type(memory.dtype), min(self.alignment.of(index), lanes)
        aligned = min(aligned, self.max_lanes(dtype))
        per_word = (
            max(WORD // DTYPES[dtype].bytes, 1) if aligned * DTYPES[dtype].bytes >= WORD else 1
        )
        dtype, whole = "int32" if per_word > 1 else dtype, lanes if aligned == lanes else per_word
        view = ib.buffer(memory, vector_type(dtype, whole // per_word))
        place = self.alignment.divided(index, whole) if whole > 1 else index
        return dtype, lanes // per_word, tirx.BufferLoad(view, [place])

    def reinterpret(self, value: ir.Expr, dtype: str) -> ir.Expr:
        """The same bytes, as elements of another type."""
        if element_type(value) == dtype:
            return value
        lanes = lane_count(value) * DTYPES[element_type(value)].bytes // DTYPES[dtype].bytes
        return call(dtype, lanes, "as_{type}", value)

    def scalars(self, value: ir.Expr) -> list[ir.Expr]:
        return [_lane(value, lane) for lane in range(lane_count(value))]

    def shuffle(self, lanes: Sequence[Lane]) -> ir.Expr:
        parts = (_lane(*lane) for lane in lanes)
        return call(element_type(lanes[0][0]), len(lanes), "({type})", *parts)

    def choose(self, condition: ir.Expr, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        return tirx.if_then_else(condition, a, b)

    def add(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        if element_type(a) != "int32":
            return tirx.Add(a, b)
        return self.reinterpret(tirx.Add(*(self.reinterpret(x, "uint32") for x in (a, b))), "int32")

    def accumulate(self, ib: IRBuilder, op: str, total: ir.Expr, term: ir.Expr) -> ir.Expr:
        if op == "max" and element_type(term) == "float32":
            return self._select_propagating_nan(ib, tirx.GT(term, total), total, term)
        return super().accumulate(ib, op, total, term)

    def fence(self, product: ir.Expr) -> ir.Expr:
        return call("float32", lane_count(product), "fenced{n}", product)

    def narrow(
        self, ib: IRBuilder, x: ir.Expr, offset: int, low: int, high: int, dtype: str
    ) -> ir.Expr:
        """NVIDIA's compiler would take six shuffles to make a word, rather than three."""
        if lane_count(x) % WORD:
            return super().narrow(ib, x, offset, low, high, dtype)
        parts = self.scalars(self._clamp(ib, ib.bind(x + offset), low, high))
        for selector in 0x40, 0x5410:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [ib.bind(pick_bytes(a, b, selector)) for a, b in pairs]
        return self.reinterpret(ib.pick([(word, 0) for word in parts]), dtype)

    def operate(self, ib: IRBuilder, op: str, dtype: str, args: Sequence[ir.Expr]) -> ir.Expr:
        lanes = lane_count(args[0])
        if op in ("min", "max") and dtype == "float32":
            a, b = args
            wins = self._compare(ib, "lt", *((a, b) if op == "max" else (b, a)))
            return self._select_propagating_nan(ib, wins, a, b)
        if op in _COMPARISONS and element_type(args[0]) == "float32":
            return self._compare(ib, op, *args)
        if op == "select" and lanes == 1:
            return self.choose(*args)
        if op == "select":
            kind = element_type(args[1])
            return call(
                kind, lanes, "select", args[2], args[1], mask_of(args[0], DTYPES[kind].bytes)
            )
        if op in _BITWISE and lanes > 1:
            return _BITWISE[op](*(mask_of(arg, WORD) for arg in args))
        if op in ("multiply_wide", FUSED_RESCALING, *NARROW_RESCALING) or (
            op in _CORRECTLY_ROUNDED and dtype == "float32"
        ):
            operands = zip(*(self.scalars(ib.bind(arg)) for arg in args), strict=True)
            return ib.pick(
                [(call(dtype, 1, _CORRECTLY_ROUNDED.get(op, op), *each), 0) for each in operands]
            )
        if op == "reinterpret":
            return self.reinterpret(args[0], dtype)
        if op in ("fabs", "nearbyint"):
            return call(dtype, lanes, op.replace("nearby", "r"), *args)
        return super().operate(ib, op, dtype, args)

    def _compare(self, ib: IRBuilder, op: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """Tells denormals from 0 and from each other. Beside a normal number, they may be 0."""
        if a.same_as(b) or any(abs(_float_constant(x) or 0) >= LEAST_NORMAL for x in (a, b)):
            return super().operate(ib, op, "bool", [a, b])
        lanes = lane_count(a)
        # Most activations test for a negative value, which is cheaper.
        if op == "lt" and _float_constant(b) == 0:
            mask = call("int32", lanes, "is_negative{n}", a)
        else:
            mask = call("int32", lanes, f"is_{op}{{n}}", a, b)
        return tirx.NE(mask, broadcast(tirx.const(0, "int32"), lanes))

    def _select_propagating_nan(
        self, ib: IRBuilder, wins: ir.Expr, a: ir.Expr, b: ir.Expr
    ) -> ir.Expr:
        """`b` if it wins or is NaN. OpenCL's `max` is undefined for NaN, and `fmax` drops it."""
        result = tirx.Select(wins, b, a)
        if _float_constant(b) is not None:
            return result
        return tirx.Select(tirx.EQ(b, b), ib.bind(result), b)
