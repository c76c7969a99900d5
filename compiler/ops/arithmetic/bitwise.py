"""Operations on the bits of integers, which are defined for every count of a shift."""

import operator
from collections.abc import Callable

from tvm import ir, tirx


def _shifted(x: ir.Expr, count: ir.Expr, is_left: bool) -> ir.Expr:
    """Bytes are shifted as int32, which is how OpenCL C would promote them."""
    dtype, bits = str(x.ty.dtype), x.ty.dtype.bits
    wide = "int64" if bits == 64 else "int32"
    x, count = x.astype(wide), count.astype(wide)
    zero, last = tirx.const(0, wide), tirx.const(63 if bits == 64 else 31, wide)
    is_valid = tirx.EQ(count & last, count)
    if is_left:
        return tirx.Select(is_valid, x << (count & last), zero).astype(dtype)
    return (x >> tirx.Select(is_valid, count, last)).astype(dtype)


FUNCTIONS: dict[str, Callable[[ir.Expr, ir.Expr], ir.Expr]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": lambda x, count: _shifted(x, count, is_left=True),
    "shift_right": lambda x, count: _shifted(x, count, is_left=False),
}
