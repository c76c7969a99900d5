"""TE's intrinsics, from arithmetic that every vector unit has. None calls the C library."""

import math
from collections.abc import Callable, Sequence

from tvm import ir, te, tirx

from tilewright.ir.fields import FLOATS
from tilewright.ops.arithmetic import approximations, trigonometry
from tilewright.ops.arithmetic.approximations import bits_of, number, with_sign
from tilewright.ops.arithmetic.powers import whole_power
from tilewright.ops.arithmetic.remainder import fmod

# log10(2) in two parts. The first has 12 bits, so its product with an exponent is exact.
_LOG10_2_HIGH = 1233 / 4096
_LOG10_2_LOW = math.log10(2) - _LOG10_2_HIGH
_MAX_EXPONENT = 300.0
"""Times 2 to this power, or to its negative, every float32 overflows or becomes 0."""


def _bounded(x: ir.Expr) -> ir.Expr:
    return te.min(te.max(x, -_MAX_EXPONENT), _MAX_EXPONENT)


def _ldexp(x: ir.Expr, n: ir.Expr) -> ir.Expr:
    """TVM gives both arguments one type, and defines it as x·2^n for any real n."""
    whole = approximations.round(_bounded(n))
    fraction = approximations.exp((_bounded(n) - whole) * math.log(2))
    exponent = tirx.Select(tirx.EQ(n, n), whole, number(0)).astype("int32")
    return approximations.scaled(x, exponent) * fraction


def _exp2(x: ir.Expr) -> ir.Expr:
    whole = approximations.round(_bounded(x))
    return _ldexp(approximations.exp((_bounded(x) - whole) * math.log(2)), whole)


def _exp10(x: ir.Expr) -> ir.Expr:
    whole = approximations.round(_bounded(x) * math.log2(10))
    rest = whole * -_LOG10_2_LOW + (whole * -_LOG10_2_HIGH + _bounded(x))
    return _ldexp(approximations.exp(rest * math.log(10)), whole)


def _power(x: ir.Expr, y: ir.Expr) -> ir.Expr:
    if isinstance(y, tirx.FloatImm) and y.value in (1, 2, 3, 4):
        return math.prod([x] * (int(y.value) - 1), start=x)
    return whole_power(x, y, approximations.power(x, y))


def _hypot(x: ir.Expr, y: ir.Expr) -> ir.Expr:
    """No square of either is formed, so nothing overflows before the result does."""
    a, b, infinity = tirx.abs(x), tirx.abs(y), number(math.inf)
    ratio = tirx.Select(tirx.EQ(a, b), number(1), te.min(a, b) / te.max(a, b))
    length = te.max(a, b) * tirx.sqrt(ratio * ratio + 1.0)
    return tirx.Select(tirx.Or(tirx.EQ(a, infinity), tirx.EQ(b, infinity)), infinity, length)


def _nextafter(x: ir.Expr, y: ir.Expr) -> ir.Expr:
    size = tirx.abs(x)
    grows = tirx.Select(x > 0.0, y > x, y < x)
    bits = tirx.min(bits_of(size), 0x7F800000) + tirx.Select(grows, 1, -1)  # NaN's could overflow
    least = tirx.reinterpret("float32", (bits_of(y) & -(2**31)) | 1)
    moved = tirx.Select(size > 0.0, with_sign(tirx.reinterpret("float32", bits), x), least)
    return tirx.Select(tirx.Or(x < y, x > y), moved, tirx.Select(tirx.EQ(x, x), y, x))


def _popcount(x: ir.Expr) -> ir.Expr:
    """Adds neighbouring fields of 1, 2, 4... bits. The masks clear what a signed shift brings."""
    width, dtype = x.ty.dtype.bits, str(x.ty.dtype)
    top = tirx.const(width - 1, dtype)
    sign, x = (x >> top) & tirx.const(1, dtype), x & tirx.const(2 ** (width - 1) - 1, dtype)
    for size in (1 << level for level in range((width - 1).bit_length())):
        mask = tirx.const((2**width - 1) // (2**size + 1), dtype)
        x = (x & mask) + ((x >> tirx.const(size, dtype)) & mask)
    return x + sign


def _clz(x: ir.Expr) -> ir.Expr:
    """Copies the highest bit that is set into all below it, and counts the others."""
    for level in range((x.ty.dtype.bits - 1).bit_length()):
        x = x | (x >> tirx.const(1 << level, str(x.ty.dtype)))
    return _popcount(~x)


def _q_multiply_shift(x: ir.Expr, y: ir.Expr, q: ir.Expr, shift: ir.Expr) -> ir.Expr:
    """x·y·2^(shift - q), with ties rounded up."""
    x, y, left, right = (
        v.astype("int64") for v in (x, y, tirx.max(shift, 0), tirx.max(-shift, 0) + q)
    )
    return ((x << left) * y + (tirx.const(1, "int64") << (right - 1))) >> right


_OF_FLOATS: dict[str, Callable[..., ir.Expr]] = {
    **{
        name: getattr(approximations, name)
        for name in ("exp", "log", "log2", "erf", "tanh", "sigmoid", "rsqrt", "floor", "ceil")
    },
    **{
        name: getattr(trigonometry, name)
        for circular in ("sin", "cos", "tan")
        for name in (circular, f"a{circular}", f"{circular}h", f"a{circular}h")
        if name != "tanh"
    },
    "atan2": trigonometry.atan2,
    "copysign": lambda x, y: with_sign(tirx.abs(x), y),
    "exp2": _exp2,
    "exp10": _exp10,
    "fma": lambda a, b, c: a * b + c,
    "fmod": fmod,
    "hypot": _hypot,
    "isfinite": lambda x: tirx.abs(x) < math.inf,
    "isinf": lambda x: tirx.EQ(tirx.abs(x), number(math.inf)),
    "isnan": lambda x: tirx.Not(tirx.EQ(x, x)),
    "ldexp": _ldexp,
    "log10": lambda x: approximations.log(x) * (1 / math.log(10)),
    "log1p": approximations.log_one_plus,
    "nextafter": _nextafter,
    "pow": _power,
    "round": approximations.round,
    "trunc": lambda x: with_sign(approximations.floor(tirx.abs(x)), x),
}
_OF_INTEGERS: dict[str, Callable[..., ir.Expr]] = {
    "clz": _clz,
    "popcount": _popcount,
    "q_multiply_shift": _q_multiply_shift,
}


def expanded(name: str, args: Sequence[ir.Expr], dtype: str) -> ir.Expr | None:
    """An intrinsic's formula, giving `dtype`. None if there is none for those arguments."""
    given = str(args[0].ty.dtype) if args else ""
    if given in FLOATS and name in _OF_FLOATS and (name != "nextafter" or given == "float32"):
        return _OF_FLOATS[name](*(arg.astype("float32") for arg in args)).astype(dtype)
    if "int" in given and name in _OF_INTEGERS:
        return _OF_INTEGERS[name](*args).astype(dtype)
    return None
