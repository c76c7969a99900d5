"""Converters of dynamic quantization, and of weights that are quantized in blocks."""

from typing import Literal, Unpack

import numpy as np

from tilewright.errors import Error
from tilewright.frontends import algebra
from tilewright.frontends.algebra import binary, cast, transposed
from tilewright.frontends.checks import with_index_check
from tilewright.frontends.compressed import (
    centred,
    encoded,
    in_whole_floats,
    integer_convolution,
    integer_product,
)
from tilewright.frontends.onnx.converter import Converters
from tilewright.frontends.onnx.windows import Sliding, convolution
from tilewright.ir import Value, constant
from tilewright.ir.fields import BYTES, FLOATS
from tilewright.ops import Conv2d
from tilewright.ops.base.panels import K_STEP
from tilewright.ops.compressing import Compressed
from tilewright.ops.reshape import reshaped

_INT8_ACTIVATIONS = 4  # the accuracy_level that allows them


def _dynamic_quantize(x: Value) -> list[Value]:
    return [*encoded(x)]


def _zero_point(given: Value | None, x: Value, axis: int) -> Value | None:
    """One, or one for each place on the other of a matrix's axes than K, which is `axis`."""
    if given is None:
        return None
    if given.size == 1:
        return reshaped(given, ())
    shape = [*x.shape]
    shape[axis] = 1
    if len(shape) > 1 and given.shape == (shape[-3 - axis],):
        return reshaped(given, shape[-2:])
    if given.shape != tuple(shape):
        raise Error(f"zero points of shape {list(given.shape)} do not fit {list(x.shape)}")
    return given


