"""Simplifies a formula where its axes are known to lie in some ranges."""

from collections.abc import Mapping

from tilewright.schedules.analysis.access import Axis, Index, Range, Term


def settled(formula: Term, ranges: Mapping[Axis, Range]) -> Term:
    """Decides each minimum and maximum of positions that the ranges can, as a divisor has."""

    def rule(term: Term) -> Term:
        if term.op in ("min", "max") and term.dtype in ("int32", "int64"):
            low, high = (Index.of(term.args[0]) + Index.of(term.args[1]) * -1).range(ranges)
            if low >= 0 or high <= 0:
                return term.args[(low >= 0) == (term.op == "min")]
        return term

    return formula.rewritten(rule)
