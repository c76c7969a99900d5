"""An optimisation may change rounding, but never a decision. ONNX Runtime gives the answers."""

from functools import cache

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from support.networks import kinds
from support.onnx_models import Builder, by_runtime, read
from typer.testing import CliRunner

import tilewright
from tilewright.cli import app
from tilewright.ir import Node
from tilewright.ops import Conv2d, Fused
from tilewright.passes import held_back, optimise
from tilewright.schedules import Space
from tilewright.targets import resolve_target

ONES = np.ones((32, 32, 3, 3), np.float32)


def mask():
    image = np.ones((1, 32, 40, 40), np.float32)
    image[..., 11:28, 11:28] = 0
    return image


def convolved(b, x, weights=ONES, *bias):
    return b.Conv(x, weights, *bias, pads=[1] * 4)


def trained(b, *shape):
    return b.rng.normal(0, 0.1, shape).astype(np.float32)


@cache
def decisions():
    """Each output must have the runtime's very bits."""
    b = Builder()
    hole, results = b.input(mask()), {}
    results["comparison"] = b.Greater(convolved(b, hole), 0.0)
    results["cast"] = b.Cast(convolved(b, hole), to=TensorProto.INT32)
    results["root"] = b.Sqrt(convolved(b, hole))
    results["no decision"] = convolved(b, hole)
    sums = convolved(b, hole)
    results["inpainting"] = b.Mul(b.Div(288.0, b.Add(sums, 1e-8)), b.Clip(sums, 0.0, 1.0))
    blur = b.rng.uniform(0.1, 1, ONES.shape).astype(np.float32)
    results["weights of one sign"] = b.Sign(convolved(b, hole, blur))
    results["weights given later"] = b.Greater(convolved(b, hole, b.input(ONES)), 0.0)
    edges = np.tile(np.float32([1, 0, -1]), (32, 32, 3, 1))
    results["small bias"] = b.Reciprocal(convolved(b, hole, edges, np.full(32, 1e-8, np.float32)))

    grey = b.input(np.arange(64, dtype=np.float32).reshape(64, 1, 1, 1) * np.ones((7, 7), "f"))
    box = b.Div(b.Conv(grey, ONES[:1, :1]), 9.0)
    results["folded scale"] = b.Cast(box, to=TensorProto.UINT8)
    results["average"] = b.Floor(b.AveragePool(grey, kernel_shape=[7, 7]))
    results["mean"] = b.Floor(b.ReduceMean(grey, axes=[2, 3]))
    multiples = b.input(41 * np.arange(800, dtype=np.float32).reshape(100, 8))
    results["floor"] = b.Floor(b.Div(b.MatMul(multiples, np.eye(8, dtype=np.float32)), 41.0))
    first, second = b.rng.integers(-40, 40, (2, 8, 8)).astype(np.float32)
    twice = b.MatMul(b.MatMul(b.input(41 * np.eye(8, dtype=np.float32)), first), second)
    results["whole weights of many sizes"] = b.Floor(b.Div(twice, 41.0))
    results["coordinates"] = convolved(b, b.Mul(hole, np.arange(-8, 32, dtype=np.float32)))

    tens = b.input(np.full((5, 8), 10, np.float32))
    results["multiply-add"] = b.Sqrt(b.Sub(1.0, b.Mul(tens, 0.1)))
    results["hard sigmoid"] = b.Sign(b.HardSigmoid(tens, alpha=0.1, beta=-1.0))
    rows = b.input(np.float32([3, 6, 7, 0.1, 1e4])[:, None] * np.ones(49, np.float32))
    results["flat rows"] = b.Sign(b.LayerNormalization(b.Floor(rows), np.ones(49, np.float32)))

    bases = b.input(np.float32([2, 3, 5, 10, -3, 0, 49, 1])[:, None])
    powers = b.Pow(bases, b.input(np.float32([0, 1, 2, 3, 4, 0.5, 1.5, -1, -2])))
    results["power"] = b.Floor(b.Mul(powers, 4.0))
    wide = b.input(np.float32([2049, 0.1, 70000, 1e-8]))
    half = b.Cast(wide, to=TensorProto.FLOAT16)
    results["half and back"] = b.Cast(half, to=TensorProto.FLOAT)
    model = b.model(*results.values())
    return model, b.feeds, dict(zip(results, by_runtime(model, b.feeds), strict=True))


