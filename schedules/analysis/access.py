"""Axes, and the formulas and memory accesses over them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations
from math import inf
from operator import add, floordiv, mod, mul, sub
from typing import Any

import numpy as np
from tvm import ir, tirx

from tilewright.artifact.sizes import Dim, highest
from tilewright.ir.order import in_order
from tilewright.schedules.analysis.extents import Int as Int
from tilewright.schedules.analysis.extents import dim_of, is_bounded, is_extent, most, typical

Range = tuple[float, float]
"""Inclusive bounds, which may be infinite."""


_ON_SIZES: dict[str, Callable[..., Int]] = {
    **{"add": add, "sub": sub, "mul": mul, "floordiv": floordiv, "floormod": mod},
    **{"min": tirx.min, "max": tirx.max, "cast": lambda value: value},
}


@dataclass(eq=False)
class Axis:
    name: str
    extent: Int

    @property
    def range(self) -> Range:
        if isinstance(self.extent, int):
            return 0, self.extent - 1
        return 0, self.longest - 1 if is_bounded(self.extent) else inf

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.extent, int)

    @property
    def longest(self) -> int:
        return max(most(self.extent), 1)

    @property
    def typical(self) -> int:
        return typical(self.extent)


@dataclass(frozen=True, eq=False)
class Memory:
    """An array of elements that a kernel can address."""

    name: str
    """The wrapper's variable that holds it, unless the kernel makes it itself."""
    dtype: str
    offset: Int = 0
    """Where it starts within that variable's memory, in elements."""
    table: np.ndarray | None = None
    """Its values, if they are constants to embed in the code."""
    is_table: bool = False
    """Whether it is one of the operator's own tables, embedded or not."""


@dataclass(frozen=True)
class Table:
    """Memory that is read at computed offsets, all of which are within its tensor."""

    memory: Memory
    of_bytes: bytes | None = None
    """Its values, if they are an operator's own 256 bytes."""


@dataclass(frozen=True)
class Loop:
    """A reduction with any combiner, which takes its points in order.

    Its term's arguments are each axis's extent, each accumulator's initial value, and each
    accumulator's next value. Only the last of those use the axes and the accumulators.
    """

    axes: tuple[Axis, ...]
    accumulators: tuple[Term, ...]

    def parts(self, term: Term) -> tuple[tuple[Term, ...], ...]:
        """Its term's arguments, in those three groups."""
        first, last = len(self.axes), len(self.axes) + len(self.accumulators)
        return term.args[:first], term.args[first:last], term.args[last:]


@dataclass(frozen=True, eq=False)
class Counter:
    """The position along a `Loop`'s axis, in the code that is being built for that loop."""

    position: ir.Expr
    range: Range


@dataclass(frozen=True, eq=False)
class Term:
    """A node of a scalar formula. Nodes are shared, so a formula is a DAG.

    | `op` | `value` | `args` |
    |---|---|---|
    | "const", "variable" | A number, a run-time scalar | |
    | "axis", "counter", "read" | An `Axis`, a `Counter`, an `Access` | |
    | "total", "accumulator" | | (The result of a `Reduction`, the state of a `Loop`) |
    | "reread" | An `Access`, to load again for each use that overwrites it | |
    | "initial" | | A formula without the total, which a sum can start from |
    | "look_up" | A `Table` | An index |
    | "gather" | A `Table` | Two offsets to add: any formula, and one that an `Index` can hold |
    | "loop" | A `Loop` | See there |
    | "result" | Which accumulator | A "loop" |
    """

    op: str
    dtype: str
    args: tuple[Term, ...] = ()
    value: Any = None

    def nodes(self) -> list[Term]:
        """Every node once, each after its arguments."""
        return in_order([self], lambda term: term.args)

    def rewritten(self, rule: Callable[[Term], Term]) -> Term:
        """Applies a rule to each node, after its arguments."""
        new: dict[Term, Term] = {}
        for term in self.nodes():
            args = tuple(new[arg] for arg in term.args)
            new[term] = rule(term if args == term.args else replace(term, args=args))
        return new[self]

    def largest(self, suits: Callable[[Term], bool]) -> list[Term]:
        """The parts that suit, and are used by something other than a part that does."""
        reached, found = {self}, []
        for term in reversed(self.nodes()):
            if term in reached and suits(term):
                found.append(term)
            elif term in reached:
                reached.update(term.args)
        return found

    def leaves(self, op: str) -> list[Any]:
        return [term.value for term in self.nodes() if term.op == op]

    def size(self) -> Int | None:
        """Its value, if it is arithmetic on run-time sizes alone."""
        if self.op in ("const", "variable"):
            return (
                self.value if self.dtype in ("int32", "int64") and is_extent(self.value) else None
            )
        if self.op not in _ON_SIZES or self.dtype not in ("int32", "int64"):
            return None
        args = []
        for arg in self.args:
            if (value := arg.size()) is None:
                return None
            args.append(value)
        return _ON_SIZES[self.op](*args)

    def axes(self) -> set[Axis]:
        """Those along which its positions and reads change."""
        return {*self.leaves("axis"), *(a for read in self.leaves("read") for a in read.axes())}


