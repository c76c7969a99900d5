"""Converts a model's operations in order, and gathers all that cannot be converted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tilewright.errors import Error
from tilewright.frontends import models
from tilewright.frontends.data_sizes import noting_data_sizes
from tilewright.frontends.float_sizes import whole_sizes
from tilewright.frontends.inputs import Declared, check_names, check_ranges_used, input_values
from tilewright.frontends.models import Missing, check_shape, quoted
from tilewright.frontends.shape_tensors import simplified
from tilewright.frontends.tflite import (
    custom,
    detection,
    images,
    indexing,
    mediapipe,
    pointwise,
    reductions,
    scatters,
    shapes,
    signatures,
    weighted,
)
from tilewright.frontends.tflite.call import Call, Converter, Converters, UnsupportedError
from tilewright.frontends.tflite.file import Model, Operation, Tensor, constant_allowance
from tilewright.ir import Graph, Value, constant
from tilewright.ir.conditions import noting_conditions
from tilewright.options import Ranges, Shapes

_CONVERTERS: Converters = {
    name: converter
    for module in (detection, images, indexing, pointwise, reductions, scatters, shapes, weighted)
    for name, converter in module.CONVERTERS.items()
} | {"DENSIFY": lambda call: call[0]}  # sparse tensors are made dense as they are decoded
_CUSTOM: Converters = detection.CUSTOM | mediapipe.CUSTOM
"""By their codes. A user's own definition comes first."""


def supported_operators() -> list[str]:
    return sorted(_CONVERTERS)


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
        own = entry.own_options(shapes), ranges, entry.own_options(fixed)
        try:
            with noting_conditions() as noted:
                graph = _Reader(entry.model, *own, constant_allowance(content)).graph()
            graphs[key] = entry.renamed(replace(graph, assumed=tuple(dict.fromkeys(noted))))
        except Error as error:
            if not graphs:
                raise
            left_out.append(f"{path}: signature {quoted(key)} is left out: {error}")
    first = next(iter(graphs))
    return graphs | {first: replace(graphs[first], warnings=tuple(left_out))}


def _used_operations(model: Model) -> list[Operation]:
    """Those that an output depends on. One that changes a variable matters only to one that reads
    it, which is refused."""
    needed, used = set(model.outputs), []
    for operation in reversed(model.operations):
        if not needed.isdisjoint(operation.outputs):
            used.append(operation)
            needed.update(filter(None, operation.inputs))
    return used[::-1]


def _check_single_assignment(model: Model) -> None:
    given = set(model.inputs)
    for operation in model.operations:
        for tensor in operation.outputs:
            if tensor in given or tensor.data is not None:
                raise Error(f"{quoted(tensor.name)} is given a value twice")
            given.add(tensor)


