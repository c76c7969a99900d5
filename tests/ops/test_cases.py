"""Kinds of fault that other libraries have shipped, on our compiled kernels for every target.

Each kind yields its calls, and a check on each output beyond its match with the reference.
"""

import numpy as np
import pytest
from support.chance import ACTIVATIONS
from support.outputs import kernel_outputs
from support.pointwise import (
    activation_gemm,
    assert_activation_is_accurate,
    hard_sums,
    requantizing_arguments,
    requantizing_gemm,
    whole_float_range,
)

from tilewright.ir import Node
from tilewright.measure.candidates import Case, measure
from tilewright.ops import BatchToSpace, Conv2d, DepthwiseConv2d, Gemm, Pool2d, Stack
from tilewright.schedules import Space
from tilewright.targets import resolve_target

UNIT = np.ones((1, 1), np.float32)
QUANT = {
    "input": {"scale": 0.05, "zero_point": -3},
    "weights": {"scale": 0.004},
    "output": {"scale": 0.1, "zero_point": 7},
}


def sampled(op, **sizes):
    return op.sample_inputs(np.random.default_rng(0), sizes)


def equals(want):
    return lambda got: np.testing.assert_array_equal(got.squeeze(), want)


def has_shape(*shape):
    return lambda got: np.testing.assert_equal(got.shape, shape)


