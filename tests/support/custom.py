"""An operator for each of `custom_definitions`, with stock TVM as its reference."""

from functools import cache, reduce
from itertools import pairwise
from typing import ClassVar

import numpy as np
import pytest
from support.custom_definitions import COMPUTED, GENERAL, REFUSED, along_rows, random_product
from support.random_te import random_program
from tvm import te

import tilewright
from tilewright.artifact.sizes import Symbolic
from tilewright.ir import Node, TensorType
from tilewright.ir.stages import Store
from tilewright.measure.candidates import Case
from tilewright.ops import Operator
from tilewright.ops.user.definition import Definition
from tilewright.ops.user.oracle import by_stock_tvm, widened
from tilewright.schedules import Space

TARGETS = [
    "host",
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("aarch64:cortex-a76", "opencl")),
]


def under_every_schedule(operator, target, rng=None):
    """With `rng`, under one config at random too."""
    node = Node("kernel", operator)
    space = Space(node, target)
    configs = [space.complete({"schedule": name}) for name in space.schedules]
    return [Case(node, config, {}) for config in configs + ([space.sample(rng)] if rng else [])]


def _clamped_rows(a, b):
    return a[b.clip(0, len(a) - 1)]


def _segments(a, b):
    return np.array([a[start:][: max(n - 3, 0)].sum() for start, n in pairwise(b % 20)])


# Stock TVM reads outside a tensor at a bad index, ignores `init`, and cannot compare bools.
_BY_NUMPY = {
    "unclamped_index": _clamped_rows,
    "unclamped_rows": _clamped_rows,
    "initial_value": lambda a: a.sum(1),
    "initial_value_of_a_loop": lambda a: reduce(lambda x, y: x * y + y, a.T),
    "byte_as_an_index": _clamped_rows,
    "segments": _segments,
    "truths_in_a_loop": lambda a: a.sum(1) % 2 == 1,
}


def _typed(inputs):
    return [x if isinstance(x[-1], str) else (x, "float32") for x in inputs]


def decorated(name, function, inputs):
    shapes, dtypes = zip(*_typed(inputs), strict=True)
    return tilewright.operator(lambda *xs: function(*xs), name=name)(inputs=shapes, dtype=dtypes)


@cache
def _definition(name):
    """The function, its inputs, which are named a, b and c, its result, and its weights."""
    if isinstance(name, int):
        function, inputs, weights = random_product(name)
    elif isinstance(name, tuple):
        (function, inputs), weights = random_program(*name), None
    else:
        (function, *inputs), weights = (COMPUTED | GENERAL).get(name) or REFUSED[name][1:], None
    typed = _typed(inputs)
    tensors = [te.placeholder(*x, name=letter) for letter, x in zip("abc", typed, strict=False)]
    return function, tensors, function(*tensors), weights


@cache
def _for_stock_tvm(name):
    _, tensors, result, _ = _definition(name)
    return Definition(tensors, [result])


def _type_of(name, tensor):
    return TensorType(name, tuple(map(int, tensor.shape)), str(tensor.dtype))


class Custom(Operator):
    op: ClassVar[str] = "custom"

    name: str | int | tuple[int]
    """A definition's, the seed of a random product, or that of a random program in a tuple."""

    @property
    def weights(self):
        return _definition(self.name)[3]

    def inputs(self):
        return tuple(_type_of(tensor.op.name, tensor) for tensor in _definition(self.name)[1])

    def output(self):
        return _type_of("output", _definition(self.name)[2])

    def define(self, tensors):
        return [Store(_definition(self.name)[0](*(tensors[t.name] for t in self.inputs())))]

    def reference(self, *arrays):
        if self.name in _BY_NUMPY:
            return _BY_NUMPY[self.name](*map(widened, arrays))
        return widened(by_stock_tvm(_for_stock_tvm(self.name), arrays)[0])


class RowSums(Operator):
    """Of a number of rows that is known only at run time."""

    op: ClassVar[str] = "row_sums"
    shift: float = 0

    def inputs(self):
        return (TensorType("a", (Symbolic.named("m"), 37), "float32"),)

    def output(self):
        return TensorType("output", (Symbolic.named("m"),), "float32")

    def define(self, tensors):
        return [Store(along_rows(lambda x: x + self.shift if self.shift else x)(tensors["a"]))]

    def reference(self, a):
        return (a.astype(float) + self.shift).sum(1)
