"""A tile's view of memory: which elements its lanes stand for, and readers of them."""

from collections.abc import Callable, Container, Sequence

from tvm import ir

from tilewright.schedules.analysis import Access, Axis, Int
from tilewright.schedules.builder.integers import Condition
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Origin, Tile
from tilewright.schedules.builder.patch import Element, Patch, Point
from tilewright.schedules.builder.transfer import Reader

Lanes = Sequence[Point | None]
"""The point that each lane of a vector stands for. None is a lane to spare."""


class Site:
    """Use a site's readers only in the scope that it was made in.

    `wrapped` may name an outer and an inner axis, where the tile's positions along the inner one
    run on into the next step of the outer one, as pixels do from one row to the next.
    """

    def __init__(self, ib: IRBuilder, origin: Origin, wrapped: Sequence[Axis] = ()) -> None:
        self.ib, self.origin = ib, origin
        self._wrapped = wrapped if len(wrapped) == 2 else ()
        self._patches: dict[tuple[Access, int | None], Patch] = {}
        self._readers: dict[Access, Reader] = {}
        self._is_flat: dict[Access, bool] = {}
        self._joined: dict[Access, Access] = {}

    def at(self, origin: Origin) -> "Site":
        """A new site, moved along some axes."""
        return Site(self.ib, {**self.origin, **origin}, self._wrapped)

    def join(self, reads: Sequence[Access]) -> None:
        """Has reads that are a constant apart share their loads, as one access's points do."""
        self._joined |= dict.fromkeys(reads[1:], reads[0])

    def element(self, access: Access, point: Point) -> Element | None:
        if (first := self._joined.get(access)) and (near := self.element(first, point)):
            return Element(near.row, near.column + access.offset.constant - first.offset.constant)
        origin, row = self.origin, None
        if self._wrapped and access not in self._is_flat:
            self._is_flat[access] = access.is_flat(*self._wrapped)
        if self._wrapped and not self._is_flat[access]:
            inner = self._wrapped[1]
            row, point = point.get(inner, 0), {**point, inner: 0}
        if (access, row) not in self._patches:
            origin = origin if row is None else {**origin, **self._unwrap(row)}
            index_dtype = self.ib.backend.index_dtype
            self._patches[access, row] = Patch(access, origin, index_dtype, self._load)
        return self._patches[access, row].element(point)

    def elements(self, access: Access, lanes: Lanes) -> list[Element | None]:
        return [None if point is None else self.element(access, point) for point in lanes]

    def condition(self, access: Access) -> Condition:
        """Whether the access's guards hold at the origin."""
        element = self.element(access, {})
        return element is not None and element.row.condition

    def reader(
        self, access: Access, convert: Callable[[ir.Expr], ir.Expr] = lambda value: value
    ) -> Reader:
        """The access's reader. The first call sets its `convert`."""
        access = self._joined.get(access, access)
        if access not in self._readers:
            self._readers[access] = Reader(self.ib, access.memory.dtype, access.fill, convert)
        return self._readers[access]

    @property
    def is_wrapped(self) -> bool:
        """Whether a step along one axis can carry into another."""
        return len(self._wrapped) > 1

    def read(self, access: Access, lanes: Lanes) -> ir.Expr:
        return self.reader(access).vector(self.elements(access, lanes))

    def initial_value(self, access: Access, lanes: Lanes, dtype: str) -> ir.Expr:
        """What an access reads, as the start of a sum of `dtype`."""
        if access.memory.dtype == dtype and self.ib.backend.hides_loads:
            return self.reader(access).own_copy(self.elements(access, lanes))
        return self.ib.backend.cast(self.read(access, lanes), dtype)

    def position(self, axis: Axis, point: Point) -> Int:
        return (self.origin[axis].start if axis in self.origin else 0) + point.get(axis, 0)

    def _load(self, access: Access, point: Point) -> ir.Expr:
        """An element of an access without guards, as an expression that is valid in any scope."""
        ib, element = self.ib, self.element(access, point)
        assert element is not None
        index = ib.index(element.row.base + access.memory.offset + element.column)
        return ib.backend.load(ib, access.memory, index, 1)

    def _unwrap(self, distance: int) -> Origin:
        outer, inner = self._wrapped
        flat = self.origin[inner].start + distance
        row, column = self.ib.divided(flat, inner.extent, outer.longest * inner.longest)
        return {outer: Tile(row, range=outer.range), inner: Tile(column, range=inner.range)}


class InnerSite(Site):
    """Leaves the `shared` reads, such as a bias, to a site outside the loops that it is in."""

    def __init__(self, outer: Site, origin: Origin, shared: Container[Access]) -> None:
        super().__init__(outer.ib, {**outer.origin, **origin})
        self._outer, self._shared = outer, shared

    def read(self, access: Access, lanes: Lanes) -> ir.Expr:
        if access in self._shared:
            return self._outer.read(access, lanes)
        return super().read(access, lanes)
