"""The three launches of a Winograd convolution, which pass their results through the scratch.

```text
parallel for tile, channels by lanes:               # input transform
    V[:, tile, channels] = Bᵀ d B                   # d: (side + 2)² inputs, one for each point
    if the tile has an outlier:  V[:, tile] = NaN   # F(4×4) only: a work-group has all its channels

parallel for point:                                 # the `local` or `registers` GEMM
    M[point] = V[point] @ U[point]                  # tiles × channels by channels × filters

parallel for tile, filters by lanes:                # output transform
    y = Aᵀ M[:, tile, filters] A
    if y is NaN, infinite or huge:  y = direct convolution
    output[tile, filters] = epilogue(y)
```

`builder.outliers` explains the two tests.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from math import gcd, prod

import numpy as np
from tvm import ir

from tilewright.artifact.dtypes import DTYPES
from tilewright.ops.base.summing import MAX_WINOGRAD_TERMS
from tilewright.schedules.analysis import (
    Access,
    Accumulation,
    Axis,
    Computation,
    Factor,
    Index,
    Int,
    Memory,
    Stage,
    Term,
)
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.analysis.winograd import clipped_image, clipped_stage, directions
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.integers import all_of, ceil_divide
from tilewright.schedules.builder.loops import Origin, Tile, loop_nest
from tilewright.schedules.builder.outliers import (
    Energies,
    OverflowCheck,
    direct_convolution,
    has_outlier,
    has_overflowed,
    poison,
)
from tilewright.schedules.builder.site import Lanes, Site
from tilewright.schedules.builder.transfer import Writer
from tilewright.schedules.builder.vectors import shifted
from tilewright.schedules.builder.winograd import HALF_TRANSFORMS, TRANSFORMS, transform
from tilewright.schedules.opencl.backend import WORD
from tilewright.schedules.opencl.gemm.base import GpuGemm
from tilewright.schedules.opencl.gemm.local import LocalGemm
from tilewright.schedules.opencl.gemm.registers import RegisterGemm
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.reduce.all_reduce import group_sum
from tilewright.schedules.opencl.reduce.slices import Slices
from tilewright.schedules.opencl.scratch import Scratch
from tilewright.schedules.opencl.tiling import whole_tile
from tilewright.schedules.opencl.weights import packed_memory, substituted
from tilewright.schedules.program import Function, Window
from tilewright.targets import Target


class WinogradNest:
    """The launches for one tile size. The tiles of all images are the rows of each GEMM."""

    def __init__(
        self, computation: Computation, target: Target, problem: Contraction, tile_size: int
    ) -> None:
        ways = directions(problem)
        assert ways is not None and target.gpu is not None
        self._directions = ways
        self._problem, self.tile_size, self._gpu = problem, tile_size, target.gpu
        self.dtype = dtype = problem.dtype
        self._kernel = partial(KernelBuilder, in_half=computation.in_half)
        self.transforms = (HALF_TRANSFORMS if dtype == "float16" else TRANSFORMS)[tile_size]
        self._groups = problem.weight_groups
        self._counts = {axis: axis.extent for axis in problem.outer if axis not in self._groups}
        self._counts |= {way.axis: way.tile_count(tile_size) for way in self._directions}
        self.tile_axis, self.scratch = Axis("square", prod(self._counts.values())), Scratch()
        self._points = Axis("point_y", tile_size + 2), Axis("point_x", tile_size + 2)

        matrices, k_axis, columns = (*self._groups, *self._points), problem.k_axis, problem.columns
        self._inputs = self.scratch.array(dtype, self._axes(problem.lhs.access, k_axis))
        self._products = self.scratch.array(dtype, self._axes(problem.stage.output, columns))
        self._matrix = Axis("matrix", (tile_size + 2) ** 2 + len(self.transforms.plain_taps))
        self._weight_axes = *self._groups, self._matrix, k_axis, columns
        self._packed = Access(packed_memory(computation, dtype), ordinal(self._weight_axes))
        weights = substituted(self._packed, {self._matrix: ordinal(self._points)})
        elements = prod(axis.extent for axis in (*self._groups, k_axis, columns))
        self.matrix_bytes = DTYPES[dtype].bytes * elements
        self.packed_bytes = self._matrix.extent * self.matrix_bytes

        total = Accumulation("sum", dtype, (k_axis,), (Factor(self._inputs), Factor(weights)))
        stage = Stage(
            (*matrices, self.tile_axis, columns), self._products, Term("total", dtype), total
        )
        products = replace(computation, stages=(stage,))
        self.gemm: GpuGemm = (
            LocalGemm(products, target)
            if self._gpu.local_memory_beats_cache
            else RegisterGemm(products, target, MAX_WINOGRAD_TERMS)
        )

    def transform_inputs(self, width: int, window: Window) -> Function:
        source = clipped_image(self._problem.lhs.access, self._directions)
        if self.transforms.needs_outlier_test:
            return self._transform_and_test(source, width, window)
        kernel, channels = self._kernel(self._gpu.usual_group), self._problem.k_axis
        with self._own_channels(kernel, source, channels, width, window) as (site, lanes):
            self._transform(site, source, lanes, None)
        return kernel.launch("inputs")

    def _transform_and_test(self, source: Access, width: int, window: Window) -> Function:
        """A work-group takes every channel of a few tiles, since the test needs them all.

        A few dozen channels of a sparse activation are often all 0 in one quarter of a tile.
        """
        k_axis, gpu = self._problem.k_axis, self._gpu
        width, is_channel_minor = gcd(width, k_axis.extent), source.step(k_axis) == 1
        # In NCHW a work-group's tiles fill a sector of the scratch. On an H200 half as many took
        # 19% longer, and twice as many, which leaves too few groups, 6%.
        fewest = 1 if is_channel_minor else gpu.sector_bytes // WORD
        vectors = k_axis.extent // width
        iterations = ceil_divide(vectors, min(2 * gpu.usual_group, gpu.safe_group_size) // fewest)
        parts = ceil_divide(vectors, iterations)
        tile_count = max(gpu.usual_group // parts, fewest)
        kernel, lanes = self._kernel(parts * tile_count), [{k_axis: lane} for lane in range(width)]
        steps = dict.fromkeys((*self._groups, self.tile_axis), 1)
        share = Slices(parts, tile_count).spread(kernel, steps, window, is_channel_minor)
        tile_site = self._site(kernel, share.origin)

        def own_channels() -> Iterator[Site]:
            with kernel.loop("iteration", 0, iterations) as iteration:
                vector = kernel.bind(iteration * parts + share.slice_id)
                with kernel.when(iterations * parts == vectors or vector < vectors):
                    channels = Tile(kernel.bind(vector * width), width, k_axis.range)
                    yield tile_site.at({k_axis: channels})

        energies = Energies(kernel, width, self.dtype)
        with kernel.when(share.is_active):
            for site in own_channels():
                self._transform(site, source, lanes, energies)
        margins = group_sum(kernel, energies.margins(), share)
        fails = has_outlier(tile_site, self._directions, margins)
        with kernel.when(all_of([share.is_active, fails])):
            for site in own_channels():
                for point in loop_nest(kernel, self._points):
                    poison(site.at(point), self._inputs, lanes)
        return kernel.launch("inputs")

    def _transform(
        self, site: Site, source: Access, lanes: Lanes, energies: Energies | None
    ) -> None:
        def read(i: int, j: int) -> ir.Expr:
            value = self._read(site, source, lanes, self._problem.row_axes, i, j)
            if energies:
                energies.add(i, j, value)
            return value

        writer = Writer(site.ib)
        for *at, value in transform(site.ib, self.transforms.inputs, read):
            point = dict(zip(self._points, at, strict=True))
            writer.write(site.elements(self._inputs, shifted(lanes, point)), value)
        writer.flush()

    def transform_outputs(self, width: int, window: Window) -> Function:
        problem, transforms = self._problem, self.transforms
        kernel, filters = self._kernel(self._gpu.usual_group), problem.columns
        stage = clipped_stage(problem.stage, self._directions)
        image = clipped_image(problem.lhs.access, self._directions)
        y, x = problem.row_axes
        with self._own_channels(kernel, stage.output, filters, width, window) as (site, lanes):
            read = partial(self._read, site, self._products, lanes, self._points)
            overflow, outputs = OverflowCheck(kernel, transforms, len(lanes), self.dtype), []
            for i, j, value in transform(kernel, transforms.outputs, read):
                overflow.add(i, j, value)
                outputs.append(({y: i, x: j}, kernel.register_with(value)))

            def weights(here: Site, matrix: Int) -> ir.Expr:
                stored = here.at({self._matrix: Tile(matrix)}).read(self._packed, lanes)
                return kernel.bind(kernel.backend.cast(stored, "float32"))

            with kernel.when(has_overflowed(kernel, overflow.level.get())):
                convolve = partial(direct_convolution, site, problem, transforms, image, weights)
                if self.dtype == "float32":
                    # A whole window in each iteration, since every one waits for memory.
                    convolve(outputs, {tap: tap.extent for tap in problem.taps})
                else:  # twice as many sums leave no registers for that
                    sums = [(at, kernel.accumulator("float32", len(lanes))) for at, _ in outputs]
                    convolve(sums, {})
                    for (_, output), (_, total) in zip(outputs, sums, strict=True):
                        output.set(kernel.backend.cast(total.get(), self.dtype))
            totals = ((shifted(lanes, point), register.get()) for point, register in outputs)
            finish(site, stage, totals, starts_from_bias=False, across=[y, x])
        return replace(kernel.launch("outputs"), keeps_loops=self.dtype == "float16")

    def packing(self) -> Stage:
        """`G·g·Gᵀ`, then the plain taps, with a table of each tap's share in each matrix."""
        problem, (g,) = self._problem, self.transforms.weights
        plain = np.eye(9)[[3 * y + x for y, x in self.transforms.plain_taps]]
        shares = np.vstack([np.kron(g, g), plain]).astype(np.float32)
        table = Memory(f"winograd{self.tile_size}", "float32", table=shares.ravel())
        zero, source = Term("const", "float32", value=0.0), problem.rhs.access

        def term(y: int, x: int) -> Term:
            """An infinite weight must stay out of the matrices in which it has no share."""
            place = Index({self._matrix: 9}, 3 * y + x)
            share = Term("read", "float32", value=Access(table, place))
            tap = dict(zip(problem.taps, (Index(constant=y), Index(constant=x)), strict=True))
            weight = Term("read", source.memory.dtype, value=substituted(source, tap))
            choices = Term("eq", "bool", (share, zero)), zero, Term("cast", "float32", (weight,))
            return Term("mul", "float32", (share, Term("select", "float32", choices)))

        terms = (term(*tap) for tap in product(range(3), repeat=2))
        value = reduce(lambda *pair: Term("add", "float32", pair), terms)
        value = value if self.dtype == "float32" else Term("cast", self.dtype, (value,))
        return Stage(self._weight_axes, self._packed, value)

    def _axes(self, image: Access, channel: Axis) -> tuple[Axis, ...]:
        """An array's, in an order that runs the way that the image does."""
        order = (self.tile_axis, channel) if image.step(channel) == 1 else (channel, self.tile_axis)
        return *self._groups, *self._points, *order

    @contextmanager
    def _own_channels(
        self, kernel: KernelBuilder, image: Access, channel: Axis, width: int, window: Window
    ) -> Iterator[tuple[Site, Lanes]]:
        """This work-item's channels of one tile, with the image's axes at its corner."""
        width = gcd(width, channel.extent) if image.step(channel) == 1 else 1
        axes = [axis for axis in self._axes(image, channel) if axis not in self._points]
        steps = dict.fromkeys(axes, 1) | {channel: width}
        starts, is_active = kernel.tile_per_item(steps, window)
        site = self._site(kernel, whole_tile(starts, steps))
        with kernel.when(is_active):
            yield site, [{channel: lane} for lane in range(width)]

    def _site(self, kernel: KernelBuilder, tile: Origin) -> Site:
        origin, counts = dict(tile), list(self._counts.values())
        places = kernel.unravel(tile[self.tile_axis].start, counts[::-1])[::-1]
        for (axis, count), place in zip(self._counts.items(), places, strict=True):
            step = self.tile_size if axis in self._problem.row_axes else 1
            origin[axis] = Tile(kernel.bind(place * step), step, (0, (count - 1) * step))
        return Site(kernel, origin)

    def _read(
        self, site: Site, access: Access, lanes: Lanes, axes: Sequence[Axis], *at: int
    ) -> ir.Expr:
        value = site.read(access, shifted(lanes, dict(zip(axes, at, strict=True))))
        return site.ib.bind(site.ib.backend.cast(value, self.dtype))