def narrower_than_a_vector():
    for width in range(2, 7):
        op = Pool2d(input=(1, 3, 4, width), layout="NCHW", kernel=2, stride=2, dtype="int8")
        (x,) = sampled(op)
        want = x[..., : width // 2 * 2].reshape(3, 2, 2, -1, 2).max(axis=(2, 4))
        yield op, [x], equals(want.squeeze())


def border():
    op = DepthwiseConv2d(input=(1, 150, 150, 32), kernel=3, padding=1)
    side = np.array([2, *[3] * 148, 2])
    want = np.outer(side, side)[..., None].repeat(32, axis=2)
    yield op, [np.ones(t.shape) for t in op.inputs()], equals(want)


def one_channel():
    op = DepthwiseConv2d(input=(1, 1, 256, 1), kernel=(1, 5))
    arrays = [np.arange(256).reshape(op.input), np.ones((1, 5, 1))]
    yield op, arrays, equals(np.arange(10, 1270, 5))


def range_of_an_approximation():
    x = whole_float_range(20_003)
    for activation in ACTIVATIONS:
        op = activation_gemm(activation, len(x))
        yield op, [UNIT, x[None]], lambda got, op=op: assert_activation_is_accurate(op, x, got)
    yield activation_gemm("sigmoid", 2), [UNIT, np.float32([[-110.563, 110.563]])], equals([0, 1])


def asymmetric_crop():
    op = BatchToSpace(input=(4, 33, 33, 728), block=2, crop=(0, 1, 0, 1))
    yield op, sampled(op), has_shape(1, 65, 65, 728)


def last_window_in_padding():
    keys = {"kernel": 2, "stride": 2, "padding": 1, "rounding": "ceil", "kind": "average"}
    op = Pool2d(input=(1, 3, 17, 17), layout="NCHW", **keys)
    yield op, sampled(op), has_shape(1, 3, 9, 9)


def ceiling_overhang():
    keys = {"kernel": (1, 3), "stride": 3, "rounding": "ceil", "kind": "average"}
    for count_padding in False, True:
        op = Pool2d(input=(1, 1, 4, 1), count_padding=count_padding, **keys)
        yield op, [np.reshape([1, 2, 3, 4], op.input)], equals([2, 4])


def one_output_pixel():
    op = Conv2d(input=(1, 1, 1, 8), filters=24, kernel=1, bias=True, dtype="int8", quant=QUANT)
    yield op, sampled(op), has_shape(1, 1, 1, 24)


def tail_at_the_end_of_a_page():
    for length in 1, 9:
        op = Stack(input=(length,), count=2, axis=-1, dtype="int8")
        yield op, sampled(op), equals(np.stack(sampled(op), -1).squeeze())
    op = Pool2d(input=(1, 64, 64, 3), kernel=1)
    yield op, sampled(op), equals(sampled(op)[0][0])


def run_time_sizes_around_a_multiple_of_the_tiles():
    op = Gemm(m="rows", n=48, k=24)
    for rows in 1151, 1152, 1156:
        yield op, sampled(op, rows=rows), has_shape(rows, 48)


def saturation():
    """Sums far outside 8 bits, and ties, at scales from 2^-33 to 2^16."""
    scales = np.float32(
        np.outer(2.0 ** np.array([-33, -31, -12, -2, -1, 0, 8, 15]), [1, 1.37]).ravel()
    )
    sums = hard_sums(np.random.default_rng(0), scales, 40)
    for rule, dtype in ("double", "int8"), ("single", "uint8"), ("float", "int8"):
        op, limits = requantizing_gemm(scales.tolist(), rule, dtype, 100), np.iinfo(dtype)
        extremes = equals([limits.min, limits.max])
        yield op, requantizing_arguments(op, sums), lambda got, check=extremes: check(got[:2, -1])


def nan_and_infinity_in_pooling():
    """NaN wins wherever it lies in a window, and padding does not beat -inf."""
    nan, inf = np.nan, np.inf
    row = np.array([-inf, -inf, -inf, 1, nan, 3, inf, 2, 2, -inf, inf, 2])
    largest = [-inf, -inf, 1, nan, nan, nan, inf, inf, 2, inf, inf, inf]
    mean = [-inf, -inf, -inf, nan, nan, nan, inf, inf, -inf, nan, nan, inf]
    for kind, dtype, layout, want in [
        ("max", "float32", "NHWC", largest),
        ("max", "float32", "NCHW", largest),
        ("max", "float16", "NHWC", largest),
        ("average", "float32", "NHWC", mean),
    ]:
        x, want = (np.tile(values, (1, 17, 1, 1)) for values in (row, want))
        if layout == "NHWC":
            x, want = np.moveaxis(x, 1, 3), np.moveaxis(want, 1, 3)
        op = Pool2d(input=x.shape, layout=layout, kernel=3, padding=1, kind=kind, dtype=dtype)
        yield op, [x], equals(want.squeeze())


def nan_and_infinity_in_a_clamp():
    values = np.tile([np.nan, np.inf, -np.inf, 1], 5)
    for dtype in "float32", "float16":
        op = DepthwiseConv2d(
            input=(1, 1, 1, 20), kernel=3, padding=1, activation="relu6", dtype=dtype
        )
        yield (
            op,
            [values.reshape(op.input), np.ones((3, 3, 20))],
            equals(np.tile([np.nan, 6, 0, 1], 5)),
        )


def zero_factors():
    """beta = 0 ignores the bias, whatever it holds, and alpha = 0 leaves only the bias."""
    a, b = np.ones((3, 2)), np.ones((2, 5))
    yield Gemm(m=3, n=5, k=2, bias=True, beta=0), [a, b, np.full(5, np.nan)], equals(2)
    yield Gemm(m=3, n=5, k=2, bias=True, alpha=0), [a, b, np.full(5, 7)], equals(7)


KINDS = [
    narrower_than_a_vector,
    border,
    one_channel,
    range_of_an_approximation,
    asymmetric_crop,
    last_window_in_padding,
    ceiling_overhang,
    one_output_pixel,
    tail_at_the_end_of_a_page,
    run_time_sizes_around_a_multiple_of_the_tiles,
    saturation,
    nan_and_infinity_in_pooling,
    nan_and_infinity_in_a_clamp,
    zero_factors,
]


def check(target, kinds):
    """All the calls go into one program, which saves most of the compiling."""
    calls = [call for kind in kinds for call in kind()]
    outputs = kernel_outputs(target, [call[:2] for call in calls])
    for (*_, assert_right), output in zip(calls, outputs, strict=True):
        assert_right(output)


@pytest.mark.parametrize(
    "target",
    [
        pytest.param("host", marks=pytest.mark.slow),
        pytest.param("aarch64", marks=pytest.mark.slow),
        "opencl",
    ],
)
def test_every_kind_of_fault(target):
    check(target, KINDS)


def test_a_cpu_with_i8mm_and_float16():
    kinds = one_output_pixel, saturation, nan_and_infinity_in_pooling, nan_and_infinity_in_a_clamp
    check("aarch64:neoverse-v2", kinds)


def test_the_config_of_one_square_gemm_is_right_for_its_neighbours():
    target = resolve_target("host")
    nodes = [Node("square", Gemm(m=side, n=side, k=side)) for side in (1152, 1151, 1156)]
    config = Space(nodes[0], target).complete({})
    results = measure([Case(node, config) for node in nodes], target)
    assert [(result.status, result.message) for result in results] == [("ok", "")] * 3
