"""What recurrent layers share: the keys, the output's layout, and the loop over time."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import sqrt
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, StrictBool, StrictFloat, StrictInt
from tvm import ir, te, tirx

from tilewright.artifact.sizes import resolved
from tilewright.ir import Shape, TensorType
from tilewright.ir.fields import FLOATS, HALVES, MAX_FLOAT, AnyCase, Extent, Real
from tilewright.ir.stages import At, Index, Store, Tensors, stage
from tilewright.ops.base.activation import Curve
from tilewright.ops.base.summing import SummingOperator
from tilewright.ops.references import numeric

MAX_HIDDEN = 1 << 14
"""So that an int32 holds any sum of products of bytes."""

GateFunction = Annotated[
    Literal["sigmoid", "tanh", "hard_sigmoid", "relu", "relu6", "none"], AnyCase
]
Formula = Callable[[At], ir.Expr]
Arrays = dict[str, np.ndarray]


class RecurrentOperator(SummingOperator):
    """`input` has each step's product with the input's weights, which a GEMM makes for all steps at
    once. The output has each step's hidden state, and then the last value of each of `states`."""

    weights = "weights"
    takes_epilogue = False
    states: ClassVar[tuple[str, ...]] = ("state",)
    """The arguments that one step hands to the next, the hidden state first."""

    steps: Extent
    """The length of the sequences."""
    batch: Extent = 1
    """How many there are."""
    hidden: Annotated[StrictInt, Field(ge=1, le=MAX_HIDDEN)]
    """The size of a state."""
    direction: Annotated[Literal["forward", "reverse", "bidirectional"], AnyCase] = "forward"
    """`"bidirectional"` is two layers, the forward one first. Otherwise `directions` is 1."""
    lengths: StrictBool = False
    """Adds a last argument, `int32 [batch]`. From there on, a sequence's states stay as they are
    and its outputs are 0."""

    @classmethod
    def shape_keys(cls, shapes: Sequence[Shape], keys: Mapping[str, Any]) -> dict[str, object]:
        return {"steps": shapes[0][0], "batch": shapes[0][1], "hidden": shapes[1][-1]}

    @property
    @abstractmethod
    def gates(self) -> int: ...

    @property
    def reversals(self) -> tuple[bool, ...]:
        """For each direction, whether it starts from the last step."""
        return {"forward": (False,), "reverse": (True,)}.get(self.direction, (False, True))

    def terms(self) -> int:
        return self.hidden

    def extra_inputs(self) -> tuple[TensorType, ...]:
        """Those between the states and the lengths."""
        return ()

    def stored_type(self, name: str) -> str:
        return self.dtype

    def inputs(self) -> tuple[TensorType, ...]:
        directions, width = len(self.reversals), self.gates * self.hidden
        shapes: dict[str, Shape] = {
            "input": (self.steps, self.batch, directions, width),
            "weights": (directions, width, self.hidden),
            **dict.fromkeys(self.states, (self.batch, directions, self.hidden)),
        }
        own = (TensorType(name, shape, self.stored_type(name)) for name, shape in shapes.items())
        lengths = [TensorType("lengths", (self.batch,), "int32")] * self.lengths
        return (*own, *self.extra_inputs(), *lengths)

    def output(self) -> TensorType:
        shape = self.steps + len(self.states), self.batch, len(self.reversals), self.hidden
        return TensorType("output", shape, self.stored_type("output"))

    @abstractmethod
    def define_step(self, step: "Step") -> Iterator[Store]:
        """The stores that take `step.states` from one step to the next."""

    def define(self, tensors: Tensors) -> Sequence[Store]:
        step = Step(self, tensors)
        return [*step.first_states(), *self.define_step(step), step.output(), *step.last_states()]

    @abstractmethod
    def reference_step(self, given: Arrays) -> Sequence[np.ndarray]:
        """The next states of one direction, from its arguments at one step."""

    @np.errstate(all="ignore")
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        wide = np.int64 if self.quantized else np.float64
        named = {t.name: array.astype(wide) for t, array in zip(self.inputs(), arrays, strict=True)}
        (steps, batch, directions, _), x = named["input"].shape, named.pop("input")
        lengths = named.pop("lengths", np.full(batch, steps))[:, None]
        result = np.zeros((steps + len(self.states), batch, directions, self.hidden), wide)
        for d, is_reversed in enumerate(self.reversals):
            own = {n: array[:, d] if n in self.states else array[d] for n, array in named.items()}
            for t in range(steps)[:: -1 if is_reversed else 1]:
                states = self.reference_step(own | {"input": x[t, :, d]})
                for name, state in zip(self.states, states, strict=True):
                    own[name] = np.where(t < lengths, state, own[name])
                result[t, :, d] = np.where(t < lengths, own["state"], 0)
            result[steps:, :, d] = [own[name] for name in self.states]
        return result

    def multiply_adds(self, sizes: Mapping[str, int]) -> int:
        rows = resolved(self.steps * self.batch, sizes) * len(self.reversals)
        return rows * self.gates * self.hidden**2

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Weights are as small as a trained layer's, since larger ones make a chaotic system."""
        arrays = super().sample_inputs(rng, sizes)
        if not self.quantized:
            arrays[1] *= 0.8 / sqrt(self.hidden)
        if self.lengths:
            arrays[-1] = arrays[-1] % np.int32(min(resolved(self.steps, sizes), 127) + 1)
        return arrays


