"""The `recurrence` schedule: all the steps of a recurrent layer in one launch.

```text
parallel for each direction and row of the batch:       # a work-group
    copy the states to local memory
    for each step:  for each stage, with a barrier after it:
        a product:  parallel for columns by n0:         # the work-items, in turns
            for k by a vector:  acc[n0] += state[k] * weights[k, columns]
        any other:  parallel for its units:  compute and store
    copy the states to the output
```

Weights are packed as vectors along K, so that neighbouring work-items read neighbouring ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import gcd, prod

from tvm import ir

from tilewright.artifact.dtypes import DTYPES
from tilewright.ir import ALIGNMENT
from tilewright.schedules.analysis import Axis, Factor, Stage
from tilewright.schedules.analysis.from_te import copy_stage
from tilewright.schedules.analysis.recurrence import Recurrence
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.formula import widened
from tilewright.schedules.builder.integers import ceil_divide, power_of_two, round_up
from tilewright.schedules.builder.ir_builder import Register
from tilewright.schedules.builder.loops import Origin, Tile, tile_within, tiles
from tilewright.schedules.builder.recurrence import each_step, store_tile
from tilewright.schedules.builder.site import Site
from tilewright.schedules.opencl.backend import VECTOR_BYTES, WORD
from tilewright.schedules.opencl.base import GROUP_SIZES, GpuSchedule
from tilewright.schedules.opencl.dot_product import as_words, dot, dot_types, opaque, zero_word
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.movement import copy_function
from tilewright.schedules.opencl.weights import packed_memory, substituted
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings


class GpuRecurrence(GpuSchedule[Recurrence]):
    """All the steps of a recurrent layer, with a work-group for each sequence and direction.

    - `n0`: a work-item's columns of the product.
    - `unroll`: vectors along K in one iteration.
    """

    name = "recurrence"
    takes_any_weights = True
    match = staticmethod(Recurrence.of)

    def knobs(self) -> Knobs:
        return {"group": GROUP_SIZES, "n0": (1, 2, 4), "unroll": (1, 2, 4, 8)}

    def default(self, pinned: Pinned) -> Settings:
        """A step is short and cannot overlap the next, so it has all the work-items that it can."""
        columns = self.problem.products[0].axes[-1].longest
        most = min(self.gpu.safe_group_size, GROUP_SIZES[-1])
        group = pinned.get("group", max(min(power_of_two(columns), most), GROUP_SIZES[0]))
        n0 = pinned.get("n0", 2 if columns >= 2 * group else 1)
        return {"group": group, "n0": n0, "unroll": 2 if n0 > 1 and self.gpu.is_mobile else 4}

    def local_bytes(self, config: Settings) -> int:
        return self.problem.row_bytes

    def build(self, config: Settings) -> Program:
        problem, kernel = self.problem, KernelBuilder(config["group"])
        for memory, size in problem.variables.items():
            kernel.hold(memory, size, "shared", kernel.backend.max_lanes(memory.dtype))
        packing, packed_bytes = self._packing()
        steps = {problem.directions: 1, problem.batch: 1}
        window, copies = Window.over(steps, "int32"), iter(packing)
        starts = kernel.spread_over_window(steps, window)
        origin = {axis: tile_within(axis, start) for axis, start in starts.items()}
        _store(kernel, problem.before, origin)
        # PoCL aborts on some of the barriers of a short loop that its compiler has unrolled.
        count = problem.steps.extent
        count = opaque(kernel, kernel.index(count)) if problem.steps.longest > 1 else count
        for _, place in each_step(kernel, problem, origin, count):
            for stage in problem.each:
                if stage.accumulation:
                    self._multiply(kernel, stage, next(copies), place, config)
                elif stage.output.memory in problem.variables:
                    _store(kernel, [stage], place)
                else:  # each work-item reads only what it has just written
                    _store(kernel, [stage], place, is_shared=False)
        _store(kernel, problem.after, origin, is_shared=False)
        packing = [replace(s, axes=tuple(a for a in s.axes if a.longest > 1)) for s in packing]
        pack = (replace(copy_function(s, self.gpu), name=f"pack{i}") for i, s in enumerate(packing))
        run = (kernel.launch("run"),)
        return Program(window, run, (*pack,), packed_bytes=packed_bytes, packing=(*packing,))

    def _packing(self) -> tuple[list[Stage], int]:
        """A copy for each product, whose axes end with K's vectors, the columns and the lanes."""
        stages, size = [], 0
        for product in self.problem.products:
            assert product.accumulation is not None
            (k,), weights = product.accumulation.axes, product.accumulation.factors[-1].access
            element = DTYPES[weights.memory.dtype].bytes
            lane = Axis("lane", gcd(k.longest, VECTOR_BYTES // element))
            vector = Axis("k", k.longest // lane.longest)
            axes = [self.problem.directions, vector, product.axes[-1], lane]
            memory = packed_memory(self.computation, weights.memory.dtype)
            memory = replace(memory, offset=memory.offset + size // element)
            source = substituted(weights, {k: ordinal([vector, lane])})
            stages.append(copy_stage(source, axes, memory))
            size += round_up(prod(axis.longest for axis in axes) * element, ALIGNMENT)
        return stages, size

    def _multiply(
        self, kernel: KernelBuilder, stage: Stage, copy: Stage, origin: Origin, config: Settings
    ) -> None:
        assert stage.accumulation is not None
        (state, weights), (k,) = stage.accumulation.factors, stage.accumulation.axes
        _, vector, columns, lane = copy.axes
        width, n0 = lane.longest, gcd(config["n0"], columns.longest)
        source = substituted(state.access, {k: ordinal([vector, lane])})
        product = _Product(kernel, self, state, weights, width, k.longest)
        for tile in _own_tiles(kernel, columns, n0):
            sums = kernel.accumulators(n0, product.dtype, product.lanes, 0)
            for step in tiles(kernel, vector, config["unroll"]):
                site = Site(
                    kernel, {**origin, columns: tile, vector: step, lane: Tile.at(0, width)}
                )
                for i in range(step.size):
                    lanes = [{vector: i, lane: j} for j in range(width)]
                    a = kernel.bind(site.read(source, lanes))
                    for n, total in enumerate(sums):
                        b = site.read(copy.output, [point | {columns: n} for point in lanes])
                        product.add(total, a, kernel.bind(b))
            totals = kernel.pick([(product.total(total), 0) for total in sums])
            site = Site(kernel, {**origin, columns: tile})
            finish(site, stage, [([{columns: n} for n in range(n0)], totals)], False)
        kernel.barrier()


class _Product:
    """Adds up products of vectors: as dot products where those are whole words of bytes."""

    def __init__(
        self, kernel: KernelBuilder, schedule: GpuSchedule, a: Factor, b: Factor, width: int, k: int
    ) -> None:
        self._kernel, self._factors = kernel, (a, b)
        is_float = DTYPES[a.access.memory.dtype].kind == "float"
        self.dtype = "float32" if is_float else "int32"
        self._types = None if is_float or width % WORD else dot_types(schedule.gpu, b, k)
        # With dot products, the second lane has what A's zero point adds.
        self.lanes = 2 if self._types else width
        if self._types:
            self._zero = opaque(kernel, zero_word(a, self._types[0]))

    def add(self, total: Register, *vectors: ir.Expr) -> None:
        kernel, backend = self._kernel, self._kernel.backend
        pairs = zip(self._factors, vectors, strict=True)
        if self._types is None:
            a, b = (kernel.bind(widened(kernel, factor, self.dtype, x)) for factor, x in pairs)
            total.set(backend.multiply_add(a, b, total.get()))
            return
        words = (
            backend.scalars(kernel.bind(as_words(kernel, factor, x, dtype)))
            for (factor, x), dtype in zip(pairs, self._types, strict=True)
        )
        raw, excess = backend.scalars(total.get())
        for a, b in zip(*words, strict=True):
            raw = kernel.bind(dot(a, b, raw, self._types))
            excess = kernel.bind(dot(self._zero, b, excess, self._types))
        total.set(kernel.pick([(raw, 0), (excess, 0)]))

    def total(self, register: Register) -> ir.Expr:
        first, *others = self._kernel.backend.scalars(register.get())
        return self._kernel.bind(first - others[0] if self._types else sum(others, first))


def _own_tiles(kernel: KernelBuilder, axis: Axis, step: int) -> Iterator[Tile]:
    """Loops over this work-item's tiles along an axis that `step` divides."""
    count, group = axis.longest // step, kernel.group_size
    with kernel.loop("turn", 0, ceil_divide(count, group)) as turn:
        number = kernel.bind(turn * group + kernel.local_id())
        with kernel.when(count % group == 0 or number < count):
            yield tile_within(axis, kernel.bind(number * step), step)


def _store(
    kernel: KernelBuilder, stages: Sequence[Stage], origin: Origin, is_shared: bool = True
) -> None:
    """`is_shared`: whether other work-items go on to read the results."""
    for stage in stages:
        for tile in _own_tiles(kernel, stage.axes[-1], 1):
            store_tile(Site(kernel, {**origin, stage.axes[-1]: tile}), stage, 1)
    if is_shared:
        kernel.barrier()
