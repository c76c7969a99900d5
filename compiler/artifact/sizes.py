"""Sizes, which are known at build time or follow from named ones that are given at run time.

A `Symbolic` is a polynomial in names, quotients, minima and comparisons. Arithmetic keeps it in a
normal form, so two shapes that a graph computes in different ways compare equal. TVM's analyser
has no such form for products, and a built library's sizes are read without TVM.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import cached_property, lru_cache, reduce
from itertools import product
from math import gcd, isqrt, prod
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, TypeAlias

import numpy as np

from tilewright.errors import Error

UNBOUNDED = 2**62
MAX_GRID = 1 << 16  # combinations of sizes that are tried to find exact bounds
MAX_PRODUCT_TERMS = 1024

Bounds = tuple[int, int]
"""The least and the greatest value."""
Relation = Literal["==", "!=", "<", "<=", ">", ">="]


class Undecided(Error):
    """A comparison that holds for some run-time sizes, and not for others."""


class Name(NamedTuple):
    name: str
    bounds: Bounds


class Call(NamedTuple):
    function: str
    """One of `FUNCTIONS`."""
    a: Dim
    b: Dim


Factors = tuple[Name | Call, ...]


FOREIGN: ContextVar[Callable[[Symbolic], Any]] = ContextVar("foreign")
"""Where this is set, it gives what a size stands for beside TVM's expressions."""


def _arithmetic(
    function: Callable[[Dim, Dim], Dim], foreign: Callable[[Any, Any], Any], flip: bool = False
) -> Callable[..., Dim]:
    def method(self: Symbolic, other: object) -> Dim:
        order = -1 if flip else 1
        if isinstance(other, Symbolic | Integral):
            return function(*(self, other if isinstance(other, Symbolic) else int(other))[::order])
        if convert := FOREIGN.get(None):
            return foreign(*(convert(self), other)[::order])
        return NotImplemented

    return method


def _terms(dim: Dim) -> Mapping[Factors, int]:
    return dim.terms if isinstance(dim, Symbolic) else {(): int(dim)}


def _total(terms: Iterable[tuple[Factors, int]]) -> Dim:
    sums: Counter[Factors] = Counter()
    for factors, coefficient in terms:
        sums[tuple(sorted(factors, key=repr))] += coefficient
    kept = sorted((t for t in sums.items() if t[1]), key=lambda t: (-len(t[0]), repr(t[0])))
    return Symbolic(dict(kept)) if any(factors for factors, _ in kept) else sums[()]


def _add(a: Dim, b: Dim) -> Dim:
    return _total([*_terms(a).items(), *_terms(b).items()])


def _subtract(a: Dim, b: Dim) -> Dim:
    return a + -b


def _multiply(a: Dim, b: Dim) -> Dim:
    if len(_terms(a)) * len(_terms(b)) > MAX_PRODUCT_TERMS:
        raise Error(f"a product of run-time sizes has over {MAX_PRODUCT_TERMS} terms")
    return _total(
        (f + g, x * y) for (f, x), (g, y) in product(*(_terms(d).items() for d in (a, b)))
    )


