"""Recognises a mean that is weighted by the softmax of dot products, and gives its axes roles."""

from collections.abc import Mapping
from math import inf

from tvm import ir, tirx

from tilewright.ir.fields import FLOATS, HALVES, MAX_FLOAT
from tilewright.ops.attention import softmax_power
from tilewright.schedules.analysis.access import Access, Axis, Index, Term
from tilewright.schedules.analysis.computation import Computation, Reduction, SoftmaxMean, Stage
from tilewright.schedules.analysis.indices import guards_of, is_guard
from tilewright.schedules.analysis.inline import Inliner, Scope, static
from tilewright.schedules.analysis.recursion import Recursive
from tilewright.schedules.analysis.reducing import Irregular, combiner_of, is_plain
from tilewright.schedules.analysis.tensors import BoundTensor

MAX_GROUP = 8
"""The most rows that are taken for heads which share their keys, where there is one query."""


class AttentionInliner(Inliner):
    """Reductions along one of TE's axes share an `Axis`, and so share the stages that they read."""

    def __init__(self, tensors: Mapping[str, BoundTensor], index_dtype: str) -> None:
        super().__init__(tensors, index_dtype, {})
        self._axes: dict[ir.Var, Axis] = {}
        self._reductions: list[tuple[Axis, Reduction]] = []

    def _reduce(self, reduction: tirx.Reduce, known: Scope) -> Recursive[Term]:
        op, (loop, *others) = combiner_of(reduction), reduction.axis or [None]
        if loop is None or others or not is_plain(reduction, 0 if op == "add" else -MAX_FLOAT):
            raise Irregular
        axis = self._axes.setdefault(loop.var, Axis(loop.var.name, static(loop.dom.extent)))
        terms = (known.get(v) for v in tirx.analysis.undefined_vars(reduction.source[0]))
        _require(not any(term and axis in term.axes() for term in terms))
        scope = yield self._positions([loop], [axis], known)
        source = yield self._term(reduction.source[0], scope)
        self._reductions.append((axis, Reduction(op, source, Term("total", source.dtype))))
        return self._reductions[-1][1].total

    def softmax_mean(self, value: Term) -> SoftmaxMean:
        """Of the store's formula. Raises `Irregular` for any other reductions."""
        if [reduction.op for _, reduction in self._reductions] != ["add", "max", "add", "add"]:
            raise Irregular
        (depth, *along), (dot, highest, *sums) = zip(*self._reductions, strict=True)
        total, weighted = sorted(sums, key=lambda reduction: len(reduction.source.nodes()))
        keys, power, dtype = along[0], _uncast(total.source), dot.total.dtype
        q, k = _factors(dot.source)
        share, v = _factors(_uncast(weighted.source))
        excess, x = Term("total", "float32"), ir.Var("excess", "float32")
        formula = self.term(softmax_power(x, dtype), {x: excess})
        difference = Term("sub", "float32", (highest.source, highest.total))
        _require(
            set(along) == {keys} != {depth} and isinstance(depth.extent, int),
            total.total.dtype == weighted.total.dtype == "float32",
            share is power and _is_alike(formula, power, excess, difference),
            q.op == k.op == v.op == "read",
            {dot.total, highest.total}.isdisjoint(value.nodes()),
        )
        score, guards = _without_guards(highest.source)
        reads: list[Access] = [q.value, k.value, v.value, *score.leaves("read")]
        _require(
            keys not in q.value.axes() and not score.leaves("axis") and not score.leaves("gather"),
            not any(read.guards or any(read.offset.reads()) for read in reads),
            all(read.memory.dtype in FLOATS for read in reads[:3]),
            all(abs(guard[keys]) == 1 and not any(guard.irregular_axes()) for guard in guards),
        )
        totals = dot.total, excess, total.total, weighted.total
        return SoftmaxMean(depth, keys, q.value, k.value, v.value, score, guards, formula, *totals)


def _require(*conditions: bool) -> None:
    if not all(conditions):
        raise Irregular


def _uncast(term: Term) -> Term:
    """Without a widening, which changes no value."""
    is_widening = (term.op, term.dtype) == ("cast", "float32") and term.args[0].dtype in HALVES
    return term.args[0] if is_widening else term


def _factors(product: Term) -> list[Term]:
    _require(product.op == "mul")
    return [_uncast(factor) for factor in product.args]


def _is_alike(pattern: Term, term: Term, leaf: Term, meaning: Term) -> bool:
    """Whether `term` is `pattern` with an operation like `meaning` in place of `leaf`."""
    if pattern is leaf:
        return (term.op, term.args) == (meaning.op, meaning.args)
    own, other = ((t.op, t.dtype, t.value, len(t.args)) for t in (pattern, term))
    pairs = zip(pattern.args, term.args, strict=False)
    return own == other and all(_is_alike(a, b, leaf, meaning) for a, b in pairs)


def _without_guards(score: Term) -> tuple[Term, tuple[Index, ...]]:
    """Takes off a choice of -∞ by position."""
    if score.op == "select" and score.args[2].op == "const" and score.args[2].value == -inf:
        condition = score.args[0]
        if is_guard(condition) and not condition.leaves("read"):
            return score.args[1], tuple(guards_of(condition))
    return score, ()


class Attention:
    """The axes of a stage that has a `SoftmaxMean`, by role. One that it lacks has extent 1.

    | Role | Along it |
    |---|---|
    | `columns` | The scores stay the same |
    | `queries` | Keys and values stay the same |
    | `group` | So do the keys that are hidden. Its extent is known |
    | `outer` | Anything may change |
    """

    def __init__(self, stage: Stage, mean: SoftmaxMean) -> None:
        self.stage, self.mean = stage, mean
        guarded = {axis for guard in mean.guards for axis in guard.axes()}
        scored = mean.q.axes() | mean.k.axes() | mean.score.axes() | guarded
        free = [a for a in stage.axes if a not in scored and a.is_fixed]
        self.columns = free[-1] if free else Axis("column", 1)
        rows = [a for a in stage.axes if a in scored - mean.k.axes() - mean.v.axes()]
        alike = [a for a in rows if a not in guarded and a.is_fixed]
        is_one_query = len(rows) == 1 and rows == alike and rows[0].extent <= MAX_GROUP
        self.queries = rows[-1] if rows and not is_one_query else Axis("m", 1)
        self.group = next((a for a in alike[::-1] if a is not self.queries), Axis("group", 1))
        self.outer = [a for a in stage.axes if a not in (self.group, self.queries, self.columns)]

    @classmethod
    def of(cls, computation: Computation) -> "Attention | None":
        stage = computation.stages[0]
        return cls(stage, stage.softmax_mean) if stage.softmax_mean else None
