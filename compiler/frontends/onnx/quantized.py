"""Converters of quantization. They state it in floats, for `passes.integers` to take apart."""

from math import prod
from typing import Unpack

import numpy as np

from tilewright.artifact.sizes import highest
from tilewright.errors import Error
from tilewright.frontends import algebra
from tilewright.frontends.algebra import binary, cast, matmul
from tilewright.frontends.onnx.converter import Converters
from tilewright.frontends.onnx.tensors import dtype_name
from tilewright.frontends.onnx.windows import Sliding, convolution
from tilewright.ir import Value, apply, constant
from tilewright.ir.fields import BYTES
from tilewright.ops import Dequantize, Quantize, QuantizeBy
from tilewright.ops.cast import converted
from tilewright.ops.reshape import reshaped

_WEIGHT_TYPES = ("int2", "uint2", "int4", "uint4", "int16", "uint16", "int32")


def _spread(parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point, shaped to broadcast with x."""
    if parameter.size == 1:
        return reshaped(parameter, ())
    axis = algebra.position(axis, len(x.shape))
    size = x.shape[axis]
    blocks = *x.shape[:axis], -(-size // max(block_size, 1)), *x.shape[axis + 1 :]
    if parameter.shape != (blocks if block_size > 0 else (size,)):
        raise Error(f"scales of shape {list(parameter.shape)} do not fit {list(x.shape)}")
    if block_size <= 0:
        return algebra.along(parameter, axis, len(x.shape))
    if x.data is not None and parameter.data is not None:
        return constant(parameter.data.take(np.arange(x.data.shape[axis]) // block_size, axis))
    split = reshaped(parameter, (*blocks[: axis + 1], 1, prod(blocks[axis + 1 :])))
    length = min(block_size, highest(size))
    copies = algebra.broadcast(split, (*split.shape[:-2], length, split.shape[-1]))
    whole = reshaped(copies, (*blocks[:axis], blocks[axis] * length, *blocks[axis + 1 :]))
    return algebra.sliced(whole, {axis: slice(0, size)})


def _qparams(scale: Value, zero_point: Value) -> dict[str, object] | None:
    """If there is one for the whole tensor, and it is constant."""
    if scale.data is None or zero_point.data is None or zero_point.dtype not in BYTES:
        return None
    is_one = scale.size == zero_point.size == 1
    return {"scale": scale.data.item(), "zero_point": zero_point.data.item()} if is_one else None


def _check_type(x: Value, dtype: str) -> None:
    if dtype not in BYTES and (x.data is None or dtype not in _WEIGHT_TYPES):
        raise Error(f"type {dtype}; accepted: int8, uint8 and, in constants, other integers")


def _dequantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    _check_type(x, x.dtype)
    dtype = dtype_name(output_dtype) if output_dtype else scale.dtype
    zero_point = zero_point or constant(np.zeros((), x.dtype))
    if qparams := _qparams(scale, zero_point):
        return cast(apply(Dequantize, x, quant={"input": qparams}, folds=False), dtype)
    if x.dtype not in (*BYTES, "int32"):
        x = cast(x, "int8" if x.dtype[-1] in "24" else "int32")
    steps, zero_point = cast(x, "float32", folds=False), cast(zero_point, "float32")
    if zero_point.data is None or zero_point.data.any():
        steps = binary("subtract", steps, _spread(zero_point, x, axis, block_size))
    factors = _spread(converted(scale, "float32"), x, axis, block_size)
    return cast(binary("multiply", steps, factors), dtype)


def _quantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """`saturate` is for 8-bit floats, which are refused."""
    dtype = dtype_name(output_dtype) if output_dtype else "uint8"
    if (dtype := dtype if zero_point is None else zero_point.dtype) not in BYTES:
        raise Error(f"type {dtype}; accepted: int8, uint8")
    zero_point = zero_point or constant(np.zeros((), dtype))
    division = dtype_name(precision) if precision else scale.dtype
    if division != "float32":
        raise Error(f"it divides in {division}; accepted: float32")
    x, scale = cast(x, "float32"), converted(scale, "float32")
    if qparams := _qparams(scale, zero_point):
        return apply(Quantize, x, to=dtype, quant={"output": qparams}, rounding="even")
    scale, zero_point = (_spread(each, x, axis, block_size) for each in (scale, zero_point))
    return apply(QuantizeBy, x, scale, zero_point, to=dtype)


def _quantized_convolution(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    b: Value | None = None,
    *,
    group: int,
    **attributes: Unpack[Sliding],
) -> Value:
    result = convolution(
        _dequantize(x, reshaped(x_scale, ()), reshaped(x_zero_point, ())),
        _dequantize(w, w_scale, w_zero_point, axis=0),
        b and _dequantize(b, binary("multiply", x_scale, w_scale), axis=0),
        group=group,
        **attributes,
    )
    return _quantize(result, reshaped(y_scale, ()), reshaped(y_zero_point, ()))


def _quantized_matmul(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    a_scale, b_scale, y_scale = (
        converted(scale, "float32") for scale in (a_scale, b_scale, y_scale)
    )
    a = _dequantize(a, a_scale, a_zero_point, axis=-2)
    b = _dequantize(b, b_scale, b_zero_point, axis=-1)
    return _quantize(matmul(a, b), reshaped(y_scale, ()), reshaped(y_zero_point, ()))


CONVERTERS: Converters = {
    "DequantizeLinear": _dequantize,
    "QLinearConv": _quantized_convolution,
    "QLinearMatMul": _quantized_matmul,
    "QuantizeLinear": _quantize,
}
