"""The `sme` schedule at several vector lengths, under a QEMU that has guard pages around every
buffer, and faults on SVE outside streaming mode and on NEON inside it."""

import random
from dataclasses import replace
from itertools import count, islice
from zlib import crc32

import pytest
from support.cases import case, draw_case, quantized

from tilewright.measure.candidates import Workbench
from tilewright.measure.devices.device import resolve_device
from tilewright.measure.harness.tasks import Settings
from tilewright.ops import OPERATORS
from tilewright.schedules import Space
from tilewright.targets import resolve_target

SME2, SME = (resolve_target(f"aarch64:{name}") for name in ("c1-ultra", "oryon-3"))
TARGETS = pytest.mark.parametrize("target", [SME2, SME], ids=["sme2", "sme"])
PINNED = {"schedule": "sme"}


def assert_right_at(lengths, cases, target):
    bench, failures = Workbench(target), []
    for bits in lengths:
        results = bench.measure(cases, resolve_device(f"qemu:{bits}", target), Settings())
        pairs = zip(cases, results, strict=True)
        failures += [f"{bits}: {c}: {r.status}: {r.message}" for c, r in pairs if r.status != "ok"]
    assert not failures, "\n".join(failures)


def draws(target, op, dtype):
    """Random cases that the schedule accepts, each with a random config of it."""
    for i in count():
        drawn = draw_case(
            seed := crc32(f"{target.name} {op} {dtype} {i}".encode()), target, op, dtype
        )
        if "sme" in (space := Space(drawn.node, target)).schedules:
            choose = random.Random(seed).choice
            settings = {key: choose(values) for key, values in space.knobs("sme").items()}
            yield replace(drawn, config=space.complete(PINNED | settings))


def random_cases(target, ops, each):
    kinds = ((op, dtype) for op in ops for dtype in OPERATORS[op].dtypes)
    return [drawn for op, dtype in kinds for drawn in islice(draws(target, op, dtype), each)]


@pytest.mark.parametrize(("target", "op"), [(SME2, "conv2d"), (SME, "gemm")], ids=["sme2", "sme"])
def test_random_products(target, op):
    assert_right_at([128, 256, 512], random_cases(target, [op], 1), target)


@pytest.mark.slow
@TARGETS
def test_many_more(target):
    cases = random_cases(target, ["gemm", "conv2d"], 12)
    assert_right_at([128, 256, 512, 2048], cases, target)


@pytest.mark.slow
@TARGETS
def test_several_grids_and_blocks_with_tails(target):
    cases = []
    for dtype, grid in ("float32", "2x2"), ("float16", "1x4"), ("int8", "4x1"), ("uint8", "2x2"):
        keys = quantized(dtype, 83) if "int" in dtype else {"dtype": dtype}
        config = PINNED | {"grid": grid, "block": 64}
        for m, sizes in (145, {}), ("rows", {"rows": 97}), ("rows", {"rows": 1}), (1, {}):
            cases.append(case(target, "gemm", config, sizes, m=m, n=83, k=279, bias=True, **keys))
        image = {"input": [1, 11, 13, 70], "kernel": 3, "padding": "same", "filters": 83}
        cases.append(case(target, "conv2d", config, **image, **keys))
    assert_right_at([128, 256, 512], cases, target)


def test_small_layers_stay_on_neon():
    def schedule(target, side):
        return case(target, "gemm", {}, m=side, n=side, k=side).config["schedule"]

    assert [schedule(SME2, 8), schedule(SME2, 256)] == ["contraction", "sme"]
    assert schedule(resolve_target("aarch64:neoverse-v2"), 256) == "contraction"


@pytest.mark.parametrize(("name", "units"), [("apple-m4", 1), ("apple-m4-pro", 2)])
def test_work_is_split_into_no_more_parts_than_there_are_units(name, units):
    target = resolve_target(f"aarch64:{name}")
    large = case(target, "gemm", PINNED, m=1024, n=1024, k=64)
    steps = Space(large.node, target).build(large.config).window.steps
    assert [-(-axis.extent // step) for axis, step in steps.items()] == [units]
