"""Depthwise convolution, pooling and direct convolution on a CPU: tiles of whole vectors."""

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any

from tilewright.schedules.analysis import Axis, Computation
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.stencil import Stencil
from tilewright.schedules.cpu.dialect import dialect_of
from tilewright.schedules.cpu.movement import copy_function, loops_over
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Schedule, Settings
from tilewright.schedules.tiles.epilogue import finish
from tilewright.schedules.tiles.integers import ceil_divide, itemsize, round_up
from tilewright.schedules.tiles.loops import interior, segments
from tilewright.schedules.tiles.nest import Nest
from tilewright.schedules.tiles.patch import points
from tilewright.schedules.tiles.site import Site
from tilewright.schedules.tiles.stencil import reduce_tile
from tilewright.schedules.tiles.transfer import MAX_STRIDE
from tilewright.schedules.tiles.vectors import in_vectors, lane_steps, shifted, vector_count
from tilewright.targets import Target

# Budgets for the multiply-adds in a kernel's code, over all its kinds of tile. With its loads, each
# takes about 12 bytes, and twice that where strides are given at run time, so the rule's kernels
# stay under 20 KB. Past the last figure, compiling takes minutes.
DEFAULT_OPERATIONS = 1400
TUNED_OPERATIONS = 2400
MAX_OPERATIONS = 30_000


