"""What is known of an integer formula: whether it is an index, its range, and its guards."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product
from math import inf

import numpy as np

from tilewright.artifact.sizes import lowest
from tilewright.schedules.analysis.access import Axis, Index, Int, Term
from tilewright.schedules.analysis.extents import dim_of, is_extent, larger, least, most, smaller

DIVISIONS = ("div", "mod", "floordiv", "floormod")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
LOGIC = (*COMPARISONS, "and", "or", "not")
BITWISE = ("bitand", "bitor", "bitxor")
_WIDE = ("int32", "int64")
_ON_INDICES = (
    *("const", "variable", "axis", "counter", "add", "sub", "mul", "min", "max", "shl", "shr"),
    *("select", "cast", "bitnot", *DIVISIONS, *BITWISE, *LOGIC),
)

Interval = tuple[int, int]
"""Inclusive bounds."""

_MONOTONIC: dict[str, Callable[..., int]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "min": min,
    "max": max,
    "cast": lambda a: a,
}
"""The operations whose extremes lie at the extremes of their arguments."""


def constant(value: float, dtype: str) -> Term:
    return Term("const", dtype, value=value)


def cast(term: Term, dtype: str) -> Term:
    """A position or an integer constant just takes a wide type, which is sure to hold it."""
    if term.dtype == dtype:
        return term
    if term.op in ("axis", "const") and term.dtype in _WIDE and dtype in _WIDE:
        return Term(term.op, dtype, value=term.value)
    return Term("cast", dtype, (term,))


def as_term(index: Index, dtype: str) -> Term:
    """Of an affine index."""
    total = constant(index.constant, dtype)
    for axis, coefficient in index.coefficients.items():
        step = Term("mul", dtype, (Term("axis", dtype, value=axis), constant(coefficient, dtype)))
        total = Term("add", dtype, (total, step))
    return total


def divided(op: str, dividend: Term, divisor: Term) -> Term | None:
    """The quotient or remainder of `a·n + b` by n, where both are affine and b is within n."""
    if divisor.op != "const" or divisor.value <= 0 or not is_position(dividend):
        return None
    index, n = Index.of(dividend), divisor.value
    whole = {axis: c // n for axis, c in index.coefficients.items() if c % n == 0}
    quotient = Index(whole, index.constant // n)
    rest = Index({a: c for a, c in index.coefficients.items() if c % n}, index.constant % n)
    low, high = rest.whole_range()
    if index.whole_range()[0] < 0 or low < 0 or high >= n:
        return None
    return as_term(quotient if op in ("div", "floordiv") else rest, dividend.dtype)


def is_index(term: Term) -> bool:
    """Whether an `Index` can hold it: wide integers, from axes, sizes and plain integer reads."""

    def fits(node: Term) -> bool:
        if node.op == "read":
            return "int" in node.dtype and not node.value.guards
        if node.op in ("cast", "eq", "ne", *BITWISE) and node.args[0].dtype == "bool":
            return False
        return node.op in _ON_INDICES and node.dtype in (*_WIDE, "bool")

    return "int" in term.dtype and all(map(fits, term.nodes()))


def is_position(term: Term) -> bool:
    """Whether it is an index that reads nothing."""
    return is_index(term) and not term.leaves("read")


def rests_on_data(term: Term) -> bool:
    """Whether more goes into it than integers: positions, sizes, and the operator's own tables."""

    def is_data(node: Term) -> bool:
        if node.op in ("read", "look_up"):
            return not node.value.memory.is_table or "float" in node.dtype
        return node.op not in _ON_INDICES or "float" in node.dtype

    return any(map(is_data, term.nodes()))


def interval(formula: Term) -> Interval:
    """Bounds on an integer formula. Where it might overflow, they are its type's."""
    known: dict[Term, Interval] = {}
    for term in formula.nodes():
        if "int" in term.dtype:
            limits = np.iinfo(term.dtype)
            whole = int(limits.min), int(limits.max)
            args = [known.get(arg) for arg in term.args]
            low, high = _wrapped_once(term, known) or _interval(term, args) or whole
            known[term] = (low, high) if whole[0] <= low and high <= whole[1] else whole
    return known[formula]


def _wrapped_once(term: Term, known: Mapping[Term, Interval]) -> Interval | None:
    """Of `x + n if x < 0 else x`, which is how a negative index counts from the end."""
    if term.op != "select" or [arg.op for arg in term.args[:2]] != ["lt", "add"]:
        return None
    (tested, limit), (moved, n), x = term.args[0].args, term.args[1].args, term.args[2]
    if not (tested is moved is x and limit.op == n.op == "const" and limit.value == 0):
        return None
    return min(known[x][0] + n.value, 0), max(known[x][1], n.value - 1)


