"""Dynamic quantization: ranges found at run time, and exact products of the integers."""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from tilewright.artifact.sizes import Dim, highest
from tilewright.errors import Error
from tilewright.frontends import algebra
from tilewright.frontends.algebra import binary, cast, reduced, select, unary
from tilewright.ir import Value, apply, constant
from tilewright.ops import Conv2d, Im2Col, QuantizeBy
from tilewright.ops.compressed_gemm import MAX_INTEGER_TERMS
from tilewright.ops.compressing import Compressed
from tilewright.ops.reshape import reshaped

_LEAST_SPAN = 255e-30  # less counts as all zeros, whose scale is 1
_WHOLE_FLOATS = 2**24  # float32 holds every whole number up to this


class Encoded(NamedTuple):
    """`(steps - zero_point) * scale`, where the last two broadcast."""

    steps: Value
    scale: Value
    zero_point: Value

    def decoded(self) -> Value:
        return binary("multiply", centred(self.steps, self.zero_point), self.scale)


def encoded(x: Value, axes: int = 0, is_symmetric: bool = False) -> Encoded:
    """In uint8 steps that span the range of float32 values, and 0. Each index of the first `axes`
    has a range of its own."""
    shape = (*x.shape[:axes], *[1] * (len(x.shape) - axes)) if axes else ()
    rows = reshaped(x, (prod(x.shape[:axes]), prod(x.shape[axes:])))
    low = binary("minimum", reshaped(reduced("min", rows, [1]), shape), 0)
    high = binary("maximum", reshaped(reduced("max", rows, [1]), shape), 0)
    if is_symmetric:
        span, count = binary("maximum", high, unary("negative", low)), 127
    else:
        span, count = binary("subtract", high, low), 255
    scale = binary(
        "divide",
        select(binary("less", span, _LEAST_SPAN), constant(np.array(count, np.float32)), span),
        count,
    )
    zero_point = constant(np.array(128 * is_symmetric, np.uint8))
    if not is_symmetric:
        zero_point = apply(QuantizeBy, unary("negative", low), scale, zero_point, to="uint8")
    return Encoded(apply(QuantizeBy, x, scale, zero_point, to="uint8"), scale, zero_point)


def centred(steps: Value, zero_point: Value | None) -> Value:
    """In float32."""
    floats = cast(steps, "float32")
    return binary("subtract", floats, cast(zero_point, "float32")) if zero_point else floats


def in_whole_floats(product: Callable[[Value], Value], a: Value, terms: Dim) -> Value:
    """The int32 result of a float sum of products of whole numbers within ±255. Where that sum
    could round, `a` is taken a few bits at a time."""
    _check_terms(terms)
    bits = min((_WHOLE_FLOATS // (255 * max(highest(terms), 1))).bit_length() - 1, 8)
    parts = []
    for place in range(0, 8, bits):
        digit = a
        if place + bits < 8:
            a = unary("floor", binary("multiply", a, 2.0**-bits))
            digit = binary("subtract", digit, binary("multiply", a, 2**bits))
        part = cast(product(digit), "int32")
        parts.append(binary("multiply", part, 2**place) if place else part)
    return reduce(lambda x, y: binary("add", x, y), parts)


def integer_product(
    a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    """`numpy.matmul` of bytes less their zero points, in int32. Those broadcast to the operands,
    and are the same along K."""
    zero_point = b_zero_point.data if b_zero_point else np.zeros((), b.dtype)
    if b.data is None or zero_point is None or len(b.shape) != 2 or not a.shape or not b.size:
        weights = centred(b, b_zero_point)
        terms = a.shape[-1] if a.shape else 1
        return in_whole_floats(
            lambda x: algebra.matmul(x, weights), centred(a, a_zero_point), terms
        )
    if a.shape[-1] != b.shape[0]:
        raise Error(f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    _check_terms(b.shape[0])
    zero_point = zero_point.reshape(-1, 1)
    matrix = Compressed.of_integers(b.data.T, zero_point)
    if a_zero_point is None and a.dtype == "int8":
        return matrix.times(a)
    zeros = a_zero_point or constant(np.zeros((), a.dtype))
    if zeros.size != 1:
        zeros = algebra.broadcast(zeros, (*a.shape[:-1], 1))
    sums = b.data.sum(0, np.int32) - zero_point[:, 0].astype(np.int32) * len(b.data)
    sharing = "tensor" if zeros.size == 1 else "row"
    return matrix.times(a, reshaped(zeros, (zeros.size,)), constant(sums), a_zero_point=sharing)


def integer_convolution(
    conv: Conv2d, x: Value, weights: np.ndarray, x_zero_point: Value, zero_point: np.ndarray
) -> Value:
    """Of NHWC bytes and `[filters, KH, KW, channels]`, in int32, with `conv`'s window."""
    filters, *kernel, _ = weights.shape
    window = {key: getattr(conv, key) for key in ("kernel", "stride", "dilation", "padding")}
    operator = Im2Col.infer([x.type], **window)
    plane = operator.output_plane()
    if prod(kernel) > 1 or tuple(plane) != x.shape[1:3] or max(operator.stride) > 1:
        # Padding is 0, which the second exclusive or turns into the zero point.
        patches = apply(operator, binary("xor", x, x_zero_point))
        x = binary("xor", reshaped(patches, (x.shape[0], *plane, patches.shape[-1])), x_zero_point)
    matrix = constant(weights.reshape(filters, -1).T)
    return integer_product(x, matrix, x_zero_point, constant(zero_point))


def _check_terms(terms: Dim) -> None:
    if highest(terms) > MAX_INTEGER_TERMS:
        accepted = f"at most {MAX_INTEGER_TERMS}, which cannot overflow int32"
        raise Error(f"each sum has {highest(terms)} products; accepted: {accepted}")
