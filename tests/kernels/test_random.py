"""Operators, shapes, layouts, types, strides and configs, all drawn at random.

The measuring program puts guard pages on both sides of every buffer, and splits windows at random.
"""

from itertools import product
from zlib import crc32

import pytest
from support.cases import assert_all_right, draw_case

from tilewright.ops import OPERATORS
from tilewright.targets import resolve_target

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


def check(name, rounds, ops=OPERATORS):
    """A round is every operator in one type, or in four if it has weights, and so most schedules.

    The types take turns from round to round, and from target to target.
    """
    target, place, cases = resolve_target(name), TARGETS.index(name), []
    for turn, op in product(rounds, ops):
        kind = OPERATORS[op]
        count = 4 if kind.weights else 1
        for i in range(turn * count, (turn + 1) * count):
            seed, dtype = crc32(f"{name} {op} {i}".encode()), (place + i) % len(kind.dtypes)
            cases.append(draw_case(seed, target, op, kind.dtypes[dtype]))
    assert_all_right(cases, target)


@pytest.mark.parametrize("name", ["host", "aarch64:cortex-a76", "opencl"])
def test_every_operator(name):
    check(name, range(1))


@pytest.mark.parametrize(
    ("first", "name"), [*enumerate(["aarch64", "aarch64:cortex-a710", "x86-64", "opencl:nvidia"])]
)
def test_the_other_targets_take_operators_in_turn(first, name):
    check(name, range(1), [*OPERATORS][first::4])


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_many_more(name):
    check(name, range(15))


@pytest.mark.slow
@pytest.mark.parametrize("core", ["cortex-a53", "cortex-a55"])
def test_products_whose_loads_are_interleaved(core):
    target = resolve_target(f"aarch64:{core}")
    cases = [
        draw_case(crc32(f"{core} {op} {dtype} {i}".encode()), target, op, dtype)
        for (op, kind), i in product(OPERATORS.items(), range(2))
        for dtype in (kind.dtypes if kind.weights else ())
    ]
    assert_all_right(cases, target)
