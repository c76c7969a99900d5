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
from tilewright.frontends.onnx import catalog, noise, read_onnx
from tilewright.frontends.onnx.converter import constant_inputs
from tilewright.frontends.onnx.tensors import type_code
from tilewright.ir.fields import ALL_TYPES
from tilewright.passes.constants import fold_constants
from tilewright.passes.integers import to_integers

HERE = Path(__file__).parent
PAGE = HERE.parent / "onnx-operators.md"

TRANSFORMS = ("DFT", "STFT")
TRAINING = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")

_SETTINGS = {"If": [0], "CenterCropPad": [1], "CastLike": [1], "Unpack": [1]}
"""The inputs that must be constants, where no converter's signature says so. CastLike's cases give
the type by an empty tensor."""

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

    @property
    def has_our_types(self) -> bool:
        ports = *self.model.graph.input, *self.model.graph.output
        return all(p.type.tensor_type.elem_type in map(type_code, ALL_TYPES) for p in ports)

    @property
    def is_training(self) -> bool:
        return self.operator in TRAINING or "training" in self.operator + self.name

    def verdict(self, results: Sequence[np.ndarray]) -> Verdict:
        """Near is outside the case's tolerance, but within two steps of float16. A Fourier
        transform's zeros are given with ONNX's own rounding, so it may be off by two steps of its
        largest element."""
        verdict: Verdict = "right"
        for result, expected in zip(results, self.outputs, strict=True):
            if (result.shape, result.dtype) != (expected.shape, expected.dtype):
                return "wrong"
            if self.operator in noise.CONVERTERS:  # ONNX leaves the numbers open
                continue
            if expected.dtype == "bfloat16":  # as ONNX's own runner has it: two steps
                wide = result.astype(np.float32), expected.astype(np.float32)
                if not np.allclose(*wide, max(self.rtol, 2**-6), self.atol, equal_nan=True):
                    return "wrong"
            elif expected.dtype.kind != "f":
                if not np.array_equal(result, expected):
                    return "wrong"
            elif not np.allclose(result, expected, self.rtol, self.atol, equal_nan=True):
                is_spread = self.operator in TRANSFORMS
                step = np.spacing(abs(expected).max() if is_spread else abs(expected))
                is_loose = is_spread or expected.dtype == np.float16
                if not (is_loose and (abs(result - expected) <= 2 * step).all()):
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
    places = [*_SETTINGS.get(node.op_type, [])]
    if node.op_type == "Resize" and any(node.input[1:2]):
        places.append(1)
    if node.op_type in catalog.CONVERTERS:
        places += constant_inputs(catalog.CONVERTERS[node.op_type], len(node.input))
    return [node.input[place] for place in places]


def _prepared(case: TestCase) -> Case:
    model, ((given, expected),) = case.model, case.data_sets
    graph, node = model.graph, model.graph.node[-1]
    for opset in model.opset_import:  # a case names the first opset in which its operator is so
        if opset.domain in catalog.DOMAINS:
            opset.version = max(opset.version, catalog.OLDEST_OPSET)
    inputs = {info.name: _array(data) for info, data in zip(graph.input, given, strict=True)}
    for name in {*_fixed_inputs(node)} & {*inputs}:
        graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    if node.op_type in noise.CONVERTERS:
        inputs[noise.SEED] = np.zeros(1, np.int32)
    outputs, name = list(map(_array, expected)), f"{node.domain}.{node.op_type}".lstrip(".")
    return Case(case.name, name, model, inputs, outputs, case.rtol, case.atol)


def _cases() -> Iterator[Case]:
    """All but the copies that write an operator out in others."""
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases()
    return (_prepared(case) for case in collected if "_expanded" not in case.name)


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
    counted = [o for o in outcomes() if o.case.has_our_types and not o.case.is_training]
    for outcome in counted:
        counts[outcome.case.operator][outcome.verdict] += 1
    text = (HERE / "conformance.md.j2").read_text(encoding="utf-8")
    template = Template(
        text, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    return template.render(
        version=onnx.__version__,
        catalog=catalog,
        operators={name: counts[name] for name in sorted({*catalog.SUPPORTED, *counts})},
        near=[outcome.case.name for outcome in outcomes() if outcome.verdict == "near"],
        total=Counter(outcome.verdict for outcome in outcomes()),
        counted=Counter(outcome.verdict for outcome in counted),
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
