"""Simplifies a formula where its axes are known to lie in some ranges."""

from collections.abc import Mapping
from dataclasses import replace

from tilewright.schedules.analysis.access import Axis, Index, Range, Term


def settled(formula: Term, ranges: Mapping[Axis, Range]) -> Term:
    """Decides each minimum and maximum of positions that the ranges can, as a divisor has."""
    new: dict[Term, Term] = {}
    for term in formula.nodes():
        args = tuple(new[arg] for arg in term.args)
        new[term] = term if args == term.args else replace(term, args=args)
        if term.op in ("min", "max") and term.dtype in ("int32", "int64"):
            low, high = (Index.of(args[0]) + Index.of(args[1]) * -1).range(ranges)
            if low >= 0 or high <= 0:
                new[term] = args[(low >= 0) == (term.op == "min")]
    return new[formula]
