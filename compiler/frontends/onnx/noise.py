"""Converters of the random operators. A model that has any gets one more input, for their seed."""

from collections.abc import Iterable
from functools import partial
from zlib import crc32

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from tilewright.errors import Error
from tilewright.frontends.algebra import binary, broadcast, cast, scalar
from tilewright.frontends.onnx.converter import Converters, Ints
from tilewright.frontends.onnx.tensors import dtype_name
from tilewright.ir import Shape, Value, apply
from tilewright.ir.fields import HALVES
from tilewright.ops import Random
from tilewright.ops.reshape import reshaped

SEED = "random_seed"
"""The input's name."""
_SPREAD = 0x61C88647
"""2^32 over the golden ratio squared, which keeps neighbouring seeds' iterations far apart."""


def declare_seed(model: ModelProto, needed: Iterable[NodeProto]) -> None:
    """`needed` are the main graph's nodes that an output depends on."""
    pending = [*needed, *(node for function in model.functions for node in function.node)]
    while pending:
        if (node := pending.pop()).op_type in CONVERTERS:
            model.graph.input.append(helper.make_tensor_value_info(SEED, TensorProto.INT32, [1]))
            return
        pending += (inner for attribute in node.attribute for inner in attribute.g.node)


def iteration_seed(seed: Value | None, iterations: Iterable[Value | None]) -> Value:
    """So that each iteration of the loops around a node draws other numbers."""
    if not seed:
        raise Error(f"there is no input {SEED}")
    for number in iterations:
        if not number:
            raise Error("each iteration would draw the same numbers; accepted: within a Loop")
        seed = binary("add", binary("multiply", seed, _SPREAD), cast(number, "int32"))
    return seed


def _drawn(
    distribution: str,
    like: Value | None = None,
    *,
    shape: Ints = (),
    dtype: int | None = None,
    seed: float | None = None,
    mean: float = 0,
    scale: float = 1,
    low: float = 0,
    high: float = 1,
    source: tuple[Value, str],
) -> Value:
    """`source` is the model's seed and the node's name. That picks the stream, unless the node has
    a seed of its own."""
    sizes: Shape = like.shape if like else tuple(shape)
    kind = like.dtype if like and dtype is None else dtype_name(dtype or 0)
    if 0 in sizes:
        return broadcast(scalar(0, kind), sizes)
    stream = crc32(source[1].encode() if seed is None else np.float32(seed).tobytes())
    keys = {"shape": sizes or (1,), "distribution": distribution, "stream": stream}
    keys["dtype"] = kind if kind in HALVES and distribution == "uniform" else "float32"
    x = reshaped(apply(Random, source[0], **keys), sizes)
    if (factor := scale * (high - low)) != 1:
        x = binary("multiply", x, factor)
    return cast(binary("add", x, mean + low) if mean + low else x, kind)


def _bernoulli(
    chances: Value,
    *,
    dtype: int | None = None,
    seed: float | None = None,
    source: tuple[Value, str],
) -> Value:
    drawn = _drawn("uniform", wide := cast(chances, "float32"), seed=seed, source=source)
    return cast(binary("less", drawn, wide), chances.dtype if dtype is None else dtype_name(dtype))


CONVERTERS: Converters = {
    f"Random{name}{like}": partial(_drawn, name.lower())
    for name in ("Normal", "Uniform")
    for like in ("", "Like")
} | {"Bernoulli": _bernoulli}
