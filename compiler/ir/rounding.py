"""Says how much a float's rounding matters, where a compiler or a GPU is free to change it.

Unmarked, a quotient and a root are correctly rounded on every target, a product may be fused into a
sum, and a GPU may take a denormal in a sum or a product for 0.
"""

from tvm import ir, tirx

HALF_ROUNDER = 1.5 * 2**10 + 15
"""Added to a float16, it rounds that to an integer, which it leaves in the low bits. 15 is the
exponent's bias."""

MOST_STEPS = 256
"""So many steps saturate 8 bits whatever the zero point."""


def rounded(x: ir.Expr) -> ir.Expr:
    """The float as its type would store it, whatever follows.

    A product is then not fused into a later sum, and a float16 loses its further bits on a target
    that computes in float32.
    """
    return tirx.call_pure_extern(str(x.ty.dtype), "rounded", x)


def power_of_two(moved: ir.Expr) -> ir.Expr:
    """2^n as a float16, from `rounded(n + HALF_ROUNDER)` with |n| <= 15. 2^-15 may become 0."""
    return tirx.call_pure_extern("float16", "power_of_two", moved)


def exactly(function: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """The "sum", "difference" or "product" of two float32, in which denormals count."""
    return tirx.call_pure_extern("float32", f"exact_{function}", a, b)


def quick_quotient(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """a / b within 2 ulp, and exactly where b is 1 or 2. Both and 1 / b must be finite."""
    return tirx.call_pure_extern("float32", "quick_quotient", a, b)


def seldom(condition: ir.Expr, rare: ir.Expr, usual: ir.Expr) -> ir.Expr:
    """A choice of float32, in which `rare` is computed only for the vectors that need it."""
    return tirx.call_pure_extern("float32", "seldom", condition, rare, usual)


def quotient_to_round(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """a / b or, if that is no tie, any float32 that has the same nearest integer once both are
    clamped to ±MOST_STEPS. Unless b is a constant, the quotient and 1 / b must be finite."""
    return tirx.call_pure_extern("float32", "quotient_to_round", a, b)
