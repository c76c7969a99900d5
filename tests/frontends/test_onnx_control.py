"""If, Loop and Scan, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from support.onnx_control import BOOL, FLOAT, INT64, MODELS
from support.onnx_models import Builder, assert_same, by_runtime, check, read

import tilewright
from tilewright import Error
from tilewright.ops.fused import head_of
from tilewright.passes import optimise
from tilewright.planning.storage import arrange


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
    "target", ["opencl", *(pytest.param(t, marks=pytest.mark.slow) for t in ("host", "aarch64"))]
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


def test_a_loop_that_data_ends_stacks_as_many_rows_as_it_made(tmp_path):
    b = Builder()
    x = b.input(b.floats(3))

    def body(_, __, total):
        total = b.Add(b.Abs(total), b.Abs(x))
        return [b.Less(b.ReduceMax(total, keepdims=0), 5.0), total, b.Neg(total)]

    graph = b.subgraph(body, INT64, BOOL, FLOAT)
    onnx.save(model := b.model(*b.Loop(50, None, x, body=graph, outputs=2)), tmp_path / "m.onnx")
    run = tilewright.build(tmp_path / "m.onnx", out=tmp_path / "built")["run"]
    for feeds in (feeds_like(b, seed) for seed in range(3)):
        assert_same(run(feeds), by_runtime(model, feeds))


def test_what_a_loop_leaves_as_it_is_runs_once(tmp_path):
    b = Builder()
    context = b.MatMul(b.input(b.floats(1, 4)), b.floats(4, 4))
    body = b.subgraph(lambda total, x: [b.Mul(b.Add(total, context), x)], FLOAT, FLOAT)
    result = b.Scan(b.floats(1, 4), b.input(b.floats(5, 4)), body=body, num_scan_inputs=1)
    steps = arrange(optimise(read(b.model(result), tmp_path)))
    assert [step.scopes for step in steps if head_of(step.operator).op == "gemm"] == [()]


def test_each_iteration_draws_its_own_random_numbers(tmp_path):
    b = Builder()
    x = b.input(b.floats(3, 50))
    body = b.subgraph(lambda _, going: [b.Identity(going), b.RandomUniformLike(x)], INT64, BOOL)
    onnx.save(b.model(b.Loop(4, None, body=body)), path := tmp_path / "model.onnx")
    run = tilewright.build(path, out=tmp_path / "built")["run"]
    drawn = [run(b.feeds | {"random_seed": np.int32([seed])}) for seed in (0, 1)]
    assert len(np.unique(drawn)) > 0.99 * np.size(drawn)
    body = b.subgraph(lambda row: [b.RandomUniformLike(row)], FLOAT)
    with pytest.raises(Error, match="RandomUniformLike, within Scan"):
        read(b.model(b.Scan(x, body=body, num_scan_inputs=1)), tmp_path)
