"""The benchmarks' checks and tables. Nothing here is timed."""

from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import fresh, suite, table
from benchmarks.operators.layers import layers
from benchmarks.ours import Driver
from benchmarks.peers import Declined, litert, openblas, ort
from benchmarks.rounds import in_program
from benchmarks.table import WRONG, Row, Timed, compare, figure
from tilewright import ops

# ACL's kernels, and a transformer's. The others are timed as models of one node.
OPERATORS = {"gemm", "gemm_reshape_lhs", "gemm_reshape_rhs", "conv2d", "depthwise_conv2d"}
OPERATORS |= {"im2col", "pool2d", "space_to_batch", "batch_to_space", "stack"}
OPERATORS |= {"compressed_gemm", "attention"}

CASES = [
    make(dtype=dtype)
    for dtype in ("float32", "int8", "uint8")
    for make in (
        lambda **keys: suite.gemm(5, 7, 9, **suite.EXPAND, **keys),
        lambda **keys: suite.conv((9, 8, 4), 5, 3, dilation=2, **keys),
        lambda **keys: suite.depthwise((9, 8, 4), stride=2, multiplier=2, **keys),
        lambda **keys: suite.pool((9, 8, 4), "average", 3, 2, **keys),
        lambda **keys: suite.stack(3, (4, 5), -1, **keys),
    )
]


@pytest.mark.parametrize("peer", [litert, ort], ids=lambda peer: peer.NAME)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_peer_runs_the_same_operator_and_one_wrong_element_is_seen(case, peer):
    output = peer.prepare(case, threads=2).output.copy()
    assert case.accepts(output, from_peer=True)
    assert len(np.unique(output)) > 8  # not saturated
    last = output.flat[-1].item()
    output.flat[-1] = last + 3 if last < 100 else last - 3
    assert not case.accepts(output, from_peer=True)


@pytest.mark.parametrize("peer", [ort, openblas], ids=lambda peer: peer.NAME)
def test_a_peer_runs_the_same_gemm(peer):
    case = suite.gemm(5, 7, 9, transpose_b=True, alpha=2, **suite.EXPAND)
    assert case.accepts(peer.prepare(case).output)
    assert not case.accepts(np.full_like(case.expected, np.nan))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_onnx_runtime_is_timed_on_its_convolution_alone(dtype):
    case = suite.conv((9, 8, 32), 32, 3, **suite.RELU6, dtype=dtype)
    prepared = ort.prepare(case)
    assert case.accepts(prepared.output, from_peer=True)
    assert prepared.method.endswith("Conv") and "+" not in prepared.method


def test_the_driver_is_right_on_several_threads(tmp_path):
    case = suite.gemm(37, 41, 9, **suite.EXPAND)
    driver = Driver.of_case(case, "host", tmp_path, None)
    with in_program(driver.command(packs=True, threads=3)):
        assert case.accepts(*driver.outputs())


def test_the_suite_has_every_operator_and_no_name_twice():
    assert {case.operator.op for case in suite.CPU} == OPERATORS
    assert len({case.name for case in suite.CPU}) == len(suite.CPU)


@pytest.mark.parametrize("seed", range(5))
def test_fresh_shapes_follow_the_seed_and_cover_every_operator(seed):
    few, many = (fresh.draw(seed, number, suite.CPU) for number in (len(OPERATORS), 60))
    assert {case.operator.op for case in few} == OPERATORS
    assert all(case.is_fresh and case in many for case in few)
    assert len({case.name for case in many} - {case.name for case in suite.CPU}) == 60
    assert few != fresh.draw(seed + 1, len(OPERATORS), suite.CPU)


def words(text):
    return [" ".join(line.replace("|", "").split()) for line in text.splitlines()]


def test_fresh_shapes_have_means_of_their_own():
    speedups = [("gemm a", 1, False), ("pool a", 4, False), ("pool b", 2, True), ("stack", 3, True)]
    rows = [Row(name, Timed(1), {"P": Timed(x)}, None, is_fresh=new) for name, x, new in speedups]
    lines = words(compare("x", "Title", "Caption", rows, figure).markdown())
    assert "pool 1 4.00 4.00 4.00 1 2.00" in lines
    assert "all 2 2.00 2.00 1.00 2 2.45" in lines


def test_a_report_is_written_as_a_page(tmp_path, monkeypatch):
    rows = [
        Row("gemm a", Timed(10), {"P": Timed(100), "Q": Timed(20)}, 5),
        Row("gemm b", Timed(10), {"P": Timed(10), "Q": Declined("no")}, None),
        Row("gemm c", WRONG, {"P": Timed(10), "Q": WRONG}, 5),
    ]
    report = compare("x", "Title", "Caption", rows, figure)
    assert report.failures == ["gemm c: wrong output"]
    monkeypatch.setattr(table, "DOCS", tmp_path)
    report.write_docs()
    lines = words((tmp_path / "x.md").read_text())
    assert lines[:3] == ["# Title", "", "Caption"]
    assert "gemm 3 2.00 2.00 1.41 1.00" in lines  # P's ratios are 10, capped at 4, and 1
    assert "gemm a 10.0 100.0 20.0 5.00 10.00 2.00 50.0%" in lines
    assert "gemm c failed 10.0 failed 5.00 - - -" in lines
    assert {"Title", "gemm"} <= set(ElementTree.parse(tmp_path / "x.svg").getroot().itertext())


@pytest.mark.slow
def test_every_operator_has_a_case(tmp_path):
    """But `resize_frame`, which has a table of its own, and `sizes`, which writes a few numbers."""
    small = [*layers(tmp_path)][::2]
    assert all(layer.graph.outputs for layer in small)
    others = {"resize_frame", "sizes"}
    families = {layer.name.split()[0] for layer in small}
    assert ops.OPERATORS.keys() - OPERATORS - families <= others
