"""A long short-term memory layer in integers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StrictFloat, StrictInt
from tvm import ir

from tilewright.ir.fields import DTypeName, refuse
from tilewright.ir.stages import At, Store
from tilewright.ops.arithmetic import short_curves
from tilewright.ops.arithmetic.requantize import MAX_SCALE, Requantizer, rounding_shift, saturate
from tilewright.ops.arithmetic.short_curves import ONE, short
from tilewright.ops.base.recurrent import Arrays, Step
from tilewright.ops.lstm import LstmOperator
from tilewright.ops.references import gemmlowp, numeric

GATE_SCALE = 2.0**-12
"""Of a gate's sum."""
_SHORTS = -(2**15), 2**15 - 1

Factors = tuple[Annotated[StrictFloat, Field(ge=0, le=MAX_SCALE)], ...]


class QuantizedLstm(LstmOperator):
    """[`lstm`](#lstm) with the very bits of LiteRT's 8×8→16 kernel.

    `input` is `int32`, `weights` and `state` are `int8`, and `cell`, `peepholes` and the output are
    `int16`. `quant.input` is the state's. Gates are summed in steps of 2⁻¹².
    """

    op = "quantized_lstm"
    dtypes = ("int8",)

    dtype: DTypeName = "int8"
    accumulate: Literal["float32"] = Field("float32", exclude=True)
    input_factors: Factors
    """For each gate, what takes `input` to those steps."""
    state_factors: Factors
    """Likewise for the products of `state` and `weights`."""
    peephole_factors: Factors = ()
    """Likewise for those of `cell` and `peepholes`, whose gates are one fewer."""
    cell_bits: Annotated[StrictInt, Field(ge=0, le=6)] = 4
    """How many of `cell`'s 15 bits are before the point."""

    def check(self) -> None:
        super().check()
        if self.quant is None or self.quant.weights:
            refuse("quant", self.quant and self.quant.model_dump(), "the state needs it", "input")
        counts = self.gates, self.gates, len(self.peephole_names)
        for kind, count in zip(("input", "state", "peephole"), counts, strict=True):
            if len(factors := getattr(self, f"{kind}_factors")) != count:
                refuse(f"{kind}_factors", factors, "each gate has one", f"{count} numbers")
        if self._output_factor() > MAX_SCALE:
            refuse("quant", self.quant.model_dump(), "the scale is too small", "at least 2^-46")

    def stored_type(self, name: str) -> str:
        return {"input": "int32", "weights": "int8", "state": "int8"}.get(name, "int16")

    def _output_factor(self) -> float:
        """From o·tanh(cell) to the state. `quant.output` may be other than the state's own."""
        return float(np.float32(2.0**-30 / self.qparams("output").scales.item()))

    def _cell_limit(self) -> int:
        """0 is none."""
        return min(int(float(np.float32(self.cell_clip or 0)) * 2 ** (15 - self.cell_bits)), ONE)

    def define_step(self, step: Step) -> Iterator[Store]:
        (state, cell), sums = step.states, step.variable("sums", "int32", self.gates)

        def gate(name: str, at: At) -> ir.Expr:
            number = self.gate_names.index(name)
            terms = [
                _scaled(step.input(at, number), self.input_factors[number]),
                _scaled(step.read(sums, at, number), self.state_factors[number]),
            ]
            if name in self.peephole_names:
                number = self.peephole_names.index(name)
                product = _product(step.parameter("peepholes", at, number), step.read(cell, at))
                terms.append(_scaled(product, self.peephole_factors[number]))
            total = saturate(terms[0], _SHORTS, "int16")
            for term in terms[1:]:
                total = saturate(total.astype("int32") + term, _SHORTS, "int16")
            return short_curves.tanh(total, 3) if name == "g" else short_curves.sigmoid(total)

        def updated(at: At) -> ir.Expr:
            kept = gate("f", at)
            taken = short(ONE) - kept if self.coupled else gate("i", at)
            old = _halved(_product(kept, step.read(cell, at)), 15)
            new = _halved(_product(taken, gate("g", at)), 15 + self.cell_bits)
            limit = self._cell_limit()
            return saturate(old + new, (-limit, limit) if limit else _SHORTS, "int16")

        def hidden(at: At) -> ir.Expr:
            product = _product(
                gate("o", at), short_curves.tanh(step.read(cell, at), self.cell_bits)
            )
            steps = _scaled(product, self._output_factor()) + self.qparams("output").zero_point
            return saturate(steps, (-128, 127), "int8")

        yield step.multiply(sums, state)
        yield step.assign(cell, updated)
        yield step.assign(state, hidden)

    def reference_step(self, given: Arrays) -> Sequence[np.ndarray]:
        names, saturated = self.gate_names, gemmlowp.saturated
        state = given["state"] - self.qparams("input").zero_point
        inputs, sums = (
            self.by_gate(x, names) for x in (given["input"], state @ given["weights"].T)
        )

        def gate(name: str, cell: np.ndarray) -> np.ndarray:
            total = saturated(numeric.times(inputs[name], self.input_factors[names.index(name)]))
            total += numeric.times(sums[name], self.state_factors[names.index(name)])
            if name in (seeing := self.peephole_names):
                seen = self.by_gate(given["peepholes"], seeing)[name] * cell
                factor = self.peephole_factors[seeing.index(name)]
                total = saturated(total) + numeric.times(seen, factor)
            total = saturated(total)
            return gemmlowp.tanh(total, 3) if name == "g" else gemmlowp.sigmoid(total)

        f = gate("f", old := given["cell"])
        new = (ONE - f if self.coupled else gate("i", old)) * gate("g", old)
        cell = saturated(gemmlowp.halved(f * old, 15) + gemmlowp.halved(new, 15 + self.cell_bits))
        cell = cell.clip(-limit, limit) if (limit := self._cell_limit()) else cell
        product = gate("o", cell) * gemmlowp.tanh(cell, self.cell_bits)
        steps = numeric.times(product, self._output_factor()) + self.qparams("output").zero_point
        return steps.clip(-128, 127), cell

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Gates and cells reach past the ends of their curves."""
        arrays = super().sample_inputs(rng, sizes)
        reach = min(2**15 / max(*self.input_factors, 2**-15), 2**30) * 1.2
        arrays[0] = (rng.uniform(-1, 1, arrays[0].shape) ** 3 * reach).astype(np.int32)
        arrays[3] = (rng.uniform(-1, 1, arrays[3].shape) ** 3 * 2**15).astype(np.int16)
        return arrays


def _product(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return a.astype("int32") * b.astype("int32")


def _scaled(total: ir.Expr, factor: float) -> ir.Expr:
    one = np.ones(1)
    return Requantizer("double", np.array([factor]), one, one).apply(total)


def _halved(x: ir.Expr, times: int) -> ir.Expr:
    """With ties away from zero."""
    return rounding_shift(x + (x >> 31), times)
