"""Converters of the fused LSTMs and RNNs. Each gives its outputs, then its variables' values."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from types import SimpleNamespace

import numpy as np
import tflite

from tilewright.errors import Error
from tilewright.frontends.algebra import (
    binary,
    cast,
    concatenated,
    conformed,
    matmul,
    sliced,
    transposed,
    unary,
    with_axes,
    without_axes,
)
from tilewright.frontends.compressed import integer_product
from tilewright.frontends.control import Iteration, looped
from tilewright.frontends.recurrence import Results, projected, recurrent, time_major
from tilewright.frontends.tflite import dynamic_range
from tilewright.frontends.tflite.call import (
    Call,
    Converters,
    Keys,
    UnsupportedError,
    channel_encodings,
    qparams,
)
from tilewright.frontends.tflite.file import Tensor, enum_names
from tilewright.ir import Dim, Value, apply, constant
from tilewright.ops import LayerNorm, Lstm, QuantizedLstm, Rnn
from tilewright.ops.quantized_lstm import GATE_SCALE
from tilewright.ops.reshape import reshaped

# Where an LSTM's first gate has its input, counted from where that layer's inputs start.
_INPUT_WEIGHTS, _STATE_WEIGHTS, _PEEPHOLES, _BIASES, _PROJECTION, _NORMS = 1, 5, 9, 12, 16, 20
_NORM_EPSILON = 1e-8
_INTERMEDIATES = 5  # of the 8×8→16 kernel. The last has the hidden state's encoding.


def _activation(options: SimpleNamespace) -> str:
    number = options.FusedActivationFunction
    name = enum_names(tflite.ActivationFunctionType).get(number, f"number {number}")
    if name not in ("NONE", "RELU", "RELU6", "TANH"):
        raise UnsupportedError(f"the fused activation {name}")
    return name.lower()


@dataclass(frozen=True)
class _Layer:
    """One direction of an operation."""

    call: Call
    options: SimpleNamespace
    x: Value
    """With an axis for time, even if the operation takes one step."""
    is_batch_major: bool
    start: int
    """What is added to the numbers of the forward layer's weights."""
    variables: Sequence[int]
    direction: str

    def gates(self, first: int, count: int = 4) -> list[int]:
        """The numbers of those inputs that it has."""
        numbers = range(self.start + first, self.start + first + count)
        return [number for number in numbers if self.call.optional(number)]

    def joined(self, first: int, *shape: Dim, count: int = 4) -> Value:
        """The gates' tensors as one, with an axis for the direction."""
        parts = [conformed(f"input {n}", self.call[n], *shape) for n in self.gates(first, count)]
        if not parts:
            raise Error(f"input {self.start + first + count - 1} is missing")
        return with_axes(concatenated(parts, 0), [0])

    def states(self, *sizes: Dim) -> list[Value]:
        batch = self.x.shape[not self.is_batch_major]
        if not all(self.call.tensor(number).is_variable for number in self.variables):
            raise Error("its state is not a variable")
        pairs = zip(self.variables, sizes, strict=True)
        return [reshaped(self.call[number], (batch, 1, size)) for number, size in pairs]

    def sums(self, hidden: Dim, biases: int, count: int) -> Value:
        weights = self.joined(_INPUT_WEIGHTS, hidden, self.x.shape[2], count=count)
        bias = self.joined(biases, hidden, count=count)
        if self.x.dtype != weights.dtype:
            raise UnsupportedError(f"{self.x.dtype} inputs and {weights.dtype} weights")
        if self.x.is_float:
            return projected(self.x, weights, bias, self.is_batch_major)
        zero_point = constant(np.array(qparams(self.call.tensor(0))["zero_point"], self.x.dtype))
        products = integer_product(
            self.x, transposed(without_axes(weights, [0]), [1, 0]), zero_point
        )
        return time_major(with_axes(binary("add", products, bias), [2]), self.is_batch_major)


def _rnn(layer: _Layer) -> Results:
    layer.call.require_type("float32")
    hidden = layer.call.of_rank(layer.start + 1, 2).shape[0]
    inputs = [layer.sums(hidden, 3, 1), layer.joined(2, hidden, hidden, count=1)]
    keys = {"activations": [_activation(layer.options)], "direction": layer.direction}
    return recurrent(Rnn, [*inputs, *layer.states(hidden)], **keys)


