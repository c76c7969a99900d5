"""Reduces a tile of rows, on any target.

```text
for each pass (a set of independent reductions):
    acc[reduction, group of rows, chain] = the neutral element
    for each iteration along the row:
        acc = op(acc, formula(input, earlier totals))       # the last may keep a value
    totals = the chains, the lanes and any other work-items' shares, combined
if each element has a result:
    for each iteration along the row:  output = formula(input or kept value, totals)
else:
    output = formula(totals)
```
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from tvm import ir

from tilewright.artifact.dtypes import is_float
from tilewright.ops.base.reducing import neutral
from tilewright.schedules.analysis import Accumulation, Axis, Int, Memory, Reduction, Term
from tilewright.schedules.analysis.rows import Rows, per_row
from tilewright.schedules.builder.backend import broadcast, element_type, lane_count
from tilewright.schedules.builder.epilogue import positions
from tilewright.schedules.builder.formula import evaluate
from tilewright.schedules.builder.integers import Condition, ceil_divide, power_of_two
from tilewright.schedules.builder.ir_builder import IRBuilder, Register, values_of
from tilewright.schedules.builder.loops import Origin
from tilewright.schedules.builder.patch import Point
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.stencil import reduction_loops
from tilewright.schedules.builder.transfer import Writer
from tilewright.schedules.builder.vectors import reduce_lanes

Iteration = tuple[Origin, Int, Sequence[Register]]
"""A place along the row, how many of its positions came before, and its accumulators."""


class VectorShape(NamedTuple):
    """A vector holds `along` positions of each of `across` rows. Both are powers of two."""

    along: int
    across: int


class _Vector(NamedTuple):
    """Spare lanes repeat other lanes' elements, so that all they compute and look up is valid."""

    step: int
    group: int
    points: list[Point]
    own: list[Point | None]
    """`points`, with None for each that is a repeat."""


