"""The general schedule on a CPU. `builder.general` shows its loop nest."""

from collections.abc import Mapping, Sequence

from tvm import ir

from tilewright.schedules.analysis import Axis, Term
from tilewright.schedules.analysis.loops import independent_parts
from tilewright.schedules.builder.epilogue import value_at
from tilewright.schedules.builder.general import General
from tilewright.schedules.builder.integers import power_of_two
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Origin, interior, tiles
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.cpu.movement import copying_program
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Pinned, Settings

_CHAINS = 4
"""Registers of accumulators that hide an addition's latency, and leave room for the formula."""


class CpuGeneral(General, CpuSchedule):
    """Any other reduction, as in a user's operator.

    Each lane computes one result, and takes the reduction's points in the definition's order.

    - `axis`: the output's axis that vectors run along, counted after axes are merged and those of
      extent 1 dropped. The rule picks the one with the fewest loads.
    - `lanes`: results in a tile.
    """

    lane_counts = (1, 2, 4, 8, 16, 32)

    def default(self, pinned: Pinned) -> Settings:
        accumulators = power_of_two(
            max([1, *(len(loop.accumulators) for loop in self.stage.loops)])
        )
        register = self.backend.max_lanes("float32")
        lanes = min(register * max(_CHAINS // accumulators, 1), self.lane_counts[-1])
        return self.canonical({"axis": self.default_axis(pinned), "lanes": lanes})

    def build(self, config: Settings) -> Program:
        axes, backend, lanes = self.axes, self.backend, self.canonical(config)["lanes"]
        along, stage, ib = axes[config["axis"]], self.stage, IRBuilder(backend)
        window = Window.over({a: lanes if a is along else 1 for a in axes}, backend.index_dtype)
        every = [*axes, *(axis for loop in stage.loops for axis in loop.axes)]

        def nest(origin: Origin, inner: Sequence[Axis], known: Mapping[Term, ir.Expr]) -> None:
            site, shared = Site(ib, origin), dict(known)
            for part in independent_parts(stage.value, inner):
                if part not in shared and part.dtype != "bool" and part.leaves("loop"):
                    value = value_at(site, part, [{}], known=shared)
                    shared[part] = ib.bind(backend.cast(value, backend.arithmetic_type(part.dtype)))
            axis, *others = inner
            if others:
                for tile in tiles(ib, axis, 1, window.span(axis)):
                    nest({**origin, axis: tile}, others, shared)
                return
            cuts = interior(axis, lanes, stage.accesses(), every)
            for tile in tiles(ib, axis, lanes, window.span(axis), cuts):
                self.compute_tile(site.at({axis: tile}), axis, shared)

        nest({}, [*(axis for axis in axes if axis is not along), along], {})
        run, weights = ib.function("run"), self.computation.weights
        return (
            copying_program(weights, backend, window, run) if weights else Program(window, (run,))
        )
