"""Makes cases for the measuring program, and checks them."""

import random

import numpy as np
from support.draw import draw_operator

from tilewright.ir import Node
from tilewright.measure.candidates import Case, measure
from tilewright.measure.harness.tasks import Settings
from tilewright.ops import OPERATORS
from tilewright.schedules import Space


def quantized(dtype, channels=None):
    """The keys of an 8-bit operator. With `channels` it has weights, and int8 a scale for each."""
    middle = 128 * (dtype == "uint8")
    quant = {"input": {"scale": 0.02, "zero_point": middle - 7}}
    if channels:
        scale = [0.002 + 0.001 * (c % 5) for c in range(channels)] if dtype == "int8" else 0.003
        quant["weights"] = {"scale": scale, "zero_point": 120 * (dtype == "uint8")}
        quant["output"] = {"scale": 0.04, "zero_point": middle + 3}
    return {"dtype": dtype, "quant": quant}


def case(target, op, config, sizes=None, is_strided=False, inputs=None, **keys):
    operator = OPERATORS[op].model_validate(keys)
    strided = frozenset(t.name for t in operator.tensors() if is_strided and not t.on_host)
    node = Node("kernel", operator, strided)
    return Case(node, Space(node, target).complete(config), sizes or {}, inputs)


def draw_case(seed, target, op, dtype):
    choose = random.Random(seed)
    operator = draw_operator(np.random.default_rng(seed), op, dtype)
    chance = choose.choice([0, 0.6])
    strided = (t.name for t in operator.tensors() if not t.on_host and choose.random() < chance)
    node = Node("kernel", operator, frozenset(strided))
    space = Space(node, target)
    config = space.default() if choose.random() < 0.3 else space.sample(choose)
    return Case(node, config, operator.sample_sizes(choose.randint(1, 14)))


def assert_all_right(cases, target, device=None, **settings):
    """Returns the results."""
    results = measure(cases, target, device, Settings(**settings))
    failures = [
        f"{c.node.operator!r} {c.sizes} {c.config}: {r.status}: {r.message}"
        for c, r in zip(cases, results, strict=True)
        if r.status != "ok"
    ]
    assert not failures, "\n".join(failures)
    return results
