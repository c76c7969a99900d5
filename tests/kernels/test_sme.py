"""SME's schedules at several vector lengths, under a QEMU that has guard pages around every
buffer, and faults on SVE outside streaming mode and on NEON inside it."""

import random
from dataclasses import replace
from itertools import count, islice
from zlib import crc32

import pytest
from support.cases import case, draw_case, quantized

from tilewright.artifact.sizes import ON_DIMS, evaluated
from tilewright.codegen.lower import listing
from tilewright.ir.dim import as_dim
from tilewright.ir.fields import ranged
from tilewright.measure.candidates import Workbench
from tilewright.measure.devices.device import resolve_device
from tilewright.measure.harness.tasks import Settings
from tilewright.ops import OPERATORS
from tilewright.schedules import Space
from tilewright.targets import resolve_target

SME2, SME = (resolve_target(f"aarch64:{name}") for name in ("c1-ultra", "oryon-3"))
TARGETS = pytest.mark.parametrize("target", [SME2, SME], ids=["sme2", "sme"])
SCHEDULES = {"attention": "sme_attention", "compressed_gemm": "sme_panels"}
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
        space, name = Space(drawn.node, target), SCHEDULES.get(op, "sme")
        if name in space.schedules:
            choose = random.Random(seed).choice
            settings = {key: choose(values) for key, values in space.knobs(name).items()}
            yield replace(drawn, config=space.complete({"schedule": name, **settings}))


def random_cases(target, ops, each):
    kinds = ((op, dtype) for op in ops for dtype in OPERATORS[op].dtypes)
    return [drawn for op, dtype in kinds for drawn in islice(draws(target, op, dtype), each)]


@pytest.mark.parametrize(
    ("target", "op"),
    [(SME2, "conv2d"), pytest.param(SME, "gemm", marks=pytest.mark.slow)],
    ids=["sme2", "sme"],
)
def test_random_products(target, op):
    assert_right_at([128, 256, 512], random_cases(target, [op], 1), target)


@pytest.mark.slow
@TARGETS
def test_many_more(target):
    cases = random_cases(target, ["gemm", "conv2d", *SCHEDULES], 8)
    cases += [x for dtype in ("float32", "int8") for x in islice(draws(target, "fused", dtype), 8)]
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
        shallow = {"input": [1, "h", "w", 20], "kernel": 5, "padding": [2, 6, 6, 1], "filters": 83}
        for sizes in {"h": 3, "w": 2}, {"h": 9, "w": 23}:
            cases.append(case(target, "conv2d", config, sizes, stride=[1, 2], **shallow, **keys))
    assert_right_at([128, 256, 512], cases, target)


@pytest.mark.parametrize(
    "target", [SME2, pytest.param(SME, marks=pytest.mark.slow)], ids=["sme2", "sme"]
)
def test_attention_and_compressed_weights(target):
    heads = {"q": [1, 2, 50, 20], "k": [1, 1, 151, 20], "v": [1, 1, 151, 37], "causal": True}
    blocks = {"schedule": "sme_attention", "mc": 32, "nc": 64}
    mask = {"mask": [1, 1, 50, 151], "mask_dtype": "bool", "window": 70}
    cases = [case(target, "attention", blocks, **heads, **mask)]
    shape, panels = {"m": 37, "n": 83, "k": 75, "b_scale": "float32"}, {"schedule": "sme_panels"}
    nibbles = shape | {"b_dtype": "uint4", "block": 32, "b_zero_point": True, "quantize_a": True}
    cases += [
        case(target, "compressed_gemm", panels | {"floats": x}, **nibbles) for x in (False, True)
    ]
    cases.append(
        case(target, "compressed_gemm", panels, dtype="uint8", a_zero_point="row", **shape)
    )
    assert_right_at([128, 256, 512], cases, target)


def test_a_single_row_takes_sme2s_forms():
    kinds = {"float32": "fmla", "float16": "fdot", "bfloat16": "bfdot", "int8": "sdot"}
    cases = []
    for dtype, instruction in kinds.items():
        keys = quantized(dtype, 83) if dtype == "int8" else {"dtype": dtype}
        cases.append(made := case(SME2, "gemm", PINNED, m=1, n=83, k=139, bias=True, **keys))
        assert f"\t{instruction}\tza.s[" in listing(made.node, SME2, made.config).code
    assert_right_at([256, 512], cases, SME2)


def test_few_rows_run_on_every_cores_neon_and_many_on_the_one_unit():
    config, keys = (
        {"schedule": "sme_panels", "neon_rows": 4},
        {"n": 256, "k": 64, "quantize_a": True},
    )
    cases = [case(SME2, "compressed_gemm", config, {"rows": m}, m="rows", **keys) for m in (4, 5)]
    (axis,) = Space(cases[0].node, SME2).build(cases[0].config).window.steps
    assert [evaluated(as_dim(axis.extent), lambda _, m=m: m, ON_DIMS) for m in (4, 5)] == [4, 1]
    assert_right_at([512], cases, SME2)


def test_a_range_of_rows_gets_sme_for_its_upper_part():
    keys = {"n": 384, "k": 384, "b_dtype": "uint4", "b_scale": "float32", "block": 32}
    with ranged({"rows": (1, 256)}):
        config = case(SME2, "compressed_gemm", {}, m="rows", quantize_a=True, **keys).config
    assert config["schedule"] == "sme_panels"
    assert 2 <= config["neon_rows"] <= 64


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
