"""Sums outer products of panels in ZA's tiles.

```text
at 512 bits:    for words by `unroll`:  for each 4 of those:        # the inner loops are unrolled
                    load 4 words of each panel
                    for each word, panel i of A, and panel j of B:  tile[i, j] += A[i] ⊗ B[j]
otherwise:      for each word:  tile[0, 0] += A ⊗ B
```

Every processor with SME has 512 bits so far, so other lengths get the shortest code that is right.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from tvm import ir

from tilewright.schedules.analysis import Axis, Int, Memory
from tilewright.schedules.builder.integers import power_of_two
from tilewright.schedules.builder.loops import tiles
from tilewright.schedules.cpu.sme.panels import Panels, per_word
from tilewright.schedules.cpu.sme.streaming import lanes_of, register_bytes, split, viewed
from tilewright.schedules.cpu.sme.za import BYTES, SIDE, VECTOR_BYTES, ZaBuilder


@dataclass(frozen=True)
class Grid:
    """ZA's tiles, as so many panels of A by so many of B."""

    rows: int
    columns: int
    is_transposed: bool = False
    """Whether a tile's rows are B's columns."""

    @property
    def width(self) -> int:
        """The tiles that are read together."""
        return power_of_two(self.columns)

    def tile(self, row: Int, column: Int) -> Int:
        return row * self.width + column

    def cells(self) -> list[tuple[int, int]]:
        return [*product(range(self.rows), range(self.columns))]


@dataclass(frozen=True)
class Lines:
    """An operand, from one of its lines and words on."""

    panels: Panels
    first: Int
    word: Int = 0

    def starts(self, ib: ZaBuilder, count: int) -> list[Memory]:
        lines = (self.first + SIDE * i for i in range(count))
        return [ib.memory_at(self.panels.address(ib, line, self.word), "uint8") for line in lines]


def multiply(ib: ZaBuilder, grid: Grid, a: Lines, b: Lines, words: Int, unroll: int) -> None:
    """At 512 bits."""
    starts = a.starts(ib, grid.rows), b.starts(ib, grid.columns)
    group = 4 if ib.backend.has_sme2 else 1
    for step in tiles(ib, Axis("word", words), unroll):
        for first in range(0, step.size, group):
            # Multiples of the vector length are part of the instruction.
            offset = step.start * VECTOR_BYTES + register_bytes() * first
            count = min(group, step.size - first)
            left, right = (
                [_load(ib, ib.address(start, offset), lines.panels.dtype, count) for start in each]
                for each, lines in zip(starts, (a, b), strict=True)
            )
            for word, (i, j) in product(range(count), grid.cells()):
                _add_product(ib, grid, grid.tile(i, j), left[i][word], right[j][word])


def multiply_one_tile(ib: ZaBuilder, grid: Grid, a: Lines, b: Lines, words: Int) -> None:
    """At any length."""
    starts = [(lines.starts(ib, 1)[0], lines.panels.dtype) for lines in (a, b)]
    with ib.loop("word", 0, words) as word:
        factors = []
        for start, dtype in starts:
            address = ib.address(start, word * VECTOR_BYTES)
            value = ib.backend.load_first(ib, address, "uint8", BYTES, 4 * ib.side)
            factors.append(viewed(value, dtype))
        _add_product(ib, grid, 0, *factors)


def _load(ib: ZaBuilder, address: ir.Expr, dtype: str, words: int) -> Sequence[ir.Expr]:
    lanes, count = lanes_of(dtype, power_of_two(words)), words * SIDE * per_word(dtype)
    return split(ib, ib.backend.load_first(ib, address, dtype, lanes, count))


def _add_product(ib: ZaBuilder, grid: Grid, tile: int, a: ir.Expr, b: ir.Expr) -> None:
    ib.outer_product(tile, *((b, a) if grid.is_transposed else (a, b)))
