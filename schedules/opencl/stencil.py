"""Depthwise convolution, pooling and direct convolution on a GPU: a tile for each work-item."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod
from typing import Any

from tilewright.schedules.analysis import Axis, Computation, Stage
from tilewright.schedules.analysis.stencil import Stencil
from tilewright.schedules.opencl.base import GROUP_SIZES, GpuSchedule
from tilewright.schedules.opencl.kernel import Kernel
from tilewright.schedules.opencl.tiling import guarded, inside_and_border, overlapping, shapes
from tilewright.schedules.opencl.weights import Launches, weighted_program
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import SWITCH, Knobs, Settings
from tilewright.schedules.tiles.epilogue import finish
from tilewright.schedules.tiles.integers import itemsize
from tilewright.schedules.tiles.loops import Tile, nested
from tilewright.schedules.tiles.patch import Patch, points
from tilewright.schedules.tiles.site import Site
from tilewright.schedules.tiles.stencil import reduce_tile
from tilewright.schedules.tiles.vectors import in_vectors, lane_steps, shifted
from tilewright.targets import Target

# Scalar multiply-adds in one copy of a tile's code.
TUNED_OPERATIONS = 1200
MAX_OPERATIONS = 8000

_SIDES, _UNROLLS = (1, 2, 3, 4, 7, 8), (0, 1, 2, 3)


class GpuStencil(GpuSchedule):
    """A work-item has `tile_y` by `tile_x` vectors of `lanes`, in work-groups of `group`.

    The window's innermost `unroll` axes are straight code. With `interior`, tiles away from the
    border take a branch that has no tests.
    """

    name = "stencil"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        stencil = Stencil.of(computation)
        assert stencil is not None
        # Where neighbouring work-items' scalars are joined into one access, lanes can be filters
        # in NCHW too. On an H100 that was up to 4 times faster.
        self._is_desktop = self.gpu.has_fast_local_memory
        self._stencil = stencil.with_filters_last() if self._is_desktop else stencil

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        return Stencil.of(computation) is not None

    def knobs(self) -> Knobs:
        return {
            "tile_y": _SIDES,
            "tile_x": _SIDES,
            "lanes": (1, 2, 4, 8, 16),
            "unroll": _UNROLLS,
            "interior": SWITCH,
            "group": GROUP_SIZES,
        }

    def default(self, pinned: Mapping[str, Any]) -> Settings:
        stencil, gpu = self._stencil, self.gpu
        room = 49 if self._is_desktop else 27  # taps: a window of 7 by 7, or 3 by 3 by 3
        unroll = max(count for count in _UNROLLS if stencil.taps(count) <= room)
        tile_y, tile_x, lanes = self._usual_tile()
        config: Settings = {
            "tile_y": tile_y,
            "tile_x": tile_x,
            "lanes": lanes
            if self._has_scattered_filters()
            else self.store_lanes(stencil.stage, lanes),
        }
        config |= {"unroll": unroll, "interior": True, "group": gpu.usual_group}
        config = self.canonical(config | dict(pinned))
        # Shrink the tile until its code is short and there are enough tiles. With a fast first
        # cache, narrow vectors cost less than a tile that shares little.
        outputs = prod(a.extent for a in stencil.stage.axes if isinstance(a.extent, int))
        cuts = [(key, 1, 8) for key in ("tile_y", "tile_x") * 2]
        if self._is_desktop and not (self._slides_along_lanes() or self._has_many_filters()):
            cuts = [("lanes", 1, 2), ("lanes", 1, 2), ("tile_y", 2, 2), ("tile_x", 2, 2), *cuts]
        for key, least, share in cuts:
            is_idle = outputs < prod(self._steps(config).values()) * gpu.resident_items // share
            if key not in pinned and config[key] > least and (is_idle or self.waste(config)):
                config[key] //= 2
        # A warp with both kinds of tile runs both kinds of code. On an H100, whose loads can be
        # conditional at no cost, that lost 2% to 20% on every shape.
        interior = not (self._is_desktop or self._slides_along_lanes())
        return self.canonical(config | {"interior": interior} | dict(pinned))

    def _usual_tile(self) -> tuple[int, int, int]:
        """Rows, columns and lanes. The choices for a desktop GPU were measured on an H100."""
        stencil = self._stencil
        if self._slides_along_lanes():
            return (1, 4, 1) if self.gpu.needs_alignment else (1, 2, 4)
        if not self._is_desktop:
            return 2, 2, 4
        if self._has_many_filters():
            return (2, 2, 8) if self._has_scattered_filters() else (2, 4, 4)
        # Weights and scales that cost more than the input are best shared among many pixels.
        if stencil.taps() > 9 or (stencil.weights and stencil.reduction.dtype == "int32"):
            return 4, 4, 2 if stencil.taps() <= 36 else 1
        is_shared = self._reuse() > 2
        by_size = {4: (4, 2, 2) if is_shared else (1, 1, 4), 2: (4, 2, 2)}
        return by_size.get(itemsize(stencil.source.memory.dtype), (2, 2 + 2 * is_shared, 4))

    def _has_many_filters(self) -> bool:
        """Whether the lanes are filters, which share each input."""
        last = self._stencil.stage.axes[-1:]
        return bool(last) and last[0] not in self._stencil.source.axes() and last[0].range[1] >= 7

    def _has_scattered_filters(self) -> bool:
        stage = self._stencil.stage
        return self._has_many_filters() and stage.output.step(stage.axes[-1]) != 1

    def _slides_along_lanes(self) -> bool:
        """As in NCHW, where neighbouring outputs have overlapping windows."""
        source, axes = self._stencil.source, self._stencil.stage.axes
        weighted = self._stencil.weights.axes() if self._stencil.weights else set()
        if not axes or axes[-1] in weighted:
            return False
        span = (source.step(axes[-1]) or 0) * (axes[-1].range[1] + 1)
        return any(0 < (source.step(tap) or 0) < span for tap in self._stencil.reduction.axes)

    def _reuse(self) -> float:
        """How many times a tile of 4 by 4 uses each input."""
        stencil, sliding = self._stencil, self._sliding({"lanes": 1})
        origin = {axis: Tile(0, 4) for axis in sliding}
        origin |= {axis: Tile(0, axis.extent) for axis in stencil.reduction.axes}
        patch = Patch(replace(stencil.source, guards=()), origin, "int32")
        uses = [patch.element(point) for point in points(origin, list(origin))]
        return len(uses) / len(set(uses))

    def group_size(self, config: Settings) -> int:
        return config["group"]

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
        if prod(self._steps(config).values()) > self.gpu.registers // 2:
            return "the tile does not fit the registers"
        return None

    def canonical(self, config: Settings) -> Settings:
        sizes = {"tile_y": 1, "tile_x": 1}
        for key, axis in zip(reversed(sizes), reversed(self._sliding(config)), strict=False):
            sizes[key] = max(size for size in _SIDES if size <= min(config[key], axis.extent))
        unroll = min(config["unroll"], len(self._stencil.reduction.axes))
        interior = config["interior"] and bool(self._stencil.source.guards)
        return config | sizes | {"unroll": unroll, "interior": interior}

    def build(self, config: Settings) -> Program:
        config = self.canonical(config)
        steps = self._steps(config)
        grid = {axis: steps.get(axis, 1) for axis in self._stencil.stage.axes}
        window = Window.over(grid, "int32")

        def launches(name: str, stage: Stage) -> Launches:
            stage = replace(stage, axes=self._stencil.stage.axes)
            return (self._function(name, stage, config, grid, window),)

        repacked = self._stencil.repacked(list(self._lane_steps(config)))
        order = repacked[1].axes if repacked else ()
        return weighted_program(self.computation, window, launches, order)

    def _function(
        self, name: str, whole: Stage, config: Settings, grid: dict[Axis, int], window: Window
    ) -> Function:
        kernel, sliding = Kernel(config["group"]), self._sliding(config)
        starts, is_wanted = kernel.spread(grid, window, kernel.group_size, kernel.item())
        stage = whole
        for axis in (axis for axis in sliding if axis.extent % grid[axis]):
            stage = guarded(stage, {axis: 1}, -starts[axis])

        def tiles(axis: Axis) -> Iterator[Tile]:
            if axis in sliding:
                return iter([overlapping(kernel, axis, starts[axis], grid[axis])])
            return shapes(kernel, axis, starts[axis], grid[axis])

        with kernel.when(is_wanted):
            for tile in nested(list(grid), tiles):
                line = in_vectors(points(tile, list(self._lane_steps(config))), config["lanes"])
                vectors = [shifted(v, point) for v in line for point in points(tile, sliding)]
                is_split = config["interior"]
                for origin in inside_and_border(kernel, whole, tile) if is_split else [tile]:
                    site = Site(kernel, origin)
                    totals = reduce_tile(site, stage, vectors, config["unroll"])
                    finish(site, stage, totals, True, sliding)
        return kernel.launch(name)

    def _lane_steps(self, config: Settings) -> dict[Axis, int]:
        return lane_steps(self._stencil.stage, config["lanes"])

    def _sliding(self, config: Settings) -> list[Axis]:
        return self._stencil.sliding_axes(list(self._lane_steps(config)))

    def _steps(self, config: Settings) -> dict[Axis, int]:
        sizes = config["tile_x"], config["tile_y"]
        sliding = dict(zip(reversed(self._sliding(config)), sizes, strict=False))
        return sliding | self._lane_steps(config)

    def _operations(self, config: Settings) -> int:
        return prod(self._steps(config).values()) * self._stencil.taps(config["unroll"])
