"""Converters that read, change or fill a shape, join and pad tensors, or sum along one."""

import numpy as np
import tflite

from tilewright.artifact.sizes import greater
from tilewright.errors import Error
from tilewright.frontends import algebra
from tilewright.frontends.algebra import broadcast, concatenated, position, with_axes
from tilewright.frontends.models import check_shape
from tilewright.frontends.shape_tensors import of_dims
from tilewright.frontends.tflite.call import (
    Call,
    Converters,
    UnsupportedError,
    activation,
    kept_encoding,
    qparams,
)
from tilewright.ir import Shape, Value, apply, constant
from tilewright.ir.conditions import broadcast_conditions, broadcast_shapes, require
from tilewright.ir.fields import BYTES
from tilewright.ops import Pad
from tilewright.ops.cast import converted
from tilewright.ops.cumulative_sum import cumulative_sum
from tilewright.ops.references import numeric
from tilewright.ops.reshape import reshaped

_MIRRORS = {tflite.MirrorPadMode.REFLECT: "reflect", tflite.MirrorPadMode.SYMMETRIC: "symmetric"}


def _shape_in(call: Call, number: int) -> Shape:
    check_shape(call.result.name, shape := tuple(call.sizes(number)))
    return shape


def _reshape(call: Call) -> Value:
    """Old files give the shape as an option, in which [0] stands for a scalar's."""
    x, given = call[0], call.optional(1)
    if given and len(given.shape) == 1 and given.dtype == "int32":
        shape = call.sizes(1)
    else:
        shape = list(call.options("Reshape").NewShape)
        shape = [] if shape == [0] else shape
    check_shape(call.result.name, whole := algebra.completed(shape, x.size))
    return reshaped(x, whole)


def _squeeze(call: Call) -> Value:
    x, axes = call[0], call.options("Squeeze").SqueezeDims
    return algebra.squeezed(x, [position(axis, len(x.shape)) for axis in axes])


def _transpose(call: Call) -> Value:
    rank = len(call[0].shape)
    return algebra.transposed(call[0], algebra.positions(call.integers(1, rank), rank))


def _tile(call: Call) -> Value:
    x, repeats = call[0], call.sizes(1, len(call[0].shape))
    check_shape(call.result.name, [size * n for size, n in zip(x.shape, repeats, strict=True)])
    return algebra.tiled(x, repeats)


def _range(call: Call) -> Value:
    call.require_type("int32", "int64")
    (start,), (stop,), step = call.sizes(0, 1), call.sizes(1, 1), call.integer(2)
    if not step:
        raise Error("its step is 0")
    return algebra.numbers(greater(-((start - stop) // step), 0), start, step, call[0].dtype)


def _broadcast_shape(call: Call) -> Value:
    whole = broadcast_shapes(*(shapes := [_shape_in(call, number) for number in (0, 1)]))
    require(need for shape in shapes for need in broadcast_conditions(shape, whole))
    return of_dims(whole, call.result.dtype)


def _joined(values: list[Value], axis: int) -> Value:
    if len({value.dtype for value in values}) > 1:
        raise Error("its inputs' types differ")
    return concatenated(values, axis)


def _concatenate(call: Call) -> Value:
    options = call.options("Concatenation")
    if activation(options):
        raise UnsupportedError("a fused activation")
    values = [_as_encoded_in_result(call, number) for number in range(len(call.all_values()))]
    return _joined(values, options.Axis)


@np.errstate(all="ignore")
def _as_encoded_in_result(call: Call, number: int) -> Value:
    """LiteRT rescales uint8 inputs in float32, with a rounding that only a table reproduces."""
    x, tensor = call[number], call.tensor(number)
    if x.dtype not in BYTES or not len(tensor.scales) + len(call.result.scales):
        return x
    if qparams(tensor) == qparams(call.result):
        return x
    if x.dtype == "int8":
        raise UnsupportedError("int8 inputs whose encodings differ")
    factor = tensor.scales * (1 / call.result.scales)
    steps = np.arange(256, dtype=np.float32) * factor - tensor.zero_points.item(0) * factor
    table = np.clip(numeric.round_away(steps) + call.result.zero_points.item(0), 0, 255)
    return algebra.gathered(constant(table.astype(np.uint8)), converted(x, "int32"), 0)


def _pack(call: Call) -> Value:
    axis = call.options("Pack").Axis
    return _joined([with_axes(value, [axis]) for value in call.all_values()], axis)


def _padded(call: Call, **keys: object) -> Value:
    x = call[0]
    margins = call.sizes(1, 2 * len(x.shape))
    return apply(Pad, x, padding=[*zip(margins[::2], margins[1::2], strict=True)], **keys)


def _pad(call: Call) -> Value:
    if call.optional(2) is None:
        return _padded(call, **kept_encoding(call))
    if (value := call.known(2)).size != 1:
        raise Error(f"it pads with {value.size} values; accepted: one")
    return _padded(call, value=value.item())


def _mirror_pad(call: Call) -> Value:
    if (mode := call.options("MirrorPad").Mode) not in _MIRRORS:
        raise Error(f"its mode is number {mode}; accepted: REFLECT or SYMMETRIC")
    return _padded(call, mode=_MIRRORS[mode])


def _running_sum(call: Call) -> Value:
    call.require_type("float32", "int32", "int64")
    axis, options = position(call.integer(1), len(call[0].shape)), call.options("Cumsum")
    return cumulative_sum(call[0], axis, bool(options.Exclusive), bool(options.Reverse))


CONVERTERS: Converters = {
    "BROADCAST_ARGS": _broadcast_shape,
    "BROADCAST_TO": lambda call: broadcast(call[0], _shape_in(call, 1)),
    "CONCATENATION": _concatenate,
    "CUMSUM": _running_sum,
    "EXPAND_DIMS": lambda call: with_axes(call[0], call.integers(1, 1)),
    "FILL": lambda call: broadcast(reshaped(call[1], ()), _shape_in(call, 0)),
    "MIRROR_PAD": _mirror_pad,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "RANGE": _range,
    "RANK": lambda call: of_dims(len(call[0].shape), call.result.dtype),
    "RESHAPE": _reshape,
    "SHAPE": lambda call: of_dims(call[0].shape, call.result.dtype),
    "SQUEEZE": _squeeze,
    "TILE": _tile,
    "TRANSPOSE": _transpose,
}
