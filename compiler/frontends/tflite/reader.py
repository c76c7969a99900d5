"""A TFLite file's entries as graphs."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tilewright.errors import Error
from tilewright.frontends import models
from tilewright.frontends.control import LoopLimits
from tilewright.frontends.data_sizes import noting_data_sizes
from tilewright.frontends.inputs import (
    Declared,
    check_names,
    check_ranges_used,
    input_values,
)
from tilewright.frontends.models import check_shape, quoted
from tilewright.frontends.tflite import (
    control,
    custom,
    detection,
    images,
    indexing,
    mediapipe,
    pointwise,
    recurrent,
    reductions,
    scatters,
    shapes,
    signatures,
    weighted,
)
from tilewright.frontends.tflite.call import Converter, Converters
from tilewright.frontends.tflite.file import Model, Operation
from tilewright.frontends.tflite.variables import RESOURCE_OPERATORS, Variables
from tilewright.frontends.tflite.walk import File, Walk
from tilewright.ir import Graph
from tilewright.ir.conditions import noting_conditions
from tilewright.options import Ranges, Shapes

_CONVERTERS: Converters = {
    name: converter
    for module in (
        control,
        detection,
        images,
        indexing,
        pointwise,
        recurrent,
        reductions,
        scatters,
        shapes,
        weighted,
    )
    for name, converter in module.CONVERTERS.items()
} | {"DENSIFY": lambda call: call[0]}  # sparse tensors are made dense as they are decoded
_CUSTOM: Converters = detection.CUSTOM | mediapipe.CUSTOM
"""By their codes. A user's own definition comes first."""


def supported_operators() -> list[str]:
    return sorted([*_CONVERTERS, *RESOURCE_OPERATORS])


def _converter(operation: Operation) -> Converter | None:
    convert = _CONVERTERS.get(operation.kind) or custom.converter(operation)
    return convert or _CUSTOM.get(operation.custom_code or "")


def read_tflite(
    path: Path,
    shapes: Shapes,
    ranges: Ranges | None = None,
    fixed: Mapping[str, object] | None = None,
) -> Graph:
    """Its first subgraph."""
    return read_signatures(path, shapes, ranges, fixed, only="run")["run"]


def read_signatures(
    path: Path,
    shapes: Shapes,
    ranges: Ranges | None = None,
    fixed: Mapping[str, object] | None = None,
    only: str | None = None,
) -> dict[str, Graph]:
    """The first subgraph as `run` and, unless they all run that, each signature.

    One that cannot be built is left out with a warning, unless it is the `only` one to read.
    """
    content, fixed = models.read_model_bytes(path), fixed or {}
    entries = signatures.entries(content, only)
    check_ranges_used(ranges or {}, shapes, [])
    check_names([*shapes, *fixed], [name for e in entries.values() for name in e.aliases()])
    graphs, left_out = dict[str, Graph](), []
    for key, entry in entries.items():
        own = entry.own_options(shapes), ranges or {}, entry.own_options(fixed)
        try:
            with noting_conditions() as noted:
                graph = _graph(
                    entry.model, *own, File(content, _converter, LoopLimits(ranges or {}))
                )
            graphs[key] = entry.renamed(replace(graph, assumed=tuple(dict.fromkeys(noted))))
        except Error as error:
            if not graphs:
                raise
            left_out.append(f"{path}: signature {quoted(key)} is left out: {error}")
    first = next(iter(graphs))
    return graphs | {first: replace(graphs[first], warnings=tuple(left_out))}


def _graph(
    model: Model, shapes: Shapes, ranges: Ranges, fixed: Mapping[str, object], file: File
) -> Graph:
    declared = {
        t.name: Declared([None if n == -1 else n for n in t.signature], t.dtype)
        for t in model.inputs
    }
    given = input_values(declared, shapes, ranges, fixed)
    inputs = {name: value for name, value in given.items() if name not in fixed}
    if not model.inputs or not model.outputs:
        raise Error("the model has no input or no output")
    variables = Variables()
    with noting_data_sizes(ranges, inputs) as data_sizes:
        results = Walk(model, file, variables).results([given[t.name] for t in model.inputs])
    keys = models.output_names([tensor.name for tensor in model.outputs])
    outputs = dict(zip(keys, results, strict=True))
    for key, value in outputs.items():
        check_shape(key, value.shape)
    quantized = (t for t in model.inputs if t.scales.size == t.zero_points.size == 1)
    encodings = {t.name: (t.scales.item(), t.zero_points.item()) for t in quantized}
    graph = Graph(
        inputs, outputs, encodings=encodings, measured=data_sizes.values, file_inputs=given
    )
    return variables.added_to(graph)
