"""Colours in int16, with as many binary places as leave room for the difference of two."""

from tvm import ir, te

from tilewright.ops.arithmetic.requantize import short, short_product

PLACES = 6
STEP = 1 << PLACES
YUV_CENTRE = 128 * STEP
"""`from_yuv` gives so much less than the colour, since blue can reach 534 before it is clamped."""

# BT.601 from its studio range, with the digits that OpenCV has.
_LUMA, _BLACK = 1.164, 16
_CHROMA = {"r": (0, 1.596), "g": (-0.391, -0.813), "b": (2.018, 0)}


def scaled(byte: ir.Expr) -> ir.Expr:
    return byte.astype("int16") << short(PLACES)


def from_yuv(colour: str, y: ir.Expr, u: ir.Expr, v: ir.Expr) -> ir.Expr:
    """`colour` is "r", "g" or "b"."""
    lit = te.max(y.astype("int16"), short(_BLACK)) - short(_BLACK)
    total = _times(lit, _LUMA, 7) - short(YUV_CENTRE)
    for byte, factor in zip((u, v), _CHROMA[colour], strict=True):
        if factor:
            term = _times(byte.astype("int16") - short(128), abs(factor), 8)
            total = total + term if factor > 0 else total - term
    return te.min(te.max(total, short(-YUV_CENTRE)), short(255 * STEP - YUV_CENTRE))


def _times(x: ir.Expr, factor: float, spare_bits: int) -> ir.Expr:
    multiplier = round(factor * 2 ** (15 + PLACES - spare_bits))
    return short_product(x * short(1 << spare_bits), short(multiplier))
