"""If, Loop and Scan, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from support.onnx_models import Builder, assert_same, by_runtime, check, read

import tilewright
from tilewright import Error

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


def feeds_like(b, seed):
    rng = np.random.default_rng(seed)
    kinds = {
        "f": lambda x: rng.uniform(-1, 1, x.shape),
        "b": lambda _: seed % 3,
        "i": lambda _: seed,
    }
    return {name: np.array(kinds[x.dtype.kind](x), x.dtype) for name, x in b.feeds.items()}


@pytest.mark.parametrize("make", MODELS)
def test_a_model_is_read_as_onnx_runtime_runs_it(make, tmp_path):
    b = Builder()
    check(b, make(b), tmp_path)


@pytest.mark.parametrize(
    "target", ["host", "opencl", pytest.param("aarch64:cortex-a76", marks=pytest.mark.slow)]
)
def test_a_built_model_takes_every_path(target, tmp_path):
    b = Builder()
    model = b.model(*(output for make in MODELS for output in make(b)))
    onnx.save(model, path := tmp_path / "model.onnx")
    run = tilewright.build(path, target=target, out=tmp_path / "built")["run"]
    for seed in range(6):
        feeds = feeds_like(b, seed)
        assert_same(run(feeds), by_runtime(model, feeds))


@pytest.mark.parametrize("target", ["host", pytest.param("opencl", marks=pytest.mark.slow)])
def test_a_loop_is_bounded_and_bad_data_counts_only_where_it_is_met(target, tmp_path):
    b = Builder()
    table, count, flag = b.input(b.floats(4)), b.input(np.array(0)), b.input(np.array(True))
    index = b.input(np.array(0))

    def body(i, going, total):
        return [b.Identity(going), b.Add(total, b.Gather(table, b.Div(i, 2)))]

    total = b.Loop(count, None, 0.0, body=b.subgraph(body, INT64, BOOL, FLOAT))
    picked = b.If(
        flag,
        then_branch=b.subgraph(lambda: [b.Gather(table, index)]),
        else_branch=b.subgraph(lambda: [b.Identity(total)]),
    )
    onnx.save(b.model(picked, b.Neg(total)), path := tmp_path / "model.onnx")
    ranges, x = {"iterations": (0, 9)}, b.feeds[table]
    run = tilewright.build(path, target=target, out=tmp_path / "built", ranges=ranges)["run"]
    assert run(x, 8, False, 99)[0] == pytest.approx(2 * x.sum())
    for arguments in (8, True, 99), (9, False, 0):
        with pytest.raises(Error, match="an index is out of range"):
            run(x, *arguments)
    ranges = {"iterations": (0, 5)}
    run = tilewright.build(path, target=target, out=tmp_path / "short", ranges=ranges)["run"]
    assert run(x, 5, True, 1)[0] == x[1]
    with pytest.raises(Error, match="a loop has not ended after 5 iterations"):
        run(x, 2**62, True, 1)


def test_a_scan_takes_a_run_time_length(tmp_path):
    b = Builder()
    body = b.subgraph(lambda total, x: [y := b.Add(total, x), b.Relu(y)], FLOAT, FLOAT)
    results = b.Scan(b.floats(3), b.input(b.floats(4, 3)), body=body, num_scan_inputs=1, outputs=2)
    model = b.model(*results)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "steps"
    onnx.save(model, path := tmp_path / "model.onnx")
    run = tilewright.build(path, out=tmp_path / "built", ranges={"steps": (1, 9)})["run"]
    for steps in 1, 9, 4:
        feeds = {"x0": b.floats(steps, 3)}
        assert_same(run(feeds), by_runtime(model, feeds))


def test_branches_of_two_shapes_are_refused(tmp_path):
    b = Builder()
    x = b.input(b.floats(1, 4))
    y = b.If(
        b.input(np.array(True)),
        then_branch=b.subgraph(lambda: [b.Squeeze(x, [0])]),
        else_branch=b.subgraph(lambda: [b.Identity(x)]),
    )
    with pytest.raises(Error, match=r"its branches give float32 \[4\] and float32 \[1, 4\]"):
        read(b.model(y), tmp_path)
