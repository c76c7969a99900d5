"""Converters of matrix products."""

from collections import Counter
from functools import cache, reduce
from math import prod
from string import ascii_letters
from typing import NamedTuple

from tilewright.errors import Error
from tilewright.frontends.algebra import binary, broadcast, cast, matmul, scalar, sliced, transposed
from tilewright.frontends.onnx.converter import Converters
from tilewright.frontends.widening import wide_reduced, widened
from tilewright.ir import Dim, Value, apply
from tilewright.ir.dim import known
from tilewright.ops import Gemm
from tilewright.ops.reshape import reshaped

MAX_DETERMINANT = 4
"""Rows. Cofactors grow as 2^n, and lose more to rounding than elimination does."""


def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Value:
    rank, bias = len(a.shape), []
    if transA and rank > 2:
        a = transposed(a, [*range(rank - 2), rank - 1, rank - 2])
    is_flipped = bool(transA) and rank == 2
    *rows, k = a.shape[::-1] if is_flipped else a.shape
    m, n = prod(rows), b.shape[0 if transB else 1]
    if c is not None and beta:
        whole = broadcast(c, (*rows, n))
        is_row = prod(c.shape[:-1]) == 1
        bias = [broadcast(reshaped(c, [c.size]), [n]) if is_row else reshaped(whole, (m, n))]
    if k == 0:
        return broadcast(
            binary("multiply", c, beta) if c and beta else scalar(0, a.dtype), (*rows, n)
        )
    a = a if rank == 2 else reshaped(a, (m, k))
    flips = {"transpose_a": is_flipped, "transpose_b": bool(transB)}
    result = apply(Gemm, a, b, *bias, alpha=alpha, beta=beta if bias else 1.0, **flips)
    return reshaped(result, (*rows, n))


class _Term(NamedTuple):
    """An operand of Einsum, with a letter for each axis."""

    value: Value
    letters: str

    def size(self, letters: str) -> list[Dim]:
        return [self.value.shape[self.letters.index(letter)] for letter in letters]

    def ordered(self, letters: str) -> Value:
        """With these axes, in this order, and summed along the others."""
        value, others = self.value, "".join(c for c in self.letters if c not in letters)
        if others:
            value = wide_reduced("sum", value, [self.letters.index(letter) for letter in others])
        value = transposed(value, [self.letters.index(letter) for letter in letters + others])
        return reshaped(value, self.size(letters))


def _einsum(*inputs: Value, equation: str) -> Value:
    left, arrow, result = equation.replace(" ", "").partition("->")
    if len(inputs) > 2:
        raise Error(f"it has {len(inputs)} operands; accepted: 1 or 2")
    if set(left + result) - {*ascii_letters, ",", "."}:
        raise Error("its equation is not valid")
    terms, spare = [], "0123456789"  # for the axes that dots stand for
    for value, text in zip(inputs, left.split(","), strict=True):
        dotted = spare[len(spare) - max(len(value.shape) - len(text) + 3, 0) :]
        terms.append(_Term(value, letters := text.replace("...", dotted, 1)))
        if len(letters) != len(value.shape) or "." in letters:
            raise Error(f"its equation does not fit an operand of shape {list(value.shape)}")
        if len(set(letters)) < len(letters):
            raise Error("its equation takes a diagonal")
    counts = Counter(sorted("".join(term.letters for term in terms)))
    if not arrow:
        result = "..." + "".join(c for c in counts if counts[c] == 1 and c not in spare)
    result = result.replace("...", "".join(c for c in counts if c in spare), 1)
    if len(terms) > 1 and any(counts[c] == 1 and c not in result for c in counts):
        # An operand is summed before the product. Otherwise one kernel does all the arithmetic.
        terms = [term._replace(value=widened(term.value)) for term in terms]
    product = reduce(lambda a, b: _contracted(a, b, result), terms)
    return cast(product.ordered(result), inputs[0].dtype)


def _contracted(a: _Term, b: _Term, result: str) -> _Term:
    batch = "".join(c for c in result if c in a.letters and c in b.letters)
    rows, columns = (
        "".join(c for c in result if c in t.letters and c not in batch) for t in (a, b)
    )
    summed = "".join(c for c in a.letters if c in b.letters and c not in result)
    first, second = (
        reshaped(
            term.ordered(batch + x + y), [*term.size(batch), *map(prod, map(term.size, (x, y)))]
        )
        for term, x, y in ((a, rows, summed), (b, summed, columns))
    )
    product = matmul(first, second) if summed else binary("multiply", first, second)
    shape = *product.shape[:-2], *a.size(rows), *b.size(columns)
    return _Term(reshaped(product, shape), batch + rows + columns)


def _determinant(x: Value) -> Value:
    """By cofactors, each of which is computed once."""
    *batch, size, width = x.shape
    if size != width or not 1 <= known(size) <= MAX_DETERMINANT:
        raise Error(
            f"it is given {list(x.shape)}; accepted: squares of up to {MAX_DETERMINANT} rows"
        )

    @cache
    def minor(columns: tuple[int, ...]) -> Value:
        """Of these columns, and as many of the first rows."""
        terms, row = [], len(columns) - 1
        for place, column in enumerate(columns):
            term = sliced(x, {len(batch) + i: slice(n, n + 1) for i, n in enumerate((row, column))})
            others = columns[:place] + columns[place + 1 :]
            terms.append(binary("multiply", term, minor(others)) if others else term)
        return reduce(lambda total, term: binary("subtract", term, total), terms)

    return reshaped(minor(tuple(range(known(size)))), batch)


CONVERTERS: Converters = {"Det": _determinant, "Einsum": _einsum, "Gemm": gemm, "MatMul": matmul}