@dataclass(frozen=True, eq=False)
class Product:
    """An index times a run-time stride."""

    index: Index
    stride: ir.Expr


@dataclass(frozen=True, eq=False)
class Index:
    """`sum(coefficient * axis) + constant`, plus the parts that are not affine."""

    coefficients: Mapping[Axis, int] = field(default_factory=dict)
    constant: int = 0
    parts: tuple[tuple[int, Term | Product], ...] = ()

    @classmethod
    def of(cls, term: Term) -> Index:
        if term.op == "const":
            return cls(constant=term.value)
        if term.op == "axis":
            return cls({term.value: 1})
        if term.op == "cast" and term.args[0].dtype in ("int32", "int64"):
            return cls.of(term.args[0])
        if term.op in ("add", "sub", "mul"):
            a, b = map(cls.of, term.args)
            if term.op != "mul":
                return a + b * (1 if term.op == "add" else -1)
            for factor, other in (a, b), (b, a):
                if not factor.coefficients and not factor.parts:
                    return other * factor.constant
            for size, other in (term.args[1], a), (term.args[0], b):
                if other.axes() and not size.axes() and (stride := size.size()) is not None:
                    return other * stride
        return cls(parts=((1, term),))

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.coefficients, self.constant + other, self.parts)
        axes = {**self.coefficients, **other.coefficients}
        sums = {axis: self[axis] + other[axis] for axis in axes}
        return Index(sums, self.constant + other.constant, self.parts + other.parts)

    def plus(self, value: Int) -> Index:
        """With a value that may be known only at run time."""
        if isinstance(value, int):
            return self + value
        return self + Index(parts=((1, Term("variable", str(value.ty.dtype), value=value)),))

    def __mul__(self, factor: Int) -> Index:
        if not isinstance(factor, int):
            return Index(parts=((1, Product(self, factor)),))
        scaled = {axis: c * factor for axis, c in self.coefficients.items()}
        return Index(scaled, self.constant * factor, tuple((c * factor, p) for c, p in self.parts))

    def __getitem__(self, axis: Axis) -> int:
        return self.coefficients.get(axis, 0)

    def slope(self, axis: Axis) -> Dim:
        """How far a step along an axis moves the affine parts, with their run-time strides."""
        products = ((c, p) for c, p in self.parts if isinstance(p, Product))
        slopes = ((c, p.stride, p.index.slope(axis)) for c, p in products)
        return self[axis] + sum(c * dim_of(stride) * own for c, stride, own in slopes if own)

    def least(self, positions: Mapping[Axis, tuple[Int, Int]]) -> Int | None:
        """Between some axes' first and last positions, and over the whole of the others.

        None unless it is affine, with a constant part that follows from the sizes.
        """
        total: Int = self.constant
        for c, part in self.parts:
            if isinstance(part, Product) or (size := part.size()) is None:
                return None
            total += c * size
        for axis, c in self.coefficients.items():
            total += c and c * positions.get(axis, (0, axis.extent - 1))[c < 0]
        return int(total) if isinstance(total, tirx.IntImm) else total

    def rejoined(self) -> Index:
        """The same index, with `x` for each `x // n * n + x % n`."""
        terms = [pair for pair in self.parts if isinstance(pair[1], Term)]
        for high, low in permutations(terms, 2):
            if (rest := _dividend(high, low)) is not None:
                others = tuple(pair for pair in self.parts if pair not in (high, low))
                return (Index(self.coefficients, self.constant, others) + rest).rejoined()
        return self

    def reads(self) -> Iterator[Access]:
        """The elements whose values this index depends on, as a gather's does."""
        for _, part in self.parts:
            yield from part.index.reads() if isinstance(part, Product) else part.leaves("read")

    def forms(self) -> Iterator[Index]:
        """The affine forms whose values decide this index's, its own first."""
        yield self
        for _, part in self.parts:
            if isinstance(part, Product):
                yield from part.index.forms()
            else:
                yield from (Index({axis: 1}) for axis in part.leaves("axis"))
                yield from (form for read in part.leaves("read") for form in read.offset.forms())

    def computed_axes(self) -> Iterator[Axis]:
        """The axes whose positions are in the parts that are not affine."""
        for _, part in self.parts:
            yield from (
                part.index.computed_axes() if isinstance(part, Product) else part.leaves("axis")
            )

    def strided_axes(self) -> Iterator[Axis]:
        """The axes that have a run-time stride."""
        for _, part in self.parts:
            if isinstance(part, Product):
                yield from (axis for axis, c in part.index.coefficients.items() if c)
                yield from part.index.strided_axes()

    def irregular_axes(self) -> Iterator[Axis]:
        """The axes that move this index by something other than a known constant."""
        yield from self.strided_axes()
        yield from self.computed_axes()
        for read in self.reads():
            yield from read.axes()

    def axes(self) -> set[Axis]:
        return {*(axis for axis, c in self.coefficients.items() if c), *self.irregular_axes()}

    def range(self, ranges: Mapping[Axis, Range]) -> Range:
        """Bounds on the index. An axis that `ranges` lacks is at 0."""
        scaled = [(c, ranges[axis]) for axis, c in self.coefficients.items() if axis in ranges]
        for c, part in self.parts:
            if isinstance(part, Product) or part.op != "counter":
                return -inf, inf
            scaled.append((c, part.value.range))
        ends = [sorted(c * end for end in bounds) for c, bounds in scaled if c]
        return self.constant + sum(e[0] for e in ends), self.constant + sum(e[1] for e in ends)

    def whole_range(self) -> Range:
        return self.range({axis: axis.range for axis in self.coefficients})


