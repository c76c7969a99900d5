"""Converts a subgraph's operations in order, and gathers all that cannot be converted."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from tilewright.errors import Error
from tilewright.frontends.control import LoopLimits
from tilewright.frontends.float_sizes import whole_sizes
from tilewright.frontends.models import (
    MAX_DEPTH,
    MAX_NODES,
    Missing,
    check_formulas,
    check_shape,
    quoted,
)
from tilewright.frontends.shape_tensors import simplified
from tilewright.frontends.tflite import recurrent
from tilewright.frontends.tflite.call import Call, Converter, UnsupportedError
from tilewright.frontends.tflite.file import Model, Operation, Tensor, constant_allowance, decode
from tilewright.frontends.tflite.variables import RESOURCE_OPERATORS, Variables, resource_name
from tilewright.ir import Value, constant

# They only move or convert their tensors, or know an int16's scale. The others would ignore it.
_TAKE_SCALED_SHORTS = (
    *("CAST", "DEQUANTIZE", "QUANTIZE", "LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "IF", "WHILE"),
    *("EXPAND_DIMS", "RESHAPE", "SHAPE", "SQUEEZE", "TRANSPOSE", "REVERSE_V2", "GATHER", "PAD"),
    *("CONCATENATION", "PACK", "SLICE", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "UNPACK"),
)


class File:
    """Reads the subgraphs that operations call, and keeps all of them within the limits."""

    def __init__(
        self,
        content: bytes,
        converter: Callable[[Operation], Converter | None],
        loop_limits: LoopLimits,
    ) -> None:
        self.converter, self.loop_limits = converter, loop_limits
        self.allowance = constant_allowance(content)
        self._subgraph = cache(partial(decode, content))
        self._count = self._depth = 0

    def read(
        self, number: int, given: Sequence[Value], variables: Variables | None = None
    ) -> list[Value]:
        model = self._subgraph(number)
        self._count += len(model.operations) + 1
        if self._count > MAX_NODES or self._depth == MAX_DEPTH:
            accepted = f"{MAX_NODES} operators in all, and {MAX_DEPTH} levels"
            raise Error(f"its branches and loops are too large; accepted: {accepted}")
        if [tensor.dtype for tensor in model.inputs] != [value.dtype for value in given]:
            raise Error(f"subgraph {number} does not take the inputs that it is given")
        self._depth += 1
        try:
            return Walk(model, self, variables, is_inner=True).results(given)
        finally:
            self._depth -= 1


def _used_operations(model: Model) -> list[Operation]:
    """Those that an output depends on, or that may change a variable."""
    needed, used = set(model.outputs), []
    has_resources = any(operation.kind in RESOURCE_OPERATORS for operation in model.operations)
    stateful = (*RESOURCE_OPERATORS, "IF", "WHILE") if has_resources else ()
    for operation in reversed(model.operations):
        inputs = [*filter(None, operation.inputs)]
        may_update = operation.kind in recurrent.CONVERTERS or operation.custom_code is not None
        is_stateful = operation.kind in stateful or (
            may_update and any(t.is_variable for t in inputs)
        )
        if is_stateful or not needed.isdisjoint(operation.outputs):
            used.append(operation)
            needed.update(inputs)
    return used[::-1]


def _check_single_assignment(model: Model) -> None:
    given = set(model.inputs)
    for operation in model.operations:
        for tensor in operation.outputs:
            if tensor in given or tensor.data is not None:
                raise Error(f"{quoted(tensor.name)} is given a value twice")
            given.add(tensor)


class Walk:
    def __init__(
        self, model: Model, file: File, variables: Variables | None, is_inner: bool = False
    ) -> None:
        """A branch or a loop has no `variables`. An inner subgraph's tensors go unnamed."""
        self._model, self._file, self._missing = model, file, Missing()
        self._variables, self._is_inner = variables, is_inner
        self._is_resized = is_inner
        self._values: dict[Tensor, Value] = {}
        self._resources: dict[Tensor | None, str] = {}
        self._guessed: set[Tensor] = set()  # results that could not be converted
        self._reported: set[Tensor] = set()

    def results(self, given: Sequence[Value]) -> list[Value]:
        self._values = dict(zip(self._model.inputs, given, strict=True))
        self._is_resized |= any(value.shape != t.shape for t, value in self._values.items())
        self._are_supported(self._model.inputs)
        _check_single_assignment(self._model)
        for operation in _used_operations(self._model):
            if operation.kind in RESOURCE_OPERATORS and self._variables:
                self._use_resource(operation, self._variables)
            else:
                self._convert(operation)
        self._are_supported(self._model.outputs)
        self._missing.check()
        return [*map(self._value, self._model.outputs)]

    def _use_resource(self, operation: Operation, variables: Variables) -> None:
        match operation.kind, operation.inputs, operation.outputs:
            case "VAR_HANDLE", [], [handle]:
                self._resources[handle] = resource_name(operation)
            case "READ_VARIABLE", [handle], [result] if handle in self._resources:
                is_supported = self._are_supported([result])
                name, guess = self._resources[handle], Value(result.shape, result.dtype)
                self._values[result] = variables.read(name, result) if is_supported else guess
            case "ASSIGN_VARIABLE", [handle, source], [] if source and handle in self._resources:
                if self._are_supported([source]) and source not in self._guessed:
                    variables.assign(self._resources[handle], self._value(source))
            case "CALL_ONCE", [], []:
                number = operation.options_of("CallOnce").InitSubgraphIndex
                self._file.read(number, [], assigned := Variables())
                variables.start_from(assigned)
            case _:
                raise Error(f"{operation.kind} has the wrong inputs or outputs")

    def _are_supported(self, tensors: Sequence[Tensor]) -> bool:
        for tensor in tensors:
            if tensor.lacks and tensor not in self._reported:
                self._reported.add(tensor)
                self._missing.add(tensor.lacks, tensor.name)
        return not any(tensor.lacks for tensor in tensors)

    def _value(self, tensor: Tensor) -> Value:
        if tensor.is_variable and self._variables:
            return self._variables.read_tensor(tensor)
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
            is_named = value.label or self._is_inner
            self._values[tensor] = value if is_named else value.named(tensor.name)
            self._file.allowance -= 0 if value.data is None else value.nbytes
        if self._file.allowance < 0:
            raise Error("the constants that the model computes are far larger than its file")

    def _attempt(self, operation: Operation) -> Sequence[Value] | None:
        inputs = [tensor for tensor in operation.inputs if tensor]
        where = next((tensor.name for tensor in (*operation.outputs, *inputs)), "")
        convert, kind = self._file.converter(operation), operation.kind
        if not self._variables and (
            kind in RESOURCE_OPERATORS or any(t.is_variable for t in inputs)
        ):
            convert, kind = None, "a variable in a branch or a loop"
        is_scaled = any(t.dtype == "int16" and t.scales.size for t in inputs + operation.outputs)
        if convert and is_scaled and kind not in _TAKE_SCALED_SHORTS and not operation.custom_code:
            convert, kind = None, f"{kind} with quantized int16 tensors"
        if not convert:
            self._missing.add(kind, where)
            self._missing.has_custom_node |= operation.custom_code is not None
        if not self._are_supported(inputs + operation.outputs) or not convert:
            return None
        values = [self._value(tensor) if tensor else None for tensor in operation.inputs]
        try:
            return self._results(convert, Call(operation, values, self._file))
        except UnsupportedError as error:
            self._missing.add(f"{operation.kind} with {error}", where)
        except (Error, ValueError, ArithmeticError) as error:  # as for a bad shape or stride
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
        check_formulas(results)
        if self._variables and len(results) > len(outputs):
            updated = [t for t in call.operation.inputs if t and t.is_variable]
            if len(results) == len(outputs) + len(updated):  # their next values come last
                for tensor in reversed(updated):
                    self._variables.assign(tensor.name, results.pop())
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
