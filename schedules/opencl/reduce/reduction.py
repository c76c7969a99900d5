"""The `reduction` schedule: large windows with few outputs, as in global pooling.

```text
parallel for outputs by `outputs` vectors, split in split_k:   # a work-group
    parallel for vector in those, slice in slices:             # a work-item
        acc = identity
        for tap in the window:                                 # slices and splits go round-robin
            acc = op(acc, input[vector, tap])
        reduce the slices' acc                                 # through local memory
        if slice == 0:  output[vector] = epilogue(acc)         # or partial[split, vector] = acc
```

With split-K, a second launch of the same nest reduces the partial results.
"""

from dataclasses import replace
from math import prod

from tilewright.artifact.dtypes import is_float
from tilewright.schedules.analysis import Axis, Computation, Factor, Stage
from tilewright.schedules.analysis.extents import divides, typical
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.formula import widened
from tilewright.schedules.builder.integers import ceil_divide, power_of_two
from tilewright.schedules.builder.ir_builder import Register
from tilewright.schedules.builder.patch import points
from tilewright.schedules.builder.site import Lanes, Site
from tilewright.schedules.builder.stencil import reduction_loops
from tilewright.schedules.builder.vectors import shifted
from tilewright.schedules.opencl.backend import WORD
from tilewright.schedules.opencl.base import COUNTS, GpuSchedule
from tilewright.schedules.opencl.fused_axis import FusedAxis
from tilewright.schedules.opencl.gemm.accumulators import LANES
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.reduce.slices import Slices
from tilewright.schedules.opencl.scratch import Scratch
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings
from tilewright.targets import Target


