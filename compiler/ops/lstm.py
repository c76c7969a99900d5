"""A long short-term memory layer."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, StrictBool, StrictFloat
from tvm import ir

from tilewright.ir import TensorType
from tilewright.ir.fields import MAX_FLOAT
from tilewright.ir.stages import At, Store
from tilewright.ops.base.recurrent import (
    Arrays,
    FloatRecurrentOperator,
    GateFunction,
    RecurrentOperator,
    Step,
    clipped,
)


class LstmOperator(RecurrentOperator):
    """What the float and the integer forms share."""

    states = ("state", "cell")

    coupled: StrictBool = False
    """Leaves out the gate i, which is then `1 - f`."""
    peepholes: StrictBool = False
    """Adds an argument, `[directions, (gates - 1)·hidden]`: `cell`'s weight in each gate but g."""
    cell_clip: Annotated[StrictFloat, Field(gt=0, le=MAX_FLOAT)] | None = None
    """Bounds the size of `cell`."""

    @property
    def gate_names(self) -> str:
        return "fgo" if self.coupled else "ifgo"

    @property
    def peephole_names(self) -> str:
        return self.gate_names.replace("g", "") if self.peepholes else ""

    @property
    def gates(self) -> int:
        return len(self.gate_names)

    def extra_inputs(self) -> tuple[TensorType, ...]:
        shape = len(self.reversals), len(self.peephole_names) * self.hidden
        return (TensorType("peepholes", shape, self.stored_type("peepholes")),) * self.peepholes

    def by_gate(self, array: np.ndarray, names: str) -> Arrays:
        return dict(zip(names, np.split(array, len(names), -1), strict=True))


class Lstm(LstmOperator, FloatRecurrentOperator):
    """With gates i, f, g and o, computes `cell = f·cell + i·g` and `state = o·tanh(cell)` at each
    step t. The gates are activations of `input[t] + state·weightsᵀ`.

    Arguments: `input` (`[steps, batch, directions, gates·hidden]`), which a [`gemm`](#gemm) makes
    of the sequence and the bias, `weights` (`[directions, gates·hidden, hidden]`), and the first
    `state` and `cell` (`[batch, directions, hidden]`). The output has `steps + 2` of the latter
    shape: each step's `state`, then the last `state` and `cell`. On OpenCL, local memory
    must hold 24 bytes for each of `hidden`.
    """

    op = "lstm"

    activations: tuple[GateFunction, GateFunction, GateFunction] = ("sigmoid", "tanh", "tanh")
    """Of i, f and o, of g, and of `cell`."""

    def define_step(self, step: Step) -> Iterator[Store]:
        (state, cell), sums = step.states, step.variable("sums", "float32", self.gates)

        def gate(name: str, at: At) -> ir.Expr:
            total = step.read(sums, at, self.gate_names.index(name))
            if name in self.peephole_names:
                weight = step.parameter("peepholes", at, self.peephole_names.index(name))
                total += weight * step.read(cell, at)
            return self.gate(name == "g", total)

        def updated(at: At) -> ir.Expr:
            kept = gate("f", at)
            taken = 1.0 - kept if self.coupled else gate("i", at)
            return clipped(kept * step.read(cell, at) + taken * gate("g", at), self.cell_clip)

        yield step.multiply(sums, state, addend=step.input)
        yield step.assign(cell, updated)
        yield step.assign(state, lambda at: gate("o", at) * self.curve(2, step.read(cell, at)))

    def reference_step(self, given: Arrays) -> Sequence[np.ndarray]:
        sums = self.by_gate(given["input"] + given["state"] @ given["weights"].T, self.gate_names)
        peepholes = self.by_gate(given["peepholes"], self.peephole_names) if self.peepholes else {}

        def gate(name: str, cell: np.ndarray) -> np.ndarray:
            seen = peepholes[name] * cell if peepholes else 0
            return self.reference_gate(0, sums[name] + seen)

        old = given["cell"]
        f, g = gate("f", old), self.reference_gate(1, sums["g"])
        cell = f * old + (1 - f if self.coupled else gate("i", old)) * g
        cell = cell.clip(-self.cell_clip, self.cell_clip) if self.cell_clip else cell
        return gate("o", cell) * self.reference_curve(2, cell), cell