@pytest.mark.parametrize(
    "target",
    [
        pytest.param("host", marks=pytest.mark.slow),
        "aarch64:cortex-a76",
        pytest.param("opencl:nvidia", marks=pytest.mark.slow),
    ],
)
def test_decisions_are_the_runtimes(target, tmp_path):
    model, feeds, wanted = decisions()
    onnx.save(model, tmp_path / "m.onnx")
    run = tilewright.build(tmp_path / "m.onnx", target=target, out=tmp_path / "out")["run"]
    results = dict(zip(wanted, run(*feeds.values()), strict=True))
    assert [n for n in wanted if not np.array_equal(results[n], wanted[n], equal_nan=True)] == []
    assert not wanted["comparison"][..., 12:27, 12:27].any()
    assert wanted["cast"].max() == 288


def trained_network(ending):
    b = Builder()
    x = b.input(b.floats(1, 32, 28, 28))
    for _ in range(2):
        y = b.Mul(convolved(b, x, trained(b, *ONES.shape)), trained(b, 32, 1, 1))
        x = b.Add(x, y)
    return b.model(ending(b, x))


def written_out_norm(b, x):
    centred = b.Sub(x, b.ReduceMean(x, axes=[-1]))
    return b.Div(centred, b.Sqrt(b.Add(b.ReduceMean(b.Mul(centred, centred), axes=[-1]), 1e-5)))


ENDINGS = {
    "arg-max": lambda b, x: b.ArgMax(x, axis=1),
    "threshold": lambda b, x: b.Greater(b.Sigmoid(x), 0.5),
    "image": lambda b, x: b.Cast(b.Clip(x, 0.0, 255.0), to=TensorProto.UINT8),
    "logarithm": lambda b, x: b.Log(x),
    "norms": lambda b, x: written_out_norm(b, written_out_norm(b, x)),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_trained_networks_keep_their_optimisations(ending, tmp_path):
    network = read(trained_network(ENDINGS[ending]), tmp_path)
    optimised, target = optimise(network), resolve_target("aarch64:cortex-a76")
    convolutions = [
        value.operator
        for value, kind in zip(
            (v for v in optimised.values if v.operator), kinds(optimised), strict=True
        )
        if kind.startswith("conv2d")
    ]
    assert [Space(Node("k", c), target).schedules[0] for c in convolutions] == ["winograd"] * 2
    assert not any("multiply" in kind or "mean" in kind for kind in kinds(optimised))
    assert [*held_back(network)] == []


def test_explain_says_what_was_held_back(tmp_path):
    b = Builder()
    onnx.save(b.model(b.Floor(b.Div(convolved(b, b.input(mask())), 9.0))), tmp_path / "m.onnx")
    arguments = ["explain", str(tmp_path / "m.onnx"), "--target", "aarch64"]
    lines = [
        " ".join(line.split()) for line in CliRunner().invoke(app, arguments).output.split("\n")
    ]
    reason = 'it feeds a rounding to whole numbers in "Floor2_0"'
    assert f"Conv0_0 the winograd schedule {reason}" in lines
    assert f"Div1_0 folding into the weights {reason}" in lines


CONVOLUTION = {"input": [1, 40, 40, 32], "filters": 32, "kernel": 3, "padding": 1}


def fused(function, **keys):
    last = {"op": "unary", "function": function, "input": [1, 40, 40, 32], "reads": [0]}
    return Fused(steps=[{"op": "conv2d", **CONVOLUTION, **keys}, last])


@pytest.mark.parametrize(
    ("operator", "pinned", "schedule"),
    [
        (Conv2d(**CONVOLUTION), {}, "winograd"),
        (Conv2d(**CONVOLUTION, exact=True), {}, "contraction"),
        (fused("tanh"), {}, "winograd"),
        (fused("floor"), {}, "contraction"),
        (fused("floor"), {"m0": 4}, "contraction"),
        (fused("floor", exact=False), {}, "winograd"),
        (fused("floor"), {"schedule": "winograd"}, "winograd"),
        (fused("floor"), {"side": 2}, "winograd"),
    ],
)
def test_a_spec_is_exact_before_a_decision_unless_it_says_otherwise(operator, pinned, schedule):
    space = Space(Node("k", operator, pinned=pinned), resolve_target("aarch64"))
    assert space.complete(pinned)["schedule"] == schedule
