"""NEON without a board: the instructions that run under QEMU, costed by llvm-mca.

A program marks a region by calling `close(BEGIN)` before it and `close(END)` after it, which do
nothing on real hardware. The cycles are modelled: every load hits, and every branch is predicted.
"""

from tilewright.measure.model.region import Region, model_regions
from tilewright.measure.model.tools import CORE
from tilewright.measure.model.trace import BEGIN, END

__all__ = ["BEGIN", "CORE", "END", "Region", "model_regions"]
