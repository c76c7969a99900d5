"""Models whose sizes come from their data, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from support.cprograms import PROGRAMS, STRICT, run
from support.onnx_models import Builder, assert_same, by_runtime

import tilewright

SLOW = [
    pytest.param(target, marks=pytest.mark.slow)
    for target in ("opencl", "aarch64", "opencl:mali-g76")
]


def selection():
    """Its second count depends on its first. Its last output has rows of a length that is found
    only after their first elements have been computed."""
    b = Builder()
    x = b.input(b.floats(12, 4))
    sums = b.ReduceSum(early := b.Tanh(x), [1], keepdims=0)
    kept = b.Compress(early, b.Greater(sums, 0.0), axis=0)
    places = b.NonZero(b.Greater(b.MatMul(kept, b.floats(4, 3)), 0.5))
    joined = b.Concat(b.Reshape(sums, [4, 3]), b.Transpose(kept), axis=1)
    return b.model(kept, places, joined)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("found")
    onnx.save(selection(), path := folder / "net.onnx")

    def build(target):
        if not (out := folder / target.replace(":", "-")).exists():
            tilewright.build(path, target, out=out, ranges={"count": (0, 10)})
        return tilewright.load(out, threads=2)

    return build


@pytest.mark.parametrize("target", ["host", *SLOW])
def test_outputs_have_the_shapes_that_the_data_gives(built, target):
    library, rng = built(target), np.random.default_rng(0)
    for shift in 0, -5, 0.2, -0.2:
        x = rng.uniform(-1, 1, (12, 4)).astype("f") + np.float32(shift)
        assert_same(library["run"](x), by_runtime(selection(), {"x0": x}))
    shapes = {layer.name: result.shape for layer, result in library["run"].layer_results(x)}
    assert shapes["MatMul4_0"] == (len(library["run"](x)[0]), 3)
    with pytest.raises(tilewright.Error, match=r"count, a size .* must be from 0 to 10"):
        library["run"](x + 5)
    with pytest.raises(tilewright.Error, match="takes no out"):
        library["run"](x, out=[x] * 3)


def test_the_c_interface(built, tmp_path):
    folder = built("host").folder
    run("gcc", "-std=c99", *STRICT, "-fsyntax-only", folder / "src/net.c")
    for source in folder / "main.c", PROGRAMS / "found.c":
        inputs = f"-I{folder}/include", source, folder / "lib/libnet.a"
        run("gcc", "-std=c99", *STRICT, *inputs, "-o", tmp_path / "program")
        run(tmp_path / "program")


@pytest.mark.parametrize("target", ["host", pytest.param("opencl", marks=pytest.mark.slow)])
def test_verify_and_bench_follow_them(built, target):
    report = tilewright.verify(built(target))
    assert report, report.cases
    assert len({case.sizes["count"] for case in report.cases}) > 1
    (timed,) = tilewright.bench(built(target), data={"x0": np.eye(12, 4)}).cases
    assert timed.seconds and timed.sizes["count"] == 4


@pytest.mark.parametrize("target", ["host", pytest.param("opencl", marks=pytest.mark.slow)])
def test_a_length_that_an_input_gives(target, tmp_path):
    b = Builder()
    steps = b.Cast(b.Range(0, b.input(np.int64(6)), 1), to=1)
    onnx.save(model := b.model(b.Reshape(steps, [-1, 3])), path := tmp_path / "net.onnx")
    library = tilewright.build(path, target, out=tmp_path / "net", ranges={"length": (3, 30)})
    assert_same([library["run"](6)], by_runtime(model, b.feeds))
    for bad in -1, 7, 33, 2**40 + 6:
        with pytest.raises(tilewright.Error, match="must be from 3 to 30, and "):
            library["run"](bad)


def test_a_table_may_be_empty_only_if_nothing_is_looked_up(tmp_path):
    b = Builder()
    table, indices = b.input(b.floats(3, 4)), b.input(np.array([2, 0]))
    model = b.model(b.Gather(table, indices))
    for tensor, name in zip(model.graph.input, "nm", strict=True):
        tensor.type.tensor_type.shape.dim[0].dim_param = name
    onnx.save(model, path := tmp_path / "net.onnx")
    gather = tilewright.build(path, out=tmp_path / "net", ranges=dict.fromkeys("nm", (0, 5)))["run"]
    x, places = b.feeds.values()
    assert_same([gather(x, places), gather(x[:0], places[:0])], [x[places], x[:0]])
    with pytest.raises(tilewright.Error, match="n must be at least 1"):
        gather(x[:0], places)
