"""What CPUs and GPUs share of a product with panels: K's segments, and the weights' parameters."""

from collections.abc import Iterator
from itertools import pairwise

from tvm import ir

from tilewright.ir.stages import PER_WORD
from tilewright.ops.base.panels import K_STEP
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.analysis.computation import Panels
from tilewright.schedules.builder.backend import broadcast
from tilewright.schedules.builder.integers import divide
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Tile
from tilewright.schedules.builder.site import Lanes, Site

NIBBLE_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)
"""Of a word's weights along K, when the bytes' low halves are taken before their high ones."""


def segment_size(panels: Panels, most: int) -> int:
    """A segment is the part of a block that is unrolled."""
    return max(size for size in range(K_STEP, most + 1, K_STEP) if panels.block_size % size == 0)


def segments_of(ib: IRBuilder, panels: Panels, start: Int, size: int) -> Iterator[Tile]:
    """Loops over a block of A. One that has padding must have a constant `start`."""
    count = panels.block_size // size
    if not isinstance(start, int):
        with ib.loop("segment", 0, count) as number:
            yield Tile(ib.bind(start + number * size), size, (0, panels.length - size))
        return
    left = panels.length - start
    cuts = sorted({0, count, min(left // size, count), min(-(-left // size), count)})
    for first, stop in pairwise(cuts):
        with ib.loop("segment", first, stop) as number:
            reach = start + first * size, start + (stop - 1) * size
            yield Tile(ib.bind(start + number * size), size, reach)


def parameters(
    site: Site, panels: Panels, k: Int, lanes: Lanes, dtype: str
) -> tuple[ir.Expr | None, ir.Expr | None]:
    """Some columns' float32 scales at `k`, and their zero points as `dtype`, if there are any."""
    ib = site.ib
    at = site.at(
        {panels.block: Tile(divide(k, panels.block_size) if panels.block.longest > 1 else 0)}
    )
    scale, zero_point = (
        access and ib.bind(ib.backend.cast(at.read(access, lanes), own))
        for access, own in ((panels.scale, "float32"), (panels.zero_point, dtype))
    )
    return scale, zero_point


class Dequantizer:
    """Gives the floats that some columns' words stand for, in one block."""

    @classmethod
    def at(cls, site: Site, panels: Panels, k: Int, lanes: Lanes) -> "Dequantizer":
        return cls(site.ib, panels, *parameters(site, panels, k, lanes, "float32"), len(lanes))

    def __init__(
        self,
        ib: IRBuilder,
        panels: Panels,
        scale: ir.Expr | None,
        zero_point: ir.Expr | None,
        lanes: int,
    ) -> None:
        self._ib, self._b_dtype, self._lanes = ib, panels.b_dtype, lanes
        self._scale = None if scale is None else broadcast(scale, lanes)
        self._zero_point = None if zero_point is None else broadcast(zero_point, lanes)
        self._addend = None
        # Only a power of two can be scaled first and still leave a weight of 0 exactly that.
        if zero_point is None and panels.usual_zero_point:
            addend = ib.backend.splat(-panels.usual_zero_point, "float32", lanes)
            self._addend = ib.bind(addend if scale is None else addend * self._scale)

    def weights(self, word: ir.Expr) -> Iterator[ir.Expr]:
        word = broadcast(word, self._lanes)
        for i in range(PER_WORD[self._b_dtype]):
            field = word
            if self._b_dtype == "uint4":
                field = (word >> 4 * i) & 15
            elif self._b_dtype == "int8":
                field = (word << 24 - 8 * i) >> 24
            yield self.weight(field)

    def weight(self, field: ir.Expr) -> ir.Expr:
        backend = self._ib.backend
        value = backend.cast(field, "float32")
        if self._zero_point is not None:
            value -= self._zero_point
        if self._scale is not None and self._addend is not None:
            value = backend.multiply_add(value, self._scale, self._addend)
        elif self._scale is not None:
            value *= self._scale
        elif self._addend is not None:
            value += self._addend
        return self._ib.bind(value)
