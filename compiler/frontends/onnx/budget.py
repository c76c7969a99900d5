"""Keeps the time and memory of folding constants in proportion to the model's size."""

from collections.abc import Iterable

from tilewright.artifact.sizes import Symbolic
from tilewright.errors import Error
from tilewright.frontends.models import MAX_NODES
from tilewright.ir import Value
from tilewright.ir.order import in_order

# In bytes read and written. Masks for 512 tokens take a few MiB in each layer of a transformer.
ALLOWANCE = 1 << 29
# For each byte stored. Weights may be transposed, quantized and dequantized, from 8 bits to 32.
FACTOR = 64

_MOST_VALUES = 10 * MAX_NODES  # a node may become several


class Exhausted(Error):
    """Unlike a fault in one node, it ends the reading."""


class Budget:
    """Counts all that does not depend on the model's inputs, since a pass may fold it later."""

    def __init__(self, stored_bytes: int) -> None:
        self._left = ALLOWANCE + FACTOR * stored_bytes
        self._is_fixed: dict[Value, bool] = {}

    def store(self, count: int) -> None:
        self._left += FACTOR * count

    def spend(self, count: int) -> None:
        self.require(count)
        self._left -= count

    def require(self, count: int) -> None:
        """Checks that there is this much left, before memory is taken that `make` will pay for."""
        if count > self._left:
            accepted = f"{ALLOWANCE >> 20} MiB, plus {FACTOR} times the model's size"
            raise Exhausted(f"computing its constants takes too much; accepted: {accepted}")

    def read(self, values: Iterable[Value]) -> None:
        self.spend(sum(value.nbytes for value in values))

    def is_fixed(self, value: Value) -> bool:
        return self._is_fixed.get(value, value.data is not None)

    def make(self, values: Iterable[Value]) -> None:
        """Pays for the new values that these come from."""
        for value in in_order(values, lambda v: () if v in self._is_fixed else v.inputs):
            if value not in self._is_fixed:
                is_folded = bool(value.inputs) and all(map(self.is_fixed, value.inputs))
                is_folded &= not isinstance(value.size, Symbolic)
                self._is_fixed[value] = is_folded or value.data is not None
                self.spend(value.nbytes * self._is_fixed[value])
        if len(self._is_fixed) > _MOST_VALUES:
            raise Exhausted(f"the model has too many tensors; accepted: at most {_MOST_VALUES}")
