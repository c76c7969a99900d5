"""The `stencil` schedule's default rule. Its tiles for many registers were chosen on an H100."""

from dataclasses import dataclass, replace
from math import gcd, prod

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis.extents import typical
from tilewright.schedules.analysis.stencil import Stencil
from tilewright.schedules.builder.integers import round_up
from tilewright.schedules.builder.loops import Tile
from tilewright.schedules.builder.patch import Patch, points
from tilewright.schedules.builder.vectors import lane_steps
from tilewright.schedules.opencl.backend import FUSED_RESCALING, WORD
from tilewright.schedules.opencl.dot_product import MAX_DOT_K
from tilewright.targets import Gpu

_SMALL_WINDOW = 9


@dataclass(frozen=True)
class StencilRule:
    stencil: Stencil
    gpu: Gpu
    stores_words: bool
    """Whether four lanes can be written in one piece."""
    sums_halves: bool = False
    """Whether a register holds two accumulators."""

    def usual_tile(self) -> tuple[int, int, int]:
        """Rows, columns and lanes."""
        stencil = self.stencil
        if self.slides_along_lanes:
            return (1, 4, 1) if self.gpu.needs_alignment else (1, 2, 4)
        if self.gpu.pipes:  # the tiles below have up to 64 accumulators, and need as many again
            return self._phone_tile()
        if self.prefers_dots:
            # Only a small window, or filters that share it, leave registers for 4 by 4.
            is_light = self.has_many_filters or (stencil.taps() <= 9 and self._reuse() > 2)
            return *self._fitting([(4, 4)] * is_light + [(8, 2), (7, 2)]), WORD
        if self.has_many_filters:
            is_small = stencil.taps(2) <= 9
            return (2, 2, 8) if self.has_scattered_filters and is_small else (2, 4, 4)
        # Weights and scales that cost more than the input are best shared among many pixels.
        if stencil.weights and stencil.accumulation.dtype == "int32":
            return 4, 4, 2 if stencil.taps() <= 36 else 1
        if stencil.taps() > 9:
            # With a stride, a tile has so many inputs that pairs of floats take too many registers.
            is_spread = self._reuse() < stencil.taps() / 6 and stencil.weights is not None
            is_wide = is_spread and DTYPES[stencil.source.memory.dtype].bytes == WORD
            return 4, 4, 1 if is_wide or stencil.taps() > 36 else 2
        is_shared = self._reuse() > 2
        by_size = {4: (4, 2, 2) if is_shared else (1, 1, 4), 2: (4, 2 + 2 * is_shared, 2)}
        return by_size.get(
            DTYPES[stencil.source.memory.dtype].bytes, (4, 4, 4) if is_shared else (2, 2, 4)
        )

    def usual_unroll(self) -> int:
        """A phone's GPU has registers for the weights of one row of the window. Where the window
        slides along the lanes each weight is a scalar, and a small window's all fit."""
        stencil, most = self.stencil, 2 if self.prefers_dots else 3
        if self.gpu.pipes and (not self.slides_along_lanes or stencil.taps() > _SMALL_WINDOW):
            most = 1
        room = self.gpu.max_unrolled_taps
        return max(count for count in range(most + 1) if stencil.taps(count) <= room)

    def _phone_tile(self) -> tuple[int, int, int]:
        """One row of four vectors takes 16 registers, and the weights that meet an input as many.

        The lanes divide the channels: a tail would have its warp run the code twice, and an
        unaligned vector is loaded in pieces. Narrow vectors leave room for a longer row.
        """
        stencil, lanes = self.stencil, 8 if self.sums_halves else 4
        source, axes = stencil.source, stencil.stage.axes
        if self.has_channel_lanes and axes and source.step(axes[-1]) == 1:
            lanes = gcd(lanes, *(source.reach(axis) for axis in stencil.sliding_axes([axes[-1]])))
        if lanes <= 2:
            return 1, 8, lanes
        return 1, self._fitting([(1, 7), (1, 4)])[1] if self._has_room_for_7() else 4, lanes

    def _has_room_for_7(self) -> bool:
        """Bytes are bound by converting them, which a longer row shares. It takes 58 registers in
        a 3×3 window with no stride and the shortest epilogue."""
        stencil, formula = self.stencil, self.stencil.stage.value
        sliding = stencil.sliding_axes([])
        is_short = any(term.op == FUSED_RESCALING for term in formula.nodes()) and not any(
            read.axes() & set(sliding) for read in formula.leaves("read")
        )
        is_small = len(sliding) == 2 and stencil.taps() <= _SMALL_WINDOW
        return is_short and is_small and self.has_channel_lanes and self._reuse() > 3

    @property
    def outputs(self) -> int:
        return prod(typical(axis.extent, 1) for axis in self.stencil.stage.axes)

    @property
    def can_dot(self) -> bool:
        stencil = self.stencil
        is_product = stencil.weights is not None and stencil.accumulation.dtype == "int32"
        return is_product and 1 < stencil.taps() <= MAX_DOT_K

    @property
    def prefers_dots(self) -> bool:
        """They are up to 2.3 times faster, given whole words and enough large tiles."""
        if not (self.gpu.has_byte_permute and self.can_dot) or self.slides_along_lanes:
            return False
        is_busy = self.outputs >= self.gpu.thresholds.dot_outputs * self.gpu.resident_items
        return is_busy and self.stores_words and len(self.stencil.sliding_axes([])) == 2

    @property
    def has_channel_lanes(self) -> bool:
        return not (self.slides_along_lanes or self.has_many_filters)

    @property
    def has_many_filters(self) -> bool:
        """Whether the lanes are filters, which share each input."""
        last = self.stencil.stage.axes[-1:]
        return bool(last) and last[0] not in self.stencil.source.axes() and last[0].range[1] >= 7

    @property
    def has_scattered_filters(self) -> bool:
        stage = self.stencil.stage
        return self.has_many_filters and stage.output.step(stage.axes[-1]) != 1

    @property
    def slides_along_lanes(self) -> bool:
        """As in NCHW, where neighbouring outputs have overlapping windows."""
        source, axes = self.stencil.source, self.stencil.stage.axes
        weighted = self.stencil.weights.axes() if self.stencil.weights else set()
        if not axes or axes[-1] in weighted:
            return False
        span = (source.step(axes[-1]) or 0) * (axes[-1].range[1] + 1)
        return any(0 < (source.step(tap) or 0) < span for tap in self.stencil.accumulation.axes)

    def _fitting(self, tiles: list[tuple[int, int]]) -> tuple[int, int]:
        """The first of those that overhang the image least."""
        rows, columns = (axis.typical for axis in self.stencil.sliding_axes([]))
        return min(tiles, key=lambda tile: round_up(rows, tile[0]) * round_up(columns, tile[1]))

    def _reuse(self) -> float:
        """How many times a tile of 4 by 4 uses each input."""
        stencil = self.stencil
        sliding = stencil.sliding_axes(list(lane_steps(stencil.stage, 1)))
        origin = {axis: Tile(0, 4) for axis in sliding}
        origin |= {axis: Tile(0, axis.extent) for axis in stencil.accumulation.axes}
        patch = Patch(replace(stencil.source, guards=()), origin, "int32")
        uses = [patch.element(point) for point in points(origin, list(origin))]
        return len(uses) / len(set(uses))
