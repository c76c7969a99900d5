"""The loop nest of a Winograd convolution on a CPU.

A block of squares at a time is transformed into the scratch, multiplied by the transformed weights
in one GEMM for each point of a square, and transformed back, all while it is in cache.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tvm import ir

from tilewright.ops.packing import Packing
from tilewright.schedules.analysis import Access, Axis, Factor, Index, Memory, Stage, Term
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.cpu.dialect import CpuDialect
from tilewright.schedules.cpu.matmul import Matmul, Tiling
from tilewright.schedules.cpu.operands import PackedWeights, Span
from tilewright.schedules.cpu.units import choose_unit
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.tiles.epilogue import finish
from tilewright.schedules.tiles.integers import ceil_divide, divide, remainder, round_up
from tilewright.schedules.tiles.loops import Origin, Tile, blocks, nested, tiles
from tilewright.schedules.tiles.nest import Nest
from tilewright.schedules.tiles.patch import points
from tilewright.schedules.tiles.site import Lanes, Site
from tilewright.schedules.tiles.transfer import Writer
from tilewright.schedules.tiles.vectors import in_vectors, shifted
from tilewright.schedules.tiles.winograd import TRANSFORMS, transform

_LINE = 16  # floats in a cache line


class WinogradNest:
    """`tiling.mc` squares of `side` by `side` outputs, and `tiling.nc` filters, make a block."""

    def __init__(
        self, problem: Contraction, dialect: CpuDialect, side: int, tiling: Tiling
    ) -> None:
        self._problem, self._dialect, self._side, self._tiling = problem, dialect, side, tiling
        self._transforms, self._lanes = TRANSFORMS[side], dialect.max_lanes("float32")
        self._counts = [ceil_divide(axis.extent, side) for axis in problem.row_axes]
        self._square = Axis("square", self._counts[0] * self._counts[1])
        self._point = Axis("point", (side + 2) ** 2)
        self._inputs_size = tiling.mc * self._point.extent * _pitch(problem.k)
        product = self._product((0, 0), (0, 0), self._inputs((0, 0)))
        self._unit = choose_unit(product, dialect)
        packing = Packing.rhs(problem.k, tiling.n0, 1, 1, interleave=False, transpose=False)
        self._weights = PackedWeights(product, self._unit, packing)

    def program(self) -> Program:
        problem, tiling = self._problem, self._tiling
        steps = {**dict.fromkeys(problem.outer, 1), self._square: tiling.m0}
        window = Window.over(steps | {problem.columns: tiling.n0}, self._dialect.index_dtype)
        sums_size = tiling.mc * self._point.extent * _pitch(tiling.nc)
        return Program(
            window,
            run=(self._run(window),),
            pack=(self._pack(),),
            packed_bytes=self._weights.size_bytes,
            scratch_bytes=4 * (self._inputs_size + sums_size),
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
                    one_block = replace(tiling, mc=round_up(self._square.extent, tiling.m0), nc=0)
                    matmul = Matmul(nest, product, self._unit, one_block, self._weights, None)
                    for point in tiles(nest, self._point, 1):
                        matmul.multiply({**origin, self._point: point}, squares, filters)
                    for site in self._sites(nest, origin, squares):
                        self._transform_outputs(site, product.stage.output, filters)
        return nest.function("run")

    def _scratch(self, start: int, squares: Span, last: Axis, span: Span, length: int) -> Access:
        """Scratch laid out as [square, point, last], for one block."""
        pitch = _pitch(length)
        stride = self._point.extent * pitch
        memory = Memory("scratch", "float32", start - squares[0] * stride - span[0])
        return Access(memory, Index({self._square: stride, self._point: pitch, last: 1}))

    def _inputs(self, squares: Span) -> Access:
        return self._scratch(0, squares, self._problem.depth, (0, 0), self._problem.k)

    def _product(self, squares: Span, filters: Span, inputs: Access) -> Contraction:
        problem, square = self._problem, self._square
        sums = self._scratch(self._inputs_size, squares, problem.columns, filters, self._tiling.nc)
        # Only its axes matter: they say that each point has a matrix of weights of its own.
        weights = replace(
            problem.rhs.access, offset=problem.rhs.access.offset + Index({self._point: 1})
        )
        return replace(
            problem,
            stage=Stage((square, problem.columns), sums, Term("total", "float32")),
            lhs=Factor(inputs),
            rhs=Factor(weights),
            outer=(*problem.outer, self._point),
            row_axes=(square,),
            rows=square,
            taps=(),
        )

    def _sites(self, nest: Nest, origin: Origin, squares: Span) -> Iterator[Site]:
        """Loops over squares, with the image's axes at each one's corner."""
        for square in tiles(nest, self._square, 1, squares):
            places = divide(square.start, self._counts[1]), remainder(square.start, self._counts[1])
            corner = {
                axis: Tile(nest.bind(place * self._side), self._side, (0, (count - 1) * self._side))
                for axis, place, count in zip(
                    self._problem.row_axes, places, self._counts, strict=True
                )
            }
            yield Site(nest, {**origin, self._square: square, **corner})

    def _vectors(
        self, site: Site, axis: Axis, span: Span | None = None
    ) -> Iterator[tuple[Site, Lanes]]:
        for tile in tiles(site.nest, axis, self._lanes, span):
            (lanes,) = in_vectors(points({axis: tile}, [axis]), self._lanes)
            yield site.at({axis: tile}), lanes

    def _clipped(self, access: Access, reach: int) -> Access:
        """Squares may overhang the output. `reach` is how far past it the access belongs."""
        ends = (Index({axis: -1}, axis.extent - 1 + reach) for axis in self._problem.row_axes)
        return replace(access, guards=(*access.guards, *ends))

    def _transform_inputs(self, square: Site, inputs: Access) -> None:
        problem, source = self._problem, self._clipped(self._problem.lhs.access, 2)
        for site, lanes in self._vectors(square, problem.depth):
            read, writer = partial(_read, site, source, lanes, problem.row_axes), Writer(site.nest)
            for i, j, value in transform(site.nest, self._transforms.inputs, read):
                at = shifted(lanes, {self._point: i * (self._side + 2) + j})
                writer.write(site.elements(inputs, at), value)
            writer.flush()

    def _transform_outputs(self, square: Site, sums: Access, filters: Span) -> None:
        problem, (y, x) = self._problem, self._problem.row_axes
        stage = replace(problem.stage, output=self._clipped(problem.stage.output, 0))
        for site, lanes in self._vectors(square, problem.columns, filters):

            def read(i: int, j: int, site: Site = site, lanes: Lanes = lanes) -> ir.Expr:
                return site.read(sums, shifted(lanes, {self._point: i * (self._side + 2) + j}))

            results = transform(site.nest, self._transforms.outputs, read)
            totals = ((shifted(lanes, {y: i, x: j}), value) for i, j, value in results)
            finish(site, stage, totals, is_seeded=False, across=[y, x])

    def _pack(self) -> Function:
        nest, problem = Nest(self._dialect), self._problem
        groups = [axis for axis in problem.weight_axes if axis not in problem.taps]
        for origin in nested(groups, lambda axis: tiles(nest, axis, 1)):
            for filters, lanes in self._vectors(Site(nest, origin), problem.columns):
                for step in tiles(nest, problem.depth, 1):
                    site, writer = filters.at({problem.depth: step}), Writer(nest)
                    whole = [*lanes, *[None] * self._lanes][: self._lanes]
                    read = partial(_read, site, problem.rhs.access, whole, problem.taps)
                    for i, j, value in transform(nest, self._transforms.weights, read):
                        point = site.at({self._point: Tile.at(i * (self._side + 2) + j)})
                        block = self._weights.panels(point, is_whole_tile=False)(step).block
                        writer.write([block(lane, 0) for lane in range(self._lanes)], value)
        return nest.function("pack")


def _pitch(length: int) -> int:
    """An odd number of cache lines, so that a square's points fall in different sets."""
    return (ceil_divide(length, _LINE) | 1) * _LINE


def _read(site: Site, access: Access, lanes: Lanes, axes: tuple[Axis, ...], *at: int) -> ir.Expr:
    value = site.read(access, shifted(lanes, dict(zip(axes, at, strict=True))))
    return site.nest.bind(site.nest.dialect.cast(value, "float32"))
