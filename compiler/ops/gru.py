"""A gated recurrent unit."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import StrictBool
from tvm import ir

from tilewright.ir import TensorType
from tilewright.ir.stages import At, Store
from tilewright.ops.base.recurrent import Arrays, FloatRecurrentOperator, GateFunction, Step

_UPDATE, _RESET, _NEW = range(3)


class Gru(FloatRecurrentOperator):
    """With gates z, r and n, computes `state = z·state + (1 - z)·n` at each step.

    Arguments: `input`, `weights` and `state`, as for [`lstm`](#lstm) but with those three gates,
    and with `reset_after` a `bias` (`[directions, hidden]`).
    """

    op = "gru"

    activations: tuple[GateFunction, GateFunction] = ("sigmoid", "tanh")
    """Of z and r, and of n."""
    reset_after: StrictBool = True
    """Whether r scales `state·weightsᵀ + bias` in n, as in PyTorch and Keras, or `state` itself."""

    @property
    def gates(self) -> int:
        return 3

    def extra_inputs(self) -> tuple[TensorType, ...]:
        bias = TensorType("bias", (len(self.reversals), self.hidden), self.dtype)
        return (bias,) if self.reset_after else ()

    def define_step(self, step: Step) -> Iterator[Store]:
        (state,) = step.states
        sums = step.variable("sums", "float32", 3 if self.reset_after else 2)
        new_sums = step.variable("new_sums", "float32")

        def gate(number: int, at: At) -> ir.Expr:
            return self.gate(0, step.input(at, number) + step.read(sums, at, number))

        def updated(at: At) -> ir.Expr:
            if self.reset_after:
                part = gate(_RESET, at) * (step.read(sums, at, _NEW) + step.parameter("bias", at))
            else:
                part = step.read(new_sums, at)
            new, kept = self.gate(1, step.input(at, _NEW) + part), gate(_UPDATE, at)
            return kept * step.read(state, at) + (1.0 - kept) * new

        yield step.multiply(sums, state)
        if not self.reset_after:
            reset = step.variable("reset", self.dtype)
            yield step.assign(reset, lambda at: gate(_RESET, at) * step.read(state, at))
            yield step.multiply(new_sums, reset, _NEW)
        yield step.assign(state, updated)

    def reference_step(self, given: Arrays) -> Sequence[np.ndarray]:
        state, (xz, xr, xn) = given["state"], np.split(given["input"], 3, 1)
        wz, wr, wn = np.split(given["weights"].T, 3, 1)
        z, r = self.reference_gate(0, xz + state @ wz), self.reference_gate(0, xr + state @ wr)
        part = r * (state @ wn + given["bias"]) if self.reset_after else (r * state) @ wn
        return [z * state + (1 - z) * self.reference_gate(1, xn + part)]
