"""Cheap formulas for a function of two bytes, which are checked against all 65,536 pairs.

Floats round a few results that are all but ties either way. Those are mended one by one.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from tvm import ir, te, tirx

from tilewright.ops.arithmetic.requantize import short
from tilewright.ops.arithmetic.steps import every_byte

# Each costs three operations on a register of bytes, and the function in floats some forty more.
_MAX_EXCEPTIONS = 6


def narrowed(steps: ir.Expr, bounds: tuple[int, int], dtype: str) -> ir.Expr:
    """Clamps an int16. Saturating is one instruction, and then half as many registers are left."""
    limits = np.iinfo(dtype)
    byte = te.min(te.max(steps, short(limits.min)), short(limits.max)).astype(dtype)
    return te.min(te.max(byte, tirx.const(bounds[0], dtype)), tirx.const(bounds[1], dtype))


class PairFormula(ABC):
    @abstractmethod
    def steps(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Its results before they are clamped, from int64."""

    @abstractmethod
    def element(self, a: ir.Expr, b: ir.Expr, bounds: tuple[int, int]) -> ir.Expr:
        """The same, clamped, in the type of `a`."""


@dataclass(frozen=True)
class Fit:
    formula: PairFormula
    bounds: tuple[int, int]
    exceptions: tuple[tuple[int, int, int], ...]
    """Each is a, b and their result."""

    def element(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        result = self.formula.element(a, b, self.bounds)
        for exception in self.exceptions:
            first, second, right = (tirx.const(number, a.ty.dtype) for number in exception)
            result = tirx.Select(tirx.And(tirx.EQ(a, first), tirx.EQ(b, second)), right, result)
        return result


def best_fit(results: np.ndarray, formulas: Iterable[PairFormula]) -> Fit | None:
    """`results` holds the output for each pair of bytes."""
    values = every_byte(results.dtype.name).astype(np.int64)
    bounds, best = (int(results.min()), int(results.max())), None
    for formula in formulas:
        is_wrong = formula.steps(values[:, None], values).clip(*bounds) != results
        if np.count_nonzero(is_wrong) <= (len(best.exceptions) - 1 if best else _MAX_EXCEPTIONS):
            wrong = ((values[i], values[j], results[i, j]) for i, j in np.argwhere(is_wrong))
            best = Fit(formula, bounds, tuple((int(a), int(b), int(c)) for a, b, c in wrong))
            if not best.exceptions:
                break
    return best
