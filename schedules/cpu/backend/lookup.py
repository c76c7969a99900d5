"""Looks bytes up in a table of 256 with byte shuffles, whose cost grows with the table.

A smooth function's table is cut into runs, and few of those differ but for their first entry. So

```text
run = x >> bits
table[x] = bases[run] + patterns[x + offsets[run]]      # modulo 256
```

where `patterns` has each distinct run once, overlapped with the others. Runs of 4 leave a SiLU 160
bytes, and runs of 8 leave a change of scale 80.
"""

from abc import ABC, abstractmethod
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from tvm import ir, tirx

from tilewright.schedules.builder.backend import broadcast, vector_type
from tilewright.schedules.builder.ir_builder import IRBuilder

_RUN_BITS = (2, 3, 4)
_RUN_OPERATIONS = 3  # the shift and the two sums


class Runs(NamedTuple):
    bits: int
    bases: bytes
    offsets: bytes
    patterns: bytes


@lru_cache(maxsize=1024)
def in_runs(table: bytes, bits: int) -> Runs:
    runs = np.frombuffer(table, np.uint8).reshape(-1, 2**bits)
    rises = [row.tobytes() for row in np.diff(runs)]
    joined = _overlapped(rises)
    patterns = np.cumsum([0, *joined]).astype(np.uint8)
    starts = np.array([joined.index(row) for row in rises])
    offsets = (starts - (np.arange(len(runs)) << bits)).astype(np.uint8)
    bases = runs[:, 0] - patterns[starts]
    return Runs(bits, bases.tobytes(), offsets.tobytes(), patterns.tobytes())


def _overlapped(words: list[bytes]) -> bytes:
    """The greedy shortest common superstring: the longest overlaps are joined first."""
    words = list(dict.fromkeys(words))
    for size in reversed(range(len(words[0]))):
        for word in list(words):
            while word in words:
                tail = word[len(word) - size :]
                follower = next((w for w in words if w != word and w.startswith(tail)), None)
                if follower is None:
                    break
                words = [w for w in words if w not in (word, follower)]
                words.append(word := word + follower[size:])
    return words[0]


