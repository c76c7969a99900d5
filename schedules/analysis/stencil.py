"""Sees a reduction as a window that slides over an input, with the same work in every lane."""

from dataclasses import dataclass, replace
from math import prod

from tilewright.schedules.analysis.access import Access, Axis, Memory, Term
from tilewright.schedules.analysis.computation import Accumulation, Computation, Factor, Stage
from tilewright.schedules.analysis.contraction import MAX_IMAGE_CHANNELS, Contraction
from tilewright.schedules.analysis.extents import is_bounded
from tilewright.schedules.analysis.from_te import copy_stage
from tilewright.schedules.analysis.narrowing import with_plain_bias, with_short_sum
from tilewright.schedules.analysis.plain import MAX_WINDOW_AXES


@dataclass(frozen=True)
class Stencil:
    stage: Stage
    accumulation: Accumulation
    weights: Access | None

    @classmethod
    def of(cls, computation: Computation) -> "Stencil | None":
        stage, matrices = computation.stages[0], Contraction.of(computation, any_size=True)
        if stage.accumulation is None or not all(axis.is_fixed for axis in stage.accumulation.axes):
            return None
        if sum(axis.longest > 1 for axis in stage.accumulation.axes) > MAX_WINDOW_AXES:
            return None
        if matrices and (matrices.is_plain_gemm or not matrices.has_fixed_weights):
            return None
        weights = stage.accumulation.factors[-1].access if computation.weights else None
        return cls(stage, stage.accumulation, weights)

    @property
    def source(self) -> Access:
        return self.accumulation.factors[0].access

    def taps(self, innermost: int = 3) -> int:
        """The window's size along its innermost axes. No window has more than three."""
        return prod(axis.extent for axis in self.accumulation.axes[::-1][:innermost])

    def sliding_axes(self, lane_axes: list[Axis]) -> list[Axis]:
        """Up to two axes, outermost first, along which a tile shares its weights or inputs."""
        weighted = self.weights.axes() if self.weights else set()
        free = (a for a in self.stage.axes if a not in lane_axes and a not in weighted)
        # A size without bounds or borders is taken for a batch, whose images share nothing.
        return [a for a in free if is_bounded(a.extent) or a in self.source.guarded_axes()][-2:]

    def gated(self, unrolled: int, tiled: set[Axis]) -> "tuple[Stencil, Access | None]":
        """Splits off the guards that hold or fail for a whole tile in one iteration."""
        if unrolled >= len(self.accumulation.axes):
            return self, None
        varying = tiled | set(self.accumulation.axes[::-1][:unrolled])
        source, *others = self.accumulation.factors
        guards = self.source.guards
        rest = replace(self.source, guards=tuple(g for g in guards if g.axes() & varying))
        gate = replace(self.source, guards=tuple(g for g in guards if not g.axes() & varying))
        is_square = others and others[0].access is source.access
        first = replace(source, access=rest)
        return self._with(first, *([first] if is_square else others)), gate

    def narrowed(self) -> "Stencil":
        """With the narrowest arithmetic that gives its results."""
        stage = with_plain_bias(with_short_sum(self.stage))
        assert stage.accumulation is not None
        return Stencil(stage, stage.accumulation, self.weights)

    def with_small_partial_sums(self) -> "Stencil":
        """For a photo's few channels in float16: takes one plane at a time, and the bias last.

        Filters mostly find edges, so each channel's taps cancel, and what is rounded stays small.
        That cut this layer's error two to five times in four trained networks, and raised it 1.7
        times in a fifth.
        """
        *window, channels = self.accumulation.axes
        if len(window) != 2 or channels.extent > MAX_IMAGE_CHANNELS:
            return self
        value = self.stage.value.rewritten(
            lambda term: Term("rounded", term.dtype, (term,)) if term.op == "total" else term
        )
        # Interleaved channels keep their order, as taking them apart costs a quarter more time.
        axes = (*window, channels) if self.source.step(channels) == 1 else (channels, *window)
        accumulation = replace(self.accumulation, axes=axes)
        stage = replace(self.stage, value=value, accumulation=accumulation)
        return Stencil(stage, accumulation, self.weights)

    def with_filters_last(self) -> "Stencil":
        """Vectors of filters share each input, which is worth transposing their results for."""
        axes, source = self.stage.axes, self.source
        filters = [a for a in axes if self.weights and a not in source.axes() and a.range[1] >= 7]
        order = (*(axis for axis in axes if axis not in filters[-1:]), *filters[-1:])
        return replace(self, stage=replace(self.stage, axes=order))

    def _with(self, *factors: Factor) -> "Stencil":
        accumulation = replace(self.accumulation, factors=factors)
        weights = self.weights and factors[-1].access
        return Stencil(replace(self.stage, accumulation=accumulation), accumulation, weights)

    def repacked(self, lane_axes: list[Axis]) -> "tuple[Stencil, Stage] | None":
        """If a vector of weights is scattered: this with them packed, and the copy to do so."""
        if self.weights is None:
            return None
        along = [axis for axis in lane_axes if axis in self.weights.axes()]
        if not along or self.weights.step(along[-1]) == 1:
            return None
        others = [a for a in self.stage.all_axes() if a in self.weights.axes() and a not in along]
        copy = copy_stage(self.weights, others + along, Memory("packed", self.weights.memory.dtype))
        source, weights = self.accumulation.factors
        return self._with(source, replace(weights, access=copy.output)), copy
