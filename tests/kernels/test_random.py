"""Operators, shapes, layouts, types, strides and configs, all drawn at random.

The measuring program puts guard pages on both sides of every buffer, and splits windows at random.
"""

import random

import numpy as np
import pytest
from support.cases import assert_all_right
from support.draw import draw_operator

from tilewright.graph import Node
from tilewright.measure.candidates import Case
from tilewright.ops import OPERATORS
from tilewright.schedules import Space
from tilewright.targets import resolve_target

DTYPES = ("float32", "float16", "int8", "uint8")

# Each has instructions of its own for 8-bit products and for float16.
TARGETS = (
    "host",
    "aarch64",
    "aarch64:cortex-a76",
    "aarch64:cortex-a710",
    "x86-64",
    "opencl",
    "opencl:nvidia",
)


def draw_case(seed, target, op, dtype):
    choose = random.Random(seed)
    operator = draw_operator(np.random.default_rng(seed), op, dtype)
    chance = choose.choice([0, 0.6])
    strided = (t.name for t in operator.tensors() if not t.on_host and choose.random() < chance)
    node = Node("kernel", operator, frozenset(strided))
    space = Space(node, target)
    config = space.default() if choose.random() < 0.3 else space.sample(choose)
    return Case(node, config, operator.sample_sizes(choose.randint(1, 14)))


def check(name, rounds):
    """A round is every operator in every type."""
    target, first = resolve_target(name), 100_000 * TARGETS.index(name)
    kinds = [(op, dtype) for op in OPERATORS for dtype in DTYPES]
    seeds = range(first + rounds.start * len(kinds), first + rounds.stop * len(kinds))
    assert_all_right([draw_case(s, target, *kinds[s % len(kinds)]) for s in seeds], target)


@pytest.mark.parametrize("name", TARGETS)
def test_every_operator_and_type(name):
    check(name, range(1))


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_many_more(name):
    check(name, range(1, 11))
