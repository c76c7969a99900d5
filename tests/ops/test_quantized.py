"""The rounding of quantized results, in the definitions and the references alike."""

from fractions import Fraction
from math import floor

import numpy as np
import pytest
from support.definitions import run_definition
from support.pointwise import beside_every_tie, hard_sums, requantizing_arguments, requantizing_gemm

from tilewright.ops import Gemm, Pool2d


@pytest.mark.parametrize(
    ("rule", "want"),
    [("double", [1, 1, -1, -2]), ("single", [0, 1, 0, -1]), ("float", [0, 0, 0, -2])],
)
def test_the_rules_differ_as_documented_at_a_quarter(rule, want):
    op = requantizing_gemm([0.25] * 4, rule)
    arrays = requantizing_arguments(op, np.int32([[1, 2, -2, -6]]))
    assert op.reference(*arrays).tolist() == run_definition(op, *arrays).tolist() == [want]


def by_the_formula(rule, total, scale):
    """In Python's unbounded integers."""
    if rule == "float":
        return round(float(np.float32(total) * scale))
    n = -int(np.frexp(scale)[1])
    q = int(Fraction(float(scale)) * Fraction(2) ** (31 + n))
    if rule == "single":
        return (total * q + 2 ** (30 + n)) >> (31 + n)
    high = ((total << max(-n, 0)) * q + 2**30) >> 31
    return int(np.sign(high)) * floor(Fraction(abs(high), 2 ** max(n, 0)) + Fraction(1, 2))


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", -128), ("int8", 3), ("uint8", 255)])
@pytest.mark.parametrize("rule", ["double", "single", "float"])
def test_requantization_is_exact_for_any_scale_and_any_sum(rule, dtype, zero_point):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    powers = 2.0 ** np.array([-70, -33, -32, -31, -30, -12, -2, -1, 0, 1, 8, 15])
    mixed = np.float32([*powers, *powers * rng.uniform(1, 2, len(powers)), 2**16])
    for scales in mixed, *mixed[:, None]:
        op = requantizing_gemm(scales.tolist(), rule, dtype, zero_point)
        sums = hard_sums(rng, scales, 40)
        steps = [
            [by_the_formula(rule, *pair) for pair in zip(row, scales, strict=True)]
            for row in sums.tolist()
        ]
        want = np.clip(np.add(steps, zero_point), limits.min, limits.max)
        arrays = requantizing_arguments(op, sums)
        assert np.array_equal(op.reference(*arrays), want)
        assert np.array_equal(run_definition(op, *arrays), want)


@pytest.mark.parametrize("ratio", [1, 0.25, 3, 200])
@pytest.mark.parametrize("kernel", [(1, 1), (1, 2), (2, 3), (7, 7), (38, 38), (38, 39), (64, 64)])
def test_an_average_is_the_exact_mean_with_ties_away_from_the_zero_point(kernel, ratio):
    area, zero_point = kernel[0] * kernel[1], 100
    quant = {
        "input": {"scale": ratio, "zero_point": zero_point},
        "output": {"scale": 1, "zero_point": 90},
    }
    # Totals at and beside every tie of the output, each spread over one channel's window.
    ties = np.rint((np.arange(-91, 166) + 0.5) * area / ratio).astype(int)
    totals = np.unique(np.clip(np.add.outer([-1, 0, 1], ties), -100 * area, 155 * area))
    image = (totals + np.arange(area)[:, None]) // area + zero_point
    image = image.astype(np.uint8).reshape(1, *kernel, -1)
    op = Pool2d(input=image.shape, kernel=kernel, kind="average", dtype="uint8", quant=quant)
    means = [Fraction(ratio) * total / area for total in totals.tolist()]
    want = np.clip(
        [(1 if m > 0 else -1) * floor(abs(m) + Fraction(1, 2)) + 90 for m in means], 0, 255
    )
    assert np.array_equal(op.reference(image).ravel(), want)
    assert np.array_equal(run_definition(op, image).ravel(), want)


@pytest.mark.parametrize("kind", ["max", "average"])
@pytest.mark.parametrize("kernel", [3, 7, 11])
def test_pooling_borders_and_windows_of_padding(kernel, kind):
    quant = {"input": {"scale": 0.1, "zero_point": -7}, "output": {"scale": 0.07, "zero_point": 5}}
    keys = {"kernel": kernel, "padding": (kernel + 1, kernel + 1, kernel // 2, 1), "kind": kind}
    op = Pool2d(input=(1, 12, 13, 8), dtype="int8", quant=quant, **keys)
    (image,) = op.sample_inputs(np.random.default_rng(0), {})
    want = op.reference(image)
    assert np.all(want[:, [0, 1, -1]] == 5)
    assert np.array_equal(run_definition(op, image), want)


@pytest.mark.parametrize("zero_point", [-128, 127])
@pytest.mark.parametrize("output_scale", [0.37, 98])
def test_nearest_is_a_float64_product_even_where_no_multiplier_is(output_scale, zero_point):
    """Small factors need more than 31 bits, and only some odd multiples of 49/98 are ties."""
    mixed = np.float32([1, 3, 70, 2**-32 * output_scale, 1e-20, *np.geomspace(1e-9, 1e-3, 12)])
    for scales in mixed, *mixed[::4, None]:
        quant = {"input": {"scale": 1}, "weights": {"scale": scales.tolist()}}
        quant["output"] = {"scale": output_scale, "zero_point": zero_point}
        keys = {"dtype": "int8", "quant": quant, "requantize": "nearest", "bias": "matrix"}
        op = Gemm(m="rows", n=len(scales), k=1, **keys)
        factors = scales.astype(np.float64) / np.float32(output_scale)
        sums = beside_every_tie(factors)
        steps = np.sign(sums) * ((np.floor(2 * abs(sums * factors)) + 1) // 2)
        want = np.clip(steps + zero_point, -128, 127)
        assert np.array_equal(run_definition(op, *requantizing_arguments(op, sums)), want)


def test_a_dead_channel_costs_the_others_one_more_number():
    scales = [*np.geomspace(1e-3, 2e-3, 63).tolist(), 1.3e-7]
    quant = {"input": {"scale": 1}, "weights": {"scale": scales}, "output": {"scale": 0.37}}
    tables = Gemm(m=1, n=64, k=1, dtype="int8", quant=quant, requantize="nearest").tables()
    sizes = {name: table.size for name, table in tables.items()}
    assert sizes == {"multipliers": 64, "remainders": 64, "shifts": 64}