class FloatRecurrentOperator(RecurrentOperator):
    dtypes = FLOATS

    activations: tuple[GateFunction, ...]
    hard_sigmoid: tuple[Real, Real] = (0.2, 0.5)
    """The slope and the offset of that activation."""
    clip: Annotated[StrictFloat, Field(gt=0, le=MAX_FLOAT)] | None = None
    """Bounds the size of each gate's sum, before its activation."""

    def check(self) -> None:
        super().check()
        if "hard_sigmoid" not in self.activations:
            self.require_default("hard_sigmoid", "no activation is that one")

    def curve(self, number: int, x: ir.Expr) -> ir.Expr:
        """One of `activations`, of a float32."""
        if (name := self.activations[number]) != "hard_sigmoid":
            return Curve(name, None, 0).of_float(x)
        slope, offset = (tirx.const(key, "float32") for key in self.hard_sigmoid)
        return Curve("clamp", (0.0, 1.0), 0).of_float(tirx.Mul(x, slope) + offset)

    def gate(self, number: int, x: ir.Expr) -> ir.Expr:
        return self.curve(number, clipped(x, self.clip))

    def reference_curve(self, number: int, x: np.ndarray) -> np.ndarray:
        if (name := self.activations[number]) == "hard_sigmoid":
            return np.clip(x * self.hard_sigmoid[0] + self.hard_sigmoid[1], 0, 1)
        return numeric.follow(Curve(name, None, 0), x)

    def reference_gate(self, number: int, x: np.ndarray) -> np.ndarray:
        return self.reference_curve(number, x.clip(-self.clip, self.clip) if self.clip else x)


def clipped(x: ir.Expr, limit: float | None) -> ir.Expr:
    return x if limit is None else te.min(te.max(x, -limit), limit)


