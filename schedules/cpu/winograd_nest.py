"""The loop nest of a Winograd convolution on a CPU.

A block of squares at a time is transformed into the scratch, multiplied by the transformed weights
in one GEMM for each point of a square, and transformed back, all while it is in cache.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod

from tvm import ir, tirx

from tilewright.ops.base.packing import Packing
from tilewright.schedules.analysis import Access, Axis, Factor, Index, Memory, Stage, Term
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.squares import Direction, clipped_image, clipped_stage
from tilewright.schedules.cpu.dialect import CpuDialect
from tilewright.schedules.cpu.matmul import Matmul, Tiling
from tilewright.schedules.cpu.operands import PackedWeights, Span, plain_weights
from tilewright.schedules.cpu.prefetch import LINE_BYTES, Prefetcher
from tilewright.schedules.cpu.units import Unit, choose_unit
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.tiles.dialect import lane_count
from tilewright.schedules.tiles.epilogue import finish
from tilewright.schedules.tiles.integers import (
    ceil_divide,
    divide,
    itemsize,
    remainder,
    round_up,
    smaller,
)
from tilewright.schedules.tiles.loops import Origin, Tile, blocks, nested, tiles
from tilewright.schedules.tiles.nest import Nest
from tilewright.schedules.tiles.patch import points
from tilewright.schedules.tiles.site import Lanes, Site
from tilewright.schedules.tiles.transfer import Writer
from tilewright.schedules.tiles.vectors import in_vectors, shifted
from tilewright.schedules.tiles.winograd import Transforms, exact_quotient, transform

# Threads that share out the filters each transform all the inputs, and threads that share out the
# squares each read all the weights. The first costs less with this many filters for each square.
FILTERS_A_SQUARE = 4


class WinogradNest:
    """`tiling.mc` squares and `tiling.nc` filters make a block. `unit` converts the operands."""

    def __init__(
        self,
        problem: Contraction,
        directions: Sequence[Direction],
        transforms: Transforms,
        unit: Unit,
        dialect: CpuDialect,
        tiling: Tiling,
    ) -> None:
        self._problem, self._directions, self._transforms = problem, directions, transforms
        self._unit, self._dialect, self._tiling = unit, dialect, tiling
        self._side = len(transforms.outputs[-1])
        self._square = Axis("square", prod(d.count(self._side) for d in directions))
        self._point = Axis("point", transforms.points**2)
        self._matrix = Axis("matrix", transforms.matrices**2)
        self._inputs_bytes = self._block_bytes(problem.k, unit.a.dtype)
        product = self._product((0, 0), (0, 0), self._inputs((0, 0)))
        self._product_unit = choose_unit(product, dialect)
        packing = Packing.rhs(problem.k, tiling.n0, 1, 1, interleave=False, transpose=False)
        self._weights = PackedWeights(product, self._product_unit, packing)

    def program(self) -> Program:
        problem, tiling = self._problem, self._tiling
        steps = dict.fromkeys(problem.outer, 1)
        if self._square.extent * FILTERS_A_SQUARE <= problem.n:
            steps[problem.columns] = tiling.n0
        window = Window.over(steps | {self._square: tiling.m0}, self._dialect.index_dtype)
        return Program(
            window,
            run=(self._run(window),),
            pack=(self._pack(),),
            packed_bytes=self._weights.size_bytes,
            scratch_bytes=self._inputs_bytes + self._block_bytes(tiling.nc, self._unit.dtype),
        )

    def _run(self, window: Window) -> Function:
        nest, problem, tiling = Nest(self._dialect), self._problem, self._tiling
        for origin in nested(problem.outer, lambda axis: tiles(nest, axis, 1, window.span(axis))):
            for squares in blocks(nest, self._square, tiling.mc, window.span(self._square)):
                inputs = self._inputs(squares)
                for site in self._sites(nest, origin, squares):
                    self._transform_inputs(site, inputs)
                for filters in blocks(
                    nest, problem.columns, tiling.nc, window.span(problem.columns)
                ):
                    product = self._product(squares, filters, inputs)
                    self._multiply(Site(nest, origin), product, squares, filters)
                    for site in self._sites(nest, origin, squares):
                        self._transform_outputs(site, product.stage.output, filters)
        return nest.function("run")

    def _multiply(self, site: Site, product: Contraction, squares: Span, filters: Span) -> None:
        nest, tiling, transforms = site.nest, self._tiling, self._transforms
        one_block = replace(tiling, mc=round_up(self._square.extent, tiling.m0), nc=0)
        for point in tiles(nest, self._point, 1):
            i, j = (
                smaller(part(point.start, transforms.points), transforms.matrices - 1)
                for part in (divide, remainder)
            )
            is_shared = transforms.matrices < transforms.points
            matrix = nest.bind(i * transforms.matrices + j) if is_shared else point.start
            prefetcher = self._prefetcher(nest, product, matrix)
            matmul = Matmul(
                nest, product, self._product_unit, one_block, self._weights, None, prefetcher
            )
            origin = {**site.origin, self._point: point, self._matrix: Tile(matrix)}
            matmul.multiply(origin, squares, filters)

    def _prefetcher(self, nest: Nest, product: Contraction, matrix: Int) -> Prefetcher | None:
        """Fetches the same filters of the next matrix, unless all the weights stay in L2."""
        weights, tiling = self._weights, self._tiling
        if weights.size_bytes <= self._dialect.cpu.l2_bytes // 2:
            return None
        step = tirx.Select(matrix < self._matrix.extent - 1, nest.index(1), nest.index(0))
        distance = step * weights.packing.size(product.n)
        row_tiles = tiling.mc // tiling.m0
        return Prefetcher(product, weights, (tiling.m0, tiling.k0), row_tiles, distance)

    def _block_bytes(self, length: int, dtype: str) -> int:
        return self._tiling.mc * self._point.extent * _pitch(length, dtype) * itemsize(dtype)

    def _scratch(self, memory: Memory, squares: Span, last: Axis, left: Int, length: int) -> Access:
        """Scratch laid out as [square, point, last], for one block."""
        pitch = _pitch(length, memory.dtype)
        stride = self._point.extent * pitch
        memory = replace(memory, offset=memory.offset - squares[0] * stride - left)
        return Access(memory, Index({self._square: stride, self._point: pitch, last: 1}))

    def _inputs(self, squares: Span) -> Access:
        memory = Memory("scratch", self._unit.a.dtype)
        return self._scratch(memory, squares, self._problem.depth, 0, self._problem.k)

    def _product(self, squares: Span, filters: Span, inputs: Access) -> Contraction:
        problem, square, dtype = self._problem, self._square, self._unit.dtype
        memory = Memory("scratch", dtype, self._inputs_bytes // itemsize(dtype))
        sums = self._scratch(memory, squares, problem.columns, filters[0], self._tiling.nc)
        # Only its type and axes matter: they say that there are so many matrices of weights.
        offset = problem.rhs.access.offset + Index({self._matrix: 1})
        weights = Access(Memory("packed", self._unit.b.dtype), offset)
        return replace(
            problem,
            stage=Stage((square, problem.columns), sums, Term("total", dtype)),
            lhs=Factor(inputs),
            rhs=Factor(weights),
            outer=(*problem.outer, self._point, self._matrix),
            row_axes=(square,),
            rows=square,
            taps=(),
        )

    def _sites(self, nest: Nest, origin: Origin, squares: Span) -> Iterator[Site]:
        """Loops over squares, with the image's axes at each one's corner."""
        down, across = self._directions
        width = across.count(self._side)
        for square in tiles(nest, self._square, 1, squares):
            corner = {
                down.axis: self._span(nest, down, divide(square.start, width)),
                across.axis: self._span(nest, across, remainder(square.start, width)),
            }
            yield Site(nest, {**origin, self._square: square, **corner})

    def _span(self, nest: Nest, direction: Direction, number: Int) -> Tile:
        side, dilation = self._side, direction.dilation

        def start(number: Int) -> Int:
            return divide(number, dilation) * (side * dilation) + remainder(number, dilation)

        last = start(direction.count(side) - 1)
        return Tile(nest.bind(start(number)), (side - 1) * dilation + 1, (0, last))

    def _vectors(
        self, site: Site, axis: Axis, dtype: str, span: Span | None = None
    ) -> Iterator[tuple[Site, Lanes]]:
        width = self._dialect.max_lanes(dtype)
        for tile in _overlapping(site.nest, axis, width, span or (0, axis.extent)):
            (lanes,) = in_vectors(points({axis: tile}, [axis]), width)
            yield site.at({axis: tile}), lanes

    def _at_point(self, lanes: Lanes, i: int, j: int) -> Lanes:
        return shifted(lanes, {self._point: i * self._transforms.points + j})

    def _transform_inputs(self, square: Site, inputs: Access) -> None:
        down, across = self._directions
        image = clipped_image(self._problem.lhs.access, self._directions)

        def read(site: Site, lanes: Lanes, i: int, j: int) -> ir.Expr:
            elements = site.elements(image, shifted(lanes, down.input(i) | across.input(j)))
            return site.reader(image, self._unit.a.convert).vector(elements)

        for site, lanes in self._vectors(square, self._problem.depth, self._unit.a.dtype):
            writer = Writer(site.nest)
            values = transform(site.nest, self._transforms.inputs, partial(read, site, lanes))
            for i, j, value in values:
                writer.write(site.elements(inputs, self._at_point(lanes, i, j)), value)
            writer.flush()

    def _transform_outputs(self, square: Site, sums: Access, filters: Span) -> None:
        down, across = self._directions
        stage = clipped_stage(self._problem.stage, self._directions)
        for site, lanes in self._vectors(square, self._problem.columns, self._unit.dtype, filters):
            totals = self._totals(site, sums, lanes)
            finish(site, stage, totals, is_seeded=False, across=[down.axis, across.axis])

    def _totals(self, site: Site, sums: Access, lanes: Lanes) -> Iterator[tuple[Lanes, ir.Expr]]:
        """Narrowing works on whole registers of results, so several outputs share a vector."""
        nest, (down, across), transforms = site.nest, self._directions, self._transforms
        output_bytes = itemsize(self._problem.stage.output.memory.dtype)
        together, waiting = max(itemsize(self._unit.dtype) // output_bytes, 1), []
        for i, j, value in transform(
            nest, transforms.outputs, lambda i, j: site.read(sums, self._at_point(lanes, i, j))
        ):
            place = {down.axis: i * down.dilation, across.axis: j * across.dilation}
            waiting.append((shifted(lanes, place), value))
            if len(waiting) == together:
                total = nest.pick([(v, lane) for _, v in waiting for lane in range(lane_count(v))])
                if transforms.divisor > 1:
                    total = exact_quotient(nest, total, transforms.divisor)
                yield [point for own, _ in waiting for point in own], total
                waiting = []

    def _pack(self) -> Function:
        nest, problem, unit = Nest(self._dialect), self._problem, self._unit
        steps = {problem.columns: unit.columns, problem.depth: unit.depth}

        def read(site: Site, *tap: int) -> ir.Expr:
            here = site.at({axis: Tile.at(i) for axis, i in zip(problem.taps, tap, strict=True)})
            panel = plain_weights(here, problem, unit.b)(site.origin[problem.depth])
            return panel.vectors(nest, preload=False)(0, 0, unit.b_lanes)

        axes = [*problem.weight_groups, *steps]
        for origin in nested(axes, lambda axis: tiles(nest, axis, steps.get(axis, 1))):
            site, writer = Site(nest, origin), Writer(nest)
            for i, j, value in transform(nest, self._transforms.weights, partial(read, site)):
                matrix = site.at({self._matrix: Tile.at(i * self._transforms.matrices + j)})
                panel = self._weights.panels(matrix, is_whole_tile=False)(origin[problem.depth])
                writer.write([panel.block(*pair) for pair in unit.b_lanes], value)
        return nest.function("pack")


def _overlapping(nest: Nest, axis: Axis, width: int, span: Span) -> Iterator[Tile]:
    """A tail that repeats part of the tile before it needs no transform of its own in the code."""
    if not isinstance(span[1], int) or axis.extent < width or axis.extent % width == 0:
        yield from tiles(nest, axis, width, span)
        return
    last = axis.extent - width
    with nest.loop(axis.name, 0, ceil_divide(axis.extent, width)) as tile:
        yield Tile(nest.bind(smaller(tile * width, last)), width, (0, last))


def _pitch(length: int, dtype: str) -> int:
    """An odd number of cache lines, so that a square's points fall in different sets."""
    line = LINE_BYTES // itemsize(dtype)
    return (ceil_divide(length, line) | 1) * line