@dataclass
class RowReducer(ABC):
    """A tile's rows lie along `rows.outer[-1]`, in groups that each share their vectors.

    Each group has `chains` independent accumulators. What follows from the totals alone is
    computed with a row in each lane.
    """

    ib: IRBuilder
    rows: Rows
    origin: Origin
    shape: VectorShape
    chains: int = 1

    def __post_init__(self) -> None:
        self._count = self.origin[self.rows.outer[-1]].size
        self._groups = ceil_divide(self._count, self.shape.across)
        self._width = min(self.shape.along * self.shape.across, power_of_two(self._count))
        self._totals: list[dict[Term, ir.Expr]] = [{} for _ in range(0, self._count, self._width)]
        self._kept: Memory | None = None

    @abstractmethod
    def iterations(
        self, reduction: Reduction | None, registers: Sequence[Register]
    ) -> Iterator[Iteration]:
        """Loops along the row, or this reducer's share of it, to reduce it or to store it."""

    @abstractmethod
    def allocate_kept(self, dtype: str, per_position: int) -> Memory | None:
        """Memory to keep so many values of each position in, if that is worth it."""

    def all_reduce(self, reduction: Reduction, total: ir.Expr) -> ir.Expr:
        """The totals of whole rows, given those of this reducer's share."""
        return total

    def stores_totals(self) -> Condition:
        return True

    def loops(
        self, reduction: Reduction | None, axes: Sequence[Axis], registers: Sequence[Register]
    ) -> Iterator[tuple[Origin, Sequence[Register]]]:
        """Loops over `axes` an iteration at a time. A long sum of floats is made in parts."""
        is_sum = reduction is not None and reduction.op == "add"
        kind, dtype = ("sum", reduction.total.dtype) if reduction and is_sum else ("max", "")
        accumulation = Accumulation(kind, dtype, tuple(axes), ())
        step = self.shape.along * self.chains
        return reduction_loops(self.ib, accumulation, axes, step, registers)

    def combine(self, reduction: Reduction, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """A softmax gains nothing from telling denormals apart, but an arg-max must."""
        ib, stage = self.ib, self.rows.stage
        if not stage.is_exact and is_float(stage.output.memory.dtype):
            return ib.bind(ib.backend.accumulate(ib, reduction.op, a, b))
        return ib.bind(ib.backend.operate(ib, reduction.op, element_type(a), [a, b]))

    def run(self) -> None:
        if self.rows.kept and self.rows.is_elementwise:
            dtype = self.ib.backend.arithmetic_type(self.rows.kept.dtype)
            self._kept = self.allocate_kept(dtype, self._groups * self.shape.across)
        for reductions in self.rows.passes:
            self._reduce(reductions)
        if self.rows.is_elementwise:
            self._store_elements()
        else:
            self._store_totals()

    def _reduce(self, reductions: Sequence[Reduction]) -> None:
        ib, (along, across), op = self.ib, self.shape, reductions[0].op
        dtype = ib.backend.arithmetic_type(reductions[0].total.dtype)
        count = len(reductions) * self._groups * self.chains
        registers = ib.accumulators(count, dtype, along * across, neutral(op, dtype))

        def chains(among: Sequence[Register], reduction: int, group: int) -> Sequence[Register]:
            return among[(reduction * self._groups + group) * self.chains :][: self.chains]

        known = self._per_group([reduction.source for reduction in reductions])
        for origin, position, accumulators in self.iterations(reductions[0], registers):
            site, vectors = self._site(origin)
            for vector in vectors:
                values, kept = dict(known[vector.group]), self.rows.kept
                if self._kept and kept and self.rows.stage.reductions[-1] in reductions:
                    value = values[kept] = self._evaluate(site, vector.points, kept, values)
                    slot, value = self._slot(position, vector), broadcast(value, along * across)
                    ib.store(self._kept, slot, value)
                for i, reduction in enumerate(reductions):
                    register = chains(accumulators, i, vector.group)[vector.step]
                    register.set(self._accumulate(site, vector, reduction, values, register.get()))
        for i, reduction in enumerate(reductions):
            self._combine_chains(
                reduction, [chains(registers, i, group) for group in range(self._groups)]
            )

    def _accumulate(
        self,
        site: Site,
        vector: _Vector,
        reduction: Reduction,
        known: Mapping[Term, ir.Expr],
        old: ir.Expr,
    ) -> ir.Expr:
        formula = Term(reduction.op, reduction.total.dtype, (reduction.total, reduction.source))
        new = self._evaluate(site, vector.points, formula, {**known, reduction.total: old})
        if reduction.op in ("max", "min"):
            return new
        # A row's repeats count for nothing, but a position's would count twice.
        counts = [vector.own[i - i % self.shape.across] for i in range(len(vector.own))]
        return self.ib.pick([(old if p is None else new, i) for i, p in enumerate(counts)])

    def _combine_chains(self, reduction: Reduction, groups: Sequence[Sequence[Register]]) -> None:
        """Combines each row's accumulators into one lane."""
        ib, across = self.ib, self.shape.across
        vectors = [
            reduce(lambda a, b: self.combine(reduction, a, b), values_of(chains))
            for chains in groups
        ]
        if across == 1:
            spare = power_of_two(len(vectors)) - len(vectors)
            lanes = reduce_lanes(ib, vectors + vectors[-1:] * spare, reduction.op)
        else:
            halved = [self._halved(reduction, vector) for vector in vectors]
            lanes = [(vector, lane) for vector in halved for lane in range(across)]
        for i, totals in enumerate(self._totals):
            places = range(i * self._width, (i + 1) * self._width)
            total = ib.pick([lanes[min(place, len(lanes) - 1)] for place in places])
            totals[reduction.total] = self.all_reduce(reduction, total)

    def _halved(self, reduction: Reduction, vector: ir.Expr) -> ir.Expr:
        while (half := lane_count(vector) // 2) >= self.shape.across:
            parts = ([(vector, start + i) for i in range(half)] for start in (0, half))
            vector = self.combine(reduction, *map(self.ib.pick, parts))
        return vector

    def _store_elements(self) -> None:
        ib, stage, kept = self.ib, self.rows.stage, self.rows.kept
        known = self._per_group([stage.value])
        for origin, position, _ in self.iterations(None, []):
            (site, vectors), writer = self._site(origin), Writer(ib)
            for vector in vectors:
                values = dict(known[vector.group])
                if self._kept and kept:
                    slot, lanes = self._slot(position, vector), len(vector.points)
                    values[kept] = ib.load(self._kept, slot, lanes)
                value = self._evaluate(site, vector.points, stage.value, values)
                writer.write(site.elements(stage.output, vector.own), value)
            writer.flush()

    def _store_totals(self) -> None:
        ib, stage, axis = self.ib, self.rows.stage, self.rows.outer[-1]
        with ib.when(self.stores_totals()):
            site, writer = Site(ib, self.origin), Writer(ib)
            for i, totals in enumerate(self._totals):
                places = range(i * self._width, (i + 1) * self._width)
                points: list[Point] = [{axis: min(place, self._count - 1)} for place in places]
                value = self._evaluate(site, points, stage.value, totals)
                own = points[: self._count - places.start]
                writer.write(site.elements(stage.output, own), value)
            writer.flush()

    def _per_group(self, formulas: Sequence[Term]) -> list[dict[Term, ir.Expr]]:
        """For each group, what the formulas need of the totals, in the lanes of its vectors."""
        ib, (along, across), site = self.ib, self.shape, Site(self.ib, self.origin)
        terms = [term for formula in formulas for term in per_row(formula)]
        values = [
            t | {term: self._evaluate(site, [], term, t) for term in terms} for t in self._totals
        ]
        known = []
        for group in range(self._groups):
            i, first = divmod(group * across, self._width)
            lanes = [first + row for row in range(across)] * along
            known.append({t: ib.pick([(v, lane) for lane in lanes]) for t, v in values[i].items()})
        return known

    def _site(self, origin: Origin) -> tuple[Site, list[_Vector]]:
        """An iteration's vectors. One that would pass the row's end starts earlier instead.

        A run-time row may be shorter than a vector, so there its last position is repeated.
        """
        (along, across), outer, inner = self.shape, self.rows.outer[-1], self.rows.row[-1]
        site, length, vectors = Site(self.ib, {**self.origin, **origin}), origin[inner].size, []
        for step, start in enumerate(range(0, length, along)):
            first = min(start, length - along) if inner.is_fixed else start
            for group in range(self._groups):
                rows = range(group * across, (group + 1) * across)
                pairs = [(first + i, row) for i in range(along) for row in rows]
                points: list[Point] = [
                    {inner: min(i, length - 1), outer: min(r, self._count - 1)} for i, r in pairs
                ]
                is_own = [start <= i < length and row < self._count for i, row in pairs]
                own = [
                    point if keeps else None for point, keeps in zip(points, is_own, strict=True)
                ]
                vectors.append(_Vector(step, group, points, own))
        if self.rows.is_contiguous and across > 1:
            block = [point for vector in vectors for point in vector.points]
            site.reader(self.rows.source).preload(site.elements(self.rows.source, block))
        return site, vectors

    def _slot(self, position: Int, vector: _Vector) -> ir.Expr:
        along, across = self.shape
        within = (vector.step * self._groups + vector.group) * along * across
        return self.ib.index(position * (self._groups * across) + within)

    def _evaluate(
        self, site: Site, points: Sequence[Point], formula: Term, known: Mapping[Term, ir.Expr]
    ) -> ir.Expr:
        places = {
            term: positions(site, term.args[0].value, points, term.dtype)
            for term in formula.nodes()
            if term.op == "cast" and term.args[0].op == "axis"
        }

        def leaf(term: Term) -> ir.Expr:
            if term.op == "axis":
                return positions(site, term.value, points, term.dtype)
            return site.read(term.value, points)

        return evaluate(self.ib, formula, leaf, {**known, **places})
