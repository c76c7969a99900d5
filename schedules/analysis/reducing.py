"""The two ways to translate an operator's reductions: along one shared row, or each as a loop."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tvm import ir, tirx

from tilewright.ops.base.reducing import neutral
from tilewright.schedules.analysis.access import Axis, Loop, Term
from tilewright.schedules.analysis.computation import Reduction, Scan
from tilewright.schedules.analysis.extents import dim_of, is_extent, most, same
from tilewright.schedules.analysis.indices import cast, constant, interval, is_position
from tilewright.schedules.analysis.inline import NAMES, Inliner, Scope, simplified, static
from tilewright.schedules.analysis.recursion import Recursive, each
from tilewright.schedules.analysis.supported import NUMBERS
from tilewright.schedules.analysis.tensors import BoundTensor

_SCANS = {
    "le": Scan(is_exclusive=False, is_reversed=False),
    "lt": Scan(is_exclusive=True, is_reversed=False),
    "ge": Scan(is_exclusive=False, is_reversed=True),
    "gt": Scan(is_exclusive=True, is_reversed=True),
}
"""By how the reduction's axis must compare with the stage's."""
_MIRRORED = {"le": "ge", "lt": "gt", "ge": "le", "gt": "lt"}


_ON_TRUTHS = {"or": "max", "and": "min"}
"""What those are on 0 and 1."""


class Irregular(Exception):
    """The reductions do not have the form that `RowInliner` gives them."""


class RowInliner(Inliner):
    """Each reduction is a sum, a product, a maximum or a minimum, and all run along one row."""

    def __init__(
        self,
        tensors: Mapping[str, BoundTensor],
        index_dtype: str,
        splits: Mapping[int, int],
        has_weights: bool,
    ) -> None:
        super().__init__(tensors, index_dtype, splits)
        self._has_weights = has_weights
        self.reductions: list[Reduction] = []
        """Each after those whose totals it uses."""
        self.row: tuple[Axis, ...] | None = None
        self.scan: Scan | None = None

    def _reduce(self, reduction: tirx.Reduce, known: Scope) -> Recursive[Term]:
        op, number, loops = combiner_of(reduction), reduction.value_index, reduction.axis
        body, condition = reduction.source[number], _condition(reduction)
        extents = [static(simplified(loop.dom.extent, known)) for loop in loops]
        if self.scan or not loops or not all(is_extent(n) and most(n) > 0 for n in extents):
            raise Irregular
        starts = (simplified(loop.dom.min, known) for loop in loops)
        enclosing = {axis for expr in (body, *starts) for axis in _axes_of(expr, known)}
        if self.row is None and (running := _scan(reduction, known, enclosing)):
            (self.row, self.scan), condition = running, None
        if condition is not None:
            enclosing |= _axes_of(condition, known)
        if self.row is None:
            own = [Axis(loop.var.name, n) for loop, n in zip(loops, extents, strict=True)]
            self.row = self._row(own, enclosing)
        is_alike = [*map(dim_of, extents)] == [dim_of(axis.extent) for axis in self.row]
        if not is_alike or enclosing & {*self.row}:
            raise Irregular
        scope = yield self._positions(loops, self.row, known)
        where = [] if condition is None else [(yield self._term(condition, scope))]
        with self._under(*where):
            source = yield self._term(body, scope)
        start = yield self._term(_initial(reduction)[number], known)
        if op in _ON_TRUTHS:
            digits = cast(source, "uint8"), cast(start, "uint8")
            return cast(self._total(_ON_TRUTHS[op], *digits, where), "bool")
        return self._total(op, source, start, where)

    def _total(self, op: str, source: Term, start: Term, where: Sequence[Term]) -> Term:
        dtype, nothing = source.dtype, neutral(op, source.dtype)
        if where:
            source = Term("select", dtype, (*where, source, constant(nothing, dtype)))
        if source.op == "read" and start.op == "const":
            source = _without_losing_fill(op, source, start.value)
        total = Term("total", dtype)
        self.reductions.append(Reduction(op, source, total))
        # te.max, for one, starts from the lowest finite float.
        is_neutral = start.op == "const" and start.value == nothing
        return total if is_neutral else Term(op, dtype, (total, start))

    def _row(self, own: Sequence[Axis], enclosing: Collection[Axis]) -> tuple[Axis, ...]:
        """The store's own axes, if it has some of these extents along which the total is the same,
        as a softmax's has. A row's elements then share one total."""
        free = [] if self._has_weights else [a for a in self._store_axes if a not in enclosing]
        row = []
        for axis in own:
            alike = [a for a in free if same(a.extent, axis.extent) and not same(a.extent, 1)]
            row.append(max(alike, key=lambda a: a.name == axis.name, default=axis))
            free = [a for a in free if a is not row[-1]]
        is_shared = all(same(axis.extent, 1) or axis not in own for axis in row)
        return tuple(row if is_shared else own)


class LoopInliner(Inliner):
    """Each reduction is a `Loop` within the formula, which can hold any of TE's."""

    def _reduce(self, reduction: tirx.Reduce, known: Scope) -> Recursive[Term]:
        loops, combiner = reduction.axis, reduction.combiner
        lengths = [simplified(loop.dom.extent, known) for loop in loops]
        extents = yield each(self._term(length, known) for length in lengths)
        axes, where = [], []
        for loop, length, extent in zip(loops, lengths, extents, strict=True):
            if not is_position(extent) or extent.axes():
                # Lanes may differ in their extents, and the loop runs to the longest.
                axes.append(Axis(loop.var.name, max(interval(extent)[1], 0)))
                where.append(
                    Term("lt", "bool", (Term("axis", extent.dtype, value=axes[-1]), extent))
                )
            else:
                axes.append(Axis(loop.var.name, static(length)))
        scope = yield self._positions(loops, axes, known)
        if (condition := _condition(reduction)) is not None:
            with self._under(*where):
                where.append((yield self._term(condition, scope)))
        initial = yield each(self._term(value, known) for value in _initial(reduction))
        accumulators = tuple(Term("accumulator", str(x.ty.dtype)) for x in reduction.source)
        with self._under(*where):
            sources = yield each(self._term(source, scope) for source in reduction.source)
            variables = zip([*combiner.lhs, *combiner.rhs], [*accumulators, *sources], strict=True)
            operands = known | dict(variables)
            updated = yield each(self._term(result, operands) for result in combiner.result)
        for holds in where:
            pairs = zip(updated, accumulators, strict=True)
            updated = [Term("select", old.dtype, (holds, new, old)) for new, old in pairs]
        initial = [cast(x, old.dtype) for x, old in zip(initial, accumulators, strict=True)]
        loop = Term("loop", "bool", (*extents, *initial, *updated), Loop(tuple(axes), accumulators))
        return Term("result", str(reduction.ty.dtype), (loop,), reduction.value_index)


