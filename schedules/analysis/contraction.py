"""Sees a sum of products as a matrix multiplication, whichever operator it came from."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from tilewright.schedules.analysis.access import Access, Axis, Index
from tilewright.schedules.analysis.computation import Computation, Factor, Stage

MAX_IMAGE_CHANNELS = 4
"""Of a photo, with its alpha."""

_MIN_PATCH_ROW = 8  # a vector of float16


@dataclass(frozen=True)
class Contraction:
    """`output[outer, row, column] = sum over taps and k_axis of lhs * rhs`, where rhs is weights.

    A role that the operator has no axis for gets an axis of extent 1.
    """

    stage: Stage
    lhs: Factor
    rhs: Factor
    dtype: str
    """Of the accumulators."""
    outer: tuple[Axis, ...]
    row_axes: tuple[Axis, ...]
    """One axis, or an image's height and width."""
    rows: Axis
    """`row_axes` as a single axis."""
    columns: Axis
    taps: tuple[Axis, ...]
    k_axis: Axis
    """No guard depends on it."""

    @classmethod
    def of(cls, computation: Computation, any_size: bool = False) -> "Contraction | None":
        """Only with `any_size` may N and K be run-time sizes."""
        return cls.of_stage(computation.stages[0], any_size) if computation.weights else None

    @classmethod
    def of_stage(cls, stage: Stage, any_size: bool = False) -> "Contraction | None":
        accumulation = stage.accumulation
        if accumulation is None:
            return None
        lhs, rhs = accumulation.factors
        own = [axis for axis in stage.axes if axis not in lhs.access.axes()]
        columns = own[-1] if own else Axis("n", 1)
        free = [a for a in stage.axes if a not in rhs.access.axes() and a is not columns]
        # Along `rows`, a tile knows its place in memory but not its position on each axis.
        valued = stage.value.leaves("axis")
        is_joined = not any(axis in valued for axis in free[-2:])
        row_axes = tuple(free[-2:] if is_joined else free[-1:]) or (Axis("m", 1),)
        rows = Axis("_".join(a.name for a in row_axes), prod(a.extent for a in row_axes))
        loops = list(accumulation.axes)
        # Integer sums correct for zero points by whole taps, so only those may lack weights.
        lacking = rhs.access.guarded_axes() if accumulation.dtype == "int32" else set()
        if columns in lacking:
            return None
        if not loops or loops[-1] in lhs.access.guarded_axes() | lacking:
            loops.append(Axis("k", 1))
        outer = tuple(axis for axis in stage.axes if axis not in (*row_axes, columns))
        *taps, k_axis = loops
        dtype = accumulation.dtype
        found = cls(stage, lhs, rhs, dtype, outer, row_axes, rows, columns, tuple(taps), k_axis)
        return found if any_size or found.has_fixed_weights else None

    def along_patch_rows(self) -> "Contraction":
        """With K along the window's rows, where those are contiguous and few channels are not."""
        lhs, row = self.lhs.access, self.taps[-1] if self.taps else self.k_axis
        is_planar = self.k <= MAX_IMAGE_CHANNELS and lhs.step(self.k_axis) != 1 == lhs.step(row)
        is_guarded = row in lhs.guarded_axes() | self.rhs.access.guarded_axes()
        if not is_planar or is_guarded or row.extent < _MIN_PATCH_ROW or self.dtype == "int32":
            return self
        return replace(self, taps=(*self.taps[:-1], self.k_axis), k_axis=row)

    def transposed(self) -> "Contraction":
        """The same sum with the factors exchanged: its columns are this one's last row axis."""
        *outer, last = self.row_axes
        return replace(
            self,
            lhs=self.rhs,
            rhs=self.lhs,
            outer=(*self.outer, *outer),
            row_axes=(self.columns,),
            rows=self.columns,
            columns=last,
        )

    @property
    def m(self) -> int | None:
        """The number of rows, if it is known now."""
        return self.rows.extent if self.rows.is_fixed else None

    @property
    def has_fixed_weights(self) -> bool:
        """If not, `n` and `k` are only typical, and code must take their axes' extents."""
        return self.columns.is_fixed and self.k_axis.is_fixed

    @cached_property
    def n(self) -> int:
        return self.columns.typical

    @cached_property
    def k(self) -> int:
        return self.k_axis.typical

    @property
    def tap_count(self) -> int:
        return prod(axis.extent for axis in self.taps)

    @property
    def weight_groups(self) -> tuple[Axis, ...]:
        """The outer axes along which the weights change."""
        return tuple(axis for axis in self.outer if axis in self.rhs.access.axes())

    @property
    def weight_axes(self) -> tuple[Axis, ...]:
        """The axes along which there is another matrix of weights."""
        return (*self.weight_groups, *self.taps)

    @property
    def gate(self) -> Access:
        """Its guards fail at taps that have no weights, as some of a transposed convolution's."""
        weights, inner = self.rhs.access, {self.columns, self.k_axis}
        guards = tuple(guard for guard in weights.guards if guard.axes().isdisjoint(inner))
        return Access(weights.memory, Index(), guards)

    @property
    def suits_tiles(self) -> bool:
        """A window over one channel, with a few columns at most, has too little to share."""
        return not (self.taps and self.n <= 4 and self.k == 1)

    @property
    def is_plain_gemm(self) -> bool:
        """Whether it has K and N above 1, and neither a window nor padding."""
        return self.k > 1 and self.n > 1 and not self.taps and not self.lhs.access.guards

    @property
    def has_k_contiguous_weights(self) -> bool:
        """Whether plain weights are contiguous along K, as a transposed B is."""
        return self.rhs.access.step(self.k_axis) == 1