class Step:
    """Makes an operator's stores. A point has `step`, `direction`, `batch` and `unit`."""

    def __init__(self, operator: RecurrentOperator, tensors: Tensors) -> None:
        self._operator, self.tensors = operator, tensors
        self._steps, batch, directions, _ = tensors["input"].shape
        self._rows = {"direction": directions, "batch": batch}
        self.states = [self.variable(name, self._held_type(name)) for name in operator.states]

    def _held_type(self, name: str) -> str:
        """Only a factor of the weights needs their type."""
        stored = self._operator.stored_type(name)
        return "float32" if stored in HALVES and name != "state" else stored

    def variable(self, name: str, dtype: str, gates: int = 1) -> te.Tensor:
        shape = *self._rows.values(), gates * self._operator.hidden
        return te.placeholder(shape, dtype, f"held_{name}")

    def read(self, variable: te.Tensor, at: At, gate: int = 0) -> ir.Expr:
        return _widened(variable(at.direction, at.batch, self._column(at, gate)))

    def input(self, at: At, gate: int = 0) -> ir.Expr:
        element = self.tensors["input"](at.step, at.batch, at.direction, self._column(at, gate))
        return _widened(element)

    def parameter(self, name: str, at: At, gate: int = 0) -> ir.Expr:
        """Of an argument that has a row for each direction."""
        return _widened(self.tensors[name](at.direction, self._column(at, gate)))

    def _column(self, at: At, gate: int) -> Index:
        return at.unit + gate * self._operator.hidden

    def multiply(
        self, sums: te.Tensor, source: te.Tensor, first_gate: int = 0, addend: Formula | None = None
    ) -> Store:
        """Sets `sums` to the products of `source` with the weights of some gates."""
        operator = self._operator
        k, weights = te.reduce_axis((0, operator.hidden), "k"), self.tensors["weights"]

        def dot(at: At) -> ir.Expr:
            weight = weights(at.direction, self._column(at, first_gate), k)
            element = operator.widen(source(at.direction, at.batch, k), "input")
            return te.sum(element * weight.astype(str(element.ty.dtype)), k)

        totals = stage(self._axes(sums), dot)

        def result(at: At) -> ir.Expr:
            total = _widened(totals(*vars(at).values()))
            return total + addend(at) if addend else total

        return self.assign(sums, result)

    def assign(self, variable: te.Tensor, value: Formula) -> Store:
        """A state is left as it is past the end of its sequence."""
        is_state = any(variable.same_as(state) for state in self.states)

        def stored(at: At) -> ir.Expr:
            new = value(at).astype(variable.dtype)
            old = variable(at.direction, at.batch, at.unit)
            return self._while_running(at, new, old) if is_state else new

        values, reversals = stage(self._axes(variable), stored), self._operator.reversals
        return Store(values, lambda _, *place: place, variable=variable, reversals=reversals)

    def output(self) -> Store:
        dtype, hidden = self.tensors["output"].dtype, self.states[0]

        def value(at: At) -> ir.Expr:
            state = hidden(at.direction, at.batch, at.unit).astype(dtype)
            return self._while_running(at, state, tirx.const(0, dtype))

        values, reversals = stage(self._axes(hidden), value), self._operator.reversals
        return Store(values, lambda t, d, b, j: (t, b, d, j), reversals=reversals)

    def first_states(self) -> Iterator[Store]:
        for name, state in zip(self._operator.states, self.states, strict=True):
            given = self.tensors[name]
            yield Store(self._copy(lambda d, b, j, x=given: x(b, d, j), state), variable=state)

    def last_states(self) -> Iterator[Store]:
        for number, state in enumerate(self.states):
            values, row = self._copy(state, self.tensors["output"]), self._steps + number
            yield Store(values, lambda d, b, j, t=row: (t, b, d, j))

    def _copy(self, source: Callable[..., ir.Expr], destination: te.Tensor) -> te.Tensor:
        axes = self._rows | {"unit": self._operator.hidden}
        return stage(axes, lambda at: source(*vars(at).values()).astype(destination.dtype))

    def _axes(self, variable: te.Tensor) -> dict[str, Index]:
        return {"step": self._steps, **self._rows, "unit": variable.shape[-1]}

    def _while_running(self, at: At, value: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
        if not self._operator.lengths:
            return value
        is_running = at.step.astype("int32") < self.tensors["lengths"](at.batch)
        return tirx.Select(is_running, value, otherwise)


def _widened(element: ir.Expr) -> ir.Expr:
    return element.astype("float32") if str(element.ty.dtype) in HALVES else element
