"""Keeps the weights of products and look-ups as small as the file has them.

Folding would turn dequantized or widened constants into float32, and packing would store a tied
embedding a second time.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tilewright.artifact.sizes import highest
from tilewright.ir import Graph, Value, apply, constant
from tilewright.ir.fields import BYTES
from tilewright.ops import (
    Binary,
    Cast,
    CompressedGather,
    Gather,
    Gemm,
    Operator,
    Transpose,
    Unary,
)
from tilewright.ops.base.panels import K_STEP
from tilewright.ops.compressing import FEWEST_WEIGHTS, Compressed, narrowed
from tilewright.ops.reshape import reshaped
from tilewright.ops.transpose import transposed
from tilewright.passes.integer_weights import stored_integers

_FEW_ROWS = 4
_FEWEST_STREAMED = 2**16
"""Weights, whose float32 form fills a phone's L2 cache."""

Compressor = Callable[[Value, bool], Compressed | None]
"""Gets weights, and whether they are `[k, n]` rather than `[n, k]`."""


def keep_integers(graph: Graph) -> Graph:
    """Activations stay floats."""
    return _compressed(graph, _integers)


def keep_halves(graph: Graph) -> Graph:
    return _compressed(graph, _halves)


def halves_in_panels(graph: Graph) -> Graph:
    """For a CPU that multiplies in float32, whose `gemm` would pack float16 weights widened."""

    def compress(weights: Value, is_flipped: bool) -> Compressed | None:
        if weights.data is None or weights.dtype != "float16" or weights in tables:
            return None
        return Compressed.of_floats(_columns(weights.data, is_flipped))

    tables = {value.inputs[0] for value in graph.values if isinstance(value.operator, Gather)}
    return _compressed(graph, compress)


def tie_embeddings(graph: Graph) -> Graph:
    """Where a product's constant weights are also a table, both read the same panels."""
    uses = [(v, *found) for v in graph.values if (found := _weights_of(v))]
    matrices = [(v, (w, flip), _columns(w.data, flip)) for v, w, flip in uses if w.data is not None]
    tied: dict[tuple[Value, bool], Compressed] = {}
    for user, table, data in matrices:
        if isinstance(user.operator, Gather) and table not in tied:
            products = ((w, other) for v, w, other in matrices if isinstance(v.operator, Gemm))
            if alike := [w for w, other in products if _are_equal(data, other)]:
                tied |= dict.fromkeys([table, *alike], Compressed.of_floats(data))
    return _compressed(graph, lambda w, flip: tied.get((w, flip))) if tied else graph


def note_shared_weights(graphs: Mapping[str, Graph]) -> dict[str, Graph]:
    """Finds the matrices that a library's entries would each pack in a way of their own."""
    users: dict[int, dict[Operator | None, str]] = defaultdict(dict)
    for name, graph in graphs.items() if len(graphs) > 1 else ():
        for value in graph.values:
            if (found := _weights_of(value)) and found[0].data is not None:
                users[_checksum(found[0].data)].setdefault(value.operator, name)
    shared = frozenset(key for key, own in users.items() if len({*own.values()}) > 1)
    return {name: replace(graph, shared_weights=shared) for name, graph in graphs.items()}


def share_weights(graph: Graph) -> Graph:
    """Panels are the same whatever the product's other sizes."""

    def compress(weights: Value, is_flipped: bool) -> Compressed | None:
        if weights.data is None or _checksum(weights.data) not in graph.shared_weights:
            return None
        return Compressed.of_floats(_columns(weights.data, is_flipped))

    return _compressed(graph, compress) if graph.shared_weights else graph


def narrow_streamed_weights(graph: Graph) -> Graph:
    """A product of few rows takes as long as reading its weights, and a model that was trained in
    float16 is often exported in float32. Storing those as float16 changes none of them."""

    def is_streamed(user: Value | None) -> bool:
        gemm = user and user.operator
        return isinstance(gemm, Gemm) and highest(gemm.m) <= _FEW_ROWS

    def compress(weights: Value, is_flipped: bool) -> Compressed | None:
        data = weights.data
        if data is None or data.dtype != np.float32 or data.size < _FEWEST_STREAMED:
            return None
        if not all(map(is_streamed, graph.users[weights])) or narrowed(data).dtype == data.dtype:
            return None
        is_pruned = 2 * np.count_nonzero(data) <= data.size  # the sparse schedule reads less still
        return None if is_pruned else Compressed.of_floats(_columns(data, is_flipped))

    return graph if graph.precision else _compressed(graph, compress)