def _dividend(high: tuple[int, Any], low: tuple[int, Any]) -> Index | None:
    """The sum of two parts, if they are the quotient and the remainder of one division."""
    (outer, quotient), (inner, remainder) = high, low
    if (quotient.op, remainder.op) != ("floordiv", "floormod"):
        return None
    (x, n), (other, m) = quotient.args, remainder.args
    is_pair = x is other and n.op == m.op == "const" and n.value == m.value
    return Index.of(x) * inner if is_pair and outer == inner * n.value else None


@dataclass(frozen=True, eq=False)
class Access:
    """A read or write of `memory[offset]`, made only where every guard is at least 0."""

    memory: Memory
    offset: Index
    guards: tuple[Index, ...] = ()
    fill: float = 0
    """What a read gives where a guard fails."""

    def axes(self) -> set[Axis]:
        return self.offset.axes() | self.guarded_axes()

    def guarded_axes(self) -> set[Axis]:
        return {axis for guard in self.guards for axis in guard.axes()}

    def step(self, axis: Axis) -> int | None:
        """How many elements apart neighbours along an axis are, if that is a known constant."""
        return None if axis in self.offset.irregular_axes() else self.offset[axis]

    def reach(self, axis: Axis) -> int:
        """`step`, with a large number of its own standing in for each run-time stride."""
        return _reach(self.offset, axis)

    def is_flat(self, outer: Axis, inner: Axis) -> bool:
        """Whether the access sees two axes as a single longer one."""
        if {outer, inner} & {*self.offset.computed_axes(), *self.guarded_axes()}:
            return False
        if not all(read.is_flat(outer, inner) for read in self.offset.reads()):
            return False
        return self.offset.slope(outer) == self.offset.slope(inner) * dim_of(inner.extent)


def _reach(index: Index, axis: Axis) -> int:
    """Strides with bounds are in the order of those, and the others in the order of their axes."""
    products = [(c, part) for c, part in index.parts[::-1] if isinstance(part, Product)]
    total = index[axis]
    for i, (c, part) in enumerate(products, 1):
        if own := _reach(part.index, axis):
            is_known = is_bounded(part.stride)
            total += c * own * (highest(dim_of(part.stride)) << 32 if is_known else 1 << 32 * i)
    return total


@dataclass(frozen=True)
class Use:
    """A tensor or a stage, indexed as the definition wrote it, wherever `conditions` hold."""

    name: str
    shape: tuple[Int, ...]
    indices: tuple[Term, ...]
    conditions: tuple[Term, ...]
