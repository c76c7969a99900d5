"""The ZA array, as four square tiles of 32-bit words, and the rules for using it.

```text
fmopa, float32      tile[i, j] += a[i]      * b[j]
fmopa and bfmopa    tile[i, j] += a[i, 0:2] · b[j, 0:2]
smopa and its kin   tile[i, j] += a[i, 0:4] · b[j, 0:4]
```

Seen as bytes, ZA's row `4 * i + t` is row i of tile t. That is the only way to choose a tile at
run time, and it puts one row of neighbouring tiles in neighbouring registers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

from tvm import ir, tirx

from tilewright.schedules.analysis import Axis, Int, Memory
from tilewright.schedules.builder.backend import (
    Backend,
    broadcast,
    element_type,
    lane_count,
    vector_type,
)
from tilewright.schedules.builder.integers import ceil_divide, round_up, smaller
from tilewright.schedules.builder.ir_builder import IRBuilder, sequence
from tilewright.schedules.builder.loops import Span, tiles
from tilewright.schedules.cpu.backend import intrinsic
from tilewright.schedules.cpu.sme.streaming import (
    Streaming,
    all_true,
    first_lanes,
    joined,
    lanes_of,
    register_bytes,
    split,
    viewed,
)
from tilewright.schedules.program import Function
from tilewright.targets import Cpu

TILES = 4

SIDE = 16
"""A tile's rows, and its columns, at a vector length of 512 bits."""

VECTOR_BYTES = 4 * SIDE

BYTES, WORDS = lanes_of("uint8"), lanes_of("int32")

SIGNS = {
    ("int8", "int8"): "s",
    ("uint8", "uint8"): "u",
    ("int8", "uint8"): "su",
    ("uint8", "int8"): "us",
}


def filled(number: float, dtype: str = "float32") -> ir.Expr:
    """A register with this in every word."""
    return broadcast(tirx.const(number, dtype), WORDS)


