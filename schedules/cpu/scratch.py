"""Arrays in a call's scratch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod

from tvm import ir

from tilewright.artifact.dtypes import DTYPES
from tilewright.ir import ALIGNMENT
from tilewright.schedules.analysis import Int, Memory
from tilewright.schedules.builder.integers import ceil_divide
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.patch import Element, Row


@dataclass(frozen=True)
class Array:
    """A part of the scratch. An index may leave out its last coordinates, which are then 0."""

    ib: IRBuilder
    memory: Memory
    start: int
    strides: tuple[int, ...]

    def offset(self, index: Sequence[Int]) -> Int:
        return self.start + sum(i * s for i, s in zip(index, self.strides, strict=False))

    def load(self, index: Sequence[Int], lanes: int) -> ir.Expr:
        return self.ib.load(self.memory, self.offset(index), lanes)

    def store(self, index: Sequence[Int], value: ir.Expr) -> None:
        self.ib.store(self.memory, self.offset(index), value)

    def fill(self, index: Sequence[Int], number: float, lanes: int) -> None:
        self.store(index, self.ib.backend.splat(number, self.memory.dtype, lanes))

    def around(self, *index: Int) -> Callable[..., Element]:
        """The elements at constant distances from an index."""
        row = Row(self.memory, self.offset(index))
        return lambda *distance: Element(row, self.offset(distance) - self.start)


@dataclass
class Scratch:
    """Hands out arrays that do not overlap."""

    ib: IRBuilder
    size_bytes: int = 0
    _memories: dict[str, Memory] = field(default_factory=dict)

    def array(self, dtype: str, *shape: int) -> Array:
        """Each outermost part takes an odd number of cache lines, to use all of a cache's sets."""
        size, inner = DTYPES[dtype].bytes, [prod(shape[i + 1 :]) for i in range(len(shape))]
        outer = (ceil_divide(inner[0] * size, ALIGNMENT) | 1) * ALIGNMENT
        memory = self._memories.setdefault(dtype, Memory("scratch", dtype))
        start, self.size_bytes = self.size_bytes // size, self.size_bytes + shape[0] * outer
        return Array(self.ib, memory, start, (outer // size, *inner[1:]))
