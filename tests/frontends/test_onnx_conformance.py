"""ONNX's own cases for every operator."""

from collections import defaultdict

import onnx
import pytest
from onnx import compose, helper

import tilewright
from docs.generators import conformance
from tilewright.frontends.onnx import catalog, noise

CASES_IN_A_LIBRARY = 40


def accepted():
    return [outcome.case for outcome in conformance.outcomes() if outcome.verdict != "refused"]


def test_no_case_is_wrong():
    others = {
        o.case.name: o.verdict
        for o in conformance.outcomes()
        if o.verdict
        not in ("right", "refused", *["near"] * (o.case.operator in conformance.TRANSFORMS))
    }
    assert others == {}


def test_every_operator_has_an_accepted_case():
    """Einsum's are of types that no matrix kernel takes, the random operators have none, and
    Loop's has a size from data within it."""
    assert catalog.SUPPORTED - {case.operator for case in accepted()} <= {
        "Einsum",
        "Loop",
        *noise.CONVERTERS,
    }


def test_the_page_is_fresh():
    """Another release of onnx has other cases, so then only the operators are compared."""
    pages = conformance.render(), conformance.PAGE.read_text(encoding="utf-8")
    if f"version {onnx.__version__}," not in pages[1]:
        pages = [[line.split()[1] for line in p.splitlines() if line[:2] == "| "] for p in pages]
    assert pages[0] == pages[1], "run python docs/generators/conformance.py"


def merged(cases):
    """One model of many cases, which have the same opsets."""
    graph = helper.make_graph([], "cases", [], [])
    for number, case in enumerate(cases):
        graph.MergeFrom(compose.add_prefix_graph(case.model.graph, f"case{number}_"))
    return helper.make_model(graph, opset_imports=cases[0].model.opset_import)


def batches():
    by_opsets = defaultdict(list)
    for case in accepted():
        by_opsets[str(case.model.opset_import)].append(case)
    for cases in by_opsets.values():
        for start in range(0, len(cases), CASES_IN_A_LIBRARY):
            yield cases[start : start + CASES_IN_A_LIBRARY]


@pytest.mark.slow
def test_no_compiled_case_is_wrong(tmp_path):
    assert [name for cases in batches() for name in compiled_and_wrong(cases, tmp_path)] == []


def compiled_and_wrong(cases, folder):
    onnx.save(merged(cases), path := folder / "cases.onnx")
    run = tilewright.build(path, out=folder / "built")["run"]
    feeds = {
        name if name == noise.SEED else f"case{number}_{name}": array
        for number, case in enumerate(cases)
        for name, array in case.inputs.items()
    }
    results = iter(run(feeds))
    verdicts = {case.name: case.verdict([next(results) for _ in case.outputs]) for case in cases}
    return [name for name, verdict in verdicts.items() if verdict == "wrong"]
