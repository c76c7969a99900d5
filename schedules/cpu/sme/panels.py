"""The layout of both operands: panels of 16 lines, which are rows of A or columns of B.

```text
panel[word of K][line]      a word is 32 bits: one float32, two float16 or four bytes along K
```

K runs over all taps, each filled up with zeros to whole words. One word of a panel is a register
of 512 bits, and a shorter register takes a part of it, so the layout suits every vector length.
"""

from dataclasses import dataclass, replace
from itertools import product
from math import prod

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.ops.base.packing import Packing
from tilewright.schedules.analysis import Access, Memory
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.backend import broadcast, vector_type
from tilewright.schedules.builder.integers import ceil_divide, divide, remainder, round_up
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Tile
from tilewright.schedules.builder.packed import PackedMatrix
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.gemm.packing import PackedWeights, offset_at
from tilewright.schedules.cpu.mac import Mac, Operand
from tilewright.schedules.cpu.sme.za import SIDE, VECTOR_BYTES, WORDS, ZaBuilder


@dataclass(frozen=True)
class Panels:
    """Panels that follow each other, from `start` elements into some memory."""

    memory: Memory
    dtype: str
    words: Int
    """In each."""
    start: Int = 0

    @classmethod
    def in_scratch(cls, ib: ZaBuilder, dtype: str, words: int, lines: int) -> "Panels":
        """With room for what transposing writes after the last word."""
        words = round_up(words, SIDE) if words > 3 else 4
        return cls(ib.reserve(ceil_divide(lines, SIDE) * words * VECTOR_BYTES), dtype, words)

    def address(self, ib: IRBuilder, line: Int, word: Int = 0) -> ir.Expr:
        if not isinstance(line, int):  # unlike a division, a shift needs no test of the sign
            panel, lane = line >> SIDE.bit_length() - 1, line & SIDE - 1
        else:
            panel, lane = divmod(line, SIDE)
        first = ib.memory_at(ib.address(self.memory, self.start), "uint8")
        return ib.address(first, (panel * self.words + word) * VECTOR_BYTES + lane * 4)

    def load(self, ib: ZaBuilder, line: Int, word: Int, dtype: str = "") -> ir.Expr:
        """That word of a tile's lines, as a 32-bit type."""
        address = self.address(ib, line, word)
        return ib.backend.load_first(ib, address, dtype or self.dtype, WORDS, ib.side)

    def store(self, ib: ZaBuilder, line: Int, word: Int, value: ir.Expr) -> None:
        ib.store_words(self.address(ib, line, word), ib.bind(value))

    def scalar(self, ib: ZaBuilder, line: Int, word: Int) -> ir.Expr:
        return ib.load(ib.memory_at(self.address(ib, line, word), self.dtype), 0, 1)

    def element(self, ib: ZaBuilder, line: Int, k: Int) -> ir.Expr:
        """The element at `k` of a tile's lines."""
        count = per_word(self.dtype)
        return self._field(ib, self.load(ib, line, divide(k, count), "uint32"), remainder(k, count))

    def elements(self, ib: ZaBuilder, line: Int, word: Int) -> list[ir.Expr]:
        words = self.load(ib, line, word, "uint32")
        return [self._field(ib, words, place) for place in range(per_word(self.dtype))]

    def _field(self, ib: ZaBuilder, words: ir.Expr, place: Int) -> ir.Expr:
        backend, bits = ib.backend, DTYPES[self.dtype].bits
        field = words >> broadcast(ib.index(place * bits).astype("uint32"), WORDS)
        stored = vector_type(backend.storage_type(self.dtype), WORDS)
        return ib.bind(tirx.reinterpret(stored, backend.cast(field, f"uint{bits}")))


def address_at(site: Site, access: Access) -> ir.Expr:
    """Whatever its guards say."""
    return site.ib.address(access.memory, offset_at(site, access.memory, access.offset))


def per_word(dtype: str) -> int:
    return 4 // DTYPES[dtype].bytes


def word_length(problem: Contraction) -> int:
    return per_word(problem.lhs.access.memory.dtype)


def tap_words(problem: Contraction) -> int:
    return ceil_divide(problem.k, word_length(problem))


def outer_product(problem: Contraction) -> Mac:
    """For packing. Either operand may have either sign, so B takes the one that needs no zero
    point, if there is one."""
    lhs, rhs, length = problem.lhs, problem.rhs, word_length(problem)
    a, b = (Operand(factor, factor.access.memory.dtype) for factor in (lhs, rhs))
    for dtype in "int8", "uint8":
        if rhs.zero_point and rhs.flip(dtype) == rhs.zero_point:
            b = Operand(rhs, dtype, rhs.zero_point)
    words, cells = (tuple(product(range(SIDE), range(n))) for n in (length, SIDE))
    dtype = "int32" if problem.dtype == "int32" else "float32"
    return Mac(a, b, dtype, words, words, cells, NotImplemented)


class WeightPanels(PackedWeights):
    """The terms that correct for A's zero point, and then the panels of each group's B."""

    def __init__(self, problem: Contraction, mac: Mac) -> None:
        self._words = problem.tap_count * tap_words(problem)
        packing = Packing(self._words * mac.k, SIDE, mac.k, 1, interleave=False, depth_minor=True)
        # NEON packs, and transposes 4 words at a time.
        super().__init__(problem, mac, replace(packing, k0=4 * mac.k))
        self.packing = packing

    def at(self, site: Site) -> Panels:
        start = self._matrix(site.at({self.problem.columns: Tile.at(0)}))[0].start
        return Panels(self._memory, self._mac.b.dtype, self._words, start)

    def _lay_out(self) -> None:
        problem = self.problem
        group_count = prod(axis.extent for axis in problem.weight_groups)
        if self._mac.a.zero_point:
            memory = self._region("int32", group_count * problem.n)
            self.column_terms = Access(memory, ordinal([*problem.weight_groups, problem.columns]))
        self._group_size = ceil_divide(problem.n, SIDE) * self._words * SIDE * self._mac.k
        self._memory = self._region(self.dtype, group_count * self._group_size)

    def _matrix(self, site: Site) -> tuple[PackedMatrix, Int]:
        problem, tap_size = self.problem, tap_words(self.problem) * SIDE * self._mac.k
        index = ordinal(problem.weight_groups) * self._group_size + ordinal(problem.taps) * tap_size
        matrix = PackedMatrix(self._memory, self.packing, offset_at(site, self._memory, index))
        return matrix, site.origin[problem.columns].start
