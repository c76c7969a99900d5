"""A spec's kernels whose extents are formulas in the run-time sizes."""

import numpy as np
import pytest

import tilewright
from tilewright.artifact.migration import from_version_1
from tilewright.artifact.size_text import parsed
from tilewright.artifact.sizes import resolved

KERNELS = {
    "join": {"op": "concat", "shapes": [["past", 4], ["new", 4]], "axis": 0},
    "halve": {
        "op": "pool2d",
        "kind": "max",
        "input": [1, "h", 2, 4],
        "kernel": 2,
        "stride": 2,
        "ranges": {"h": [0, 9]},
    },
}


@pytest.mark.parametrize("target", ["host", pytest.param("opencl", marks=pytest.mark.slow)])
def test_sums_quotients_and_empty_inputs(target, tmp_path):
    library = tilewright.build({"kernels": KERNELS}, target, out=tmp_path / "out")
    x = np.arange(80, dtype="f").reshape(20, 4)
    for past, total in (3, 5), (0, 2), (2, 2), (0, 0):
        np.testing.assert_array_equal(library["join"](x[:past], x[past:total]), x[:total])
    image = x.reshape(1, 10, 2, 4)
    np.testing.assert_array_equal(library["halve"](image[:, :7]), image[:, 1:7:2, 1:])
    for height, message in (10, "h must be from 0 to 9"), (1, "must be at"):
        with pytest.raises(tilewright.Error, match=message):
            library["halve"](image[:, :height])


def test_an_extent_that_could_overflow_is_refused(tmp_path):
    kernel = {"op": "reshape", "input": ["a", "b", "c"], "shape": ["a * b * c"]}
    with pytest.raises(tilewright.Error, match="could overflow 64 bits"):
        tilewright.build({"kernels": {"flat": kernel}}, out=tmp_path / "out")


def test_the_first_manifests_fractions_become_formulas():
    kernel = {"tensors": [{"shape": [{"name": "m", "times": 3, "over": 4}, 5]}]}
    old = {"name": "", "code_hash": "", "richer": [], "target": {}, "model": None}
    text, fixed = from_version_1(old | {"kernels": [kernel]})["kernels"][0]["tensors"][0]["shape"]
    assert ([resolved(parsed(text), {"m": m}) for m in range(6)], fixed) == ([0, 1, 2, 3, 3, 4], 5)
