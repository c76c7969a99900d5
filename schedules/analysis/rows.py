"""Sees reductions as a few passes over each row of a tensor."""

from collections import defaultdict
from collections.abc import Iterable
from math import inf, prod

from tilewright.artifact.dtypes import is_float
from tilewright.schedules.analysis.access import Axis, Term
from tilewright.schedules.analysis.computation import Computation, Reduction, Stage
from tilewright.schedules.analysis.extents import Int, typical

# A store and a load cost about as much as this many operations.
MAX_REPEATED_OPERATIONS = 4


class Rows:
    """`outer` tells rows apart and `row` runs along one. Each ends with its densest axis.

    A role that the stage has no axis for gets one of extent 1.
    """

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.source = stage.reductions[0].source.leaves("read")[0]
        self.outer = self._by_density(axis for axis in stage.axes if axis not in stage.row)
        self.row = self._by_density(stage.row)
        self.extent: Int = prod(axis.extent for axis in self.row)
        self.length, self.count = typical(self.extent), typical(prod(a.extent for a in self.outer))
        """For rules: of a row, and of all the rows."""
        self.is_contiguous = self.source.step(self.row[-1]) == 1
        self.passes = _passes(stage.reductions)
        self.kept = _worth_keeping(stage)

    @classmethod
    def of(cls, computation: Computation) -> "Rows | None":
        stage = computation.stages[0]
        return cls(stage) if stage.reductions and stage.scan is None else None

    @classmethod
    def of_scan(cls, computation: Computation) -> "Rows | None":
        return cls(computation.stages[0]) if computation.stages[0].scan else None

    @property
    def is_elementwise(self) -> bool:
        """Whether each element has a result, rather than each row."""
        return self.row[-1] in self.stage.axes

    @property
    def is_sequential(self) -> bool:
        """Whether a scan must take its elements one by one, as an exact one of floats does."""
        return self.stage.is_exact and is_float(self.stage.reductions[0].total.dtype)

    def _by_density(self, axes: Iterable[Axis]) -> list[Axis]:
        order = sorted(axes, key=lambda axis: -(abs(self.source.reach(axis)) or inf))
        return order or [Axis("all", 1)]


def per_row(formula: Term) -> list[Term]:
    """The largest parts of a formula that follow from totals alone."""

    def is_per_row(term: Term) -> bool:
        ops = {node.op for node in term.nodes()}
        return (
            term.dtype != "bool" and "total" in ops and ops.isdisjoint(("read", "axis", "gather"))
        )

    return formula.largest(is_per_row)


def _passes(reductions: Iterable[Reduction]) -> list[list[Reduction]]:
    """Reductions of one kind share a pass, unless one needs the other's total."""
    depths: dict[Term, int] = {}
    passes = defaultdict(list)
    for reduction in reductions:
        depths[reduction.total] = 1 + max(depths.get(term, 0) for term in reduction.source.nodes())
        passes[depths[reduction.total], reduction.op, reduction.total.dtype].append(reduction)
    return [passes[key] for key in sorted(passes)]


def _worth_keeping(stage: Stage) -> Term | None:
    """The part of the last reduction's source that the result uses too, if it is costly."""

    def cost(term: Term) -> float:
        return sum(
            inf if node.op in ("look_up", "gather") else bool(node.args) for node in term.nodes()
        )

    reduced_terms = set(stage.reductions[-1].source.nodes())
    shared = [t for t in stage.value.largest(reduced_terms.__contains__) if t.leaves("read")]
    return next((term for term in shared if cost(term) > MAX_REPEATED_OPERATIONS), None)
