"""Converters of the operators that update a tensor at indices."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Literal

import numpy as np

from tilewright.artifact.sizes import surely
from tilewright.errors import Error
from tilewright.frontends.algebra import binary, broadcast, cast, position, scalar
from tilewright.frontends.onnx.converter import Converters
from tilewright.frontends.scattering import places, scattered, scattered_nd
from tilewright.frontends.shape_tensors import of_dims
from tilewright.frontends.widening import widened
from tilewright.ir import Value, constant
from tilewright.ir.conditions import needed, require
from tilewright.ops.reshape import reshaped

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_REDUCTIONS = {"mul": "multiply", "max": "maximum", "min": "minimum"}
_ON_TRUTHS = {"add": "max", "mul": "min"}


def _reduced(
    scatter: Callable[..., Value], x: Value, indices: Value, updates: Value, reduction: str
) -> Value:
    if x.dtype == "bool" and reduction != "none":
        digits = cast(x, "uint8"), indices, cast(updates, "uint8")
        return cast(_reduced(scatter, *digits, _ON_TRUTHS.get(reduction, reduction)), "bool")
    if reduction != "mean":
        return scatter(x, indices, updates, reduction=_REDUCTIONS.get(reduction, reduction))
    wide = [widened(v) if x.is_float else cast(v, "int64") for v in (x, updates)]
    ones = [broadcast(scalar(1, v.dtype), v.shape) for v in wide]
    total, count = (scatter(old, indices, new, reduction="add") for old, new in (wide, ones))
    return cast(binary("divide" if x.is_float else "floor_divide", total, count), x.dtype)


def _scatter_elements(
    data: Value, indices: Value, updates: Value, *, axis: int, reduction: Reduction = "none"
) -> Value:
    return _reduced(partial(scattered, axis=axis), data, indices, updates, reduction)


def _scatter_nd(
    data: Value, indices: Value, updates: Value, *, reduction: Reduction = "none"
) -> Value:
    return _reduced(scattered_nd, data, indices, updates, reduction)


def _tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Value:
    """Each row of the update has the indices of a batch, the axes up to `axis`, and that."""
    axis, batch = position(axis, len(cache.shape)), cache.shape[0]
    others = [(v.shape[:axis], v.shape[axis + 1 :]) for v in (cache, update)]
    if not axis or others[0] != others[1] or surely(update.shape[axis], ">", cache.shape[axis]):
        raise Error(f"{list(update.shape)} does not fit {list(cache.shape)} along axis {axis}")
    require(needed(update.shape[axis], "<=", cache.shape[axis]))
    rows, new = (
        reshaped(v, (batch, prod(v.shape[1:axis]), v.shape[axis], prod(v.shape[axis + 1 :])))
        for v in (cache, update)
    )
    indices = places(new.shape[:3], "int64")
    if starts:
        if mode == "circular":
            starts = binary("floor_modulo", starts, cache.shape[axis])
        moves = binary(
            "multiply", reshaped(starts, (batch, 1, 1, 1)), constant(np.array([0, 0, 1], np.int64))
        )
        indices = binary("add", indices, moves)
    if mode == "circular":
        indices = binary("floor_modulo", indices, of_dims(rows.shape[:3]))
    return reshaped(scattered_nd(rows, indices, new, allows_negative=False), cache.shape)


CONVERTERS: Converters = {
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
}
