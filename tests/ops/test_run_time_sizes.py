"""An operator with run-time sizes computes what it does with those sizes fixed."""

import numpy as np
import pytest
from support.definitions import run_definition, unmet_requirements
from support.draw import assert_matches
from support.run_time_sizes import draw_sized

from tilewright import Error
from tilewright.ir import Symbolic
from tilewright.ops import OPERATORS, Binary, Conv2d, Range, Slice

H, W = Symbolic.named("h", (1, 40)), Symbolic.named("w", (0, 9))


@pytest.mark.parametrize("op", OPERATORS)
def test_a_definition_matches_the_reference_of_the_fixed_operator(op):
    for seed in range(60 if op == "resize" else 12):
        rng = np.random.default_rng([seed, *op.encode()])
        if not (drawn := draw_sized(rng, op)):
            continue
        operator, sizes = drawn
        shapes = [tensor.resolve(sizes) for tensor in operator.tensors()]
        if any(0 in shape for shape in shapes):
            continue
        fixed = operator.at(sizes).changed()
        assert [tensor.shape for tensor in fixed.tensors()] == shapes
        arrays = fixed.sample_inputs(rng, sizes)
        got = run_definition(operator, *arrays, sizes=sizes)
        assert_matches(fixed, got, fixed.reference(*arrays))


def test_a_slice_has_pythons_meaning_at_every_size():
    for start, stop, step in (-H, 99, 1), (2, W - 4, 2), (W - 5, -99, -1), (-1, W, -3), (W, H, 1):
        operator = Slice(input=[H + W], start=[start], stop=[stop], step=[step])
        for h, w in np.ndindex(12, 10):
            fixed = operator.at(sizes := {"h": h + 1, "w": w})
            wanted = np.arange(h + 1 + w)[fixed.start[0] : fixed.stop[0] : step]
            assert operator.output().resolve(sizes) == wanted.shape
            if wanted.size:
                got = run_definition(operator, np.arange(h + 1 + w, dtype="f"), sizes=sizes)
                assert got.tolist() == wanted.tolist()


def test_what_an_operator_needs_of_its_sizes_is_a_requirement():
    convolution = Conv2d(input=[1, H, 8, 1], kernel=5, padding=1, filters=1)
    weights = np.ones((1, 5, 5, 1))
    unmet = [unmet_requirements(convolution, np.ones((1, h, 8, 1)), weights) for h in (2, 3, 41)]
    assert unmet == [["h must be at least 3"], [], ["h must be from 1 to 40"]]
    total = Binary(a=[H, 1], b=[2 * W, 3], function="add")
    assert total.output().shape == (H, 3)
    assert [need.message for need in total.conditions()] == ["2 * w must equal h"]
    assert total.sample_sizes(3) == {"h": 6, "w": 3}


def test_a_size_that_only_a_key_holds_is_the_operators_too():
    assert Range(count=H, start=W).size_names() == ("h", "w")


def test_a_size_that_changes_the_weights_is_refused():
    with pytest.raises(Error, match="the channels of conv2d cannot be a run-time size"):
        Conv2d(input=[1, 8, 8, "c"], kernel=1, filters=1)