def _matmul_integer(
    a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    for x, zero_point in (a, a_zero_point), (b, b_zero_point):
        if x.dtype not in BYTES or (zero_point or x).dtype != x.dtype:
            raise Error("an operand and its zero point must both be int8, or both uint8")
    return integer_product(a, b, _zero_point(a_zero_point, a, -1), _zero_point(b_zero_point, b, -2))


def _matmul_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = cast(_matmul_integer(a, b, a_zero_point, b_zero_point), "float32")
    scales = (cast(reshaped(x, ()) if x.size == 1 else x, "float32") for x in (a_scale, b_scale))
    result = cast(binary("multiply", sums, binary("multiply", *scales)), b_scale.dtype)
    return binary("add", result, bias) if bias else result


def _dynamic_matmul(
    a: Value, b: Value, b_scale: Value, b_zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    steps, scale, zero_point = encoded(a)
    return _matmul_to_float(steps, b, scale, b_scale, zero_point, b_zero_point, bias)


def _conv_integer(
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    *,
    group: int,
    **attributes: Unpack[Sliding],
) -> Value:
    x_zero, w_zero = (
        given or constant(np.zeros((), own.dtype))
        for given, own in ((x_zero_point, x), (w_zero_point, w))
    )
    if x_zero.size != 1 or w_zero.size not in (1, *w.shape[:1]):
        raise Error("x must have one zero point, and w one or one for each filter")
    x_zero = reshaped(x_zero, ())
    weights = centred(w, reshaped(w_zero, (w_zero.size, *[1] * (len(w.shape) - 1))))

    def product(floats: Value) -> Value:
        return convolution(floats, weights, group=group, **attributes)

    result = product(floats := centred(x, x_zero))
    conv = (result.inputs[0] if len(x.shape) == 3 and result.inputs else result).operator
    if not isinstance(conv, Conv2d) or group > 1 or w.data is None or w_zero.data is None:
        return in_whole_floats(product, floats, w.size // w.shape[0])
    image = transposed(reshaped(x, conv.input), (0, 2, 3, 1))
    filters = w.data.reshape(conv.inputs()[1].resolve({})).transpose(0, 2, 3, 1)
    sums = integer_convolution(conv, image, filters, x_zero, w_zero.data)
    return reshaped(transposed(sums, (0, 3, 1, 2)), result.shape)


def _unpacked(octets: np.ndarray, bits: int, rows: int, count: int, name: str) -> np.ndarray:
    """`[rows, count]` numbers. Each row fills whole bytes, from the low bits up."""
    if octets.dtype != np.uint8 or octets.size != rows * -(-count * bits // 8):
        given = f"{octets.dtype} {list(octets.shape)}"
        raise Error(f"{name} is {given}; accepted: uint8, for {rows} × {count} of {bits} bits")
    fields = [octets >> shift & 2**bits - 1 for shift in range(0, 8, bits)]
    return np.stack(fields, -1).reshape(rows, -1)[:, :count]


def _blocks(k: int, block_size: int, scales: np.ndarray, n: int) -> np.ndarray:
    """The scales, with a row for each of n columns."""
    if min(k, n, block_size) < 1 or block_size % K_STEP:
        raise Error(f"{n} × {k} in blocks of {block_size}; accepted: a multiple of {K_STEP}")
    if scales.dtype.name not in FLOATS or scales.size != n * -(-k // block_size):
        raise Error(f"its scales, {scales.dtype} {list(scales.shape)}, do not fit its weights")
    return scales.reshape(n, -1)


def _matmul_nbits(
    a: Value,
    b: np.ndarray,
    scales: np.ndarray,
    zero_points: np.ndarray | None = None,
    g_idx: np.ndarray | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    scales = _blocks(K, block_size, scales, N)
    if a.dtype not in FLOATS or a.shape[-1:] != (K,):
        raise Error(f"A is {a.dtype} {list(a.shape)}; accepted: floats, with a last size of {K}")
    if g_idx is not None and not np.array_equal(g_idx[:K], np.arange(K) // block_size):
        raise Error("g_idx reorders its blocks")
    steps = _unpacked(b, bits, N, scales.shape[1] * block_size, "B")[:, :K]
    if zero_points is None:
        zero_points = np.array(2 ** (bits - 1))
    elif zero_points.dtype == np.uint8:
        zero_points = _unpacked(zero_points, bits, len(scales), scales.shape[1], "zero_points")
    elif (zero_points == np.clip(np.rint(zero_points), 0, 255)).all():
        zero_points = zero_points.reshape(scales.shape)
    else:
        raise Error("its zero points are not whole numbers from 0 to 255")
    weights = Compressed.of_integers(steps, zero_points, scales, block_size)
    result = weights.times(a, quantize_a=accuracy_level == _INT8_ACTIVATIONS)
    return binary("add", result, bias) if bias else result


def _gather_blocks(
    data: np.ndarray,
    indices: Value,
    scales: np.ndarray,
    zero_points: np.ndarray | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    axes = [algebra.position(axis, data.ndim) for axis in (gather_axis, quantize_axis)]
    if (data.ndim, axes) != (2, [0, 1]):
        raise Error("accepted: a matrix, with gather_axis 0 and quantize_axis 1")
    if data.dtype.name not in ("uint8", "int4", "uint4"):
        raise Error(f"its data is {data.dtype}; accepted: uint8, int4, uint4")
    (n, k), is_packed = data.shape, data.dtype == np.uint8
    k *= 8 // bits if is_packed else 1
    scales = _blocks(k, block_size, scales, n)
    if zero_points is None:
        zero_points = np.array(2 ** (bits - 1) * is_packed)
    elif is_packed:
        zero_points = _unpacked(zero_points, bits, len(scales), scales.shape[1], "zero_points")
    else:
        zero_points = zero_points.astype(np.int8).reshape(scales.shape)
    steps = _unpacked(data, bits, n, k, "data") if is_packed else data.astype(np.int8)
    table = Compressed.of_integers(steps, zero_points, scales, block_size)
    return with_index_check(table.at(indices, scales.dtype.name), indices, [n])


CONVERTERS: Converters = {
    "ConvInteger": _conv_integer,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _matmul_integer,
}
MICROSOFT: Converters = {
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "GatherBlockQuantized": _gather_blocks,
    "MatMulIntegerToFloat": _matmul_to_float,
    "MatMulNBits": _matmul_nbits,
}
