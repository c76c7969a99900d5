"""Where a GEMM finds its operands' panels, in place or packed, and the packing of B.

```text
packed = a row of padding | terms for each column | a matrix for each group and tap

for each group:  for columns by n0:
    for each tap:  for k in K by k0:  copy B[tap, k, columns] to its block
    terms[columns] = -a_zero_point * sum(B[:, :, columns] - b_zero_point)
```
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from math import gcd, prod

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.ops.base.packing import Packing
from tilewright.schedules.analysis import Access, Axis, Index, Int, Memory
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.backend import broadcast, wrapped
from tilewright.schedules.builder.integers import ceil_divide, round_up
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Span, Tile, loop_nest, overhanging_tiles, tiles
from tilewright.schedules.builder.packed import PackedMatrix
from tilewright.schedules.builder.patch import Element, Patch, Row, points
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import scatter
from tilewright.schedules.cpu.gemm.microkernel import Panel
from tilewright.schedules.cpu.gemm.padded_rows import row_tests, skips_ends
from tilewright.schedules.cpu.mac import Mac, Operand
from tilewright.schedules.program import Function
from tilewright.targets.cpus import LINE_BYTES

Panels = Callable[[Tile], Panel]
"""An operand's panel at each iteration along K."""


def offset_at(site: Site, memory: Memory, index: Index) -> Int:
    return Patch(Access(memory, index), site.origin, site.ib.backend.index_dtype).offset()


def each_tap(site: Site, problem: Contraction, outer: int = 0) -> Iterator[Site]:
    """Loops over the taps that have weights. The site has set the first `outer` axes of them."""
    for tap in loop_nest(site.ib, problem.taps[outer:]):
        here = site.at(tap)
        with site.ib.when(here.condition(problem.gate)):
            yield here


def plain_weights(site: Site, problem: Contraction, operand: Operand) -> Panels:
    columns, k_axis = problem.columns, problem.k_axis

    def panel(step: Tile) -> Panel:
        here, access = site.at({k_axis: step}), problem.rhs.access
        return Panel(
            lambda j, k: here.element(access, {columns: j, k_axis: k}),
            site.origin[columns].size,
            step.size,
            operand,
        )

    return panel


def plain_rows(site: Site, problem: Contraction, mac: Mac, padding: Memory | None) -> Panels:
    """A's rows at one tap. A row that lies in the padding reads `padding` instead."""
    row, k_axis, access = problem.row_axes[-1], problem.k_axis, problem.lhs.access
    count = site.origin[row].size
    redirected = [_redirect(site, problem, i, padding) for i in range(count)] if padding else []

    def panel(step: Tile) -> Panel:
        here = site.at({k_axis: step})

        def element(i: int, k: int) -> Element | None:
            if redirected:
                return here.element(redirected[i], {k_axis: k})
            return here.element(access, {row: i, k_axis: k})

        return Panel(element, count, step.size, mac.a)

    return panel


def _redirect(site: Site, problem: Contraction, i: int, padding: Memory) -> Access:
    """One pointer a row and tap keeps every test of the border out of the inner loop."""
    ib, access, k_axis = site.ib, problem.lhs.access, problem.k_axis
    first, second = (site.element(access, {problem.row_axes[-1]: i, k_axis: k}) for k in (0, 1))
    if first is None or second is None:
        return Access(padding, Index({k_axis: int(access.step(k_axis) == 1)}))
    is_inside, start = first.row.condition, first.row.base + first.column
    address, step = ib.address(access.memory, start), access.step(k_axis)
    if step is None:
        step = second.row.base + second.column - start
    if is_inside is not True:
        choices = [is_inside, address, ib.address(padding, 0)]
        address = ir.Call("prim.if_then_else", choices, ret_ty=address.ty)
        if access.step(k_axis) != 1:
            step = ib.bind(tirx.Select(is_inside, ib.index(step), ib.index(0)))
    return Access(ib.memory_at(address, access.memory.dtype), Index({k_axis: 1}) * step)


