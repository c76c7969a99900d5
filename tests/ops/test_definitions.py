"""Each TE definition against its reference, with no schedule in between."""

import json
from itertools import chain, product

import numpy as np
import pytest
from support.chance import ACTIVATIONS
from support.definitions import run_definition, unmet_requirements
from support.draw import assert_matches, draw_cases
from support.pointwise import activation_gemm, assert_activation_is_accurate, whole_float_range

from tilewright.measure.verify.intervals import only_selects
from tilewright.ops import (
    OPERATORS,
    BatchToSpace,
    GemmReshapeLhs,
    GemmReshapeRhs,
    Softmax,
    SpaceToBatch,
)


def cases_in_every_type(name, count):
    dtypes = OPERATORS[name].dtypes
    return chain(*(draw_cases(name, dtype, count // len(dtypes)) for dtype in dtypes))


@pytest.mark.parametrize("count", [32, pytest.param(560, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", OPERATORS)
def test_the_definition_matches_the_reference(name, count):
    for op, arrays in cases_in_every_type(name, count):
        assert [(a.dtype, a.shape) for a in arrays] == [
            (t.dtype, t.resolve(op.sample_sizes(3))) for t in op.inputs()
        ]
        assert_matches(op, run_definition(op, *arrays), op.reference(*arrays))


@pytest.mark.parametrize("name", [op for op in OPERATORS if "float32" in OPERATORS[op].dtypes])
def test_an_operator_that_makes_new_values_says_so(name):
    """Otherwise `verify` would allow it no rounding. Padding and a bias column are constants."""
    for op, arrays in draw_cases(name, "float32", 4):
        if only_selects(op):
            made = np.setdiff1d(op.reference(*arrays), np.concatenate([*map(np.ravel, arrays)]))
            assert len(made) <= 1 + getattr(op, "has_bias", 0), "set computes = True"


@pytest.mark.parametrize("name", OPERATORS)
def test_the_draws_use_every_key_and_read_back_from_json(name):
    used = set()
    for op, _ in cases_in_every_type(name, 160):
        keys = op.model_dump(mode="json", exclude_defaults=True)
        assert OPERATORS[name].model_validate(json.loads(json.dumps(keys, allow_nan=False))) == op
        used |= set(keys)
    inert = [key for key, field in OPERATORS[name].model_fields.items() if field.exclude]
    assert set(OPERATORS[name].model_json_schema()["properties"]) - used <= {
        "dtype",
        "quant",
        *inert,
        *["exact"] * (name == "fused"),
    }


@pytest.mark.parametrize("name", ["gemm", "conv2d", "depthwise_conv2d", "pool2d"])
def test_quantized_draws_spread_over_the_range_without_saturating(name):
    def revise(op):
        return {} if name == "pool2d" else {"activation": "none", "clamp": None}

    outputs = np.concatenate(
        [op.reference(*x).ravel() for op, x in draw_cases(name, "int8", 100, revise)]
    )
    assert len(np.unique(outputs)) > 240
    assert np.isin(outputs, (-128, 127)).mean() < 0.1


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_accurate_over_the_whole_float_range(activation):
    x = whole_float_range(400_000)
    op = activation_gemm(activation, len(x))
    assert_activation_is_accurate(op, x, run_definition(op, np.ones((1, 1), np.float32), x[None]))


def test_log_softmax_keeps_what_is_tiny_beside_the_maximum():
    op, x = Softmax(input=(3,), log=True), np.float32([0, -18, -18])
    np.testing.assert_allclose(run_definition(op, x), op.reference(x), rtol=1e-5)


@pytest.mark.parametrize(("interleave", "transpose"), list(product([False, True], repeat=2)))
@pytest.mark.parametrize("side", ["lhs", "rhs"])
def test_packing_follows_acls_formula(side, interleave, transpose):
    lines, depth, p0, k0, group = 17, 7, 4, 3, 2
    keys = {"k": depth, "k0": k0, "interleave": interleave, "transpose": transpose}
    matrix = np.arange(1.0, lines * depth + 1).reshape(lines, depth)
    if side == "lhs":
        got = GemmReshapeLhs(m=lines, m0=p0, v0=group, **keys).reference(matrix)
    else:
        got = GemmReshapeRhs(n=lines, n0=p0, h0=group, **keys).reference(matrix.T)
    want = np.zeros((3, 3 * p0 * k0 * group))
    for (p, k), value in np.ndenumerate(matrix):
        row, s = divmod(p // p0, group)
        r, c, w = (p % p0, k % k0, k0) if (side == "lhs") != transpose else (k % k0, p % p0, p0)
        inside = (r * group + s) * w + c if interleave else s * p0 * k0 + r * w + c
        want[row, k // k0 * p0 * k0 * group + inside] = value
    assert np.array_equal(got, want)


@pytest.mark.parametrize(
    ("block", "padding", "accepted"),
    [
        ([3, 2], [[1, 1], [0, 1]], True),
        ([3, 2], [[0, 2], [1, 0]], True),
        ([2, 3], [[0, 1], [1, 1]], False),
        ([0, 0], [[1, 1], [0, 1]], False),
        ([-3, -2], [[1, 1], [0, 1]], False),
        ([3, 2], [[-1, 3], [0, 1]], False),
        ([3, 2], [[1, 1], [1, 1]], False),
        ([3, 2], [[2**31 - 1, 2**31 - 1], [0, 1]], False),
        ([3, 2 - 2**31], [[1, 1], [0, 1]], False),
    ],
)
def test_run_time_block_and_padding_are_checked_against_the_output(block, padding, accepted):
    op = SpaceToBatch(
        input=("n", 3, 7, 2), block="runtime", padding="runtime", output=("n*6", 2, 3, 2)
    )
    arrays = np.ones((2, 3, 7, 2), np.float32), np.int32(block), np.int32(padding)
    assert (not unmet_requirements(op, *arrays)) == accepted


def test_example_settings_meet_the_requirements():
    for op, arrays in draw_cases("space_to_batch", "float32", 40):
        settings = op.settings()
        examples = (np.int32(settings[t.name].example).reshape(t.shape) for t in op.inputs()[1:])
        assert not unmet_requirements(op, arrays[0], *examples)


def test_a_run_time_batch_must_divide_by_the_block():
    op = BatchToSpace(input=("n", 1, 1, 1), block=(2, 3))
    accepted = [n for n in range(1, 14) if not unmet_requirements(op, np.ones((n, 1, 1, 1)))]
    assert accepted == [6, 12]
    assert op.sample_sizes(7) == {"n": 12}
