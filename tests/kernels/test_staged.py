"""The `staged` schedule, on random windows, for each kind of multiply-add that it can use."""

import random

import numpy as np
import pytest
from support.cases import assert_all_right
from support.draw import draw_operator

from tilewright.graph import Node
from tilewright.measure.candidates import Case
from tilewright.schedules import Space
from tilewright.targets import resolve_target

TARGETS = ("host", "aarch64", "aarch64:cortex-a76", "x86-64")
DTYPES = ("int8", "int8", "int8", "uint8", "uint8", "float16", "float32")


def draw_case(seed, target):
    """Draws until the schedule accepts, which few convolutions have few enough channels for."""
    rng, choose = np.random.default_rng(seed), random.Random(seed)
    op, dtype = ("conv2d", "depthwise_conv2d")[seed % 3 > 0], DTYPES[seed % len(DTYPES)]
    while True:
        operator = draw_operator(rng, op, dtype)
        strided = (t.name for t in operator.tensors() if seed % 2 and choose.random() < 0.6)
        node = Node("kernel", operator, frozenset(strided))
        if "staged" in (space := Space(node, target)).schedules:
            break
    knobs = space.knobs("staged")
    pinned = {key: choose.choice(knobs[key][:5]) for key in knobs if choose.random() < 0.4}
    config = space.complete({"schedule": "staged", **pinned})
    return Case(node, config, operator.sample_sizes(choose.randint(1, 3)))


def check(name, seeds):
    target, first = resolve_target(name), 10_000 * TARGETS.index(name)
    assert_all_right([draw_case(first + seed, target) for seed in seeds], target)


@pytest.mark.parametrize("name", TARGETS)
def test_random_windows(name):
    check(name, range(7))


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_many_more(name):
    check(name, range(7, 150))
