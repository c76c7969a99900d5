"""Checks for the data on which a model's own runtime stops.

Each function returns `result` with a `Check`, unless the data cannot be bad. Constants are tested
at once. The operators themselves never fail: they clamp an index, and give 0 for a division by 0.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import isqrt

import numpy as np

from tilewright.artifact.sizes import (
    Dim,
    Relation,
    Symbolic,
    greater,
    highest,
    lesser,
    lowest,
    surely,
)
from tilewright.errors import Error
from tilewright.frontends.shape_tensors import as_dims, of_dims
from tilewright.ir import Check, Value, apply, constant
from tilewright.ir.conditions import needed, require
from tilewright.ops import ArgMax, Binary, Broadcast, Cast, Reduce, Reshape, TopK, Transpose
from tilewright.ops.base.viewing import ViewOperator
from tilewright.ops.concat import concatenated
from tilewright.ops.gather import GatherOperator
from tilewright.ops.range import Range
from tilewright.ops.reshape import reshaped

# How many operators `_bounds` looks back through. Exporters put a few reshapes, a cast and a clip
# between an arg-max and its gather. Giving up only costs a check.
_LOOK_BACK = 8
# A reduction to one element runs on one thread or work-group. This many bools are 256 for each of
# 256 work-items.
_MOST_IN_ONE_STAGE = 1 << 16
_OPPOSITES: dict[str, Relation] = {"less": ">=", "greater": "<=", "equal": "!="}


def with_index_check(
    result: Value, indices: Value, sizes: Sequence[Dim], allows_negative: bool = True
) -> Value:
    """`sizes` are those of the indexed axes: one, or one for each place on the indices' last."""
    last = [size - 1 for size in sizes]
    first = [-size if allows_negative else 0 for size in sizes]
    ranges = ", ".join(f"{low} to {high}" for low, high in zip(first, last, strict=True))
    low, high = _bounds(indices)
    tests = {} if all(surely(low, ">=", end) for end in first) else {"less": first}
    tests |= {} if all(surely(high, "<=", end) for end in last) else {"greater": last}
    return _checked(result, indices, tests, f"an index is out of range; accepted: {ranges}")


def with_length_check(result: Value, lengths: Value, most: Dim) -> Value:
    fault = f"a length is out of range; accepted: 0 to {most}"
    return _checked(result, lengths, {"less": [0], "greater": [most]}, fault)


def with_divisor_check(result: Value, divisor: Value) -> Value:
    if divisor.dtype.startswith(("int", "uint")):
        low, high = _bounds(divisor)
        if surely(low, ">", 0) or surely(high, "<", 0):
            return result
    return _checked(result, divisor, {"equal": [0]}, "a divisor is 0")


def with_root_check(result: Value, steps: Value, zero_point: int) -> Value:
    """For the root of a quantized tensor, whose result has no NaN to give."""
    tests = {} if surely(_bounds(steps)[0], ">=", zero_point) else {"less": [zero_point]}
    return _checked(result, steps, tests, "a value under a square root is negative")


def with_equality_check(result: Value, tested: Value, expected: Dim, fault: str) -> Value:
    return _checked(result, tested, {"less": [expected], "greater": [expected]}, fault)


def _checked(result: Value, tested: Value, tests: Mapping[str, Sequence[Dim]], fault: str) -> Value:
    """An element is bad if any of `tests` holds: each is a comparison, and what to compare with."""
    if all(len(limits) == 1 for limits in tests.values()):
        while isinstance(tested.operator, Broadcast | Reshape | Transpose):  # the same elements
            (tested,) = tested.inputs
    is_fixed = not any(isinstance(end, Symbolic) for ends in tests.values() for end in ends)
    if tested.data is not None and is_fixed:
        if any(getattr(np, name)(tested.data, limits).any() for name, limits in tests.items()):
            raise Error(fault)
        return result
    if not tests or not result.size:
        return result
    if (dims := as_dims(tested)) is not None:  # a condition on the sizes is tested before the run
        for name, ends in tests.items():
            pairs = np.broadcast(dims, np.array(ends, object))
            needs = (need for a, b in pairs for need in needed(a, _OPPOSITES[name], b))
            require(replace(need, message=fault) for need in needs)
        return result
    limits = {name: of_dims(ends, tested.dtype) for name, ends in tests.items()}
    found = [apply(Binary, tested, limit, function=name) for name, limit in limits.items()]
    failed = _any(reduce(partial(apply, Binary, function="or"), found))
    return replace(result, check=Check(tested, failed, fault))


def _any(bools: Value) -> Value:
    """Many are reduced in two stages, as the squarest matrix that their count allows."""
    if isinstance(bools.size, Symbolic):
        if lowest(bools.size) == 0:  # the maximum of nothing is undefined
            bools = concatenated([reshaped(bools, [bools.size]), constant(np.zeros(1, bool))], 0)
        elif highest(bools.size) > _MOST_IN_ONE_STAGE:
            bools = apply(Reduce, bools, axes=[len(bools.shape) - 1], function="max")
    elif bools.size > _MOST_IN_ONE_STAGE:
        rows = next(n for n in range(isqrt(bools.size), 0, -1) if bools.size % n == 0)
        bools = apply(Reduce, reshaped(bools, (rows, bools.size // rows)), axes=[1], function="max")
    axes = [*range(len(bools.shape))]
    return apply(Reduce, bools, axes=axes, function="max") if bools.size != 1 else bools


def _bounds(value: Value, depth: int = _LOOK_BACK) -> tuple[Dim, Dim]:
    """No element of these integers is below the first, or above the second."""
    if value.data is not None and value.size:
        return int(value.data.min()), int(value.data.max())
    if value.dtype == "bool":
        return 0, 1
    operator, kind = value.operator, np.iinfo(value.dtype)
    if isinstance(operator, Range):
        ends = operator.start, operator.last
        return ends if operator.step >= 0 else (ends[1], ends[0])
    if depth == 0 or operator is None:
        return kind.min, kind.max
    if isinstance(operator, ArgMax):
        return 0, value.inputs[0].size // value.size - 1
    if isinstance(operator, TopK):
        return 0, operator.input[operator.position] - 1
    if isinstance(operator, ViewOperator | GatherOperator):
        return _bounds(value.inputs[0], depth - 1)
    if isinstance(operator, Cast) and "float" not in operator.dtype:
        low, high = _bounds(value.inputs[0], depth - 1)
        if kind.min <= lowest(low) and highest(high) <= kind.max:
            return low, high
    if isinstance(operator, Binary) and not operator.quant and operator.activation == "none":
        pick = {"minimum": lesser, "maximum": greater}.get(operator.function)
        if pick:
            lows, highs = zip(*(_bounds(source, depth - 1) for source in value.inputs), strict=True)
            return pick(*lows), pick(*highs)
    return kind.min, kind.max
