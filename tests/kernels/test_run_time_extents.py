"""Random kernels whose sizes are given at run time, each run at several of them."""

import random
from itertools import islice
from zlib import crc32

import numpy as np
import pytest
from support.cases import assert_all_right
from support.run_time_sizes import draw_sized

from tilewright import Error
from tilewright.artifact.sizes import resolved
from tilewright.ir import Node
from tilewright.ir.conditions import nearest_sizes
from tilewright.measure.candidates import Case
from tilewright.ops import OPERATORS
from tilewright.schedules import Space
from tilewright.targets import resolve_target

TARGETS = "host", "aarch64:cortex-a76", "opencl"
# Under, at and over the widths of vectors and tiles.
SIZES = 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 31, 32, 33
DRAWS = 40
# Their samples or references cannot be made for every empty input.
NO_EMPTY_SAMPLES = "batch_to_space", "space_to_batch", "compressed_gemm", "conv3d"


def sizes_to_run(operator, choose):
    """The least of each range, which may be 0, then 1, the most, and a mixture."""
    ranges = operator.size_ranges()
    least, most = ({n: min(ends[i], 40) for n, ends in ranges.items()} for i in (0, 1))
    least = dict.fromkeys(ranges, 1) if operator.op in NO_EMPTY_SAMPLES else least
    mixed = [{name: choose.choice(SIZES) for name in ranges} for _ in range(3)]
    wanted = least, dict.fromkeys(ranges, 1), most, *mixed
    found = [nearest_sizes(ranges, operator.conditions(), about) for about in wanted]
    return list({tuple(sizes.items()): sizes for sizes in found if sizes}.values())


def drawn_nodes(name, op, first):
    for seed in range(first, first + DRAWS):
        drawn = draw_sized(np.random.default_rng(crc32(f"{name} {op} {seed}".encode())), op)
        if drawn and drawn[0].size_names():
            yield Node("kernel", drawn[0])


def cases_of(node, target, schedule, choose):
    space = Space(node, target)
    drawn = (space.sample(choose) for _ in range(8 * (choose.random() < 0.6)))
    config = next((c for c in drawn if c["schedule"] == schedule), {"schedule": schedule})
    try:
        config = space.complete(config)
    except Error:
        return []
    return [Case(node, config, sizes) for sizes in sizes_to_run(node.operator, choose)]


def test_products_under_their_default_schedules():
    target, choose, cases = resolve_target("host"), random.Random(0), []
    for op in "gemm", "conv2d":
        node = next(drawn_nodes("quick", op, 0))
        cases += (Case(node, None, sizes) for sizes in sizes_to_run(node.operator, choose))
    assert_all_right(cases, target)


def test_narrow_ranges_still_have_sample_sizes():
    for name in TARGETS:
        for node in islice(drawn_nodes(name, "split", 100), 2):
            sizes = node.operator.sample_sizes(2)
            assert all(resolved(need.condition, sizes) for need in node.operator.conditions())


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_every_operator_under_each_of_its_schedules(name):
    target, choose, cases = resolve_target(name), random.Random(name), []
    for op, kind in OPERATORS.items():
        for node in islice(drawn_nodes(name, op, 100), 6 if kind.weights else 2):
            for schedule in Space(node, target).schedules:
                cases += cases_of(node, target, schedule, choose)
    assert_all_right(cases, target)