class ByteShuffles(ABC):
    """An instruction set's lookups in constants, a register of `uint8` at a time."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes

    @abstractmethod
    def cost(self, entries: int) -> int:
        """In vector operations."""

    @abstractmethod
    def select(self, ib: IRBuilder, table: bytes, index: ir.Expr) -> ir.Expr:
        """Every index is within the table."""

    def look_up(self, ib: IRBuilder, table: bytes, x: ir.Expr) -> ir.Expr:
        runs = min((in_runs(table, bits) for bits in _RUN_BITS), key=self._cost_of)
        if self._cost_of(runs) >= self.cost(len(table)):
            return self.select(ib, table, x)
        run = ib.bind(x >> self._filled(runs.bits))
        place = ib.bind(x + self.select(ib, runs.offsets, run))
        return self.select(ib, runs.patterns, place) + self.select(ib, runs.bases, run)

    def _cost_of(self, runs: Runs) -> int:
        return _RUN_OPERATIONS + sum(self.cost(len(table)) for table in runs[1:])

    def _filled(self, number: int) -> ir.Expr:
        return broadcast(tirx.const(number, "uint8"), self.lanes)

    def _call(self, ib: IRBuilder, name: str, *args: ir.Expr) -> ir.Expr:
        dtype = vector_type("uint8", self.lanes)
        return ib.bind(tirx.call_llvm_pure_intrin(dtype, f"llvm.{name}", *args))

    def _rows(self, table: bytes, multiple: int = 1) -> list[ir.Expr]:
        """A register for each 16 bytes, which repeat to fill it."""
        table += bytes(-len(table) % (16 * multiple))
        return [_constant(table[i : i + 16] * (self.lanes // 16)) for i in range(0, len(table), 16)]


@lru_cache(maxsize=1024)
def _constant(data: bytes) -> ir.Expr:
    words = [tirx.const(word, "int64") for word in np.frombuffer(data, "<i8").tolist()]
    return tirx.reinterpret(
        vector_type("uint8", len(data)), tirx.Shuffle(words, [*range(len(words))])
    )


class Tbl(ByteShuffles):
    """NEON's `tbl` reads up to four registers, and gives 0 for an index beyond them.

    From Cortex-A76 on, it is one operation for one or two registers, and three for four, and `tbx`
    takes more than `tbl` and `orr` do (Arm's optimization guides).
    """

    def cost(self, entries: int) -> int:
        parts = [1 if entries - start <= 32 else 3 for start in range(0, entries, 64)]
        return sum(parts) + 2 * (len(parts) - 1)

    def select(self, ib: IRBuilder, table: bytes, index: ir.Expr) -> ir.Expr:
        def part(start: int) -> ir.Expr:
            entries = table[start : start + 64]
            rows = self._rows(entries, 2 if len(entries) > 16 else 1)
            return self._call(
                ib, f"aarch64.neon.tbl{len(rows)}", *rows, index ^ self._filled(start)
            )

        return reduce(tirx.BitwiseOr, map(part, range(0, len(table), 64)))


class Pshufb(ByteShuffles):
    """It reads a row of 16 bytes, and each of the index's higher bits then halves the rows."""

    def cost(self, entries: int) -> int:
        rows = -(-entries // 16)
        return 2 * rows - 1 + (rows - 1).bit_length()

    def select(self, ib: IRBuilder, table: bytes, index: ir.Expr) -> ir.Expr:
        name = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}[self.lanes]
        # An index from 128 on would give 0.
        column = ib.bind(index & self._filled(15)) if len(table) > 128 else index
        found = [self._call(ib, f"x86.{name}", row, column) for row in self._rows(table)]
        for level in range((len(found) - 1).bit_length()):
            bit = self._filled(16 << level)
            pairs, odd = zip(found[::2], found[1::2], strict=False), found[len(found) // 2 * 2 :]
            found = [ib.bind(tirx.Select(tirx.EQ(index & bit, bit), b, a)) for a, b in pairs] + odd
        return found[0]


class Vpermw(Pshufb):
    """AVX-512 also picks among 64 words with one `vpermt2w`, so a whole table takes two.

    Word i holds entries i and i + 128. The index's even bytes and its odd ones are looked up apart,
    and its top bits then choose a byte of each word.
    """

    _OPERATIONS = 15  # 4 permutes, 3 shifts, 3 tests and 5 blends

    def cost(self, entries: int) -> int:
        return min(super().cost(entries), self._OPERATIONS)

    def select(self, ib: IRBuilder, table: bytes, index: ir.Expr) -> ir.Expr:
        if super().cost(len(table)) <= self._OPERATIONS:
            return super().select(ib, table, index)
        kind = vector_type("uint16", self.lanes // 2)
        pairs = np.frombuffer(table.ljust(256), np.uint8).reshape(2, 4, 32).transpose(1, 2, 0)
        rows = [tirx.reinterpret(kind, _constant(row.tobytes())) for row in pairs]

        def word(number: int) -> ir.Expr:
            return broadcast(tirx.const(number, "uint16"), self.lanes // 2)

        def both_entries(places: ir.Expr) -> ir.Expr:
            low, high = (
                tirx.call_llvm_pure_intrin(kind, "llvm.x86.avx512.vpermi2var.hi.512", a, places, b)
                for a, b in (rows[:2], rows[2:])
            )
            return ib.bind(tirx.Select(tirx.EQ(places & word(64), word(0)), low, high))

        words = ib.bind(tirx.reinterpret(kind, index))
        even, odd = both_entries(words), both_entries(ib.bind(words >> word(8)))
        halves = even & word(255) | odd << word(8), even >> word(8) | odd & word(255 << 8)
        lower, upper = (tirx.reinterpret(vector_type("uint8", self.lanes), x) for x in halves)
        return tirx.Select(index < self._filled(128), lower, upper)
