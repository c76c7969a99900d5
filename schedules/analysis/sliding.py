"""Finds the rows and columns of the image that a stencil's window slides over."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations
from math import gcd

from tilewright.schedules.analysis.access import Access, Axis, Index, Product
from tilewright.schedules.analysis.extents import Int
from tilewright.schedules.analysis.indices import span_where
from tilewright.schedules.analysis.stencil import Stencil

# Axes in a larger proportion are taken to be unrelated, as a matrix's rows and columns are.
MAX_SLIDE = 8


@dataclass(frozen=True)
class Slide:
    """The source is read at `output * stride + tap * dilation` along `input`, padding included.

    An axis that the operator lacks has extent 1.
    """

    output: Axis
    tap: Axis
    stride: int
    dilation: int
    input: Axis

    @classmethod
    def of(cls, source: Access, output: Axis, tap: Axis) -> "Slide | None":
        """None unless the two axes move every index of the source in one proportion."""
        forms = [form for index in (source.offset, *source.guards) for form in index.forms()]
        pairs = [(form[output], form[tap]) for form in forms]
        stride = dilation = 1
        if output.longest > 1 and tap.extent > 1:
            a, b = next(filter(any, pairs), (1, 1))
            stride, dilation = abs(a) // gcd(a, b), abs(b) // gcd(a, b)
            is_even = all(c * dilation == d * stride for c, d in pairs)
            if a * b <= 0 or stride > MAX_SLIDE or not is_even:
                return None
        extent = (output.extent - 1) * stride + (tap.extent - 1) * dilation + 1
        return cls(output, tap, stride, dilation, Axis(f"input_{output.name}", extent))

    @property
    def overlaps(self) -> bool:
        """Whether any two windows read the same position."""
        return self.output.longest > self.dilation and self.tap.extent > self.stride

    def rewritten(self, index: Index) -> Index:
        """The same index, over `input`."""
        step = index[self.output] // self.stride or index[self.tap] // self.dilation
        others = {a: c for a, c in index.coefficients.items() if a not in (self.output, self.tap)}
        parts = tuple(
            (
                c,
                replace(part, index=self.rewritten(part.index))
                if isinstance(part, Product)
                else part,
            )
            for c, part in index.parts
        )
        return Index(others | {self.input: step}, index.constant, parts)


@dataclass(frozen=True)
class Image:
    """A stencil's source, over its slides' `input` axes. Each guard is along one of them."""

    stencil: Stencil
    rows: Slide
    columns: Slide
    channels: tuple[Axis, ...]
    """The window's other axes, such as a convolution's channels."""
    source: Access
    word: Axis | None = None
    """Runs through a few neighbouring channels, where `channels` counts such words."""

    @classmethod
    def of(cls, stencil: Stencil) -> "Image | None":
        source, sliding = stencil.source, stencil.sliding_axes([])
        parts = [part for index in (source.offset, *source.guards) for _, part in index.parts]
        if not sliding or not all(isinstance(p, Product) or p.size() is not None for p in parts):
            return None
        # Without guards any tap is in proportion with any axis, but only its own is near it.
        return min(
            cls._pairings(stencil, sliding),
            key=lambda image: (
                len(image.channels),
                image.rows.output not in sliding,
                sum(slide.stride + slide.dilation for slide in (image.rows, image.columns)),
            ),
            default=None,
        )

    @classmethod
    def _pairings(cls, stencil: Stencil, sliding: list[Axis]) -> Iterator["Image"]:
        source, taps = stencil.source, stencil.accumulation.axes
        for y in *sliding[:-1], Axis("y", 1):
            for ky, kx in permutations([*taps, Axis("ky", 1), Axis("kx", 1)], 2):
                rows, columns = Slide.of(source, y, ky), Slide.of(source, sliding[-1], kx)
                if rows is None or columns is None:
                    continue
                if columns.dilation >= columns.output.longest * columns.stride:
                    continue  # most of such a row would lie between the taps
                indices = source.offset, *source.guards
                offset, *guards = (rows.rewritten(columns.rewritten(index)) for index in indices)
                if all(moving(g.axes()) in ({rows.input}, {columns.input}) for g in guards):
                    channels = tuple(axis for axis in taps if axis not in (ky, kx))
                    access = replace(source, offset=offset, guards=tuple(guards))
                    yield cls(stencil, rows, columns, channels, access)

    def in_words(self, size: int) -> "Image":
        """With its channels in words of this size, if they lie side by side and make whole ones."""
        weights, (channel, *others) = self.stencil.weights, self.channels or [Axis("channel", 1)]
        if size == 1 or others or channel.extent % size or self.source.step(channel) != 1:
            return self
        if weights is None or weights.step(channel) is None:
            return self
        words, word = Axis(channel.name, channel.extent // size), Axis("place", size)

        def split(access: Access) -> Access:
            step = access.offset[channel]
            steps = {a: c for a, c in access.offset.coefficients.items() if a is not channel}
            steps |= {words: step * size, word: step}
            return replace(access, offset=replace(access.offset, coefficients=steps))

        stencil = replace(self.stencil, weights=split(weights))
        return Image(stencil, self.rows, self.columns, (words,), split(self.source), word)

    @property
    def is_broadcast(self) -> bool:
        """Whether the output's last axis is of filters, which all take the same inputs."""
        return self.stencil.stage.axes[-1] not in self.source.axes()

    def inside(self, slide: Slide) -> tuple[Int, Int]:
        """The first position along a slide's input that is not padding, and the next that is."""
        return span_where(self.source.guards, slide.input, (0, slide.input.extent))


def moving(axes: set[Axis]) -> set[Axis]:
    """Without those of extent 1, which an index may still name."""
    return {axis for axis in axes if axis.range[1]}
