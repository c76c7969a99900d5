"""Converters of RNN, GRU and LSTM."""

from collections.abc import Sequence
from typing import Literal, TypedDict, Unpack

from tilewright.errors import Error
from tilewright.frontends.algebra import (
    binary,
    broadcast,
    concatenated,
    conformed,
    divided,
    scalar,
    select,
    transposed,
    unary,
)
from tilewright.frontends.checks import with_length_check
from tilewright.frontends.onnx.converter import Converters
from tilewright.frontends.recurrence import projected, recurrent, time_major
from tilewright.ir import Value
from tilewright.ir.dim import known
from tilewright.ops import Gru, Lstm, Rnn
from tilewright.ops.base.recurrent import FloatRecurrentOperator
from tilewright.ops.reshape import reshaped

_ACTIVATIONS = {"sigmoid": "sigmoid", "tanh": "tanh", "relu": "relu", "hardsigmoid": "hard_sigmoid"}


class _Attributes(TypedDict):
    activation_alpha: Sequence[float]
    activation_beta: Sequence[float]
    activations: Sequence[str]
    clip: float
    direction: Literal["forward", "reverse", "bidirectional"]
    hidden_size: int
    layout: Literal[0, 1]


class _Layer:
    """A node's inputs, as lists of gates in ONNX's order, and the rest that all kinds have."""

    def __init__(
        self, gates: int, x: Value, w: Value, r: Value, b: Value | None, attributes: _Attributes
    ) -> None:
        if len(x.shape) != 3 or len(r.shape) != 3:
            raise Error(
                f"X and R have shapes {list(x.shape)} and {list(r.shape)}; accepted: 3 axes"
            )
        self._x = x
        self._attributes = attributes
        self._is_batch_major = bool(attributes.get("layout"))
        self.directions = 1 + (attributes["direction"] == "bidirectional")
        self.hidden = known(attributes.get("hidden_size", r.shape[2]))
        self.w, self.r = (
            self.by_gate(name, value, gates, known(depth))
            for name, value, depth in (("W", w, w.shape[-1]), ("R", r, self.hidden))
        )
        conformed("X", x, *x.shape[:2], w.shape[-1])
        biases = self.by_gate("B", b or self.zeros(2 * gates), 2 * gates)
        self.input_biases, self.state_biases = biases[:gates], biases[gates:]
        self.biases = [binary("add", *pair) for pair in zip(biases, biases[gates:], strict=False)]

    def zeros(self, gates: int) -> Value:
        return broadcast(scalar(0, self._x.dtype), (self.directions, gates * self.hidden))

    def by_gate(self, name: str, value: Value, gates: int, *depth: int) -> list[Value]:
        whole = conformed(name, value, self.directions, gates * self.hidden, *depth)
        return divided(whole, 1, [self.hidden] * gates)

    def results(
        self,
        kind: type[FloatRecurrentOperator],
        states: Sequence[Value | None],
        extras: Sequence[Value],
        lengths: Value | None,
        **keys: object,
    ) -> list[Value]:
        x, is_batch_major = self._x, self._is_batch_major
        w, r, bias = (concatenated(gates, 1) for gates in (self.w, self.r, self.biases))
        sums = projected(x, w, bias, is_batch_major)
        steps, batch = sums.shape[:2]
        shape = batch, self.directions, self.hidden
        given = (state and time_major(state, not is_batch_major) for state in states)
        first = [
            conformed("a state", state, *shape) if state else broadcast(scalar(0, x.dtype), shape)
            for state in given
        ]
        if lengths:
            lengths = conformed("sequence_lens", lengths, batch)
        keys |= {key: self._attributes.get(key) for key in ("direction", "clip")}
        keys |= self._activations(len(kind.model_fields["activations"].default))
        inputs = [sums, r, *first, *extras, *filter(None, [lengths])]
        y, last = recurrent(kind, inputs, lengths=bool(lengths), **keys)
        if lengths:  # ONNX leaves it open, and ONNX Runtime gives an empty sequence no state
            is_run = reshaped(binary("greater", lengths, 0), (batch, 1, 1))
            last = [with_length_check(select(is_run, s, 0), lengths, steps) for s in last]
            y = with_length_check(y, lengths, steps)
        y = transposed(y, [1, 0, 2, 3] if is_batch_major else [0, 2, 1, 3])
        return [y, *(time_major(state, not is_batch_major) for state in last)]

    def _activations(self, count: int) -> dict[str, object]:
        if not (given := self._attributes.get("activations")):
            return {}
        names = [_ACTIVATIONS.get(name.lower()) for name in given[: count * self.directions]]
        if None in names or names != names[:count] * self.directions:
            accepted = "Sigmoid, Tanh, Relu or HardSigmoid, and the same in each direction"
            raise Error(f"activations = {', '.join(given)}; accepted: {count} of {accepted}")
        if not (uses := names.count("hard_sigmoid")):
            return {"activations": names[:count]}
        slopes, offsets = (
            {*[*given, *[usual] * uses][:uses]}
            for given, usual in (
                (self._attributes.get("activation_alpha", ()), 0.2),
                (self._attributes.get("activation_beta", ()), 0.5),
            )
        )
        if len(slopes) > 1 or len(offsets) > 1:
            raise Error("its HardSigmoids differ; accepted: one alpha and one beta")
        return {"activations": names[:count], "hard_sigmoid": (*slopes, *offsets)}


def _rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    state: Value | None = None,
    **attributes: Unpack[_Attributes],
) -> list[Value]:
    return _Layer(1, x, w, r, b, attributes).results(Rnn, [state], [], lengths)


def _gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    state: Value | None = None,
    *,
    linear_before_reset: int,
    **attributes: Unpack[_Attributes],
) -> list[Value]:
    layer, extras = _Layer(3, x, w, r, b, attributes), []
    if linear_before_reset:
        layer.biases[-1], extras = layer.input_biases[-1], layer.state_biases[-1:]
    return layer.results(Gru, [state], extras, lengths, reset_after=bool(linear_before_reset))


def _lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    state: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int,
    **attributes: Unpack[_Attributes],
) -> list[Value]:
    if input_forget and attributes.get("activations", ["sigmoid"])[0].lower() != "sigmoid":
        raise Error("input_forget = 1; accepted: with a Sigmoid for the gates")

    def reordered(gates: Sequence[Value]) -> list[Value]:
        """With `input_forget`, f is 1 - i, which is the sigmoid of the negated sum."""
        i, o, f, *g = gates
        return [unary("negative", i), *g, o] if input_forget else [i, f, *g, o]

    layer = _Layer(4, x, w, r, b, attributes)
    layer.w, layer.r, layer.biases = map(reordered, (layer.w, layer.r, layer.biases))
    extras = [concatenated(reordered(layer.by_gate("P", peepholes, 3)), 1)] if peepholes else []
    keys = {"coupled": bool(input_forget), "peepholes": bool(peepholes)}
    return layer.results(Lstm, [state, cell], extras, lengths, **keys)


CONVERTERS: Converters = {"GRU": _gru, "LSTM": _lstm, "RNN": _rnn}
