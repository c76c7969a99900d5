"""Seeded inputs that are valid for a model.

Indices are any that fit their table, divisors are from 1 to 3, and bytes span their range. Floats
are from -1 to 1. Other integers and bools are 1 in the first run, and then 0 or 1.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tilewright.artifact.dtypes import is_float
from tilewright.artifact.sizes import lowest
from tilewright.artifact.tensors import TensorType
from tilewright.frontends.data import Inputs
from tilewright.ir import Graph, Value
from tilewright.ops import Binary, Cast, Concat
from tilewright.ops.base.viewing import ViewOperator
from tilewright.ops.binary import DIVISIONS
from tilewright.ops.gather import GatherOperator

_MOST_DIVISOR = 3  # small, since the dividend may be too


def index_limits(graph: Graph) -> dict[str, int]:
    """For each input that indexes a table, such as an embedding, the least size that it indexes."""
    limits: dict[Value, int] = {}
    for value in reversed(graph.values):
        operator = value.operator
        if isinstance(operator, GatherOperator):
            source, limit = value.inputs[1], min(map(lowest, operator.indexed_sizes()))
        elif isinstance(operator, ViewOperator | Cast) and value in limits:
            source, limit = value.inputs[0], limits[value]
        else:
            continue
        limits[source] = min(limit, limits.get(source, limit))
    return {name: limits[value] for name, value in graph.inputs.items() if value in limits}


def divisors(graph: Graph) -> set[str]:
    """The inputs that an integer is divided by."""
    found: set[Value] = set()
    for value in reversed(graph.values):
        operator = value.operator
        if isinstance(operator, Binary) and operator.function in DIVISIONS:
            found.update(() if value.is_float else value.inputs[1:])
        elif isinstance(operator, ViewOperator | Cast | Concat) and value in found:
            found.update(value.inputs)
    return {name for name, value in graph.inputs.items() if value in found}


def draw_inputs(
    tensors: Sequence[TensorType],
    limits: Mapping[str, int],
    seed: int,
    nonzero: Collection[str] = (),
    attempt: int = 0,
) -> Inputs:
    """Odd attempts make a mask of ones, so that any count of it is a valid divisor."""
    rng = np.random.default_rng([seed, attempt] if attempt else seed)

    def draw(tensor: TensorType) -> np.ndarray:
        shape, dtype = tensor.resolve({}), np.dtype(tensor.dtype)
        if tensor.name in limits:
            return rng.integers(limits[tensor.name], size=shape).astype(dtype)
        if tensor.name in nonzero:
            return rng.integers(1, _MOST_DIVISOR, shape, endpoint=True).astype(dtype)
        if is_float(dtype):
            return rng.uniform(-1, 1, shape).astype(dtype)
        if dtype.kind in "iu" and dtype.itemsize == 1:
            kind = np.iinfo(dtype)
            return rng.integers(kind.min, kind.max, shape, dtype, endpoint=True)
        # Most likely a mask. Its zeros become huge scores, beside which no error shows.
        return rng.integers(0 if seed and attempt % 2 == 0 else 1, 2, shape).astype(dtype)

    return [np.asarray(draw(tensor)) for tensor in tensors]
