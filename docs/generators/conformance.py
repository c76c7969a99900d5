"""Runs ONNX's conformance cases through the reader. Run this to write docs/onnx-operators.md."""

import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import onnx
from jinja2 import StrictUndefined, Template
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from tilewright import Error
from tilewright.frontends.onnx import catalog, read_onnx
from tilewright.frontends.onnx.converter import constant_inputs
from tilewright.passes.constants import fold_constants
from tilewright.passes.integers import to_integers

HERE = Path(__file__).parent
PAGE = HERE.parent / "onnx-operators.md"

Verdict = Literal["right", "near", "wrong", "refused"]


class Case(NamedTuple):
    """One of ONNX's, in which the inputs that must be constants have become initializers."""

    name: str
    operator: str
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    outputs: list[np.ndarray]
    rtol: float
    atol: float

    def verdict(self, results: Sequence[np.ndarray]) -> Verdict:
        """Near is outside the case's tolerance, but within two steps of float16."""
        verdict: Verdict = "right"
        for result, expected in zip(results, self.outputs, strict=True):
            if (result.shape, result.dtype) != (expected.shape, expected.dtype):
                return "wrong"
            if expected.dtype.kind != "f":
                if not np.array_equal(result, expected):
                    return "wrong"
            elif not np.allclose(result, expected, self.rtol, self.atol, equal_nan=True):
                is_half = expected.dtype == np.float16
                if not (
                    is_half and (abs(result - expected) <= 2 * abs(np.spacing(expected))).all()
                ):
                    return "wrong"
                verdict = "near"
        return verdict


class Outcome(NamedTuple):
    case: Case
    verdict: Verdict
    message: str = ""


def _array(data: object) -> object:
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic) else data


def _fixed_inputs(node: onnx.NodeProto) -> list[str]:
    """CastLike's cases give the type by an empty tensor, which only a constant can be."""
    places = {"If": [0], "CenterCropPad": [1], "CastLike": [1]}.get(node.op_type, [])
    if node.op_type in catalog.CONVERTERS:
        places += constant_inputs(catalog.CONVERTERS[node.op_type], len(node.input))
    return [node.input[place] for place in places]


def _prepared(case: TestCase) -> Case:
    model, ((given, expected),) = case.model, case.data_sets
    graph, (node,) = model.graph, model.graph.node
    for opset in model.opset_import:  # a case names the first opset in which its operator is so
        opset.version = max(opset.version, catalog.OLDEST_OPSET)
    inputs = {info.name: _array(data) for info, data in zip(graph.input, given, strict=True)}
    for name in {*_fixed_inputs(node)} & {*inputs}:
        graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    outputs = list(map(_array, expected))
    return Case(case.name, node.op_type, model, inputs, outputs, case.rtol, case.atol)


def _cases() -> Iterator[Case]:
    """Each supported operator's own, without their copies that are written out in others."""
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases()
    for case in collected:
        node, *others = case.model.graph.node
        is_own = not others and "_expanded" not in case.name and node.domain in catalog.DOMAINS
        if is_own and node.op_type in catalog.SUPPORTED:
            yield _prepared(case)


def _outcome(case: Case, path: Path) -> Outcome:
    onnx.save(case.model, path)
    try:
        network = fold_constants(to_integers(read_onnx(path, {})))
    except Error as error:
        return Outcome(case, "refused", str(error))
    known = network.evaluate(*(case.inputs[name] for name in network.inputs))
    return Outcome(case, case.verdict([known[value] for value in network.outputs.values()]))


@cache
def outcomes() -> list[Outcome]:
    with tempfile.TemporaryDirectory() as folder:
        return [_outcome(case, Path(folder, "case.onnx")) for case in _cases()]


def render() -> str:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for outcome in outcomes():
        counts[outcome.case.operator][outcome.verdict] += 1
    text = (HERE / "conformance.md.j2").read_text(encoding="utf-8")
    template = Template(
        text, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    return template.render(
        version=onnx.__version__,
        catalog=catalog,
        operators={name: counts[name] for name in sorted(catalog.SUPPORTED)},
        near=[outcome.case.name for outcome in outcomes() if outcome.verdict == "near"],
        total=Counter(outcome.verdict for outcome in outcomes()),
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