def _interval(term: Term, args: list[Interval | None]) -> Interval | None:
    if term.op == "const":
        return term.value, term.value
    if term.op == "axis":
        is_known = term.value.range[1] < inf
        return 0, term.value.range[1] if is_known else np.iinfo(term.dtype).max
    if term.op == "variable" and is_extent(term.value):
        return least(term.value), most(term.value)
    ranges = list(filter(None, args))
    if term.op == "select":
        return min(low for low, _ in ranges), max(high for _, high in ranges)
    if not ranges or len(ranges) < len(args):
        return None
    if term.op in _MONOTONIC:
        ends = [_MONOTONIC[term.op](*corner) for corner in product(*ranges)]
        return min(ends), max(ends)
    (low, high), (first, last) = ranges[0], ranges[-1]
    if first > 0 and (term.op == "floormod" or (term.op == "mod" and low >= 0)):
        return 0, last - 1
    if first > 0 and (term.op == "floordiv" or (term.op == "div" and low >= 0)):
        return min(low // first, low // last), max(high // first, high // last)
    return (0, last) if term.op == "bitand" and first >= 0 else None


def clamped(index: Term, last: Term) -> Term:
    """The index within 0 and `last`, with no operation for a side that it cannot leave by."""
    (low, high), is_narrow = interval(index), np.iinfo(index.dtype).bits < 32
    dtype = "int32" if is_narrow or index.dtype == "int32" else "int64"
    if high > np.iinfo(dtype).max:
        low = -1  # as an int64
    if high > interval(last)[0]:
        index = Term("min", dtype, (cast(index, dtype), cast(last, dtype)))
    return Term("max", dtype, (cast(index, dtype), constant(0, dtype))) if low < 0 else index


def keeping_inside(index: Term, extent: Int) -> Iterator[Index]:
    """The guards for the sides of an axis that an index is not known to stay within."""
    low, high = interval(index)
    if low < 0:
        yield Index.of(index)
    if high >= least(extent):
        yield (Index.of(index) * -1 + -1).plus(extent)


def can_fail(guard: Index) -> bool:
    """At some position and size."""
    margin = guard.least({})
    return guard.whole_range()[0] < 0 if margin is None else lowest(dim_of(margin)) < 0


def span_where(guards: Iterable[Index], axis: Axis, span: tuple[Int, Int]) -> tuple[Int, Int]:
    """The part of a span of an axis where affine guards hold, whatever the other axes are."""
    first, stop = span
    for guard in (guard for guard in guards if guard[axis]):
        margin, slope = guard.least({axis: (0, 0)}), guard[axis]
        assert margin is not None
        if slope > 0:
            first = larger(first, -(margin // slope))
        else:
            stop = smaller(stop, margin // -slope + 1)
    first = smaller(first, span[1])
    return first, larger(stop, first)


def identity(index: Term) -> object:
    """Equal for affine indices that are equal."""
    if not is_index(index) or (form := Index.of(index)).parts:
        return index
    return frozenset(form.coefficients.items()), form.constant


def harmless_divisor(dividend: Term, divisor: Term) -> Term:
    """1 where the division would trap: by 0, and of the lowest integer by -1."""
    dtype = divisor.dtype
    if divisor.op == "const" and divisor.value not in (0, -1):
        return divisor

    def equals(term: Term, value: int) -> Term:
        return Term("eq", "bool", (term, constant(value, dtype)))

    traps = equals(divisor, 0)
    if smallest := int(np.iinfo(dtype).min):
        overflows = Term("and", "bool", (equals(dividend, smallest), equals(divisor, -1)))
        traps = Term("or", "bool", (traps, overflows))
    return Term("select", dtype, (traps, constant(1, dtype), divisor))


def is_guard(condition: Term) -> bool:
    """Whether it is comparisons of indices, joined by `and`."""
    if condition.op == "and":
        return all(map(is_guard, condition.args))
    is_comparison = condition.op in ("le", "lt", "ge", "gt", "eq")
    return condition.op == "const" or (is_comparison and all(map(is_index, condition.args)))


def guards_of(condition: Term) -> Iterator[Index]:
    """Comparisons joined by `and`, each as an index that must be at least 0."""
    if condition.op == "const":
        yield Index(constant=0 if condition.value else -1)
    elif condition.op == "and":
        for arg in condition.args:
            yield from guards_of(arg)
    else:
        a, b = map(Index.of, condition.args)
        rise, fall = b + a * -1, a + b * -1
        yield from {
            "le": [rise],
            "lt": [rise + -1],
            "ge": [fall],
            "gt": [fall + -1],
            "eq": [rise, fall],
        }[condition.op]
