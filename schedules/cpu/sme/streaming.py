"""Vector operations in streaming mode, where there is SVE of the streaming length and no NEON.

A vector has a lane for each 32-bit word of one, two or four registers, whatever its own type is.
"""

from collections.abc import Sequence
from functools import reduce
from hashlib import sha256

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis.access import Int, Table
from tilewright.schedules.builder.backend import (
    SCALABLE,
    broadcast,
    element_type,
    lane_count,
    vector_type,
)
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.cpu.backend import CpuBackend, intrinsic
from tilewright.schedules.cpu.backend.base import constant_of
from tilewright.targets import Cpu

_LLVM_TYPES = {"float16": "half", "float32": "float", "bool": "i1"}
_LLVM_TYPES |= {
    dtype: f"i{DTYPES[dtype].bits}" for dtype in DTYPES if "int" in dtype or dtype == "bfloat16"
}
_COUNTER = 'target("aarch64.svcount")'


def lanes_of(dtype: str, registers: int = 1) -> int:
    """So many registers' worth. `vscale` is the length in units of 16 bytes."""
    return SCALABLE - 16 // DTYPES[dtype].bytes * registers


def register_bytes() -> ir.Expr:
    return tirx.vscale().astype("int64") * 16


def register_count(dtype: str, lanes: int) -> int:
    """0 for a scalar, or for a vector that does not fill a register."""
    return (SCALABLE - lanes) * DTYPES[dtype].bytes // 16 if lanes > 1 else 0


def all_true(lanes: int) -> ir.Expr:
    return broadcast(tirx.const(True, "bool"), lanes)


def first_lanes(count: Int, lanes: int) -> ir.Expr:
    bounds = tirx.const(0, "int64"), tirx.const(0, "int64") + count
    return intrinsic("bool", lanes, "get.active.lane.mask", *bounds)


def viewed(value: ir.Expr, dtype: str) -> ir.Expr:
    """The same whole registers, as elements of another type."""
    count = register_count(element_type(value), lane_count(value))
    return tirx.reinterpret(vector_type(dtype, lanes_of(dtype, count)), value)


def split(ib: IRBuilder, value: ir.Expr) -> list[ir.Expr]:
    """A vector's registers."""
    dtype, value = element_type(value), ib.bind(value)
    lanes, count = lanes_of(dtype), register_count(dtype, lane_count(value))
    starts = (tirx.const(i * (SCALABLE - lanes), "int64") for i in range(count))
    return [ib.bind(intrinsic(dtype, lanes, "vector.extract", value, start)) for start in starts]


def joined(parts: Sequence[ir.Expr], lanes: int = 0) -> ir.Expr:
    """One after another, and then zeros if that leaves any of `lanes`."""
    dtype, each = element_type(parts[0]), SCALABLE - lane_count(parts[0])
    lanes = lanes or SCALABLE - each * len(parts)

    def insert(whole: ir.Expr, i: int) -> ir.Expr:
        start = tirx.const(i * each, "int64")
        return intrinsic(dtype, lanes, "vector.insert", whole, parts[i], start)

    return reduce(insert, range(len(parts)), broadcast(tirx.const(0, dtype), lanes))


def byte_sums(totals: ir.Expr, octets: ir.Expr, count: int = 4) -> ir.Expr:
    """Adds the first `count` bytes of each word to its total."""
    dtype, lanes = element_type(octets), lanes_of("int32")
    ones = viewed(broadcast(tirx.const(0x01010101 >> 8 * (4 - count), "int32"), lanes), dtype)
    return intrinsic(
        "int32", lanes, f"aarch64.sve.{'su'[dtype == 'uint8']}dot", totals, octets, ones
    )


