"""The general schedule, for reductions that no other is made for. Each lane has one result.

```text
for each point of the other axes:                 # on a GPU, a work-item for each tile
    shared = the loops that later axes leave as they are
    for tile in axis by lanes:
        acc[lanes] = initial                      # for each reduction, nested as the TE nests them
        for k in the reduction's axes:
            acc[lanes] = combine(acc, source[tile, k]) where its condition holds
        output[tile] = value(acc, shared)
```

A reduction takes its points in the definition's order, so its combiner need not be associative.
"""

from collections.abc import Mapping

from tvm import ir

from tilewright.schedules.analysis import Access, Axis, Computation, Stage, Term
from tilewright.schedules.builder.epilogue import value_at
from tilewright.schedules.builder.integers import power_of_two
from tilewright.schedules.builder.patch import Point
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import MAX_STRIDE, scatter
from tilewright.schedules.schedule import Knobs, Pinned, Schedule, Settings

_REGISTER_LANES = 4
"""Of float32, in NEON's registers and in a work-item's widest load."""


class General(Schedule):
    """Vectors of `lanes` results run along the store's axis number `axis`."""

    name = "general"
    takes_any_weights = True
    lane_counts: tuple[int, ...]

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        """Also where weights are named that no other schedule can pack. It only copies them."""
        stage, *others = computation.stages
        has_other_weights = computation.weights is not None and stage.accumulation is None
        return not others and (bool(stage.loops) or has_other_weights)

    @property
    def stage(self) -> Stage:
        return self.computation.stages[0]

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.stage.axes or (Axis("all", 1),)

    def knobs(self) -> Knobs:
        return {"axis": tuple(range(len(self.axes))), "lanes": self.lane_counts}

    def default_axis(self, pinned: Pinned) -> int:
        """The innermost of those with the fewest loads for a result."""
        numbers = reversed(range(len(self.axes)))
        return pinned.get("axis", min(numbers, key=lambda i: _cost(self.stage, self.axes[i])))

    def canonical(self, config: Settings) -> Settings:
        longest = power_of_two(self.axes[config["axis"]].longest)
        return config | {"lanes": min(config["lanes"], longest)}

    def compute_tile(self, site: Site, axis: Axis, known: Mapping[Term, ir.Expr]) -> None:
        """Spare lanes repeat the last point, so all that they read is valid."""
        size = site.origin[axis].size
        points: list[Point] = [{axis: min(i, size - 1)} for i in range(power_of_two(size))]
        value = value_at(site, self.stage.value, points, known=known)
        scatter(site.ib, site.elements(self.stage.output, points[:size]), value)


def _cost(stage: Stage, axis: Axis) -> float:
    """Loads and combinations for one result, with vectors along an axis."""
    lanes = min(axis.range[1] + 1, _REGISTER_LANES)
    reduced = {own for loop in stage.loops for own in loop.axes}

    def loads(read: Access) -> float:
        step = read.step(axis)
        if step is None or abs(step) > MAX_STRIDE:
            return lanes
        # Borders load lane by lane, and are taken to be half of the tiles.
        return (1 + lanes) / 2 if axis in read.guarded_axes() else max(abs(step), 1)

    return (1 + sum(loads(read) for read in stage.reads if read.axes() & reduced)) / lanes
