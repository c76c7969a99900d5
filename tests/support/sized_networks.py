"""Small networks with run-time sizes."""

import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
from support.networks import Maker

from tilewright.artifact.sizes import resolved
from tilewright.errors import Error
from tilewright.frontends import algebra
from tilewright.ir import Symbolic, apply
from tilewright.ir.conditions import noting_conditions
from tilewright.ir.dim import known
from tilewright.ops import Concat, Gemm, Softmax, Transpose
from tilewright.ops.reshape import reshaped

PAST, TOKENS = Symbolic.named("past", (0, 24)), Symbolic.named("tokens", (1, 8))


def tensors(graph, seed=0, **sizes):
    rng = np.random.default_rng(seed)
    shapes = ([resolved(size, sizes) for size in value.shape] for value in graph.inputs.values())
    return [rng.uniform(-1, 1, shape).astype("f") for shape in shapes]


def encoder(tokens):
    """Its second output lies at a run-time offset, and has a run-time stride."""
    make = Maker()
    x = make.input(tokens, 32)
    hidden = apply(Gemm, x, make.weights(32, 48)).named("hidden")
    y = apply(Softmax, hidden, axis=1)
    both = apply(Concat, make.unary("tanh", hidden), y, axis=0)
    return make.network(make.binary("add", hidden, y), apply(Transpose, both, axes=(1, 0)))


def cached_attention(rows=PAST):
    make = Maker()
    x, past = make.input(TOKENS, 16), make.input(rows, 16)
    present = apply(Concat, past, apply(Gemm, x, make.weights(16, 16)), axis=0)
    scores = apply(Gemm, x, apply(Transpose, present, axes=(1, 0)))
    y = apply(Gemm, apply(Softmax, scores, axis=1), present)
    return replace(make.network(y, present), state={"x1": "y1"})


def random_sized_network(seed, length=12):
    """Mostly views and concatenations, whose strides and offsets are run-time ones. It has a cache,
    and a state that is replaced."""
    make, pick = Maker(seed), random.Random(seed).choice
    axis, width = pick([0, 1, 2]), pick([3, 16, 20])
    shapes = [(*(2, width)[:axis], size, *(2, width)[axis:]) for size in (TOKENS, PAST)]
    x, past, kept = (make.input(*shape) for shape in (*shapes, (2, width)))
    present = apply(Concat, past, make.unary("tanh", x), axis=axis)
    following = make.binary("add", make.unary("tanh", kept), make.weights(width))
    values = [x, past, reshaped(kept, (1, 2, width)), present]

    def like(value):
        return pick([other for other in values if other.shape == value.shape])

    def sliced(value, axis):
        part = pick([slice(1, None), slice(-2, None), slice(None, None, 2), slice(None, None, -1)])
        return algebra.sliced(value, {axis: part})

    steps = [
        lambda v, _: make.unary("tanh", v),
        lambda v, _: algebra.binary("subtract", v, like(v)),
        lambda v, _: algebra.transposed(v, pick([(1, 0, 2), (2, 0, 1), (0, 2, 1)])),
        lambda v, axis: algebra.concatenated([v, like(v)], axis),
        lambda v, _: reshaped(v, (v.shape[0] * v.shape[1], 1, v.shape[2])),
        lambda v, axis: algebra.reduced("sum", v, [axis]),
        lambda v, _: algebra.matmul(v, make.weights(known(v.shape[2]), 5)),
        lambda v, _: algebra.matmul(v, algebra.transposed(like(v), (0, 2, 1))),
        sliced,
    ]
    with noting_conditions() as noted:
        for _ in range(length):
            with suppress(Error):
                value = pick(steps)(pick(values[-4:]), pick([0, 1, 2]))
                values += [value] * (0 < value.nbytes < 1 << 18)
    graph = make.network(present, following, *values[-2:], pick(values))
    return replace(graph, state={"x1": "y0", "x2": "y1"}, assumed=tuple(noted))
