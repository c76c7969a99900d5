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
        if clamped := _clamped(term):
            return dialect.narrow(nest, value(clamped[0]), *clamped[1:], dtype)
        if fused := _fusable(term):
            operands = [value(arg) for arg in fused]
            lanes = max(map(lane_count, operands))
            return dialect.multiply_add(*(broadcast(operand, lanes) for operand in operands))
        args = [value(arg) for arg in term.args]
        if term.op == "cast":
            return dialect.cast(args[0], dtype)
        lanes = max(map(lane_count, args))
        if term.op == "select" and lane_count(args[0]) == 1:
            return dialect.choose(args[0], broadcast(args[1], lanes), broadcast(args[2], lanes))
        return dialect.operate(nest, term.op, dtype, [broadcast(arg, lanes) for arg in args])

    # An element that is only moved keeps its bits, whatever type arithmetic would be done in.
    return leaf(formula) if formula.op == "read" else value(formula)


def _fusable(term: Term) -> tuple[Term, ...]:
    """a, b and c, if this is `a * b + c` in floats."""
    if term.op == "add" and term.dtype.startswith("float"):
        for product, addend in term.args, term.args[::-1]:
            if product.op == "mul":
                return (*product.args, addend)
    return ()


def _clamped(term: Term) -> tuple[Term, int, int, int] | None:
    """x, offset, low and high, if this is `min(max(x + offset, low), high)` cast to 8 bits."""
    if term.op != "cast" or term.dtype not in ("int8", "uint8") or term.args[0].dtype != "int32":
        return None
    inner, constants = term.args[0], {}
    for op in "min", "max", "add":
        if inner.op == op and inner.args[1].op == "const":
            inner, constants[op] = inner.args[0], inner.args[1].value
    if "min" not in constants or "max" not in constants:
        return None
    return inner, constants.get("add", 0), constants["max"], constants["min"]
