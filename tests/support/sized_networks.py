"""Small networks with run-time sizes."""

from dataclasses import replace

import numpy as np
from support.networks import Maker

from tilewright.artifact.sizes import resolved
from tilewright.ir import Symbolic, apply
from tilewright.ops import Concat, Gemm, Softmax, Transpose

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


def cached_attention():
    make = Maker()
    x, past = make.input(TOKENS, 16), make.input(PAST, 16)
    present = apply(Concat, past, apply(Gemm, x, make.weights(16, 16)), axis=0)
    scores = apply(Gemm, x, apply(Transpose, present, axes=(1, 0)))
    y = apply(Gemm, apply(Softmax, scores, axis=1), present)
    return replace(make.network(y, present), state={"x1": "y1"})
