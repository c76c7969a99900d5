"""Turns a formula back into TIR, on scalars or on vectors."""

from collections.abc import Callable, Mapping

from tvm import ir, tirx

from tilewright.schedules.analysis.access import Axis, Int, Term
from tilewright.schedules.analysis.inline import BINARY, UNARY
from tilewright.schedules.tiles.dialect import broadcast, lane_count
from tilewright.schedules.tiles.nest import Nest


def scalar(term: Term, dtype: str, position: Callable[[Axis], Int] | None = None) -> ir.Expr:
    """An integer formula or condition, as one expression computed in `dtype`."""
    if term.op == "variable":
        return term.value
    if term.op == "const":
        return tirx.const(term.value, "bool" if term.dtype == "bool" else dtype)
    if term.op == "axis" and position:
        return tirx.const(0, dtype) + position(term.value)
    args = [scalar(arg, dtype, position) for arg in term.args]
    if term.op == "cast":
        return args[0].astype(dtype)
    return (BINARY | UNARY | {"select": tirx.Select})[term.op](*args)


def evaluate(
    nest: Nest, formula: Term, leaf: Callable[[Term], ir.Expr], known: Mapping[Term, ir.Expr]
) -> ir.Expr:
    """A formula on vectors. `leaf` gives reads and axes. What every lane shares stays scalar."""
    dialect, values = nest.dialect, dict(known)

    def value(term: Term) -> ir.Expr:
        if term not in values:
            result = compute(term, dialect.arithmetic_type(term.dtype))
            # Conditions and constants stay in place, where a dialect can see what they are.
            in_place = term.dtype == "bool" or term.op == "const"
            values[term] = result if in_place else nest.bind(result)
        return values[term]

    def compute(term: Term, dtype: str) -> ir.Expr:
        if term.op == "const":
            return dialect.constant(term.value, dtype)
        if not term.args:
            return dialect.cast(term.value if term.op == "variable" else leaf(term), dtype)
        args = [value(arg) for arg in term.args]
        if term.op == "cast":
            return dialect.cast(args[0], dtype)
        lanes = max(map(lane_count, args))
        if term.op == "select" and lane_count(args[0]) == 1:
            return dialect.choose(args[0], broadcast(args[1], lanes), broadcast(args[2], lanes))
        return dialect.operate(nest, term.op, dtype, [broadcast(arg, lanes) for arg in args])

    # An element that is only moved keeps its bits, whatever type arithmetic would be done in.
    return leaf(formula) if formula.op == "read" else value(formula)
