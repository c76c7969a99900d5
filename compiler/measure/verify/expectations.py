"""What a device is to find after each layer of a model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from tilewright.artifact.manifest import ModelRecord
from tilewright.errors import Error
from tilewright.frontends.data import Inputs
from tilewright.frontends.models import quoted
from tilewright.ir import Graph, Shape, Value
from tilewright.measure.harness.tasks import Excuses, Expectation, Stage
from tilewright.measure.verify.bounds import Bounds, find_excuses
from tilewright.measure.verify.rounding import Ties, follow_rounding

_WHOLE_RUN = _RESULT = -1
_UNSIGNED_SHIFT = 128  # a library may hold ONNX's uint8 as int8


class Run(NamedTuple):
    """With what the runtime made of it."""

    inputs: Inputs
    """The graph's."""
    tensors: Mapping[str, np.ndarray]
    outputs: Sequence[np.ndarray]
    found: Mapping[str, int] = {}
    """The sizes that come from data."""


class _Compared(NamedTuple):
    layer: int
    port: int
    name: str
    value: Value
    shape: Shape
    dtype: str
    runs: list[np.ndarray]


def named_values(graph: Graph) -> dict[str, Value]:
    return {v.label.name: v for v in graph.values if v.label} | graph.outputs


def expect(
    variant: int, record: ModelRecord, graph: Graph, runs: Sequence[Run]
) -> list[list[Expectation]]:
    """For each run. The record and the graph are at the runs' sizes."""
    compared = list(_compared(record, graph, runs))
    held = [[_as_held(each, values) for values in each.runs] for each in compared]
    results = [each for each in compared if each.port == _RESULT]
    bounds = Bounds(graph, {each.value for each in results}, record.precision)
    limits = [{stage: bounds.of(x.value, stage, x.runs) for stage in Stage} for x in compared]
    places: dict[Value, list[int]] = {}
    for place, each in enumerate(compared):
        places.setdefault(each.value, []).append(place)

    def of_run(run: int) -> Iterator[Expectation]:
        known, ties = {each.value: each.runs[run] for each in results}, Ties()
        for value, stages in follow_rounding(graph, runs[run].inputs, known, ties):
            for place in places.get(value, ()):
                each, own = compared[place], limits[place][Stage.ALONE][run]
                is_replaced = each.port != _RESULT and value in known
                excuses = {
                    rounded: _shifted(find_excuses(value, rounded, ties, each.runs[run], own), each)
                    for rounded in ({*stages.values()} if not is_replaced else ())
                }
                for stage, rounded in stages.items():
                    bound, values = limits[place][stage][run], held[place][run]
                    its = excuses.get(rounded, Excuses())
                    expected = Expectation(variant, stage, *each[:2], values, bound, its)
                    yield expected
                    if each.port != _RESULT and stage is Stage.CARRIED:
                        yield replace(expected, layer=_WHOLE_RUN, excuses=Excuses())

    return [sorted(of_run(run), key=lambda each: each.port) for run in range(len(runs))]


def _compared(record: ModelRecord, graph: Graph, runs: Sequence[Run]) -> Iterator[_Compared]:
    values, last = named_values(graph), len(record.layers) - 1
    for index, layer in enumerate(record.layers):
        if (result := layer.result) and 0 not in result.shape:
            name, found = result.name, [run.tensors[result.name] for run in runs]
            yield _Compared(index, _RESULT, name, values[name], result.shape, result.dtype, found)
    for port, tensor in record.every_output.items():
        name, index = tensor.name, list(graph.outputs).index(tensor.name)
        # The runtime keeps a variable to itself.
        if index < len(runs[0].outputs) and (0 not in tensor.shape or runs[0].outputs[index].size):
            found = [run.outputs[index] for run in runs]
            yield _Compared(last, port, name, values[name], tensor.shape, tensor.dtype, found)


def _is_shifted(compared: _Compared) -> bool:
    return (compared.value.dtype, compared.dtype) == ("uint8", "int8")


def _as_held(compared: _Compared, values: np.ndarray) -> np.ndarray:
    """The runtime's tensor, in the type that the library has it in."""
    if values.size != prod(compared.shape):
        theirs = f"the runtime gives {quoted(compared.name)} the shape {list(values.shape)}"
        raise Error(f"{theirs}, but the library gives it {list(compared.shape)}")
    if _is_shifted(compared):
        return np.asarray(values ^ _UNSIGNED_SHIFT).view(compared.dtype)
    return values.astype(compared.dtype, copy=False)


def _shifted(excuses: Excuses, compared: _Compared) -> Excuses:
    if _is_shifted(compared):
        for field in "centre", "low", "high":
            excuses.records[field] -= _UNSIGNED_SHIFT
    return excuses