class Streaming(CpuBackend):
    """For one function, whose `imports` it collects."""

    def __init__(self, cpu: Cpu) -> None:
        super().__init__(cpu)
        self.has_sme2 = "sme2" in cpu.features
        self.imports: dict[str, str] = {}

    def wrapped_intrinsic(
        self, name: str, args: Sequence[ir.Expr], dtype: str = "", count: int = 0, limit: int = -1
    ) -> ir.Expr:
        """An intrinsic that gives `count` registers of `dtype`, if any.

        TVM has no type for a tuple, for a predicate that counts, or for bfloat16. So this calls the
        intrinsic through a function that LLVM inlines, which joins the tuple, and makes the
        predicate from the number of bytes in argument `limit`.
        """
        types = [_llvm_type(arg) for arg in args]
        given = [f"{kind} %a{i}" for i, kind in enumerate(types)]
        # Some arguments must be constants in the call itself.
        passed = [
            f"{kind} {arg.value}" if kind == "i32" and isinstance(arg, tirx.IntImm) else text
            for kind, arg, text in zip(types, args, given, strict=True)
        ]
        lines = []
        for i in range(len(args)):
            if types[i].endswith("i16>"):
                kind = types[i].replace("i16", "bfloat")
                lines.append(f"%b{i} = bitcast {given[i]} to {kind}")
                passed[i] = f"{kind} %b{i}"
        if limit >= 0:
            counter = f"@llvm.aarch64.sve.whilelt.c8(i64 0, {given[limit]}, i32 {name[-1]})"
            lines.append(f"%limit = call {_COUNTER} {counter}")
            passed[limit] = f"{_COUNTER} %limit"
        call, whole = f"@llvm.aarch64.{name}({', '.join(passed)})", "void"
        if count:
            each = SCALABLE - lanes_of(dtype)
            part, whole = (f"<vscale x {n * each} x {_LLVM_TYPES[dtype]}>" for n in (1, count))
            parts = "{" + ", ".join([part] * count) + "}"
            lines.append(f"%parts = call {parts} {call}")
            for i in range(count):
                before = f"%whole{i - 1}" if i else "poison"
                insert = f"@llvm.vector.insert({whole} {before}, {part} %part{i}, i64 {i * each})"
                lines += [f"%part{i} = extractvalue {parts} %parts, {i}"]
                lines += [f"%whole{i} = call {whole} {insert}"]
        lines.append(f"ret {whole} %whole{count - 1}" if count else f"call void {call}\nret void")
        text = (
            f"define linkonce_odr {whole} @NAME({', '.join(given)}) {{\n"
            + "\n".join(lines)
            + "\n}\n"
        )
        symbol = self.imports.setdefault(text, f"sme_{sha256(text.encode()).hexdigest()[:16]}")
        result = vector_type(dtype, lanes_of(dtype, count)) if count else "void"
        return tirx.call_extern(result, symbol, *args)

    def imported(self) -> str:
        return "".join(text.replace("NAME", symbol) for text, symbol in self.imports.items())

    def load_first(
        self, ib: IRBuilder, address: ir.Expr, dtype: str, lanes: int, count: Int
    ) -> ir.Expr:
        """Touches only the first `count` elements, and has zeros after them."""
        registers, size = register_count(dtype, lanes), ib.index(count * DTYPES[dtype].bytes)
        if self.has_sme2 and registers in (2, 4):
            name = f"sve.ld1.pn.x{registers}"
            return ib.bind(self.wrapped_intrinsic(name, [size, address], dtype, registers, limit=0))
        args = address, first_lanes(count, lanes), broadcast(tirx.const(0, dtype), lanes)
        return ib.bind(tirx.call_llvm_intrin(vector_type(dtype, lanes), "llvm.masked.load", *args))

    def store_first(self, ib: IRBuilder, address: ir.Expr, value: ir.Expr, count: Int) -> None:
        dtype, lanes = element_type(value), lane_count(value)
        registers, size = register_count(dtype, lanes), ib.index(count * DTYPES[dtype].bytes)
        if self.has_sme2 and registers in (2, 4):
            args = [*split(ib, viewed(value, "uint8")), size, address]
            call = self.wrapped_intrinsic(f"sve.st1.pn.x{registers}", args, limit=registers)
        else:
            mask = first_lanes(count, lanes)
            call = tirx.call_llvm_intrin("void", "llvm.masked.store", value, address, mask)
        ib.emit(tirx.Evaluate(call))

    def operate(self, ib: IRBuilder, op: str, dtype: str, args: Sequence[ir.Expr]) -> ir.Expr:
        lanes = lane_count(args[0])
        count = register_count(dtype, lanes) if dtype != "bool" else 0
        if op in ("min", "max") and dtype.startswith("float"):
            if self.has_sme2 and count in (2, 4) and isinstance(args[1], tirx.Broadcast):
                operands = [*split(ib, args[0]), broadcast(args[1].value, lanes_of(dtype))]
                return self.wrapped_intrinsic(f"sve.f{op}.single.x{count}", operands, dtype, count)
            return intrinsic(dtype, lanes, f"{op}imum", *args)
        if op == "high_product" and count:
            return self._each(ib, "sqrdmulh" if constant_of(args[2]) else "sqdmulh", *args[:2])
        if op == "rounding_shift" and count:
            return self._each(ib, "srshl", args[0], ib.bind(-args[1]), is_predicated=True)
        if op == "short_product":
            return self._each(ib, "sqrdmulh", *args) if count else self._short_product(*args)
        return super().operate(ib, op, dtype, args)

    def narrow(
        self, ib: IRBuilder, x: ir.Expr, offset: int, low: int, high: int, dtype: str
    ) -> ir.Expr:
        """Clamping is one instruction, and the offset is added once there is a single register."""
        narrowed = self.cast(self._clamp(ib, x, low - offset, high - offset), "uint8")
        return self.cast(narrowed + tirx.const(offset % 256, "uint8"), dtype)

    def look_up(self, ib: IRBuilder, table: Table, index: ir.Expr, start: Int = 0) -> ir.Expr:
        """Goes through 256 bytes a register at a time. `tbx` keeps the lanes that lie in others."""
        lanes, whole = lane_count(index), lanes_of("uint8")
        if lanes == 1:
            return super().look_up(ib, table, index, start)
        place, found = ib.accumulators(2, "uint8", whole, 0)
        place.set(joined([self.cast(index, "uint8")], whole))
        size = ib.bind(register_bytes())
        with ib.loop("part", 0, tirx.truncdiv(256, size)) as part:
            entries = self.load_first(
                ib, ib.address(table.memory, part * size), "uint8", whole, 256
            )
            found.set(
                intrinsic("uint8", whole, "aarch64.sve.tbx", found.get(), entries, place.get())
            )
            place.set(place.get() - broadcast(size.astype("uint8"), whole))
        first = intrinsic("uint8", lanes, "vector.extract", found.get(), tirx.const(0, "int64"))
        return self.cast(first, self.storage_type(table.memory.dtype))

    def _each(
        self, ib: IRBuilder, name: str, *args: ir.Expr, is_predicated: bool = False
    ) -> ir.Expr:
        dtype = element_type(args[0])
        lanes = lanes_of(dtype)
        predicate = [all_true(lanes)] * is_predicated
        operands = zip(*(split(ib, arg) for arg in args), strict=True)
        name = f"aarch64.sve.{name}"
        return joined([intrinsic(dtype, lanes, name, *predicate, *each) for each in operands])

    def _byte_shuffles(self) -> None:
        return None


def _llvm_type(value: ir.Expr) -> str:
    if isinstance(value.ty, ir.PointerType):
        return "ptr"
    element, lanes = _LLVM_TYPES[element_type(value)], lane_count(value)
    return element if lanes == 1 else f"<vscale x {SCALABLE - lanes} x {element}>"