class PackedWeights:
    """The matrices of B, after the terms that correct for A's zero point and a row of padding.

    With `is_narrow` they keep their own type, and are widened as they are loaded. They follow
    `start` bytes of others, which `size_bytes` includes.
    """

    def __init__(
        self,
        problem: Contraction,
        mac: Mac,
        packing: Packing,
        is_narrow: bool = False,
        start: Int = 0,
    ) -> None:
        self.problem, self._mac, self._step = problem, mac, packing.k0
        # Each lane of these takes a few elements along K at once.
        if mac.dtype == "int32" or mac.a.dtype == "bfloat16":
            packing = replace(packing, k0=mac.word, depth_minor=True)
        self.packing, self.is_narrow = packing, is_narrow
        rhs = problem.rhs
        self._stored = Operand(rhs, rhs.access.memory.dtype) if is_narrow else mac.b
        self.dtype = self._stored.dtype
        self.size_bytes = start
        self.padding: Memory | None = None
        self.column_terms: Access | None = None
        self.padding_terms: list[Access] = []
        """What padding adds to a column where it is skipped: for each row of the window, and then
        perhaps for each tap."""
        self._lay_out()

    def panels(self, site: Site, is_whole_tile: bool = True) -> Panels:
        """Whole blocks: the zeros that fill them are as good as any, and make whole vectors."""
        matrix, line = self._matrix(site)
        p0, k0, columns = self.packing.p0, self.packing.k0, self.problem.columns
        if not columns.is_fixed and site.origin[columns].size < p0:  # a vector of a run-time tail
            p0, is_whole_tile = site.origin[columns].size, False

        def panel(step: Tile) -> Panel:
            count = ceil_divide(step.size, k0)
            block = matrix.block(line, step.start, is_whole_tile, count)
            return Panel(block, p0, count * k0, self._mac.b, is_packed=not self.is_narrow)

        return panel

    def pack(self, ib: IRBuilder) -> Function:
        problem = self.problem
        if self.padding:
            self._fill_padding(ib, self.padding)
        for origin in loop_nest(ib, problem.weight_groups):
            self._pack_columns(Site(ib, origin), (0, problem.columns.extent))
        return ib.function("pack")

    def prepare(self, site: Site, columns: Span) -> None:
        """Called before a block of columns is used."""

    def _lay_out(self) -> None:
        problem, lhs = self.problem, self.problem.lhs.access
        group_count = prod(axis.extent for axis in problem.weight_groups)
        if lhs.guards:
            self._padding_length = problem.k if lhs.step(problem.k_axis) == 1 else 1
            self.padding = self._region(lhs.memory.dtype, self._padding_length)
        if self._mac.a.zero_point or self._mac.is_paired:
            memory = self._region("int32", group_count * problem.columns.extent)
            self.column_terms = Access(memory, ordinal([*problem.weight_groups, problem.columns]))
        for outer in range(bool(row_tests(problem)) + skips_ends(problem, self._mac)):
            axes = [*problem.weight_groups, *problem.taps[: outer + 1], problem.columns]
            memory = self._region("int32", prod(axis.extent for axis in axes))
            self.padding_terms.append(Access(memory, ordinal(axes)))
        size = group_count * problem.tap_count * self.packing.size(problem.columns.extent)
        self._memory = self._region(self.dtype, size)

    def _region(self, dtype: str, size: Int) -> Memory:
        start = round_up(self.size_bytes, LINE_BYTES)
        self.size_bytes = start + size * DTYPES[dtype].bytes
        return Memory("packed", dtype, start // DTYPES[dtype].bytes)

    def _matrix(self, site: Site) -> tuple[PackedMatrix, Int]:
        """The site's matrix, and its line in that."""
        index = ordinal(self.problem.weight_axes) * self.packing.size(self.problem.columns.extent)
        matrix = PackedMatrix(self._memory, self.packing, offset_at(site, self._memory, index))
        return matrix, site.origin[self.problem.columns].start

    def _pack_columns(self, site: Site, columns: Span) -> None:
        ib, problem = site.ib, self.problem
        p0, depth = self.packing.p0, (0, problem.k_axis.extent)
        for tile in overhanging_tiles(ib, problem.columns, p0, columns, gcd(p0, self._mac.columns)):
            here = site.at({problem.columns: tile})
            for tap in loop_nest(ib, problem.taps):
                source = plain_weights(here.at(tap), problem, self._stored)
                destination = self.panels(here.at(tap))
                for step in overhanging_tiles(ib, problem.k_axis, self._step, depth):
                    source(step).copy_to(ib, destination(step))
            if self.column_terms:
                products = self._products(here, self._mac.a.zero_point, self._mac.b.zero_point)
                self._store(here, self.column_terms, wrapped(tirx.Mul, products, tirx.const(-1)))
            for outer, terms in enumerate(self.padding_terms, 1):
                padding = int(problem.lhs.access.fill) - self._mac.a.shift
                for tap in loop_nest(ib, problem.taps[:outer]):
                    self._store(
                        here.at(tap), terms, self._products(here.at(tap), padding, 0, outer)
                    )

    def _store(self, site: Site, terms: Access, value: ir.Expr) -> None:
        elements = site.elements(terms, points(site.origin, [self.problem.columns]))
        scatter(site.ib, elements, site.ib.bind(value))

    def _fill_padding(self, ib: IRBuilder, padding: Memory) -> None:
        value = tirx.const(self.problem.lhs.access.fill, padding.dtype)
        for step in tiles(ib, Axis("padding", self._padding_length), 8):
            row = Row(padding, step.start)
            scatter(ib, [Element(row, i) for i in range(step.size)], value)

    def _products(self, site: Site, a: int, b_zero_point: int, outer_taps: int = 0) -> ir.Expr:
        """What the intrinsic makes of `sum(a * (b - b_zero_point))`, for a tile's columns.

        It does without the intrinsic, because packing must build for any processor.
        """
        ib, problem, mac = site.ib, self.problem, self._mac
        count, k = site.origin[problem.columns].size, problem.k_axis.extent
        pairs = tuple(product(range(count), range(mac.k)))
        sums, zero_points = ib.accumulator("int32", len(pairs)), ib.accumulator("int32", 1)
        for here in each_tap(site, problem, outer_taps):
            panels = self.panels(here)
            zero_points.set(zero_points.get() + ib.index(k).astype("int32") * b_zero_point)
            for step in tiles(ib, Axis("k", round_up(k, mac.word)), mac.k):
                values = panels(step).vectors(ib, preload=False)(0, 0, pairs)
                sums.set(sums.get() + ib.backend.cast(values, "int32"))
        parts = sums.get()
        by_k = [ib.pick([(parts, j * mac.k + i) for j in range(count)]) for i in range(mac.k)]
        total = wrapped(tirx.Mul, sum(by_k) - broadcast(zero_points.get(), count), tirx.const(a))
        for excess in by_k[mac.word :]:  # a paired intrinsic's second half adds these as well
            total = wrapped(tirx.Add, total, excess)
        return total


class OnTheFlyWeights(PackedWeights):
    """B's floats, packed into the scratch `width` columns at a time, just before their use."""

    def __init__(self, problem: Contraction, mac: Mac, packing: Packing, width: int) -> None:
        self._width, self._left = width, 0
        super().__init__(problem, mac, packing)

    def prepare(self, site: Site, columns: Span) -> None:
        self._left = columns[0]
        self._pack_columns(site, columns)

    def _lay_out(self) -> None:
        self._memory = Memory("scratch", self.dtype)
        size = self.problem.tap_count * self.packing.size(self._width)
        self.size_bytes = size * DTYPES[self.dtype].bytes

    def _matrix(self, site: Site) -> tuple[PackedMatrix, Int]:
        index = ordinal(self.problem.taps) * self.packing.size(self._width)
        matrix = PackedMatrix(self._memory, self.packing, offset_at(site, self._memory, index))
        return matrix, site.origin[self.problem.columns].start - self._left
