"""TFLite's recurrent layers, variables, branches and loops, against LiteRT over several runs."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support.tflite_models import Builder, assert_agrees, assert_same, quantization
from support.tflite_streaming import LAYERS, control_flow, integer_lstm, like, ring_buffer

import tilewright
from tilewright import Error
from tilewright.frontends.tflite import read_tflite


def assert_streams(b, run, runs=4):
    """`run` keeps its own state, as LiteRT does."""
    rng, resolver = np.random.default_rng(0), OpResolverType.BUILTIN_REF
    litert = Interpreter(model_content=b.content(), experimental_op_resolver_type=resolver)
    litert.allocate_tensors()
    for _ in range(runs):
        arrays = [like(rng, array) for array in b.arrays]
        for index, array in zip(b.graph.inputs, arrays, strict=True):
            litert.set_tensor(index, array)
        litert.invoke()
        for got, index in zip(run(*arrays), b.graph.outputs, strict=True):
            assert_same(got, litert.get_tensor(index))


def by_references(b, folder):
    graph = read_tflite(b.save(folder), {})
    state = {
        name: np.full(graph.inputs[name].shape, graph.initial_state.get(name, 0), value.dtype)
        for name, value in graph.inputs.items()
        if name in graph.state
    }

    def run(*arrays):
        found = graph.evaluate(*arrays, *state.values())
        state.update({name: found[graph.outputs[output]] for name, output in graph.state.items()})
        return [found[value] for value in graph.ports[1].values()]

    return run


@pytest.mark.parametrize("count", [8, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("make", "kind"), LAYERS)
def test_a_recurrent_layer_agrees_with_litert(make, kind, count, tmp_path):
    for seed in range(count):
        b = make(seed, kind)
        assert_streams(b, by_references(b, tmp_path))


@pytest.mark.parametrize("make", [ring_buffer, control_flow])
def test_variables_branches_and_loops_agree_with_litert(make, tmp_path):
    b = make()
    assert_streams(b, by_references(b, tmp_path))


@pytest.mark.parametrize(
    "target",
    ["host", *(pytest.param(t, marks=pytest.mark.slow) for t in ("opencl", "aarch64:cortex-a76"))],
)
@pytest.mark.parametrize("make", [ring_buffer, control_flow, lambda: integer_lstm(3)])
def test_a_built_model_streams(make, target, tmp_path):
    b = make()
    run = tilewright.build(b.save(tmp_path), target=target, out=tmp_path / "built")["run"]
    assert_streams(b, lambda *arrays: [run(*arrays)], runs=20)


def test_int16_tensors_are_converted_and_moved_but_not_added(tmp_path):
    b, encoding = Builder(), quantization(2.0**-10)
    x = b.input(np.float32([0.5, -0.5, 1.5, 0.49999997, -2.5, 1e5, -1e5, 333.3]) * 2.0**-10)
    shorts = b.node("RESHAPE", b.node("QUANTIZE", x, to="int16", qparams=encoding), [2, 4])
    b.graph.outputs = [shorts.index, b.node("DEQUANTIZE", shorts, to="float32").index]
    assert_agrees(b, tmp_path)
    b.graph.outputs = [b.node("ADD", shorts, shorts, options="Add").index]
    with pytest.raises(Error, match="ADD with quantized int16 tensors"):
        read_tflite(b.save(tmp_path), {})


def test_a_branch_that_only_assigns_a_variable_is_not_left_out(tmp_path):
    with pytest.raises(Error, match="a variable in a branch or a loop"):
        read_tflite(ring_buffer(may_reset=True).save(tmp_path), {})


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    b = Builder()
    flag = b.input(np.array([True]))
    b.node("IF", flag, flag, options="If", thenSubgraphIndex=0, elseSubgraphIndex=0)
    with pytest.raises(Error, match="its branches and loops are too large"):
        read_tflite(b.save(tmp_path), {})