def _lstm(layer: _Layer) -> Results:
    call, options = layer.call, layer.options
    call.require_type("float32", "int8")
    if getattr(options, "KernelType", 0) or getattr(options, "DiagonalRecurrentTensors", False):
        raise UnsupportedError("the basic kernel, or diagonal weights")
    has_norms = len(call.values) == _NORMS + 4 and bool(layer.gates(_NORMS))
    is_dynamic = layer.x.is_float and not call[layer.start + _INPUT_WEIGHTS + 3].is_float
    if has_norms or is_dynamic or layer.gates(_PROJECTION, 1):
        return _lstm_by_steps(layer, has_norms)
    hidden = call.of_rank(layer.start + _INPUT_WEIGHTS + 3, 2).shape[0]
    has_peepholes = bool(layer.gates(_PEEPHOLES, 3))
    inputs = [layer.sums(hidden, _BIASES, 4), layer.joined(_STATE_WEIGHTS, hidden, hidden)]
    inputs += layer.states(hidden, hidden)
    inputs += [layer.joined(_PEEPHOLES, hidden, count=3)] if has_peepholes else []
    keys: Keys = {"direction": layer.direction, "peepholes": has_peepholes}
    keys |= {"coupled": not layer.gates(_INPUT_WEIGHTS, 1)}
    keys |= {"cell_clip": options.CellClip if options.CellClip > 0 else None}
    if layer.x.is_float:
        return recurrent(Lstm, inputs, activations=["sigmoid", *[_activation(options)] * 2], **keys)
    return recurrent(QuantizedLstm, inputs, **keys, **_integer_keys(layer))


def _scale(tensor: Tensor) -> float:
    if len(scales := channel_encodings(tensor)[0]) > 1:
        raise UnsupportedError("a scale for each channel")
    return float(scales[0])


@np.errstate(all="ignore")
def _integer_keys(layer: _Layer) -> Keys:
    """LiteRT works its factors out in float32."""
    call, (state, cell) = layer.call, map(layer.call.tensor, layer.variables)
    if len(call.operation.intermediates) != _INTERMEDIATES or cell.dtype != "int16":
        raise UnsupportedError("integers, other than 8×8→16")

    def factors(first: int, count: int, scale: float) -> list[float]:
        scales = (_scale(call.tensor(number)) for number in layer.gates(first, count))
        return [float(np.float32(own * scale)) / GATE_SCALE for own in scales]

    exponent = float(np.log2(_scale(cell)))
    if not abs(exponent - np.rint(exponent)) < 1e-3:
        raise Error("the scale of its cell is not a power of 2")
    return {
        "dtype": "int8",
        "quant": {"input": qparams(state), "output": qparams(call.operation.intermediates[-1])},
        "input_factors": factors(_INPUT_WEIGHTS, 4, _scale(call.tensor(0))),
        "state_factors": factors(_STATE_WEIGHTS, 4, _scale(state)),
        "peephole_factors": factors(_PEEPHOLES, 3, 2.0 ** round(exponent)),
        "cell_bits": 15 + round(exponent),
    }


