"""Depth-first tiling: runs a chain of layers on a CPU a band of rows at a time, so that what they
pass on stays in cache.

```text
for each band of the last layer's rows:
    for each layer of the chain:  compute the rows that the band needs
```

Bands are independent: each computes again the few rows that it shares with its neighbours. So a
thread can start one at any row, and the library finds a band's rows as it runs. Its `runBand` must
agree with `band` here, which sizes the buffers.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

from tilewright.ir import dense
from tilewright.ir.dim import known
from tilewright.ops import Pool2d
from tilewright.ops.base.convolution import Convolution
from tilewright.ops.fused import head_of
from tilewright.planning.kernels import BoundStep
from tilewright.planning.plan import Link, Range
from tilewright.targets import Cpu

MOST_LINKS = 3  # expand, depthwise and project
_FEWEST_BANDS = 8  # which leaves most of L2 to the weights, and a thread little scratch
_MOST_BANDS = 256  # each is costed, however tall the image
_HEIGHTS_TRIED = 32  # one of them suits any tile


class Piece(NamedTuple):
    """A link's share of a band."""

    begin: int
    end: int
    """Along the row axis of its window."""
    rows: range
    """Those of its output that this touches."""


@dataclass(frozen=True)
class Chain:
    """Steps that run as one layer. A lone step has no links, and no bands."""

    steps: tuple[BoundStep, ...]
    links: tuple[Link, ...] = ()
    band_rows: int = 0

    @property
    def height(self) -> int:
        return self.links[-1].extent // self.links[-1].per_row

    @property
    def rows(self) -> Range:
        """Where threads may cut it. Each step has at least one of the last kernel's."""
        return Range(self.height, -(-self.links[-1].step // self.links[-1].per_row))

    def band(self, top: int) -> tuple[Piece, ...]:
        """What each link must compute for the last to give a band's rows."""
        pieces: list[Piece] = []
        bottom = min(top + self.band_rows, self.height)
        for link in reversed(self.links):
            # Bands may run at once, so no two may write the same output.
            spare = link.step - 1 if pieces or bottom == self.height else 0
            begin = top * link.per_row // link.step * link.step
            end = min((bottom * link.per_row + spare) // link.step * link.step, link.extent)
            rows = range(begin // link.per_row, -(-end // link.per_row))
            pieces.append(Piece(begin, end, rows))
            top = min(max(rows[0] * link.stride - link.margin, 0), link.input_rows - 1)
            bottom = rows[-1] * link.stride - link.margin + link.span
            bottom = max(min(bottom, link.input_rows), top + 1)
        return tuple(pieces[::-1])

    def position_work(self, link: int, cpu: Cpu) -> float:
        """Multiply-accumulates, or their like, for each position along a link's row axis."""
        operator, value = _window(self.steps[link]), self.steps[link].step.value
        terms = known(max(operator.terms(), prod(operator.taps()))) + cpu.core.epilogue_macs
        return known(value.size) * terms / self.links[link].extent

    @cached_property
    def bands(self) -> list[tuple[Piece, ...]]:
        """Those of a run on one thread."""
        return [self.band(top) for top in range(0, self.height, self.band_rows)]

    @cached_property
    def buffer_rows(self) -> list[int]:
        """For each link, the most rows that a band has, wherever it starts."""
        return _most_rows([self.band(top) for top in range(0, self.height, self.rows.step)])


def _most_rows(bands: Sequence[Sequence[Piece]]) -> list[int]:
    return [max(len(piece.rows) for piece in pieces) for pieces in zip(*bands, strict=True)]


def chains(steps: Sequence[BoundStep], cpu: Cpu) -> list[Chain]:
    """Cuts the steps into the chains that gain most in all."""
    uses = Counter(place.block for step in steps for place in step.step.operands)
    best: list[tuple[float, Chain]] = []  # for each step, the gain up to it and its chain
    for last, step in enumerate(steps):
        options = [(0.0, Chain((step,)))]
        for first in range(last - 1, max(last - MOST_LINKS, -1), -1):
            is_private = uses[steps[first].step.operands[-1].block] == 2
            if not is_private or not _feeds(steps[first], steps[first + 1]):
                break
            if any(inner.step.value.nbytes > cpu.l2_bytes for inner in steps[first:last]):
                options += ((_gain(c, cpu), c) for c in _bandings(steps[first : last + 1]))
        before = (last - len(chain.steps) for _, chain in options)
        totals = [
            gain + (best[i][0] if i >= 0 else 0)
            for (gain, _), i in zip(options, before, strict=True)
        ]
        best.append((max(totals), options[totals.index(max(totals))][1]))
    found, last = [], len(steps) - 1
    while last >= 0:
        found.append(best[last][1])
        last -= len(found[-1].steps)
    return found[::-1]


def _feeds(producer: BoundStep, consumer: BoundStep) -> bool:
    """Whether a whole image in the arena passes from one step with rows to another."""
    place, value = producer.step.operands[-1], producer.step.value
    is_whole = place.view == dense(value.shape) and place.block.nbytes == value.nbytes
    is_passed = place == consumer.step.operands[0] and place.block.is_in_arena
    has_rows = row_axis(producer) is not None and row_axis(consumer) is not None
    is_passed &= producer.step.scopes == consumer.step.scopes
    return is_whole and is_passed and has_rows and _window(consumer).input == value.shape


def _window(step: BoundStep) -> Convolution | Pool2d:
    """Of a step that has a row axis."""
    operator = head_of(step.node.operator)
    assert isinstance(operator, Convolution | Pool2d)
    return operator


def row_axis(step: BoundStep) -> int | None:
    """The window's axis that runs over one image's rows, or over its pixels."""
    operator = head_of(step.node.operator)
    if not isinstance(operator, Convolution | Pool2d) or step.compiled.pack:
        return None
    if operator.layout != "NHWC" or operator.batch != 1 or step.node.ranges:
        return None
    height, width = operator.output_plane()
    for number, axis in enumerate(step.compiled.window):
        if (axis.name, axis.extent) in (("y", height), ("y_x", height * width)):
            return number
    return None


def _link(step: BoundStep) -> Link:
    number, operator, value = row_axis(step), _window(step), step.step.value
    assert number is not None
    axis, height = step.window[number], known(value.shape[1])
    extent = known(axis.extent)
    reads = operator.stride[0], operator.margins(0)[0], operator.span(0), operator.plane[0]
    return Link(extent, axis.step, extent // height, value.nbytes // height, *map(known, reads))


def _bandings(steps: Sequence[BoundStep]) -> Iterator[Chain]:
    links, height = tuple(map(_link, steps)), known(steps[-1].step.value.shape[1])
    heights = range(-(-height // _MOST_BANDS), -(-height // _FEWEST_BANDS) + 1)
    for rows in reversed(heights[:_HEIGHTS_TRIED]):
        chain = Chain(tuple(steps), links, rows)
        is_whole = rows * links[-1].per_row % links[-1].step == 0 and rows % chain.rows.step == 0
        if is_whole and len(chain.bands) >= _FEWEST_BANDS:
            yield chain


def _gain(chain: Chain, cpu: Cpu) -> float:
    """Estimated cycles saved."""
    inner = chain.steps[:-1]
    held = zip(_most_rows(chain.bands), chain.links[:-1], strict=False)
    if sum(rows * link.row_bytes for rows, link in held) > cpu.l2_bytes:
        return -1
    gain = 0.0
    for i, step in enumerate(inner):
        operator, value = _window(step), step.step.value
        again = sum(band[i].end - band[i].begin for band in chain.bands) - chain.links[i].extent
        # Multiply-accumulates a cycle, in float32 lanes. 8-bit layers are about twice as quick.
        rate = cpu.core.pipes * cpu.vector_bytes / 4 * (2 if operator.quantized else 1)
        gain -= again * chain.position_work(i, cpu) / rate
        gain += cpu.core.spilled_byte_cycles * value.nbytes if value.nbytes > cpu.l2_bytes else -1
    return gain
