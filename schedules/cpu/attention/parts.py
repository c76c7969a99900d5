"""What both of attention's loop nests are made of: blocks of keys, and a tile's product."""

from collections.abc import Callable, Iterator, Sequence

from tvm import ir

from tilewright.schedules.analysis import Access, Axis, Factor, Index, Int, Memory
from tilewright.schedules.analysis.attention import Attention
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.attention import store_means
from tilewright.schedules.builder.backend import Lane
from tilewright.schedules.builder.integers import (
    ceil_divide,
    divide,
    larger,
    power_of_two,
    round_up,
    smaller,
)
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Origin, Span, Tile, tiles
from tilewright.schedules.builder.packed import Block
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.backend import CpuBackend
from tilewright.schedules.cpu.gemm.microkernel import Accumulators, Cell, Panel
from tilewright.schedules.cpu.mac import Mac, baseline_mac, choose_mac
from tilewright.schedules.cpu.scratch import Array, Scratch

Matrix = Callable[[Int], Block]
"""An operand's elements by line and k, from some k on."""


def key_blocks(ib: IRBuilder, axis: Axis, nc: int, keys: Span) -> Iterator[Span]:
    """Cut at multiples of `nc`, so that rounding is the same however threads share the work."""
    begin, end = keys
    if axis.longest <= nc:
        yield keys
        return
    with ib.loop("n_block", divide(begin, nc), ceil_divide(end, nc)) as block:
        start = block * nc if isinstance(begin, int) and not begin else larger(block * nc, begin)
        yield ib.bind(start), ib.bind(smaller(block * nc + nc, end))


class Nest:
    """The state of one loop nest. Keys are taken in blocks of `nc`."""

    def __init__(self, ib: IRBuilder, backend: CpuBackend, problem: Attention, nc: int) -> None:
        self.ib, self.backend, self.problem, self.mean = ib, backend, problem, problem.mean
        self.dtype = backend.arithmetic_type(problem.mean.product.dtype)
        self.lanes, self.scratch = backend.max_lanes(self.dtype), Scratch(ib)
        self.nc = min(nc, self.mean.keys.longest)
        self.padded_columns = round_up(problem.columns.extent, self.lanes)
        self.packed = Access(Memory("scratch", self.dtype), Index())
        """Stands for an operand that is in the scratch."""

    def mac(self, a: Access, b: Access, dot_lanes: int | None = None) -> Mac:
        """Its lanes run along `b`'s lines or, with `dot_lanes`, along k."""
        m, n, k = (Axis(name, 1) for name in "mnk")
        factors = Factor(a), Factor(b)
        gemm = Contraction(self.problem.stage, *factors, self.dtype, (), (m,), m, n, (), k)
        if dot_lanes:
            return choose_mac(gemm, self.backend, dot_lanes)
        return baseline_mac(gemm, self.backend)

    def product(
        self, mac: Mac, a: Matrix, b: Matrix, shape: Cell, k_axis: Axis, k0: int
    ) -> dict[Cell, Lane]:
        """A tile of `shape`, from as many lines of `a` and of `b`, in registers."""
        ib, (rows, columns) = self.ib, shape
        accumulators = Accumulators(ib, mac, rows, columns)
        accumulators.start()
        for k in tiles(ib, k_axis, k0):
            by_lane = mac.is_by_lane(self.backend.cpu)
            lhs = Panel(a(k.start), rows, k.size, mac.a).vectors(ib, preload=by_lane)
            rhs = Panel(b(k.start), columns, k.size, mac.b).vectors(ib, preload=False)
            accumulators.step(lhs, rhs, k.size, keeps_a=rows * mac.columns < columns)
        return accumulators.lanes()

    def matrix(self, access: Access, origin: Origin, lines: Axis, k_axis: Axis) -> Matrix:
        """A tensor's elements from `origin` on."""

        def block(k: Int) -> Block:
            site = Site(
                self.ib, {**origin, k_axis: Tile(Site(self.ib, origin).position(k_axis, {}) + k)}
            )
            return lambda line, dk: site.element(access, {lines: line, k_axis: dk})

        return block

    def clamped(
        self, access: Access, origin: Origin, lines: Axis, k_axis: Axis, end: Int | None
    ) -> Matrix:
        """`matrix`, in which the line before `end` stands for all later ones."""
        if end is None:
            return self.matrix(access, origin, lines, k_axis)
        tile = origin[lines]
        places = [self.ib.bind(smaller(tile.start + line, end - 1)) for line in range(tile.size)]
        rows = [self.matrix(access, {**origin, lines: Tile(at)}, lines, k_axis) for at in places]

        def block(k: Int) -> Block:
            blocks = [row(k) for row in rows]
            return lambda line, dk: blocks[line](0, dk)

        return block

    def key_blocks(self, keys: Span) -> Iterator[Span]:
        return key_blocks(self.ib, self.mean.keys, self.nc, keys)

    def key_tiles(self, origin: Origin, keys: Span, step: int) -> Iterator[tuple[Int, Matrix]]:
        """`step` keys at a time, each with its place in the block. The last may be repeated."""
        (begin, end), mean = keys, self.mean
        is_whole = isinstance(end - begin, int) and (end - begin) % step == 0
        with self.ib.loop("n", 0, ceil_divide(end - begin, step)) as number:
            at = {**origin, mean.keys: Tile(begin + number * step, step)}
            k = self.clamped(mean.k, at, mean.keys, mean.depth, None if is_whole else end)
            yield number * step, k

    def widened(self, lanes: Sequence[Lane]) -> ir.Expr:
        """In float32, with the last repeated up to a power of two."""
        spare = [lanes[-1]] * (power_of_two(len(lanes)) - len(lanes))
        return self.ib.bind(self.backend.cast(self.ib.pick([*lanes, *spare]), "float32"))

    def finish_row(self, origin: Origin, sums: Array, row: Int, total: ir.Expr) -> None:
        columns = self.problem.columns
        for tile in tiles(self.ib, columns, self.lanes):
            weighted = sums.load((row, tile.start), power_of_two(tile.size))
            store_means(Site(self.ib, {**origin, columns: tile}), self.problem, weighted, total)