class _Reader:
    def __init__(
        self,
        model: Model,
        shapes: Shapes,
        ranges: Ranges | None,
        fixed: Mapping[str, object],
        allowance: int,
    ) -> None:
        self._model, self._allowance, self._missing = model, allowance, Missing()
        self._ranges = ranges or {}
        declared = {
            t.name: Declared([None if n == -1 else n for n in t.signature], t.dtype)
            for t in model.inputs
        }
        inputs = input_values(declared, shapes, ranges, fixed)
        self._is_resized = any(inputs[t.name].shape != t.shape for t in model.inputs)
        self._values = {tensor: inputs[tensor.name] for tensor in model.inputs}
        self._file_inputs = inputs
        self._inputs = {name: value for name, value in inputs.items() if name not in fixed}
        self._guessed: set[Tensor] = set()  # results that could not be converted
        self._reported: set[Tensor] = set()

    def graph(self) -> Graph:
        if not self._model.inputs or not self._model.outputs:
            raise Error("the model has no input or no output")
        self._are_supported(self._model.inputs)
        _check_single_assignment(self._model)
        with noting_data_sizes(self._ranges, self._inputs) as data_sizes:
            for operation in _used_operations(self._model):
                self._convert(operation)
        self._are_supported(self._model.outputs)
        self._missing.check()
        keys = models.output_names([tensor.name for tensor in self._model.outputs])
        outputs = dict(zip(keys, map(self._value, self._model.outputs), strict=True))
        for key, value in outputs.items():
            check_shape(key, value.shape)
        quantized = (t for t in self._model.inputs if t.scales.size == t.zero_points.size == 1)
        encodings = {t.name: (t.scales.item(), t.zero_points.item()) for t in quantized}
        return Graph(
            self._inputs,
            outputs,
            encodings=encodings,
            measured=data_sizes.values,
            file_inputs=self._file_inputs,
        )

    def _are_supported(self, tensors: Sequence[Tensor]) -> bool:
        for tensor in tensors:
            if tensor.lacks and tensor not in self._reported:
                self._reported.add(tensor)
                self._missing.add(tensor.lacks, tensor.name)
        return not any(tensor.lacks for tensor in tensors)

    def _value(self, tensor: Tensor) -> Value:
        if tensor not in self._values:
            if tensor.data is not None:
                self._values[tensor] = constant(tensor.data)
            elif tensor.shape == (0,):  # a scalar's shape, or no axes
                self._values[tensor] = constant(np.empty(0, tensor.dtype))
            else:
                raise Error(f"{quoted(tensor.name)} is read before anything computes it")
        return self._values[tensor]

    def _convert(self, operation: Operation) -> None:
        results = self._attempt(operation)
        if results is None:  # the file's own shapes let the search go on
            self._guessed.update(operation.outputs)
            results = [Value(tensor.shape, tensor.dtype) for tensor in operation.outputs]
        for tensor, value in zip(operation.outputs, results, strict=True):
            self._values[tensor] = value if value.label else value.named(tensor.name)
            self._allowance -= 0 if value.data is None else value.nbytes
        if self._allowance < 0:
            raise Error("the constants that the model computes are far larger than its file")

    def _attempt(self, operation: Operation) -> Sequence[Value] | None:
        where = operation.outputs[0].name
        inputs = [tensor for tensor in operation.inputs if tensor]
        convert = _CONVERTERS.get(operation.kind) or custom.converter(operation)
        convert = convert or _CUSTOM.get(operation.custom_code or "")
        if not convert:
            self._missing.add(operation.kind, where)
            self._missing.has_custom_node |= operation.custom_code is not None
        if not self._are_supported(inputs + operation.outputs) or not convert:
            return None
        values = [self._value(tensor) if tensor else None for tensor in operation.inputs]
        try:
            return self._results(convert, Call(operation, values))
        except UnsupportedError as error:
            self._missing.add(f"{operation.kind} with {error}", where)
        except (Error, ValueError) as error:  # NumPy's, for shapes that do not broadcast
            if self._guessed.isdisjoint(inputs):
                self._missing.add(f"{operation.kind}: {error}", where)
        return None

    def _results(self, convert: Converter, call: Call) -> Sequence[Value]:
        outputs = call.operation.outputs
        for tensor, value in zip(call.operation.inputs, call.values, strict=True):
            if tensor and value and value.shape != (0,):
                check_shape(tensor.name, value.shape)
        made = convert(call)
        results = [
            whole_sizes(simplified(v)) for v in ([made] if isinstance(made, Value) else made)
        ]
        if len(results) != len(outputs):
            raise Error(f"it gives {len(results)} outputs, and the file lists {len(outputs)}")
        for tensor, value in zip(outputs, results, strict=True):
            if value.dtype != tensor.dtype or not self._is_as_declared(value, tensor):
                ours, theirs = (f"{x.dtype} {list(x.shape)}" for x in (value, tensor))
                raise Error(f"it gives {ours}, and the file says {theirs}")
        return results

    def _is_as_declared(self, value: Value, tensor: Tensor) -> bool:
        """A file leaves out the shapes that it does not know, and states others for its inputs'."""
        if self._is_resized or not tensor.signature:
            return True
        sizes = zip(tensor.signature, value.shape, strict=False)
        return len(tensor.signature) == len(value.shape) and all(a in (-1, b) for a, b in sizes)
