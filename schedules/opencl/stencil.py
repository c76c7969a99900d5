"""Depthwise convolution, pooling and direct convolution on a GPU: a tile for each work-item."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod
from typing import Any

from tilewright.schedules.analysis import Axis, Computation
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.stencil import Stencil
from tilewright.schedules.opencl.base import GROUP_SIZES, GpuSchedule
from tilewright.schedules.opencl.kernel import Kernel
from tilewright.schedules.opencl.movement import copy_function, copying_program
from tilewright.schedules.opencl.tiling import guarded, inside_and_border, overlapping, shapes
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import SWITCH, Knobs, Settings
from tilewright.schedules.tiles.epilogue import finish
from tilewright.schedules.tiles.loops import Tile, nested
from tilewright.schedules.tiles.patch import points
from tilewright.schedules.tiles.site import Site
from tilewright.schedules.tiles.stencil import reduce_tile
from tilewright.schedules.tiles.vectors import in_vectors, lane_steps, shifted
from tilewright.targets import Target

# Scalar multiply-adds in one copy of a tile's code.
TUNED_OPERATIONS = 1000
MAX_OPERATIONS = 8000


class GpuStencil(GpuSchedule):
    name = "stencil"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        stencil = Stencil.of(computation)
        assert stencil is not None
        self._stencil = stencil

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        matrices = Contraction.of(computation)
        is_gemm = matrices is not None and not matrices.taps and not matrices.lhs.access.guards
        is_deep = matrices is not None and matrices.k > 1 and matrices.n > 1
        return Stencil.of(computation) is not None and not (is_gemm and is_deep)

    def knobs(self) -> Knobs:
        return {
            "tile_y": (1, 2, 3, 4, 7, 8),
            "tile_x": (1, 2, 3, 4, 7, 8),
            "lanes": (1, 2, 4, 8, 16),
            "unroll": (0, 1, 2, 3),
            "interior": SWITCH,
            "group": GROUP_SIZES,
        }

    def default(self, pinned: Mapping[str, Any]) -> Settings:
        unroll = max(count for count in self.knobs()["unroll"] if self._stencil.taps(count) <= 27)
        config = {"tile_y": 2, "tile_x": 2, "lanes": 4, "unroll": unroll, "interior": True}
        return self.canonical(config | {"group": self.gpu.usual_group} | dict(pinned))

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
            sizes[key] = max(
                size for size in self.knobs()[key] if size <= min(config[key], axis.extent)
            )
        unroll = min(config["unroll"], len(self._stencil.reduction.axes))
        interior = config["interior"] and bool(self._stencil.source.guards)
        return config | sizes | {"unroll": unroll, "interior": interior}

    def build(self, config: Settings) -> Program:
        config = self.canonical(config)
        steps = self._steps(config)
        grid = {axis: steps.get(axis, 1) for axis in self._stencil.stage.axes}
        window = Window.over(grid, "int32")
        in_place = self._function("run", self._stencil, config, grid, window)
        program = copying_program(self.computation, window, [in_place])
        if repacked := self._stencil.repacked(list(self._lane_steps(config))):
            run = self._function("packed", repacked[0], config, grid, window)
            return replace(program, run=(run,), pack=(copy_function(repacked[1]),))
        return program

    def _function(
        self, name: str, stencil: Stencil, config: Settings, grid: dict[Axis, int], window: Window
    ) -> Function:
        kernel, sliding = Kernel(config["group"]), self._sliding(config)
        starts, is_wanted = kernel.spread(grid, window, kernel.group_size, kernel.item())
        moved = [({a: 1}, -starts[a]) for a in sliding if a.extent % grid[a]]

        def tiles(axis: Axis) -> Iterator[Tile]:
            if axis in sliding:
                return iter([overlapping(kernel, axis, starts[axis], grid[axis])])
            return shapes(kernel, axis, starts[axis], grid[axis])

        stage = guarded(stencil.stage, moved)
        with kernel.when(is_wanted):
            for tile in nested(list(grid), tiles):
                line = in_vectors(points(tile, list(self._lane_steps(config))), config["lanes"])
                vectors = [shifted(v, point) for v in line for point in points(tile, sliding)]
                is_split = config["interior"]
                for origin in (
                    inside_and_border(kernel, stencil.stage, tile) if is_split else [tile]
                ):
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
