"""Computes in float16 what a definition widens to float32, wherever that gives the same bits.

float32 has over twice float16's digits, so one sum, difference, product, quotient or root of
float16 rounds alike whether or not it was first rounded to float32. And rounding keeps order, so it
can come before a minimum, a maximum or a choice.
"""

from dataclasses import replace

import numpy as np

from tilewright.schedules.analysis.access import Term
from tilewright.schedules.analysis.computation import Computation, Stage
from tilewright.schedules.analysis.indices import COMPARISONS

_ROUNDING = {
    **{op: op for op in ("add", "sub", "mul", "div", "sqrt")},
    **{"exact_sum": "add", "exact_difference": "sub", "exact_product": "mul"},
}
_SELECTING = ("min", "max", "fabs", "select")


def with_half_operations(computation: Computation) -> Computation:
    """For a target that has float16 arithmetic."""
    stages = {id(s): _narrowed(s) for s in (*computation.stages, computation.unmerged)}
    return replace(
        computation,
        stages=tuple(stages[id(stage)] for stage in computation.stages),
        unmerged=stages[id(computation.unmerged)],
    )


def _narrowed(stage: Stage) -> Stage:
    if stage.reductions and not stage.accumulation:
        return stage  # its formulas share terms, which must stay the same objects
    halves: dict[Term, Term] = {}
    """For each float32 term that float16 can compute, what rounding it gives."""
    exact: set[Term] = set()
    """Those of them that rounding leaves as they are."""

    def half(term: Term) -> Term:
        if term.dtype == "bool":
            return term
        return halves.get(term) or Term("cast", "float16", (term,))

    def rule(term: Term) -> Term:
        numbers = [arg for arg in term.args if arg.dtype != "bool"]
        are_exact = exact.issuperset(numbers)
        if (term.op, term.dtype) == ("cast", "float16"):
            return halves.get(term.args[0], term)
        if term.op in COMPARISONS and numbers and are_exact:
            return replace(term, args=tuple(map(half, term.args)))
        if term.dtype != "float32":
            return term
        if term.op == "const":
            with np.errstate(over="ignore"):
                halves[term] = Term("const", "float16", value=float(np.float16(term.value)))
            exact.update([term] * (halves[term].value == term.value))
        elif term.op == "cast" and term.args[0].dtype == "float16":
            halves[term] = term.args[0]
            exact.add(term)
        elif term.op in _SELECTING and any(arg in halves for arg in numbers):
            halves[term] = Term(term.op, "float16", tuple(map(half, term.args)))
            exact.update([term] * are_exact)
        elif term.op in _ROUNDING and are_exact:
            result = Term(_ROUNDING[term.op], "float16", tuple(_unfused(half(a)) for a in numbers))
            halves[term] = _unfused(result)
        return term

    return replace(stage, value=stage.value.rewritten(rule))


def _unfused(term: Term) -> Term:
    """A conversion kept a product out of a fused multiply-add, so a mark must."""
    return Term("rounded", term.dtype, (term,)) if term.op == "mul" else term
