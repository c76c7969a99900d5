"""Random graphs that end in decisions, against ONNX Runtime and LiteRT.

A graph of whole weights on whole data has one right answer under IEEE arithmetic, however its sums
are ordered, so its results must be the runtime's bits. Trained weights may move a sum by a share of
its own terms, and a decision may flip only where that is enough to flip it.
"""

import random
from typing import NamedTuple

import numpy as np
import pytest
from support.writers import OnnxWriter, TfliteWriter

import tilewright

SIDE = 21
DATA = ["mask", "whole numbers", "flat", "large mean", "outliers"]


def image(w, kind, channels, rng):
    shape = 1, SIDE, SIDE, channels
    if kind == "flat":
        return np.full(shape, rng.integers(1, 8), float)
    if kind == "mask":
        mask, (top, left) = np.ones(shape), rng.integers(0, 9, 2)
        mask[:, top : top + 11, left : left + 9] = 0
        return mask
    x = rng.integers(0, 6, shape).astype(float)
    if kind == "outliers":  # far enough apart that no window holds two
        huge = [] if w.dtype == "float16" else [2.0**66, -(2.0**120)]
        for place in 3, 10, 17:
            x[0, place, place, rng.integers(channels)] = rng.choice([*w.non_finite, *huge])
    return x + (1000 if w.dtype == "float16" else 4096) * (kind == "large mean")


def whole_sums(w, x, channels, choose, rng):
    side, form = (
        choose([3, 3, 5]),
        choose(["box", "whole", "whole", "depthwise", "identity", "pool"]),
    )
    bias = np.zeros(channels) if choose([True, False]) else rng.integers(-2, 3, channels)
    if form == "pool":
        return choose([lambda: w.average(x, choose([3, 7])), lambda: w.mean(x)])()
    if form == "identity":
        return w.convolve(x, np.eye(channels)[:, None, None], bias)
    shape = channels, side, side, 1 if form == "depthwise" else channels
    weights = np.ones(shape) if form == "box" else rng.integers(-2, 3, shape)
    return w.convolve(x, weights, bias, choose([1, 1, 2]), form == "depthwise")


STEPS = [
    lambda w, x: w.apply("divide", x, 9.0),
    lambda w, x: w.apply("divide", x, 41.0),
    lambda w, x: w.apply("multiply", x, 0.1),
    lambda w, x: w.apply("multiply", x, 1 / 3),
    lambda w, x: w.apply("add", x, 1e-8),
    lambda w, x: w.apply("add", w.apply("multiply", x, 0.7), -4.9),
    lambda w, x: w.apply("subtract", 1.0, w.apply("multiply", w.apply("abs", x), 0.1)),
]
RISING = {
    "greater": lambda w, x: w.apply("greater", x, 0.0),
    **{name: lambda w, x, name=name: w.apply(name, x) for name in ("floor", "ceil", "round")},
}
DECISIONS = RISING | {
    "equal": lambda w, x: w.apply("equal", x, w.apply("round", x)),
    "less_equal": lambda w, x: w.apply("less_equal", x, 1.0),
    "sqrt": lambda w, x: w.apply("greater", w.apply("sqrt", x), -1.0),
    "log": lambda w, x: w.apply("greater", w.apply("log", x), -50.0),
    "divisor": lambda w, x: w.apply("minimum", 6e4, w.apply("abs", w.apply("divide", 288.0, x))),
}
# The runtimes leave these open for NaN.
OF_NUMBERS = {
    "sign": lambda w, x: w.apply("sign", x),
    "cast": lambda w, x: w.cast(w.apply("minimum", w.apply("abs", x), 6e4), "int32"),
    "arg-max": lambda w, x: w.arg_max(x),
}


class Branch(NamedTuple):
    description: str
    outputs: list
    """The decision. For trained weights, the oracle has the least and the most that it may be."""


def branch(w, seed, is_oracle):
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    kind, channels = DATA[seed % len(DATA)], choose([3, 32, 32])
    is_trained = seed % 3 == 2
    w.dtype = "float32" if is_trained else choose(w.dtypes)
    data = image(w, kind, channels, rng)
    if not is_trained:
        x = whole_sums(w, w.input(data), channels, choose, rng)
        for _ in range(choose([0, 1, 1, 2, 3])):
            x = choose(STEPS)(w, x)
        decisions = DECISIONS | ({} if kind == "outliers" else OF_NUMBERS)
        name = choose([*decisions])
        return Branch(f"{seed}: {w.dtype} {kind}, {name}", [decisions[name](w, x)])

    weights, zero = rng.normal(0, 0.1, (32, 3, 3, channels)), np.zeros(32)
    name, sums = choose([*RISING]), w.convolve(w.input(data), weights, zero)
    if is_oracle:
        terms = w.convolve(w.input(np.nan_to_num(abs(data), posinf=0)), abs(weights), zero)
        slack = w.apply("multiply", terms, 2e-5)
    ends = [w.apply(way, sums, slack) for way in ("subtract", "add")] if is_oracle else [sums]
    return Branch(f"{seed}: trained, {kind}, {name}", [RISING[name](w, end) for end in ends])


def is_within(result, least, most):
    return ((least <= result) & (result <= most) | np.isnan(least) & np.isnan(result)).all()


BRANCHES = 15  # each kind of data meets trained weights once
TARGETS = ["host", "aarch64:cortex-a76", "opencl:nvidia", "aarch64", "opencl"]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 30))]
)
def test_decisions_are_the_runtimes(seed, tmp_path):
    writer, first = (OnnxWriter, TfliteWriter)[seed % 2], seed * BRANCHES
    seeds, ours, oracle = range(first, first + BRANCHES), writer(False), writer(True)
    path, arrays = ours.save([branch(ours, s, False).outputs[0] for s in seeds], tmp_path)
    branches = [branch(oracle, s, True) for s in seeds]
    answers = iter(oracle.run([output for b in branches for output in b.outputs]))

    library = tilewright.build(path, target=TARGETS[seed % len(TARGETS)], out=tmp_path / "out")
    wrong = []
    for b, result in zip(branches, library["run"](*arrays), strict=True):
        ends = [next(answers) for _ in b.outputs]
        if result.shape != ends[0].shape or not is_within(result, ends[0], ends[-1]):
            wrong.append(b.description)
    assert wrong == []
