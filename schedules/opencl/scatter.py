"""The `scatter` schedule on a GPU, which gives what taking the updates in order would.

```text
copy the input, as `movement` does
parallel for tile in the axes along which updates cannot meet:
    for each update of the tile, in order:
        if its index is inside:  output[index, tile] = update(output[index, tile], updates[tile])
```

With `claims`, for updates that replace, every tile of every update has a work-item:

```text
parallel for update, tile:  owner[index, tile] = 0
parallel for update, tile:  atomic_max(owner[index, tile], update)
parallel for update, tile:  if owner[index, tile] == update:  output[index, tile] = updates[tile]
```
"""

from collections.abc import Iterator, Sequence
from math import prod

from tvm import tirx

from tilewright.schedules.analysis import Axis
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.loops import loop_nest
from tilewright.schedules.builder.scatter import (
    ScatterSchedule,
    update_tile,
    vector_axis,
    whole_run,
)
from tilewright.schedules.builder.site import Site
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.movement import GpuMovement
from tilewright.schedules.opencl.scratch import Scratch
from tilewright.schedules.opencl.tiling import wholes_or_tails
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import SWITCH, Knobs, Pinned, Settings

# An update waits for memory about a tenth as long as a launch takes, and claims add two launches.
_MOST_IN_TURN = 32


class GpuScatter(ScatterSchedule, GpuMovement):
    """Updates to a copy.

    It has the keys of `movement`, for the copy, and one more:

    - `claims`: whether updates that replace run in parallel, after claiming their elements.
    """

    @property
    def _colliding(self) -> list[Axis]:
        """The axes along which two updates may meet in one element, as only data places them."""
        return [axis for axis in self.updates.axes if not self.updates.output.reach(axis)]

    @property
    def _can_claim(self) -> bool:
        return bool(self._colliding) and not self.updates.value.leaves("total")

    def knobs(self) -> Knobs:
        return super().knobs() | {"claims": SWITCH if self._can_claim else (False,)}

    def default(self, pinned: Pinned) -> Settings:
        turns = prod(axis.range[1] + 1 for axis in self._colliding)
        others = prod(a.range[1] + 1 for a in self.updates.axes if a not in self._colliding)
        is_slow = turns > _MOST_IN_TURN and others < self.gpu.resident_items
        return super().default(pinned) | {"claims": self._can_claim and is_slow}

    def build(self, config: Settings) -> Program:
        scratch = Scratch()
        updates = [*self._by_claims(config, scratch)] if config["claims"] else self._in_turn(config)
        run = *whole_run(super().build(config)), *updates
        return Program(Window.over({}, "int32"), run, scratch_bytes=scratch.size_bytes)

    def _sites(self, kernel: KernelBuilder, serial: Sequence[Axis]) -> Iterator[Site]:
        """A work-item's updates that are inside the output."""
        stage, along = self.updates, vector_axis(self.updates)
        steps = {a: self._most_lanes if a is along else 1 for a in stage.axes if a not in serial}
        starts, is_active = kernel.tile_per_item(steps, Window("int32"))
        with kernel.when(is_active):
            for outer in wholes_or_tails(kernel, starts, steps):
                for inner in loop_nest(kernel, serial):
                    site = Site(kernel, {**outer, **inner})
                    with kernel.when(site.condition(stage.output)):
                        yield site

    def _in_turn(self, config: Settings) -> list[Function]:
        kernel = KernelBuilder(config["group"])
        for site in self._sites(kernel, self._colliding):
            update_tile(site, self.updates, self._most_lanes)
        return [kernel.launch("run")]

    def _by_claims(self, config: Settings, scratch: Scratch) -> Iterator[Function]:
        """A tile's owner lies at the place that its first element has in a dense output."""
        stage, numbering = self.updates, ordinal(self._colliding)
        assert stage.dense_output is not None
        dense, size = stage.dense_output
        owners = scratch.region("int32", size)
        for name in "clear", "claim", "run":
            kernel = KernelBuilder(config["group"])
            for site in self._sites(kernel, ()):
                element = site.element(dense, {})
                assert element is not None
                place = kernel.bind(element.row.base + element.column)
                number = kernel.index(
                    sum(site.origin[a].start * numbering[a] for a in self._colliding)
                )
                if name == "clear":
                    kernel.store(owners, place + owners.offset, kernel.index(0))
                elif name == "claim":
                    address = kernel.address(owners, place)
                    kernel.emit(
                        tirx.Evaluate(tirx.call_extern("int32", "atomic_max", address, number))
                    )
                else:
                    with kernel.when(
                        tirx.EQ(kernel.load(owners, place + owners.offset, 1), number)
                    ):
                        update_tile(site, stage, self._most_lanes)
            yield kernel.launch(name)
