"""A row of a table: an operator with fixed sizes, its data, and what counts as a right result."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewright.ir.fields import BYTES
from tilewright.ops import Gemm, Operator

# Peers round int8 by other rules, some add float16 up in float16, and some quantize a whole row.
_PEER_STEPS = 1
_PEER_HALF_TOLERANCE = 2e-2


def packs_weights(operator: Operator) -> bool:
    """Every side packs its weights beforehand. A batched GEMM multiplies two activations."""
    is_batched = isinstance(operator, Gemm) and operator.batch is not None
    return operator.weights is not None and not is_batched


@dataclass(frozen=True)
class Case:
    name: str
    operator: Operator
    is_fresh: bool = False
    """Drawn from a seed, and so never built with tuning records."""

    @cached_property
    def inputs(self) -> list[np.ndarray]:
        return self.operator.sample_inputs(np.random.default_rng(0), {})

    @cached_property
    def expected(self) -> np.ndarray:
        return self.operator.reference(*self.inputs)

    @property
    def multiply_adds(self) -> int:
        return self.operator.multiply_adds({})

    @property
    def product_dtype(self) -> str:
        """Of what is multiplied."""
        return "int8" if getattr(self.operator, "quantize_a", False) else self.operator.dtype

    @property
    def bytes(self) -> int:
        """The traffic of reading each input once and writing the output once."""
        return self.operator.tensor_bytes({})

    def accepts(self, output: np.ndarray, from_peer: bool = False) -> bool:
        difference = output.astype(np.float64).reshape(self.expected.shape) - self.expected
        if self.operator.output().dtype in BYTES:
            return bool(np.abs(difference).max() <= _PEER_STEPS * from_peer)
        is_coarse = self.operator.dtype == "float16" or getattr(self.operator, "quantize_a", False)
        is_loose = from_peer and is_coarse
        tolerance = _PEER_HALF_TOLERANCE if is_loose else self.operator.tolerance
        norm = np.linalg.norm(self.expected.astype(np.float64))
        return bool(np.linalg.norm(difference) <= tolerance * norm)


SMALLEST = Case("smallest", Gemm(m=1, n=1, k=1))
"""A Python peer's time for this is taken off its other times. That errs in its favour, as it
includes dispatch that a C caller would pay too."""
