"""The general schedule on a GPU. `builder.general` shows its loop nest."""

from math import prod

from tilewright.ir.fields import MAX_SIZE
from tilewright.schedules.analysis.extents import typical
from tilewright.schedules.builder.general import General
from tilewright.schedules.builder.site import Site
from tilewright.schedules.opencl.base import GROUP_SIZES, GpuSchedule
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.tiling import wholes_or_tails
from tilewright.schedules.opencl.weights import with_weight_copy
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings


class GpuGeneral(General, GpuSchedule):
    """Any other reduction.

    It has the keys that it has on a CPU, and one more:

    - `group`: the size of a work-group. Neighbouring work-items have neighbouring tiles.
    """

    lane_counts = (1, 2, 4, 8)

    def knobs(self) -> Knobs:
        return super().knobs() | {"group": GROUP_SIZES}

    def default(self, pinned: Pinned) -> Settings:
        """A work-item has the four lanes of one load, unless that would leave the device idle."""
        lanes, results = 4, typical(prod(a.extent for a in self.axes), MAX_SIZE)
        while lanes > 1 and results < lanes * self.gpu.resident_items:
            lanes //= 2
        config = {"axis": self.default_axis(pinned), "lanes": lanes, "group": self.gpu.usual_group}
        return self.canonical(config)

    def build(self, config: Settings) -> Program:
        axes, lanes = self.axes, self.canonical(config)["lanes"]
        along, kernel = axes[config["axis"]], KernelBuilder(config["group"])
        steps = {axis: 1 for axis in axes if axis is not along} | {along: lanes}
        window = Window.over({axis: steps[axis] for axis in axes}, "int32")
        starts, is_active = kernel.tile_per_item(steps, window)
        with kernel.when(is_active):
            for origin in wholes_or_tails(kernel, starts, steps):
                self.compute_tile(Site(kernel, origin), along, {})
        return with_weight_copy(self, Program(window, (kernel.launch("run"),)))