def _divide(a: Dim, b: Dim) -> Dim:
    """Rounds down. A divisor is taken to be positive, so `a * n // n` is `a` even if n can be 0."""
    if isinstance(b, Symbolic):
        whole, rest = _long_division(a, b)
        return (
            whole
            if (surely(rest, ">=", 0) and surely(rest, "<", b)) or rest == 0
            else (whole + _call("//", rest, b))
        )
    if b <= 0:
        return _divide(-a, -b) if b else 1 // b
    whole = _total((factors, c // b) for factors, c in _terms(a).items())
    rest = a - whole * b
    low, high = _interval(rest)
    if isinstance(rest, int) or low // b == high // b:
        return whole + low // b
    if (common := gcd(b, *(c for factors, c in rest.terms.items() if factors))) > 1:
        return whole + rest // common // (b // common)
    for (inner, *others), c in (term for term in rest.terms.items() if term[0]):
        match inner:
            case Call("//", numerator, int(divisor)) if c == 1 and not others:
                return whole + (numerator + (rest - _factor(inner)) * divisor) // (divisor * b)
    return whole + _call("//", rest, b)


def _long_division(a: Dim, b: Symbolic) -> tuple[Dim, Dim]:
    """`(q, a - q * b)`, for as long as b's first term divides one of a's."""
    (lead, by), whole = next(iter(b.terms.items())), _total([])
    for _ in range(4 * len(_terms(a))):
        terms = [(Counter(factors), c) for factors, c in _terms(a).items() if c % by == 0]
        if not (found := next((t for t in terms if t[0] >= Counter(lead)), None)):
            break
        part = _total([(tuple((found[0] - Counter(lead)).elements()), found[1] // by)])
        whole, a = whole + part, a - part * b
    return whole, a


def _remainder(a: Dim, b: Dim) -> Dim:
    return a - a // b * b


class Symbolic:
    """`==` compares normal forms. `<` and its kin answer from the bounds, or raise `Undecided`."""

    def __init__(self, terms: Mapping[Factors, int]) -> None:
        """Use `named` and arithmetic."""
        self.terms = terms
        self._hash = hash(tuple(terms.items()))

    @classmethod
    def named(cls, name: str, bounds: Bounds = (0, UNBOUNDED)) -> Symbolic:
        return _factor(Name(name, bounds))

    @cached_property
    def ranges(self) -> dict[str, Bounds]:
        """Of the names in it."""
        return ranges_of(
            part
            for factors in self.terms
            for factor in factors
            for part in ([factor] if isinstance(factor, Name) else [factor.a, factor.b])
        )

    @property
    def names(self) -> list[str]:
        return list(self.ranges)

    @cached_property
    def text(self) -> str:
        """As users write it, and as `size_text.parsed` reads it."""
        return spelled(self, lambda name: name, _spell_call)

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return Symbolic, (self.terms,)  # a hash does not carry over to another process

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.terms == other.terms

    def __neg__(self) -> Dim:
        return self * -1

    def refuse(self) -> NoReturn:
        raise Error(f"{self} is a run-time size, where only a fixed one will do")

    if not TYPE_CHECKING:  # which should still point out each use as an integer
        __index__ = refuse

    def __tvm_ffi_object__(self) -> object:
        return FOREIGN.get()(self)

    __add__ = __radd__ = _arithmetic(_add, operator.add)
    __mul__ = __rmul__ = _arithmetic(_multiply, operator.mul)
    __sub__ = _arithmetic(_subtract, operator.sub)
    __rsub__ = _arithmetic(_subtract, operator.sub, flip=True)
    __floordiv__ = _arithmetic(_divide, operator.floordiv)
    __rfloordiv__ = _arithmetic(_divide, operator.floordiv, flip=True)
    __mod__ = _arithmetic(_remainder, operator.mod)
    __rmod__ = _arithmetic(_remainder, operator.mod, flip=True)

    def __lt__(self, other: Dim) -> bool:
        return _decided(self, "<", other)

    def __le__(self, other: Dim) -> bool:
        return _decided(self, "<=", other)

    def __gt__(self, other: Dim) -> bool:
        return _decided(self, ">", other)

    def __ge__(self, other: Dim) -> bool:
        return _decided(self, ">=", other)


Dim: TypeAlias = int | Symbolic
"""A condition is one too, and is 1 or 0."""


def ranges_of(dims: Iterable[Dim | Name]) -> dict[str, Bounds]:
    """The named sizes in them, in the order that they first appear."""
    ranges: dict[str, Bounds] = {}
    for dim in dims:
        ranges |= {dim.name: dim.bounds} if isinstance(dim, Name) else getattr(dim, "ranges", {})
    return ranges


def lowest(dim: Dim) -> int:
    """No value is lower. It is the lowest, unless the names' ranges are too many to try."""
    return _bounds(dim)[0] if isinstance(dim, Symbolic) else dim


def highest(dim: Dim) -> int:
    return _bounds(dim)[1] if isinstance(dim, Symbolic) else dim


def at_bounds(dim: Dim) -> int:
    """What a limit is tested on at build time: its highest, with each name that has no range at
    1."""
    unbounded = {name: 1 for name, (_, high) in ranges_of([dim]).items() if high >= UNBOUNDED}
    return highest(replaced(dim, unbounded) if unbounded else dim)


def typical_size(bounds: Bounds) -> int:
    """The geometric mean, since speed is judged by ratios."""
    return isqrt(max(bounds[0], 1) * bounds[1])


def size_part_way(bounds: Bounds, part: float) -> int:
    """So much of the way from the least, or 1, to the greatest, by ratios."""
    return round(max(bounds[0], 1) ** (1 - part) * bounds[1] ** part)


def at_typical_sizes(dim: Dim) -> int:
    return resolved(dim, {name: typical_size(ends) for name, ends in ranges_of([dim]).items()})


def compared(a: Dim, relation: Relation, b: Dim) -> Dim:
    """The condition, which is an integer where the bounds decide it."""
    if relation in (">", ">="):
        return compared(b, "<" if relation == ">" else "<=", a)
    if not isinstance(gap := a - b, Symbolic):
        return int(FUNCTIONS[relation](gap, 0))
    low, high = _bounds(gap)
    answers = {bool(FUNCTIONS[relation](x, 0)) for x in (low, high, min(max(0, low), high))}
    return int(answers.pop()) if len(answers) == 1 else _call(relation, a, b)


def surely(a: Dim, relation: Relation, b: Dim) -> bool:
    return compared(a, relation, b) == 1


def lesser(a: Dim, b: Dim) -> Dim:
    return a if surely(a, "<=", b) else b if surely(b, "<=", a) else _call("min", *_sorted(a, b))


def greater(a: Dim, b: Dim) -> Dim:
    return a if surely(a, ">=", b) else b if surely(b, ">=", a) else _call("max", *_sorted(a, b))


def both(a: Dim, b: Dim) -> Dim:
    """Of two conditions. C tests the second only if the first holds."""
    return a * b if isinstance(a, int) or isinstance(b, int) else _call("all", a, b)


def either(a: Dim, b: Dim) -> Dim:
    return a + b - a * b if isinstance(a, int) or isinstance(b, int) else _call("any", a, b)


def _relation(relation: Relation) -> Callable[[Dim, Dim], Dim]:
    return lambda a, b: compared(a, relation, b)


FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "//": lambda a, b: a // np.maximum(b, 1),
    "min": np.minimum,
    "max": np.maximum,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    "all": np.logical_and,
    "any": np.logical_or,
}
"""What each `Call` does with arrays of integers."""

ON_DIMS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "//": lambda a, b: a // (b or 1),
    "min": lesser,
    "max": greater,
    **{relation: _relation(relation) for relation in ("==", "!=", "<", "<=", ">", ">=")},
    "all": both,
    "any": either,
}


def evaluated(
    dim: Dim,
    name: Callable[[Name], Any],
    functions: Mapping[str, Callable[[Any, Any], Any]],
) -> Any:  # noqa: ANN401
    """The same arithmetic on other things: numbers, arrays, `Dim`s or TVM's expressions."""

    def value(factor: Name | Call) -> Any:  # noqa: ANN401
        if isinstance(factor, Name):
            return name(factor)
        return functions[factor.function](*(evaluated(d, name, functions) for d in factor[1:]))

    terms = ([*map(value, fs), *[c] * (c != 1 or not fs)] for fs, c in _terms(dim).items())
    return reduce(operator.add, (reduce(operator.mul, factors) for factors in terms))


def replaced(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """With other sizes for the names that `sizes` has."""
    return evaluated(dim, lambda name: sizes.get(name.name, _factor(name)), ON_DIMS)


def resolved(dim: Dim, sizes: Mapping[str, int]) -> int:
    if not isinstance(dim, Symbolic):
        return int(dim)
    return evaluated(dim, lambda name: int(sizes[name.name]), ON_DIMS)


def on_grid(dim: Dim, axes: Mapping[str, np.ndarray]) -> np.ndarray:
    """Its value for each combination of these sizes, in an array that broadcasts to their grid."""
    grid = dict(zip(axes, np.ix_(*axes.values()), strict=True))
    as_integers = {key: lambda a, b, f=f: f(a, b) * 1 for key, f in FUNCTIONS.items()}
    return np.asarray(evaluated(dim, lambda name: grid[name.name], as_integers))


def solved(extents: Iterable[tuple[Dim, int]]) -> dict[str, int]:
    """The named sizes that follow, one at a time, from the values of formulas that are linear in
    them. The caller tests whether the formulas then have those values."""
    pending, sizes = list(extents), dict[str, int]()
    for _ in ranges_of(dim for dim, _ in pending):
        for dim, value in pending:
            match [*_terms(replaced(dim, sizes) - value).items()]:
                case [((Name(name, _),), _)]:
                    sizes[name] = 0
                case [((Name(name, _),), times), ((), rest)]:
                    sizes[name] = -rest // times
    return sizes


def size_refusal(
    ranges: Mapping[str, Bounds], conditions: Iterable[tuple[Dim, str]], sizes: Mapping[str, int]
) -> str | None:
    """Why a model cannot take these sizes. Each condition comes with its message."""
    for name, size in sizes.items():
        if not ranges[name][0] <= size <= ranges[name][1]:
            return f"{name} is {size}; accepted: {ranges[name][0]} to {ranges[name][1]}"
    for condition, message in conditions:
        if not resolved(condition, sizes):
            given = ", ".join(f"{name} = {size}" for name, size in sizes.items())
            return f"the model cannot take {given}: {message}"
    return None


def spelled(dim: Dim, name: Callable[[str], str], call: Callable[[Call], str]) -> str:
    """As a sum of products, in any language that has `+`, `-` and `*`."""
    text = ""
    for factors, c in sorted(_terms(dim).items(), key=lambda term: term[1] < 0):
        words = [name(f.name) if isinstance(f, Name) else call(f) for f in factors]
        sign = (" - " if text else "-") if c < 0 else " + " * bool(text)
        text += sign + " * ".join([str(abs(c))] * (abs(c) != 1 or not words) + words)
    return text


def is_simple(dim: Dim) -> bool:
    """Whether its text needs no brackets as an operand."""
    (factors, c), *others = _terms(dim).items()
    return not others and (c >= 0 if not factors else c == len(factors) == 1)


def _spell_call(call: Call) -> str:
    if call.function.isalpha():
        return f"{call.function}({call.a}, {call.b})"
    a, b = (f"({d})" if call.function == "//" and not is_simple(d) else d for d in call[1:])
    return f"({a} {call.function} {b})"


def _factor(factor: Name | Call) -> Symbolic:
    return Symbolic({(factor,): 1})


def _call(function: str, a: Dim, b: Dim) -> Symbolic:
    return _factor(Call(function, a, b))


def _sorted(a: Dim, b: Dim) -> list[Dim]:
    return sorted((a, b), key=lambda dim: (isinstance(dim, int), str(dim)))


def _decided(a: Dim, relation: Relation, b: Dim) -> bool:
    if not isinstance(b, Symbolic | Integral):
        return NotImplemented
    if isinstance(answer := compared(a, relation, b), Symbolic):
        raise Undecided(f"whether {a} {relation} {b} depends on the run-time sizes")
    return bool(answer)


@lru_cache(4096)
def _bounds(dim: Dim) -> Bounds:
    low, high = _interval(dim)
    ranges = ranges_of([dim])
    if len(_terms(dim)) - (() in _terms(dim)) < 2 and len(ranges) > 1:
        return low, high
    count = prod(last - first + 1 for first, last in ranges.values())
    if not ranges or count > MAX_GRID or max(-low, high) > UNBOUNDED:
        least, most = _without_quotient(dim) or (low, high)
        return max(low, least), min(high, most)
    values = on_grid(dim, {name: np.arange(a, b + 1) for name, (a, b) in ranges.items()})
    return int(values.min()), int(values.max())


def _without_quotient(dim: Dim) -> Bounds | None:
    """Bounds that see `n * (a // n)` as `a` less a remainder, which lets `a` cancel."""
    for factors, c in _terms(dim).items():
        match factors:
            case (Call("//", a, int(n)) as quotient,):
                low, high = _bounds((dim - c * _factor(quotient)) * n + c * a)
                return -((max(c, 0) * (n - 1) - low) // n), (high - min(c, 0) * (n - 1)) // n
    return None


def _interval(dim: Dim) -> Bounds:
    """Takes each factor to vary on its own."""
    low = high = 0
    for factors, c in _terms(dim).items():
        ends = [c * prod(corner) for corner in product(*map(_factor_bounds, factors))]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _factor_bounds(factor: Name | Call) -> Bounds:
    if isinstance(factor, Name):
        return factor.bounds
    if factor.function not in ("//", "min", "max"):
        return 0, 1
    a, b = _bounds(factor.a), _bounds(factor.b)
    b = (max(b[0], 1), max(b[1], 1)) if factor.function == "//" else b
    ends = [int(ON_DIMS[factor.function](x, y)) for x, y in product(a, b)]  # type: ignore[arg-type]
    return min(ends), max(ends)