class GpuReduction(GpuSchedule):
    """Large pooling windows.

    - `outputs`, `slices`: output vectors in a work-group, and work-items that share each.
    - `split_k`: work-groups that share each window. A second launch combines their results from the
      workspace.
    """

    name = "reduction"
    group_keys = "outputs", "slices"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        self._nest = nest = _ReductionNest(computation.stages[0])
        outputs = prod(typical(axis.extent, 1) for axis in nest.stage.axes)
        self._vectors = max(outputs // nest.lanes.vector_width(LANES), 1)
        self._length = typical(nest.taps.extent)

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        accumulation = computation.stages[0].accumulation
        return accumulation is not None and computation.weights is None and bool(accumulation.axes)

    def is_preferred(self) -> bool:
        nest = self._nest
        is_scattered = not nest.lanes.is_contiguous and not nest.source.guards
        is_idle = self._vectors < self.gpu.resident_items // 2
        is_whole = not any(nest.source.step(a) == 1 for a in nest.stage.axes)
        is_large = self._length >= self.gpu.thresholds.min_shared_taps
        return is_large and (is_idle or (is_scattered and is_whole))

    def knobs(self) -> Knobs:
        return {"outputs": COUNTS[:-1], "slices": COUNTS[1:], "split_k": (*COUNTS, 512)}

    def default(self, pinned: Pinned) -> Settings:
        """As many slices as keep the device busy, or read whole cache lines, with 4 taps each."""
        taps, wanted = self._nest.taps, ceil_divide(2 * self.gpu.resident_items, self._vectors)
        wanted = max(wanted, min(self._length // 16, self.gpu.warp_size) * taps.is_contiguous)
        # One work-item reduces the slices serially, so only a very long window has more than 64.
        most = min(self._length // 4, max(self._length // 256, 64))
        slices, size = power_of_two(max(min(wanted, most), 2)), 2 * self.gpu.usual_group
        is_split = wanted >= 4 * size and self._length >= self.gpu.thresholds.launch_taps * size
        if is_split and not taps.is_contiguous:
            slices = size // min(power_of_two(self._vectors), self.vectors_per_line)
        slices = pinned.get("slices", min(slices, max(size // pinned.get("outputs", 1), 2)))
        split = min(power_of_two(ceil_divide(min(wanted, self._length // 8), slices)), 512)
        return {
            "outputs": max(size // slices, 1),
            "slices": slices,
            "split_k": split if is_split else 1,
        }

    def local_bytes(self, config: Settings) -> int:
        return WORD * Slices(config["slices"], config["outputs"]).elements(LANES)

    def waste(self, config: Settings) -> str | None:
        sharers = config["slices"] * config["split_k"]
        if sharers >= 2 * self._length:
            return "most slices of the window are empty"
        if config["split_k"] > 1 and sharers * self._vectors > 16 * self.gpu.resident_items:
            return "the device is busy without splitting the window"
        is_small = self.group_size(config) < self.gpu.warp_size // 2
        return "the work-group is too small to fill a warp" if is_small else None

    def build(self, config: Settings) -> Program:
        nest, stage, split = self._nest, self._nest.stage, Axis("split", config["split_k"])
        steps = dict.fromkeys(stage.axes, 1) | {nest.lanes.inner: nest.lanes.vector_width(LANES)}
        window, scratch = Window.over(steps, "int32"), Scratch()
        if split.extent == 1:
            return Program(window, run=(nest.launch("run", config, stage, split, steps, window),))
        parts = scratch.partial_results(nest.dtype, (split, *stage.axes))
        over_splits = replace(nest.accumulation, axes=(split,), factors=(Factor(parts.output),))
        whole = replace(stage, accumulation=over_splits)
        second = self.for_stage(whole).default({})
        run = (
            nest.launch("run", config, parts, split, steps, window),
            _ReductionNest(whole).launch("finish", second, whole, Axis("none", 1), steps, window),
        )
        return Program(window, run, scratch_bytes=scratch.size_bytes)


class _ReductionNest:
    def __init__(self, stage: Stage) -> None:
        assert stage.accumulation is not None
        self.stage, self.accumulation = stage, stage.accumulation
        self.source = stage.accumulation.factors[0].access
        self.dtype = "float32" if is_float(stage.accumulation.dtype) else "int32"
        self.taps = FusedAxis(stage.accumulation.axes, [self.source])
        self.lanes = FusedAxis(stage.axes[-1:] or [Axis("all", 1)], [self.source])

    def launch(
        self,
        name: str,
        config: Settings,
        stage: Stage,
        split: Axis,
        steps: dict[Axis, int],
        window: Window,
    ) -> Function:
        """Stores each split's result through `stage`."""
        accumulation, inner, steps = self.accumulation, self.lanes.inner, {split: 1} | steps
        slices = Slices(config["slices"], config["outputs"])
        kernel, count = KernelBuilder(slices.group_size), steps.get(inner, 1)
        share = slices.spread(kernel, steps, window, self.taps.is_contiguous)
        origin, lanes = share.origin, [{inner: i} for i in range(count)]

        total = kernel.accumulator(self.dtype, count, accumulation.neutral)
        width, taps = self.taps.vector_width(LANES) if count == 1 else 1, self.taps.extent
        sharers = slices.count * split.extent
        sharer = origin[split].start * slices.count + share.slice_id
        own = Axis("iteration", ceil_divide(taps, sharers * width) * width)
        with kernel.when(share.is_active):
            for iteration, (part,) in reduction_loops(kernel, accumulation, [own], width, [total]):
                tap = kernel.bind(iteration[own].start * sharers + sharer * width)
                with kernel.when(divides(sharers * width, taps) or tap < taps):
                    site = Site(kernel, {**origin, **self.taps.origin(kernel, tap, width)})
                    self._add_taps(kernel, site, lanes, part)
        memory = kernel.allocate(self.dtype, slices.elements(count), "shared")
        slices.reduce(kernel, [[total]], accumulation.op, memory, (share.slice_id, share.place))
        with kernel.when(share.stores):
            finish(Site(kernel, origin), stage, [(lanes, total.get())], starts_from_bias=False)
        return kernel.launch(name)

    def _add_taps(self, kernel: KernelBuilder, site: Site, lanes: Lanes, total: Register) -> None:
        factors, taps = self.accumulation.factors, points(site.origin, [self.taps.inner])
        op, dtype = self.accumulation.op, total.element_type
        if len(taps) > 1:
            site.reader(self.source).preload(site.elements(self.source, taps))
        for tap in taps:
            value = site.read(self.source, shifted(lanes, tap))
            value = kernel.bind(widened(kernel, factors[0], dtype, value))
            term = kernel.bind(value * value) if len(factors) == 2 else value
            total.set(kernel.backend.operate(kernel, op, dtype, [total.get(), term]))
