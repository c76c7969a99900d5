"""Integer arithmetic that wraps around.

TVM tells LLVM that no 32-bit or 64-bit operation overflows, not even an unsigned one, so these are
written with none that does. LLVM narrows a truncated 64-bit operation again.
"""

from tvm import ir, tirx


def _is_long(x: ir.Expr) -> bool:
    return x.ty.dtype.bits == 64


def _widened(operation: type[tirx.Add | tirx.Sub | tirx.Mul], a: ir.Expr, b: ir.Expr) -> ir.Expr:
    wide = "int64" if a.ty.dtype.bits == 32 else "int32"
    return operation(a.astype(wide), b.astype(wide)).astype(str(a.ty.dtype))


def _halves(x: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """x = high·2^32 + low, where low is not negative."""
    return x >> 32, x & tirx.const(2**32 - 1, "int64")


def _joined(high: ir.Expr, low: ir.Expr) -> ir.Expr:
    carry, rest = _halves(low)
    return ((high + carry) << 32) | rest


def _linear(operation: type[tirx.Add | tirx.Sub], a: ir.Expr, b: ir.Expr) -> ir.Expr:
    if not _is_long(a):
        return _widened(operation, a, b)
    return _joined(*map(operation, _halves(a), _halves(b)))


def add(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return _linear(tirx.Add, a, b)


def subtract(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return _linear(tirx.Sub, a, b)


def negative(x: ir.Expr) -> ir.Expr:
    return subtract(tirx.const(0, x.ty.dtype), x)


def multiply(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    if not _is_long(a):
        return _widened(tirx.Mul, a, b)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    carry, rest = _halves((a_low.astype("uint64") * b_low.astype("uint64")).astype("int64"))
    return _joined(_halves(a_high * b_low)[1] + _halves(a_low * b_high)[1] + carry, rest)