def _axes_of(expr: ir.Expr, known: Scope) -> set[Axis]:
    used = (known[v] for v in tirx.analysis.undefined_vars(expr) if v in known)
    return {axis for term in used for axis in term.axes()}


def _condition(reduction: tirx.Reduce) -> ir.Expr | None:
    is_whole = isinstance(reduction.condition, tirx.IntImm) and reduction.condition.value
    return None if is_whole else reduction.condition


def _initial(reduction: tirx.Reduce) -> Sequence[ir.Expr]:
    return reduction.init if len(reduction.init) else reduction.combiner.identity_element


def is_plain(reduction: tirx.Reduce, initial: float) -> bool:
    """Whether it has one float result, which starts from `initial`, over whole axes from 0."""
    start, *others = _initial(reduction)
    is_whole = all(str(static(loop.dom.min)) == "0" for loop in reduction.axis)
    is_expected = isinstance(start, tirx.FloatImm) and start.value == initial
    return is_whole and is_expected and not others and _condition(reduction) is None


def combiner_of(reduction: tirx.Reduce) -> str:
    """Of the result that is wanted, which must be independent of any others."""
    combiner, number = reduction.combiner, reduction.value_index
    result = combiner.result[number]
    is_number = str(result.ty.dtype) in NUMBERS
    op = NAMES.get(type(result), "")
    if op not in (("add", "mul", "max", "min") if is_number else _ON_TRUTHS):
        raise Irregular
    if {result.a, result.b} != {combiner.lhs[number], combiner.rhs[number]}:
        raise Irregular
    return op


def _without_losing_fill(op: str, read: Term, start: float) -> Term:
    """Padding that cannot beat a maximum's initial value may as well be the lowest of all."""
    if op != "max" or not read.value.guards or not read.value.fill <= start:
        return read
    return replace(read, value=replace(read.value, fill=neutral(op, read.dtype)))


def _scan(
    reduction: tirx.Reduce, known: Scope, enclosing: Collection[Axis]
) -> tuple[tuple[Axis], Scan] | None:
    """The axis and direction of a reduction over the positions up to one of the stage's own.

    What is reduced must not depend on that position, so each total follows from the one before.
    """
    condition, (loop, *others) = reduction.condition, reduction.axis
    op = NAMES.get(type(condition))
    if op in _SCANS and not others and static(loop.dom.min) == 0:
        sides = (condition.a, condition.b, op), (condition.b, condition.a, _MIRRORED[op])
        for term, bound, comparison in sides:
            own = known.get(bound) if isinstance(bound, ir.Var) and term.same_as(loop.var) else None
            is_free = own and own.op == "axis" and own.value not in enclosing
            if own and is_free and same(own.value.extent, static(loop.dom.extent)):
                return (own.value,), _SCANS[comparison]
    return None
