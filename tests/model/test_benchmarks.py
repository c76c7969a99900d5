"""The benchmarks' checks and tables. Nothing here is timed."""

import numpy as np
import pytest

from benchmarks import suite, table
from benchmarks.peers import Declined, litert, ort
from benchmarks.table import WRONG, Row, Timed, compare, figure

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


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_litert_runs_the_same_operator_and_one_wrong_element_is_seen(case):
    output = litert.prepare(case).output
    assert case.accepts(output, from_peer=True)
    assert len(np.unique(output)) > 8  # not saturated
    last = output.flat[-1].item()
    output.flat[-1] = last + 3 if last < 100 else last - 3
    assert not case.accepts(output, from_peer=True)


def test_onnx_runtime_runs_the_same_gemm():
    case = suite.gemm(5, 7, 9, transpose_b=True, alpha=2, **suite.EXPAND)
    assert case.accepts(ort.prepare(case).output)
    assert not case.accepts(np.full_like(case.expected, np.nan))


def test_a_table_replaces_only_its_own_section(tmp_path, monkeypatch):
    rows = [
        Row("gemm a", Timed(10), {"P": Timed(100), "Q": Timed(20)}, 5),
        Row("gemm b", Timed(10), {"P": Timed(10), "Q": Declined("no")}, None),
        Row("gemm c", WRONG, {"P": Timed(10), "Q": WRONG}, 5),
    ]
    report = compare("Caption", rows, figure)
    assert report.failures == ["gemm c: wrong output"]
    monkeypatch.setattr(table, "DOCS", tmp_path / "page.md")
    table.DOCS.write_text("before\n<!-- x -->\nold\n<!-- /x -->\nafter\n")
    report.write_docs("x")
    lines = [
        " ".join(line.replace("|", "").split()) for line in table.DOCS.read_text().splitlines()
    ]
    assert lines[:3] + lines[-2:] == ["before", "<!-- x -->", "Caption", "<!-- /x -->", "after"]
    assert "gemm a 10.0 100.0 20.0 5.00 10.00 2.00 50.0%" in lines
    assert "gemm c failed 10.0 failed 5.00 - - -" in lines
    assert "all 3 2.00 2.00 1.41" in lines  # P's ratios are 10, capped at 4, and 1