class CpuStencil(Schedule):
    name = "stencil"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        stencil = Stencil.of(computation)
        assert stencil is not None
        stencil = stencil.narrowed().with_filters_last()
        self._stencil, self._dialect = stencil, dialect_of(target.cpu)
        dtype = self._dialect.arithmetic_type(stencil.reduction.dtype)
        # Integer sums start as 16-bit vectors, each of which widens into two registers.
        self._widening = 2 if dtype == "int32" else 1
        self._lanes = self._dialect.max_lanes(dtype) * self._widening
        self._lane_steps = lane_steps(stencil.stage, self._lanes)
        self._sliding = stencil.sliding_axes(list(self._lane_steps))

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        matrices = Contraction.of(computation)
        is_gemm = matrices is not None and not matrices.taps and not matrices.lhs.access.guards
        is_deep = matrices is not None and matrices.k > 1 and matrices.n > 1
        return Stencil.of(computation) is not None and not (is_gemm and is_deep)

    def knobs(self) -> Knobs:
        return {
            "tile_y": (1, 2, 3, 4),
            "tile_x": (1, 2, 3, 4, 5, 6, 7, 8),
            "vectors": (1, 2, 3, 4, 8),
            "unroll": (0, 1, 2, 3),
            "inner": ("vectors", "x"),
        }

    def default(self, pinned: Mapping[str, Any]) -> Settings:
        stencil, knobs = self._stencil, self.knobs()
        # Unroll as much of the window as leaves room for its weights, and for a tile.
        # x86 would also have to keep each broadcast input that neighbouring taps share.
        room = 16 if not self._is_direct() else 24 if self._dialect.picks_lanes_freely else 4
        unroll = max(count for count in range(4) if stencil.taps(count) <= room)
        base = {"unroll": unroll, "inner": "vectors"} | dict(pinned)
        keys = "tile_y", "tile_x", "vectors"
        options = [[pinned[key]] if key in pinned else knobs[key] for key in keys]
        tiles = (base | dict(zip(keys, values, strict=True)) for values in product(*options))

        # Spilling starts before the registers are all used, and sooner with broadcasts to hold.
        spare = 2 if self._dialect.picks_lanes_freely else 4 if self._is_direct() else 1

        def rank(config: Settings) -> tuple[bool, float]:
            is_too_long = self._code_size(config) > DEFAULT_OPERATIONS
            is_tight = self._registers(config) > self.target.cpu.registers - spare
            return is_too_long or is_tight, self._cost(config)

        best = min(map(self.canonical, tiles), key=rank)
        return {key: best[key] for key in knobs}

    def refusal(self, config: Settings) -> str | None:
        if (count := self._code_size(config)) > MAX_OPERATIONS:
            return (
                f"config.unroll = {config['unroll']} with this tile makes {count} operations; "
                f"accepted: at most {MAX_OPERATIONS}"
            )
        return None

    def waste(self, config: Settings) -> str | None:
        if self._code_size(config) > TUNED_OPERATIONS:
            return "the tile's code is too long"
        if self._registers(config) > self.target.cpu.registers:
            return "the tile does not fit the registers"
        return None

    def canonical(self, config: Settings) -> Settings:
        sizes = {"tile_y": 1, "tile_x": 1}
        for key, axis in zip(reversed(sizes), reversed(self._sliding), strict=False):
            sizes[key] = min(config[key], axis.extent)
        unroll = min(config["unroll"], len(self._stencil.reduction.axes))
        inner = config["inner"] if self._sliding else "vectors"
        return config | sizes | {"unroll": unroll, "inner": inner}

    def build(self, config: Settings) -> Program:
        config, weights = self.canonical(config), self.computation.weights
        steps = self._steps(config)
        window = Window.over({a: steps.get(a, 1) for a in self._order(config)}, "int64")
        stencil, copy = self._stencil.repacked(list(self._lane_steps)) or (self._stencil, None)
        run = self._function(stencil, config, window)
        if weights is None:
            return Program(window, run=(run,))
        return Program(
            window,
            run=(run if copy else run.called_with(weights.as_packed),),
            pack=(copy_function(copy or weights.copy, self._dialect),),
            run_unpacked=() if copy else (run,),
            packed_bytes=weights.size * itemsize(weights.copy.output.memory.dtype),
        )

    def _function(self, stencil: Stencil, config: Settings, window: Window) -> Function:
        steps = self._steps(config)
        stencil, gate = stencil.gated(config["unroll"], {a for a in steps if steps[a] > 1})
        nest, stage = Nest(self._dialect), stencil.stage
        for origin in loops_over(nest, stage, self._order(config), steps, window):
            site = Site(nest, origin)
            line = in_vectors(points(origin, list(self._lane_steps)), self._lanes)
            vectors = [shifted(v, point) for v in line for point in points(origin, self._sliding)]
            totals = reduce_tile(site, stage, vectors, config["unroll"], gate)
            finish(site, stage, totals, True, self._sliding)
        return nest.function("run")

    def _steps(self, config: Settings) -> dict[Axis, int]:
        sizes = config["tile_x"], config["tile_y"]
        steps = dict(zip(reversed(self._sliding), sizes, strict=False)) | self._lane_steps
        for axis in list(self._lane_steps)[:1]:
            steps[axis] *= config["vectors"]
        return steps

    def _order(self, config: Settings) -> list[Axis]:
        last = self._sliding[-1:] if config["inner"] == "x" else []
        return [axis for axis in self._stencil.stage.axes if axis not in last] + last

    def _is_direct(self) -> bool:
        """Whether all lanes share each input, as the filters of a convolution do."""
        return not self._stencil.source.axes() & set(self._lane_steps)

    def _vector_count(self, config: Settings) -> int:
        return vector_count(self._steps(config), self._lanes) * self._widening

    def _operations(self, config: Settings) -> int:
        return self._vector_count(config) * self._stencil.taps(config["unroll"])

    def _code_size(self, config: Settings) -> int:
        """Operations in all kinds of tile, weighted by what their addressing takes."""
        steps, taps = self._steps(config), self._stencil.taps(config["unroll"])
        stencil, _ = self._stencil.gated(config["unroll"], {a for a in steps if steps[a] > 1})
        stage, size = stencil.stage, float(self._vector_count(config) * (taps + 1))
        for axis in stage.axes:
            step = steps.get(axis, 1)
            if not isinstance(axis.extent, int):
                size *= min(step, 2)
                continue
            parts = segments(
                axis.extent, step, interior(axis, step, [stencil.source], stage.all_axes())
            )
            unit = min(self._lanes, step) if axis in self._lane_steps else 1
            size *= sum(round_up(part.size, unit) for part in parts) / step
        strides = [stencil.source.step(axis) for axis in self._lane_steps]
        if all(stride is None or stride > MAX_STRIDE for stride in strides):
            size *= self._lanes / self._widening  # a vector is gathered a lane at a time
        is_strided = any(access.offset.parts for access in stage.accesses())
        return int(
            size * (1 + is_strided) * (1 + stage.output.memory.dtype.startswith("float16") / 2)
        )

    def _registers(self, config: Settings) -> int:
        """Sums and weights, and a few more for inputs and the epilogue."""
        stencil, sums = self._stencil, self._vector_count(config)
        if self._is_direct():
            span = stencil.taps(config["unroll"]) * self._dialect.picks_lanes_freely
            inputs = ceil_divide(config["tile_y"] * config["tile_x"] * min(span, 6), 4)
            return sums + inputs + config["vectors"] * self._widening + 1
        # Without a loop, one vector's tile is finished before the next one's is begun.
        is_straight = config["unroll"] >= len(stencil.reduction.axes)
        # x86 can multiply by a weight in memory, so it needs registers for one row of them at most.
        held = config["unroll"] if self._dialect.picks_lanes_freely else min(config["unroll"], 1)
        weights = min(stencil.taps(held), 9) if stencil.weights else 0
        return sums // (config["vectors"] if is_straight else 1) + weights + 4

    def _cost(self, config: Settings) -> float:
        """Loads and loop overhead for each multiply-add, and waiting if there are few sums."""
        stencil, steps = self._stencil, self._steps(config)
        taps = stencil.reduction.axes[::-1][: config["unroll"]]
        loads = 0
        for factor in stencil.reduction.factors:
            offsets = {0}
            for axis in (*self._sliding, *taps):
                step = factor.access.reach(axis)
                count = steps.get(axis, axis.extent)
                offsets = {o + i * step for o in offsets for i in range(count)}
            is_shared = not factor.access.axes() & set(self._lane_steps)
            loads += len(offsets) * (1 if is_shared else config["vectors"])
        sums, work = self._vector_count(config), self._operations(config)
        padded = prod(
            -(-axis.extent // step) * step / axis.extent
            for axis, step in steps.items()
            if isinstance(axis.extent, int)
        )
        # Between near equals, short code wins, and then a tall tile, which has fewer sums open.
        ties = 0.08 * self._code_size(config) / DEFAULT_OPERATIONS + 0.005 * config["tile_x"]
        return ((loads + 4) / work + max(8 / sums, 1)) * padded**0.25 + ties
