"""The `scatter` schedule on a CPU.

```text
copy the input, as `movement` does
for each update, in order, by tiles along a slice:
    if its index is inside:  output[index, tile] = update(output[index, tile], updates[tile])
```
"""

from tilewright.schedules.analysis import Computation
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import loop_nest
from tilewright.schedules.builder.scatter import (
    is_scatter,
    update_tile,
    vector_axis,
    whole_run,
    without_updates,
)
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.movement import CpuMovement
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Settings
from tilewright.targets import Target

_VECTORS = 4  # in a tile, which hides the loop's overhead


class CpuScatter(CpuMovement):
    """Updates to a copy, in order.

    Its keys are those of `movement`, for the copy.
    """

    name = "scatter"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(without_updates(computation), target)
        self._updates = computation.stages[-1]

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        return is_scatter(computation)

    def build(self, config: Settings) -> Program:
        stage, ib = self._updates, IRBuilder(self.backend)
        along, lanes = vector_axis(stage), ib.backend.max_lanes(stage.output.memory.dtype)
        for origin in loop_nest(ib, [axis for axis in stage.axes if axis is not along]):
            site = Site(ib, origin)
            with ib.when(site.condition(stage.output)):
                for tile in loop_nest(ib, [along], {along: _VECTORS * lanes}) if along else [{}]:
                    update_tile(site.at(tile), stage, lanes)
        run = *whole_run(super().build(config)), ib.function("run")
        return Program(Window.over({}, ib.backend.index_dtype), run)
