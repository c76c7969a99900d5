"""Reads a size from its text, and writes one as C."""

import ast
import operator
import re
from collections.abc import Callable, Mapping

from tilewright.artifact.sizes import (
    ON_DIMS,
    Bounds,
    Call,
    Dim,
    Symbolic,
    is_simple,
    lowest,
    spelled,
)

NAME = r"[A-Za-z][A-Za-z0-9_]{0,63}"
MAX_TEXT = 1000
_MAX_TERMS = 64  # so that a short text cannot expand to a huge polynomial

_C_OPERATORS = {"all": "&&", "any": "||"}
_OPERATIONS: dict[type, Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: ON_DIMS["=="],
    ast.NotEq: ON_DIMS["!="],
    ast.Lt: ON_DIMS["<"],
    ast.LtE: ON_DIMS["<="],
}


def parsed(text: str, ranges: Mapping[str, Bounds] | None = None, leeway: int = 1) -> Dim:
    """Names have the bounds in `ranges`, or none. Raises `ValueError` for what is no size, or is
    more than `leeway` times as long as a user may write."""

    def dim(node: ast.expr) -> Dim:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if re.fullmatch(f"_{NAME}", name):
                return Symbolic.named(name[1:], *filter(None, [(ranges or {}).get(name[1:])]))
            case ast.UnaryOp(ast.USub(), a):
                return -dim(a)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                result = _OPERATIONS[type(op)](dim(a), dim(b))
                if isinstance(result, int) or len(result.terms) <= leeway * _MAX_TERMS:
                    return result
            case ast.Call(ast.Name(name), [a, b], []):
                return ON_DIMS[name[1:]](dim(a), dim(b))
        raise SyntaxError

    try:
        if len(text) > leeway * MAX_TEXT or not re.fullmatch(r"[\w +\-*/%(),<=!]+", text, re.ASCII):
            raise SyntaxError
        # The underscore lets a size be called `in` or `lambda`.
        return dim(ast.parse(re.sub(r"\b(?=[A-Za-z_])", "_", text.strip()), mode="eval").body)
    except (SyntaxError, KeyError, ZeroDivisionError, RecursionError, MemoryError):
        accepted = 'a name, or names and integers joined by + - * //, such as "past + tokens"'
        raise ValueError(f"it is no size; accepted: {accepted}") from None


def c_text(dim: Dim, name: Callable[[str], str] = str) -> str:
    """Fit to be an operand. `name` gives the C of a named size, which must be 64 bits wide."""

    def call(factor: Call) -> str:
        a, b = c_text(factor.a, name), c_text(factor.b, name)
        if factor.function in ("min", "max"):
            return f"({a} {'<' if factor.function == 'min' else '>'} {b} ? {a} : {b})"
        if factor.function != "//":
            return f"({a} {_C_OPERATORS.get(factor.function, factor.function)} {b})"
        b = b if lowest(factor.b) > 0 else f"({b} > 0 ? {b} : 1)"
        return f"({a} / {b})" if lowest(factor.a) >= 0 else f"({a} / {b} - ({a} % {b} < 0))"

    text = spelled(dim, name, call)
    return text if is_simple(dim) else f"({text})"
