"""The cost model of the `stencil` schedule: a config's code size, registers and time."""

from math import prod

from tilewright.schedules.analysis import Access
from tilewright.schedules.builder.integers import ceil_divide, round_up
from tilewright.schedules.builder.loops import interior, segments
from tilewright.schedules.builder.transfer import MAX_STRIDE
from tilewright.schedules.builder.vectors import vector_count
from tilewright.schedules.cpu.depthwise.stencil_nest import StencilNest
from tilewright.schedules.schedule import Settings

# The most registers that are counted for weights, a 3×3 window's, and the most taps whose inputs
# are counted as held for one pixel.
_HELD_WEIGHTS, _HELD_INPUTS = 9, 6


class StencilCost:
    def __init__(self, nest: StencilNest) -> None:
        self._nest, self._stencil, self._core = nest, nest.stencil, nest.backend.cpu.core

    def _vector_count(self, config: Settings) -> int:
        return vector_count(self._nest.steps(config), self._nest.lanes) * self._nest.widening

    def code_size(self, config: Settings) -> int:
        """Operations in all kinds of tile, weighted by what their addressing takes."""
        steps, taps = self._nest.steps(config), self._stencil.taps(config["unroll"])
        stencil, _ = self._stencil.gated(config["unroll"], {a for a in steps if steps[a] > 1})
        stage, size = stencil.stage, float(self._vector_count(config) * (taps + 1))
        for axis in stage.axes:
            step = steps.get(axis, 1)
            if not axis.is_fixed:  # a border of single positions, or a tail's binary digits
                size *= 1 + 1 / step if axis in self._nest.sliding else min(step, 2)
                continue
            parts = segments(
                axis.extent, step, interior(axis, step, [stencil.source], stage.all_axes())
            )
            multiple = min(self._nest.lanes, step) if axis in self._nest.lane_steps else 1
            size *= sum(round_up(part.size, multiple) for part in parts) / step
        strides = [stencil.source.step(axis) for axis in self._nest.lane_steps]
        if all(stride is None or stride > MAX_STRIDE for stride in strides):
            size *= self._nest.lanes / self._nest.widening  # a vector is gathered a lane at a time
        is_strided = any(access.offset.parts for access in stage.accesses())
        # Run-time strides double the code, and converting float16 adds half.
        is_half = stage.output.memory.dtype == "float16" and self._nest.converts_sums
        return int(size * (1 + is_strided) * (1 + is_half / 2))

    def registers(self, config: Settings) -> int:
        """Accumulators and weights, and a few more for inputs and the epilogue."""
        stencil, accumulators = self._stencil, self._vector_count(config)
        if self._nest.broadcasts_input and self._core.loads_stall:
            # Pinned products cannot be reordered to fit, so all inputs stay, beside two weights.
            vectors = {o // self._nest.lanes for o in self._offsets(stencil.source, config)}
            return accumulators + len(vectors) + 2
        if self._nest.broadcasts_input:
            span = stencil.taps(config["unroll"]) * self._core.multiplies_by_lane
            inputs = ceil_divide(config["tile_y"] * config["tile_x"] * min(span, _HELD_INPUTS), 4)
            return accumulators + inputs + config["vectors"] * self._nest.widening + 1
        # Without a loop, one vector's tile is finished before the next one's is begun.
        is_unrolled = config["unroll"] >= len(stencil.accumulation.axes)
        # Where weights can be memory operands, at most one row of them is in registers.
        held = min(config["unroll"], 1) if self._core.has_memory_operands else config["unroll"]
        weights = min(stencil.taps(held), _HELD_WEIGHTS) if stencil.weights else 0
        return accumulators // (config["vectors"] if is_unrolled else 1) + weights + 4

    def _offsets(self, access: Access, config: Settings) -> set[int]:
        """Those that one lane of a tile reads in the unrolled taps."""
        steps, offsets = self._nest.steps(config), {0}
        taps = self._stencil.accumulation.axes[::-1][: config["unroll"]]
        for axis in (*self._nest.sliding, *taps):
            step, count = access.reach(axis), steps.get(axis, axis.extent)
            offsets = {o + i * step for o in offsets for i in range(count)}
        return offsets

    def time(self, config: Settings) -> float:
        """Loads and loop overhead for each multiply-accumulate, and stalls on few accumulators."""
        stencil, steps, core = self._stencil, self._nest.steps(config), self._core
        loads = 0
        for factor in stencil.accumulation.factors:
            offsets = self._offsets(factor.access, config)
            is_shared = not factor.access.axes() & set(self._nest.lane_steps)
            loads += len(offsets) * (1 if is_shared else config["vectors"])
        accumulators = self._vector_count(config)
        macs = accumulators * stencil.taps(config["unroll"])
        padded = prod(
            (round_up(axis.extent, step) if axis.is_fixed else axis.typical + step / 2)
            / axis.typical
            for axis, step in steps.items()
        )
        ties = self.code_size(config) / core.code_tie_operations
        ties += core.width_tie_cost * config["tile_x"]
        free = core.free_loads_per_mac if core.hides_loads and stencil.weights else 0
        loading = max((loads + core.stencil_loop_loads) / macs, free)
        issuing = max(core.busy_accumulators / accumulators, 1)
        return (loading + issuing) * padded**core.partial_tile_exponent + ties
