"""Integers that are in the order of the numbers that they stand for."""

from tvm import ir, te, tirx

from tilewright.ir.fields import FLOATS
from tilewright.ops.arithmetic.approximations import INFINITY_BITS, bits_of


def sort_key(x: ir.Expr) -> ir.Expr:
    """An int32, or for an int64 itself. Both zeros are equal, and NaN is above all else. No
    float's key is the lowest int32."""
    if str(x.ty.dtype) not in FLOATS:
        return x if str(x.ty.dtype) == "int64" else x.astype("int32")
    bits = bits_of(x.astype("float32"))
    size = te.min(bits & (2**31 - 1), INFINITY_BITS + 1)
    is_negative = bits <= INFINITY_BITS - 2**31  # from -0 to -∞, and no NaN
    return tirx.Select(is_negative, -size, size)