def _lstm_by_steps(layer: _Layer, has_norms: bool) -> Results:
    """With a projection, layer norms or dynamic range, as a loop of plain operators."""
    call, options, function = layer.call, layer.options, _activation(layer.options)
    if not layer.x.is_float:
        raise UnsupportedError("integers, and a projection or layer norms")

    def given(first: int, gate: int) -> Value | None:
        return call.optional(layer.start + first + gate)

    def times(x: Value, number: int) -> Value:
        weights, tensor = call.of_rank(layer.start + number, 2), call.tensor(layer.start + number)
        if not dynamic_range.has_dynamic_range(call, weights=layer.start + number):
            return matmul(x, transposed(weights, [1, 0]))
        rows = reshaped(x, (prod(x.shape[:-1]), x.shape[-1]))
        sums = dynamic_range.product(rows, tensor, False, options.AsymmetricQuantizeInputs)
        return reshaped(sums, (*x.shape[:-1], weights.shape[0]))

    def peephole(gate: int) -> Value:
        number = layer.start + _PEEPHOLES + min(gate, 2)
        is_dynamic = dynamic_range.has_dynamic_range(call, weights=number)
        return dynamic_range.dequantized(call.tensor(number)) if is_dynamic else call[number]

    def clipped(x: Value, limit: float) -> Value:
        return unary("clamp", x, clamp=(-limit, limit)) if limit > 0 else x

    def step(variables: Sequence[Value], rows: Sequence[Value]) -> Iteration:
        state, old = variables

        def gate(number: int, cell: Value) -> Value:
            total = binary("add", times(state, _STATE_WEIGHTS + number), rows[number - 4])
            if number != 2 and given(_PEEPHOLES, min(number, 2)):
                total = binary("add", total, binary("multiply", cell, peephole(number)))
            bias = call[layer.start + _BIASES + number]
            if has_norms:
                total = apply(LayerNorm, total, call[_NORMS + number], bias, epsilon=_NORM_EPSILON)
            total = total if has_norms else binary("add", total, bias)
            return unary(function if number == 2 else "sigmoid", total)

        kept = gate(1, old)
        taken = gate(0, old) if len(rows) == 4 else binary("add", unary("negative", kept), 1)
        terms = binary("multiply", kept, old), binary("multiply", taken, gate(2, old))
        cell = clipped(binary("add", *terms), options.CellClip)
        state = binary("multiply", gate(3, cell), unary(function, cell))
        if given(_PROJECTION, 0):
            state, bias = times(state, _PROJECTION), given(_PROJECTION, 1)
            state = clipped(binary("add", state, bias) if bias else state, options.ProjClip)
        return Iteration([state, cell], [state])

    def in_order(x: Value) -> Value:
        return sliced(x, {0: slice(None, None, -1)}) if layer.direction == "reverse" else x

    numbers = (number - layer.start for number in layer.gates(_INPUT_WEIGHTS))
    sums = [in_order(time_major(times(layer.x, n), layer.is_batch_major)) for n in numbers]
    hidden, width = call.of_rank(layer.start + _STATE_WEIGHTS + 3, 2).shape
    first = [without_axes(state, [1]) for state in layer.states(width, hidden)]
    if len(sums) < 3:
        raise Error("it has fewer than 3 gates")
    last, (y,) = looped(step, first, filter(None, call.values), sums[0].shape[0], sums)
    return Results(with_axes(in_order(y), [2]), [with_axes(state, [1]) for state in last])


@dataclass(frozen=True)
class _Form:
    table: str
    is_lstm: bool
    rank: int
    """Of its input: 2 for a single step."""
    starts: Sequence[int] = (0,)
    variables: Sequence[Sequence[int]] = ((18, 19),)

    def __call__(self, call: Call) -> list[Value]:
        options, x = call.options(self.table), call.of_rank(0, self.rank)
        x, is_batch_major = (
            (x, not options.TimeMajor) if self.rank == 3 else (with_axes(x, [0]), False)
        )
        if len(self.starts) > 1 and any(call.values[self.variables[-1][-1] + 1 :]):
            raise UnsupportedError("an auxiliary input")
        outputs, variables = [], []
        for start, own, way in zip(
            self.starts, self.variables, ("forward", "reverse"), strict=False
        ):
            layer = _Layer(call, options, x, is_batch_major, start, own, way)
            y, states = (_lstm if self.is_lstm else _rnn)(layer)
            y = time_major(without_axes(y, [2]), is_batch_major)
            outputs.append(cast(y if self.rank == 3 else without_axes(y, [0]), x.dtype))
            for state, number in zip(states, own, strict=True):
                variables.append(cast(reshaped(state, call[number].shape), call[number].dtype))
        if len(outputs) > 1 and options.MergeOutputs:
            outputs = [concatenated(outputs, 2)]
        return outputs + variables


CONVERTERS: Converters = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": _Form(
        "BidirectionalSequenceLSTM", True, 3, (0, 17), ((35, 36), (37, 38))
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": _Form("BidirectionalSequenceRNN", False, 3, (0, 4), ((4,), (8,))),
    "LSTM": _Form("LSTM", True, 2),
    "RNN": _Form("RNN", False, 2, variables=((4,),)),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _Form("UnidirectionalSequenceLSTM", True, 3),
    "UNIDIRECTIONAL_SEQUENCE_RNN": _Form("SequenceRNN", False, 3, variables=((4,),)),
}
