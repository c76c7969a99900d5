"""The `reduction` schedule, for windows that are long runs of memory, as in global NCHW pooling.

```text
for each tile of `outputs` windows:
    for the taps, a vector at a time:       # vectors lie along the window
        for each window:  acc[window] = op(acc[window], input[window, taps])
    output = epilogue(each accumulator's lanes reduced to one)
```
"""

from functools import partial

from tilewright.schedules.analysis import Accumulation, Computation
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.integers import power_of_two
from tilewright.schedules.builder.ir_builder import IRBuilder, values_of
from tilewright.schedules.builder.patch import points
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.stencil import as_operand, combine, reduction_loops
from tilewright.schedules.builder.transfer import MAX_STRIDE, Reader
from tilewright.schedules.builder.vectors import reduce_lanes
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.cpu.movement import loops_over
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings


class CpuReduction(CpuSchedule[Accumulation]):
    """Long windows with few outputs, such as a global pool.

    - `outputs`: windows that are summed side by side, with vectors along each window.
    """

    name = "reduction"

    @staticmethod
    def match(computation: Computation) -> Accumulation | None:
        accumulation = computation.stages[0].accumulation
        if accumulation is None or computation.weights or not accumulation.axes:
            return None
        source, along = accumulation.factors[0].access, accumulation.axes[-1]
        is_run = not source.guards and source.step(along) == 1 and along.longest > MAX_STRIDE
        return accumulation if is_run else None

    def is_preferred(self) -> bool:
        """Where neighbouring windows start too far apart for a vector to span them."""
        stage = self.computation.stages[0]
        steps = [stage.accesses()[-1].step(axis) for axis in stage.axes[-1:]]
        return not any(step and step <= MAX_STRIDE for step in steps)

    def knobs(self) -> Knobs:
        return {"outputs": (1, 2, 4, 8)}

    def default(self, pinned: Pinned) -> Settings:
        """Enough accumulators to hide the latency of an addition."""
        return {"outputs": 8 if self.cpu.registers > 16 else 4}

    def build(self, config: Settings) -> Program:
        accumulation, backend = self.problem, self.backend
        stage, ib = self.computation.stages[0], IRBuilder(backend)
        factor, along = accumulation.factors[0], accumulation.axes[-1]
        dtype = backend.arithmetic_type(accumulation.dtype)
        lanes = backend.max_lanes("int16" if dtype == "int32" else dtype)
        lanes = min(lanes, power_of_two(along.longest))
        neutral = factor.zero_point if accumulation.kind == "sum" else accumulation.neutral
        steps = {axis: config["outputs"] if axis is stage.axes[-1] else 1 for axis in stage.axes}
        window = Window.over(steps, backend.index_dtype)
        for origin in loops_over(ib, stage, stage.axes, steps, window):
            outputs = points(origin, stage.axes[-1:])
            accumulators = ib.accumulators(len(outputs), dtype, lanes, accumulation.neutral)
            for taps, partials in reduction_loops(
                ib, accumulation, accumulation.axes, lanes, accumulators
            ):
                site, run = Site(ib, {**origin, **taps}), points(taps, [along])
                convert = partial(as_operand, ib, accumulation, factor)
                reader = Reader(ib, factor.access.memory.dtype, neutral, convert)
                for output, acc in zip(outputs, partials, strict=True):
                    elements = site.elements(factor.access, [{**output, **tap} for tap in run])
                    value = reader.vector(elements + [None] * (lanes - len(run)))
                    factors = [value] * len(accumulation.factors)
                    acc.set(combine(ib, accumulation.op, dtype, factors, acc.get()))
            results = ib.pick(reduce_lanes(ib, values_of(accumulators), accumulation.op))
            finish(Site(ib, origin), stage, [(outputs, results)], starts_from_bias=False)
        return Program(window, run=(ib.function("run"),))
