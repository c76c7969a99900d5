"""The tile and the loop nest of the `stencil` schedule.

```text
for each output axis, by its step:          # with `inner = "x"`, the last sliding axis is last
    acc[tile_y, tile_x, vectors] = bias     # tiles at a border have code of their own
    for each tap of the axes that are not unrolled:
        if the tile's inputs are not all padding:
            for each unrolled tap:  acc += input[tap] * weights[tap]
    output = epilogue(acc)
```

Along a run-time height or width, the border is a loop over single positions, and the taps that can
leave the image are loops that skip the padding.
"""

from collections.abc import Sequence
from math import prod

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Access, Axis
from tilewright.schedules.analysis.computation import Weights
from tilewright.schedules.analysis.stencil import Stencil
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import moving_guards
from tilewright.schedules.builder.patch import points
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.stencil import reduce_tile
from tilewright.schedules.builder.vectors import in_vectors, lane_steps, shifted, vector_count
from tilewright.schedules.cpu.backend import CpuBackend
from tilewright.schedules.cpu.depthwise.pooling import is_ranked_maximum, reduce_windows
from tilewright.schedules.cpu.movement import copy_function, copying_program, loops_over
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Settings


class StencilNest:
    """Vectors lie along the axes of `lane_steps`, and a tile also spans the `sliding` ones."""

    def __init__(self, stencil: Stencil, backend: CpuBackend) -> None:
        self.stencil, self.backend = stencil, backend
        dtype = backend.arithmetic_type(stencil.accumulation.dtype)
        is_narrow = dtype in ("int16", "int32") or is_ranked_maximum(stencil.accumulation, backend)
        # Those start as vectors of a narrower type, each of which widens into two registers.
        self.widening = 2 if is_narrow else 1
        self.lanes = backend.max_lanes(dtype) * self.widening
        self.converts_sums = dtype != stencil.stage.output.memory.dtype
        self.lane_steps = lane_steps(stencil.stage, self.lanes)
        self.sliding = stencil.sliding_axes(list(self.lane_steps))
        self.broadcasts_input = not stencil.source.axes() & set(self.lane_steps)
        """Whether all lanes share each input, as the filters of a convolution do."""

    def steps(self, config: Settings) -> dict[Axis, int]:
        sizes = config["tile_x"], config["tile_y"]
        steps = dict(zip(reversed(self.sliding), sizes, strict=False)) | self.lane_steps
        for axis in list(self.lane_steps)[:1]:
            steps[axis] *= config["vectors"]
        return steps

    def program(self, config: Settings, weights: Weights | None) -> Program:
        last = self.sliding[-1:] if config["inner"] == "x" else []
        order, steps = [a for a in self.stencil.stage.axes if a not in last], self.steps(config)
        steps = {axis: steps.get(axis, 1) for axis in (*order, *last)}
        window = Window.over(self._border_steps(steps), self.backend.index_dtype)
        stencil, packing = self.stencil.repacked(list(self.lane_steps)) or (self.stencil, None)
        run = self._function(stencil, steps, config["unroll"], window)
        if packing:
            size = prod(a.extent for a in packing.axes) * DTYPES[packing.output.memory.dtype].bytes
            pack = copy_function(packing, self.backend)
            return Program(window, run=(run,), pack=(pack,), packed_bytes=size)
        if weights:
            return copying_program(weights, self.backend, window, run)
        return Program(window, run=(run,))

    def _outer_axes(self, order: Sequence[Axis]) -> Sequence[Axis]:
        """Up to the last that slides over a run-time extent."""
        places = (
            i for i, axis in enumerate(order, 1) if axis in self.sliding and not axis.is_fixed
        )
        return order[: max(places, default=0)]

    def _border_steps(self, steps: dict[Axis, int]) -> dict[Axis, int]:
        """A single column at a run-time border takes more channels, to have enough accumulators."""
        outer, lane_axes = self._outer_axes(list(steps)), list(self.lane_steps)
        if not outer or not lane_axes or lane_axes[0] in outer or not self.stencil.source.guards:
            return steps
        column = {axis: step for axis, step in steps.items() if axis is not self.sliding[-1]}
        count = vector_count(column, self.lanes) * self.widening
        times = max(self.backend.cpu.registers * 3 // 8 // count, 1)
        return steps | {lane_axes[0]: steps[lane_axes[0]] * times}

    def _function(
        self, stencil: Stencil, steps: dict[Axis, int], unrolled: int, window: Window
    ) -> Function:
        ib, order, taps = IRBuilder(self.backend), list(steps), stencil.accumulation.axes[::-1]
        outer, tiled = self._outer_axes(order), {axis for axis in steps if steps[axis] > 1}
        for corner in loops_over(ib, stencil.stage, outer, steps, window, self.sliding):
            border = {
                axis: guards
                for axis, tile in corner.items()
                if not axis.is_fixed and not tile.holds
                if (guards := moving_guards(axis, [stencil.source]))
            }
            tested = {tap for guards in border.values() for guard in guards for tap in guard.axes()}
            count = min([unrolled, *(i for i, tap in enumerate(taps) if tap in tested)])
            own, gate = stencil.gated(count, tiled - border.keys())
            inner = self._border_steps(steps) if border.keys() & self.sliding[-1:] else steps
            for origin in loops_over(ib, own.stage, order[len(outer) :], inner, window):
                self._tile(Site(ib, {**corner, **origin}), own, count, gate)
        return ib.function("run")

    def _tile(self, site: Site, stencil: Stencil, unrolled: int, gate: Access | None) -> None:
        accumulate = reduce_windows if len(stencil.accumulation.factors) == 1 else None
        line, pixels = points(site.origin, list(self.lane_steps)), points(site.origin, self.sliding)
        vectors = [shifted(v, pixel) for v in in_vectors(line, self.lanes) for pixel in pixels]
        totals = reduce_tile(site, stencil.stage, vectors, unrolled, gate, accumulate)
        finish(site, stencil.stage, totals, True, self.sliding)
