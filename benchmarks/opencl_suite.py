"""The cases of the OpenCL table: those of the CPU tables, and ones that fill a large GPU."""

from dataclasses import replace
from random import Random

from benchmarks import fresh, suite
from benchmarks.case import Case
from benchmarks.suite import (
    EXPAND,
    FLOAT16,
    INT8,
    NCHW,
    RELU,
    RELU6,
    conv,
    depthwise,
    gemm,
    on_image,
    pool,
    reshape_lhs,
    reshape_rhs,
    sliding,
    stack,
)
from tilewright.ops import OPERATORS

# On an H100 either takes 10 µs or more, which is a few times the cost of a launch.
_LARGE_MULTIPLY_ADDS, _LARGE_BYTES = 1 << 29, 32 << 20

_GLOBAL = {"kind": "average", "kernel": "global"}

_ADDED = [
    gemm(1024, 1024, 1024),
    gemm(4096, 4096, 4096),
    gemm(3136, 128, 64),
    depthwise((32, 112, 112, 96), **RELU6),
    # ResNet-18
    conv((56, 56, 64), 128, 3, 2, **RELU),
    conv((28, 28, 128), 128, 3, **RELU),
    conv((14, 14, 256), 512, 3, 2, **RELU),
    conv((7, 7, 512), 512, 3, **RELU),
    # ResNet-50 in batches
    conv((16, 224, 224, 3), 64, 7, 2, **RELU),
    conv((16, 56, 56, 64), 64, 3, **RELU),
    conv((16, 56, 56, 128), 128, 3, 2, **RELU),
    conv((16, 28, 28, 128), 128, 3, **RELU),
    conv((16, 28, 28, 128), 128, 3, **RELU, **NCHW),
    conv((16, 28, 28, 128), 128, 3, **RELU, **INT8),
    conv((16, 28, 28, 128), 128, 3, **RELU, **FLOAT16),
    conv((16, 14, 14, 256), 256, 3, **RELU),
    conv((16, 14, 14, 1024), 256, 1, **RELU),
    conv((16, 7, 7, 512), 512, 3, **RELU),
    sliding("im2col", (16, 56, 56, 64), 3, 1),
    sliding("im2col", (16, 56, 56, 64), 3, 1, **NCHW),
    sliding("im2col", (16, 224, 224, 3), 7, 2),
    pool((32, 112, 112, 64), "max", 3, 2),
    pool((32, 112, 112, 64), "max", 3, 2, **NCHW),
    on_image("pool2d", (256, 7, 7, 2048), "average global", **_GLOBAL),
    # MobileNetV2 and V3 in batches
    gemm(100352, 144, 24, **EXPAND),
    depthwise((16, 112, 112, 96), stride=2, **RELU6),
    depthwise((32, 56, 56, 144), **RELU6, **NCHW),
    depthwise((64, 56, 56, 144), **RELU6, **INT8),
    depthwise((32, 56, 56, 144), **RELU6, **FLOAT16),
    depthwise((64, 28, 28, 240), 5, **RELU),
    # DeepLabV3
    on_image("pool2d", (513, 513, 64), "average global", **_GLOBAL),
    on_image("space_to_batch", (16, 64, 64, 256), "block=2", block=2),
    on_image("batch_to_space", (64, 32, 32, 256), "block=2", block=2, **NCHW),
    stack(4, (32, 56, 56, 32), 4),
    # BERT-base, 8 times 128 tokens
    gemm(1024, 3072, 768, bias=True),
    gemm(1024, 768, 3072, bias=True),
    gemm(128, 128, 64, 96, transpose_b=True),
    reshape_lhs(4096, 3072, 4, 4, v0=2, interleave=True),
    reshape_rhs(3072, 4096, 4, 4, h0=4, transpose=True),
    # Odd, skinny and narrow types
    gemm(1023, 1021, 1025),
    gemm(1, 4096, 4096),
    gemm(32, 4096, 4096),
    gemm(2048, 2048, 2048, **INT8),
    gemm(2048, 2048, 2048, **FLOAT16),
]

CASES = list({case.name: case for case in (*suite.CPU, *_ADDED)}.values())


def is_large(case: Case) -> bool:
    return case.multiply_adds >= _LARGE_MULTIPLY_ADDS or case.bytes >= _LARGE_BYTES


def with_fresh(seed: int | None, count: int) -> list[Case]:
    """Each fresh shape comes as it is drawn for a CPU and then, if it can, in a large batch."""
    if seed is None:
        return CASES
    drawn, rng = fresh.draw(seed, count, suite.CPU), Random(seed)
    return [*CASES, *drawn, *filter(None, (_in_batch(case, rng) for case in drawn))]


def _in_batch(case: Case, rng: Random) -> Case | None:
    keys = case.operator.model_dump(mode="json", exclude_defaults=True)
    if "m" not in keys and len(keys.get("input", ())) != 4:
        return None
    share = max(case.multiply_adds / _LARGE_MULTIPLY_ADDS, case.bytes / _LARGE_BYTES)
    batch = int(rng.uniform(1, 4) / share) + 1
    if "m" in keys:
        keys["m"] *= batch
    else:
        keys["input"][0] *= batch
    operator = OPERATORS[case.operator.op].model_validate(keys)
    larger = replace(case, name=f"{case.name}, batch of {batch}", operator=operator)
    return larger if is_large(larger) else None
