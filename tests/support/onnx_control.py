"""ONNX models that have branches and loops."""

import numpy as np
from onnx import TensorProto

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def branches(b):
    """One condition is an input, and the other is computed within a branch."""
    x, flag, w = b.input(b.floats(3, 8)), b.input(np.array(True)), b.floats(8, 8)
    shared = b.Tanh(x)

    def first():
        y = b.MatMul(shared, w)
        inner = b.If(
            b.Greater(b.ReduceSum(y, keepdims=0), 0.0),
            then_branch=b.subgraph(lambda: [b.Concat(b.Relu(y), shared, axis=1)]),
            else_branch=b.subgraph(lambda: [b.Concat(y, b.Neg(y), axis=1)]),
        )
        return [inner, b.Identity(x)]

    second = b.subgraph(lambda: [b.Identity(b.floats(3, 16)), b.Sigmoid(shared)])
    y, z = b.If(flag, then_branch=b.subgraph(first), else_branch=second, outputs=2)
    return [y, b.Add(z, shared)]


def scan(b):
    """Its variables change places, and it reads and writes along other axes, and backwards."""
    xs, w = b.input(b.floats(2, 5, 6)), b.floats(6, 6)

    def body(p, q, x):
        y = b.Tanh(b.Add(b.MatMul(p, b.Mul(w, 0.5)), x))
        return [b.Sub(q, y), b.Identity(p), y, b.ReduceMax(y, keepdims=0)]

    return b.Scan(
        b.input(b.floats(2, 6)),
        b.floats(2, 6),
        xs,
        body=b.subgraph(body, FLOAT, FLOAT, FLOAT),
        num_scan_inputs=1,
        scan_input_axes=[1],
        scan_input_directions=[1],
        scan_output_axes=[-1, 0],
        scan_output_directions=[0, 1],
        outputs=4,
    )


def nested_loops(b):
    """A counted loop gathers by its counter. The one within it runs until a value is large."""
    table, x = b.input(b.floats(4, 3)), b.input(b.floats(3))

    def doubling(_, __, value):
        value = b.Mul(value, 2.0)
        return [b.Less(b.ReduceMax(value, keepdims=0), 20.0), value]

    def body(i, going, total):
        start = b.Add(b.Abs(b.Gather(table, i)), 0.01)
        inner = b.Loop(None, np.array(True), start, body=b.subgraph(doubling, INT64, BOOL, FLOAT))
        even = b.If(
            b.Equal(b.Mod(i, 2), 0),
            then_branch=b.subgraph(lambda: [b.Add(total, inner)]),
            else_branch=b.subgraph(lambda: [b.Sub(total, inner)]),
        )
        return [b.Identity(going), even, b.Concat(x, even, axis=0)]

    return b.Loop(4, None, x, body=b.subgraph(body, INT64, BOOL, FLOAT), outputs=2)


def growing(b):
    """Each iteration makes its variable longer, so it is unrolled."""
    x = b.input(b.floats(2))

    def body(i, _, joined):
        return [b.Less(i, 2), b.Concat(joined, b.Mul(x, b.Cast(i, to=FLOAT)), axis=0)]

    return [b.Loop(None, np.array(True), x, body=b.subgraph(body, INT64, BOOL, FLOAT))]


def counted_by_data(b):
    x, count = b.input(b.floats(5)), b.input(np.array(3))
    body = b.subgraph(
        lambda _, going, y: [b.Identity(going), b.Add(b.Tanh(y), x)], INT64, BOOL, FLOAT
    )
    return [b.Loop(count, None, x, body=body)]


MODELS = branches, scan, nested_loops, growing, counted_by_data
