"""How words of weights become an instruction's operands, and how it multiplies them.

Each step multiplies one 32-bit word of A, in every lane, by a vector with a word for each column.
Weights are only masked and shifted in their lanes, and A is put in whatever order that gives.

| Class | A word holds | Instructions |
|---|---|---|
| `Floats` | A float | fmla, vfmadd |
| `Bytes` | 4 bytes | sdot, vpdpbusd |
| `ByteMatrices` | 4 bytes, and a step is two words of two rows | smmla |
| `ShortSums` | 4 bytes, whose products with nibbles add up in 16 bits | pmaddubsw, smlal |
| `ShortPairs` | 4 bytes, whose products with 7 bits add up in pairs | pmaddubsw |
| `Shorts` | 2 int16 | pmaddwd, smlal |
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tvm import ir, tirx

from tilewright.ir.stages import PER_WORD
from tilewright.schedules.analysis.computation import Panels
from tilewright.schedules.builder.backend import broadcast, lane_count, vector_type
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.panels import NIBBLE_ORDER
from tilewright.schedules.cpu.backend import X86, CpuBackend, intrinsic
from tilewright.schedules.cpu.backend.base import filled_like
from tilewright.schedules.cpu.backend.interleaving import pin

Operands = list[list[ir.Expr]]
"""For each step, a vector for each accumulator that a vector of columns takes. `ShortPairs` adds
what a run starts from."""


def seen_as(dtype: str, value: ir.Expr) -> ir.Expr:
    """The same bits."""
    bits = value.ty.dtype.bits * lane_count(value)
    return tirx.reinterpret(vector_type(dtype, bits // ir.PrimType(dtype).dtype.bits), value)


class Dot(ABC):
    a_dtype = "int8"
    rows = 1
    """Of A in an accumulator, which has so many times fewer columns than lanes."""
    run = 0
    """How many steps `multiply` can add up before `widen` must take them. 0 if it needs none."""
    offset = 0
    """What `unpack` adds to each weight."""
    has_starts = False
    """Whether its runs start from a vector of `unpack`'s, and its A is staged plus 128."""

    def __init__(self, backend: CpuBackend, panels: Panels) -> None:
        self.backend, self.b_dtype = backend, panels.b_dtype
        self.lanes = backend.max_lanes("int32")
        self.words = 1
        """Of a column, in a unit: what `unpack` takes."""

    @property
    def is_integer(self) -> bool:
        return self.a_dtype != "float32"

    @property
    def unit(self) -> int:
        """Its length along K."""
        return self.words * PER_WORD[self.b_dtype]

    @property
    def step(self) -> int:
        """Likewise."""
        return self.rows * 32 // ir.PrimType(self.a_dtype).dtype.bits

    @property
    def operands(self) -> int:
        """How many entries `unpack` gives."""
        return self.unit // self.step + self.has_starts

    @property
    def order(self) -> list[int]:
        """Of a unit's elements, as its steps take them. Low nibbles come first."""
        return [*(NIBBLE_ORDER if self.b_dtype == "uint4" else range(self.unit))]

    @property
    def is_stored(self) -> bool:
        """Whether weights are its operands as they are."""
        return self.b_dtype == self.a_dtype and self.rows == 1 and not (self.offset or self.run)

    def unpack(self, ib: IRBuilder, words: Sequence[ir.Expr]) -> Operands:
        """Integers, as int32 lanes."""
        if self.b_dtype == "int8":
            flip = tirx.const(0x80808080 - 2**32, "int32")
            return [[ib.bind(word ^ flip) if self.offset else word] for word in words]
        octets = ib.bind(seen_as("uint8", words[0]))
        halves = octets & filled_like(octets, 15), octets >> filled_like(octets, 4)
        return [[ib.bind(seen_as("int32", half))] for half in halves]

    @abstractmethod
    def multiply(self, a: ir.Expr, b: ir.Expr, total: ir.Expr | None) -> ir.Expr:
        """`total` is None at the start of a run."""

    def in_order(self, ib: IRBuilder, total: ir.Expr) -> ir.Expr:
        """LLVM would take one accumulator's steps after another's, and spill their operands."""
        fits = total.ty.dtype.bits * lane_count(total) == 32 * self.lanes
        return ib.bind(pin(total) if fits and not self.backend.loads_stall else total)

    def widen(self, run: ir.Expr) -> ir.Expr:
        """The int32 for each column."""
        raise NotImplementedError


class Floats(Dot):
    a_dtype = "float32"

    @property
    def order(self) -> list[int]:
        return [*range(self.unit)]

    def multiply(self, a: ir.Expr, b: ir.Expr, total: ir.Expr | None) -> ir.Expr:
        return self.backend.multiply_add(a, b, total)


class Bytes(Dot):
    def __init__(self, backend: CpuBackend, panels: Panels) -> None:
        super().__init__(backend, panels)
        # vpdpbusd wants one unsigned factor.
        self.offset = 128 * (isinstance(backend, X86) and self.b_dtype == "int8")

    def multiply(self, a: ir.Expr, b: ir.Expr, total: ir.Expr | None) -> ir.Expr:
        name = "aarch64.neon.sdot"
        if isinstance(self.backend, X86):
            name = f"x86.avx512.vpdpbusd.{32 * self.lanes}"
        return intrinsic("int32", self.lanes, name, total, seen_as("int8", b), seen_as("int8", a))