class ZaBuilder(IRBuilder):
    """Builds a function that is called like any other, and works within `streaming`."""

    backend: Streaming

    def __init__(self, cpu: Cpu) -> None:
        super().__init__(Streaming(cpu))
        self.is_512_bits = register_bytes().equal(VECTOR_BYTES)
        self.side = smaller(tirx.truncdiv(register_bytes(), 4), SIDE)
        """How much of a tile is used: all of it up to 512 bits."""
        self.scratch_bytes = 0
        self._scratch = Memory("scratch", "uint8")

    def reserve(self, size: int) -> Memory:
        """So many bytes of the scratch."""
        start = self.scratch_bytes
        self.scratch_bytes += round_up(size, VECTOR_BYTES)
        return self.memory_at(self.address(self._scratch, start), "uint8")

    @contextmanager
    def using(self, backend: Backend) -> Iterator[None]:
        """Another back end, for code outside `streaming`."""
        own, self.backend = self.backend, cast(Streaming, backend)
        yield
        self.backend = own

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Becomes a function of its own. LLVM changes mode at its ends, and saves registers."""
        with self.scope() as body:
            self._save_dormant()
            self.do("za.enable")
            yield
            self.do("za.disable")
        whole = sequence(body)
        pragmas = {"aarch64_pstate_sm": "body", "import_llvm": self.backend.imported()}
        for key, value in pragmas.items():
            whole = tirx.AttrStmt(0, f"pragma_{key}", ir.StringImm(value), whole)
        self.emit(tirx.AttrStmt(0, "compute_scope", ir.StringImm("streaming"), whole))
        # Until another statement, TVM would place instructions in that function's source.
        self.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.donothing")))

    def function(self, name: str, groups: Int = 1, group_size: int = 1) -> Function:
        """TVM passes on a status from `streaming`'s function, which is always 0."""
        made = super().function(name, groups, group_size)
        return replace(
            made, tir=tirx.PrimFunc(made.tir.params, made.tir.body, ir.PrimType("int32"))
        )

    def _save_dormant(self) -> None:
        """A caller that has data in ZA points TPIDR2_EL0 at a block that says where to save it,
        and restores it if that register has become 0: see AAPCS64, "The ZA lazy saving scheme".

        LLVM would call `__arm_tpidr2_save` for this, which only the newest C runtimes have.
        """
        block = self.bind(tirx.call_llvm_intrin("uint64", "llvm.aarch64.sme.get.tpidr2"))
        with self.when(tirx.NE(block, tirx.const(0, "uint64"))):
            fields = self.memory_at(_pointer(block, "uint64"), "uint64")
            buffer, rows = self.load(fields, 0, 1), self.load(fields, 1, 1)
            with self.when(rows > tirx.const(0xFFFF, "uint64")):  # a later revision's fields
                self.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.trap")))
            count = tirx.Select(buffer.equal(0), self.index(0), rows.astype("int64"))
            with self.loop("saved", 0, count) as row:
                address = buffer + (row * register_bytes()).astype("uint64")
                self.do("str", _int32(row), _pointer(address, "uint8"), _int32(0))
            self.do("set.tpidr2", tirx.const(0, "int64"))

    def parts(self, name: str, extent: Int, step: ir.Expr) -> Iterator[tuple[Int, Int]]:
        """Loops over `extent` by a power of two that depends on the vector length. Yields each
        part's start and size."""
        shift = self.bind(intrinsic("int64", 1, "cttz", step, tirx.const(True, "bool")))
        with self.loop(name, 0, (extent + step - 1) >> shift) as part:
            start = self.bind(part << shift)
            yield start, self.bind(smaller(extent - start, step))

    def tiles_of(self, name: str, lines: Int, most: int) -> Iterator[tuple[Int, Int, Int]]:
        """Loops over up to `most` tiles that hold so many lines. Yields each one's number, first
        line and count of lines."""
        if most == 1:
            yield 0, 0, lines
            return
        with self.loop(name, 0, ceil_divide(lines, SIDE)) as tile:
            yield tile, tile * SIDE, self.bind(smaller(lines - tile * SIDE, SIDE))

    def do(self, name: str, *args: ir.Expr) -> None:
        self.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", f"llvm.aarch64.sme.{name}", *args)))

    def zero(self) -> None:
        self.do("zero", _int32(255))

    def outer_product(self, tile: int, a: ir.Expr, b: ir.Expr) -> None:
        dtypes, every = (element_type(a), element_type(b)), all_true(lane_count(a))
        name = "mopa" if dtypes[0] == "float32" else f"{SIGNS.get(dtypes, '')}mopa.wide"
        self.do_wrapped(name, _int32(tile), every, every, a, b)

    def do_wrapped(self, name: str, *args: ir.Expr) -> None:
        self.emit(tirx.Evaluate(self.backend.wrapped_intrinsic(f"sme.{name}", args)))

    def add_to_each(self, tile: int, words: ir.Expr, is_row: bool) -> None:
        """Adds a register to each of a tile's rows, or else to each of its columns."""
        if element_type(words) == "int32":
            every = all_true(WORDS)
            self.do("addha" if is_row else "addva", _int32(tile), every, every, words)
        else:
            ones = filled(1)
            self.outer_product(tile, *((ones, words) if is_row else (words, ones)))

    def read_row(self, row: Int, count: int) -> ir.Expr:
        """Bytes of `count` neighbouring tiles."""
        if self.backend.has_sme2 and count > 1:
            args = [_int32(0), _int32(row)]
            return self.bind(
                self.backend.wrapped_intrinsic(f"sme.read.hor.vg{count}", args, "uint8", count)
            )
        fixed = broadcast(tirx.const(0, "uint8"), BYTES), all_true(BYTES), _int32(0)
        dtype, name = vector_type("uint8", BYTES), "llvm.aarch64.sme.read.horiz"
        parts = (tirx.call_llvm_intrin(dtype, name, *fixed, _int32(row, i)) for i in range(count))
        return self.bind(joined([*map(self.bind, parts)]))

    def load_row(self, row: Int, address: ir.Expr, size: Int, count: int, skipped: int = 0) -> None:
        """`size` bytes, and zeros after them, into ZA's rows from `row + skipped` on, which are of
        `count` neighbouring tiles."""
        if self.backend.has_sme2 and count > 2:
            value = self.backend.load_first(self, address, "uint8", lanes_of("uint8", TILES), size)
            self.do("write.hor.vg4", _int32(0), _int32(row, skipped), *split(self, value))
            return
        memory = self.memory_at(address, "uint8")
        for i in range(count):
            before = register_bytes() * i
            mask = first_lanes(tirx.max(size - before, 0), BYTES)
            place = _int32(0), _int32(row, skipped + i)
            self.do("ld1b.horiz", mask, self.address(memory, before), *place)

    def load_part(self, row: Int, address: ir.Expr, span: Span, count: int, fill: int) -> None:
        """As `load_row`, but touches only a span of the bytes. The other words are `fill`."""
        memory, words = self.memory_at(address, "uint8"), filled(fill, "int32")
        for i in range(count):
            before, place = register_bytes() * i, (_int32(0), _int32(self.bind(row), i))
            skipped, reached = (first_lanes(tirx.max(end - before, 0), BYTES) for end in span)
            mask = tirx.And(reached, tirx.Not(skipped))
            self.do("ld1b.horiz", mask, self.address(memory, before), *place)
            if fill:
                self.do("write.horiz", *place, tirx.Not(mask), viewed(words, "uint8"))

    def store_words(self, address: ir.Expr, value: ir.Expr) -> None:
        """A panel's word of each of a tile's lines."""
        self.backend.store_first(self, address, value, self.side)

    def store_rows(self, tile: Int, count: Int, address: ir.Expr) -> None:
        """As a panel's words."""
        start, mask = self.memory_at(address, "uint8"), first_lanes(4 * self.side, BYTES)
        for rows in tiles(self, Axis("row", count), TILES):
            first = self.bind(rows.start * TILES + tile)
            for i in range(rows.size):
                to = self.address(start, (rows.start + i) * VECTOR_BYTES)
                self.do("st1b.horiz", mask, to, _int32(0), _int32(first, i * TILES))

    def store_column(self, tile: int, column: Int, address: ir.Expr) -> None:
        mask = first_lanes(self.side, WORDS)
        self.do("st1w.vert", mask, address, _int32(tile), _int32(column))

    def read_columns(self, tile: int, column: int) -> ir.Expr:
        """Four of them, with SME2."""
        args = [_int32(tile), _int32(column)]
        return viewed(
            self.bind(self.backend.wrapped_intrinsic("sme.read.ver.vg4", args, "int32", 4)), "uint8"
        )


def _int32(value: Int, offset: int = 0) -> ir.Expr:
    """An offset that is added last becomes part of the instruction."""
    if isinstance(value, int):
        return tirx.const(value + offset, "int32")
    return value.astype("int32") + offset


def _pointer(address: ir.Expr, dtype: str) -> ir.Expr:
    return tirx.reinterpret(ir.PointerType(ir.PrimType(dtype), "global"), address)
