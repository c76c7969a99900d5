"""A plain recurrent layer."""

from collections.abc import Iterator, Sequence

import numpy as np

from tilewright.ir.stages import Store
from tilewright.ops.base.recurrent import Arrays, FloatRecurrentOperator, GateFunction, Step


class Rnn(FloatRecurrentOperator):
    """Computes `state = f(input[t] + state·weightsᵀ)` at each step t.

    Arguments: `input`, `weights` and `state`, as for [`lstm`](#lstm) but with one gate.
    """

    op = "rnn"

    activations: tuple[GateFunction] = ("tanh",)
    """`[f]`."""

    @property
    def gates(self) -> int:
        return 1

    def define_step(self, step: Step) -> Iterator[Store]:
        (state,), sums = step.states, step.variable("sums", "float32")
        yield step.multiply(sums, state, addend=step.input)
        yield step.assign(state, lambda at: self.gate(0, step.read(sums, at)))

    def reference_step(self, given: Arrays) -> Sequence[np.ndarray]:
        return [self.reference_gate(0, given["input"] + given["state"] @ given["weights"].T)]