class ByteMatrices(Dot):
    rows = 2

    def __init__(self, backend: CpuBackend, panels: Panels) -> None:
        super().__init__(backend, panels)
        self.words = 8 // PER_WORD[self.b_dtype]

    def unpack(self, ib: IRBuilder, words: Sequence[ir.Expr]) -> Operands:
        (first,), (second,) = super().unpack(ib, words)
        zips = ([(x, half + i) for i in (0, 1) for x in (first, second)] for half in (0, 2))
        return [[*map(ib.pick, zips)]]

    def multiply(self, a: ir.Expr, b: ir.Expr, total: ir.Expr | None) -> ir.Expr:
        factors = seen_as("int8", a), seen_as("int8", b)
        return intrinsic("int32", 4, "aarch64.neon.smmla", total, *factors)


class ShortSums(Dot):
    """A lane adds up 16 products of at most 15 × 128, which neither saturate nor overflow."""

    def __init__(self, backend: CpuBackend, panels: Panels) -> None:
        super().__init__(backend, panels)
        self.run = 8 if isinstance(backend, X86) else 16

    def multiply(self, a: ir.Expr, b: ir.Expr, total: ir.Expr | None) -> ir.Expr:
        a, b = seen_as("int8", a), seen_as("int8", b)
        if isinstance(self.backend, X86):
            products = self.backend.byte_products(b, a)
        else:
            products = self.backend.cast(a, "int16") * self.backend.cast(b, "int16")
        return products if total is None else total + products

    def widen(self, run: ir.Expr) -> ir.Expr:
        if isinstance(self.backend, X86):
            return self.backend.pair_products(run, filled_like(run, 1))
        halves = (tirx.Shuffle([run], [*range(start, start + 8)]) for start in (0, 8))
        pairs = (intrinsic("int32", 4, "aarch64.neon.saddlp", half) for half in halves)
        return intrinsic("int32", 4, "aarch64.neon.addp", *pairs)


class ShortPairs(ShortSums):
    """A lane adds up four products, which fit once the 128 has been taken off A again."""

    has_starts = True

    def __init__(self, backend: X86, panels: Panels) -> None:
        super().__init__(backend, panels)
        self.run = self.words = 2
        self._products = backend.byte_products

    def unpack(self, ib: IRBuilder, words: Sequence[ir.Expr]) -> Operands:
        octets = [seen_as("int8", word) for word in words]
        first, second = (self._products(filled_like(x, -128), x) for x in octets)
        start = ib.bind(seen_as("int32", filled_like(first, 0) - first - second))
        return [*super().unpack(ib, words), [start]]

    def multiply(self, a: ir.Expr, b: ir.Expr, total: ir.Expr | None) -> ir.Expr:
        products = self._products(seen_as("int8", a), seen_as("int8", b))
        return seen_as("int16", total) + products


class Shorts(Dot):
    a_dtype = "int16"

    @property
    def order(self) -> list[int]:
        bytewise = super().order
        return [bytewise[word + i] for word in range(0, self.unit, 4) for i in (0, 2, 1, 3)]

    def unpack(self, ib: IRBuilder, words: Sequence[ir.Expr]) -> Operands:
        """Even bytes, then odd ones. NEON has each register's first elements in its low half."""
        operands = []
        for (word,) in super().unpack(ib, words):
            pairs = ib.bind(seen_as("int16", word))
            if not isinstance(self.backend, X86):
                pairs = ib.pick([(pairs, lane) for lane in (0, 2, 4, 6, 1, 3, 5, 7)])
            eight = filled_like(pairs, 8)
            operands += [[ib.bind(seen_as("int32", x >> eight))] for x in (pairs << eight, pairs)]
        return operands

    def multiply(self, a: ir.Expr, b: ir.Expr, total: ir.Expr | None) -> ir.Expr:
        backend, a, b = self.backend, seen_as("int16", a), seen_as("int16", b)
        if isinstance(backend, X86):
            return backend.add(total, backend.pair_products(a, b))
        for i in 0, 1:
            x, w = (
                broadcast(tirx.Shuffle([a], [i]), 4),
                tirx.Shuffle([b], [*range(4 * i, 4 * i + 4)]),
            )
            total = backend.add(total, intrinsic("int32", 4, "aarch64.neon.smull", w, x))
        return total


def choose_dot(backend: CpuBackend, panels: Panels, has_few_rows: bool, splits: bool) -> Dot:
    """If it `splits` floats into digits, it multiplies integers."""
    features = backend.cpu.features
    kind: type[Dot]
    if not (panels.is_integer or splits):
        kind = Floats
    elif "i8mm" in features and not has_few_rows:
        kind = ByteMatrices
    elif features & {"dotprod", "avx512vnni", "avxvnni"}:
        kind = Bytes
    elif panels.b_dtype == "uint4" and (backend.cpu.arch == "aarch64" or "ssse3" in features):
        kind = ShortSums
    elif isinstance(backend, X86) and "ssse3" in features and panels.has_reduced_range:
        return ShortPairs(backend, panels)
    else:
        kind = Shorts
    return kind(backend, panels)
