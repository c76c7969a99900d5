"""How a processor's SME unit behaves: the figures behind the `sme` schedule's default rule.

None was timed here. They are in cycles of the core, at a vector length of 512 bits.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class MatrixUnit:
    count: int = 1
    """The units that the fast cores share. Estimate: one for each cluster of them."""
    product_cycles: float = 2
    """Between two outer products of float32. Modelled, by LLVM's C1-Ultra."""
    widening_product_cycles: float = 2
    """The same for float16 and bytes."""
    latency: float = 4
    """Until a tile can take another. Estimate."""
    transfer_cycles: float = 0.5
    """For a register that is loaded, stored, or moved to or from ZA. Estimate."""
    vector_cycles: float = 0.5
    """For any other operation on a register. Estimate: twice what LLVM's C1-Ultra takes."""
    mode_cycles: float = 500
    """Entering and leaving streaming mode, and waiting for the unit to finish. Estimate."""
    margin: float = 1.5
    """How much faster than NEON a layer must seem, since each core has NEON of its own."""


ARM = MatrixUnit()

# Estimates, from published rates of an M4: float32 products take half as long as the others, and
# other vector operations are slow.
APPLE = MatrixUnit(product_cycles=1, vector_cycles=4)

APPLE_TWO_CLUSTERS = replace(APPLE, count=2)
