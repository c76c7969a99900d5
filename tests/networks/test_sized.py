"""Models with run-time sizes, several entries and state, against the NumPy references."""

import platform
from dataclasses import replace

import numpy as np
import pytest
from support.cprograms import PROGRAMS, STRICT
from support.cprograms import run as execute
from support.networks import Maker, assert_close, build_graph, outputs
from support.sized_networks import (
    PAST,
    TOKENS,
    cached_attention,
    encoder,
    random_sized_network,
    tensors,
)

import tilewright
from tilewright.frontends import algebra
from tilewright.ir import Graph, Module, Symbolic, apply, constant
from tilewright.ir.conditions import needed
from tilewright.ops import Concat, Gemm, Slice
from tilewright.pipeline import build_module
from tilewright.targets import resolve_target, resolve_targets

OPENCL, AARCH64 = (pytest.param(name, marks=pytest.mark.slow) for name in ("opencl", "aarch64"))
TARGETS = ["host", OPENCL, AARCH64]


def built(graph, target, folder, threads=1):
    return tilewright.load(build_graph(graph, resolve_target(target), folder / "net"), threads)


@pytest.mark.parametrize("target", TARGETS)
def test_one_library_serves_every_size(target, tmp_path):
    graph = encoder(Symbolic.named("tokens", (0, 300)))
    run = built(graph, target, tmp_path, threads=2)["run"]
    for tokens in 7, 300, 1, 0, 16, 16, 16, 7:
        arrays = tensors(graph, tokens=tokens)
        assert_close(run(*arrays), outputs(graph, arrays))
    known = graph.evaluate(*arrays)
    layers = {layer.name: result for layer, result in run.layer_results(*arrays)}
    assert_close(
        [layers["hidden"]], [known[v] for v in graph.values if v.label == ("hidden", None)]
    )
    with pytest.raises(tilewright.Error, match="tokens is 301; accepted: 0 to 300"):
        run(*tensors(graph, tokens=301))


def test_sizes_depend_on_each_other_and_must_meet_conditions(tmp_path):
    make = Maker()
    old, new, mask = (make.input(size, 8) for size in (PAST, TOKENS, PAST + TOKENS))
    graph = make.network(make.binary("multiply", apply(Concat, old, new, axis=0), mask))
    graph = replace(graph, assumed=tuple(needed(PAST + TOKENS, "<=", 30)))
    run = built(graph, "host", tmp_path)["run"]
    for past, tokens in (0, 3), (9, 1):
        arrays = tensors(graph, past=past, tokens=tokens)
        assert_close([run(*arrays)], outputs(graph, arrays))
    with pytest.raises(
        tilewright.Error, match=r"x2 has shape \[9, 8\]; accepted: .*, with past = 9"
    ):
        run(*arrays[:2], arrays[0])
    with pytest.raises(tilewright.Error, match=r"past \+ tokens must be at most 30"):
        run(*tensors(graph, past=24, tokens=7))


@pytest.mark.parametrize("target", ["host", "opencl", AARCH64])
def test_a_cache_grows_in_place(target, tmp_path):
    graph = cached_attention()
    library = built(graph, target, tmp_path)
    assert not [x for x in library.variant.model.layers if "reshape" in x.summary]
    cache, other = np.zeros((0, 16), "f"), library.new_state()
    for step, tokens in enumerate([5, 1, 1, 8, 1]):
        x, _ = tensors(graph, step, past=0, tokens=tokens)
        y, cache = outputs(graph, [x, cache])
        library["run"](-x, state=other)
        assert_close([library["run"](x), library.state["x1"]], [y, cache])
    fork = library.state.copy()
    assert_close([library["run"](x, state=fork)], [library["run"](x)], 0)
    library.state["x1"] = cache[:2]
    assert_close([library["run"](x)], outputs(graph, [x, cache[:2]])[:1])
    library.state.reset()
    assert_close([library["run"](x)], outputs(graph, [x, cache[:0]])[:1])
    library.state["x1"] = np.zeros((25, 16), "f")
    with pytest.raises(tilewright.Error, match="past is 25; accepted: 0 to 24"):
        library["run"](x)


@pytest.mark.parametrize("target", ["host", OPENCL])
def test_a_cache_may_be_what_is_left_of_a_total(target, tmp_path):
    past = Symbolic.named("total", (1, 12)) - TOKENS
    graph = replace(cached_attention(past), assumed=tuple(needed(past, ">=", 0)))
    library, cache = built(graph, target, tmp_path), np.zeros((0, 16), "f")
    assert library.state["x1"].shape == cache.shape
    for tokens in 5, 1, 6:
        x, _ = tensors(graph, tokens, total=tokens, tokens=tokens)
        y, cache = outputs(graph, [x, cache])
        assert_close([library["run"](x), library.state["x1"]], [y, cache])
    with pytest.raises(tilewright.Error, match="total is 18; accepted: 1 to 12"):
        library["run"](x)


