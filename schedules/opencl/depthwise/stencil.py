"""The `stencil` schedule: depthwise convolution, pooling, and convolution of a few channels.

```text
parallel for tile in the output:                   # a work-item: tile_y × tile_x vectors of `lanes`
    acc[tile_y, tile_x] = initial value
    for the window's outer axes:
        unrolled for its innermost `unroll` axes:  # overlapping windows share their loads
            acc[y, x] += input[y + dy, x + dx] * weights[dy, dx]    # or max, for a pool
    output[tile] = epilogue(acc)
```

A last tile along y or x is moved back to fit, and stores only what is new. With `interior` the
body is built twice: without bounds tests, and with them for tiles at the border.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import prod

from tilewright.schedules.analysis import Access, Axis, Computation, Stage
from tilewright.schedules.analysis.extents import divides
from tilewright.schedules.analysis.narrowing import with_float_sum
from tilewright.schedules.analysis.stencil import Stencil
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.integers import power_of_two
from tilewright.schedules.builder.loops import Tile, nested
from tilewright.schedules.builder.patch import points
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.stencil import reduce_tile
from tilewright.schedules.builder.vectors import in_vectors, lane_steps, shifted
from tilewright.schedules.opencl.backend import WORD
from tilewright.schedules.opencl.base import GROUP_SIZES, GpuSchedule
from tilewright.schedules.opencl.depthwise.dots import accumulate
from tilewright.schedules.opencl.depthwise.stencil_rule import StencilRule
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.tiling import (
    guarded,
    inside_and_border,
    overlapping_or_short,
    whole_or_tail,
)
from tilewright.schedules.opencl.weights import Launches, with_weight_packing
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import SWITCH, Knobs, Pinned, Settings
from tilewright.targets import Target

# Scalar multiply-adds in one copy of a tile's code.
TUNED_OPERATIONS = 1200  # the most that the tuner tries
MAX_OPERATIONS = 8000  # the most that a config may pin

_TAPS_IN_DOT = 3  # on average: the fourth place lets neighbours share their inputs

_TILE_SIZES, _UNROLLS = (1, 2, 3, 4, 7, 8), (0, 1, 2, 3)


class GpuStencil(GpuSchedule[Stencil]):
    """Depthwise convolution, pooling, and convolution of a few channels.

    On NVIDIA it is also the default for any window over up to three channels, from about a million
    outputs.

    On Mali and Adreno the default tile is one row of 4 to 8 vectors, whose lanes divide the
    channels. The window's rows stay a loop, which skips those in the padding. Up to 258 products of
    bytes are summed in `float32`, which is exact, and which Mali multiplies four times as fast as
    integers.

    - `tile_y`, `tile_x`, `lanes`: a work-item's tile: so many vectors of `lanes` along the output's
      last axis or, on NVIDIA, along 8 or more filters.
    - `unroll`: how many of the window's innermost axes are unrolled.
    - `interior`: whether tiles away from the border take a branch with no tests. Off by default, as
      a warp with both kinds of tile runs both branches.
    - `dot`: 8-bit convolutions only. Whether words of channels are transposed, so that a dot
      product takes four taps. The default on NVIDIA from half a million outputs, if the channels
      are a multiple of 4.
    - `group`: the size of a work-group.
    """

    name = "stencil"
    match = staticmethod(Stencil.of)

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        # If scalar stores coalesce, lanes can be filters in NCHW too.
        # On an H100 that was up to 4 times faster.
        if self.gpu.coalesces_scalars:
            self.problem = self.problem.with_filters_last()
        stores_words = self.store_lanes(self.problem.stage, WORD) == WORD
        sums_halves = computation.in_half and self.problem.accumulation.dtype == "float16"
        self._rule = StencilRule(self.problem, self.gpu, stores_words, sums_halves)

    def knobs(self) -> Knobs:
        return {
            "tile_y": _TILE_SIZES,
            "tile_x": _TILE_SIZES,
            "lanes": (1, 2, 4, 8, 16),
            "unroll": _UNROLLS,
            "interior": SWITCH,
            "group": GROUP_SIZES,
            **({"dot": SWITCH} if self._rule.can_dot else {}),
        }

    def default(self, pinned: Pinned) -> Settings:
        stencil, gpu, rule = self.problem, self.gpu, self._rule
        tile_y, tile_x, lanes = rule.usual_tile()
        if not rule.has_scattered_filters:
            lanes = self.store_lanes(stencil.stage, lanes)
        config: Settings = {"tile_y": tile_y, "tile_x": tile_x, "lanes": lanes}
        # With `interior`, a warp with both kinds of tile runs both kinds of code. On an H100 that
        # lost 2% to 20% on every shape. A phone's tile is one row, and only its ends are tested.
        config |= {"unroll": rule.usual_unroll(), "interior": False, "group": gpu.usual_group}
        config |= {"dot": rule.prefers_dots} if rule.can_dot else {}
        config = self.canonical(config | dict(pinned))
        # Shrink the tile until its code is short and there are enough tiles. Where scalars
        # coalesce, narrow vectors cost less than a tile that shares little. Each cut halves a key
        # that is above `least`, if the tiles would fill less than one `share`th of the device.
        cuts = [(key, 1, 8) for key in ("tile_y", "tile_x") * 2]
        if gpu.coalesces_scalars and rule.has_channel_lanes and not config.get("dot"):
            cuts = [("lanes", 1, 2), ("lanes", 1, 2), ("tile_y", 2, 2), ("tile_x", 2, 2), *cuts]
        for key, least, share in cuts:
            is_idle = (
                rule.outputs < prod(self._steps(config).values()) * gpu.resident_items // share
            )
            if key not in pinned and config[key] > least and (is_idle or self.waste(config)):
                config[key] = power_of_two(config[key]) // 2 if gpu.pipes else config[key] // 2
        return self.canonical(config)

    def refusal(self, config: Settings) -> str | None:
        if (count := self._operations(self.canonical(config))) > MAX_OPERATIONS:
            return (
                f"config.unroll = {config['unroll']} with this tile makes {count} operations; "
                f"accepted: at most {MAX_OPERATIONS}"
            )
        return super().refusal(config)

    def waste(self, config: Settings) -> str | None:
        if self._operations(config) > TUNED_OPERATIONS:
            return "the tile's code is too long"
        if prod(self._steps(config).values()) > self.gpu.registers // (2 - self._rule.sums_halves):
            return "the tile does not fit the registers"
        return None

    def canonical(self, config: Settings) -> Settings:
        sizes = {"tile_y": 1, "tile_x": 1}
        for key, axis in zip(reversed(sizes), reversed(self._sliding(config)), strict=False):
            sizes[key] = max(size for size in _TILE_SIZES if size <= min(config[key], axis.longest))
        unroll = min(config["unroll"], len(self.problem.accumulation.axes))
        interior = config["interior"] and bool(self.problem.source.guards)
        dot = {"dot": False} if "dot" in config and not unroll else {}
        return config | sizes | dot | {"unroll": unroll, "interior": interior}

    def build(self, config: Settings) -> Program:
        config = self.canonical(config)
        steps = self._steps(config)
        grid = {axis: steps.get(axis, 1) for axis in self.problem.stage.axes}
        window = Window.over(grid, "int32")

        def launches(name: str, stage: Stage) -> Launches:
            kernel = KernelBuilder(config["group"], self.computation.in_half)
            stage = replace(stage, axes=self.problem.stage.axes)
            gate = None
            if self.gpu.pipes and not config.get("dot"):
                stage, gate = self._for_phones(stage, config)
            _loop_nest(kernel, stage, gate, config, grid, self._sliding(config), window)
            return (replace(kernel.launch(name), keeps_loops=self.gpu.pipes is not None),)

        repacked = self.problem.repacked(list(self._lane_steps(config)))
        order = repacked[1].axes if repacked else ()
        return with_weight_packing(self, window, launches, order)

    def _for_phones(self, stage: Stage, config: Settings) -> tuple[Stage, Access | None]:
        """Products of integers run at a quarter of the rate of floats, and each guarded load is a
        branch. So sums are made in floats, and one test skips a row of padding."""
        stage = with_float_sum(stage)
        assert stage.accumulation is not None
        tiled = {axis for axis, step in self._steps(config).items() if step > 1}
        stencil, gate = Stencil(stage, stage.accumulation, None).gated(config["unroll"], tiled)
        return stencil.stage, gate

    def _lane_steps(self, config: Settings) -> dict[Axis, int]:
        return lane_steps(self.problem.stage, config["lanes"])

    def _sliding(self, config: Settings) -> list[Axis]:
        return self.problem.sliding_axes(list(self._lane_steps(config)))

    def _steps(self, config: Settings) -> dict[Axis, int]:
        sizes = config["tile_x"], config["tile_y"]
        sliding = dict(zip(reversed(self._sliding(config)), sizes, strict=False))
        return sliding | self._lane_steps(config)

    def _operations(self, config: Settings) -> int:
        products = prod(self._steps(config).values()) * self.problem.taps(config["unroll"])
        return products // _TAPS_IN_DOT if config.get("dot") else products


def _loop_nest(
    kernel: KernelBuilder,
    whole: Stage,
    gate: Access | None,
    config: Settings,
    grid: dict[Axis, int],
    sliding: list[Axis],
    window: Window,
) -> None:
    """`grid` has the tile's size along each axis, and `sliding` the axes of y and x."""
    lane_axes = list(lane_steps(whole, config["lanes"]))
    starts, is_active = kernel.tile_per_item(grid, window)
    stage, dots = whole, partial(accumulate, sliding[-1:]) if config.get("dot") else None
    for axis in (axis for axis in sliding if not divides(grid[axis], axis.extent)):
        stage = guarded(stage, {axis: 1}, -starts[axis])

    def tiles(axis: Axis) -> Iterator[Tile]:
        if axis in sliding:
            return overlapping_or_short(kernel, axis, starts[axis], grid[axis])
        return whole_or_tail(kernel, axis, starts[axis], grid[axis])

    with kernel.when(is_active):
        for tile in nested(list(grid), tiles):
            line = in_vectors(points(tile, lane_axes), config["lanes"])
            vectors = [shifted(v, point) for v in line for point in points(tile, sliding)]
            is_split = config["interior"]
            for origin in inside_and_border(kernel, whole, tile) if is_split else [tile]:
                site = Site(kernel, origin)
                totals = reduce_tile(site, stage, vectors, config["unroll"], gate, dots)
                finish(site, stage, totals, True, sliding)
