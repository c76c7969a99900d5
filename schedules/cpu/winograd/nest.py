"""The loop nest of a Winograd convolution on a CPU. V and M are scratch, and stay in cache.

```text
for each image and group:  for each block of mc Winograd tiles:
    for each tile, and vector of channels:
        V[tile, point, channels] = Bᵀ·d·B           # made NaN if the tile has an outlier
    for each block of nc filters:
        for each point:  M[:, point] = V[:, point] @ U[point]       # GemmNest
        for each tile:
            for each vector of filters:  output = epilogue(Aᵀ·M[tile]·A)
            if a float result overflowed:  compute the tile again   # fallback.py
```

Packing makes U = G·g·Gᵀ. The tests of floats are those of `builder.outliers`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from math import prod

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.ops.base.packing import Packing
from tilewright.schedules.analysis import Access, Axis, Factor, Index, Int, Memory, Stage, Term
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.extents import least, most
from tilewright.schedules.analysis.winograd import Direction, clipped_image, clipped_stage
from tilewright.schedules.builder.backend import lane_count
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.integers import (
    all_of,
    ceil_divide,
    divide,
    power_of_two,
    remainder,
    round_up,
    smaller,
)
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Origin, Span, Tile, blocks, loop_nest, tiles
from tilewright.schedules.builder.outliers import (
    Energies,
    OverflowCheck,
    has_outlier,
    has_overflowed,
    poison,
)
from tilewright.schedules.builder.site import Lanes, Site
from tilewright.schedules.builder.transfer import Writer, scatter
from tilewright.schedules.builder.vectors import shifted, vector_along
from tilewright.schedules.builder.winograd import (
    Transforms,
    exact_quotient,
    streamed_transform,
    transform,
)
from tilewright.schedules.cpu.backend import CpuBackend
from tilewright.schedules.cpu.gemm.microkernel import Panel
from tilewright.schedules.cpu.gemm.nest import Blocking, GemmNest
from tilewright.schedules.cpu.gemm.packing import PackedWeights, plain_weights
from tilewright.schedules.cpu.gemm.prefetch import Prefetcher
from tilewright.schedules.cpu.mac import Mac, choose_mac
from tilewright.schedules.cpu.winograd.fallback import DirectFallback
from tilewright.schedules.program import Function, Program, Window
from tilewright.targets.cpus import LINE_BYTES

# Threads that share out the filters each transform all the inputs, and threads that share out the
# tiles each read all the weights. The first costs less with this many filters for each tile.
_FILTERS_PER_TILE = 4
# With fewer steps of tiles, four threads' shares can differ by a quarter, so filters are cut too.
_FEW_STEPS = 16


class WinogradNest:
    """`blocking.mc` tiles and `blocking.nc` filters make a block. `mac` converts the operands."""

    def __init__(
        self,
        problem: Contraction,
        directions: Sequence[Direction],
        transforms: Transforms,
        mac: Mac,
        backend: CpuBackend,
        blocking: Blocking,
    ) -> None:
        self._problem, self._directions, self._transforms = problem, directions, transforms
        self._mac, self._backend, self._blocking = mac, backend, blocking
        self._size = transforms.output_size
        self._is_float = mac.dtype != "int32"
        self._plain_taps = transforms.plain_taps if self._is_float else []
        self._tile_axis = Axis("tile", prod(d.tile_count(self._size) for d in directions))
        self._point = Axis("point", transforms.input_size**2)
        self._matrix = Axis("matrix", transforms.matrices**2 + len(self._plain_taps))
        self._inputs_bytes = self._block_bytes(problem.k, mac.a.dtype)
        gemm = self._gemm((0, 0), (0, 0), self._inputs((0, 0)))
        self._gemm_mac = choose_mac(gemm, backend)
        packing = Packing.rhs(problem.k, blocking.n0, 1, 1, interleave=False, transpose=False)
        self._weights = PackedWeights(gemm, self._gemm_mac, packing)
        self._scratch_bytes = self._inputs_bytes + self._block_bytes(blocking.nc, mac.dtype)
        if self._is_float:
            start, weights = self._scratch_bytes, self._weight_vector
            self._fallback = DirectFallback(problem, directions, transforms, weights, start)
            self._scratch_bytes += self._fallback.scratch_bytes

    def program(self) -> Program:
        problem, blocking = self._problem, self._blocking
        steps = dict.fromkeys(problem.outer, 1)
        if self._tile_axis.typical * _FILTERS_PER_TILE <= problem.n:
            steps[problem.columns] = blocking.n0
        steps[self._tile_axis] = blocking.m0
        if least(self._tile_axis.extent) < _FEW_STEPS * blocking.m0:
            steps.setdefault(problem.columns, blocking.n0)
        window = Window.over(steps, self._backend.index_dtype)
        return Program(
            window,
            run=(self._run(window),),
            pack=(self._pack(),),
            packed_bytes=self._weights.size_bytes,
            scratch_bytes=self._scratch_bytes,
        )

    def _run(self, window: Window) -> Function:
        ib, problem, blocking = IRBuilder(self._backend), self._problem, self._blocking
        columns = window.span(problem.columns)
        for origin in loop_nest(ib, problem.outer, window=window):
            for block in blocks(ib, self._tile_axis, blocking.mc, window.span(self._tile_axis)):
                inputs = self._inputs(block)
                for site in self._tile_sites(ib, origin, block):
                    self._transform_inputs(site, inputs)
                for filters in blocks(ib, problem.columns, blocking.nc, columns):
                    gemm = self._gemm(block, filters, inputs)
                    self._multiply(Site(ib, origin), gemm, block, filters)
                    for site in self._tile_sites(ib, origin, block):
                        self._transform_outputs(site, gemm.stage.output, filters)
        return ib.function("run")

    def _multiply(self, site: Site, gemm: Contraction, block: Span, filters: Span) -> None:
        ib, blocking, transforms = site.ib, self._blocking, self._transforms
        one_block = replace(blocking, mc=round_up(self._tile_axis.longest, blocking.m0), nc=0)
        for point in tiles(ib, self._point, 1):
            i, j = (
                smaller(part(point.start, transforms.input_size), transforms.matrices - 1)
                for part in (divide, remainder)
            )
            is_shared = transforms.matrices < transforms.input_size
            matrix = ib.bind(i * transforms.matrices + j) if is_shared else point.start
            prefetcher = self._prefetcher(ib, matrix)
            nest = GemmNest(ib, gemm, self._gemm_mac, one_block, self._weights, None, prefetcher)
            origin = {**site.origin, self._point: point, self._matrix: Tile(matrix)}
            nest.multiply(origin, block, filters)

    def _prefetcher(self, ib: IRBuilder, matrix: Int) -> Prefetcher | None:
        """Fetches the same filters of the next matrix, unless all the weights stay in L2."""
        weights, blocking = self._weights, self._blocking
        used = self._transforms.matrices**2
        if weights.size_bytes // self._matrix.extent * used <= self._backend.cpu.l2_bytes // 2:
            return None
        step = tirx.Select(matrix < used - 1, ib.index(1), ib.index(0))
        distance = step * weights.packing.size(self._problem.n)
        row_tiles = blocking.mc // blocking.m0
        return Prefetcher(weights, blocking.m0, blocking.k0, row_tiles, distance)

    def _block_bytes(self, length: int, dtype: str) -> int:
        return self._blocking.mc * self._point.extent * _pitch(length, dtype) * DTYPES[dtype].bytes

    def _scratch(self, memory: Memory, block: Span, last: Axis, left: Int, length: int) -> Access:
        """Scratch laid out as [tile, point, last], for one block."""
        pitch = _pitch(length, memory.dtype)
        stride = self._point.extent * pitch
        memory = replace(memory, offset=memory.offset - block[0] * stride - left)
        return Access(memory, Index({self._tile_axis: stride, self._point: pitch, last: 1}))

    def _inputs(self, block: Span) -> Access:
        memory = Memory("scratch", self._mac.a.dtype)
        return self._scratch(memory, block, self._problem.k_axis, 0, self._problem.k)

    def _gemm(self, block: Span, filters: Span, inputs: Access) -> Contraction:
        problem, tile, dtype = self._problem, self._tile_axis, self._mac.dtype
        memory = Memory("scratch", dtype, self._inputs_bytes // DTYPES[dtype].bytes)
        products = self._scratch(memory, block, problem.columns, filters[0], self._blocking.nc)
        # Only its type and axes matter: they say that there are so many matrices of weights.
        offset = problem.rhs.access.offset + Index({self._matrix: 1})
        weights = Access(Memory("packed", self._mac.b.dtype), offset)
        return replace(
            problem,
            stage=Stage((tile, problem.columns), products, Term("total", dtype)),
            lhs=Factor(inputs),
            rhs=Factor(weights),
            outer=(*problem.outer, self._point, self._matrix),
            row_axes=(tile,),
            rows=tile,
            taps=(),
        )

    def _tile_sites(self, ib: IRBuilder, origin: Origin, block: Span) -> Iterator[Site]:
        """Loops over Winograd tiles, with the image's axes at each one's corner."""
        down, across = self._directions
        width = across.tile_count(self._size)
        for tile in tiles(ib, self._tile_axis, 1, block):
            corner = {
                down.axis: self._span(ib, down, divide(tile.start, width)),
                across.axis: self._span(ib, across, remainder(tile.start, width)),
            }
            yield Site(ib, {**origin, self._tile_axis: tile, **corner})

    def _span(self, ib: IRBuilder, direction: Direction, number: Int) -> Tile:
        size, dilation = self._size, direction.dilation

        def start(number: Int) -> Int:
            return divide(number, dilation) * (size * dilation) + remainder(number, dilation)

        last = start(most(direction.tile_count(size)) - 1)
        return Tile(ib.bind(start(number)), (size - 1) * dilation + 1, (0, last))

    def _vectors(
        self, site: Site, axis: Axis, dtype: str, span: Span | None = None
    ) -> Iterator[tuple[Site, Lanes]]:
        width = self._backend.max_lanes(dtype)
        for tile in _overlapping(site.ib, axis, width, span or (0, axis.extent)):
            yield site.at({axis: tile}), vector_along({axis: tile}, axis)

    def _at_point(self, lanes: Lanes, i: int, j: int) -> Lanes:
        return shifted(lanes, {self._point: i * self._transforms.input_size + j})

    def _images(self, tile: Site) -> Iterator[Access]:
        """At run-time sizes any input can be outside, so inner tiles have code without tests."""
        (down, across), last = self._directions, self._transforms.input_size - 1
        image = clipped_image(self._problem.lhs.access, self._directions)
        if self._tile_axis.is_fixed:
            yield image
            return
        corners = (tile.element(image, down.input(i) | across.input(i)) for i in (0, last))
        is_inside = all_of(corner is not None and corner.row.condition for corner in corners)
        for is_clear in tile.ib.either(is_inside):
            yield replace(image, guards=()) if is_clear else image

    def _transform_inputs(self, tile: Site, inputs: Access) -> None:
        down, across = self._directions
        ib, channels, dtype = tile.ib, self._problem.k_axis, self._mac.a.dtype
        width = min(self._backend.max_lanes(dtype), power_of_two(channels.extent))
        energies = Energies(ib, width, dtype) if self._transforms.needs_outlier_test else None

        def read(site: Site, image: Access, lanes: Lanes, i: int, j: int) -> ir.Expr:
            elements = site.elements(image, shifted(lanes, down.input(i) | across.input(j)))
            value = site.reader(image, self._mac.a.convert).vector(elements)
            if energies:
                energies.add(i, j, value)
            return value

        for image in self._images(tile):
            for site, lanes in self._vectors(tile, channels, dtype):
                writer, source = Writer(ib), partial(read, site, image, lanes)
                for i, j, value in streamed_transform(ib, self._transforms.inputs, source):
                    writer.write(site.elements(inputs, self._at_point(lanes, i, j)), value)
                writer.flush()
        if energies:
            with ib.when(has_outlier(tile, self._directions, energies.margins())):
                for point in tiles(ib, self._point, 1):
                    here = tile.at({self._point: point})
                    for site, lanes in self._vectors(here, channels, dtype):
                        poison(site, inputs, lanes)

    def _transform_outputs(self, tile: Site, products: Access, filters: Span) -> None:
        ib, columns, dtype = tile.ib, self._problem.columns, self._mac.dtype
        if not self._is_float:
            for site, lanes in self._vectors(tile, columns, dtype, filters):
                self._finish(site, products, lanes, None)
            return
        width = self._backend.max_lanes(dtype)
        memory = ib.allocate(dtype, self._blocking.nc, lanes=width)
        levels = Access(memory, Index({columns: 1}).plus(-filters[0]))
        overall = ib.accumulator(dtype, width)
        for site, lanes in self._vectors(tile, columns, dtype, filters):
            check = OverflowCheck(ib, self._transforms, len(lanes), dtype)
            self._finish(site, products, lanes, check)
            level = check.level.get()
            scatter(ib, site.elements(levels, lanes), level)
            overall.set(overall.get() + ib.pick([(level, i % len(lanes)) for i in range(width)]))
        with ib.when(has_overflowed(ib, overall.get())):
            self._fallback.compute(tile, filters, levels)

    def _finish(
        self, site: Site, products: Access, lanes: Lanes, check: OverflowCheck | None
    ) -> None:
        stage = clipped_stage(self._problem.stage, self._directions)
        totals = self._totals(site, products, lanes, check)
        across = [way.axis for way in self._directions]
        finish(site, stage, totals, starts_from_bias=False, across=across)

    def _totals(
        self, site: Site, products: Access, lanes: Lanes, check: OverflowCheck | None
    ) -> Iterator[tuple[Lanes, ir.Expr]]:
        """Narrowing works on whole registers of results, so several outputs share a vector."""
        ib, (down, across), transforms = site.ib, self._directions, self._transforms
        output_bytes = DTYPES[self._problem.stage.output.memory.dtype].bytes
        together, waiting = max(DTYPES[self._mac.dtype].bytes // output_bytes, 1), []
        for i, j, value in transform(
            ib, transforms.outputs, lambda i, j: site.read(products, self._at_point(lanes, i, j))
        ):
            if check:
                check.add(i, j, value)
            place = {down.axis: i * down.dilation, across.axis: j * across.dilation}
            waiting.append((shifted(lanes, place), value))
            if len(waiting) == together:
                total = ib.pick([(v, lane) for _, v in waiting for lane in range(lane_count(v))])
                if transforms.divisor > 1:
                    total = exact_quotient(ib, total, transforms.divisor)
                yield [point for own, _ in waiting for point in own], total
                waiting = []

    def _panel(self, site: Site, matrix: Int) -> Panel:
        here = site.at({self._matrix: Tile(matrix)})
        return self._weights.panels(here, is_whole_tile=False)(site.origin[self._problem.k_axis])

    def _weight_vector(self, site: Site, matrix: Int) -> ir.Expr:
        vectors = self._panel(site, matrix).vectors(site.ib, preload=False)
        return site.ib.bind(site.ib.backend.cast(vectors(0, 0, self._mac.b_lanes), "float32"))

    def _pack(self) -> Function:
        ib, problem, mac = IRBuilder(self._backend), self._problem, self._mac
        steps = {problem.columns: mac.columns, problem.k_axis: mac.k}
        wide = replace(mac.b, dtype="float32") if self._is_float else mac.b  # to round only once

        def read(site: Site, *tap: int) -> ir.Expr:
            here = site.at({axis: Tile.at(i) for axis, i in zip(problem.taps, tap, strict=True)})
            panel = plain_weights(here, problem, wide)(site.origin[problem.k_axis])
            return panel.vectors(ib, preload=False)(0, 0, mac.b_lanes)

        axes = [*problem.weight_groups, *steps]
        for origin in loop_nest(ib, axes, steps):
            site, writer = Site(ib, origin), Writer(ib)
            transformed = transform(ib, self._transforms.weights, partial(read, site))
            plain = (read(site, *tap) for tap in self._plain_taps)
            for matrix, value in enumerate(chain((value for *_, value in transformed), plain)):
                panel = self._panel(site, matrix)
                writer.write([panel.block(*pair) for pair in mac.b_lanes], value)
        return ib.function("pack")


def _overlapping(ib: IRBuilder, axis: Axis, width: int, span: Span) -> Iterator[Tile]:
    """A tail that repeats part of the tile before it needs no transform of its own in the code."""
    if not isinstance(span[1], int) or axis.extent < width or axis.extent % width == 0:
        yield from tiles(ib, axis, width, span)
        return
    last = axis.extent - width
    with ib.loop(axis.name, 0, ceil_divide(axis.extent, width)) as tile:
        yield Tile(ib.bind(smaller(tile * width, last)), width, (0, last))


def _pitch(length: int, dtype: str) -> int:
    """An odd number of cache lines, so that a tile's points fall in different sets."""
    line = LINE_BYTES // DTYPES[dtype].bytes
    return (ceil_divide(length, line) | 1) * line