@pytest.mark.parametrize("target", ["host", OPENCL])
def test_the_c_interface(target, tmp_path):
    graph = replace(cached_attention(), assumed=tuple(needed(PAST + TOKENS, "<=", 12)))
    folder = built(graph, target, tmp_path).folder
    execute("g++", *STRICT, "-fsyntax-only", "-xc++", folder / "include/net.h")
    execute("gcc", "-std=c99", *STRICT, "-fsyntax-only", folder / "src/net.c")
    for source in [folder / "main.c"] + [PROGRAMS / "sized.c"] * (target == "host"):
        inputs = f"-I{folder}/include", source, folder / "lib/libnet.a"
        execute("gcc", "-std=c99", *STRICT, *inputs, "-o", tmp_path / "program")
        execute(tmp_path / "program")


@pytest.mark.parametrize("target", TARGETS)
def test_state_is_read_before_it_is_overwritten(target, tmp_path):
    """Two tensors swap places, and one that starts at 3 is read after its next value is made."""
    make = Maker()
    x, a, b, total = (make.input(4, 16) for _ in range(4))
    more = make.binary("add", make.binary("multiply", x, a), make.weights(16))
    following = apply(Gemm, more, make.weights(16, 16))
    graph = make.network(make.binary("subtract", total, following), b, a, following)
    initial = {"x1": np.arange(16), "x3": np.array(3)}
    graph = replace(graph, state={"x1": "y1", "x2": "y2", "x3": "y3"}, initial_state=initial)
    library = built(graph, target, tmp_path)
    state = [np.broadcast_to(initial.get(name, 0), (4, 16)).astype("f") for name in graph.state]
    for step in range(3):
        given = tensors(graph, step)[0]
        y, *state = outputs(graph, [given, *state])
        assert_close([library["run"](given), *library.state.values()], [y, *state])


@pytest.mark.parametrize("target", TARGETS)
def test_a_scalar_is_state(target, tmp_path):
    make = Maker()
    x, total = make.input(), make.input()
    graph = replace(make.network(algebra.binary("add", x, total)), state={"x1": "y0"})
    library = built(graph, target, tmp_path)
    library.state["x1"] = 1.0
    library["run"](2.0), library["run"](4.0)
    assert_close([library.state.copy()["x1"]], [np.array(7, "f")])


@pytest.mark.parametrize("target", TARGETS)
def test_entries_share_weights_and_state(target, tmp_path):
    make = Maker()
    x, memory, weights = make.input(TOKENS, 64), make.input(TOKENS, 64), make.weights(64, 64)
    write = Graph({"x": x}, {"made": apply(Gemm, x, weights)}, state={"memory": "made"})
    y = make.binary("add", apply(Gemm, memory, weights), make.weights(64))
    read = Graph({"memory": memory}, {"y": y}, state={"memory": "next"})
    module = Module("net", {"write": write, "read": read})
    library = tilewright.load(build_module(module, [resolve_target(target)], tmp_path / "net"))
    assert library.variant.model.constant_bytes < 1.1 * weights.nbytes
    for tokens in 3, 8:
        arrays = tensors(write, tokens=tokens)
        assert library["write"](*arrays) == ()
        assert_close([library["read"]()], outputs(read, outputs(write, arrays)))


@pytest.mark.parametrize("target", ["host", OPENCL])
def test_a_prompt_and_a_step_store_their_weights_once(target, tmp_path):
    make = Maker()
    weights = make.weights(256, 200)
    flipped = constant(np.ascontiguousarray(weights.data.T))
    prompt, step = make.input(64, 256), make.input(1, 256)
    graphs = {
        "prompt": Graph({"x": prompt}, {"y": apply(Gemm, prompt, weights)}),
        "step": Graph({"x": step}, {"y": apply(Gemm, step, flipped, transpose_b=True)}),
    }
    folder = build_module(Module("net", graphs), [resolve_target(target)], tmp_path / "net")
    library = tilewright.load(folder)
    assert library.variant.model.constant_bytes < 1.1 * weights.nbytes
    for name, graph in graphs.items():
        assert_close([library[name](*tensors(graph))], outputs(graph, tensors(graph)))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 24))]
)
def test_random_networks(seed, tmp_path):
    graph = random_sized_network(seed)
    library = built(graph, ["host", "opencl", "opencl:mali-g76"][seed % 3], tmp_path, threads=2)
    for past, tokens in (24, 8), (0, 1), (5, 3), (1, 8):
        x, *state = arrays = tensors(graph, past=past, tokens=tokens)
        library.state["x1"], library.state["x2"] = state
        if refusal := library.variant.model.refusal({"tokens": tokens, "past": past}):
            assert "must be at least 1" in refusal  # a product of nothing
            continue
        results = library["run"](x)
        assert_close([*library.state.values(), *results], outputs(graph, arrays), 2e-4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs the last of two variants")
def test_each_variant_finds_a_constant_at_a_run_time_offset(tmp_path):
    """With 8 tokens the slice is empty, and starts before the table."""
    make = Maker()
    x, table = make.input(TOKENS, 64), make.weights(8, 64)
    rows = apply(Slice, table, start=(-TOKENS - 1, 0), stop=(-9, 64), step=(-1, 1))
    graph = make.network(apply(Gemm, x, make.weights(64, 40)), make.binary("add", rows, rows))
    baseline, richer = resolve_targets("x86-64:x86-64-v2,x86-64:x86-64-v3")
    run = tilewright.load(build_graph(graph, baseline, tmp_path / "net", richer=[richer]))["run"]
    arrays = tensors(graph, tokens=3)
    assert_close(run(*arrays), outputs(graph, arrays))
