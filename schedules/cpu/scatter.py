"""The `scatter` schedule on a CPU.

```text
copy the input, as `movement` does
for each update, in order, by tiles along a slice:
    if its index is inside:  output[index, tile] = update(output[index, tile], updates[tile])
```
"""

from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import loop_nest
from tilewright.schedules.builder.scatter import (
    ScatterSchedule,
    update_tile,
    vector_axis,
    whole_run,
)
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.backend import backend_of
from tilewright.schedules.cpu.movement import CpuMovement
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Settings

_VECTORS = 4  # in a tile, which hides the loop's overhead


class CpuScatter(ScatterSchedule, CpuMovement):
    """Updates to a copy, in order.

    Its keys are those of `movement`, for the copy.
    """

    def build(self, config: Settings) -> Program:
        stage, ib = self.updates, IRBuilder(backend_of(self.target.cpu))
        along, lanes = vector_axis(stage), ib.backend.max_lanes(stage.output.memory.dtype)
        for origin in loop_nest(ib, [axis for axis in stage.axes if axis is not along]):
            site = Site(ib, origin)
            with ib.when(site.condition(stage.output)):
                for tile in loop_nest(ib, [along], {along: _VECTORS * lanes}) if along else [{}]:
                    update_tile(site.at(tile), stage, lanes)
        run = *whole_run(super().build(config)), ib.function("run")
        return Program(Window.over({}, ib.backend.index_dtype), run)
