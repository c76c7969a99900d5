"""Converts a model's operations in order, and gathers all that cannot be converted."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tilewright.errors import Error
from tilewright.frontends import models
from tilewright.frontends.models import Missing, check_shape, quoted
from tilewright.frontends.tflite import images, indexing, pointwise, reductions, shapes, weighted
from tilewright.frontends.tflite.call import Call, Converters, UnsupportedError
from tilewright.frontends.tflite.file import Model, Operation, Tensor, decode
from tilewright.graph import Network, Value, constant
from tilewright.graph.network import Label

_CONVERTERS: Converters = {
    name: converter
    for module in (images, indexing, pointwise, reductions, shapes, weighted)
    for name, converter in module.CONVERTERS.items()
}

# Folding may widen each 8-bit weight to 4 bytes and move it a few times, and make small tables.
_FOLDED_BYTES_FOR_EACH, _FOLDED_BYTES_BESIDES = 16, 256 << 20


def supported_operators() -> list[str]:
    return sorted(_CONVERTERS)


def read_tflite(path: Path, shapes: Mapping[str, Sequence[int]]) -> Network:
    content = models.read_model_bytes(path)
    allowance = _FOLDED_BYTES_FOR_EACH * len(content) + _FOLDED_BYTES_BESIDES
    return _Reader(decode(content), shapes, allowance).network(path.stem)


class _Reader:
    def __init__(self, model: Model, given: Mapping[str, Sequence[int]], allowance: int) -> None:
        self._model, self._allowance, self._missing = model, allowance, Missing()
        declared = {t.name: [None if n == -1 else n for n in t.signature] for t in model.inputs}
        shapes = models.input_shapes(declared, given)
        self._is_resized = any(shapes[tensor.name] != tensor.shape for tensor in model.inputs)
        self._values = {
            t: Value(shapes[t.name], t.dtype, label=Label(t.name)) for t in model.inputs
        }
        self._guessed: set[Tensor] = set()  # results that could not be converted
        self._reported: set[Tensor] = set()

    def network(self, name: str) -> Network:
        if not self._model.inputs or not self._model.outputs:
            raise Error("the model has no input or no output")
        self._are_supported(self._model.inputs)
        for operation in self._model.operations:
            self._convert(operation)
        self._are_supported(self._model.outputs)
        self._missing.check()
        outputs: dict[str, Value] = {}
        for number, tensor in enumerate(self._model.outputs):
            key, value = tensor.name, self._value(tensor)
            check_shape(key, value.shape)
            while key in outputs:
                key += f"_{number}"
            outputs[key] = value
        return Network(name, {t.name: self._values[t] for t in self._model.inputs}, outputs)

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
        for tensor in operation.outputs:
            if tensor in self._values or tensor.data is not None:
                raise Error(f"{quoted(tensor.name)} is given a value twice")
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
        where = operation.outputs[0].name if operation.outputs else ""
        inputs = [tensor for tensor in operation.inputs if tensor]
        if operation.kind not in _CONVERTERS:
            self._missing.add(operation.kind, where)
        if not self._are_supported(inputs + operation.outputs) or operation.kind not in _CONVERTERS:
            return None
        values = [self._value(tensor) if tensor else None for tensor in operation.inputs]
        try:
            return self._results(Call(operation, values))
        except UnsupportedError as error:
            self._missing.add(f"{operation.kind} with {error}", where)
        except (Error, ValueError) as error:  # NumPy's, for shapes that do not broadcast
            if self._guessed.isdisjoint(inputs):
                self._missing.add(f"{operation.kind}: {error}", where)
        return None

    def _results(self, call: Call) -> Sequence[Value]:
        outputs = call.operation.outputs
        if not outputs:
            raise Error("it has no output")
        for tensor, value in zip(call.operation.inputs, call.values, strict=True):
            if tensor and value and value.shape != (0,):
                check_shape(tensor.name, value.shape)
        made = _CONVERTERS[call.operation.kind](call)
        results = [made] if isinstance(made, Value) else made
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