def _checksum(data: np.ndarray) -> int:
    """The same for its transpose. Matrices that only happen to agree in it are still kept apart."""
    return int(data.view(f"u{data.itemsize}").sum(dtype=np.uint64))


def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and np.array_equal(a[0], b[0]) and np.array_equal(a, b)


def _columns(weights: np.ndarray, is_flipped: bool) -> np.ndarray:
    return weights.T if is_flipped else weights


def _weights_of(value: Value) -> tuple[Value, bool] | None:
    """As a `Compressor` takes them."""
    operator = value.operator
    if isinstance(operator, Gemm) and operator.accumulate == "float32":
        weights, is_flipped = value.inputs[1], not operator.transpose_b
    elif isinstance(operator, Gather) and operator.position == operator.batch_axes == 0:
        weights, is_flipped = value.inputs[0], False
    else:
        return None
    is_large = isinstance(weights.size, int) and weights.size >= FEWEST_WEIGHTS
    suits = is_large and len(weights.shape) == 2 and value.dtype in CompressedGather.dtypes
    return (weights, is_flipped) if suits else None


def _compressed(graph: Graph, compress: Compressor) -> Graph:
    def rule(value: Value, _: Value) -> Value | None:
        found = _weights_of(value)
        if not (weights := found and compress(*found)):
            return None
        if isinstance(value.operator, Gemm):
            return _product(value.operator, weights, value.inputs[0], *value.inputs[2:])
        return reshaped(weights.at(value.inputs[1], value.dtype), value.shape)

    return graph.rewritten(rule)


def _product(gemm: Gemm, weights: Compressed, a: Value, bias: Value | None = None) -> Value:
    def scaled(x: Value, factor: float) -> Value:
        number = constant(np.array(factor, x.dtype))
        return x if factor == 1 else apply(Binary, x, number, function="multiply")

    a = transposed(a, (1, 0)) if gemm.transpose_a else a
    own = [bias] if bias and gemm.bias is True and gemm.alpha == gemm.beta == 1 else []
    result = scaled(weights.times(a, *own, bias=bool(own)), gemm.alpha)
    if bias and gemm.beta and not own:
        result = apply(Binary, result, scaled(bias, gemm.beta), function="add")
    if gemm.activation == "none":
        return result
    curve = {key: getattr(gemm, key) for key in ("clamp", "negative_slope")}
    return apply(Unary, result, function=gemm.activation, **curve)


def _integers(weights: Value, is_flipped: bool) -> Compressed | None:
    stored = stored_integers(weights)
    if stored is None or stored.steps.dtype.name not in BYTES:
        return None
    steps, zero_point, scale = (_columns(array, is_flipped) for array in stored)
    changes = sum((x[:, 1:] != x[:, :-1]).any(0) for x in (zero_point, scale))
    block = int(np.gcd.reduce(np.flatnonzero(changes) + 1))
    starts, limits = slice(0, None, block or steps.shape[1]), np.iinfo(steps.dtype)
    zero_point, scale = zero_point[:, starts], scale[:, starts]
    if block % K_STEP or zero_point.min() < limits.min or zero_point.max() > limits.max:
        return None
    return Compressed.of_integers(steps, zero_point, scale, block or None)


def _halves(weights: Value, is_flipped: bool) -> Compressed | None:
    """A widened constant, perhaps transposed."""
    operator = weights.operator
    if isinstance(operator, Transpose) and weights.inputs[0].shape[::-1] == weights.shape:
        return _halves(weights.inputs[0], is_flipped != (operator.axes[0] != 0))
    source = weights.inputs[0] if isinstance(operator, Cast) else weights
    if source is weights or source.data is None or source.dtype != "float16":
        return None
    return Compressed.of_floats(_columns(source.data, is_flipped))
