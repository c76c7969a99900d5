"""Takes sizes to TVM's expressions and back. `artifact.sizes` has their arithmetic."""

import operator
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tilewright.artifact.sizes import (
    FOREIGN,
    ON_DIMS,
    UNBOUNDED,
    Bounds,
    Dim,
    Symbolic,
    evaluated,
)
from tilewright.ir.context import holding

# C's division is only ever applied to values that have been checked not to be negative.
_FROM_TVM: dict[type, Callable[[Dim, Dim], Dim]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.Div: operator.floordiv,
    tirx.FloorDiv: operator.floordiv,
    tirx.Mod: operator.mod,
    tirx.FloorMod: operator.mod,
    tirx.Min: ON_DIMS["min"],
    tirx.Max: ON_DIMS["max"],
    tirx.EQ: ON_DIMS["=="],
    tirx.NE: ON_DIMS["!="],
    tirx.LT: ON_DIMS["<"],
    tirx.LE: ON_DIMS["<="],
    tirx.GT: ON_DIMS[">"],
    tirx.GE: ON_DIMS[">="],
    tirx.And: ON_DIMS["all"],
    tirx.Or: ON_DIMS["any"],
}
_TO_TVM: dict[str, Callable[[Any, Any], Any]] = {
    "//": operator.floordiv,
    "min": tirx.min,
    "max": tirx.max,
    "==": lambda a, b: tirx.convert(a).equal(b),
    "<": operator.lt,
    "<=": operator.le,
    "!=": lambda a, b: tirx.Not(tirx.convert(a).equal(b)),
    "all": lambda a, b: tirx.all(*(tirx.convert(x).astype("bool") for x in (a, b))),
    "any": lambda a, b: tirx.any(*(tirx.convert(x).astype("bool") for x in (a, b))),
}


_SIZE, _MAX_LINE = ir.SourceName("size"), 2**31 - 1


@cache
def size_variable(name: str, bounds: Bounds, dtype: str) -> ir.Var:
    """A variable has no field for bounds, so they are kept as the lines of its span."""
    return ir.Var(name, dtype, ir.Span(_SIZE, *(min(end, _MAX_LINE) for end in bounds), 0, 0))


def is_size(expr: ir.Expr) -> bool:
    """Whether `size_variable` made it."""
    return isinstance(expr, ir.Var) and bool(expr.span) and expr.span.source_name.same_as(_SIZE)


def as_dim(expr: int | ir.Expr, is_checked: bool = True) -> Dim:
    """A variable becomes the size of its name. Once checked, it is within its bounds."""
    if isinstance(expr, int | tirx.IntImm):
        return int(expr)
    if is_checked and is_size(expr):
        return Symbolic.named(str(expr.name), (expr.span.line, expr.span.end_line))
    if isinstance(expr, ir.Var):
        return Symbolic.named(str(expr.name), (0 if is_checked else -UNBOUNDED, UNBOUNDED))
    if isinstance(expr, tirx.Cast):
        return as_dim(expr.value, is_checked)
    if isinstance(expr, tirx.Not):
        return 1 - as_dim(expr.a, is_checked)
    return _FROM_TVM[type(expr)](as_dim(expr.a, is_checked), as_dim(expr.b, is_checked))


def as_expr(dim: Dim, variables: Mapping[str, int | ir.Expr]) -> int | ir.Expr:
    """A size or a condition, over TVM's variables and in their type."""
    return evaluated(dim, lambda name: variables[name.name], _TO_TVM)


def in_te(variables: Mapping[str, int | ir.Expr]) -> AbstractContextManager[object]:
    """Within this, TVM takes a size for its expression, so a definition uses it as an integer."""
    return holding(FOREIGN, lambda dim: tirx.convert(as_expr(dim, variables)))


def expression(dim: Dim) -> ir.Expr:
    """For a definition that needs a size as a value."""
    return FOREIGN.get()(dim) if isinstance(dim, Symbolic) else tirx.convert(dim)


def scaled(dim: Dim, times: int = 1, over: int = 1) -> Dim:
    """`ceil(dim * times / over)`."""
    return (dim * times + (over - 1)) // over


def substituted(node: ir.Expr | tirx.Stmt, values: Mapping[str, int | ir.Expr]) -> ir.Expr:
    """With the given values for the variables that have those names."""

    def value(variable: ir.Var) -> ir.Expr:
        given = values.get(variable.name, variable)
        return tirx.const(given, str(variable.ty.dtype)) if isinstance(given, int) else given

    return tvm_ffi.structural_map(node, [(ir.Var, value)])


def known(dim: Dim) -> int:
    """A size that has to be fixed at build time."""
    if isinstance(dim, Symbolic):
        dim.refuse()
    return dim


def known_shape(shape: Iterable[Dim]) -> tuple[int, ...]:
    return tuple(map(known, shape))
